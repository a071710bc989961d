//! A window of a log, as patterns.

use std::ops::ControlFlow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::collect::{Output, OutputOf, Reader, note_out_of_time};
use super::rows::{LogRow, priority_name};
use super::{Request, abridging};
use crate::answer::budget;
use crate::host::Host;
use crate::host::logs::{Entry, ReadStatus, Window};
use crate::logs::folding::{self, Folding};
use crate::text::shorten_text;

/// The log is read three times: priorities up to `err`, then up to `warning`, then all. The journal has an index by
/// priority, so the first passes are quick, and if time runs out only the least severe entries go unread.
const EARLY_PASSES: [u8; 2] = [3, 4];

#[derive(Serialize, JsonSchema)]
pub struct Pattern {
    priority: Option<&'static str>,
    /// The unit, or else the program.
    source: Option<String>,
    /// With `<*>` for the words that vary.
    pattern: String,
    count: u64,
    first: Option<String>,
    last: Option<String>,
    example: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Scan {
    /// With summarize: the entries that were read.
    scanned: u64,
    /// The entries that fit `match` and `level`.
    matched: u64,
    /// The matched entries that are in no pattern shown.
    omitted: u64,
    /// The oldest time down to which every entry was read.
    scanned_from: Option<String>,
}

pub(super) fn collect<R: LogRow, E>(
    host: &Host,
    request: &Request,
    max_patterns: usize,
    mut room: usize,
    read: Reader<E>,
) -> Result<OutputOf<R>, E> {
    let mut folding = Folding::default();
    let mut scan = Scan::default();
    let is_needed = |pass: &u8| R::HAS_PRIORITIES && request.window.priority.is_none_or(|least| least > *pass);
    let early = EARLY_PASSES.into_iter().filter(is_needed);
    let mut status = ReadStatus::Done;
    // Entries of this priority or worse were counted in an earlier pass.
    let mut done_down_to = None;
    for priority in early.map(Some).chain([request.window.priority]) {
        let mut oldest = None;
        status = read(&Window { priority, ..request.window.clone() }, &mut |entry: Entry| {
            oldest = if R::HAS_PRIORITIES { entry.time.or(oldest) } else { oldest.into_iter().chain(entry.time).min() };
            if entry.priority.is_none() || entry.priority > done_down_to {
                scan.scanned += 1;
                if request.matches(&entry) {
                    scan.matched += 1;
                    let source = entry.unit.or(entry.identifier);
                    let severity = if R::HAS_PRIORITIES { entry.priority } else { entry.level };
                    folding.add(severity, source, entry.time, abridging::gist(entry.message.unwrap_or_default()));
                }
            }
            ControlFlow::Continue(())
        })?;
        done_down_to = priority;
        // Log files are not read in order of time, so a read of them that was cut has no such time.
        let has_read_all = priority == request.window.priority && (R::HAS_PRIORITIES || status == ReadStatus::Done);
        scan.scanned_from = oldest.filter(|_| has_read_all).as_ref().map(Timestamp::to_string);
        if status != ReadStatus::Done {
            break;
        }
    }
    match status {
        ReadStatus::Unreadable => return Ok(Output { patterns: Some(Vec::new()), ..Output::default() }),
        ReadStatus::OutOfTime => note_out_of_time::<R>(host),
        ReadStatus::Done => {}
    }
    let mut patterns = Vec::new();
    scan.omitted = scan.matched;
    for pattern in folding.finish().into_iter().take(max_patterns) {
        let (count, pattern) = (pattern.tally.count, R::Pattern::from(pattern));
        let Some(left) = room.checked_sub(budget::json_bytes(&pattern) + 1) else { break };
        room = left;
        scan.omitted -= count;
        patterns.push(pattern);
    }
    let truncated = Some(scan.omitted > 0 || status == ReadStatus::OutOfTime);
    Ok(Output { patterns: Some(patterns), truncated, scan: Some(scan), ..Output::default() })
}

impl From<folding::Pattern> for Pattern {
    fn from(folding::Pattern { family, text, tally }: folding::Pattern) -> Self {
        let mut source = family.source;
        if let Some(name) = &mut source {
            shorten_text(name, 256);
        }
        let [first, last] = [tally.first, tally.last].map(|time| time.as_ref().map(Timestamp::to_string));
        Self {
            priority: priority_name(family.priority),
            source,
            pattern: text,
            count: tally.count,
            first,
            last,
            example: tally.example,
        }
    }
}
