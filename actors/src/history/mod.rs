//! The flight recorder: an actor that samples a [`Source`] and keeps what it says in SQLite, and the way to read it.
//!
//! Times are milliseconds of the wall clock. That clock can step, so the store orders and ages its rows by an odometer
//! instead: the milliseconds that it has recorded so far.

mod backlog;
mod error;
mod frame;
mod reader;
mod recorder;
mod requests;
mod retention;
mod schema;
mod series;
mod store;
mod timeline;

#[cfg(test)]
mod recorder_tests;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use backlog::Backlog;
pub use error::StoreError;
pub use reader::{Guard, Reader};
pub use recorder::{Flush, Recorder, Source};
pub use series::{Request, Series, Stats};
pub use store::{Recalled, Store};
pub use timeline::Moment;

/// Where a process finds the history.
#[derive(Default)]
pub enum Access {
    #[default]
    Off,
    /// This process records it. In place of a path, it may have the reason why there is none.
    Own { path: Result<PathBuf, String>, backlog: Arc<Backlog> },
    /// A daemon may, in one of the slots in `nodes`.
    Daemons { nodes: PathBuf, file: String },
}

/// The time after `since`, up to and including `until`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub since: i64,
    pub until: i64,
}

impl Span {
    pub fn length(self) -> i64 {
        self.until.saturating_sub(self.since)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.until > other.since && self.since < other.until
    }
}

/// What a metric is of. A metric of the whole host has the empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subject {
    pub name: String,
    /// Kept as it is, and given back with the name.
    pub details: String,
}

#[derive(Clone, Debug)]
pub struct Value {
    pub metric: &'static str,
    pub subject: Arc<Subject>,
    pub value: f32,
}

#[derive(Clone, Debug, Default)]
pub struct Values {
    /// Measured every time.
    pub steady: Vec<Value>,
    /// Of the few subjects that lead at the moment, out of many that come and go.
    pub top: Vec<Value>,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub span: Span,
    pub values: Values,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub time: i64,
    /// If `time` is only when it was noticed: the last look that did not show it.
    pub not_before: Option<i64>,
    pub kind: String,
    pub subject: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// The kind of the one change that the recorder itself sees.
pub const CLOCK_STEP: &str = "clock_step";

/// The state of things of one kind, by their names. It is stored so that the next run can tell what has changed.
pub type Inventory = BTreeMap<String, String>;

#[derive(Default)]
pub struct Survey {
    pub changes: Vec<Change>,
    /// Those that differ from the last survey's.
    pub inventories: BTreeMap<String, Arc<Inventory>>,
}
