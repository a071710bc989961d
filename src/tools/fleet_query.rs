//! Only the description is here. The call waits on other nodes, so it runs in the toolbox, outside the executor.

use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::kit::{About, Needs, Tool, ToolError, arguments, schema};
use crate::query::{NoMatch, Query};

#[derive(Default)]
pub struct FleetQuery(OnceLock<Value>);

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    pub tool: String,
    /// That tool's own
    #[serde(default)]
    #[schemars(with = "Object")]
    pub arguments: Map<String, Value>,
    /// Name globs (any may fit), label conditions and exclusions (all must hold): ["web-*", "role=db", "!web-3"]
    #[serde(default)]
    pub nodes: Vec<String>,
    #[schemars(range(min = 0.05, max = 300))]
    pub timeout_seconds: Option<f64>,
    /// Query arguments for one table of all nodes, with a node field
    #[schemars(with = "Option<Query>")]
    pub merge: Option<Query>,
    pub limit: Option<usize>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(JsonSchema)]
struct Object {}

impl Arguments {
    pub fn parse(tool: &dyn Tool, given: Map<String, Value>) -> Result<Self, ToolError> {
        Ok(serde_json::from_value(arguments::conform(given, tool.input_schema())?)?)
    }
}

impl Tool for FleetQuery {
    fn about(&self) -> &'static About {
        &About {
            name: "fleet_query",
            title: "Ask every node",
            description: "Runs another tool on every node, or the chosen ones, and names each node that did not answer. \
                Prefer merge: it filters, sorts and groups across all nodes, and takes a non-table tool as one row per \
                node, nested fields by dot. Without merge, limit and offset page through nodes.",
            reads: "the other nodes",
            example: r#"{"tool": "system_info", "merge": {"group_by": ["kernel_release"]}}"#,
        }
    }

    fn needs(&self) -> Needs {
        Needs::Fleet
    }

    fn input_schema(&self) -> &Value {
        self.0.get_or_init(|| schema::input::<Arguments>(Map::new()))
    }

    fn output_schema(&self) -> Value {
        let about = |kind: &str, description: &str| json!({"type": kind, "description": description});
        let (text, count, flag) = (json!({"type": "string"}), json!({"type": "integer"}), json!({"type": "boolean"}));
        let list = |description: &str, properties: Value| json!({"type": "array", "description": description, "items": {"type": "object", "properties": properties}});
        let names = json!({"type": "array", "items": text});
        let kind = about("string", "One of timeout, unreachable, lost, left, busy, failed, unsupported.");
        let partial = about(
            "object",
            "In place of a group's count and aggregates, if a node's rows were cut: those of the rows that were seen.",
        );
        let mut output = schema::with_unavailable(json!({
            "type": "object",
            "properties": {
                "tool": text,
                "asked": about("integer", "answered plus missing_count."),
                "answered": count,
                "missing_count": about("integer", "In full, even if the list is cut."),
                "missing": list("Nodes that gave no answer; with merge, also those whose tool failed.", json!({"node": text, "node_id": text, "kind": kind, "why": text})),
                "worst": about("string", "Of a merge of check_run: over all findings, whatever the query keeps. A missing node is an ERROR."),
                "summary": {"type": "object", "description": "With worst: how many of each status.", "additionalProperties": count},
                "results": list("Without merge, in order of name.", json!({"node": text, "node_id": text, "self": flag, "result": {"type": "object"}, "error": text})),
                "next": schema::of::<Vec<super::kit::Suggestion>>(),
                "rows": list("With merge. A group has its first nodes, and node_count.", json!({"node": text, "nodes": names, "node_count": count, "partial": partial})),
                "matched": about("integer", "Absent, as are total and groups, if a node's rows were cut."),
                "total": count,
                "groups": count,
                "truncated": flag,
                "next_offset": count,
                "window": {"type": "object", "description": "Of a merge over time: from the earliest start to the latest end that a node used.", "properties": {"since": text, "until": text}},
                "next_until": about("string", "On the last page of a merge of logs that were cut, newest first. Pass it as until in arguments to go on."),
                "no_match": schema::of::<NoMatch>(),
            },
            "required": ["tool", "asked", "answered", "missing_count", "missing", "truncated"],
        }));
        let note = &mut output["properties"]["unavailable"]["items"]["properties"];
        (note["nodes"], note["node_count"]) = (names, count);
        output
    }
}
