//! Who waits for whom, on what, followed to the root. It is all read from /proc: no process is stopped or traced.

mod blockers;
mod descriptors;
mod duration;
mod graph;
mod lock_holders;
mod locks;
mod sleepers;
mod sockets;
mod system_call;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use blockers::Resolver;
pub(super) use duration::SeenWaits;
use graph::{Graph, Root};
pub use locks::may_have_lock_waiters;
#[cfg(any(test, fuzzing))]
pub use locks::parse_for_fuzzing;
use sleepers::{Census, Site, Sleeper};

use super::process::{Process, Stat};
use super::{Host, sampler};

pub const KINDS: [&str; 7] = ["lock", "disk", "stopped", "fifo", "pipe", "socket", "child"];

pub struct Wait {
    pub process: Process,
    pub tid: u32,
    pub kind: &'static str,
    pub object: Option<String>,
    pub waiting_in: Option<String>,
    /// It has not run for at least this long. That is unknown if the kernel does not tell which thread waits.
    pub waiting_seconds: Option<f64>,
    pub blocked_by: Option<Stat>,
    /// The processes that it may be waiting for, if there are several.
    pub candidates: Vec<u32>,
    pub root: Option<Rc<Process>>,
    /// The root has one thread, which did not run between the two looks.
    pub is_root_asleep: bool,
    /// The deadlock that it is in, or waits behind. Each process waits for the next, and the last for the first.
    pub cycle: Vec<u32>,
    /// How many waits lie between it and the root, its own included.
    pub depth: usize,
    /// How many of the waits have the same root or cycle.
    pub held_up: usize,
    /// It waits for input or for a child, which would be normal if that did not hold up another.
    pub is_idle: bool,
}

/// What a thread waits on, and who could end the wait.
#[derive(Clone, Default)]
struct Blockers {
    object: Option<String>,
    pids: Vec<u32>,
    /// The first of them is known to be in the way. Otherwise any one of them may be.
    is_certain: bool,
}

/// The waits of `followed` are listed even if they are idle. Returns `None` if the processes cannot be listed.
pub fn list(host: &Host, followed: Option<u32>) -> Option<Vec<Wait>> {
    let mut census = Census::take(host, followed)?;
    let locks = locks::read_if_needed(host, &mut census);
    let mut resolver = Resolver::new(host, &census, locks);
    let is_whole = |pid, waits: &[&Sleeper]| census.is_wholly_waiting(pid, waits);
    let mut waits = resolver.resolve_all();
    let mut shown = Graph::new(&waits, followed, is_whole).shown();
    // Reading every process's descriptors is costly, so it is done only once a wait that matters needs it.
    if shown.iter().any(|at| waits[*at].0.site.needs_all_descriptors()) {
        resolver.read_all_descriptors();
        waits = resolver.resolve_all();
        shown = Graph::new(&waits, followed, is_whole).shown();
    }
    let blockers: HashSet<u32> = shown.iter().flat_map(|at| &waits[*at].1.pids).copied().collect();
    let switches = |pid: u32| Some((pid, duration::switches(host, pid, pid).filter(|_| census.has_one_thread(pid))?));
    let mut asleep: HashSet<(u32, u64)> = blockers.iter().copied().filter_map(switches).collect();
    let (waits, seconds) = still_waiting(host, &census, waits, &shown);
    asleep.retain(|earlier| switches(earlier.0) == Some(*earlier));
    let asleep: HashSet<u32> = asleep.into_iter().map(|(pid, _)| pid).collect();
    let graph = Graph::new(&waits, followed, is_whole);
    let mut roots: HashMap<u32, Rc<Process>> = HashMap::new();
    let describe = |at: usize| {
        let ((sleeper, blockers), stat) = (&waits[at], |pid| census.stat(pid).cloned());
        let (root, depth) = graph.root_of(at);
        let (root, cycle) = match root {
            Root::Process(pid) => (stat(pid), Vec::new()),
            // Where the threads have run meanwhile, the waits were not all there at one time.
            Root::Cycle(pids) if pids.iter().all(|pid| graph.waits_of(*pid).any(|at| seconds[at] > Some(0.0))) => {
                (None, pids)
            }
            Root::Cycle(_) | Root::Unknown => (None, Vec::new()),
        };
        Some(Wait {
            process: Process::of(stat(sleeper.pid)?),
            tid: sleeper.tid,
            kind: sleeper.site.kind(),
            object: blockers.object.clone(),
            waiting_in: sleeper.function.clone(),
            waiting_seconds: seconds[at],
            blocked_by: blockers.pids.first().filter(|_| blockers.is_certain).and_then(|pid| stat(*pid)),
            candidates: if blockers.pids.len() > 1 || !blockers.is_certain {
                blockers.pids.clone()
            } else {
                Vec::new()
            },
            is_root_asleep: root.as_ref().is_some_and(|root| root.state == 'S' && asleep.contains(&root.pid)),
            root: root.map(|stat| roots.entry(stat.pid).or_insert_with(|| Rc::new(Process::of(stat))).clone()),
            cycle,
            depth,
            held_up: 1,
            is_idle: sleeper.site.is_idle(),
        })
    };
    let mut rows: Vec<Wait> = graph.shown().into_iter().filter_map(describe).collect();
    let mut counts: HashMap<u32, usize> = HashMap::new();
    rows.iter().for_each(|row| *counts.entry(row.group()).or_default() += 1);
    rows.iter_mut().for_each(|row| row.held_up = counts[&row.group()]);
    Some(rows)
}

impl Wait {
    /// A pid that the waits with one root, or one cycle, share.
    pub fn group(&self) -> u32 {
        let root = self.root.as_ref().map(|root| root.stat().pid);
        root.or(self.cycle.first().copied()).unwrap_or(self.process.stat().pid)
    }
}

/// Looks again after a moment, since every busy host has waits that last a millisecond. It returns those of `shown`
/// that go on, with the idle waits that lead from them, and how long each has lasted.
fn still_waiting(
    host: &Host,
    census: &Census,
    waits: Vec<(Sleeper, Blockers)>,
    shown: &[usize],
) -> (Vec<(Sleeper, Blockers)>, Vec<Option<f64>>) {
    let switches: HashMap<usize, Option<u64>> =
        shown.iter().map(|at| (*at, duration::switches(host, waits[*at].0.pid, waits[*at].0.tid))).collect();
    if !shown.is_empty() {
        std::thread::sleep(sampler::SHORTEST);
    }
    let mut clock = duration::Clock::new(host, census);
    let confirm = |(at, (sleeper, blockers)): (usize, (Sleeper, Blockers))| {
        let Some(before) = switches.get(&at) else { return Some(((sleeper, blockers), None)) };
        if sleeper.site == Site::Lock && sleeper.function.is_none() && !census.has_one_thread(sleeper.pid) {
            return Some(((sleeper, blockers), None));
        }
        let is_there = sleeper.is_still_there(host);
        let unchanged = duration::switches(host, sleeper.pid, sleeper.tid).filter(|now| Some(*now) == *before);
        // A busy thread is in these again and again, and then they are no fault.
        let must_be_unbroken = sleeper.site.is_idle() || sleeper.site == Site::Traced || sleeper.function.is_none();
        let seconds = unchanged.map_or(0.0, |switches| clock.seconds_asleep(&sleeper, switches));
        let lasts = unchanged.is_some() || !must_be_unbroken;
        (is_there && lasts).then_some(((sleeper, blockers), Some(seconds)))
    };
    let confirmed = waits.into_iter().enumerate().filter_map(confirm).unzip();
    clock.remember();
    confirmed
}
