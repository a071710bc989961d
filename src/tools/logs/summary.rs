//! A window of a log, as patterns.

use std::ops::ControlFlow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::rows::priority_name;
use super::{Output, Reader, Request, note_out_of_time};
use crate::host::Host;
use crate::host::logs::{Entry, Reading, Window};
use crate::query::budget;
use crate::query::folding::{self, Folding};

const WARNING: u8 = 4;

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
    // Warnings and worse are read first, by the log's index: if time runs out, it is only noise that goes unread.
    let has_noise = request.window.priority.is_none_or(|least| least > WARNING);
    let severe = has_noise.then(|| Window { priority: Some(WARNING), ..request.window.clone() });
    let mut reading = Reading::Done;
    for (window, skips_severe) in severe.iter().map(|window| (window, false)).chain([(&request.window, has_noise)]) {
        let mut oldest = None;
        reading = read(window, &mut |entry: Entry| {
            oldest = entry.time.or(oldest);
            if !(skips_severe && entry.priority.is_some_and(|priority| priority <= WARNING)) {
                scan.scanned += 1;
                if request.matches(&entry) {
                    scan.matched += 1;
                    folding.add(
                        entry.priority,
                        entry.unit.or(entry.identifier),
                        entry.time,
                        entry.message.unwrap_or_default(),
                    );
                }
            }
            ControlFlow::Continue(())
        })?;
        scan.scanned_from = oldest.filter(|_| skips_severe == has_noise).as_ref().map(Timestamp::to_string);
        if reading != Reading::Done {
            break;
        }
    }
    match reading {
        Reading::Impossible => return Ok(Output { patterns: Some(Vec::new()), ..Output::default() }),
        Reading::OutOfTime => note_out_of_time(host),
        Reading::Done => {}
    }
    let fits = |pattern: &Pattern| room.checked_sub(budget::json_bytes(pattern) + 1).map(|left| room = left).is_some();
    let patterns: Vec<Pattern> = folding.finish().into_iter().take(most).map(Pattern::from).take_while(fits).collect();
    scan.omitted = scan.matched - patterns.iter().map(|pattern| pattern.count).sum::<u64>();
    let truncated = Some(scan.omitted > 0 || reading == Reading::OutOfTime);
    Ok(Output { patterns: Some(patterns), truncated, scan: Some(scan), ..Output::default() })
}

impl From<folding::Pattern> for Pattern {
    fn from(folding::Pattern { family, text, tally }: folding::Pattern) -> Self {
        let mut source = family.source;
        source.iter_mut().for_each(|name| _ = budget::shorten_text(name, 256));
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
