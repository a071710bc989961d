//! Reads a part of the config file into a type, checking it against that type's schema. Every mistake is reported, each
//! with its line.

use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use super::{Content, Place, Problem, Scope, YamlNode, canonical};
use crate::text::redact;

/// The `format` of a string that is a path. A relative one starts from the directory of the file that it stands in.
pub const PATH: &str = "path";
/// The `format` of a string that names an environment variable.
pub const VARIABLE: &str = "variable";

/// Collects the problems and notes that come up while parts of a config are read.
#[derive(Default)]
pub struct Review {
    pub scope: Scope,
    pub problems: Vec<Problem>,
    /// Advice, which leaves the config valid.
    pub notes: Vec<Problem>,
}

/// The type's JSON schema, with subschemas written out and with each key's default.
pub fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The JSON type that a schema names. For an optional key, this is the type that it has when it is present.
pub fn type_of(schema: &Value) -> &str {
    schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or_default()
}

/// Whether a list item is passed on to be deserialised. Empty items and those with an unknown value are skipped.
fn is_passed_on(item: &YamlNode) -> bool {
    item.content != Content::Empty && !item.holds_unknown()
}

impl Review {
    /// Sorts problems and notes by file and line, and drops repeats. Repeats arise because settings that several
    /// targets share are read once for each target.
    pub fn sort(&mut self) {
        for list in [&mut self.problems, &mut self.notes] {
            let mut seen = HashSet::new();
            list.retain(|problem| seen.insert(problem.to_string()));
            list.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        }
    }

    /// Returns `None`, and records why, if the node has a problem. `name` is what messages call the node.
    pub fn read<T: DeserializeOwned + JsonSchema>(&mut self, node: &YamlNode, name: &str) -> Option<T> {
        node.hide_secrets(name);
        let earlier_problems = self.problems.len();
        let value = self.convert(node, &schema::<T>(), name).unwrap_or(Map::new().into());
        if self.problems.len() > earlier_problems {
            return None;
        }
        let locate = |error: serde_path_to_error::Error<serde_json::Error>| {
            let (node, name) = error.path().iter().fold((node, name), |(node, name), step| match step {
                Segment::Seq { index } => {
                    (node.items().iter().filter(|item| is_passed_on(item)).nth(*index).unwrap_or(node), name)
                }
                Segment::Map { key } => (node.get(key).unwrap_or(node), key),
                _ => (node, name),
            });
            node.place.problem(format!("`{name}`: {}", error.inner()))
        };
        serde_path_to_error::deserialize(value).map_err(|error| self.problems.push(locate(error))).ok()
    }

    /// Turns the node into the JSON that the schema asks for. Returns `None` if the node is empty or has a problem.
    fn convert(&mut self, node: &YamlNode, schema: &Value, name: &str) -> Option<Value> {
        let converted = match (type_of(schema), &node.content) {
            (_, Content::Empty | Content::Unknown) => return None,
            // Where the schema takes any value, a list stays a list.
            ("array", _) | ("", Content::List(_)) => {
                let convert = |item| self.convert(item, &schema["items"], name).filter(|_| is_passed_on(item));
                Ok(node.items().iter().filter_map(convert).collect())
            }
            ("object" | "", Content::Map(entries)) => Ok(self.object(entries, &node.place, schema)),
            // A lone value stands for the first key that is required, as a URL does for a target.
            ("object", Content::Text(_)) if schema["required"][0].is_string() => {
                let key = schema["required"][0].as_str().unwrap_or_default();
                Ok(self.object(&[(key.to_owned(), node.clone())], &node.place, schema))
            }
            ("object", _) => Err(node.place.problem(format!("`{name}` takes keys with values"))),
            _ => self.scalar(node, schema, name),
        };
        converted.map_err(|problem| self.problems.push(problem)).ok()
    }

    fn object(&mut self, entries: &[(String, YamlNode)], place: &Place, schema: &Value) -> Value {
        let earlier_problems = self.problems.len();
        let mut places = HashMap::new();
        let mut object = Map::new();
        for (written, node) in entries {
            let (key, expected) = match schema["properties"].as_object() {
                Some(keys) => (canonical(written), keys.get(&canonical(written)).ok_or(keys)),
                None => (written.clone(), Ok(&schema["additionalProperties"])),
            };
            match (expected, places.insert(key.clone(), &node.place)) {
                (Err(keys), _) => {
                    self.problems.push(node.place.unknown("key", written, keys.keys().map(String::as_str)))
                }
                (_, Some(first)) => self.problems.push(node.place.problem(format!("`{key}` is also set at {first}"))),
                (Ok(expected), None) => {
                    if let Some(value) = self.convert(node, expected, &key) {
                        object.insert(key, value);
                    }
                }
            }
        }
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let is_unknown =
            |key: &str| entries.iter().any(|(written, node)| canonical(written) == key && node.holds_unknown());
        // A key that is misspelt or has a bad value is already reported, and must not also be called missing.
        if self.problems.len() == earlier_problems
            && let Some(key) = required.find(|key| !object.contains_key(*key) && !is_unknown(key))
        {
            self.problems.push(place.problem(format!("`{key}` is missing")));
        }
        self.compare_thresholds(&object, &places, &schema["properties"]);
        object.into()
    }

    /// Each `warn` threshold must lie on the same side of its `crit` as their defaults do.
    fn compare_thresholds(&mut self, object: &Map<String, Value>, places: &HashMap<String, &Place>, keys: &Value) {
        for warn in keys.as_object().into_iter().flat_map(Map::keys).filter(|key| key.contains("warn")) {
            let crit = warn.replace("warn", "crit");
            let default = |key: &str| keys[key]["default"].as_f64();
            let given = |key: &str| object.get(key).and_then(Value::as_f64);
            let Some((usual_warn, usual_crit)) = default(warn).zip(default(&crit)) else { continue };
            let (at_warn, at_crit) = (given(warn).unwrap_or(usual_warn), given(&crit).unwrap_or(usual_crit));
            if let Some(place) = places.get(warn).or(places.get(&crit))
                && (at_crit - at_warn) * (usual_crit - usual_warn) < 0.0
            {
                let message =
                    format!("`{crit}` ({at_crit}) is reached before `{warn}` ({at_warn}), so nothing is ever WARN");
                // If only one threshold was written and it conflicts with the other's default, that is a note and not a
                // problem, since the user's own values do not contradict each other.
                if given(warn).is_some() && given(&crit).is_some() {
                    self.problems.push(place.problem(message));
                } else {
                    self.notes.push(place.problem(message));
                }
            }
        }
    }

    fn scalar(&mut self, node: &YamlNode, schema: &Value, name: &str) -> Result<Value, Problem> {
        let expected = |what: &str| node.place.problem(format!("`{name}` takes {what}"));
        let text = node.text()?.ok_or_else(|| expected("a single value"))?;
        match type_of(schema) {
            "boolean" => switch(&text).map(Value::from).ok_or_else(|| expected("true or false")),
            kind @ ("integer" | "number") => {
                let (least, most) = (schema["minimum"].as_f64().unwrap_or(0.0), schema["maximum"].as_f64());
                let fits = |number: &f64| (least..=most.unwrap_or(1e18)).contains(number);
                match text.trim().replace('_', "").parse::<f64>().ok().filter(fits) {
                    Some(number) if number.fract() == 0.0 => Ok((number as u64).into()),
                    Some(number) if kind == "number" => Ok(number.into()),
                    _ => {
                        let whole = if kind == "integer" { "whole " } else { "" };
                        let range = most.map_or("up".to_owned(), |most| format!("to {most}"));
                        Err(expected(&format!("a {whole}number from {least} {range}")))
                    }
                }
            }
            _ if schema["enum"].is_array() => {
                let choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
                let chosen = choices.clone().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
                chosen.map(Value::from).ok_or_else(|| node.place.unknown(name, &text, choices))
            }
            _ if schema["format"] == PATH => Ok(node.place.resolve(&text).to_string_lossy().into()),
            _ if schema["format"] == VARIABLE => {
                if self.scope == Scope::ThisHost && std::env::var_os(&text).is_none() {
                    self.notes.push(node.place.problem(format!("the variable that `{name}` names is not set here")));
                }
                Ok(text.into())
            }
            _ => {
                if !node.has_variable() && redact::holds_secret(&text) {
                    let advice =
                        format!("`{name}` seems to hold a secret; write ${{VAR}} or ${{file:PATH}} in its place");
                    self.notes.push(node.place.problem(advice));
                }
                Ok(text.into())
            }
        }
    }
}

/// Reads a boolean in any of the spellings that people use.
pub fn switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}
