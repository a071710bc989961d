//! How a result says what it leaves out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unavailable {
    pub what: String,
    pub why: String,
    pub fix: String,
    /// In a merged result: the first of the nodes that it is true of, and how many there are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub nodes: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub node_count: Option<usize>,
}

impl Unavailable {
    /// The `why` of what was read, but left out to keep the result small.
    pub const SIZE_BUDGET: &str = "size budget";

    pub fn is_for_size(&self) -> bool {
        self.why == Self::SIZE_BUDGET
    }

    /// The `why` of what this host does not have begins so.
    pub const NOT_PRESENT: &str = "not present";

    pub fn is_absence(&self) -> bool {
        self.why.starts_with(Self::NOT_PRESENT)
    }

    pub fn new(what: impl Into<String>, why: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { what: what.into(), why: why.into(), fix: fix.into(), nodes: None, node_count: None }
    }
}
