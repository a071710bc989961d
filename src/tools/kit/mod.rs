//! What a tool is made from. A tool implements [`RecordTool`] or [`TableTool`]; the rest of the program sees [`Tool`].

pub mod arguments;
mod column;
mod container_columns;
mod context;
pub mod log_merge;
mod record;
mod record_rows;
pub mod schema;
mod shared_reads;
mod table;

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use arguments::Conformed;
pub use column::{Column, RowOf, column, costly};
pub use container_columns::container_columns;
pub use context::Context;
pub use record::{RecordTool, record};
pub use record_rows::{BesideRows, Merging, Types};
pub use shared_reads::SharedReads;
pub use table::{Listing, TableTool, Uses, table};

use crate::answer::{Failure, Outcome, Suggestion, ToolError};
use crate::platform::source::Source;
use crate::query::{Part, PartRequest, Query, Schema};

pub struct About {
    pub name: &'static str,
    pub title: &'static str,
    /// Tells a model what the tool returns, and when to use it.
    pub description: &'static str,
    /// The source of every field that names no other.
    pub source: &'static Source,
    /// Arguments that work on any host, as JSON.
    pub example: &'static str,
}

/// A tool's own arguments, once they are known to be valid.
pub trait Request: Sized + Send + Sync + 'static {
    /// What a caller sends. The input schema is made from it.
    type Arguments: DeserializeOwned + JsonSchema;

    /// Refuses all that can be told to be wrong without reading the host. It runs before any node is asked.
    fn parse(arguments: Self::Arguments, now: Timestamp) -> Result<Self, ToolError>;
}

#[derive(Deserialize, JsonSchema)]
pub struct NoArguments {}

impl Request for NoArguments {
    type Arguments = Self;

    fn parse(arguments: Self, _: Timestamp) -> Result<Self, ToolError> {
        Ok(arguments)
    }
}

/// The fields of a result that come from another source than the tool's main one.
pub type OtherSources = &'static [(&'static Source, &'static [&'static str])];

fn by_field<'a>(sources: OtherSources) -> impl Iterator<Item = (&'a str, &'static Source)> {
    sources.iter().flat_map(|(source, fields)| fields.iter().map(|field| (*field, *source)))
}

/// Takes the rows of a merge, and returns the calls worth making after it.
pub type NextInFleet = fn(&[Value]) -> Vec<Suggestion>;

/// What a tool's result is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    ThisHost,
    /// This node's view of the fleet.
    Roster,
    /// The tool asks other nodes, so no peer may ask for it.
    OtherNodes,
}

pub trait Tool: Send + Sync {
    fn about(&self) -> &'static About;

    fn reach(&self) -> Reach {
        Reach::ThisHost
    }

    fn is_table(&self) -> bool {
        false
    }

    /// Whether the tool takes query arguments, which in a merge belong to the merge.
    fn takes_query(&self) -> bool {
        self.is_table()
    }

    /// Whether the tool's part of a merge has a `summary` of findings.
    fn reports_health(&self) -> bool {
        false
    }

    fn next_in_fleet(&self) -> Option<NextInFleet> {
        None
    }

    /// The fields that a merge groups by, unless its query says how to arrange the rows.
    fn default_grouping(&self) -> &'static [&'static str] {
        &[]
    }

    fn description(&self) -> String {
        self.about().description.to_owned()
    }

    fn input_schema(&self) -> &Value;

    fn output_schema(&self) -> Value;

    /// Each field that does not come from the main source, with the one that it does come from.
    fn other_sources(&self) -> Vec<(&str, &'static Source)> {
        Vec::new()
    }

    /// Returns arguments that make the tool read all of its sources, for `doctor`.
    fn thorough_arguments(&self) -> Map<String, Value> {
        serde_json::from_str(self.about().example).unwrap_or_default()
    }

    fn parse(&'static self, arguments: &Conformed, now: Timestamp) -> Result<Box<dyn ValidCall>, ToolError>;
}

impl dyn Tool {
    pub fn conform(&self, arguments: Map<String, Value>) -> Result<Conformed, ToolError> {
        Conformed::new(arguments, self.input_schema())
    }

    /// Returns the tool's sources, the main one first.
    pub fn sources(&self) -> Vec<&'static Source> {
        let mut sources = vec![self.about().source];
        for (_, source) in self.other_sources() {
            if !sources.contains(&source) {
                sources.push(source);
            }
        }
        sources
    }
}

pub type Running<'a, T> = LocalBoxFuture<'a, Result<T, Failure>>;

/// A tool with a valid request. It can be run for its whole result, or for this node's part of a merge.
pub trait ValidCall: Send {
    fn run(self: Box<Self>, context: Context<'_>) -> Running<'_, Outcome>;

    /// Whether only a node of this revision of the peer protocol is sure to answer it rightly, even without a merge.
    fn depends_on_revision(&self) -> bool {
        false
    }

    /// The fields of the rows that it adds to a merge.
    fn merge_schema(&self, query: &Query) -> Result<Schema, ToolError>;

    fn run_for_merge(self: Box<Self>, context: Context<'_>, part_request: PartRequest) -> Running<'_, Part>;
}
