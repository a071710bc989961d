//! The schema of what `fleet_query` returns.

use serde_json::{Value, json};

use crate::answer::{NoMatch, Suggestion};
use crate::tools::kit::schema;

pub(super) fn output_schema() -> Value {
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
            "asked": about("integer", "How many nodes were chosen: answered plus missing_count."),
            "answered": count,
            "missing_count": about("integer", "It counts them all, even if their list is cut."),
            "cut_off": about("boolean", "This node can ask no other, so there may be nodes that are not even counted."),
            "missing": list("Nodes that gave no answer; with merge, also those whose tool failed.", json!({"node": text, "node_id": text, "kind": kind, "why": text, "silenced": about("boolean", "Its absence is silenced, and counts in neither worst nor summary.")})),
            "overdue": {"type": "array", "items": text, "description": "The first of the chosen nodes that have been gone for longer than roster_retention_seconds. They count as neither asked nor missing; in a merge of check_run each is a finding."},
            "overdue_count": about("integer", "It counts them all, and is left out if there are none."),
            "worst": about("string", "In a merge of check_run: the worst of all findings, whatever the query keeps. A missing node is an ERROR, or a WARN if it left."),
            "summary": {"type": "object", "description": "Comes with worst, and counts the findings of each status.", "additionalProperties": count},
            "results": list("Without merge, each node's own result or error, in order of name.", json!({"node": text, "node_id": text, "self": flag, "result": {"type": "object"}, "error": text})),
            "next": schema::of::<Vec<Suggestion>>(),
            "rows": list("With merge, the rows of all nodes. A group names its first nodes, and counts them in node_count.", json!({"node": text, "nodes": names, "node_count": count, "partial": partial})),
            "nodes_without_rows": {"type": "array", "items": text, "description": "With merge: the first of the nodes that answered, and had no row that met where. A node that could not tell is under unavailable instead."},
            "nodes_without_rows_count": about("integer", "It counts them all, even if their list is cut."),
            "matched": about("integer", "The rows that met where. It is absent, as are total and groups, if a node's rows were cut."),
            "total": count,
            "groups": count,
            "truncated": flag,
            "next_offset": count,
            "window": {"type": "object", "description": "In a merge over time: from the earliest start to the latest end that a node used.", "properties": {"since": text, "until": text}},
            "next_until": about("string", "On the last page of a merge of logs that were cut, newest first. Pass it as until in arguments to go on."),
            "no_match": schema::of::<NoMatch>(),
        },
        "required": ["tool", "asked", "answered", "missing_count", "missing", "truncated"],
    }));
    let gap = &mut output["properties"]["unavailable"]["items"]["properties"];
    gap["nodes"] = names;
    gap["node_count"] = count;
    output
}
