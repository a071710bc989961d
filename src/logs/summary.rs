//! A window of a log, as patterns.

use std::ops::ControlFlow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::Request;
use super::collect::{Output, Reader, note_out_of_time};
use super::rows::priority_name;
use crate::answer::budget;
use crate::host::Host;
use crate::host::logs::{Entry, ReadStatus, Window};
use crate::logs::folding::{self, Folding};
use crate::text::shorten_text;

/// The log is read down to `err`, then to `warning`, then whole. It has an index by priority, so the first passes are
/// quick, and if time runs out it is the least severe entries that go unread.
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
    /// Those that fit `match`.
    matched: u64,
    /// Those in no pattern that is shown.
    omitted: u64,
    /// The oldest time down to which every entry was read.
    scanned_from: Option<String>,
}

pub(super) fn collect<E>(
    host: &Host,
    request: &Request,
    most: usize,
    mut room: usize,
    read: Reader<E>,
) -> Result<Output, E> {
    let (mut folding, mut scan) = (Folding::default(), Scan::default());
    let early = EARLY_PASSES.into_iter().filter(|pass| request.window.priority.is_none_or(|least| least > *pass));
    let (mut reading, mut done_down_to) = (ReadStatus::Done, None);
    for priority in early.map(Some).chain([request.window.priority]) {
        let mut oldest = None;
        reading = read(&Window { priority, ..request.window.clone() }, &mut |entry: Entry| {
            oldest = entry.time.or(oldest);
            if entry.priority.is_none() || entry.priority > done_down_to {
                scan.scanned += 1;
                if request.matches(&entry) {
                    scan.matched += 1;
                    let source = entry.unit.or(entry.identifier);
                    folding.add(entry.priority, source, entry.time, entry.message.unwrap_or_default());
                }
            }
            ControlFlow::Continue(())
        })?;
        done_down_to = priority;
        scan.scanned_from = oldest.filter(|_| priority == request.window.priority).as_ref().map(Timestamp::to_string);
        if reading != ReadStatus::Done {
            break;
        }
    }
    match reading {
        ReadStatus::Unreadable => return Ok(Output { patterns: Some(Vec::new()), ..Output::default() }),
        ReadStatus::OutOfTime => note_out_of_time(host),
        ReadStatus::Done => {}
    }
    let fits = |pattern: &Pattern| room.checked_sub(budget::json_bytes(pattern) + 1).map(|left| room = left).is_some();
    let patterns: Vec<Pattern> = folding.finish().into_iter().take(most).map(Pattern::from).take_while(fits).collect();
    scan.omitted = scan.matched - patterns.iter().map(|pattern| pattern.count).sum::<u64>();
    let truncated = Some(scan.omitted > 0 || reading == ReadStatus::OutOfTime);
    Ok(Output { patterns: Some(patterns), truncated, scan: Some(scan), ..Output::default() })
}

impl From<folding::Pattern> for Pattern {
    fn from(folding::Pattern { family, text, tally }: folding::Pattern) -> Self {
        let mut source = family.source;
        source.iter_mut().for_each(|name| _ = shorten_text(name, 256));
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
