//! The ways in which programs write a time.
//!
//! Every line of a log passes through here, and most forms are ruled out by their first bytes, so this is written by
//! hand and not as a list of `strptime` formats.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// From 2008 to 2042. Another number of ten digits is more likely to be an id.
const EPOCH_SECONDS: std::ops::Range<u64> = 1_200_000_000..2_300_000_000;

/// A zone's abbreviation, and the hours that it is ahead of UTC. Those are `None` if it names several common zones.
pub type ZoneName = (&'static str, Option<i8>);

#[rustfmt::skip]
const ZONE_NAMES: &[ZoneName] = &[
    ("WET", Some(0)), ("WEST", Some(1)), ("BST", Some(1)), ("CET", Some(1)), ("CEST", Some(2)), ("EET", Some(2)),
    ("EEST", Some(3)), ("SAST", Some(2)), ("MSK", Some(3)), ("HKT", Some(8)), ("AWST", Some(8)), ("JST", Some(9)),
    ("KST", Some(9)), ("AEST", Some(10)), ("AEDT", Some(11)), ("NZST", Some(12)), ("NZDT", Some(13)),
    ("EST", Some(-5)), ("EDT", Some(-4)), ("CDT", Some(-5)), ("MST", Some(-7)), ("MDT", Some(-6)), ("PST", Some(-8)),
    ("PDT", Some(-7)), ("CST", None), ("IST", None),
];

/// A time as it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stamp {
    Exact(Timestamp),
    Local(DateTime, Option<&'static ZoneName>),
    Yearless { month: i8, day: i8, time: Time },
}

/// Reads the time that the text starts with, and returns it with its length in bytes.
pub fn parse(text: &str) -> Option<(Stamp, usize)> {
    let forms: &[fn(&mut Scanner) -> Option<Stamp>] = match text.as_bytes().first()? {
        b'0'..=b'9' => &[year_first, day_first, epoch, compact],
        byte if byte.is_ascii_alphabetic() => &[month_first, after_weekday],
        _ => &[],
    };
    forms.iter().find_map(|form| whole(text, *form))
}

/// Reads `0131 08:00:00.000000`, which follows the level's letter in Kubernetes' logs.
pub fn parse_month_and_day(text: &str) -> Option<(Stamp, usize)> {
    whole(text, |scanner| {
        let (month, day) = (scanner.number(2, 2)?, scanner.number(2, 2)?);
        scanner.take(b" ")?;
        yearless(month, day, scanner.time_of_day()?)
    })
}

fn whole(text: &str, form: fn(&mut Scanner) -> Option<Stamp>) -> Option<(Stamp, usize)> {
    let mut scanner = Scanner(text.as_bytes());
    let stamp = form(&mut scanner)?;
    scanner.at_word_end()?;
    Some((stamp, text.len() - scanner.0.len()))
}

/// Reads `2026-01-31T08:00:00Z`, `2026/01/31 08:00:00` and the like.
fn year_first(scanner: &mut Scanner) -> Option<Stamp> {
    let year = scanner.number(4, 4)?;
    let separator = scanner.take(b"-/.")?;
    let month = scanner.number(1, 2)?;
    scanner.take(&[separator])?;
    let day = scanner.number(1, 2)?;
    scanner.take(b"Tt_-").map(drop).or_else(|| scanner.spaces())?;
    let time = scanner.time_of_day()?;
    scanner.zoned(date(year, month, day)?.to_datetime(time))
}

/// Reads `31/Jan/2026:08:00:00 +0000`, `31-Jan-2026 08:00:00` and `31 Jan 2026 08:00:00`.
fn day_first(scanner: &mut Scanner) -> Option<Stamp> {
    let day = scanner.number(1, 2)?;
    let separator = scanner.take(b"/- ")?;
    let month = scanner.name(&MONTHS)?;
    scanner.take(&[separator])?;
    let year = scanner.number(4, 4)?;
    scanner.take(b": ")?;
    let time = scanner.time_of_day()?;
    scanner.zoned(date(year, month, day)?.to_datetime(time))
}

/// Reads syslog's `Jan 31 08:00:00`, and Java's `Jan 31, 2026 8:00:00 AM`.
fn month_first(scanner: &mut Scanner) -> Option<Stamp> {
    let (month, day) = scanner.month_and_day()?;
    let year = scanner.attempt(|scanner| {
        scanner.take(b",");
        scanner.spaces()?;
        scanner.number(4, 4)
    });
    scanner.spaces()?;
    let time = scanner.time_of_day()?;
    match year {
        Some(year) => scanner.zoned(date(year, month, day)?.to_datetime(time)),
        None => yearless(month, day, time),
    }
}

/// Reads `Sat Jan 31 08:00:00 2026`, as Apache and `date` write it, and `Sat, 31 Jan 2026 08:00:00 GMT`.
fn after_weekday(scanner: &mut Scanner) -> Option<Stamp> {
    scanner.name(&WEEKDAYS)?;
    scanner.take(b",");
    scanner.spaces()?;
    if let Some(stamp) = scanner.attempt(day_first) {
        return Some(stamp);
    }
    let (month, day) = scanner.month_and_day()?;
    scanner.spaces()?;
    let time = scanner.time_of_day()?;
    let zone = scanner.attempt(Scanner::zone);
    let year = scanner.attempt(|scanner| scanner.spaces().and_then(|()| scanner.number(4, 4)));
    match year {
        Some(year) => in_zone(date(year, month, day)?.to_datetime(time), zone),
        None => yearless(month, day, time),
    }
}

/// Reads seconds, milliseconds, microseconds or nanoseconds since 1970.
fn epoch(scanner: &mut Scanner) -> Option<Stamp> {
    let seconds = scanner.number(10, 10).filter(|seconds| EPOCH_SECONDS.contains(seconds))?;
    let digits = scanner.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let nanoseconds = match digits {
        0 => scanner.attempt(|scanner| scanner.take(b".").and_then(|_| scanner.fraction())).unwrap_or(0),
        3 | 6 | 9 => scanner.fraction()?,
        _ => return None,
    };
    Timestamp::new(seconds as i64, nanoseconds).ok().map(Stamp::Exact)
}

/// Reads `260131  8:00:00`, as MariaDB and older releases of MySQL write it, and `20260131 08:00:00`.
fn compact(scanner: &mut Scanner) -> Option<Stamp> {
    let digits = scanner.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let year = if digits == 8 { scanner.number(4, 4)? } else { 2000 + scanner.number(2, 2)? };
    let (month, day) = (scanner.number(2, 2)?, scanner.number(2, 2)?);
    scanner.take(b"T").map(drop).or_else(|| scanner.spaces())?;
    let time = scanner.time_of_day()?;
    scanner.zoned(date(year, month, day)?.to_datetime(time))
}

fn date(year: u64, month: u64, day: u64) -> Option<Date> {
    (1970..2200).contains(&year).then(|| Date::new(year as i16, month as i8, day as i8).ok())?
}

fn yearless(month: u64, day: u64, time: Time) -> Option<Stamp> {
    // A leap year has every day that any year has.
    date(2000, month, day).map(|date| Stamp::Yearless { month: date.month(), day: date.day(), time })
}

enum Zone {
    Offset(Offset),
    Named(&'static ZoneName),
}

fn in_zone(time: DateTime, zone: Option<Zone>) -> Option<Stamp> {
    match zone {
        Some(Zone::Offset(offset)) => offset.to_timestamp(time).ok().map(Stamp::Exact),
        Some(Zone::Named(name)) => Some(Stamp::Local(time, Some(name))),
        None => Some(Stamp::Local(time, None)),
    }
}

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
struct Scanner<'t>(&'t [u8]);

impl Scanner<'_> {
    /// Reads an optional part. If that is not there, nothing is consumed.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut copy = *self;
        read(&mut copy).inspect(|_| *self = copy)
    }

    fn take(&mut self, choices: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| choices.iter().any(|choice| choice == *first))?;
        self.0 = rest;
        Some(*first)
    }

    fn spaces(&mut self) -> Option<()> {
        self.take(b" ")?;
        self.take(b" ");
        Some(())
    }

    fn at_word_end(&self) -> Option<()> {
        (!self.0.first().is_some_and(u8::is_ascii_alphanumeric)).then_some(())
    }

    fn number(&mut self, fewest_digits: usize, most_digits: usize) -> Option<u64> {
        let (mut digits, mut number) = (0, 0);
        while let Some(byte) = self.0.get(digits).filter(|byte| digits < most_digits && byte.is_ascii_digit()) {
            (digits, number) = (digits + 1, number * 10 + u64::from(byte - b'0'));
        }
        (digits >= fewest_digits).then(|| {
            self.0 = &self.0[digits..];
            number
        })
    }

    /// Reads the digits after a decimal point, as nanoseconds.
    fn fraction(&mut self) -> Option<i32> {
        let before = self.0.len();
        let digits = self.number(1, 9)?;
        let nanoseconds = digits * 10u64.pow(9 - (before - self.0.len()) as u32);
        self.number(0, 9);
        Some(nanoseconds as i32)
    }

    /// Reads one of the names, and returns its number, from 1.
    fn name(&mut self, names: &[&str]) -> Option<u64> {
        let (start, rest) = self.0.split_first_chunk::<3>()?;
        let start = start.map(|byte| byte.to_ascii_lowercase());
        let index = names.iter().position(|name| name.as_bytes() == start)?;
        self.0 = rest;
        Some(index as u64 + 1)
    }

    fn month_and_day(&mut self) -> Option<(u64, u64)> {
        let month = self.name(&MONTHS)?;
        self.spaces()?;
        Some((month, self.number(1, 2)?))
    }

    fn time_of_day(&mut self) -> Option<Time> {
        let mut hour = self.number(1, 2)?;
        self.take(b":")?;
        let minute = self.number(2, 2)?;
        self.take(b":")?;
        let second = self.number(2, 2).filter(|second| *second <= 60)?;
        let nanoseconds = self.attempt(|scanner| scanner.take(b".,").and_then(|_| scanner.fraction()));
        let half_of_day = self.attempt(|scanner| {
            let half = scanner.take(b" ").and_then(|_| scanner.take(b"AP"))?;
            scanner.take(b"M").and_then(|_| scanner.at_word_end()).map(|()| half)
        });
        if let Some(half) = half_of_day {
            hour = hour % 12 + if half == b'P' { 12 } else { 0 };
        }
        // A leap second counts as the one before it.
        Time::new(hour as i8, minute as i8, second.min(59) as i8, nanoseconds.unwrap_or(0)).ok()
    }

    fn zoned(&mut self, time: DateTime) -> Option<Stamp> {
        in_zone(time, self.attempt(Self::zone))
    }

    fn zone(&mut self) -> Option<Zone> {
        let mut is_apart = self.take(b" ").is_some();
        if !is_apart && self.take(b"Zz").is_some() {
            return Some(Zone::Offset(Offset::UTC));
        }
        if let [b'G', b'M', b'T', b'+' | b'-', ..] | [b'U', b'T', b'C', b'+' | b'-', ..] = self.0 {
            (self.0, is_apart) = (&self.0[3..], false);
        }
        if let Some(sign) = self.take(b"+-") {
            let hours = self.number(2, 2).filter(|hours| *hours <= 14)?;
            let minutes = self.attempt(|scanner| {
                scanner.take(b":");
                scanner.number(2, 2)
            });
            self.at_word_end()?;
            // PostgreSQL writes `-03 [7]`, and a message may start with `-12 items`.
            if is_apart && minutes.is_none() && self.0.get(1).is_some_and(u8::is_ascii_lowercase) {
                return None;
            }
            let seconds = (hours * 3600 + minutes.unwrap_or(0) * 60) as i32;
            return Offset::from_seconds(if sign == b'-' { -seconds } else { seconds }).ok().map(Zone::Offset);
        }
        let (name, rest) = self.0.split_at(self.0.iter().take(5).take_while(|byte| byte.is_ascii_uppercase()).count());
        self.0 = rest;
        self.at_word_end()?;
        match name {
            b"UTC" | b"GMT" | b"Z" => Some(Zone::Offset(Offset::UTC)),
            [.., b'T' | b'K'] => ZONE_NAMES.iter().find(|(known, _)| known.as_bytes() == name).map(Zone::Named),
            _ => None,
        }
    }
}
