//! A page of log entries, filled from the newest back.

use std::ops::ControlFlow;

use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Serialize;

use super::{abridging, folding, summary};
use crate::answer::{Gap, budget};
use crate::host::Host;
use crate::host::logs::{Entry, PRIORITIES};
use crate::text::shorten_text;

#[derive(Serialize, JsonSchema)]
pub struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    /// The kernel's own stamp, in read_dmesg.
    #[serde(skip_serializing_if = "Option::is_none")]
    since_boot_seconds: Option<f64>,
    priority: Option<&'static str>,
    /// What the message's own text says, in the journal. It is named as priorities are.
    #[serde(skip_serializing_if = "Option::is_none")]
    level: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<String>,
    /// The program, where the unit's name does not say it.
    #[serde(skip_serializing_if = "Option::is_none")]
    identifier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    pub message: Option<String>,
    /// The entry is there, but the journal gave no message for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    message_omitted: Option<bool>,
}

/// How one kind of log shows its entries.
pub trait LogRow: From<Entry> + Serialize {
    type Pattern: From<folding::Pattern> + Serialize;

    /// Whether the log has priorities, and can be read by them. The others go by levels.
    const HAS_PRIORITIES: bool;
}

impl LogRow for Row {
    type Pattern = summary::Pattern;

    const HAS_PRIORITIES: bool = true;
}

impl From<Entry> for Row {
    fn from(entry: Entry) -> Self {
        let is_unit = |name: &String| {
            entry.unit.as_ref().and_then(|unit| unit.rsplit_once('.')).is_some_and(|(stem, _)| stem == name)
        };
        let mut identifier = entry.identifier.filter(|name| !is_unit(name));
        if let Some(name) = &mut identifier {
            shorten_text(name, 64);
        }
        Self {
            time: entry.time.map(|time| time.to_string()),
            since_boot_seconds: entry.since_boot_seconds,
            priority: priority_name(entry.priority),
            level: priority_name(entry.level),
            identifier,
            unit: entry.unit,
            pid: entry.pid,
            message_omitted: entry.message.is_none().then_some(true),
            message: entry.message,
        }
    }
}

pub struct Page<R = Row> {
    rows: Vec<R>,
    most_rows: usize,
    room: usize,
    message_bytes: usize,
    /// A message that is shortened keeps a line that this matches.
    pub sought: Option<Regex>,
    /// True once an entry was offered that did not fit.
    pub is_full: bool,
    pub oldest_cursor: Option<String>,
}

pub(super) fn priority_name(priority: Option<u8>) -> Option<&'static str> {
    PRIORITIES.get(usize::from(priority?)).copied()
}

impl<R: LogRow> Page<R> {
    pub fn new(most_rows: usize, room: usize) -> Self {
        // One message must always fit, and JSON's escapes can turn one byte into six.
        Self {
            rows: Vec::new(),
            most_rows,
            room,
            message_bytes: room / 8,
            sought: None,
            is_full: false,
            oldest_cursor: None,
        }
    }

    pub fn push(&mut self, host: &Host, mut entry: Entry) -> ControlFlow<()> {
        let is_sought = |line: &str| self.sought.as_ref().is_some_and(|sought| sought.is_match(line.as_bytes()));
        let was_cut =
            entry.message.as_mut().is_some_and(|message| abridging::abridge(message, self.message_bytes, is_sought));
        let cursor = std::mem::take(&mut entry.cursor);
        let row = R::from(entry);
        let bytes = budget::json_bytes(&row) + 1;
        self.is_full = self.rows.len() == self.most_rows || (bytes > self.room && !self.rows.is_empty());
        if self.is_full {
            return ControlFlow::Break(());
        }
        if was_cut {
            host.note(Gap::for_size("the ends of long messages", "pass lines, to get up to 60 KB of each"));
        }
        self.room = self.room.saturating_sub(bytes);
        self.rows.push(row);
        self.oldest_cursor = Some(cursor);
        ControlFlow::Continue(())
    }

    /// Returns the rows, oldest first.
    pub fn into_rows(mut self) -> Vec<R> {
        self.rows.reverse();
        self.rows
    }
}
