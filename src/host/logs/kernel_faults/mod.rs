//! The faults that the kernel has logged lately. They are remembered, so that each message is read only once, and a
//! fault outlasts its message in the ring buffer.

mod patterns;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};
use rustix::time::ClockId;

use super::kernel::Coverage;
use super::kernel::follower::{Follower, Message};
use super::kernel_time::SECOND;
use crate::answer::Gap;
use crate::host::Host;
use crate::host::clock::microseconds;
use crate::host::escapes::decode;
use crate::host::memory::OomRecords;
use crate::text::redact;
use patterns::Meaning;
pub use patterns::THIN_POOL;

/// The kind of an OOM kill. Its message is the victim, and it is a [`Severity::Fault`] if the whole host ran out.
pub const OOM_KILL: &str = "oom_kill";
/// Past this many tallies, the mildest and oldest are forgotten.
const MAX_TALLIES: usize = 4096;
/// The `kernel` and `memory` modules may each have a window of their own.
const MAX_WINDOWS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Healthy machines log it now and then.
    Minor,
    Warning,
    Fault,
}

/// All the messages of one kind about one device.
#[derive(Clone)]
pub struct Fault {
    pub kind: &'static str,
    pub device: Option<String>,
    pub count: u32,
    /// The worst. The fields below are those of the newest message that has it.
    pub severity: Severity,
    pub message: String,
    pub time: Option<Timestamp>,
    pub may_be_older: bool,
    stamp: Option<i64>,
    /// When it was logged, in microseconds since boot, which no step of the wall clock moves.
    logged_at: i64,
}

impl Fault {
    /// The words that a finding adds if the message that it quotes may be older than the window.
    pub fn time_caveat(&self) -> &'static str {
        if self.may_be_older { " (or earlier: the kernel's clock cannot tell)" } else { "" }
    }

    fn add(&mut self, other: Self) {
        let count = self.count.saturating_add(other.count);
        if (other.severity, other.stamp) > (self.severity, self.stamp) {
            *self = other;
        }
        self.count = count;
    }
}

pub struct Recent {
    pub faults: Vec<Fault>,
    /// False if part of the window was overwritten before it was read. A gap has then been noted.
    pub is_whole: bool,
}

/// A kind of fault, and its device.
type Key = (&'static str, Option<String>);

#[derive(Default)]
struct Watch {
    follower: Follower,
    /// One for each minute, so that a flood takes little memory and still leaves the window.
    tallies: BTreeMap<(Key, Severity, i64), Fault>,
    /// Messages from before this, in microseconds since boot, may have been lost.
    lost_before: Option<i64>,
}

/// A watch for each length of window.
#[derive(Default)]
pub(in crate::host) struct Watches(Mutex<HashMap<u32, Watch>>);

/// Returns the faults of the last `window_seconds`, and those that are known to last. If the log cannot be read, it
/// returns `None` and notes why.
pub fn recent(host: &Host, window_seconds: u32) -> Option<Recent> {
    let watches = || host.machine.kernel_faults.0.lock().unwrap_or_else(PoisonError::into_inner);
    // The watch is taken out while it reads. If the read gets stuck, the next one starts afresh.
    let mut watch = watches().remove(&window_seconds).unwrap_or_default();
    let recent = watch.update(host, window_seconds);
    // A copy of a host has no clock that goes on, and its log can be replaced by any other.
    if host.machine.has_kernel_proc {
        let mut watches = watches();
        if watches.len() >= MAX_WINDOWS {
            watches.clear();
        }
        watches.insert(window_seconds, watch);
    }
    recent
}

impl Watch {
    fn update(&mut self, host: &Host, window_seconds: u32) -> Option<Recent> {
        let (wall, now) = (Timestamp::now(), microseconds(ClockId::Boottime) as i64);
        let window_start = now - i64::from(window_seconds) * SECOND;
        if !self.follower.has_position() {
            *self = Self::default();
        }
        let since = wall.checked_sub(SignedDuration::from_secs(window_seconds.into())).unwrap_or(Timestamp::MIN);
        let (mut batch, mut oldest) = (Batch::default(), now);
        let coverage = self.follower.read_new(host, since, &mut |message| {
            let age = message.time.map_or(0, |time| wall.as_microsecond() - time.as_microsecond());
            let logged_at = if message.is_older { i64::MIN } else { (now - age).min(now).max(window_start) };
            oldest = oldest.min(logged_at);
            batch.add(host, &message, logged_at);
        });
        match coverage {
            Coverage::Nothing => return None,
            Coverage::Part => self.lost_before = Some(oldest.max(window_start + 1)),
            Coverage::Whole => {}
        }

        self.tallies.retain(|(key, ..), _| !batch.recovered.contains(key));
        for (key, fault) in batch.tallies {
            add_to(&mut self.tallies, key, fault);
        }
        self.tallies.retain(|_, fault| fault.logged_at >= window_start || still_holds(host, fault));
        if self.tallies.len() > MAX_TALLIES {
            let mut all = Vec::from_iter(std::mem::take(&mut self.tallies));
            all.sort_by_key(|(_, fault)| Reverse((fault.severity, fault.logged_at)));
            self.tallies = all.into_iter().take(MAX_TALLIES).collect();
        }

        let is_whole = self.lost_before.is_none_or(|moment| moment <= window_start);
        if !is_whole {
            let fix = "read_journal may have them, as identifier kernel; to keep more, boot with a larger log_buf_len";
            host.note(Gap::truncated("older entries", "the kernel has overwritten its older messages", fix));
        }
        let mut faults = BTreeMap::new();
        for ((key, ..), fault) in &self.tallies {
            add_to(&mut faults, key, fault.clone());
        }
        Some(Recent { faults: faults.into_values().collect(), is_whole })
    }
}

fn add_to<K: Ord>(all: &mut BTreeMap<K, Fault>, key: K, fault: Fault) {
    match all.get_mut(&key) {
        Some(earlier) => earlier.add(fault),
        None => drop(all.insert(key, fault)),
    }
}

/// What one read finds. Its messages come newest first.
#[derive(Default)]
struct Batch {
    tallies: BTreeMap<(Key, Severity, i64), Fault>,
    /// The faults that a later message has ended.
    recovered: BTreeSet<Key>,
    oom_records: OomRecords,
    is_empty_by_device: HashMap<String, bool>,
}

impl Batch {
    fn add(&mut self, host: &Host, message: &Message, logged_at: i64) {
        if message.is_older && !message.text.starts_with("device-mapper: thin") {
            return;
        }
        let victim;
        let (key, severity, text) = if let Some((cause, name)) = self.oom_records.kill_in(message.text) {
            victim = name;
            // Only the text of the kernel's message shows whether a cgroup or the whole host ran out of memory.
            let severity = if cause.contains("cgroup") { Severity::Warning } else { Severity::Fault };
            ((OOM_KILL, None), severity, victim.as_str())
        } else {
            match patterns::classify(message.text) {
                Some((kind, Meaning::Is(severity), device)) => ((kind, device), severity, message.text),
                Some((kind, Meaning::Recovery, device)) => {
                    self.recovered.insert((kind, device));
                    return;
                }
                Some((_, Meaning::Harmless, _)) | None => return,
            }
        };
        if self.recovered.contains(&key) || self.is_probe_of_empty_device(host, &key, text) {
            return;
        }
        let (kind, device) = key.clone();
        let newest = || Fault {
            kind,
            device,
            count: 0,
            severity,
            message: redact::text(&decode(text)).into_owned(),
            time: message.time,
            may_be_older: message.may_be_older && !message.is_older,
            stamp: message.stamp,
            logged_at,
        };
        self.tallies.entry((key, severity, logged_at.div_euclid(60 * SECOND))).or_insert_with(newest).count += 1;
    }

    /// Programs such as snapd and LVM read every device, and the read fails if a loop device is unused or a card
    /// reader has no card. A real disk that fails may shrink to nothing too, so size alone does not tell.
    fn is_probe_of_empty_device(&mut self, host: &Host, (kind, device): &Key, text: &str) -> bool {
        let is_read = *kind == "io" && !text.contains("WRITE") && !text.contains("write");
        let Some(name) = device.as_ref().filter(|_| is_read) else { return false };
        *self.is_empty_by_device.entry(name.clone()).or_insert_with(|| {
            let has = |file, value| host.text(format!("sys/block/{name}/{file}")).is_ok_and(|text| text == value);
            has("size", "0") && (name.starts_with("loop") || name.starts_with("nbd") || has("removable", "1"))
        })
    }
}

/// A thin pool logs each change of its mode once, and only a privileged program may ask for the mode. So its last
/// message holds until the device is removed, or made anew under the same number.
fn still_holds(host: &Host, fault: &Fault) -> bool {
    let Some(number) = fault.device.as_ref().filter(|_| fault.kind == THIN_POOL) else { return false };
    let record = host.text(format!("run/udev/data/b{number}")).unwrap_or_default();
    let made_at = record.lines().find_map(|line| line.strip_prefix("I:")?.parse::<i64>().ok());
    host.exists(format!("sys/dev/block/{number}")) && made_at <= fault.stamp
}
