//! Turning the kernel's stamps into times of day. All times here are in microseconds.
//!
//! The stamps come from a clock that no program can read. No time service corrects it, and it usually stands still
//! during a suspend. So a message is dated by when the journal received it. If the journal has no copy, it gets a range
//! of times.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rustix::time::ClockId;

use super::journal::JournalCopy;
use crate::host::clock::microseconds;

pub const SECOND: i64 = 1_000_000;
/// Two clocks that differ by less than this count as equal, since they start a moment apart at boot.
const AGREEMENT: i64 = 2 * SECOND;
/// A time that is known to within this counts as known.
const TOLERANCE: i64 = 60 * SECOND;
/// A clock that nothing corrects is taken to be off by up to one part in this many, which is 9 seconds a day.
const DRIFT_DIVISOR: i64 = 10_000;
const DAY: i64 = 86_400 * SECOND;

/// The clocks that can be read, at one moment.
#[derive(Clone, Copy)]
pub struct CurrentClocks {
    pub wall: i64,
    pub monotonic: i64,
    /// The monotonic clock without a time service's corrections.
    pub raw: i64,
    /// How long the host has been suspended in all.
    pub slept: i64,
}

impl CurrentClocks {
    pub fn read() -> Self {
        let [monotonic, raw, boottime] =
            [ClockId::Monotonic, ClockId::MonotonicRaw, ClockId::Boottime].map(|clock| microseconds(clock) as i64);
        let slept = Some(boottime - monotonic).filter(|slept| *slept > AGREEMENT).unwrap_or(0);
        Self { wall: Timestamp::now().as_microsecond(), monotonic, raw, slept }
    }

    /// What a message would be stamped with now, as nearly as can be told. The raw clock runs at the stamps' rate, but
    /// may start a little after them.
    fn stamp(&self) -> i64 {
        if (self.monotonic - self.raw).abs() <= AGREEMENT { self.monotonic } else { self.raw }
    }

    /// Whether boot time plus a stamp may no longer give the right time of day.
    pub fn may_have_drifted(&self, newest_stamp: i64) -> bool {
        self.slept > 0 || self.stamp() != self.monotonic || self.monotonic > DAY || self.is_behind(newest_stamp)
    }

    fn is_behind(&self, stamp: i64) -> bool {
        stamp > self.stamp() + AGREEMENT
    }

    /// Returns when the journal received a message. The monotonic clock decides, since the wall clock may have been
    /// stepped. The wall time only tells how much of the host's sleep came afterwards.
    pub fn time_of(&self, copy: &JournalCopy) -> i64 {
        let latest = self.wall - (self.monotonic - copy.monotonic);
        copy.wall.clamp(latest - self.slept, latest)
    }
}

/// When a message was logged: the best guess, and the range that the true time lies in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeEstimate {
    pub time: i64,
    pub earliest: i64,
    pub latest: i64,
}

impl TimeEstimate {
    pub fn exactly(time: i64) -> Self {
        Self { time, earliest: time, latest: time }
    }

    fn within(time: i64, before: i64, after: i64) -> Self {
        match before.max(after) > TOLERANCE {
            true => Self { time, earliest: time.saturating_sub(before), latest: time + after },
            false => Self::exactly(time),
        }
    }

    pub fn is_exact(&self) -> bool {
        self.earliest == self.latest
    }
}

/// Converts stamps to times of day, with the help of the journal's copies of some messages.
pub struct StampConverter {
    present: CurrentClocks,
    newest_stamp: i64,
    /// The stamp at which the host first went to sleep, if the log is whole and shows it.
    first_sleep: Option<i64>,
    /// Maps the stamp of each message that the journal has to its time of day.
    received: BTreeMap<i64, i64>,
    /// When the journal received the copy that was added last.
    last_received: Option<i64>,
}

impl StampConverter {
    pub fn new(present: CurrentClocks, newest_stamp: i64, first_sleep: Option<i64>) -> Self {
        Self { present, newest_stamp, first_sleep, received: BTreeMap::new(), last_received: None }
    }

    /// Learns from one of the journal's copies, and returns the time of its message. Copies must be added newest first.
    pub fn add(&mut self, copy: &JournalCopy) -> i64 {
        let received = self.present.time_of(copy);
        // When journald starts, it receives all earlier messages at once. Their stamps then tell how far apart they
        // really were.
        let is_in_backlog = self.last_received.replace(received).is_some_and(|later| later - received < SECOND);
        let from_later = self.received.first_key_value().map(|(stamp, time)| time - (stamp - copy.stamp));
        let time = from_later.filter(|_| is_in_backlog).map_or(received, |time| time.min(received));
        self.received.insert(copy.stamp, time);
        time
    }

    pub fn moment(&self, stamp: i64) -> TimeEstimate {
        let CurrentClocks { wall, slept, .. } = self.present;
        let later = self.received.range(stamp..).next();
        let stamp_now = self.present.stamp();
        let drift_since_boot = stamp_now / DRIFT_DIVISOR;
        match later {
            Some((own, time)) if *own == stamp => TimeEstimate::exactly(*time),
            _ if slept > 0 && self.first_sleep.is_some_and(|first| stamp <= first) => {
                TimeEstimate::within(wall - slept - (stamp_now - stamp), drift_since_boot, drift_since_boot)
            }
            Some((later, time)) => {
                let drift = (later - stamp) / DRIFT_DIVISOR;
                TimeEstimate::within(time - (later - stamp), drift + slept, drift)
            }
            // The stamps have run ahead of the clock, so the newest message is taken to be from now. If they are
            // further ahead than drift explains, a message may be of any age.
            None if self.present.is_behind(self.newest_stamp) => {
                let age = self.newest_stamp - stamp;
                let uncertainty = drift_since_boot + slept;
                let before = if self.newest_stamp - stamp_now <= uncertainty { uncertainty } else { i64::MAX };
                TimeEstimate::within(wall - age, before, age / DRIFT_DIVISOR)
            }
            None => TimeEstimate::within(wall - (stamp_now - stamp).max(0), drift_since_boot + slept, drift_since_boot),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const BOOT: i64 = 1_767_225_600 * SECOND;

    fn copy(stamp: i64, monotonic: i64, wall: i64) -> JournalCopy {
        JournalCopy { stamp, monotonic, wall, priority: None, message: String::new() }
    }

    proptest! {
        #![proptest_config(seeded())]

        /// A host lives through stretches awake and asleep, and logs at the end of each stretch awake. A time service
        /// corrects its oscillator by `corrected` parts in a million, and the stamps are `stray` more off.
        #[test]
        fn a_message_is_dated_rightly_or_within_a_range_that_holds_its_true_time(
            life in prop::collection::vec((10 * SECOND..60 * DAY, prop_oneof![Just(0), TOLERANCE..DAY], any::<bool>()), 1..6),
            (corrected, stray) in (-500i64..500, -90i64..90),
            knows_first_sleep in any::<bool>(),
        ) {
            let (mut awake, mut slept, mut first_sleep, mut messages) = (0, 0, None, Vec::new());
            let skewed = |awake: i64, parts: i64| awake + awake / 1_000_000 * parts;
            for (stretch, sleep, is_in_journal) in life {
                awake += stretch;
                let stamp = skewed(awake, corrected + stray);
                messages.push((copy(stamp, awake, BOOT + awake + slept), is_in_journal));
                first_sleep = first_sleep.or((sleep > 0 && knows_first_sleep).then_some(stamp));
                slept += sleep;
            }
            let present = CurrentClocks { wall: BOOT + awake + slept, monotonic: awake, raw: skewed(awake, corrected), slept };
            let mut converter = StampConverter::new(present, skewed(awake, corrected + stray), first_sleep);
            for (message, _) in messages.iter().rev().filter(|(_, is_in_journal)| *is_in_journal) {
                converter.add(message);
            }
            for (message, is_in_journal) in messages {
                let moment = converter.moment(message.stamp);
                // Between two distant messages, the correction adds up too.
                let slack = TOLERANCE + (awake - message.monotonic) / 1_000_000 * corrected.abs();
                prop_assert!((moment.earliest.saturating_sub(slack)..=moment.latest + slack).contains(&message.wall), "{moment:?}");
                prop_assert!(!is_in_journal || moment == TimeEstimate::exactly(message.wall));
            }
        }
    }

    #[test]
    fn a_step_of_the_wall_clock_and_a_late_journal_move_no_message() {
        let (hour, now) = (3600 * SECOND, BOOT + 2 * DAY);
        let mut converter =
            StampConverter::new(CurrentClocks { wall: now, monotonic: 2 * DAY, raw: 2 * DAY, slept: 0 }, DAY, None);
        let before_step = BOOT - 365 * DAY;
        assert_eq!(converter.add(&copy(DAY, DAY, before_step)), now - DAY);
        assert_eq!(converter.add(&copy(DAY - hour, DAY - 1000, before_step - 1000)), now - DAY - hour);
    }
}
