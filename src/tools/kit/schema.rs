//! JSON Schemas in the plain subset that every MCP client and model provider accepts.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::answer::Gap;

/// Returns the schema of `T` without references, formats or `null`. An optional value is one that is left out.
pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    simplify(&mut schema);
    if let Some(root) = schema.as_object_mut() {
        root.shift_remove("description");
    }
    schema
}

fn simplify(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Array(choices)) = keywords.shift_remove("anyOf")
        && let Some(Value::Object(choice)) = choices.into_iter().find(|choice| choice["type"] != "null")
    {
        keywords.extend(choice);
    }
    keywords.retain(|keyword, _| !matches!(keyword.as_str(), "title" | "format" | "default" | "uniqueItems"));
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("type", kind @ Value::Array(_)) => *kind = kind[0].take(),
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(simplify),
            ("items" | "additionalProperties", inner) => simplify(inner),
            _ => {}
        }
    }
}

pub fn properties(schema: &Value) -> Map<String, Value> {
    schema["properties"].as_object().cloned().unwrap_or_default()
}

/// Returns the input schema of `T`, with `more` properties. It always has `properties`, since some providers insist on
/// that.
pub fn input<T: JsonSchema>(more: Map<String, Value>) -> Value {
    let own = of::<T>();
    let all: Map<String, Value> = properties(&own).into_iter().chain(more).collect();
    let mut schema = json!({"type": "object", "properties": all, "additionalProperties": false});
    if let Some(required) = own.get("required") {
        schema["required"] = required.clone();
    }
    schema
}

/// The input schema of a tool that can be run on another node. The server's instructions explain `node`, once.
pub(super) fn input_with_node<T: JsonSchema>(mut more: Map<String, Value>) -> Value {
    more.insert(super::arguments::NODE.into(), json!({"type": "string"}));
    input::<T>(more)
}

pub fn with_unavailable(mut schema: Value) -> Value {
    schema["properties"]["unavailable"] = of::<Vec<Gap>>();
    schema
}
