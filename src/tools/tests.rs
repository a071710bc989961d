use std::time::Duration;

use serde_json::{Map, Value, json};

use super::kit::{About, NoArguments, RecordTool, ToolError};
use super::*;
use crate::answer::budget::json_bytes;
use crate::checks::Checks;
use crate::config::settings::Settings;
use crate::fleet::start::{Identity, Linking, start};
use crate::host::{Host, Machine};
use crate::server::audit::{AuditLog, Caller};
use crate::server::toolbox::Toolbox;
use crate::workers::Workers;

/// Calls `check` on a schema and on each schema within it.
fn each_schema(schema: &Value, check: &impl Fn(&Value)) {
    check(schema);
    let properties = schema["properties"].as_object().into_iter().flat_map(Map::values);
    for inner in properties.chain([&schema["items"], &schema["additionalProperties"]]) {
        if !inner.is_null() && *inner != false {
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
    let read = registry().iter().map(|tool| json!([tool.about().name, tool.description(), tool.input_schema()]));
    let bytes = json_bytes(&read.collect::<Vec<_>>());
    assert!(registry().len() < 40 && bytes < 28_000, "{bytes} bytes");
}

struct Faulty;

impl RecordTool for Faulty {
    const ABOUT: &'static About = &About { name: "faulty", title: "", description: "", reads: "", example: "{}" };
    type Arguments = NoArguments;
    type Output = Map<String, Value>;

    fn run(_: &Host, _: NoArguments) -> Result<Self::Output, ToolError> {
        panic!("off by one")
    }
}

#[test]
fn a_tool_that_panics_gives_an_error_result_and_the_next_call_works() {
    actix::System::new().block_on(async {
        let registry = vec![record::<Faulty>(), record::<memory_info::MemoryInfo>()].leak();
        let (machine, settings) = (Machine::open(None).unwrap(), <Settings as clap::Parser>::parse_from([""; 0]));
        let fleet = start(
            Identity::passing(String::new()).unwrap(),
            &settings.fleet,
            &machine,
            Linking::Alone,
            crate::tools::names(),
        )
        .unwrap();
        let (workers, checks) = (Workers::start(machine, Duration::from_secs(10)), Checks::new(settings.config_file));
        let toolbox = Toolbox::new(registry, workers, checks, AuditLog::default(), fleet);
        let dispatcher = crate::server::mcp::Dispatcher::new(toolbox);
        let call = async |name: &str| -> Value {
            let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}});
            let reply = dispatcher.dispatch(Ok(request), None, &Caller::local("test"), None).await.unwrap();
            serde_json::from_slice::<Value>(&reply.body).unwrap()["result"].take()
        };
        for _ in 0..20 {
            let result = call("faulty").await;
            assert_eq!(result["isError"], true);
            assert!(result["content"][0]["text"].as_str().unwrap().contains("off by one"));
        }
        assert!(call("memory_info").await["structuredContent"]["total_bytes"].is_u64());
    });
}
