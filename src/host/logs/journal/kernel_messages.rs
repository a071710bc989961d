//! The journal's copies of the kernel's messages, each with the time at which journald received it.

use std::ops::ControlFlow;
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;

use super::Journal;
use super::entry::{first, text};
use crate::host::{Host, system};
use crate::platform::program::Argument;

/// The journal's copy of one kernel message. All times are in microseconds.
pub struct JournalCopy {
    /// The kernel's own stamp.
    pub stamp: i64,
    /// When journald received the message, on the monotonic clock.
    pub monotonic: i64,
    /// When journald received the message, on the wall clock.
    pub wall: i64,
    pub priority: Option<u8>,
    /// The text has not been redacted yet.
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
struct Fields {
    message: Value,
    priority: Value,
    /// In spite of its name, it is the kernel's stamp unchanged.
    #[serde(rename = "_SOURCE_MONOTONIC_TIMESTAMP")]
    stamp: Value,
    #[serde(rename = "__MONOTONIC_TIMESTAMP")]
    monotonic: Value,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    wall: Value,
}

fn parse(line: &[u8]) -> Option<JournalCopy> {
    let fields: Fields = serde_json::from_slice(line).ok()?;
    // The bound is far above any real time, and low enough that sums cannot overflow.
    let microseconds = |field| first(field)?.parse().ok().filter(|number| (0..1 << 58).contains(number));
    Some(JournalCopy {
        stamp: microseconds(fields.stamp)?,
        monotonic: microseconds(fields.monotonic)?,
        wall: microseconds(fields.wall)?,
        priority: first(fields.priority).and_then(|priority| priority.parse().ok()).filter(|priority| *priority < 8),
        message: text(fields.message).unwrap_or_default(),
    })
}

/// Calls `each` with this boot's kernel messages, newest first. The kernel log can be read without them, so a failure
/// is no gap, and they may take only a quarter of the call's time.
pub fn each_kernel_message(host: &Host, each: &mut dyn FnMut(JournalCopy) -> ControlFlow<()>) {
    let Some(journal) = host.without_gaps(|| Journal::open(host)) else { return };
    let Ok(boot_id) = system::boot_id(host) else { return };
    let fields = "--output-fields=MESSAGE,PRIORITY,_SOURCE_MONOTONIC_TIMESTAMP";
    let arguments = ["--output=json", "--all", "--reverse", fields, "_TRANSPORT=kernel"].map(Argument::Fixed);
    let arguments = arguments.into_iter().chain([Argument::Value("_BOOT_ID", boot_id.replace('-', "").into())]);
    let give_up = Instant::now() + host.time_left() / 4;
    let should_continue = || Instant::now() < give_up && !host.is_cancelled();
    let _ = journal.journalctl_while(should_continue, arguments, &mut |line| {
        parse(line).map_or(ControlFlow::Continue(()), &mut *each)
    });
}
