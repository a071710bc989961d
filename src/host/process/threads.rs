//! Threads: what each uses of a CPU, how long it waits for one, and where it sleeps.

use std::collections::HashMap;
use std::time::Instant;

use super::stat::with_small_file;
use super::{Process, Stat, list, process_of_thread, seconds};
use crate::answer::{Fix, Gap, ToolError};
use crate::host::systemd::UnitName;
use crate::host::{Cause, Host, ReadError, rounded, sampler};

/// The processes that a call is about.
#[derive(Clone)]
pub enum Chosen {
    Pid(u32),
    Unit(UnitName),
    All,
}

impl Chosen {
    pub fn parse(pid: Option<u32>, unit: Option<&str>) -> Result<Self, ToolError> {
        match (pid, unit) {
            (Some(_), Some(_)) => Err(ToolError("pass either pid or unit, not both".into())),
            (Some(pid), None) => Ok(Self::Pid(pid)),
            (None, Some(unit)) => UnitName::parse(unit).map(Self::Unit).map_err(ToolError),
            (None, None) => Ok(Self::All),
        }
    }

    /// A thread's id stands for its process.
    pub fn processes(&self, host: &Host) -> Result<Vec<Process>, ToolError> {
        match self {
            Self::All => Ok(list(host, false)),
            Self::Pid(id) => match process_of_thread(host, *id).and_then(|pid| Stat::read(host, pid)) {
                Ok(stat) => Ok(vec![Process::of(stat)]),
                Err(error) if error.is_missing() => Err(ToolError(format!(
                    "no such process: pid {id}. It may have exited; find it with list_processes"
                ))),
                Err(error) => Err(ToolError(format!("process {id} cannot be read: {error}"))),
            },
            Self::Unit(unit) => {
                // A user's own units lie below user@UID.service, so every level of the path counts.
                let is_in_unit = |path: &str| path.split('/').any(|group| group == unit.as_str());
                let mut all = list(host, false);
                all.retain(|each| each.cgroup(host).and_then(|group| group.path.as_deref()).is_some_and(is_in_unit));
                if all.is_empty() && host.gaps().is_empty() {
                    return Err(ToolError(format!("no process is in {unit}; unit_status tells whether it runs")));
                }
                Ok(all)
            }
        }
    }
}

/// One look at a thread. Its own id is the `pid` of its `stat`.
#[derive(Clone)]
pub struct Thread {
    pub pid: u32,
    pub stat: Stat,
    at: Instant,
    /// The nanoseconds that it has run, and those that it has waited for a CPU.
    schedule: Option<[u64; 2]>,
}

#[derive(Clone, Copy, Default)]
pub struct ThreadUse {
    pub cpu_percent: Option<f64>,
    pub run_delay_percent: Option<f64>,
}

impl Thread {
    pub fn cpu_seconds(&self) -> f64 {
        rounded(seconds(self.stat.cpu_ticks), 2)
    }

    pub fn waiting_in(&self, host: &Host) -> Option<String> {
        known_waiting_in(host, self.pid, &self.stat)
    }

    pub fn use_since(&self, earlier: &Self) -> ThreadUse {
        let elapsed = (self.at - earlier.at).as_secs_f64();
        if self.stat.start_ticks != earlier.stat.start_ticks || elapsed <= 0.0 {
            return ThreadUse::default();
        }
        // The kernel adds to its counts only now and then, so one of them can seem to outrun the clock.
        let percent = |seconds: f64| rounded((seconds * 100.0 / elapsed).min(100.0), 1);
        let share = |at: usize| Some(percent(self.schedule?[at].saturating_sub(earlier.schedule?[at]) as f64 / 1e9));
        let by_ticks = || percent(seconds(self.stat.cpu_ticks.saturating_sub(earlier.stat.cpu_ticks)));
        // A wait for a CPU is counted only when it ends, so that of a thread which got none at all would not show.
        let times = |thread: &Self| (thread.stat.state, thread.stat.cpu_ticks, thread.schedule);
        let is_starved = self.stat.state == 'R' && times(self) == times(earlier);
        let run_delay_percent = share(1).map(|share| if is_starved { 100.0 } else { share });
        ThreadUse { cpu_percent: Some(share(0).unwrap_or_else(by_ticks)), run_delay_percent }
    }
}

pub(in crate::host) fn thread_ids(host: &Host, pid: u32) -> Result<Vec<u32>, ReadError> {
    let mut ids = Vec::new();
    host.each_name(format!("proc/{pid}/task"), |name| {
        ids.extend(str::from_utf8(name).ok().and_then(|name| name.parse::<u32>().ok()));
    })?;
    Ok(ids)
}

pub fn threads_of(host: &Host, processes: &[Process]) -> Vec<Thread> {
    let mut threads = Vec::new();
    for process in processes {
        let pid = process.stat().pid;
        for tid in process.known(host, "threads", thread_ids(host, pid)).unwrap_or_default() {
            let stat = Stat::of_thread(host, pid, tid);
            if stat.as_ref().is_err_and(ReadError::is_missing) {
                continue;
            }
            let Some(stat) = process.known(host, "some threads", stat) else { continue };
            let parse = |bytes: &[u8]| {
                let mut numbers = str::from_utf8(bytes).ok()?.split_ascii_whitespace().map(|word| word.parse().ok());
                // A kernel that keeps no such counts may print zeros.
                Some([numbers.next()??, numbers.next()??]).filter(|counts| *counts != [0, 0])
            };
            let schedule = with_small_file(host, pid, format_args!("task/{tid}/schedstat"), parse).ok();
            threads.push(Thread { pid, stat, at: Instant::now(), schedule });
        }
    }
    if !threads.is_empty() && threads.iter().all(|thread| thread.schedule.is_none()) {
        host.note(Gap::absent("run_delay_percent", "this kernel does not count the waits for a CPU", Fix::NONE));
    }
    threads
}

/// Pairs each thread of the later look with its use since the earlier one. One that began in between has none.
pub fn with_use(earlier: &[Thread], later: Vec<Thread>) -> Vec<(Thread, ThreadUse)> {
    let by_id: HashMap<u32, &Thread> = earlier.iter().map(|thread| (thread.stat.pid, thread)).collect();
    let pair = |thread: Thread| {
        let used = by_id.get(&thread.stat.pid).map(|earlier| thread.use_since(earlier)).unwrap_or_default();
        (thread, used)
    };
    later.into_iter().map(pair).collect()
}

/// Looks twice, a moment apart.
pub fn measure_threads(host: &Host, processes: &[Process]) -> Vec<(Thread, ThreadUse)> {
    let (started, earlier) = (Instant::now(), threads_of(host, processes));
    std::thread::sleep((sampler::SHORTEST * 2).saturating_sub(started.elapsed()).min(host.time_left()));
    with_use(&earlier, threads_of(host, processes))
}

/// The kernel function that a thread sleeps in. The kernel gives none for one that runs, or that may not be inspected.
pub(in crate::host) fn waiting_in(host: &Host, pid: u32, tid: u32) -> Result<Option<String>, ReadError> {
    // The compiler adds to the names of the functions that it specialises, as in `do_wait.isra.0`.
    let name = |bytes: &[u8]| Some(str::from_utf8(bytes).ok()?.split(['.', '\n']).next()?.to_owned());
    let read = match pid == tid {
        true => with_small_file(host, pid, "wchan", name),
        false => with_small_file(host, pid, format_args!("task/{tid}/wchan"), name),
    };
    Ok(crate::host::optional(read)?.filter(|name| name != "0"))
}

/// Fails if the process's waits are hidden from this one, which its wchan does not show.
pub(in crate::host) fn require_inspectable(host: &Host, pid: u32) -> Result<(), ReadError> {
    match host.link(format!("proc/{pid}/cwd")) {
        Err(error) if error.cause == Cause::Denied => Err(ReadError::at(format!("proc/{pid}/wchan"), Cause::Denied)),
        _ => Ok(()),
    }
}

pub(super) fn known_waiting_in(host: &Host, pid: u32, thread: &Stat) -> Option<String> {
    let read = waiting_in(host, pid, thread.pid).and_then(|name| match name {
        None if !matches!(thread.state, 'R' | 'Z') => require_inspectable(host, pid).map(|()| None),
        name => Ok(name),
    });
    host.known_of("waiting_in", "processes", format_args!("pid {pid}"), read)?
}
