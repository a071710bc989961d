//! The log of a container whose runtime writes to the journal. Each line is an entry there, so they are grouped as those
//! of a file are.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::clock::Clock;
use super::filter::{Filter, Search};
use super::framing::Envelope;
use super::lines::{self, Line};
use super::{OnEntry, Reader, secrets, traces};
use crate::answer::Gap;
use crate::host::logs::journal::{self, NotInJournal, Selection};
use crate::host::logs::line::level;
use crate::host::logs::{Entry, ReadStatus, Window};

/// Lines are grouped once there are this many, or they weigh this much.
const BATCH_LINES: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;

impl Reader<'_> {
    /// `cursor` is the journal's.
    pub fn read_journaled(
        &self,
        (id, source): (&str, &str),
        search: Search,
        cursor: Option<String>,
        each: OnEntry,
    ) -> Result<ReadStatus, NotInJournal> {
        let window = Window { since: search.since, until: search.until, cursor, priority: None };
        let selection = Selection { window, container: Some(id.to_owned()), ..Selection::default() };
        let filter = Filter::new(search);
        let mut deliver = |entry: Entry| each(Entry { identifier: Some(source.to_owned()), ..entry });
        let (mut batch, mut bytes, mut flow) = (VecDeque::new(), 0, ControlFlow::Continue(()));
        let status = journal::read(self.host, &selection, &mut |line| {
            bytes += weight(&line);
            batch.push_front(line);
            if batch.len() >= BATCH_LINES || bytes >= BATCH_BYTES {
                // The older half may turn out to belong with lines that are older still.
                let kept = batch.len() / 2;
                flow = group(&mut batch, kept, &filter, &mut deliver);
                bytes = batch.iter().map(weight).sum();
            }
            flow
        })?;
        if flow.is_continue() {
            let _ = group(&mut batch, 0, &filter, &mut deliver);
        }
        if status == ReadStatus::OutOfTime {
            let why = "the search was cut at its deadline";
            self.host.note(Gap::timeout("older entries", why, "narrow it with since or until"));
        }
        Ok(status)
    }
}

fn weight(line: &Entry) -> usize {
    line.message.as_ref().map_or(0, String::len)
}

/// Hands over, newest first, the entries that reach past the batch's first `kept` lines, and takes their lines out.
fn group(batch: &mut VecDeque<Entry>, kept: usize, filter: &Filter, each: OnEntry) -> ControlFlow<()> {
    let clock = Clock::new(TimeZone::UTC, Timestamp::now());
    batch.retain(|line| line.message.as_ref().is_some_and(|message| !message.trim_ascii().is_empty()));
    let mut offset = 0;
    let mut lines = Vec::from_iter(batch.iter().map(|line| {
        // Docker and Podman give what comes from stderr this priority.
        let envelope = line.time.map(|time| Envelope { time, is_stderr: line.priority == Some(level::ERR) });
        offset += weight(line) as u64 + 1;
        Line::new(offset, lines::as_text(line.message.as_deref().unwrap_or_default().as_bytes()), envelope, &clock)
    }));
    secrets::hide_keys(&mut lines);
    let mut first_done = lines.len();
    for range in traces::entries(&lines).into_iter().rev().take_while(|range| range.end > kept) {
        first_done = range.start;
        if let Some(entry) = filter.entry(&lines[range]).or_else(|| filter.search.is_census.then(Entry::default)) {
            each(Entry { time: batch[first_done].time, cursor: batch[first_done].cursor.clone(), ..entry })?;
        }
    }
    drop(lines);
    batch.truncate(first_done);
    ControlFlow::Continue(())
}
