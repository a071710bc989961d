//! /proc/meminfo.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;

use super::{Host, amount, mount_table, rounded};
use crate::answer::{Fix, Gap};

#[derive(Default, Serialize, JsonSchema)]
pub struct Memory {
    pub total_bytes: Option<u64>,
    /// What programs can still get without swapping; page cache counts as available.
    pub available_bytes: Option<u64>,
    /// True when the kernel gave no usable MemAvailable, and free memory plus caches stands in.
    pub available_is_estimate: Option<bool>,
    /// Total less available.
    pub used_bytes: Option<u64>,
    pub used_percent: Option<f64>,
    /// Used for nothing at all. Low is normal.
    pub free_bytes: Option<u64>,
    pub swap_total_bytes: Option<u64>,
    pub swap_used_bytes: Option<u64>,
    /// Every line of /proc/meminfo, with kB turned into bytes.
    pub meminfo: Option<BTreeMap<String, u64>>,
}

pub fn read(host: &Host) -> Memory {
    let Some(meminfo) = host.known("memory", host.parsed("proc/meminfo", parse)) else { return Memory::default() };
    let required = |name: &str| {
        if !meminfo.contains_key(name) {
            host.note(Gap::malformed(name, "/proc/meminfo has no such line", Fix::NONE));
        }
        meminfo.get(name).copied()
    };
    let (total, free) = (required("MemTotal"), required("MemFree"));
    let (swap_total, swap_free) = (required("SwapTotal"), required("SwapFree"));
    // Old kernels lack the line, and some emulations of /proc give 0, or the whole host's figure in a container.
    let reported = meminfo.get("MemAvailable").copied().filter(|bytes| *bytes > 0 && total.is_none_or(|t| *bytes <= t));
    let available = reported.or_else(|| {
        let line = |name| meminfo.get(name).copied().unwrap_or(0);
        let caches = ["Buffers", "Cached", "SReclaimable"].map(line).into_iter().fold(0, u64::saturating_add);
        Some(free?.saturating_add(caches.saturating_sub(line("Shmem"))).min(total?))
    });
    let used = total.zip(available).map(|(total, available)| total - available);
    Memory {
        total_bytes: total,
        available_bytes: available,
        available_is_estimate: (available != reported).then_some(true),
        used_bytes: used,
        used_percent: used
            .zip(total.filter(|t| *t > 0))
            .map(|(used, all)| rounded(used as f64 * 100.0 / all as f64, 1)),
        free_bytes: free,
        swap_total_bytes: swap_total,
        swap_used_bytes: swap_total.zip(swap_free).map(|(total, free)| total.saturating_sub(free)),
        meminfo: Some(meminfo),
    }
}

/// The memory that ordinary programs can use. Whatever says that memory is short goes by this.
#[derive(Clone, Copy)]
pub struct Usable {
    /// Huge pages are left out: they are set aside in advance, and count as used even while they are empty.
    pub total_bytes: u64,
    /// The page cache counts as available, and so does as much of ZFS's cache as it would give up.
    pub available_bytes: u64,
}

impl Usable {
    pub fn available_percent(self) -> f64 {
        rounded(100.0 - self.used_percent(), 1)
    }

    pub fn used_percent(self) -> f64 {
        rounded((self.total_bytes - self.available_bytes) as f64 * 100.0 / self.total_bytes as f64, 1)
    }
}

impl Memory {
    pub fn usable(&self, host: &Host) -> Option<Usable> {
        let line = |name| self.meminfo.as_ref()?.get(name).copied();
        // Before Linux 4.16 there is no sum of the huge pages, only the count of those of the default size.
        let huge_pages = line("Hugetlb").or_else(|| line("HugePages_Total")?.checked_mul(line("Hugepagesize")?));
        // A container's meminfo may give its own limit as the total, beside the whole host's huge pages.
        let total_bytes = self.total_bytes.filter(|total| *total > 0)?;
        let total_bytes = total_bytes - huge_pages.filter(|bytes| *bytes < total_bytes).unwrap_or(0);
        let available_bytes = self.available_bytes?.saturating_add(shrinkable_zfs_cache(host)).min(total_bytes);
        Some(Usable { total_bytes, available_bytes })
    }
}

/// The kernel counts ZFS's cache as used, though it shrinks on demand down to its minimum.
fn shrinkable_zfs_cache(host: &Host) -> u64 {
    let text = host.text("proc/spl/kstat/zfs/arcstats").unwrap_or_default();
    let spare = counter(&text, "size").zip(counter(&text, "c_min")).map(|(size, least)| size.saturating_sub(least));
    // Under lxcfs the memory is a guest's, and the cache still the host's.
    let is_guest =
        || mount_table::read(host).unwrap_or_default().iter().any(|mount| mount.path.ends_with("proc/meminfo"));
    spare.filter(|_| !is_guest()).unwrap_or(0)
}

/// Counts the OOM kills since boot, including those inside cgroups. Linux has this count from 4.13 on.
pub fn oom_kills(host: &Host) -> Option<u64> {
    counter(&host.known("OOM kills", host.text("proc/vmstat"))?, "oom_kill")
}

/// The count of OOM kills, and when this process first saw it at that figure.
#[derive(Default)]
pub(super) struct LastOomKillCount(Mutex<Option<(u64, Instant)>>);

/// For how long the count of OOM kills is known to have stood at `count`.
pub fn oom_kills_unchanged_for(host: &Host, count: u64) -> Duration {
    let mut last = host.machine.oom_kill_count.0.lock().unwrap_or_else(PoisonError::into_inner);
    last.take_if(|(last_count, _)| *last_count != count);
    last.get_or_insert_with(|| (count, Instant::now())).1.elapsed()
}

/// Finds OOM kills in the kernel's messages, which must come newest first. Before Linux 5.1, a kill's cause and its
/// victim are in two messages.
#[derive(Default)]
pub struct OomRecords {
    victim: Option<String>,
}

impl OomRecords {
    /// Returns the cause and `PID (NAME)` from a message such as `Out of memory: Killed process 812 (java)
    /// total-vm:...`.
    pub fn kill_in<'m>(&mut self, message: &'m str) -> Option<(&'m str, String)> {
        if let Some((_, rest)) = message.split_once("Killed process ") {
            self.victim = Some(rest.split_once(" total-vm:").map_or(rest, |(victim, _)| victim).to_owned());
        }
        let (cause, _) = message.split_once(": Killed process ").or_else(|| message.split_once(": Kill process "))?;
        Some((cause, self.victim.take()?))
    }
}

/// Finds the line that starts with the word `name`, and parses its last word.
fn counter(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| words.next().filter(|first| *first == name).and(words.last())?.parse().ok())
}

fn parse(text: &str) -> Option<BTreeMap<String, u64>> {
    let entry = |line: &str| line.split_once(':').and_then(|(name, value)| Some((name.trim().into(), amount(value)?)));
    Some(text.lines().filter_map(entry).collect::<BTreeMap<_, _>>()).filter(|lines| !lines.is_empty())
}
