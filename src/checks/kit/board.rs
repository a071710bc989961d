//! The latest findings of one module, target by target. Runs write to it from their own threads, each target as soon as
//! it is done, so that one silent target holds back no other's findings.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use jiff::Timestamp;

use super::Finding;
use crate::answer::Gap;
use crate::text::redact;

const MAX_TEXT_BYTES: usize = 600;

/// What is measured in one go: a target, an expectation, or the whole of a host module.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Which of the module's blocks of the config it is from.
    block: usize,
    pub target: String,
    /// The aspect of the ERROR finding that stands in for it while it has no answer.
    pub aspect: &'static str,
    /// It tells apart the targets of one name.
    repeat: usize,
}

pub struct Measurement {
    pub started: Instant,
    /// The same moment as `started`, by the wall clock.
    pub started_at: Timestamp,
    pub findings: Vec<Finding>,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Idle,
    /// It waits for a slot or a worker.
    Queued,
    TriedSince(Instant),
}

#[derive(Clone)]
pub struct Entry {
    pub latest: Option<Arc<Measurement>>,
    pub activity: Activity,
    /// The host and the port that a service module asks.
    pub endpoint: Option<Arc<(String, Option<u16>)>>,
    /// When the newest run that has this target began.
    pub listed_at: Instant,
}

impl Entry {
    /// The latest measurement, if it began no earlier than `earliest`.
    pub fn since(&self, earliest: Instant) -> Option<&Arc<Measurement>> {
        self.latest.as_ref().filter(|latest| latest.started >= earliest)
    }
}

#[derive(Default)]
pub struct Board(Mutex<BTreeMap<Key, Entry>>);

impl Board {
    pub fn entries(&self) -> MutexGuard<'_, BTreeMap<Key, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A board for the module's new settings. It starts with these findings, so that an edit of the config does not
    /// resolve every alert for a moment.
    pub fn successor(&self) -> Self {
        let measured = self.entries().clone().into_iter().filter(|(_, entry)| entry.latest.is_some());
        Self(Mutex::new(measured.map(|(key, entry)| (key, Entry { activity: Activity::Idle, ..entry })).collect()))
    }

    /// Drops the targets that neither the run that began at `started` nor a later one has.
    pub fn drop_unlisted(&self, started: Instant) {
        self.entries().retain(|_, entry| entry.listed_at >= started);
    }
}

/// How one run writes the targets of one block to the board.
pub struct Sheet {
    board: Arc<Board>,
    run_started: Instant,
    block: usize,
    repeats: Mutex<HashMap<(String, &'static str), usize>>,
}

impl Sheet {
    pub fn new(board: Arc<Board>, run_started: Instant, block: usize) -> Self {
        Self { board, run_started, block, repeats: Mutex::default() }
    }

    /// Lists a target. It returns `None` if an earlier run is still at it, so a target is never asked twice at once.
    pub fn claim(&self, target: &str, aspect: &'static str, endpoint: Option<(String, Option<u16>)>) -> Option<Claim> {
        let target = shown(target);
        let mut repeats = self.repeats.lock().unwrap_or_else(PoisonError::into_inner);
        let repeat = repeats.entry((target.clone(), aspect)).or_default();
        let key = Key { block: self.block, target, aspect, repeat: *repeat };
        *repeat += 1;

        let mut entries = self.board.entries();
        let new = Entry { latest: None, activity: Activity::Idle, endpoint: None, listed_at: self.run_started };
        let entry = entries.entry(key.clone()).or_insert(new);
        entry.listed_at = entry.listed_at.max(self.run_started);
        entry.endpoint = endpoint.map(Arc::new);
        if entry.activity != Activity::Idle {
            return None;
        }
        entry.activity = Activity::Queued;
        Some(Claim { board: self.board.clone(), key, started: Mutex::new((Instant::now(), Timestamp::now())) })
    }
}

/// The right to measure one target. Dropping it frees the target for the next run.
pub struct Claim {
    board: Arc<Board>,
    key: Key,
    started: Mutex<(Instant, Timestamp)>,
}

impl Claim {
    /// Says that the target's turn has come, and an attempt begins.
    pub fn begin(&self) {
        let now = Instant::now();
        *self.started.lock().unwrap_or_else(PoisonError::into_inner) = (now, Timestamp::now());
        if let Some(entry) = self.board.entries().get_mut(&self.key).filter(|entry| entry.activity == Activity::Queued)
        {
            entry.activity = Activity::TriedSince(now);
        }
    }

    pub fn publish(&self, findings: Vec<Finding>, gaps: Vec<Gap>) {
        let (started, started_at) = *self.started.lock().unwrap_or_else(PoisonError::into_inner);
        let mut findings: Vec<Finding> = findings.into_iter().map(fit_to_show).collect();
        findings.shrink_to_fit();
        if let Some(entry) = self.board.entries().get_mut(&self.key) {
            entry.latest = Some(Arc::new(Measurement { started, started_at, findings, gaps }));
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(entry) = self.board.entries().get_mut(&self.key) {
            entry.activity = Activity::Idle;
        }
    }
}

/// Redacts and shortens a finding's texts.
pub fn fit_to_show(finding: Finding) -> Finding {
    Finding { target: shown(&finding.target), message: shown(&finding.message), ..finding }
}

fn shown(text: &str) -> String {
    redact::shortened(text, MAX_TEXT_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_claimed_by_one_run_at_a_time_and_dropped_once_no_run_lists_it() {
        let board = Arc::new(Board::default());
        let sheet = || Sheet::new(board.clone(), Instant::now(), 0);
        let first = sheet();
        let (silent, quick) = (first.claim("a", "x", None), first.claim("b", "x", None));
        assert!(first.claim("a", "x", None).is_some(), "a second target of one name has an entry of its own");
        drop(quick);
        let second = sheet();
        assert!(second.claim("a", "x", None).is_none() && second.claim("b", "x", None).is_some());
        drop(silent);
        board.drop_unlisted(first.run_started);
        assert_eq!(board.entries().len(), 3);
        board.drop_unlisted(second.run_started);
        assert_eq!(board.entries().len(), 2);
    }
}
