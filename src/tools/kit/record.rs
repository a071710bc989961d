//! Tools whose result is one object.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

use futures_util::FutureExt;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::record_rows::{self, BesideRows, Merging, Shape, Types};
use super::{About, Conformed, Context, NextInFleet, OtherSources, Request, Running, Tool, ValidCall, schema};
use crate::answer::budget::{self, PageBuilder};
use crate::answer::{Failure, Gap, Outcome, Record, Table, ToolError, to_record};
use crate::platform::source::Source;
use crate::query::{Part, PartRequest, Query, Schema};

/// No row of a list that is narrowed is shorter than this.
const SHORTEST_ROW_BYTES: usize = 64;

pub trait RecordTool: 'static {
    const ABOUT: &'static About;
    const OTHER_SOURCES: OtherSources = &[];
    const TYPES: Types = &[];
    /// If it is set, the tool also takes `limit` and `offset`, which page through the list in this field.
    const PAGED_LIST: Option<&'static str> = None;
    /// Set this if `beside_rows` gives a summary of findings. A merge then has `worst` for the whole fleet.
    const REPORTS_HEALTH: bool = false;
    const NEXT_IN_FLEET: Option<NextInFleet> = None;
    /// Set this if like results of many nodes are to fold into one row of a merge.
    const DEFAULT_GROUPING: &'static [&'static str] = &[];
    type Request: Request;
    /// `None` fields are left out, and the context's gaps are added.
    type Output: Serialize + JsonSchema + Send + Sync;

    /// This runs on the serving thread, so it must not block. It reaches the host through [`Context::read`].
    async fn run(context: &Context<'_>, request: Self::Request) -> Result<Self::Output, Failure>;

    fn merging(_: &Self::Request) -> Merging {
        Merging::Whole { bulky: &[] }
    }

    /// A merge queries and counts a whole list, so a tool that would return only its first page asks for more here.
    fn widen_for_merge(_: &mut Self::Request) {}

    /// Drops the items of `PAGED_LIST` that are outside `range`, and returns how many there were in all. A tool whose
    /// list can be very long does so, since a list takes several times the memory once it is JSON.
    fn narrow_list(_: &mut Self::Output, _range: Range<usize>) -> Option<usize> {
        None
    }

    fn beside_rows(_: &Self::Output) -> BesideRows {
        BesideRows::default()
    }
}

pub fn record<T: RecordTool>() -> Box<dyn Tool> {
    Box::new(Registered::<T> { input_schema: OnceLock::new(), own_schema: OnceLock::new(), tool: PhantomData })
}

struct Registered<T> {
    input_schema: OnceLock<Value>,
    /// The schema of `T::Output`. Only a merge keeps it, since it is large.
    own_schema: OnceLock<Value>,
    tool: PhantomData<fn() -> T>,
}

impl<T: RecordTool> Tool for Registered<T> {
    fn about(&self) -> &'static About {
        T::ABOUT
    }

    fn takes_query(&self) -> bool {
        T::PAGED_LIST.is_some()
    }

    fn reports_health(&self) -> bool {
        T::REPORTS_HEALTH
    }

    fn next_in_fleet(&self) -> Option<NextInFleet> {
        T::NEXT_IN_FLEET
    }

    fn default_grouping(&self) -> &'static [&'static str] {
        T::DEFAULT_GROUPING
    }

    fn input_schema(&self) -> &Value {
        self.input_schema.get_or_init(|| {
            let mut paging = T::PAGED_LIST.map_or_else(Map::new, |_| schema::properties(&schema::of::<Query>()));
            paging.retain(|name, _| name == "limit" || name == "offset");
            schema::input_with_node::<<T::Request as Request>::Arguments>(paging)
        })
    }

    fn output_schema(&self) -> Value {
        let mut output = schema::with_unavailable(schema::of::<T::Output>());
        if T::PAGED_LIST.is_some() {
            output["properties"]["truncated"] = json!({"type": "boolean"});
            output["properties"]["next_offset"] = json!({"type": "integer"});
        }
        output
    }

    fn other_sources(&self) -> Vec<(&str, &'static Source)> {
        super::by_field(T::OTHER_SOURCES).collect()
    }

    fn parse(&'static self, arguments: &Conformed, now: Timestamp) -> Result<Box<dyn ValidCall>, ToolError> {
        let Query { limit, offset, .. } = if T::PAGED_LIST.is_some() { arguments.read()? } else { Query::default() };
        let request = T::Request::parse(arguments.read()?, now)?;
        Ok(Box::new(RecordCall::<T> { tool: self, request, has_limit: arguments.has_limit(), limit, offset }))
    }
}

struct RecordCall<T: RecordTool> {
    tool: &'static Registered<T>,
    request: T::Request,
    has_limit: bool,
    limit: Option<usize>,
    offset: usize,
}

impl<T: RecordTool> RecordCall<T> {
    fn shape(&self) -> Shape {
        let output_schema = self.tool.own_schema.get_or_init(schema::of::<T::Output>);
        Shape { output_schema, merging: T::merging(&self.request), types: T::TYPES }
    }
}

impl<T: RecordTool> ValidCall for RecordCall<T> {
    fn run(self: Box<Self>, context: Context<'_>) -> Running<'_, Outcome> {
        let Self { request, has_limit, limit, offset, .. } = *self;
        let context = context.for_tool(T::ABOUT);
        async move {
            let mut output = T::run(&context, request).await?;
            let most_rows = limit.unwrap_or(usize::MAX).min(budget::allowance(has_limit) / SHORTEST_ROW_BYTES);
            let narrowed_from = T::narrow_list(&mut output, offset..offset.saturating_add(most_rows));
            let record = to_record(output)?;
            Ok(match T::PAGED_LIST {
                Some(list) => page(record, list, limit, offset, narrowed_from, context.take_gaps()),
                None => budget::fit_record(record, context.take_gaps(), has_limit),
            })
        }
        .boxed_local()
    }

    fn merge_schema(&self, query: &Query) -> Result<Schema, ToolError> {
        Ok(self.shape().schema(query, std::iter::empty()))
    }

    fn run_for_merge(mut self: Box<Self>, context: Context<'_>, part_request: PartRequest) -> Running<'_, Part> {
        let shape = self.shape();
        let context = context.for_tool(T::ABOUT);
        T::widen_for_merge(&mut self.request);
        async move {
            let output = T::run(&context, self.request).await?;
            let gaps = context.take_gaps();
            // One row and no regular expression is too little work to wait for a worker, which may be scarce.
            let is_quick = matches!(shape.merging, Merging::Whole { .. }) && !part_request.query.has_regex();
            let part =
                move || record_rows::part(to_record(&output)?, T::beside_rows(&output), &gaps, &shape, &part_request);
            Ok(if is_quick { part() } else { context.on_worker(move |_| part()).await? }?)
        }
        .boxed_local()
    }
}

/// Takes the list out of the record, and cuts it to a page. With `narrowed_from`, the list already begins at `offset`.
fn page(
    mut head: Record,
    list: &'static str,
    limit: Option<usize>,
    offset: usize,
    narrowed_from: Option<usize>,
    mut gaps: Vec<Gap>,
) -> Outcome {
    let all = record_rows::take_rows(&mut head, list);
    gaps.extend(budget::fit_head(&mut head, limit.is_some()));
    let (count, skipped) = narrowed_from.map_or((all.len(), offset), |count| (count, 0));
    let mut builder = PageBuilder::reserving(limit.is_some(), budget::json_bytes(&head));
    builder.extend(all.into_iter().skip(skipped).take(limit.unwrap_or(usize::MAX)));
    let (rows, gaps) = builder.finish(gaps);
    Outcome { head, table: Some(Table::page(list, rows, offset, count)), gaps }
}
