//! What a tool answers with, and how that is made to fit.

pub mod budget;
mod call;
mod failure;
mod gap;
mod health;
mod outcome;

pub use call::{Call, Suggestion};
pub use failure::{Failure, ToolError};
pub use gap::{Fix, FoldableGap, Gap, GapKind, General};
pub use health::{STATUSES, Status, Summary};
pub use outcome::{NoMatch, Outcome, Record, Table, TimeWindow, to_record};

// In a schema it stands for an object of any fields. A strict client sends only `{}` unless that is spelt out.
#[derive(schemars::JsonSchema)]
#[schemars(extend("additionalProperties" = true))]
pub struct AnyObject {}
