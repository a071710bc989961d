//! What each process has done since the last sample. It is cheap enough for the recorder to run all the time.
//!
//! Most processes sleep. Asking the kernel for one's CPU clock costs a small part of reading its `stat`, so only those
//! whose clock has moved are read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::Pid;

use super::{Process, Stat, io, scan, seconds};
use crate::host::{Cause, Host, system};

/// With less CPU time than this, a process cannot have allocated or written much.
const WORTH_READING: Duration = Duration::from_millis(1);
/// A sleeping process's memory can still be reclaimed, so each is read once in this many samples.
const REREAD_EVERY: u32 = 30;
/// Growth is measured from an average over about this many samples.
const GROWTH_SAMPLES: f64 = 90.0;

pub struct Activity {
    at: Instant,
    uptime_seconds: Option<f64>,
    sample_number: u32,
    /// The processes are sorted by pid.
    pub processes: Vec<Tracked>,
}

#[derive(Clone)]
pub struct Tracked {
    pub stat: Arc<Stat>,
    /// The process's CPU clock at the time when `stat` was read.
    cpu_time: Option<Duration>,
    io_bytes: Option<[u64; 2]>,
    usual_rss_bytes: f64,
    /// The CPU use, where 100 is one full core.
    pub cpu_percent: Option<f64>,
    /// The rate of reading, then that of writing.
    pub io_bytes_per_second: Option<[f64; 2]>,
}

impl Activity {
    pub fn since(host: &Host, last: Option<&Self>) -> Option<Self> {
        let pids = host.known("processes", scan::pids(host))?;
        scan::note_if_hidden(host, &pids);
        let has_clocks = host.machine.has_kernel_proc && super::own_pid(host) == Some(std::process::id());
        let at = Instant::now();
        let sample_number = last.map_or(0, |last| last.sample_number.wrapping_add(1));
        let elapsed = last.map(|last| (at - last.at).as_secs_f64());
        let reaped = last.map(|last| last.io_of_ended(&pids)).unwrap_or_default();
        let mut processes = Vec::with_capacity(pids.len());
        let mut first_failure = None;
        for pid in pids {
            let earlier = last.and_then(|last| last.find(pid));
            let cpu_time = if has_clocks { cpu_clock(pid) } else { None };
            let has_slept =
                |then: &&Tracked| then.cpu_time.zip(cpu_time).is_some_and(|(a, b)| a.abs_diff(b) < WORTH_READING);
            let is_due = pid.wrapping_add(sample_number).is_multiple_of(REREAD_EVERY) || reaped.contains_key(&pid);
            if let Some(sleeper) = earlier.filter(has_slept).filter(|_| !is_due) {
                let io_bytes_per_second = sleeper.io_bytes.map(|_| [0.0; 2]);
                processes.push(
                    Tracked { cpu_percent: Some(0.0), io_bytes_per_second, ..sleeper.clone() }.with_updated_average(),
                );
                continue;
            }
            let stat = match Stat::read(host, pid) {
                Ok(stat) => stat,
                Err(error) if error.cause == Cause::Cancelled => return None,
                Err(error) => {
                    if !error.is_missing() {
                        first_failure.get_or_insert(error);
                    }
                    continue;
                }
            };
            let earlier = earlier.filter(|then| then.stat.start_ticks == stat.start_ticks);
            let is_new =
                last.and_then(|last| last.uptime_seconds).is_some_and(|then| seconds(stat.start_ticks) >= then - 0.1);
            // The counters of a process that began after the last sample started from zero.
            let (ticks_before, io_before) = match earlier {
                Some(then) => (Some(then.stat.cpu_ticks), then.io_bytes),
                None if is_new => (Some(0), Some([0; 2])),
                None => (None, None),
            };
            let io_bytes = io::bytes(host, pid).ok();
            let inherited = reaped.get(&pid).copied().unwrap_or_default();
            let io_rates =
                || {
                    let (before, now, elapsed) = (io_before?, io_bytes?, elapsed?);
                    Some([0, 1].map(|way| {
                        now[way].saturating_sub(before[way]).saturating_sub(inherited[way]) as f64 / elapsed
                    }))
                };
            let cpu_percent = || Some(seconds(stat.cpu_ticks.saturating_sub(ticks_before?)) * 100.0 / elapsed?);
            let tracked = Tracked {
                cpu_time,
                io_bytes,
                usual_rss_bytes: earlier.map_or(rough_rss_bytes(&stat), |then| then.usual_rss_bytes),
                cpu_percent: cpu_percent(),
                io_bytes_per_second: io_rates(),
                stat: Arc::new(stat),
            };
            processes.push(tracked.with_updated_average());
        }
        if let Some(error) = first_failure {
            host.note_error("some processes", &error);
        }
        // Noting a gap for every unreadable process would be costly. So only the oldest is tried, as a test of whether
        // other users' processes can be read.
        if let Some(oldest) = processes.first().filter(|oldest| oldest.io_bytes.is_none()) {
            host.known("some processes' I/O", io::bytes(host, oldest.stat.pid));
        }
        Some(Self { at, uptime_seconds: system::uptime_seconds(host).ok(), sample_number, processes })
    }

    pub fn find(&self, pid: u32) -> Option<&Tracked> {
        self.processes.binary_search_by_key(&pid, |process| process.stat.pid).ok().map(|index| &self.processes[index])
    }

    /// Sums the I/O of the processes that have ended, by the pid of their nearest living ancestor. The kernel adds a
    /// child's whole I/O to the parent that reaps it, where it would look like a burst.
    fn io_of_ended(&self, living: &[u32]) -> HashMap<u32, [u64; 2]> {
        let mut by_parent: HashMap<u32, [u64; 2]> = HashMap::new();
        let has_ended = |process: &&Tracked| living.binary_search(&process.stat.pid).is_err();
        for ended in self.processes.iter().filter(has_ended) {
            let ancestors = std::iter::successors(self.find(ended.stat.ppid), |parent| self.find(parent.stat.ppid));
            let reaper = ancestors.take(64).find(|ancestor| !has_ended(ancestor));
            if let Some((reaper, bytes)) = reaper.zip(ended.io_bytes) {
                let sum = by_parent.entry(reaper.stat.pid).or_default();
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
    fn with_updated_average(mut self) -> Self {
        self.usual_rss_bytes += self.rss_growth_bytes() / GROWTH_SAMPLES;
        self
    }

    pub fn rough_rss_bytes(&self) -> f64 {
        rough_rss_bytes(&self.stat)
    }

    pub fn rss_bytes(&self, host: &Host) -> Option<u64> {
        scan::rss_bytes(host, &self.stat)
    }

    /// How far the resident size is above its recent average.
    pub fn rss_growth_bytes(&self) -> f64 {
        self.rough_rss_bytes() - self.usual_rss_bytes
    }

    pub fn is_same_program(&self, stat: &Stat) -> bool {
        (self.stat.pid, self.stat.start_ticks, &self.stat.name) == (stat.pid, stat.start_ticks, &stat.name)
    }

    /// Returns a [`Process`], through which its other fields can be read.
    pub fn process(&self) -> Process {
        Process::of((*self.stat).clone())
    }
}
