//! The history: an actor that samples a [`Source`] and stores the results in SQLite, and a reader for the store.
//!
//! Times are milliseconds of the wall clock. That clock can step, so the store orders and ages its rows by a counter
//! instead: the milliseconds that it has recorded so far. The schema calls this counter the odometer.

mod backlog;
mod error;
mod frame;
mod reader;
mod recorder;
mod retention;
mod salvage;
mod schema;
mod series;
mod store;
mod survey_requests;
mod timeline;
mod versions;

#[cfg(test)]
mod damage_tests;
#[cfg(test)]
mod recorder_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod version_tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use backlog::Backlog;
pub use error::StoreError;
pub use reader::{Guard, Reader};
pub use recorder::{Flush, Recorder, Source};
pub use series::{Request, Series, Stats};
pub use store::{Store, StoredState};
pub use timeline::Moment;
pub use versions::{FileVersion, VersionHead};

/// Where a process finds the history.
#[derive(Default)]
pub enum Access {
    #[default]
    Off,
    /// This process records the history. If it has no store, `path` says why.
    Own { path: Result<PathBuf, String>, backlog: Arc<Backlog> },
    /// Another process may be recording it, in `file` in one of the numbered folders of `nodes`.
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

/// What a metric measures, such as one disk or one process. A metric of the whole host has an empty subject.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subject {
    pub name: String,
    /// The store does not interpret this text, and returns it with the name.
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
    /// The values that are in every sample.
    pub steady: Vec<Value>,
    /// The values of the few subjects that rank highest at the moment, out of many that come and go.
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
    /// If `time` is only when the change was noticed, this is the time of the last survey that did not show it.
    pub not_before: Option<i64>,
    pub kind: String,
    pub subject: String,
    pub before: Option<String>,
    pub after: Option<String>,
    /// Who or what made the change, if that is known.
    pub by: Option<String>,
}

/// The kind of change that records a step of the wall clock. The recorder detects this one itself.
pub const CLOCK_STEP: &str = "clock_step";

/// The state of each thing of one kind by its name, such as each package's version. It is stored so that the next run
/// can tell what has changed.
pub type Inventory = BTreeMap<String, String>;

#[derive(Default)]
pub struct Survey {
    pub changes: Vec<Change>,
    pub versions: Vec<FileVersion>,
    /// Only the inventories that differ from the last survey's.
    pub inventories: BTreeMap<String, Arc<Inventory>>,
}
