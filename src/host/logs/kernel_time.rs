//! Turning the kernel's stamps into times of day. All times here are in microseconds.
//!
//! The stamps come from a clock that no program can read. No time service corrects it, and as a rule it stands still
//! during a suspend. So a message is dated by when the journal received it, and failing that is given a range.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rustix::time::ClockId;

use super::journal::Receipt;
use crate::host::clock::microseconds;

pub const SECOND: i64 = 1_000_000;
/// Clocks that differ by less than this agree: they start a moment apart.
const AGREEMENT: i64 = 2 * SECOND;
/// A time that is known to within this counts as known.
const TOLERANCE: i64 = 60 * SECOND;
/// A clock that nothing corrects is taken to be off by up to one part in this many, which is 9 seconds a day.
const DRIFT_DIVISOR: i64 = 10_000;
const DAY: i64 = 86_400 * SECOND;

/// The clocks that can be read, at one moment.
#[derive(Clone, Copy)]
pub struct Present {
    pub wall: i64,
    pub monotonic: i64,
    /// As `monotonic`, without a time service's corrections.
    pub raw: i64,
    /// How long the host has been suspended in all.
    pub slept: i64,
}

impl Present {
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

    /// Whether the stamps may have parted from the time of day.
    pub fn is_in_doubt(&self, newest_stamp: i64) -> bool {
        self.slept > 0 || self.stamp() != self.monotonic || self.monotonic > DAY || self.is_behind(newest_stamp)
    }

    fn is_behind(&self, stamp: i64) -> bool {
        stamp > self.stamp() + AGREEMENT
    }

    /// The monotonic clock holds through a step of the wall clock, which decides only how much sleep came after.
    pub fn time_of(&self, receipt: &Receipt) -> i64 {
        let latest = self.wall - (self.monotonic - receipt.monotonic);
        receipt.wall.clamp(latest - self.slept, latest)
    }
}

/// When a message was logged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub time: i64,
    pub earliest: i64,
    pub latest: i64,
}

impl Moment {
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

pub struct Dating {
    present: Present,
    newest_stamp: i64,
    /// The stamp at which the host first went to sleep, if the log is whole and shows it.
    first_sleep: Option<i64>,
    /// By stamp.
    received: BTreeMap<i64, i64>,
    /// When the receipt that was added last was received.
    last_receipt: Option<i64>,
}

impl Dating {
    pub fn new(present: Present, newest_stamp: i64, first_sleep: Option<i64>) -> Self {
        Self { present, newest_stamp, first_sleep, received: BTreeMap::new(), last_receipt: None }
    }

    /// Receipts must come newest first. Returns the time of its message.
    pub fn add(&mut self, receipt: &Receipt) -> i64 {
        let received = self.present.time_of(receipt);
        // When journald starts, it takes in at once all that was logged before. Those keep their distances.
        let is_in_backlog = self.last_receipt.replace(received).is_some_and(|later| later - received < SECOND);
        let from_later = self.received.first_key_value().map(|(stamp, time)| time - (stamp - receipt.stamp));
        let time = from_later.filter(|_| is_in_backlog).map_or(received, |time| time.min(received));
        self.received.insert(receipt.stamp, time);
        time
    }

    pub fn moment(&self, stamp: i64) -> Moment {
        let Present { wall, slept, .. } = self.present;
        let (later, stamp_now) = (self.received.range(stamp..).next(), self.present.stamp());
        let drift_since_boot = stamp_now / DRIFT_DIVISOR;
        match later {
            Some((own, time)) if *own == stamp => Moment::exactly(*time),
            _ if slept > 0 && self.first_sleep.is_some_and(|first| stamp <= first) => {
                Moment::within(wall - slept - (stamp_now - stamp), drift_since_boot, drift_since_boot)
            }
            Some((later, time)) => {
                let drift = (later - stamp) / DRIFT_DIVISOR;
                Moment::within(time - (later - stamp), drift + slept, drift)
            }
            // The stamps have run ahead, and none is from the future. Further than drift explains, anything may be so.
            None if self.present.is_behind(self.newest_stamp) => {
                let (age, doubt) = (self.newest_stamp - stamp, drift_since_boot + slept);
                let before = if self.newest_stamp - stamp_now <= doubt { doubt } else { i64::MAX };
                Moment::within(wall - age, before, age / DRIFT_DIVISOR)
            }
            None => Moment::within(wall - (stamp_now - stamp).max(0), drift_since_boot + slept, drift_since_boot),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const BOOT: i64 = 1_767_225_600 * SECOND;

    fn receipt(stamp: i64, monotonic: i64, wall: i64) -> Receipt {
        Receipt { stamp, monotonic, wall, priority: None, message: String::new() }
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
                messages.push((receipt(stamp, awake, BOOT + awake + slept), is_in_journal));
                first_sleep = first_sleep.or((sleep > 0 && knows_first_sleep).then_some(stamp));
                slept += sleep;
            }
            let present = Present { wall: BOOT + awake + slept, monotonic: awake, raw: skewed(awake, corrected), slept };
            let mut dating = Dating::new(present, skewed(awake, corrected + stray), first_sleep);
            messages.iter().rev().filter(|(_, is_in_journal)| *is_in_journal).for_each(|(own, _)| _ = dating.add(own));
            for (message, is_in_journal) in messages {
                let moment = dating.moment(message.stamp);
                // Between two distant messages, the correction adds up too.
                let slack = TOLERANCE + (awake - message.monotonic) / 1_000_000 * corrected.abs();
                prop_assert!((moment.earliest.saturating_sub(slack)..=moment.latest + slack).contains(&message.wall), "{moment:?}");
                prop_assert!(!is_in_journal || moment == Moment::exactly(message.wall));
            }
        }
    }

    #[test]
    fn a_step_of_the_wall_clock_and_a_late_journal_move_no_message() {
        let (hour, now) = (3600 * SECOND, BOOT + 2 * DAY);
        let mut dating = Dating::new(Present { wall: now, monotonic: 2 * DAY, raw: 2 * DAY, slept: 0 }, DAY, None);
        let before_step = BOOT - 365 * DAY;
        assert_eq!(dating.add(&receipt(DAY, DAY, before_step)), now - DAY);
        assert_eq!(dating.add(&receipt(DAY - hour, DAY - 1000, before_step - 1000)), now - DAY - hour);
    }
}
