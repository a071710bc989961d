//! What a tool answers with, and how that is made to fit.

pub mod budget;
mod call;
mod failure;
mod gap;
mod health;
mod outcome;

pub use call::{Call, Suggestion};
pub use failure::{Failure, ToolError};
pub use gap::{Fix, FoldableGap, Gap, GapKind, GeneralWording};
pub use health::{STATUSES, Status, Summary};
pub use outcome::{NoMatch, Outcome, Record, Table, TimeWindow, to_record};

// In a schema this type stands for an object with any fields. Without `additionalProperties`, a strict client would
// send only `{}`.
#[derive(schemars::JsonSchema)]
#[schemars(extend("additionalProperties" = true))]
pub struct AnyObject {}
