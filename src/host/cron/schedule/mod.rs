//! A crontab's five time fields, and the next minute that they name.

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::daemon::Flavour;

/// Cron makes up for a change of the clock up to this size, and takes a larger one as a correction.
const MAX_SHIFT: SignedDuration = SignedDuration::from_hours(3);
/// The 29th of February falls on each day of the week within 40 years.
const MAX_DAYS_AHEAD: usize = 41 * 366;
const DAYS_IN_MONTH: [u32; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

struct Field {
    name: &'static str,
    first: u32,
    last: u32,
    value_names: &'static [&'static str],
}

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const FIELDS: [Field; 5] = [
    Field { name: "minute", first: 0, last: 59, value_names: &[] },
    Field { name: "hour", first: 0, last: 23, value_names: &[] },
    Field { name: "day of month", first: 1, last: 31, value_names: &[] },
    Field { name: "month", first: 1, last: 12, value_names: &MONTHS },
    Field { name: "day of week", first: 0, last: 7, value_names: &WEEKDAYS },
];

/// Each field has a bit for each of its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Schedule {
    minutes: u64,
    hours: u64,
    days: u64,
    months: u64,
    weekdays: u64,
    /// A day must fit both day fields if either starts with `*`. Otherwise one is enough.
    needs_both_days: bool,
    /// Neither the minute nor the hour starts with `*`. Such a job runs just once across a change of the clock.
    is_at_fixed_time: bool,
    /// It has a `~`, for which cronie picks a value that only the daemon knows.
    pub is_random: bool,
}

/// The five fields that a name such as `@daily` stands for.
pub(super) fn fields_of(name: &str) -> Option<[&'static str; 5]> {
    Some(match name {
        "@yearly" | "@annually" => ["0", "0", "1", "1", "*"],
        "@monthly" => ["0", "0", "1", "*", "*"],
        "@weekly" => ["0", "0", "*", "*", "0"],
        "@daily" | "@midnight" => ["0", "0", "*", "*", "*"],
        "@hourly" => ["0", "*", "*", "*", "*"],
        _ => return None,
    })
}

fn has(bits: u64, value: i8) -> bool {
    bits >> value & 1 == 1
}

impl Field {
    /// Takes a number or a name off the start of `rest`.
    fn value(&self, rest: &mut &str) -> Option<u32> {
        let (word, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(rest.len()));
        *rest = after;
        let by_name = self.value_names.iter().position(|name| name.eq_ignore_ascii_case(word));
        by_name.map(|index| index as u32 + self.first).or_else(|| word.parse().ok())
    }

    /// Takes one element of a list off the start of `rest`.
    fn range(&self, rest: &mut &str, flavour: Flavour) -> Option<u64> {
        let take = |rest: &mut &str, mark: char| rest.strip_prefix(mark).map(|after| *rest = after).is_some();
        let is_cronie = flavour == Flavour::Cronie;
        let (low, high, may_step) = if take(rest, '*') {
            (self.first, self.last, true)
        } else {
            let low = if is_cronie && rest.starts_with('~') { self.first } else { self.value(rest)? };
            if take(rest, '-') {
                let high = self.value(rest)?;
                // cronie reads `fri-sun` as the end of the week.
                (low, if is_cronie && high == 0 && low > 0 { 7 } else { high }, true)
            } else if is_cronie && take(rest, '~') {
                let high = if rest.is_empty() || rest.starts_with(',') { self.last } else { self.value(rest)? };
                (low, Some(high).filter(|high| *high >= low)?, false)
            } else {
                (low, low, false)
            }
        };
        let step = match take(rest, '/') {
            true => Field { value_names: &[], ..*self }.value(rest).filter(|step| may_step && *step > 0)?,
            false => 1,
        };
        let is_in_bounds = [low, high].iter().all(|value| (self.first..=self.last).contains(value));
        // A range that runs backwards is no error. It names nothing.
        is_in_bounds.then(|| (low..=high).step_by(step as usize).fold(0, |bits, value| bits | 1 << value))
    }

    fn parse(&self, mut rest: &str, flavour: Flavour) -> Option<u64> {
        let mut bits = self.range(&mut rest, flavour)?;
        while let Some(after) = rest.strip_prefix(',') {
            rest = after;
            bits |= self.range(&mut rest, flavour)?;
        }
        // Debian's cron skips whatever follows a list, such as the `#2` of `5#2`.
        (rest.is_empty() || flavour == Flavour::Debian).then_some(bits)
    }
}

impl Schedule {
    /// The error is the name of the first field that is wrong.
    pub fn parse(texts: [&str; 5], flavour: Flavour) -> Result<Self, &'static str> {
        let bits = |index: usize| FIELDS[index].parse(texts[index], flavour).ok_or(FIELDS[index].name);
        let is_star = |index: usize| texts[index].starts_with('*');
        Ok(Self {
            minutes: bits(0)?,
            hours: bits(1)?,
            days: bits(2)?,
            months: bits(3)?,
            // Both 0 and 7 are Sunday.
            weekdays: bits(4).map(|bits| bits | bits >> 7)?,
            needs_both_days: is_star(2) || is_star(4),
            is_at_fixed_time: !is_star(0) && !is_star(1),
            is_random: flavour == Flavour::Cronie && texts.iter().any(|text| text.contains('~')),
        })
    }

    /// The schedule as cronie keeps it under CRON_TZ, where it does not make up for a change of the clock.
    pub fn by_the_clock_alone(self) -> Self {
        Self { is_at_fixed_time: false, ..self }
    }

    /// False for the 30th of February, or for a range that runs backwards.
    pub fn ever_comes(&self) -> bool {
        let has_day = |(month, days): (i8, u32)| has(self.months, month) && self.days.trailing_zeros() <= days;
        let (by_day, by_weekday) = ((1..).zip(DAYS_IN_MONTH).any(has_day), self.weekdays != 0 && self.months != 0);
        self.minutes != 0
            && self.hours != 0
            && if self.needs_both_days { by_day && by_weekday } else { by_day || by_weekday }
    }

    fn fits_date(&self, date: Date) -> bool {
        let (day, weekday) = (has(self.days, date.day()), has(self.weekdays, date.weekday().to_sunday_zero_offset()));
        has(self.months, date.month()) && if self.needs_both_days { day && weekday } else { day || weekday }
    }

    pub fn fits(&self, time: DateTime) -> bool {
        has(self.minutes, time.minute()) && has(self.hours, time.hour()) && self.fits_date(time.date())
    }

    /// The local times that fit, in order, from the start of the hour of `start`.
    fn times_from(&self, start: DateTime) -> impl Iterator<Item = DateTime> {
        let dates = std::iter::successors(Some(start.date()), |date| date.tomorrow().ok()).take(MAX_DAYS_AHEAD);
        dates.filter(|date| self.fits_date(*date)).flat_map(move |date| {
            let first_hour = if date == start.date() { start.hour() } else { 0 };
            (first_hour..24).filter(|hour| has(self.hours, *hour)).flat_map(move |hour| {
                (0..60).filter(|minute| has(self.minutes, *minute)).map(move |minute| date.at(hour, minute, 0, 0))
            })
        })
    }

    /// When cron starts the job for one local time, which the clock may skip or show twice.
    fn starts_for(&self, time: DateTime, zone: &TimeZone) -> [Option<Timestamp>; 2] {
        match zone.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset.to_timestamp(time).ok(), None],
            AmbiguousOffset::Fold { before, after } => {
                [before.to_timestamp(time).ok(), after.to_timestamp(time).ok().filter(|_| !self.is_at_fixed_time)]
            }
            AmbiguousOffset::Gap { before, after } => {
                let is_made_up = self.is_at_fixed_time && after.duration_since(before) < MAX_SHIFT;
                let change = after.to_timestamp(time).ok().and_then(|earlier| zone.following(earlier).next());
                [change.map(|change| change.timestamp()).filter(|_| is_made_up), None]
            }
        }
    }

    pub fn next_after(&self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        if !self.ever_comes() {
            return None;
        }
        // Once the clock has been set back, a local time that is earlier than now comes again.
        let offset_soon = zone.to_offset(now.checked_add(MAX_SHIFT).ok()?);
        let mut repeated: Option<Timestamp> = None;
        for time in self.times_from(zone.to_offset(now).min(offset_soon).to_datetime(now)) {
            let [first, second] = self.starts_for(time, zone).map(|start| start.filter(|start| *start > now));
            if let Some(first) = first {
                return Some(repeated.map_or(first, |repeated| repeated.min(first)));
            }
            repeated = repeated.or(second);
        }
        repeated
    }
}

#[cfg(test)]
mod tests;
