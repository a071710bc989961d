//! Reads only the messages that the kernel has logged since the last read.
//!
//! A whole read takes a system call for each message, and often a run of journalctl to date them. That is too much to
//! do every minute.

use std::ops::ControlFlow;
use std::os::fd::OwnedFd;

use jiff::Timestamp;
use rustix::time::ClockId;

use super::{Clock, Coverage, Record, buffer, parse, read_buffer, read_to_end};
use crate::host::Host;
use crate::host::clock::microseconds;
use crate::host::logs::kernel_time::{CurrentClocks, SECOND, StampConverter};
use crate::host::logs::{Entry, Window};

/// After a longer pause, "since the last read" no longer dates a message well enough.
const LONGEST_PAUSE: i64 = 600 * SECOND;

pub struct Message<'m> {
    /// It may still hold escapes and secrets.
    pub text: &'m str,
    /// Microseconds since boot, by the kernel's own clock.
    pub stamp: Option<i64>,
    pub time: Option<Timestamp>,
    /// True if its time is so uncertain that it may be from before the window.
    pub may_be_older: bool,
    /// True if it is surely from before the window. It then has no `time`.
    pub is_older: bool,
}

#[derive(Default)]
pub struct Follower {
    /// /dev/kmsg, which keeps its own place.
    device: Option<OwnedFd>,
    position: Option<Position>,
}

/// The newest message that has been read.
#[derive(Clone, Copy)]
struct Position {
    stamp: i64,
    sequence: Option<u64>,
    /// When the log was last read, in microseconds since boot.
    read_at: i64,
}

impl Follower {
    /// If this is false, the next read gives all the messages, and not only new ones.
    pub fn has_position(&self) -> bool {
        self.position.is_some()
    }

    /// Calls `each` with the new messages, newest first. The result says whether any from `since` on were lost.
    pub fn read_new(&mut self, host: &Host, since: Timestamp, each: &mut dyn FnMut(Message)) -> Coverage {
        let now = microseconds(ClockId::Boottime) as i64;
        let recent = self.position.filter(|position| now - position.read_at <= LONGEST_PAUSE);
        if let Some((position, device)) = recent.zip(self.device.as_ref())
            && let Ok(bytes) = read_to_end(host, device)
        {
            let text = String::from_utf8_lossy(&bytes);
            let next_sequence = position.sequence.map(|sequence| sequence.wrapping_add(1));
            if text.lines().find_map(parse).is_none_or(|oldest| oldest.sequence == next_sequence) {
                offer_as_recent(text.lines().rev().filter_map(parse), now - position.read_at, each);
                self.advance(&text, now);
                return Coverage::Whole;
            }
        }

        let Some((bytes, device)) = buffer(host) else { return Coverage::Nothing };
        // A plain file in the device's place can be rewritten, so its offset means nothing.
        let is_device = |fd: &OwnedFd| {
            rustix::fs::fstat(fd).is_ok_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_char_device())
        };
        self.device = device.filter(is_device);
        let text = String::from_utf8_lossy(&bytes);
        let last_stamp = self.position.map(|position| position.stamp);
        let oldest_stamp = text.lines().find_map(parse).and_then(|oldest| oldest.stamp());
        let has_lost_none = last_stamp.is_some() && oldest_stamp <= last_stamp;
        let coverage = match recent.filter(|_| has_lost_none) {
            Some(position) => {
                let new = text.lines().rev().filter_map(parse).take_while(|record| record.stamp() > last_stamp);
                offer_as_recent(new, now - position.read_at, each);
                Coverage::Whole
            }
            None => self.offer_with_journal(host, &text, since, now, each),
        };
        self.advance(&text, now);
        if has_lost_none { Coverage::Whole } else { coverage }
    }

    /// The journal dates the messages, and gives those that the buffer has overwritten.
    fn offer_with_journal(
        &self,
        host: &Host,
        text: &str,
        since: Timestamp,
        now: i64,
        each: &mut dyn FnMut(Message),
    ) -> Coverage {
        let last_stamp = self.position.map(|position| position.stamp);
        let is_new = |stamp: Option<i64>| last_stamp.is_none() || stamp > last_stamp;
        // The minute before the last read allows for times that are a little off.
        let before_last_read = self.position.and_then(|position| {
            Timestamp::from_microsecond(Timestamp::now().as_microsecond() - (now - position.read_at) - 60 * SECOND).ok()
        });
        let window = Window { since: Some(since).max(before_last_read), ..Window::default() };
        let mut oldest_offered = i64::MAX;
        let mut offer = |entry: Entry| {
            let stamp = entry.since_boot_seconds.map(|seconds| (seconds * 1e6).round() as i64);
            oldest_offered = oldest_offered.min(stamp.unwrap_or(i64::MAX));
            if !is_new(stamp) {
                return ControlFlow::Break(());
            }
            let text = entry.message.as_deref().unwrap_or_default();
            each(Message { text, stamp, time: entry.time, may_be_older: entry.may_be_older, is_older: false });
            ControlFlow::Continue(())
        };
        let coverage = host.without_gaps(|| read_buffer(host, text, &window, &Clock::of(host), &mut offer));
        for record in text.lines().rev().filter_map(parse) {
            let stamp = record.stamp();
            if is_new(stamp) && stamp.is_some_and(|stamp| stamp < oldest_offered) {
                each(Message { text: record.text, stamp, time: None, may_be_older: true, is_older: true });
            }
        }
        coverage
    }

    fn advance(&mut self, text: &str, read_at: i64) {
        self.position = match text.lines().rev().find_map(parse) {
            Some(newest) => newest.stamp().map(|stamp| Position { stamp, sequence: newest.sequence, read_at }),
            None => self.position.map(|position| Position { read_at, ..position }),
        };
    }
}

/// These messages were logged within the last `pause` microseconds, whatever their stamps say.
fn offer_as_recent<'t>(records: impl Iterator<Item = Record<'t>>, pause: i64, each: &mut dyn FnMut(Message)) {
    let present = CurrentClocks::read();
    let converter = StampConverter::new(present, 0, None);
    for record in records {
        let stamp = record.stamp();
        let time = stamp.map_or(present.wall, |stamp| converter.moment(stamp).time);
        let time = Timestamp::from_microsecond(time.min(present.wall).max(present.wall - pause)).ok();
        each(Message { text: record.text, stamp, time, may_be_older: false, is_older: false });
    }
}
