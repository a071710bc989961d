//! `fleet_query`: one tool on many nodes, under one deadline.

mod absence;
mod assembly;
mod fan_out;
mod one_node;
mod output_schema;

use std::cell::RefCell;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub use one_node::run_on_node;

use super::kit::{About, Conformed, Context, Reach, Running, Tool, ValidCall, schema};
use crate::answer::{AnyObject, Failure, Outcome, ToolError};
use crate::fleet::select::{Selection, require_label};
use crate::platform::sources;
use crate::query::{Part, PartRequest, Plan, Query, Schema};
use absence::AbsenceRows;
use assembly::{Assembly, EachResult, MergedRows};
use fan_out::FanOut;

#[derive(Default)]
pub struct FleetQuery(OnceLock<Value>);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    tool: String,
    /// That tool's arguments
    #[serde(default)]
    #[schemars(with = "AnyObject")]
    arguments: Map<String, Value>,
    /// Name globs (any may fit), label conditions and exclusions (all must hold): ["web-*", "role=db", "!web-3"]
    #[serde(default)]
    nodes: Vec<String>,
    #[schemars(range(min = 0.05, max = 300))]
    timeout_seconds: Option<f64>,
    /// Query arguments for one table of all nodes, with a node field
    #[schemars(with = "Option<Query>")]
    merge: Option<Query>,
    limit: Option<usize>,
    #[serde(default)]
    offset: usize,
}

const ABOUT: &About = &About {
    name: "fleet_query",
    title: "Ask every node",
    description: "Runs another tool on every node, or the chosen ones, and names each node that did not answer. \
                Prefer merge: it filters, sorts and groups across all nodes, and takes a non-table tool as one row per \
                node, nested fields by dot, and node labels as label.KEY. nodes_without_rows names those with no match. \
                Without merge, limit and offset page through nodes.",
    source: &sources::FLEET,
    example: r#"{"tool": "system_info", "merge": {"group_by": ["kernel_release"]}}"#,
};

impl Tool for FleetQuery {
    fn about(&self) -> &'static About {
        ABOUT
    }

    fn reach(&self) -> Reach {
        Reach::OtherNodes
    }

    fn input_schema(&self) -> &Value {
        self.0.get_or_init(|| schema::input::<Arguments>(Map::new()))
    }

    fn output_schema(&self) -> Value {
        output_schema::output_schema()
    }

    fn parse(&'static self, arguments: &Conformed, now: Timestamp) -> Result<Box<dyn ValidCall>, ToolError> {
        let given: Arguments = arguments.read()?;
        let tool = super::find(super::registry(), &given.tool).map_err(ToolError)?;
        let arguments = conform_for_a_node(tool, given.arguments.clone())?;
        let own_call = tool.parse(&arguments, now)?;
        let merge = match merge_query(tool, &arguments, &given)? {
            None => None,
            Some(query) => {
                let schema = own_call.merge_schema(&query)?;
                let plan = Plan::across_nodes(schema.clone(), &query, now);
                let plan = plan.map_err(|error| ToolError(format!("merge: {error}")))?;
                Some((PartRequest { node: String::new(), query, now, labels: Default::default() }, plan, schema))
            }
        };
        let selection = Selection::parse(&given.nodes).map_err(ToolError)?;
        Ok(Box::new(Request { tool, arguments, own_call, merge, selection, given }))
    }
}

/// Checks the arguments of a call that one node makes to another. Such a call may not spread any further.
pub fn conform_for_a_node(tool: &'static dyn Tool, arguments: Map<String, Value>) -> Result<Conformed, ToolError> {
    let name = tool.about().name;
    if tool.reach() == Reach::OtherNodes {
        return Err(ToolError(format!("{name} cannot run itself; name the tool that the nodes are to run")));
    }
    let mut arguments = tool.conform(arguments)?;
    match arguments.take_node() {
        Some(_) => Err(ToolError(format!("inside fleet_query, {name} takes no `node`; choose the nodes with `nodes`"))),
        None => Ok(arguments),
    }
}

/// Returns the query of a merge. A query inside `arguments` is refused, since it would cut each node's rows before they
/// are merged.
fn merge_query(tool: &dyn Tool, arguments: &Conformed, given: &Arguments) -> Result<Option<Query>, ToolError> {
    let Some(mut query) = given.merge.clone() else { return Ok(None) };
    let is_misplaced = |name: &str| tool.takes_query() && Query::NAMES.contains(&name);
    let (misplaced, own): (Map<_, _>, Map<_, _>) =
        arguments.as_map().clone().into_iter().partition(|(name, _)| is_misplaced(name));
    if !misplaced.is_empty() {
        let mut merge = serde_json::to_value(&query)?;
        for (name, value) in misplaced {
            merge[name] = value;
        }
        let mut corrected = json!({"tool": given.tool, "arguments": own, "nodes": given.nodes, "merge": merge});
        if let Some(call) = corrected.as_object_mut() {
            call.retain(|_, value| *value != json!({}) && *value != json!([]));
        }
        return Err(ToolError(format!(
            "with merge, query arguments go in merge and not in arguments. Call: {corrected}"
        )));
    }
    if query.fields.is_empty() && query.group_by.is_empty() && query.sort.is_empty() {
        query.group_by = tool.default_grouping().iter().map(|field| (*field).to_owned()).collect();
    }
    query.limit = query.limit.or(given.limit);
    query.offset = query.offset.max(given.offset);
    Ok(Some(query))
}

struct Request {
    tool: &'static dyn Tool,
    /// What the other nodes are sent. Each parses it again.
    arguments: Conformed,
    own_call: Box<dyn ValidCall>,
    merge: Option<(PartRequest, Plan<'static>, Schema)>,
    selection: Selection,
    given: Arguments,
}

impl Request {
    async fn answer(self, context: Context<'_>) -> Result<Outcome, Failure> {
        let Self { tool, arguments, own_call, merge, selection, given } = self;
        let timeout = given.timeout_seconds.map_or(context.timeout, Duration::from_secs_f64);
        let has_labels = |roster: &[_]| {
            let mut keys = merge.iter().flat_map(|(_, plan, _)| plan.label_keys());
            keys.try_for_each(|key| require_label(key, roster)).map_err(|why| format!("merge: {why}"))
        };
        let fan_out = FanOut::start(&context, tool, &arguments, &selection, timeout, has_labels).await?;
        let report_progress = |done: usize| {
            if let Some(report) = context.progress {
                report(done, fan_out.nodes.len());
            }
        };
        match &merge {
            Some((part_request, plan, schema)) => {
                let reservation = fan_out.reserve(plan.expected_merge_bytes(fan_out.nodes.len())).await?;
                let rows = MergedRows::new(tool, AbsenceRows { plan, request: part_request, schema }, reservation);
                let assembly = RefCell::new(Assembly::new(rows, plan.limit(), context.fleet.silences()));
                let add =
                    |index, reply| report_progress(assembly.borrow_mut().add(index, &fan_out.nodes[index], reply));
                fan_out.for_parts(own_call, part_request, &add).await;
                assembly.into_inner().finish(&given.tool, fan_out.coverage())
            }
            None => {
                let results = EachResult::new(given.limit, given.offset, arguments.offset());
                let assembly = RefCell::new(Assembly::new(results, given.limit, context.fleet.silences()));
                let add =
                    |index, reply| report_progress(assembly.borrow_mut().add(index, &fan_out.nodes[index], reply));
                fan_out.for_results(own_call, &add).await;
                assembly.into_inner().finish(&given.tool, fan_out.coverage())
            }
        }
    }
}

impl ValidCall for Request {
    fn run(self: Box<Self>, context: Context<'_>) -> Running<'_, Outcome> {
        self.answer(context).boxed_local()
    }

    fn merge_schema(&self, _: &Query) -> Result<Schema, ToolError> {
        Err(cannot_be_merged())
    }

    fn run_for_merge(self: Box<Self>, _: Context<'_>, _: PartRequest) -> Running<'_, Part> {
        std::future::ready(Err(cannot_be_merged().into())).boxed_local()
    }
}

fn cannot_be_merged() -> ToolError {
    ToolError("fleet_query cannot be merged".into())
}
