//! The journal, the kernel log and log files. All hand over their entries newest first, already redacted.

pub mod files;
pub mod journal;
pub mod kernel;
pub mod kernel_faults;
pub mod line;

mod kernel_time;

use jiff::Timestamp;

/// The names of the priorities, indexed by their numbers.
pub const PRIORITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];

#[derive(Debug, Default, PartialEq)]
pub struct Entry {
    pub time: Option<Timestamp>,
    /// The kernel's own stamp.
    pub since_boot_seconds: Option<f64>,
    /// True if the entry's time is so uncertain that it may be from before the window.
    pub may_be_older: bool,
    /// The entry has no time of its own, and this is that of the line before it.
    pub is_time_inferred: bool,
    pub priority: Option<u8>,
    /// What the message's own text says, on the scale of priorities.
    pub level: Option<u8>,
    pub unit: Option<String>,
    pub identifier: Option<String>,
    pub pid: Option<u32>,
    pub message: Option<String>,
    /// Reading from this gives the entries before this one.
    pub cursor: String,
}

/// Which entries to read.
#[derive(Clone, Default)]
pub struct Window {
    /// Entries of this priority and of more severe ones are read.
    pub priority: Option<u8>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub cursor: Option<String>,
}

impl Window {
    /// Returns `since`, or `until` if there is no `since`.
    pub fn earliest_bound(&self) -> Option<Timestamp> {
        self.since.or(self.until)
    }

    fn holds(&self, entry: &Entry) -> bool {
        let in_time =
            |time| self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time <= until);
        self.priority.is_none_or(|least| entry.priority.is_some_and(|own| own <= least))
            && entry.time.is_none_or(in_time)
    }
}

/// How a read of a log ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadStatus {
    /// The read reached the start of the window, or the caller stopped it.
    Done,
    OutOfTime,
    /// The log cannot be read, and the reason has been noted.
    Unreadable,
}
