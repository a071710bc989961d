//! Turns a time as a log wrote it into a moment, with the host's zone and the file's age.

use std::cell::Cell;

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::host::logs::line::stamp::{Stamp, ZoneName};

/// A line may seem to be this much later than its file's last write, if its writer uses another zone.
const AHEAD_OF_FILE_SECONDS: i64 = 2 * 86_400;
/// In the hour that is repeated when summer time ends, a larger step back shows that the clock has been changed.
const DISORDER_SECONDS: i64 = 120;

pub fn shifted(time: Timestamp, seconds: i64) -> Timestamp {
    time.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(time)
}

/// The moments that a stamp may stand for. They differ only in an hour that the local clock shows twice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moments {
    pub earlier: Timestamp,
    pub later: Timestamp,
}

impl Moments {
    fn only(time: Timestamp) -> Self {
        Self { earlier: time, later: time }
    }

    pub fn is_ambiguous(&self) -> bool {
        self.earlier != self.later
    }

    /// Picks the first moment that does not lie well before that of the previous line.
    pub fn after(&self, previous: Option<Timestamp>) -> Timestamp {
        let has_passed = |previous| self.earlier < shifted(previous, -DISORDER_SECONDS);
        if self.is_ambiguous() && previous.is_some_and(has_passed) { self.later } else { self.earlier }
    }
}

pub struct Clock {
    zone: TimeZone,
    /// No line is from after this day.
    last_day: Date,
    /// Some time has depended on the zone.
    pub has_used_zone: Cell<bool>,
}

impl Clock {
    pub fn new(zone: TimeZone, modified_at: Timestamp) -> Self {
        let last_day = zone.to_datetime(shifted(modified_at, AHEAD_OF_FILE_SECONDS)).date();
        Self { zone, last_day, has_used_zone: Cell::new(false) }
    }

    pub fn moments(&self, stamp: Stamp) -> Option<Moments> {
        match stamp {
            Stamp::Exact(time) => Some(Moments::only(time)),
            Stamp::Local(time, None) => self.local(time),
            Stamp::Local(time, Some(name)) => self.in_named_zone(time, name),
            Stamp::Yearless { month, day, time } => {
                // The 29th of February may be eight years back.
                let mut dates = (0..9).filter_map(|back| Date::new(self.last_day.year() - back, month, day).ok());
                self.local(dates.find(|date| *date <= self.last_day)?.to_datetime(time))
            }
        }
    }

    fn local(&self, time: DateTime) -> Option<Moments> {
        self.has_used_zone.set(true);
        let (first, second) = match self.zone.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } => return offset.to_timestamp(time).ok().map(Moments::only),
            // The writer has not noticed that the clock went forward.
            AmbiguousOffset::Gap { before, .. } => (before, before),
            AmbiguousOffset::Fold { before, after } => (before, after),
        };
        Some(Moments { earlier: first.to_timestamp(time).ok()?, later: second.to_timestamp(time).ok()? })
    }

    /// Several zones may share an abbreviation, so the host's own has the first claim to it.
    fn in_named_zone(&self, time: DateTime, (name, hours): &ZoneName) -> Option<Moments> {
        let local = self.local(time)?;
        let is_named = |moment: &Timestamp| self.zone.to_offset_info(*moment).abbreviation() == *name;
        let elsewhere = || Offset::from_hours((*hours)?).ok()?.to_timestamp(time).ok();
        Some([local.earlier, local.later].into_iter().find(is_named).or_else(elsewhere).map_or(local, Moments::only))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::logs::line::stamp;

    fn in_berlin(modified_at: &str, stamps: &[&str]) -> Vec<String> {
        let clock = Clock::new(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(), modified_at.parse().unwrap());
        let mut previous = None;
        let resolve = |text: &&str| {
            previous = Some(clock.moments(stamp::parse(text).unwrap().0).unwrap().after(previous));
            previous.unwrap().strftime("%F %R").to_string()
        };
        stamps.iter().map(resolve).collect()
    }

    #[test]
    fn a_missing_year_is_the_last_that_fits_the_file() {
        let times = in_berlin("2027-01-01T10:00:00Z", &["Feb 29 12:00:00", "Dec 31 12:00:00", "Jan  1 12:00:00"]);
        assert_eq!(times, ["2024-02-29 11:00", "2026-12-31 11:00", "2027-01-01 11:00"]);
    }

    #[test]
    fn the_repeated_hour_is_told_apart_by_order_even_with_a_late_line() {
        let stamps = ["02:10:00", "02:59:59", "02:00:00", "02:59:59", "02:00:01", "02:10:00", "03:00:00"];
        let stamps = stamps.map(|time| format!("2026-10-25 {time}"));
        let times = in_berlin("2026-11-01T00:00:00Z", &stamps.each_ref().map(String::as_str));
        let times = Vec::from_iter(times.iter().map(|time| &time[11..]));
        assert_eq!(times, ["00:10", "00:59", "01:00", "00:59", "01:00", "01:10", "02:00"]);
    }

    #[test]
    fn an_abbreviation_decides_the_zone() {
        let stamps = ["2026-10-25 02:30:00 CET", "2026-10-25 02:30:00 CEST", "2026-10-25 02:30:00 EDT"];
        let times = in_berlin("2026-11-01T00:00:00Z", &stamps);
        assert_eq!(times, ["2026-10-25 01:30", "2026-10-25 00:30", "2026-10-25 06:30"]);
    }
}
