//! What a tool is made from. A tool implements [`RecordTool`], [`TableTool`] or [`AwaitedTool`]; the rest of the
//! program sees [`Tool`].

mod across;
pub mod arguments;
mod awaited;
mod column;
mod record;
pub mod schema;
mod suggestion;
mod table;

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

pub use across::{Merging, Types};
pub use awaited::{AwaitedTool, Context, awaited};
pub use column::{Column, Record, column, costly};
pub use record::{RecordTool, record, to_record};
pub use suggestion::Suggestion;
pub use table::{TableTool, table};

use crate::host::Host;
use crate::query::{Query, QueryError, Schema};
use crate::workers::Failure;
pub use crate::workers::SYSTEMD_LANE;

pub struct About {
    pub name: &'static str,
    pub title: &'static str,
    /// For a model: what it returns, and when to use it.
    pub description: &'static str,
    /// The data sources, for `doctor` and the reference.
    pub reads: &'static str,
    /// Arguments that work on any host, as JSON.
    pub example: &'static str,
}

/// From the rows of a merge, the calls worth making after it.
pub type NextInFleet = fn(&[Value]) -> Vec<Suggestion>;

pub trait Tool: Send + Sync {
    fn about(&self) -> &'static About;

    /// Calls in one lane share a part of the executor.
    fn lane(&self) -> &'static str {
        self.about().name
    }

    fn needs(&self) -> Needs {
        Needs::Host
    }

    /// It takes the query arguments.
    fn is_table(&self) -> bool {
        false
    }

    /// Its part of a merge has a `summary` of findings.
    fn reports_health(&self) -> bool {
        false
    }

    fn next_in_fleet(&self) -> Option<NextInFleet> {
        None
    }

    fn description(&self) -> String {
        self.about().description.to_owned()
    }

    fn input_schema(&self) -> &Value;

    fn output_schema(&self) -> Value;

    /// Arguments that make it read all of its sources.
    fn thorough_arguments(&self) -> Map<String, Value> {
        serde_json::from_str(self.about().example).unwrap_or_default()
    }

    /// The arguments in their proper form, if all that can be told without reading the host is right with them.
    fn check(&self, arguments: Map<String, Value>, _now: Timestamp) -> Result<Map<String, Value>, ToolError> {
        Ok(serde_json::from_value(arguments::conform(arguments, self.input_schema())?)?)
    }

    /// The table that its results make when they are merged.
    fn merge_schema(&self, _arguments: &Map<String, Value>, _query: &Query) -> Result<Schema, ToolError> {
        Err(ToolError(format!("{} cannot be merged", self.about().name)))
    }

    /// The result as JSON; with `input.share`, this node's part of a merge instead.
    fn call(&self, _host: &Host, _input: Input) -> Result<Box<RawValue>, ToolError> {
        Err(ToolError(format!("{} cannot be run for another node", self.about().name)))
    }

    /// In place of [`Self::call`], for a tool that needs [`Needs::Jobs`].
    fn call_awaited<'a>(&'a self, _: Context<'a>, _: Input) -> LocalBoxFuture<'a, Result<Box<RawValue>, Failure>> {
        Box::pin(std::future::ready(Err(Failure::Bug(self.about().name, "it waits for nothing".into()))))
    }
}

/// What a tool is answered from.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Host,
    /// Several jobs in the executor, or other servers.
    Jobs,
    Roster,
    Fleet,
}

#[derive(Clone)]
pub struct Input {
    pub arguments: Map<String, Value>,
    /// Arguments that come from this node and not from the caller.
    pub supplied: Map<String, Value>,
    pub share: Option<Share>,
}

/// A merge, as one node is asked for its part of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    /// What the asker calls this node. A call to many nodes leaves it out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    pub query: Query,
    /// So that "an hour ago" is one moment on every node.
    pub now: Timestamp,
}

/// Why a tool could not do its job, and what to do instead.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ToolError(pub String);

impl From<ToolError> for Failure {
    fn from(error: ToolError) -> Self {
        Self::Tool(error.0)
    }
}

impl From<QueryError> for ToolError {
    fn from(error: QueryError) -> Self {
        Self(error.0)
    }
}

impl From<serde_json::Error> for ToolError {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct NoArguments {}
