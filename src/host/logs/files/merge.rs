//! The newest entries of many logs, in order of time.
//!
//! The logs are read one after another, so that only one is open at once. Once enough entries are held, the time of the
//! oldest becomes a floor, and most logs are then done after a look at their end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Instant;

use jiff::Timestamp;

use super::cursor::{self, Cursor, InMerge, Position};
use super::filter::{Filter, Search};
use super::{Log, OnEntry, Reader, reading};
use crate::host::logs::{Entry, ReadStatus};

/// Entries that weigh this much fill any page, even after their messages have been shortened.
const MAX_HELD_BYTES: usize = 8 << 20;

/// The order of a merge. An entry with no time counts as the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    time: Option<Timestamp>,
    log: u64,
    /// Each log is read from its newest entry back.
    sequence: Reverse<u64>,
}

#[derive(Default)]
struct Newest {
    entries: BTreeMap<Rank, Entry>,
    most_entries: usize,
    bytes: usize,
    offered: u64,
    /// The rank of the newest entry that was let go.
    dropped: Option<Rank>,
}

impl Newest {
    /// Returns whether the entry is held.
    fn offer(&mut self, log: u64, entry: Entry) -> bool {
        let weight = |entry: &Entry| entry.message.as_ref().map_or(0, String::len);
        self.offered += 1;
        let rank = Rank { time: entry.time, log, sequence: Reverse(self.offered) };
        if Some(rank) > self.dropped {
            self.bytes += weight(&entry);
            self.entries.insert(rank, entry);
        }
        while (self.entries.len() > self.most_entries || self.bytes > MAX_HELD_BYTES)
            && let Some((oldest, entry)) = self.entries.pop_first()
        {
            (self.bytes, self.dropped) = (self.bytes - weight(&entry), Some(oldest));
        }
        Some(rank) > self.dropped
    }
}

impl Reader<'_> {
    /// Hands over the newest `most_entries` of the logs, newest first. A census gets all.
    pub fn read_many(
        &self,
        logs: &[Log],
        search: Search,
        cursor: Option<Cursor>,
        most_entries: usize,
        each: OnEntry,
    ) -> ReadStatus {
        let mut newest = Newest { most_entries, ..Newest::default() };
        let (mut statuses, mut undated) = (Vec::new(), BTreeSet::new());
        for (index, log) in logs.iter().enumerate() {
            // One huge log must leave time for those after it.
            let deadline = Instant::now() + self.host.time_left() / if index + 1 < logs.len() { 2 } else { 1 };
            if search.is_census {
                statuses.push(self.read_until(deadline, log, &Filter::new(search), None, each).status);
                continue;
            }
            let id = cursor::id_of_log(&log.path);
            for part in parts(search, cursor, id) {
                let filter = Filter::new(part.search);
                filter.floor.set(newest.dropped.and_then(|rank| rank.time));
                let mut has_times = false;
                let mut hold = |entry: Entry| {
                    let time = entry.time;
                    has_times |= time.is_some();
                    undated.extend(time.is_none().then_some(&log.source));
                    if !(part.takes)(time) {
                        return ControlFlow::Continue(());
                    }
                    let is_held = newest.offer(id, entry);
                    filter.floor.set(newest.dropped.and_then(|rank| rank.time));
                    // In a log with no times, each further entry ranks lower still.
                    if is_held || has_times { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                };
                statuses.push(self.read_until(deadline, log, &filter, part.from, &mut hold).status);
            }
        }
        for log in undated.iter().filter(|_| newest.dropped.is_some() && search.since.is_some()) {
            self.host.note_of("logs", log, reading::crowded_out());
        }
        let _ = newest.entries.into_iter().rev().try_for_each(|(Rank { time, log, .. }, entry)| {
            each(Entry { cursor: format!("{}{}", entry.cursor, InMerge { time, log }), ..entry })
        });
        let worst = [ReadStatus::OutOfTime, ReadStatus::Done].into_iter().find(|status| statuses.contains(status));
        worst.unwrap_or(ReadStatus::Unreadable)
    }
}

/// One read of a log.
struct Part<'m> {
    search: Search<'m>,
    from: Option<Position>,
    /// Whether an entry of this time comes after the cursor.
    takes: Box<dyn Fn(Option<Timestamp>) -> bool>,
}

/// The reads that give all of a log's entries that rank below the cursor. Among those of the cursor's own time and log,
/// only the place in the file tells which have been given already.
fn parts(search: Search<'_>, cursor: Option<Cursor>, log: u64) -> Vec<Part<'_>> {
    let Some(Cursor { position, in_merge: Some(at) }) = cursor else {
        return vec![Part { search, from: None, takes: Box::new(|_| true) }];
    };
    let search = Search { until: at.time.or(Some(Timestamp::MIN)), ..search };
    let older = Part { search, from: None, takes: Box::new(move |time| (time, log) < (at.time, at.log)) };
    let of_same_time = Part {
        search: Search { since: search.since.max(at.time), ..search },
        from: Some(position),
        takes: Box::new(move |time| time == at.time),
    };
    let has_older = at.time.is_some() || log < at.log;
    (log == at.log).then_some(of_same_time).into_iter().chain(has_older.then_some(older)).collect()
}
