//! Checks a call's arguments against the tool's input schema. Harmless slips are corrected, and other mistakes are
//! explained.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::answer::ToolError;
use crate::text::suggest::{self, excerpt};

/// The argument that every tool takes, to be run on another node.
pub const NODE: &str = "node";

/// Arguments that fit a tool's input schema.
#[derive(Clone)]
pub struct Conformed(Map<String, Value>);

impl Conformed {
    pub(super) fn new(arguments: Map<String, Value>, schema: &Value) -> Result<Self, ToolError> {
        conform(arguments, schema).map(Self)
    }

    pub fn take_node(&mut self) -> Option<String> {
        self.0.shift_remove(NODE)?.as_str().map(str::to_owned)
    }

    pub fn as_map(&self) -> &Map<String, Value> {
        &self.0
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        Ok(T::deserialize(&self.0)?)
    }

    /// A caller who says how many rows or lines it wants gets the larger size budget.
    pub fn has_limit(&self) -> bool {
        self.0.contains_key("limit") || self.0.contains_key("lines")
    }

    pub fn offset(&self) -> u64 {
        self.0.get("offset").and_then(Value::as_u64).unwrap_or(0)
    }

    pub(super) fn has_regex(&self) -> bool {
        has_regex(&self.0)
    }
}

/// Whether the arguments may hold a regular expression: a log's `match`, or a condition with `~`.
fn has_regex(arguments: &Map<String, Value>) -> bool {
    arguments.iter().any(|(name, value)| match value {
        Value::Object(inner) => has_regex(inner),
        Value::Array(items) => items.iter().filter_map(Value::as_str).any(|text| text.contains('~')),
        _ => name == "match" || value.as_str().is_some_and(|text| text.contains('~')),
    })
}

fn conform(arguments: Map<String, Value>, schema: &Value) -> Result<Map<String, Value>, ToolError> {
    let names = || schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    let mut conformed = Map::new();
    // A model that must fill in every argument sends null, `""` or `[""]` for those that it does not want.
    for (name, value) in arguments.into_iter().filter(|(_, value)| !is_blank(value)) {
        let Some(expected) = schema["properties"].get(&name) else {
            return Err(ToolError(suggest::unknown("argument", &name, names())));
        };
        // `sort` is one string, which may name several fields.
        let value = match (name.as_str(), serde_json::from_value::<Vec<String>>(value.clone())) {
            ("sort", Ok(fields)) => fields.join(",").into(),
            _ => value,
        };
        let value = convert(value, expected).map_err(|why| ToolError(format!("argument `{name}`: {why}")))?;
        conformed.insert(name, value);
    }
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| !conformed.contains_key(*name)) {
        Some(name) => Err(ToolError(format!("argument `{name}` is required"))),
        None => Ok(conformed),
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => !items.is_empty() && items.iter().all(is_blank),
        _ => false,
    }
}

fn convert(value: Value, schema: &Value) -> Result<Value, String> {
    let kind = schema["type"].as_str().unwrap_or_default();
    // Some clients send every argument as a string.
    let decoded = value.as_str().and_then(|text| serde_json::from_str::<Value>(&text.to_lowercase()).ok());
    let converted = match (kind, &value) {
        ("array", Value::Array(items)) => {
            return items.iter().map(|item| convert(item.clone(), &schema["items"])).collect();
        }
        ("array", Value::String(text)) => {
            return convert(serde_json::from_str(text).unwrap_or_else(|_| vec![value.clone()]).into(), schema);
        }
        ("object", _) => {
            let object = value.as_str().map_or(Ok(value.clone()), serde_json::from_str).unwrap_or_default();
            match object {
                Value::Object(fields) if schema["additionalProperties"] == false => {
                    return conform(fields, schema).map(Value::from).map_err(|error| error.0);
                }
                object => Some(object).filter(Value::is_object),
            }
        }
        ("string", Value::String(_)) => Some(value.clone()),
        ("string", Value::Number(number)) => Some(number.to_string().into()),
        ("boolean", _) => decoded.as_ref().unwrap_or(&value).as_bool().map(Value::from),
        ("number", _) => decoded.as_ref().unwrap_or(&value).as_f64().map(Value::from),
        ("integer", _) => whole_number(decoded.as_ref().unwrap_or(&value)),
        _ => None,
    };
    let expected = if kind == "array" { "a list of strings".to_owned() } else { format!("a value of type {kind}") };
    let converted = converted.ok_or_else(|| format!("expected {expected}, got {}", excerpt(&value.to_string())))?;
    within_bounds(converted, schema)
}

fn whole_number(value: &Value) -> Option<Value> {
    value
        .as_i64()
        .or_else(|| value.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i64))
        .map(Value::from)
}

fn within_bounds(value: Value, schema: &Value) -> Result<Value, String> {
    if let (Some(text), Some(choices)) = (value.as_str(), schema["enum"].as_array()) {
        let choices = || choices.iter().filter_map(Value::as_str);
        let chosen = choices().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
        return chosen.map(Value::from).ok_or_else(|| suggest::unknown("value", text, choices()));
    }
    match (value.as_f64(), schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
        (Some(number), Some(least), _) if number < least => Err(format!("{value} is less than {least}")),
        (Some(number), _, Some(most)) if number > most => Err(format!("{value} is more than {most}")),
        _ => Ok(value),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn conformed(arguments: Value) -> Result<Value, String> {
        let schema = json!({"required": ["pid"], "properties": {
            "pid": {"type": "integer", "minimum": 1, "maximum": 99},
            "all": {"type": "boolean"},
            "sort": {"type": "string"},
            "level": {"type": "string", "enum": ["err", "info"]},
            "where": {"type": "array", "items": {"type": "string"}},
        }});
        conform(arguments.as_object().unwrap().clone(), &schema).map(Value::from).map_err(|error| error.0)
    }

    #[test]
    fn harmless_slips_are_mended() {
        let sloppy = json!({"pid": " 7", "all": "True", "sort": ["a", "-b"], "level": "ERR", "where": "a > 1"});
        let clean = json!({"pid": 7, "all": true, "sort": "a,-b", "level": "err", "where": ["a > 1"]});
        assert_eq!(conformed(sloppy), Ok(clean));
        let sloppy = json!({"pid": 7.0, "all": null, "where": "[\"A\", \"b\"]"});
        assert_eq!(conformed(sloppy), Ok(json!({"pid": 7, "where": ["A", "b"]})));
        let blank = json!({"pid": 7, "all": "", "sort": "", "level": "", "where": ""});
        assert_eq!(conformed(blank), Ok(json!({"pid": 7})));
        assert_eq!(conformed(json!({"pid": 7, "sort": [null], "where": [""]})), Ok(json!({"pid": 7})));
    }

    #[test]
    fn other_mistakes_name_the_argument() {
        for (arguments, message) in [
            (json!({"pdi": 1}), "unknown argument `pdi`; did you mean `pid`? Valid: pid, all, sort, level, where."),
            (json!({}), "argument `pid` is required"),
            (json!({"pid": 1.5}), "argument `pid`: expected a value of type integer, got 1.5"),
            (json!({"pid": -1}), "argument `pid`: -1 is less than 1"),
            (json!({"pid": 100}), "argument `pid`: 100 is more than 99"),
            (json!({"where": {"a": 1}}), "argument `where`: expected a list of strings, got {\"a\":1}"),
        ] {
            assert_eq!(conformed(arguments), Err(message.to_owned()));
        }
    }
}
