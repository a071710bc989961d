//! One pass over every process.

use std::collections::HashMap;
use std::time::Instant;

use super::stat::{Stat, with_small_file};
use crate::answer::Gap;
use crate::host::{Cause, Host, ReadError, amount, field_value, mount_table, optional};

pub(super) struct Scanned {
    pub stat: Stat,
    pub rss_bytes: Option<u64>,
    /// Each process has its own time, since a scan of many takes long enough to skew a rate.
    pub at: Instant,
}

pub(in crate::host) struct Scan {
    /// The processes are sorted by pid.
    pub(super) processes: Vec<Scanned>,
    pub(super) failures: Vec<(u32, ReadError)>,
}

impl Scan {
    pub(super) fn take(host: &Host, last: Option<&Self>) -> Result<Self, ReadError> {
        let pids = pids(host)?;
        let mut scan = Self { processes: Vec::with_capacity(pids.len()), failures: Vec::new() };
        for pid in pids {
            match Stat::read(host, pid) {
                Ok(stat) => {
                    let unchanged =
                        last.and_then(|last| last.find(&stat)).filter(|last| has_not_run(&last.stat, &stat));
                    let rss_bytes = unchanged.and_then(|last| last.rss_bytes).or_else(|| rss_bytes(host, &stat));
                    scan.processes.push(Scanned { stat, rss_bytes, at: Instant::now() });
                }
                Err(error) if error.is_missing() => {}
                // Half a scan must not become the next call's baseline.
                Err(error) if error.cause == Cause::Cancelled => return Err(error),
                Err(error) => scan.failures.push((pid, error)),
            }
        }
        Ok(scan)
    }

    /// Finds the same process by pid and start time, since a pid may have been reused.
    pub(super) fn find(&self, stat: &Stat) -> Option<&Scanned> {
        let index = self.processes.binary_search_by_key(&stat.pid, |process| process.stat.pid).ok()?;
        Some(&self.processes[index]).filter(|process| process.stat.start_ticks == stat.start_ticks)
    }

    /// Sums the CPU time that the processes which have ended since this scan had used before it, by the pid of their
    /// nearest living ancestor. The kernel adds a child's whole time to the parent that reaps it, where it would look like
    /// a burst.
    pub(super) fn ticks_of_ended(&self, later: &Self) -> HashMap<u32, u64> {
        let by_pid = |pid: u32| {
            self.processes.binary_search_by_key(&pid, |each| each.stat.pid).ok().map(|at| &self.processes[at].stat)
        };
        let mut by_ancestor = HashMap::new();
        for Scanned { stat, .. } in self.processes.iter().filter(|each| later.find(&each.stat).is_none()) {
            let ancestors = std::iter::successors(by_pid(stat.ppid), |parent| by_pid(parent.ppid));
            if let Some(ancestor) = ancestors.take(64).find(|ancestor| later.find(ancestor).is_some()) {
                let sum: &mut u64 = by_ancestor.entry(ancestor.pid).or_default();
                *sum = sum.saturating_add(stat.cpu_ticks).saturating_add(stat.children_ticks);
            }
        }
        by_ancestor
    }
}

/// Most processes sleep, and their resident size need not be read again.
fn has_not_run(before: &Stat, now: &Stat) -> bool {
    let marks = |stat: &Stat| (stat.cpu_ticks, stat.faults, stat.rough_rss_pages, stat.virtual_bytes);
    marks(before) == marks(now)
}

pub(super) fn rss_bytes(host: &Host, stat: &Stat) -> Option<u64> {
    let in_bytes = |pages: u64| pages.checked_mul(procfs::page_size());
    let exact = if stat.virtual_bytes == 0 {
        None
    } else if host.machine.has_kernel_proc {
        let resident = |bytes: &[u8]| in_bytes(str::from_utf8(bytes).ok()?.split(' ').nth(1)?.parse().ok()?);
        with_small_file(host, stat.pid, "statm", resident).ok()
    } else {
        // A copy of /proc may come from a kernel with another page size, so the size is read from `status`, which is in
        // kB.
        host.parsed(format!("proc/{}/status", stat.pid), |status| amount(field_value(status, "VmRSS")?)).ok()
    };
    exact.or_else(|| in_bytes(stat.rough_rss_pages))
}

pub(in crate::host) fn pids(host: &Host) -> Result<Vec<u32>, ReadError> {
    let mut pids: Vec<u32> = Vec::new();
    host.each_name("proc", |name| {
        if let Ok(name) = str::from_utf8(name)
            && let Ok(pid) = name.parse()
        {
            pids.push(pid);
        }
    })?;
    pids.sort_unstable();
    // With no pids, /proc is not mounted. That must not look like a host without processes.
    if pids.is_empty() { Err(ReadError::at("proc/PID", Cause::Missing)) } else { Ok(pids) }
}

/// Under `hidepid`, other users' processes vanish without an error. A missing init is the sign.
pub(in crate::host) fn note_if_hidden(host: &Host, pids: &[u32]) {
    if pids.first() == Some(&1) {
        return;
    }
    let Some(mounts) = host.known("whether some processes are hidden", optional(mount_table::read(host))) else {
        return;
    };
    let mounts = mounts.unwrap_or_default();
    let mut options = mounts.iter().filter(|mount| mount.fstype == "proc").flat_map(|mount| mount.options());
    if let Some(option) = options.find(|option| option.starts_with("hidepid=")) {
        let fix = "start FleetMind as root, or in the group that /proc's gid= option names";
        host.note(Gap::denied(
            "other users' processes",
            format!("they may be hidden: /proc is mounted with {option}"),
            fix,
        ));
    }
}
