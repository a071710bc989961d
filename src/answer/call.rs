//! The calls that a result proposes.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::AnyObject;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Call {
    pub tool: &'static str,
    #[schemars(with = "AnyObject")]
    pub arguments: Map<String, Value>,
}

impl Call {
    pub fn new(tool: &'static str, arguments: Value) -> Self {
        Self { tool, arguments: serde_json::from_value(arguments).unwrap_or_default() }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Suggestion {
    #[serde(flatten)]
    pub call: Call,
    /// For a person; its wording may change.
    pub why: String,
}

impl Suggestion {
    pub fn new(tool: &'static str, arguments: Value, why: impl Into<String>) -> Self {
        Self { call: Call::new(tool, arguments), why: why.into() }
    }
}
