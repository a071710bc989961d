//! What a tool is made from. A tool implements [`RecordTool`] or [`TableTool`]; the rest of the program sees [`Tool`].

mod arguments;
mod column;
mod record;
mod schema;
mod table;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use column::{Column, Record, column, costly};
pub use record::{RecordTool, record};
pub use table::{TableTool, table};

use crate::host::Host;
use crate::query::QueryError;

/// The tools that ask systemd share a lane, so that a frozen bus cannot hold every worker.
pub const SYSTEMD_LANE: &str = "systemd";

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

pub trait Tool: Send + Sync {
    fn about(&self) -> &'static About;

    /// Calls in one lane share a part of the executor.
    fn lane(&self) -> &'static str;

    fn description(&self) -> String {
        self.about().description.to_owned()
    }

    fn input_schema(&self) -> &Value;

    fn output_schema(&self) -> Value;

    /// Arguments that make it read all of its sources.
    fn thorough_arguments(&self) -> Map<String, Value> {
        serde_json::from_str(self.about().example).unwrap_or_default()
    }

    fn call(&self, host: &Host, arguments: Map<String, Value>) -> Result<Value, ToolError>;
}

/// Why a tool could not do its job, and what to do instead.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ToolError(pub String);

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
