//! The table of reads in progress, shared by the workers and the actor that watches them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::worker::WorkerId;

/// Reads are timed in ticks of the watchdog and not by the clock. Otherwise a process that was stopped or throttled
/// would wake to find all its reads overdue.
pub(super) const TICK: Duration = Duration::from_millis(25);
const MIN_TICKS: u32 = 3;
/// Sources tend to fail together, as all the mounts of one server do. So each read of the same kind that got stuck
/// within this time halves the wait for the next.
const SAME_INCIDENT: Duration = Duration::from_secs(5);

/// Something that a read can get stuck on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub kind: &'static str,
    pub id: u64,
    /// The source is not read while this many reads of its kind are stuck.
    pub max_stuck: usize,
}

/// Why a read was not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Stuck,
    TooManyStuck,
    Cancelled,
}

struct Read {
    worker: WorkerId,
    source: Source,
    ticks: u32,
    stuck_since: Option<Instant>,
    has_waiter: bool,
}

#[derive(Default)]
pub(super) struct Reads {
    open: Mutex<Vec<Read>>,
    changed: Condvar,
}

impl Reads {
    fn lock(&self) -> MutexGuard<'_, Vec<Read>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ages the worker's read by one tick, and returns its source if that makes it stuck.
    pub(super) fn tick(&self, worker: WorkerId, stuck_after: Duration) -> Option<Source> {
        let mut open = self.lock();
        let index = open.iter().position(|read| read.worker == worker)?;
        let source = open[index].source;
        let is_recently_stuck = |read: &&Read| read.stuck_since.is_some_and(|since| since.elapsed() < SAME_INCIDENT);
        let recently_stuck =
            open.iter().filter(|read| read.source.kind == source.kind).filter(is_recently_stuck).count();
        let allowed = (stuck_after.div_duration_f64(TICK) as u32) >> recently_stuck.min(31);
        open[index].ticks += 1;
        if open[index].ticks < allowed.max(MIN_TICKS) {
            return None;
        }
        open[index].stuck_since = Some(Instant::now());
        self.changed.notify_all();
        Some(source)
    }

    /// Counts each read in progress as stuck until it returns. This is for reads whose workers are no longer watched:
    /// otherwise, work that needs the same source would wait for them without limit.
    pub(super) fn mark_all_stuck(&self) {
        for read in self.lock().iter_mut() {
            read.stuck_since.get_or_insert_with(Instant::now);
        }
        self.changed.notify_all();
    }

    pub(super) fn is_reading(&self, worker: WorkerId) -> bool {
        self.lock().iter().any(|read| read.worker == worker)
    }
}

/// Lets one run of the work announce its reads to the watchdog.
pub struct Watch {
    pub(super) reads: Arc<Reads>,
    pub(super) worker: WorkerId,
    pub(super) deadline: Instant,
    pub(super) cancelled: Arc<AtomicBool>,
    pub(super) abandoned: Arc<AtomicBool>,
    /// The sources that this work got stuck on before. They are refused even if the read has since returned, or a slow
    /// source would restart the work for ever.
    pub(super) skipped_sources: Vec<Source>,
}

impl Watch {
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Returns true once no one will read this run's result.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed) || self.abandoned.load(Ordering::Relaxed)
    }

    /// Runs `read`, which may block for ever. It must not start another watched read, and the caller must hold no
    /// lock that other work needs.
    pub fn read<T>(&self, source: Source, read: impl FnOnce() -> T) -> Result<T, Refusal> {
        let _open = self.enter(source)?;
        Ok(read())
    }

    fn enter(&self, source: Source) -> Result<OpenRead<'_>, Refusal> {
        if self.skipped_sources.contains(&source) {
            return Err(Refusal::Stuck);
        }
        let mut open = self.reads.lock();
        loop {
            if self.is_cancelled() {
                return Err(Refusal::Cancelled);
            }
            match open.iter_mut().find(|read| read.source == source) {
                Some(read) if read.stuck_since.is_some() => return Err(Refusal::Stuck),
                // Another worker is reading this source. Waiting for it ensures that one source never blocks two
                // threads.
                Some(read) => read.has_waiter = true,
                None => break,
            }
            open = self.reads.changed.wait(open).unwrap_or_else(PoisonError::into_inner);
        }
        let stuck = open.iter().filter(|read| read.stuck_since.is_some() && read.source.kind == source.kind);
        if stuck.count() >= source.max_stuck {
            return Err(Refusal::TooManyStuck);
        }
        open.push(Read { worker: self.worker, source, ticks: 0, stuck_since: None, has_waiter: false });
        Ok(OpenRead(self))
    }
}

struct OpenRead<'a>(&'a Watch);

impl Drop for OpenRead<'_> {
    fn drop(&mut self) {
        let mut open = self.0.reads.lock();
        let index = open.iter().position(|read| read.worker == self.0.worker);
        if index.is_some_and(|index| open.swap_remove(index).has_waiter) {
            self.0.reads.changed.notify_all();
        }
    }
}
