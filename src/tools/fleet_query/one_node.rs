//! The argument `node`, which runs any tool on one other node and gives that tool's own whole result.

use std::cell::Cell;

use serde_json::Value;

use super::fan_out::FanOut;
use crate::answer::{Failure, Outcome, Record, budget, to_record};
use crate::fleet::peer_reply::PeerReply;
use crate::fleet::select::Selection;
use crate::text::shorten_text;
use crate::text::suggest::excerpt;
use crate::tools::kit::arguments::NODE;
use crate::tools::kit::{Conformed, Context, Tool};

const MAX_REASON_BYTES: usize = 2000;
const NODES_NAMED: usize = 5;

/// The peer's result is passed on as the outcome's head. It is cut only if naming the node in its calls makes it too large.
pub async fn run_on_node(
    context: Context<'_>,
    tool: &'static dyn Tool,
    arguments: Conformed,
    node: String,
) -> Result<Outcome, Failure> {
    let own_call = context.parse(tool, arguments.clone()).await?;
    let selection = Selection::parse(std::slice::from_ref(&node)).map_err(Failure::Tool)?;
    let fan_out = FanOut::start(&context, tool, &arguments, &selection, context.timeout, |_| Ok(())).await?;
    let [member] = fan_out.nodes.as_slice() else {
        let names: Vec<&str> = fan_out.nodes.iter().take(NODES_NAMED).map(|member| member.peer.name()).collect();
        let (node, count, names) = (excerpt(&node), fan_out.nodes.len(), names.join(", "));
        return Err(Failure::Tool(format!(
            "`{node}` fits {count} nodes, such as {names}; name one, or use fleet_query"
        )));
    };
    let (name, reply) = (member.peer.name(), Cell::new(None));
    fan_out.for_results(own_call, &|_, answer| reply.set(Some(answer))).await;
    let mut why = match reply.into_inner() {
        Some(PeerReply::Result(mut head)) => {
            add_node_to_next_calls(&mut head, name);
            let allowance = budget::allowance(arguments.has_limit());
            if budget::json_bytes(&head) > allowance {
                head = to_record(budget::cut_result(head.into(), allowance, arguments.offset()))?;
            }
            return Ok(Outcome { head, ..Outcome::default() });
        }
        Some(PeerReply::Error(_, why)) => format!("on {name}: {why}"),
        Some(PeerReply::Missing(_, why)) => format!("{name} did not answer: {why}"),
        None => format!("{name} did not answer"),
    };
    shorten_text(&mut why, MAX_REASON_BYTES);
    Err(Failure::Tool(why))
}

/// A result's `next` calls, and those of its findings, are meant for the node that made them. Without its name they
/// would be run on this one.
fn add_node_to_next_calls(record: &mut Record, node: &str) {
    for (name, value) in record {
        let items = match value {
            Value::Array(items) => items.as_mut_slice(),
            value => std::slice::from_mut(value),
        };
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            match item.get_mut("arguments") {
                Some(Value::Object(arguments)) if name == "next" => {
                    arguments.insert(NODE.into(), node.into());
                }
                _ => add_node_to_next_calls(item, node),
            }
        }
    }
}
