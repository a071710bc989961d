//! The rows and patterns of log files, which have a level and a source in place of a priority and a unit.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::collect::Output;
use super::folding;
use super::rows::{LogRow, priority_name};
use crate::host::logs::Entry;

pub type FileOutput = Output<FileRow, FilePattern>;

#[derive(Serialize, JsonSchema)]
pub struct FileRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    /// The entry has no time of its own. It was written at `time` or later.
    #[serde(skip_serializing_if = "Option::is_none")]
    time_inferred: Option<bool>,
    /// What its own text says: emerg, alert, crit, err, warning, notice, info or debug.
    #[serde(skip_serializing_if = "Option::is_none")]
    level: Option<&'static str>,
    /// The log's path, or the container's name.
    source: String,
    pub message: String,
}

#[derive(Serialize, JsonSchema)]
pub struct FilePattern {
    #[serde(skip_serializing_if = "Option::is_none")]
    level: Option<&'static str>,
    source: String,
    /// With `<*>` for the words that vary.
    pattern: String,
    count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    first: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last: Option<String>,
    example: String,
}

impl LogRow for FileRow {
    type Pattern = FilePattern;

    const HAS_PRIORITIES: bool = false;
}

impl From<Entry> for FileRow {
    fn from(entry: Entry) -> Self {
        Self {
            time: entry.time.as_ref().map(Timestamp::to_string),
            time_inferred: entry.is_time_inferred.then_some(true),
            level: priority_name(entry.level),
            source: entry.identifier.unwrap_or_default(),
            message: entry.message.unwrap_or_default(),
        }
    }
}

impl From<folding::Pattern> for FilePattern {
    fn from(folding::Pattern { family, text, tally }: folding::Pattern) -> Self {
        let [first, last] = [tally.first, tally.last].map(|time| time.as_ref().map(Timestamp::to_string));
        let (level, source) = (priority_name(family.priority), family.source.unwrap_or_default());
        Self { level, source, pattern: text, count: tally.count, first, last, example: tally.example }
    }
}
