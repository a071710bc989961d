//! What nodes of different releases must agree on for a merge, and what a query gets by default.

#[path = "../../integration/tests/contract/facts.rs"]
mod facts;

use serde_json::json;

use super::{find, registry};
use crate::query::{Kind, Query};

#[test]
fn no_default_order_default_field_or_kind_changes() {
    let variants = [
        ("read_journal", json!({"summarize": true})),
        ("read_dmesg", json!({"summarize": true})),
        ("read_log", json!({"summarize": true})),
        ("kernel_info", json!({"tunables": true})),
        ("read_history", json!({"at": "now"})),
        ("read_history", json!({"metrics": ["cpu"]})),
    ];
    let plain = registry().iter().map(|tool| (tool.about().name, json!({})));
    let mut facts = facts::Facts::new();
    for (tool, arguments) in plain.chain(variants).filter(|(tool, _)| *tool != "fleet_query") {
        let (name, tool) = (format!("{tool} {arguments}").replace(" {}", ""), find(registry(), tool).unwrap());
        let arguments = tool.conform(arguments.as_object().unwrap().clone());
        let arguments = arguments.or_else(|_| tool.conform(serde_json::from_str(tool.about().example).unwrap()));
        let call = tool.parse(&arguments.unwrap(), jiff::Timestamp::now()).unwrap();
        let schema = call.merge_schema(&Query::default()).unwrap().across_nodes(&Query::default());
        facts.insert(format!("{name}: order {:?}", schema.default_order));
        for field in schema.fields {
            let name = format!("{name} {}", field.name);
            if field.is_lean {
                facts.insert(format!("{name}: by default"));
            }
            match field.kind {
                Kind::Choice(values) => facts.extend(values.iter().map(|value| format!("{name}: may be {value}"))),
                // The output schema already records these types.
                Kind::Bool | Kind::Integer | Kind::Number => {}
                Kind::Text => {
                    let word = field.name.rsplit(['.', '_']).next().unwrap();
                    let is_typed =
                        ["at", "time", "since", "until", "first", "last", "priority", "release"].contains(&word);
                    // That one is a path.
                    let is_typed = is_typed && field.name != "denied_at";
                    assert!(!is_typed, "{name} would compare as text: name it in the tool's TYPES");
                }
                // The wording of its advice is no part of the contract.
                Kind::Unordered { .. } => {
                    facts.insert(format!("{name}: Unordered"));
                }
                kind => {
                    facts.insert(format!("{name}: {kind:?}"));
                }
            }
        }
    }
    facts::hold("tables.txt", facts);
}
