//! Tools that wait for several jobs, or for other servers. They wait on the main thread, and so hold no worker.

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::record::to_record;
use super::{About, Input, Merging, Needs, NextInFleet, Tool, ToolError, Types, across, arguments, schema};
use crate::answer::Unavailable;
use crate::answer::budget::{self, Filling};
use crate::checks::{Checks, Runner};
use crate::query::{Query, Schema};
use crate::workers::{Failure, Progress, Workers};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub workers: &'a Workers,
    pub checks: &'a Checks,
    /// It must answer within this, with what it has by then.
    pub timeout: Duration,
    pub progress: Option<Progress<'a>>,
}

impl<'a> Context<'a> {
    pub fn runner(self) -> Runner<'a> {
        self.checks.within(self.workers, self.timeout, self.progress)
    }
}

pub trait AwaitedTool: 'static {
    const ABOUT: &'static About;
    /// With `Each`, it also takes `limit` and `offset`, which page through that list.
    const MERGING: Merging = Merging::Whole { bulky: &[] };
    const TYPES: Types = &[];
    /// Its result has a `summary` of findings, and a merge of it has `worst` for the whole.
    const REPORTS_HEALTH: bool = false;
    const NEXT_IN_FLEET: Option<NextInFleet> = None;
    type Arguments: DeserializeOwned + JsonSchema;
    /// `None` fields are left out. It may have `unavailable`.
    type Output: Serialize + JsonSchema;

    /// It must not block.
    async fn run(context: Context<'_>, arguments: Self::Arguments) -> Result<Self::Output, Failure>;

    /// Finds what is wrong with the arguments before a fleet query sends them to every node.
    fn check(_: Self::Arguments) -> Result<(), ToolError> {
        Ok(())
    }

    /// A merge keeps only the rows, so these say what else in the result shows that they are incomplete.
    fn notes_for_merge(_: &Self::Output) -> Vec<Unavailable> {
        Vec::new()
    }
}

pub fn awaited<T: AwaitedTool>() -> Box<dyn Tool> {
    Box::new(Registered::<T> { input_schema: OnceLock::new(), output_schema: OnceLock::new(), tool: PhantomData })
}

struct Registered<T> {
    input_schema: OnceLock<Value>,
    output_schema: OnceLock<Value>,
    tool: PhantomData<fn() -> T>,
}

impl<T: AwaitedTool> Tool for Registered<T> {
    fn about(&self) -> &'static About {
        T::ABOUT
    }

    fn needs(&self) -> Needs {
        Needs::Jobs
    }

    fn reports_health(&self) -> bool {
        T::REPORTS_HEALTH
    }

    fn next_in_fleet(&self) -> Option<NextInFleet> {
        T::NEXT_IN_FLEET
    }

    fn input_schema(&self) -> &Value {
        let mut paging = Map::new();
        self.input_schema.get_or_init(|| {
            if matches!(T::MERGING, Merging::Each(..)) {
                paging = schema::properties(&schema::of::<Query>());
                paging.retain(|name, _| name == "limit" || name == "offset");
            }
            schema::input::<T::Arguments>(paging)
        })
    }

    fn output_schema(&self) -> Value {
        let mut output = schema::with_unavailable(self.own_schema().clone());
        if matches!(T::MERGING, Merging::Each(..)) {
            output["properties"]["truncated"] = json!({"type": "boolean"});
            output["properties"]["next_offset"] = json!({"type": "integer"});
        }
        output
    }

    fn check(&self, arguments: Map<String, Value>, _: Timestamp) -> Result<Map<String, Value>, ToolError> {
        let arguments = arguments::conform(arguments, self.input_schema())?;
        T::check(T::Arguments::deserialize(&arguments)?)?;
        Ok(serde_json::from_value(arguments)?)
    }

    fn merge_schema(&self, _: &Map<String, Value>, query: &Query) -> Result<Schema, ToolError> {
        Ok(across::schema(self.own_schema(), &T::MERGING, T::TYPES, query, std::iter::empty()))
    }

    fn call_awaited<'a>(
        &'a self,
        context: Context<'a>,
        input: Input,
    ) -> LocalBoxFuture<'a, Result<Box<RawValue>, Failure>> {
        async move {
            let arguments = arguments::conform(input.arguments, self.input_schema())?;
            let [limit, offset] = ["limit", "offset"].map(|name| arguments[name].as_u64().map(|count| count as usize));
            let output = T::run(context, serde_json::from_value(arguments).map_err(ToolError::from)?).await?;
            let (for_merge, mut record) = (T::notes_for_merge(&output), to_record(output)?);
            let result = match &input.share {
                Some(share) => {
                    let summary = record.get("summary").filter(|_| T::REPORTS_HEALTH).cloned();
                    to_raw_value(&HealthPart {
                        part: across::part(record.into(), for_merge, self.own_schema(), &T::MERGING, T::TYPES, share)?,
                        summary,
                    })
                }
                None => {
                    let notes = record.shift_remove("unavailable").and_then(|notes| serde_json::from_value(notes).ok());
                    let mut notes = notes.unwrap_or_default();
                    if let Merging::Each(key, _) = T::MERGING {
                        notes = page(&mut record, key, limit, offset.unwrap_or(0), notes);
                    }
                    to_raw_value(&budget::fit_record(record, notes, limit.is_some()))
                }
            };
            Ok(result.map_err(ToolError::from)?)
        }
        .boxed_local()
    }
}

impl<T: AwaitedTool> Registered<T> {
    fn own_schema(&self) -> &Value {
        self.output_schema.get_or_init(schema::of::<T::Output>)
    }
}

#[derive(Serialize)]
struct HealthPart<P> {
    #[serde(flatten)]
    part: P,
    /// Of all the findings, whichever of them the query keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<Value>,
}

/// Cuts the list under `key` to a page. Returns the notes that go with it.
fn page(
    record: &mut Map<String, Value>,
    key: &str,
    limit: Option<usize>,
    offset: usize,
    notes: Vec<Unavailable>,
) -> Vec<Unavailable> {
    let all: Vec<Map<String, Value>> =
        record.get_mut(key).and_then(|list| serde_json::from_value(list.take()).ok()).unwrap_or_default();
    let (count, mut filling) = (all.len(), Filling::reserving(limit.is_some(), budget::json_bytes(record)));
    filling.extend(all.into_iter().skip(offset).take(limit.unwrap_or(usize::MAX)));
    let (rows, notes) = filling.finish(notes);
    let next_offset = Some(offset.saturating_add(rows.len())).filter(|next| *next < count);
    record.extend([(key.to_owned(), rows.into()), ("truncated".into(), next_offset.is_some().into())]);
    record.extend(next_offset.map(|next| ("next_offset".into(), next.into())));
    notes
}
