//! The errors in the log of the last hour, as patterns.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::leads::{Leads, Urgency};
use super::output::{clipped, name};
use crate::answer::Gap;
use crate::host::Host;
use crate::host::logs::journal::{self, Selection};
use crate::host::logs::{Entry, ReadStatus, Window, kernel};
use crate::logs::folding::{Folding, Pattern};

const ERR: u8 = 3;
/// The most entries that are read. journalctl prints about this many in a twentieth of a second.
const MAX_ENTRIES: usize = 1500;
const SHOWN: usize = 3;
const EXAMPLE_BYTES: usize = 120;
/// A pattern with this many entries is a symptom, and no longer the odd error that every log has.
const FLOOD: u64 = 20;

#[derive(Serialize, JsonSchema)]
pub struct ErrorPattern {
    /// The unit, or else the program.
    source: Option<String>,
    count: u64,
    last: Option<String>,
    example: String,
}

/// Returns the most frequent patterns first.
pub fn recent(host: &Host, leads: &mut Leads) -> Option<Vec<ErrorPattern>> {
    let since = Timestamp::now().checked_sub(SignedDuration::from_hours(1)).ok();
    let window = Window { priority: Some(ERR), since, ..Window::default() };
    let mut folding = Folding::default();
    let mut count = 0;
    let mut add = |entry: Entry| {
        folding.add(entry.priority, entry.unit.or(entry.identifier), entry.time, entry.message.unwrap_or_default());
        count += 1;
        if count < MAX_ENTRIES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let (tool, status) =
        match journal::read(host, &Selection { window: window.clone(), ..Selection::default() }, &mut add) {
            Ok(ReadStatus::Unreadable) | Err(_) => {
                ("read_dmesg", kernel::read(host, &window, &kernel::Clock::of(host), &mut add))
            }
            Ok(status) => ("read_journal", status),
        };
    if status == ReadStatus::Unreadable {
        return None;
    }
    if status == ReadStatus::OutOfTime || count >= MAX_ENTRIES {
        host.note(
            Gap::truncated(
                format!("errors before the newest {count}"),
                "there are too many to read at once",
                format!("call {tool}"),
            )
            .in_general("older errors"),
        );
    }
    let mut patterns = folding.finish();
    patterns.sort_by_key(|pattern| (Reverse(pattern.tally.count), Reverse(pattern.tally.last)));
    if let Some(Pattern { family, tally, .. }) = patterns.first() {
        let urgency = if tally.count >= FLOOD { Urgency::Symptom } else { Urgency::Routine };
        let why = format!(
            "{} logged {} like: {}",
            family.source.as_deref().unwrap_or("the kernel"),
            tally.count,
            tally.example
        );
        leads.suggest(urgency, why, tool, json!({"priority": "err", "since": "1h", "summarize": true, "lines": 8}));
    }
    let brief = |Pattern { family, tally, .. }: Pattern| ErrorPattern {
        source: family.source.map(name),
        count: tally.count,
        last: tally.last.map(|time| format!("{time:.0}")),
        example: clipped(tally.example, EXAMPLE_BYTES),
    };
    Some(patterns.into_iter().take(SHOWN).map(brief).collect())
}
