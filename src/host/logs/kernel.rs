//! The kernel's ring buffer: from /dev/kmsg, or through syslog(2) where that may not be opened.

pub(super) mod follower;

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::path::Path;

use jiff::Timestamp;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::journal::each_kernel_message;
use super::kernel_time::{CurrentClocks, SECOND, StampConverter, TimeEstimate};
use super::{Entry, ReadStatus, Window};
use crate::answer::{Fix, Gap};
use crate::host::escapes::decode;
use crate::host::{Cause, Host, ReadError, WatchKey, system};
use crate::text::redact;

const KMSG: &str = "dev/kmsg";
/// If the buffer is larger than this, only its newest part is read.
const MAX_BYTES: usize = 8 << 20;

#[derive(Debug, PartialEq)]
struct Record<'t> {
    priority: u8,
    sequence: Option<u64>,
    microseconds: Option<u64>,
    text: &'t str,
}

impl Record<'_> {
    /// Returns the microseconds since boot, unless the number is too large to be a time.
    fn stamp(&self) -> Option<i64> {
        self.microseconds.filter(|stamp| *stamp < 1 << 58).map(|stamp| stamp as i64)
    }

    /// Whether this is the boot's first message. Without sequence numbers, any from the first second counts.
    fn is_first(&self) -> bool {
        self.sequence.map_or(self.stamp() < Some(SECOND), |number| number == 0)
    }

    fn begins_sleep(&self) -> bool {
        let starts = ["PM: suspend entry", "PM: hibernation entry", "PM: hibernation: hibernation entry"];
        starts.iter().any(|start| self.text.starts_with(start))
    }
}

/// What one call knows of the times of the kernel's messages.
pub struct Clock {
    /// False for a copy of a host, whose clocks cannot be read.
    is_running: bool,
    /// Set only for a copy of a host.
    boot_time: Option<Timestamp>,
    has_guessed: Cell<bool>,
}

impl Clock {
    pub fn of(host: &Host) -> Self {
        let is_running = host.machine.has_kernel_proc;
        let boot_time = (!is_running).then(|| system::boot_time(host).ok()).flatten();
        Self { is_running, boot_time, has_guessed: Cell::new(false) }
    }

    /// Whether a message was returned whose time may be off by over a minute.
    pub fn has_guessed(&self) -> bool {
        self.has_guessed.get()
    }

    /// Like [`Self::has_guessed`], and also true for a copy of a host, where times are worked out from the boot time
    /// alone.
    pub fn is_approximate(&self) -> bool {
        self.has_guessed() || !self.is_running
    }
}

/// How much of a window the kernel's log could give.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    Whole,
    /// The start of the window has been overwritten. A gap has been noted.
    Part,
    /// The log cannot be read. A gap has been noted.
    Nothing,
}

type OnEntry<'e> = &'e mut dyn FnMut(Entry) -> ControlFlow<()>;

pub fn read(host: &Host, window: &Window, clock: &Clock, each: OnEntry) -> ReadStatus {
    let Some((bytes, _)) = buffer(host) else { return ReadStatus::Unreadable };
    read_buffer(host, &String::from_utf8_lossy(&bytes), window, clock, each);
    ReadStatus::Done
}

/// Goes through the buffer's text, and says how much of the window the log still holds.
fn read_buffer(host: &Host, text: &str, window: &Window, clock: &Clock, each: OnEntry) -> Coverage {
    let oldest = text.lines().find_map(parse);
    let is_whole = oldest.as_ref().is_none_or(Record::is_first);
    let oldest_stamp = oldest.as_ref().and_then(Record::stamp);
    let mut converter = clock.is_running.then(|| stamp_converter(host, text, window, is_whole));
    let mut walk = Walk { host, window, clock, each, awaited_cursor: window.cursor.as_ref(), position: None };

    let mut has_left_window = false;
    for record in text.lines().rev().filter_map(parse) {
        let moment = record.stamp().and_then(|stamp| match &converter {
            Some(converter) => Some(converter.moment(stamp)),
            None => Some(TimeEstimate::exactly(clock.boot_time?.as_microsecond() + stamp)),
        });
        has_left_window = moment.is_some_and(|moment| walk.is_before_window(moment));
        if walk.offer(record.stamp(), moment, Some(record.priority), &|| decode(record.text).to_string()).is_break() {
            return Coverage::Whole;
        }
    }

    let mut is_covered = is_whole || has_left_window;
    // The journal may still have the part of the window that the buffer has overwritten.
    if !is_covered
        && window.since.is_some()
        && let Some(converter) = &mut converter
        && let Some(oldest) = oldest_stamp
    {
        each_kernel_message(host, &mut |copy| {
            if copy.stamp < oldest {
                let moment = TimeEstimate::exactly(converter.add(&copy));
                let flow = walk.offer(Some(copy.stamp), Some(moment), copy.priority, &|| copy.message.clone());
                let is_done = flow.is_break() || walk.is_before_window(moment);
                is_covered = is_done || copy.stamp < SECOND;
                if is_done {
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        });
    }
    if is_covered && walk.awaited_cursor.is_none() {
        return Coverage::Whole;
    }
    let fix = "read_journal may have them, as identifier kernel; to keep more, boot with a larger log_buf_len";
    host.note(Gap::truncated("older entries", "the kernel has overwritten its older messages", fix));
    Coverage::Part
}

/// Reads the journal only if the stamps may have drifted, and only as far back as the window and the buffer reach.
fn stamp_converter(host: &Host, text: &str, window: &Window, is_whole: bool) -> StampConverter {
    // The clocks are read after the buffer, so that no message is newer than they are.
    let present = CurrentClocks::read();
    let records = || text.lines().filter_map(parse);
    let [oldest, newest] = [records().next(), records().next_back()].map(|record| record?.stamp());
    let first_sleep = (is_whole && present.slept > 0).then(|| records().find(Record::begins_sleep)?.stamp()).flatten();
    let mut converter = StampConverter::new(present, newest.unwrap_or(0), first_sleep);
    if let Some((oldest, _)) = oldest.zip(newest).filter(|(_, newest)| present.may_have_drifted(*newest)) {
        let since = window.since.map_or(i64::MIN, |since| since.as_microsecond());
        each_kernel_message(host, &mut |copy| {
            let is_enough = copy.stamp < oldest || converter.add(&copy) < since;
            if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
    }
    converter
}

/// The state of one pass through the messages, newest first.
struct Walk<'w> {
    host: &'w Host<'w>,
    window: &'w Window,
    clock: &'w Clock,
    each: OnEntry<'w>,
    awaited_cursor: Option<&'w String>,
    /// The last message's stamp, and its number among messages with that stamp. Cursors are made of these, since
    /// syslog(2) gives no sequence numbers.
    position: Option<(Option<i64>, u32)>,
}

impl Walk<'_> {
    fn is_before_window(&self, moment: TimeEstimate) -> bool {
        self.window.since.is_some_and(|since| moment.latest < since.as_microsecond())
    }

    fn offer(
        &mut self,
        stamp: Option<i64>,
        moment: Option<TimeEstimate>,
        priority: Option<u8>,
        message: &dyn Fn() -> String,
    ) -> ControlFlow<()> {
        let repeats = self.position.filter(|(later, _)| *later == stamp).map_or(0, |(_, repeats)| repeats + 1);
        self.position = Some((stamp, repeats));
        let cursor = format!("{}.{repeats}", stamp.unwrap_or(0));
        // Everything up to and including the cursor's own message was on an earlier page.
        if let Some(awaited) = self.awaited_cursor {
            if *awaited == cursor {
                self.awaited_cursor = None;
            }
            return ControlFlow::Continue(());
        }
        let [since, until] = [self.window.since, self.window.until].map(|time| Some(time?.as_microsecond()));
        // A message that may be in the window counts as being in it.
        // Times are shown to the millisecond, and one that is passed back as `until` must include its message.
        let is_after = |moment: TimeEstimate| until.is_some_and(|until| moment.earliest / 1000 * 1000 > until);
        let is_outside = |moment: TimeEstimate| self.is_before_window(moment) || is_after(moment);
        if moment.is_some_and(is_outside) || !self.window.holds(&Entry { priority, ..Entry::default() }) {
            return ControlFlow::Continue(());
        }
        if moment.is_none() && self.window.earliest_bound().is_some() {
            self.host.note(Gap::malformed(
                "since and until",
                "some entries have no time of day, and are included",
                Fix::NONE,
            ));
        }
        if moment.is_some_and(|moment| !moment.is_exact()) {
            self.clock.has_guessed.set(true);
        }
        (self.each)(Entry {
            time: moment.and_then(|moment| Timestamp::from_millisecond(moment.time / 1000).ok()),
            since_boot_seconds: stamp.map(|stamp| stamp as f64 / 1e6),
            may_be_older: since.is_some_and(|since| moment.is_none_or(|moment| moment.earliest < since)),
            priority,
            message: Some(redact::text(&message()).into_owned()),
            cursor,
            ..Entry::default()
        })
    }
}

fn watch_key() -> WatchKey {
    WatchKey::new("kernel log", KMSG)
}

/// Returns the whole buffer, and /dev/kmsg if that is where it came from.
fn buffer(host: &Host) -> Option<(Vec<u8>, Option<OwnedFd>)> {
    let read = from_kmsg(host).or_else(|cause| match cause {
        // syslog(2) works under a host root too, since all of a kernel's containers share one log.
        Cause::Missing | Cause::Denied if host.machine.has_kernel_proc => {
            Ok((host.watched(watch_key(), from_syslog)?, None))
        }
        cause => Err(cause),
    });
    if matches!(read, Err(Cause::Denied)) {
        let fix = host.fix_denial("/dev/kmsg");
        host.note(Gap::denied("the kernel log", "permission denied", fix));
        return None;
    }
    host.known("the kernel log", read.map_err(|cause| ReadError::at(KMSG, cause)))
}

fn from_kmsg(host: &Host) -> Result<(Vec<u8>, Option<OwnedFd>), Cause> {
    let device = host.watched(watch_key(), || host.open_fd(Path::new(KMSG), OFlags::NONBLOCK | OFlags::NOCTTY))?;
    Ok((read_to_end(host, &device)?, Some(device)))
}

fn read_to_end(host: &Host, device: &OwnedFd) -> Result<Vec<u8>, Cause> {
    let key = watch_key();
    // Each read gives one record, and fails if that does not fit.
    let (mut kept, mut record) = (VecDeque::new(), [0; 8192]);
    loop {
        match host.watched(key, || rustix::io::read(device, &mut record)) {
            Ok(0) | Err(Cause::Failed(Errno::AGAIN)) => return Ok(kept.into()),
            Ok(length) => {
                kept.drain(..(kept.len() + length).saturating_sub(MAX_BYTES));
                kept.extend(&record[..length]);
            }
            // The next record was overwritten; the one after this error is the oldest left.
            Err(Cause::Failed(Errno::PIPE)) => {}
            Err(cause) => return Err(cause),
        }
    }
}

#[allow(unsafe_code)] // No crate wraps syslog(2).
fn from_syslog() -> Result<Vec<u8>, Errno> {
    const READ_ALL: libc::c_int = 3;
    // Pages that the kernel does not fill are never touched.
    let mut bytes = vec![0u8; MAX_BYTES];
    // SAFETY: the kernel writes at most the given length into the buffer, which is that long. READ_ALL clears nothing.
    let length = unsafe { libc::klogctl(READ_ALL, bytes.as_mut_ptr().cast(), MAX_BYTES as libc::c_int) };
    let failure = || Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    bytes.truncate(usize::try_from(length).map_err(|_| failure())?);
    Ok(bytes)
}

/// Parses `3,70,5000000,-;text` from /dev/kmsg, or `<3>[    5.000000] text` from syslog(2). The indented lines of
/// properties that follow a record give `None`.
fn parse(line: &str) -> Option<Record<'_>> {
    // The rest of the number is the facility.
    let priority = |number: &str| number.parse::<u32>().ok().map(|number| (number & 7) as u8);
    let Some(rest) = line.strip_prefix('<') else {
        let (header, text) = line.split_once(';')?;
        let mut numbers = header.split(',');
        let (priority, sequence) = (priority(numbers.next()?)?, Some(numbers.next()?.parse().ok()?));
        return Some(Record { priority, sequence, microseconds: Some(numbers.next()?.parse().ok()?), text });
    };
    let (number, rest) = rest.split_once('>')?;
    let stamped = rest.strip_prefix('[').and_then(|rest| rest.split_once("] ")).and_then(|(stamp, text)| {
        // Some kernels add the calling thread: `[    5.000000][  T12] text`.
        let stamp = stamp.split(']').next()?.trim().replace('.', "");
        Some((stamp.parse().ok()?, text))
    });
    let (microseconds, text) = stamped.map_or((None, rest), |(stamp, text)| (Some(stamp), text));
    Some(Record { priority: priority(number)?, sequence: None, microseconds, text })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn both_formats_give_the_same_record(number in 0u32..192, stamp in 0u64..1 << 50, text in "[ -~]{0,30}") {
            let expected = |sequence| Some(Record { priority: number as u8 % 8, sequence, microseconds: Some(stamp), text: &text });
            let kmsg = format!("{number},70,{stamp},-,caller=T1;{text}");
            prop_assert_eq!(parse(&kmsg), expected(Some(70)));
            for caller in ["", "[  T12]"] {
                let syslog = format!("<{number}>[{:5}.{:06}]{caller} {text}", stamp / 1_000_000, stamp % 1_000_000);
                prop_assert_eq!(parse(&syslog), expected(None));
            }
            let property = format!(" {text}");
            prop_assert_eq!(parse(&property), None);
        }
    }
}
