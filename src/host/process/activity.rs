//! What each process has done since the last look, cheaply enough to ask for ever.
//!
//! Most processes sleep. Asking the kernel for one's CPU clock costs a small part of reading its `stat`, so only those
//! whose clock has moved are read.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::Pid;

use super::scan::{self, Scan, Scanned};
use super::{Listing, Process, Stat, io, seconds};
use crate::host::sampler::Sample;
use crate::host::{Cause, Host, system};

/// In less, a process can neither allocate nor write anything of note.
const WORTH_READING: Duration = Duration::from_millis(1);
/// A sleeper's memory can still be reclaimed, so each is read once in this many looks.
const REREAD_EVERY: u32 = 30;
/// Growth is measured from an average over about this many looks.
const GROWTH_LOOKS: f64 = 90.0;

pub struct Activity {
    at: Instant,
    uptime_seconds: Option<f64>,
    looks: u32,
    /// In order of pid.
    pub processes: Vec<Tracked>,
}

#[derive(Clone)]
pub struct Tracked {
    pub stat: Arc<Stat>,
    /// When `stat` was read.
    clock: Option<Duration>,
    io_bytes: Option<[u64; 2]>,
    usual_rss_bytes: f64,
    /// 100 is one core.
    pub cpu_percent: Option<f64>,
    /// Read and written.
    pub io_bytes_per_second: Option<[f64; 2]>,
}

impl Activity {
    pub fn since(host: &Host, last: Option<&Self>) -> Option<Self> {
        let pids = host.known("processes", scan::pids(host))?;
        scan::note_if_hidden(host, &pids);
        let has_clocks = host.machine.has_kernel_proc && super::own_pid(host) == Some(std::process::id());
        let (at, looks) = (Instant::now(), last.map_or(0, |last| last.looks.wrapping_add(1)));
        let elapsed = last.map(|last| (at - last.at).as_secs_f64());
        let reaped = last.map(|last| last.io_of_ended(&pids)).unwrap_or_default();
        let mut processes = Vec::with_capacity(pids.len());
        let mut first_failure = None;
        for pid in pids {
            let (earlier, clock) = (last.and_then(|last| last.find(pid)), has_clocks.then(|| cpu_clock(pid)).flatten());
            let has_slept = |then: &&Tracked| then.clock.zip(clock).is_some_and(|(a, b)| a.abs_diff(b) < WORTH_READING);
            let is_due = pid.wrapping_add(looks).is_multiple_of(REREAD_EVERY) || reaped.contains_key(&pid);
            if let Some(sleeper) = earlier.filter(has_slept).filter(|_| !is_due) {
                let io_bytes_per_second = sleeper.io_bytes.map(|_| [0.0; 2]);
                processes.push(Tracked { cpu_percent: Some(0.0), io_bytes_per_second, ..sleeper.clone() }.aged());
                continue;
            }
            let stat = match Stat::read(host, pid) {
                Ok(stat) => stat,
                Err(error) if error.cause == Cause::Cancelled => return None,
                Err(error) => {
                    first_failure = first_failure.or((!error.is_missing()).then_some(error));
                    continue;
                }
            };
            let earlier = earlier.filter(|then| then.stat.start_ticks == stat.start_ticks);
            let is_new =
                last.and_then(|last| last.uptime_seconds).is_some_and(|then| seconds(stat.start_ticks) >= then - 0.1);
            let from_birth = is_new.then_some((0, Some([0; 2])));
            let start = earlier.map(|then| (then.stat.cpu_ticks, then.io_bytes)).or(from_birth).zip(elapsed);
            let io_bytes = io::bytes(host, pid).ok();
            let io_rates = |((_, then), elapsed): ((u64, Option<[u64; 2]>), f64)| {
                let (then, now, inherited) = (then?, io_bytes?, reaped.get(&pid).copied().unwrap_or_default());
                Some(
                    [0, 1]
                        .map(|way| now[way].saturating_sub(then[way]).saturating_sub(inherited[way]) as f64 / elapsed),
                )
            };
            let tracked = Tracked {
                clock,
                io_bytes,
                usual_rss_bytes: earlier.map_or(rough_rss_bytes(&stat), |then| then.usual_rss_bytes),
                cpu_percent: start
                    .map(|((ticks, _), elapsed)| seconds(stat.cpu_ticks.saturating_sub(ticks)) * 100.0 / elapsed),
                io_bytes_per_second: start.and_then(io_rates),
                stat: Arc::new(stat),
            };
            processes.push(tracked.aged());
        }
        if let Some(error) = first_failure {
            host.known::<()>("some processes", Err(error));
        }
        // The oldest process stands for those that are not the reader's own.
        if let Some(oldest) = processes.first().filter(|oldest| oldest.io_bytes.is_none()) {
            host.known("some processes' I/O", io::bytes(host, oldest.stat.pid));
        }
        Some(Self { at, uptime_seconds: system::uptime_seconds(host).ok(), looks, processes })
    }

    pub fn find(&self, pid: u32) -> Option<&Tracked> {
        self.processes.binary_search_by_key(&pid, |process| process.stat.pid).ok().map(|index| &self.processes[index])
    }

    /// By parent. The kernel adds a child's whole I/O to the parent that reaps it, where it would look like a burst.
    fn io_of_ended(&self, living: &[u32]) -> HashMap<u32, [u64; 2]> {
        let mut by_parent: HashMap<u32, [u64; 2]> = HashMap::new();
        let has_ended = |process: &&Tracked| living.binary_search(&process.stat.pid).is_err();
        for ended in self.processes.iter().filter(has_ended) {
            let ancestors = std::iter::successors(self.find(ended.stat.ppid), |parent| self.find(parent.stat.ppid));
            let heir = ancestors.take(64).find(|ancestor| !has_ended(ancestor));
            if let Some((heir, bytes)) = heir.zip(ended.io_bytes) {
                let sum = by_parent.entry(heir.stat.pid).or_default();
                *sum = [0, 1].map(|way| sum[way].saturating_add(bytes[way]));
            }
        }
        by_parent
    }
}

fn cpu_clock(pid: u32) -> Option<Duration> {
    ClockId::pid_cpu_clock_id(Pid::from_raw(pid.try_into().ok()?)).and_then(ClockId::now).ok().map(Duration::from)
}

fn rough_rss_bytes(stat: &Stat) -> f64 {
    stat.rough_rss_pages as f64 * procfs::page_size() as f64
}

impl Tracked {
    fn aged(mut self) -> Self {
        self.usual_rss_bytes += self.rss_growth_bytes() / GROWTH_LOOKS;
        self
    }

    pub fn rough_rss_bytes(&self) -> f64 {
        rough_rss_bytes(&self.stat)
    }

    pub fn rss_bytes(&self, host: &Host) -> Option<u64> {
        scan::rss_bytes(host, &self.stat)
    }

    /// Over what it has lately been.
    pub fn rss_growth_bytes(&self) -> f64 {
        self.rough_rss_bytes() - self.usual_rss_bytes
    }

    pub fn is_same_program(&self, stat: &Stat) -> bool {
        (self.stat.pid, self.stat.start_ticks, &self.stat.name) == (stat.pid, stat.start_ticks, &stat.name)
    }

    /// For reading the rest of it.
    pub fn process(&self) -> Process {
        let scanned = Scanned { stat: (*self.stat).clone(), rss_bytes: None, at: Instant::now() };
        let now = Arc::new(Sample { at: scanned.at, value: Scan { processes: vec![scanned], failures: Vec::new() } });
        let listing = Rc::new(Listing { now, before: None, uptime_seconds: None, boot_time: OnceCell::new() });
        Process { listing, index: 0, io: OnceCell::new(), more: OnceCell::new() }
    }
}
