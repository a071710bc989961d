//! Processes. A scan reads one short file for each; everything else is read when it is first asked for.

mod activity;
mod arguments;
mod cgroup;
mod descriptor_count;
mod details;
mod files;
mod io;
pub(super) mod maps;
mod name;
mod scan;
mod stat;
pub(super) mod threads;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

pub use activity::{Activity, Tracked};
pub(super) use arguments::{arguments, flag_value, is_in_container, real_uid};
pub use cgroup::Cgroup;
pub use details::{Details, process_of_thread};
pub use files::Descriptors;
pub(super) use files::each_descriptor;
pub(super) use io::IoCounters;
pub use io::{IoRates, measure_io};
pub use name::uncut_name;
pub(super) use scan::{Scan, note_if_hidden, pids};
pub use stat::Stat;
pub use threads::{Chosen, Thread, ThreadUse, measure_threads, threads_of, with_use};

use super::sampler::{self, Sample};
use super::{Cause, Host, ReadError, WatchKey, amount, field_value, rounded, system};
use crate::text::redact;

pub const STATES: [&str; 9] = ["R", "S", "D", "Z", "T", "t", "I", "P", "X"];
const MAX_COMMAND_BYTES: usize = 128 * 1024;

/// What all the processes of one call share.
struct Listing {
    now: Arc<Sample<Scan>>,
    before: Option<Arc<Sample<Scan>>>,
    uptime_seconds: Option<f64>,
    boot_time: OnceCell<Option<Timestamp>>,
    /// See [`Scan::ticks_of_ended`].
    ticks_of_ended: OnceCell<HashMap<u32, u64>>,
}

pub struct Process {
    listing: Rc<Listing>,
    index: usize,
    io: OnceCell<Option<Result<IoRates, ReadError>>>,
    more: OnceCell<Box<LazyFields>>,
}

/// The fields that are read on demand. They are boxed, since most processes of a listing never need them.
#[derive(Default)]
struct LazyFields {
    status: OnceCell<Option<Status>>,
    command: OnceCell<Option<String>>,
    cgroup: OnceCell<Option<Cgroup>>,
    open_files: OnceCell<Option<u64>>,
    io: OnceCell<Option<IoRates>>,
}

pub struct Status {
    /// The effective user, as ps shows it.
    pub uid: Option<u32>,
    pub swap_bytes: Option<u64>,
}

/// `with_cpu` may cost a wait for a second sample.
pub fn list(host: &Host, with_cpu: bool) -> Vec<Process> {
    let scan = |last: Option<&Scan>| Scan::take(host, last);
    let samples = match with_cpu {
        true => host.machine.processes.pair(|_| true, scan).map(|pair| (pair.after, Some(pair.before))),
        false => host.machine.processes.take(scan).map(|now| (now, None)),
    };
    let Some((now, before)) = host.known("processes", samples) else { return Vec::new() };
    for (pid, error) in &now.value.failures {
        host.note_error_of("every field", "processes", format_args!("pid {pid}"), error);
    }
    note_if_hidden(host, now.value.processes.first().map(|first| first.stat.pid).as_slice());
    let uptime_seconds = system::uptime_seconds(host).ok();
    let listing =
        Rc::new(Listing { now, before, uptime_seconds, boot_time: OnceCell::new(), ticks_of_ended: OnceCell::new() });
    let process = |index| Process { listing: listing.clone(), index, io: OnceCell::new(), more: OnceCell::new() };
    (0..listing.now.value.processes.len()).map(process).collect()
}

/// Lists every process, and samples the I/O of `pid` during the same wait as the CPU times.
pub fn list_for_details(host: &Host, pid: u32) -> Vec<Process> {
    match Stat::read(host, pid) {
        Ok(stat) => io::take_baseline(host, &stat),
        Err(_) => return list(host, false),
    }
    list(host, true)
}

fn seconds(ticks: u64) -> f64 {
    ticks as f64 / procfs::ticks_per_second() as f64
}

/// Returns FleetMind's pid on the observed host. In a container, that differs from `std::process::id`.
pub fn own_pid(host: &Host) -> Option<u32> {
    host.link("proc/self").ok()?.to_str()?.parse().ok()
}

impl Process {
    /// One process that no scan has measured.
    pub(in crate::host) fn of(stat: Stat) -> Self {
        let scanned = scan::Scanned { stat, rss_bytes: None, at: Instant::now() };
        let now = Arc::new(Sample { at: scanned.at, value: Scan { processes: vec![scanned], failures: Vec::new() } });
        let (boot_time, ticks_of_ended) = Default::default();
        let listing = Rc::new(Listing { now, before: None, uptime_seconds: None, boot_time, ticks_of_ended });
        Self { listing, index: 0, io: OnceCell::new(), more: OnceCell::new() }
    }

    fn scanned(&self) -> &scan::Scanned {
        &self.listing.now.value.processes[self.index]
    }

    pub fn stat(&self) -> &Stat {
        &self.scanned().stat
    }

    pub fn rss_bytes(&self) -> Option<u64> {
        self.scanned().rss_bytes
    }

    pub fn cpu_seconds(&self) -> f64 {
        rounded(seconds(self.stat().cpu_ticks), 2)
    }

    /// Measures CPU use since the earlier sample, or since the process started if that is later. 100 is one core.
    pub fn cpu_percent(&self) -> Option<f64> {
        self.percent_of(|stat| stat.cpu_ticks, 0)
    }

    /// The CPU use, in the same time, of its children that have ended. No list of processes shows those.
    pub fn children_cpu_percent(&self) -> Option<f64> {
        let Listing { now, before, ticks_of_ended, .. } = &*self.listing;
        let before = before.as_ref()?;
        let used_earlier = ticks_of_ended.get_or_init(|| before.value.ticks_of_ended(&now.value)).get(&self.stat().pid);
        self.percent_of(|stat| stat.children_ticks, used_earlier.copied().unwrap_or_default())
    }

    pub fn waiting_in(&self, host: &Host) -> Option<String> {
        threads::known_waiting_in(host, self.stat().pid, self.stat())
    }

    fn percent_of(&self, ticks: fn(&Stat) -> u64, left_out: u64) -> Option<f64> {
        let (now, earlier) = (self.scanned(), self.listing.before.as_ref()?);
        let (ticks, interval) = match earlier.value.find(&now.stat) {
            Some(then) => (ticks(&now.stat).saturating_sub(ticks(&then.stat)), (now.at - then.at).as_secs_f64()),
            None => {
                let age = self.listing.uptime_seconds? - seconds(now.stat.start_ticks);
                let is_new = age <= earlier.at.elapsed().as_secs_f64() + 1.0;
                if !is_new {
                    return None;
                }
                (ticks(&now.stat), age)
            }
        };
        // A tick is 10 ms, so a very short interval would turn one into a huge share.
        Some(rounded(
            seconds(ticks.saturating_sub(left_out)) * 100.0 / interval.max(sampler::SHORTEST.as_secs_f64() / 2.0),
            1,
        ))
    }

    pub fn started_at(&self, host: &Host) -> Option<Timestamp> {
        let boot = (*self.listing.boot_time.get_or_init(|| host.known("started_at", system::boot_time(host))))?;
        self.stat().started_at(boot)
    }

    pub fn status(&self, host: &Host) -> Option<&Status> {
        let parse = |text: &str| Status {
            uid: field_value(text, "Uid").and_then(|ids| ids.split_whitespace().nth(1)?.parse().ok()),
            swap_bytes: field_value(text, "VmSwap").and_then(amount),
        };
        let read = || self.known(host, "user", host.text(self.path("status"))).map(|text| parse(&text));
        self.more().status.get_or_init(read).as_ref()
    }

    /// Returns the redacted command line. Kernel threads and zombies have none.
    pub fn command(&self, host: &Host) -> Option<&str> {
        let read = || {
            let key = WatchKey::process_memory(self.stat().pid, self.stat().state == 'D');
            let bytes = self.known(host, "command", host.head(key, self.path("cmdline"), MAX_COMMAND_BYTES))?;
            let text = String::from_utf8_lossy(&bytes);
            let cut = if bytes.len() == MAX_COMMAND_BYTES { "…" } else { "" };
            Some(redact::command(text.trim_end_matches(['\0', ' ']).split('\0')) + cut).filter(|text| !text.is_empty())
        };
        self.more().command.get_or_init(read).as_deref()
    }

    pub fn cgroup(&self, host: &Host) -> Option<&Cgroup> {
        let read = || self.known(host, "unit and container", host.text(self.path("cgroup")));
        self.more().cgroup.get_or_init(|| read().map(|text| Cgroup::parse(&text))).as_ref()
    }

    pub fn io_rates(&self, host: &Host) -> Option<IoRates> {
        *self.more().io.get_or_init(|| {
            measure_io(host, &[self]);
            self.known(host, "io counters", self.io.get()?.clone()?)
        })
    }

    fn more(&self) -> &LazyFields {
        self.more.get_or_init(Box::default)
    }

    fn path(&self, file: &str) -> String {
        format!("proc/{}/{file}", self.stat().pid)
    }

    /// Like [`Host::known_of`], but notes no gap if the process has exited since the scan.
    pub fn known<T>(&self, host: &Host, what: &str, result: Result<T, ReadError>) -> Option<T> {
        match result {
            Err(ReadError { cause: Cause::Missing, .. }) if !host.exists(self.path("stat")) => None,
            result => host.known_of(what, "processes", format_args!("pid {}", self.stat().pid), result),
        }
    }
}
