//! How long a thread has slept, at least. The kernel does not say, so two lower bounds are taken, and the higher counts.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::sleepers::{Census, Sleeper};
use crate::host::process::Stat;
use crate::host::{Host, field_value, rounded, sampler};

const WITNESSES_OF_EACH_KIND: usize = 8;
const MOST_REMEMBERED: usize = 10_000;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

/// A thread's id and start time, and its count of context switches, which rises whenever it runs.
type Sleep = (u32, u64, u64);

/// When each sleep was first seen, and when last.
#[derive(Default)]
pub(in crate::host) struct SeenWaits(Mutex<HashMap<Sleep, [Instant; 2]>>);

pub(super) fn switches(host: &Host, pid: u32, tid: u32) -> Option<u64> {
    let count = |status: &str| field_value(status, "voluntary_ctxt_switches")?.parse().ok();
    host.parsed(format!("proc/{pid}/task/{tid}/status"), count).ok()
}

pub(super) struct Clock<'a> {
    host: &'a Host<'a>,
    census: &'a Census,
    seen: HashMap<Sleep, [Instant; 2]>,
    /// The latest time that has been read off each CPU's own clock.
    cpu_times: HashMap<u32, Option<f64>>,
}

impl<'a> Clock<'a> {
    pub fn new(host: &'a Host<'a>, census: &'a Census) -> Self {
        let seen = host.machine.seen_waits.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Self { host, census, seen, cpu_times: HashMap::new() }
    }

    /// For a thread that has not run since the first look, a moment ago.
    pub fn seconds_asleep(&mut self, sleeper: &Sleeper, switches: u64) -> f64 {
        let (now, Ok(stat)) = (Instant::now(), Stat::of_thread(self.host, sleeper.pid, sleeper.tid)) else {
            return 0.0;
        };
        let [first, last] = self.seen.entry((sleeper.tid, stat.start_ticks, switches)).or_insert([now; 2]);
        *last = now;
        let watched = (first.elapsed() + sampler::SHORTEST).as_secs_f64();
        let by_scheduler =
            stat.processor.and_then(|cpu| Some(self.time_on(cpu)? - self.last_ran(sleeper.pid, sleeper.tid)?));
        let seconds = watched.max(by_scheduler.unwrap_or_default());
        if seconds < 10.0 { rounded(seconds, 1) } else { seconds.floor() }
    }

    pub fn remember(mut self) {
        self.seen.retain(|_, [_, last]| last.elapsed() < FORGOTTEN_AFTER);
        let kept = self.seen.into_iter().take(MOST_REMEMBERED).collect();
        *self.host.machine.seen_waits.0.lock().unwrap_or_else(PoisonError::into_inner) = kept;
    }

    /// In seconds, by the clock of the CPU that it ran on. Each CPU's clock leaves out the time that was taken from that
    /// CPU, so two of them may differ by hours.
    fn last_ran(&self, pid: u32, tid: u32) -> Option<f64> {
        let text = self.host.text(format!("proc/{pid}/task/{tid}/sched")).ok()?;
        // The first line holds the thread's name, which may hold anything.
        let value = text.lines().rev().find_map(|line| line.strip_prefix("se.exec_start"))?;
        Some(value.trim_start_matches([' ', ':']).parse::<f64>().ok()? / 1000.0).filter(|seconds| *seconds > 0.0)
    }

    /// A CPU's clock is read off the threads that have run on it lately: the kernel's own, and the busiest others.
    fn time_on(&mut self, cpu: u32) -> Option<f64> {
        if let Some(known) = self.cpu_times.get(&cpu) {
            return *known;
        }
        let mut there: Vec<&Stat> = self.census.processes.iter().filter(|stat| stat.processor == Some(cpu)).collect();
        there.sort_by_key(|stat| {
            (!stat.name.starts_with("migration/"), stat.state != 'R', std::cmp::Reverse(stat.cpu_ticks))
        });
        let of_kind = |is_kernel_thread| {
            there.iter().filter(move |stat| stat.is_kernel_thread == is_kernel_thread).take(WITNESSES_OF_EACH_KIND)
        };
        let witness = |stat: &&Stat| {
            let is_there = || Stat::read(self.host, stat.pid).is_ok_and(|now| now.processor == Some(cpu));
            is_there().then(|| self.last_ran(stat.pid, stat.pid))?.filter(|_| is_there())
        };
        let latest = of_kind(true).chain(of_kind(false)).filter_map(witness).reduce(f64::max);
        self.cpu_times.insert(cpu, latest);
        latest
    }
}
