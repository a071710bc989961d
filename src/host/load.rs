//! Load averages, CPU use and pressure stalls.

use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;

use super::sysctl::Parameter;
use super::{Cause, Host, ReadError, rounded};
use crate::answer::{Fix, Gap};

const PRESSURE_FIX: &str = "needs Linux 4.20 with CONFIG_PSI; some kernels must boot with psi=1";

#[derive(Default, Serialize, JsonSchema)]
pub struct Load {
    /// Tasks running or in uninterruptible sleep, averaged over a minute. Compare with logical_cores.
    pub load1: Option<f64>,
    pub load5: Option<f64>,
    pub load15: Option<f64>,
    pub running_tasks: Option<u64>,
    /// Threads of all processes.
    pub total_tasks: Option<u64>,
    pub logical_cores: Option<usize>,
    /// Shares of all cores' time, now. They add up to 100.
    pub cpu: Option<CpuUse>,
    /// The percentage of time that tasks were stalled, over 10, 60 and 300 seconds.
    pub pressure: Option<Pressures>,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct CpuUse {
    /// Includes nice and guest time.
    pub user_percent: f64,
    /// Includes interrupts.
    pub system_percent: f64,
    pub iowait_percent: f64,
    /// Taken by the hypervisor.
    pub steal_percent: f64,
    pub idle_percent: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct Pressures {
    pub cpu: Option<Pressure>,
    pub memory: Option<Pressure>,
    pub io: Option<Pressure>,
}

#[derive(Serialize, JsonSchema)]
pub struct Pressure {
    /// At least one task was stalled.
    pub some: Stalls,
    /// All tasks that had work were stalled.
    pub full: Option<Stalls>,
}

#[derive(Serialize, JsonSchema)]
pub struct Stalls {
    pub avg10: f64,
    pub avg60: f64,
    pub avg300: f64,
}

pub struct CpuTimes {
    /// The ticks spent in user, system, iowait, steal and idle time.
    ticks: [u64; 5],
    cores: usize,
}

pub fn read(host: &Host) -> Load {
    let load = averages(host).unwrap_or_default();
    let (logical_cores, cpu) = cores_and_use(host).unwrap_or_default();
    Load { logical_cores, cpu, pressure: pressures(host), ..load }
}

/// Takes a first sample, so that a later [`read`] need not wait. An error is ignored, since that read will meet it
/// again and note it.
pub fn take_baseline(host: &Host) {
    let _ = host.machine.cpu_times.take(|_| cpu_times(host));
}

pub fn total_tasks(host: &Host) -> Option<u64> {
    host.known("the count of tasks", host.parsed("proc/loadavg", |text| parse_averages(text)?.total_tasks))
}

/// The CPU counters as earlier calls of [`steal_percent`] saw them, newest first.
#[derive(Default)]
pub(super) struct StealBaselines(Mutex<[Option<TicksAt>; 2]>);

type TicksAt = (Instant, [u64; 5]);

impl StealBaselines {
    /// Returns the use since the newest baseline that is old enough for a spike to count for little.
    fn use_until(&self, now: Instant, ticks: [u64; 5]) -> Option<CpuUse> {
        self.use_within(Duration::from_secs(1800), now, ticks)
    }

    fn use_within(&self, longest: Duration, now: Instant, ticks: [u64; 5]) -> Option<CpuUse> {
        const SHORTEST: Duration = Duration::from_secs(30);
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let baseline = kept.into_iter().flatten().find(|(at, _)| (SHORTEST..=longest).contains(&(now - *at)));
        if kept[0].is_none_or(|(at, _)| now - at >= SHORTEST) {
            kept[1] = kept[0].replace((now, ticks));
        }
        cpu_use(baseline?.1, ticks)
    }
}

/// Measures since an earlier call, if there was one. Otherwise it takes a short sample. That holds only a few ticks, so
/// a result of `recheck_from` percent or more is measured again over a second.
pub fn steal_percent(host: &Host, recheck_from: f64) -> Option<f64> {
    let times = ticks(host)?;
    if let Some(cpu) = host.machine.steal_baselines.use_until(Instant::now(), times.ticks) {
        return Some(cpu.steal_percent);
    }
    const LONGER: Duration = Duration::from_secs(1);
    let steal = || Some(cores_and_use(host)?.1?.steal_percent);
    let first = steal()?;
    if first < recheck_from || host.time_left() < 2 * LONGER {
        return Some(first);
    }
    std::thread::sleep(LONGER);
    steal()
}

/// The share of the cores' time in which they had nothing to run, since an earlier call of this or of [`steal_percent`].
/// It is `None` unless that was about a minute ago, since a longer mean would hide what is happening now.
pub fn recent_idle_percent(host: &Host) -> Option<f64> {
    let cpu = host.machine.steal_baselines.use_within(Duration::from_secs(100), Instant::now(), ticks(host)?.ticks)?;
    Some(rounded(cpu.idle_percent + cpu.iowait_percent, 1))
}

/// The load average of a minute, for each core.
pub fn per_core(host: &Host) -> Option<f64> {
    let cores = Some(ticks(host)?.cores).filter(|cores| *cores > 0)?;
    Some(rounded(averages(host)?.load1? / cores as f64, 2))
}

pub fn averages(host: &Host) -> Option<Load> {
    host.known("load averages", host.parsed("proc/loadavg", parse_averages))
}

fn cores_and_use(host: &Host) -> Option<(Option<usize>, Option<CpuUse>)> {
    let pair = host.known("cpu", host.machine.cpu_times.pair(|_| true, |_| cpu_times(host)))?;
    let cpu = cpu_use(pair.before.value.ticks, pair.after.value.ticks);
    if cpu.is_none() {
        let why = "not present: the counters in /proc/stat did not advance";
        host.note(Gap::absent("cpu", why, Fix::None("it is not a running kernel's")));
    }
    Some((Some(pair.after.value.cores).filter(|cores| *cores > 0), cpu))
}

/// Reads the CPU counters, for a caller that keeps its own earlier sample.
pub fn ticks(host: &Host) -> Option<CpuTimes> {
    host.known("cpu", cpu_times(host))
}

impl CpuTimes {
    pub fn use_since(&self, earlier: &Self) -> Option<CpuUse> {
        cpu_use(earlier.ticks, self.ticks)
    }
}

/// The open file handles of the whole host, and their limit.
pub struct FileHandles {
    pub open: u64,
    pub most: u64,
}

pub fn file_handles(host: &Host) -> Option<FileHandles> {
    Parameter::named("fs.file-nr").numbers(host).map(|[open, _, most]| FileHandles { open, most })
}

fn parse_averages(text: &str) -> Option<Load> {
    let mut words = text.split([' ', '/']);
    let mut average = || words.next()?.parse().ok().filter(|load: &f64| load.is_finite());
    let (load1, load5, load15) = (Some(average()?), average(), average());
    let mut count = || words.next()?.parse().ok();
    Some(Load { load1, load5, load15, running_tasks: count(), total_tasks: count(), ..Load::default() })
}

fn cpu_times(host: &Host) -> Result<CpuTimes, ReadError> {
    let (mut ticks, mut cores) = (None, 0);
    host.lines("proc/stat", |line| {
        match line.strip_prefix("cpu") {
            Some(counters) if counters.starts_with(' ') => ticks = parse_ticks(counters),
            Some(_) => cores += 1,
            None => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    })?;
    Ok(CpuTimes { ticks: ticks.ok_or_else(|| ReadError::malformed("proc/stat"))?, cores })
}

/// Guest time is already part of user and nice, so its own columns are not added.
fn parse_ticks(counters: &str) -> Option<[u64; 5]> {
    let columns = counters.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>().ok()?;
    let sum = |indexes: &[usize]| indexes.iter().filter_map(|at| columns.get(*at)).fold(0, |a, b| b.saturating_add(a));
    (columns.len() >= 4).then(|| [sum(&[0, 1]), sum(&[2, 5, 6]), sum(&[4]), sum(&[7]), sum(&[3])])
}

fn cpu_use(before: [u64; 5], after: [u64; 5]) -> Option<CpuUse> {
    // iowait can run backwards.
    let spent: [f64; 5] = std::array::from_fn(|at| after[at].saturating_sub(before[at]) as f64);
    let total = Some(spent.iter().sum::<f64>()).filter(|total| *total > 0.0)?;
    let [user_percent, system_percent, iowait_percent, steal_percent, idle_percent] =
        spent.map(|ticks| rounded(ticks * 100.0 / total, 1));
    Some(CpuUse { user_percent, system_percent, iowait_percent, steal_percent, idle_percent })
}

/// `resource` is `cpu`, `memory` or `io`.
pub fn pressure(host: &Host, resource: &str) -> Option<Pressure> {
    read_pressure(host, resource).map_err(|error| note_pressure(host, &format!("{resource} pressure"), &error)).ok()
}

fn note_pressure(host: &Host, what: &str, error: &ReadError) {
    let gap = host.gap_for(what, error);
    host.note(if error.cause == Cause::Denied { gap } else { Gap { fix: PRESSURE_FIX.into(), ..gap } });
}

fn read_pressure(host: &Host, resource: &str) -> Result<Pressure, ReadError> {
    host.parsed(format!("proc/pressure/{resource}"), parse_pressure).map_err(|error| match error.cause {
        // Some kernels have the files even when pressure accounting is turned off.
        Cause::Failed(rustix::io::Errno::OPNOTSUPP) => ReadError { cause: Cause::Missing, ..error },
        _ => error,
    })
}

fn pressures(host: &Host) -> Option<Pressures> {
    let read = ["cpu", "memory", "io"].map(|name| (name, read_pressure(host, name)));
    if let [(_, Err(error)), (_, Err(_)), (_, Err(_))] = &read {
        note_pressure(host, "pressure", error);
        return None;
    }
    let [cpu, memory, io] = read.map(|(name, result)| host.known_of("pressure", "resources", name, result));
    Some(Pressures { cpu, memory, io })
}

pub(super) fn parse_pressure(text: &str) -> Option<Pressure> {
    let stalls = |kind: &str| {
        let record = procfs::parse_pressure_record(text.lines().find(|line| line.starts_with(kind))?).ok()?;
        let [avg10, avg60, avg300] = [record.avg10, record.avg60, record.avg300].map(|avg| rounded(avg.into(), 2));
        Some(Stalls { avg10, avg60, avg300 })
    };
    Some(Pressure { some: stalls("some ")?, full: stalls("full ") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steal_is_measured_over_half_a_minute_at_least_however_often_it_is_asked_for() {
        let (baselines, start) = (StealBaselines::default(), Instant::now());
        let steal = |seconds: u64, stolen: u64| {
            let ticks = [0, 0, 0, stolen, seconds * 100 - stolen];
            Some(baselines.use_until(start + Duration::from_secs(seconds), ticks)?.steal_percent)
        };
        assert_eq!([steal(0, 0), steal(10, 0), steal(49, 0)], [None, None, Some(0.0)]);
        assert_eq!(steal(50, 100), Some(2.0));
        assert_eq!(steal(109, 3000), Some(50.0));
        assert_eq!(steal(9000, 3000), None);
    }

    #[test]
    fn guest_time_counts_once_and_iowait_may_run_backwards() {
        let before = parse_ticks(" 100 0 100 100 100 0 0 0 50 0").unwrap();
        let after = parse_ticks(" 130 10 110 130 95 4 6 10 80 0").unwrap();
        let expected = CpuUse {
            user_percent: 40.0,
            system_percent: 20.0,
            iowait_percent: 0.0,
            steal_percent: 10.0,
            idle_percent: 30.0,
        };
        assert_eq!(cpu_use(before, after), Some(expected));
        assert_eq!(cpu_use(before, before), None);
    }
}
