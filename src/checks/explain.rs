//! What a module does and needs, with the keys and defaults that its own type declares.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::Module;
use super::kit::ModuleKind;
use crate::config::conform::type_of;
use crate::platform::source::{Privilege, Source};

#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    pub module: &'static str,
    /// host (on unless turned off), service (needs targets) or custom.
    pub kind: &'static str,
    pub summary: &'static str,
    /// What gives WARN, BAD and ERROR.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symptoms: Option<&'static [&'static str]>,
    /// Its keys under checks in the config, thresholds among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Vec<Key>>,
    /// The least access that it works with.
    pub needs: String,
    /// Statements that grant just that, for the operator to paste.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct Key {
    pub key: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// As it would be written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    pub meaning: String,
}

impl Key {
    pub fn cells(&self) -> Vec<String> {
        vec![self.key.clone(), self.kind.clone(), self.default.clone().unwrap_or_default(), self.meaning.clone()]
    }
}

/// Explains one module in full, or all of them in brief.
pub fn explain(module: Option<&str>) -> Result<Vec<Explanation>, String> {
    Ok(match super::chosen(module) {
        Some(name) => vec![super::find(&name)?.explanation()],
        None => super::registry().iter().map(Module::brief).collect(),
    })
}

impl Module {
    fn brief(&self) -> Explanation {
        Explanation {
            module: self.about.name,
            kind: match self.kind {
                ModuleKind::Host => "host",
                ModuleKind::Service(_) => "service",
                ModuleKind::Expect => "custom",
            },
            summary: self.about.summary,
            symptoms: None,
            keys: None,
            needs: self.needs(),
            grant: if let ModuleKind::Service(access) = self.kind { access.grant } else { None },
        }
    }

    /// What the module needs of its targets, and the privileges that its sources take on this host.
    fn needs(&self) -> String {
        let mut needs = match self.kind {
            ModuleKind::Host => Vec::new(),
            ModuleKind::Service(access) => vec![access.needs.to_owned()],
            ModuleKind::Expect => return "What each expectation's tool needs.".to_owned(),
        };
        let privilege = |source: &Source| (source.needs != Privilege::None).then(|| source.needs.description());
        let source = self.about.source;
        needs.extend(
            privilege(source).map(|privilege| format!("{privilege}, to read all of the `{}` source.", source.name)),
        );
        for (aspect, source) in self.about.other_sources {
            needs
                .extend(privilege(source).map(|privilege| {
                    format!("{privilege}, for `{aspect}`, which reads the `{}` source.", source.name)
                }));
        }
        if needs.is_empty() { "Nothing: any user can read it.".to_owned() } else { needs.join(" ") }
    }

    pub fn explanation(&self) -> Explanation {
        let schema = (self.schema)();
        let written =
            if matches!(self.kind, ModuleKind::Expect) { &schema["properties"]["targets"]["items"] } else { &schema };
        Explanation { symptoms: Some(self.about.symptoms), keys: Some(keys(written)), ..self.brief() }
    }
}

pub(super) fn keys(schema: &Value) -> Vec<Key> {
    let mut all = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let (shape, inner, path) = match type_of(property) {
            "array" => ("list of ", &property["items"], "[]"),
            "object" if property["additionalProperties"] == true => ("", property, ""),
            "object" => ("map of ", &property["additionalProperties"], ".*"),
            _ => ("", property, ""),
        };
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let default = match &property["default"] {
            Value::Number(number) => number.as_f64().map(|number| number.to_string()),
            Value::Bool(switch) => Some(switch.to_string()),
            Value::String(text) => Some(text.clone()),
            Value::Array(items) if !items.is_empty() => Some(property["default"].to_string()),
            _ => None,
        };
        all.push(Key {
            key: name.clone(),
            kind: format!("{shape}{}{}", type_of(inner), if is_required { ", required" } else { "" }),
            default,
            meaning: property["description"].as_str().unwrap_or_default().replace('\n', " "),
        });
        all.extend(keys(inner).into_iter().map(|key| Key { key: format!("{name}{path}.{}", key.key), ..key }));
    }
    all
}
