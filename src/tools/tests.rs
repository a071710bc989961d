use serde_json::{Map, Value, json};

use super::*;
use crate::answer::budget::json_bytes;

/// Calls `check` on a schema and on each schema within it.
fn each_schema(schema: &Value, check: &impl Fn(&Value)) {
    check(schema);
    let properties = schema["properties"].as_object().into_iter().flat_map(Map::values);
    for inner in properties.chain([&schema["items"], &schema["additionalProperties"]]) {
        if !inner.is_null() && !inner.is_boolean() {
            each_schema(inner, check);
        }
    }
}

#[test]
fn schemas_keep_to_what_every_client_accepts() {
    let keywords = [
        "type",
        "description",
        "properties",
        "required",
        "items",
        "additionalProperties",
        "enum",
        "minimum",
        "maximum",
    ];
    for tool in registry() {
        let name = tool.about().name;
        for schema in [tool.input_schema(), &tool.output_schema()] {
            assert!(schema["type"] == "object" && schema["properties"].is_object(), "{name}");
            each_schema(schema, &|schema| {
                assert!(schema["type"].is_string(), "{name}: {schema}");
                assert!(schema["type"] != "array" || schema["items"].is_object(), "{name}: {schema}");
                assert!(
                    schema.as_object().unwrap().keys().all(|key| keywords.contains(&key.as_str())),
                    "{name}: {schema}"
                );
            });
        }
    }
}

#[test]
fn the_catalogue_is_small_enough_for_a_model() {
    for (tools, most_tools, most_bytes) in [(registry(), 56, 38_000), (core(), 20, 14_000)] {
        let read = tools.iter().map(|tool| json!([tool.about().name, tool.description(), tool.input_schema()]));
        let bytes = json_bytes(&read.collect::<Vec<_>>());
        assert!(tools.len() <= most_tools && bytes <= most_bytes, "{} tools in {bytes} bytes", tools.len());
    }
}

#[test]
fn a_field_that_names_its_source_exists() {
    for tool in registry() {
        let fields = &tool.output_schema()["properties"];
        for (field, _) in tool.other_sources() {
            let found = fields.get(field).or(fields["rows"]["items"]["properties"].get(field));
            assert!(found.is_some(), "{} has no field {field}", tool.about().name);
        }
    }
}

#[test]
fn an_empty_string_for_any_optional_argument_is_as_if_it_were_absent() {
    for tool in registry() {
        let example: Map<String, Value> = serde_json::from_str(tool.about().example).unwrap();
        let mut filled = example.clone();
        for name in tool.input_schema()["properties"].as_object().unwrap().keys() {
            filled.entry(name).or_insert("".into());
        }
        let (filled, example) = (tool.conform(filled).unwrap(), tool.conform(example).unwrap());
        assert_eq!(filled.as_map(), example.as_map());
        tool.parse(&filled, jiff::Timestamp::now()).unwrap();
    }
}

#[test]
fn a_strict_client_may_fill_the_arguments_of_fleet_query() {
    let schema = find(registry(), "fleet_query").unwrap().input_schema();
    assert_eq!(schema["properties"]["arguments"]["additionalProperties"], true);
}

#[test]
fn a_merged_history_with_no_metrics_is_ranked_by_score_however_that_is_written() {
    let tool = find(registry(), "read_history").unwrap();
    for arguments in [json!({}), json!({"metrics": []}), json!({"metrics": "", "at": ""})] {
        let arguments = tool.conform(serde_json::from_value(arguments).unwrap()).unwrap();
        let schema = tool.parse(&arguments, jiff::Timestamp::now()).unwrap().merge_schema(&Default::default()).unwrap();
        assert!(matches!(schema.default_order, [crate::query::Order::Descending("score")]));
    }
}
