//! Times as people and models write them.

use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, civil};

use crate::answer::Gap;

/// A bare duration lies in the past. A time with no offset, `today` and `yesterday` are in UTC, like every result.
pub fn parse(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let excerpt = crate::text::suggest::excerpt(text);
    if counts_in_capital_m(text.trim()) {
        return Err(format!("in `{excerpt}`, M may be months or minutes; write mo or min"));
    }
    resolve(text.trim(), now).ok_or_else(|| {
        format!(
            "`{excerpt}` is not a time; write 1h, 2 hours ago, in 10 minutes, yesterday, 14:42-05:00, or \
             2026-01-31T08:00:00Z. A zone is given as an offset, and not by name"
        )
    })
}

/// A gap that says so if the window begins in the future. That is no error, since a clock that was ahead may have left
/// entries there.
pub fn note_if_future(since: Timestamp, now: Timestamp) -> Option<Gap> {
    (since > now).then(|| {
        Gap::absent(
            "the window",
            format!("it begins in the future: by this host's clock it is {}", now.strftime("%F %R UTC")),
            "a time of day is today's, and in UTC unless it has an offset; system_info has the host's zone",
        )
    })
}

/// Whether the text has the ambiguous unit `M`, which is a month to journalctl and a minute to most others. ISO 8601's
/// `P1M` and `PT1M` are not ambiguous.
fn counts_in_capital_m(text: &str) -> bool {
    let mut units = text.split(|c: char| !c.is_alphabetic());
    units.any(|unit| unit == "M") && !text.trim_start_matches(['+', '-']).starts_with(['P', 'p'])
}

fn resolve(text: &str, now: Timestamp) -> Option<Timestamp> {
    let words = text.to_lowercase();
    if let Some(seconds) = words.strip_prefix('@') {
        return Timestamp::from_second(seconds.parse().ok()?).ok();
    }
    // Only a time of day has a colon, so no part of one can be taken for a duration.
    if words.contains(':') {
        return with_time_of_day(&words, now);
    }
    let words = words.strip_suffix(" utc").unwrap_or(&words);
    let today = now.to_zoned_datetime(TimeZone::UTC).date();
    match named_day(words, today) {
        _ if words == "now" => Some(now),
        Some(day) => TimeZone::UTC.to_timestamp(day.to_datetime(civil::Time::midnight())).ok(),
        None => dated(words).filter(|_| words.contains(['-', 't'])).or_else(|| relative(words, now)),
    }
}

fn named_day(word: &str, today: civil::Date) -> Option<civil::Date> {
    match word {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        "tomorrow" => today.tomorrow().ok(),
        _ => None,
    }
}

fn with_time_of_day(words: &str, now: Timestamp) -> Option<Timestamp> {
    // `date` and journalctl print a space before the zone.
    let words = words.replace(" utc", "z").replace(" gmt", "z").replace(" +", "+").replace(" -", "-");
    if let Some(time) = dated(&words) {
        return Some(time);
    }
    let (day, clock) = words.split_once(' ').unwrap_or(("today", &words));
    let (hour, rest) = clock.trim_start_matches("at ").split_once(':')?;
    let (time, offset) = civil_and_offset(&format!("2000-01-01t{hour:0>2}:{rest}"))?;
    // "Today" is the day at the given offset, which may not be the same day as in UTC.
    let zone = TimeZone::fixed(offset);
    let day = named_day(day, zone.to_datetime(now).date())?;
    zone.to_timestamp(day.to_datetime(time.time())).ok()
}

fn dated(words: &str) -> Option<Timestamp> {
    let (time, offset) = civil_and_offset(words)?;
    TimeZone::fixed(offset).to_timestamp(time).ok()
}

/// A zone that is only named, as in `08:00[Europe/Paris]`, must not pass for UTC.
fn civil_and_offset(words: &str) -> Option<(civil::DateTime, Offset)> {
    let pieces = Pieces::parse(words).ok()?;
    let offset = pieces.to_numeric_offset().or(pieces.time_zone_annotation().is_none().then_some(Offset::UTC))?;
    Some((pieces.date().to_datetime(pieces.time().unwrap_or_default()), offset))
}

fn relative(words: &str, now: Timestamp) -> Option<Timestamp> {
    let words = words.strip_prefix("now").unwrap_or(words);
    let future = words.strip_prefix("in ").or(words.strip_prefix('+'));
    let past = || ["last ", "past ", "-"].iter().find_map(|word| words.strip_prefix(word)).unwrap_or(words);
    let amount = future.unwrap_or_else(past);
    let amount = amount.strip_prefix("an ").or(amount.strip_prefix("a ")).unwrap_or(amount);
    let span: Span = amount.parse().or_else(|_| format!("1 {amount}").parse()).ok()?;
    let span = if future.is_some() { Some(span).filter(|span| !span.is_negative())? } else { -span.abs() };
    Some(now.to_zoned_datetime(TimeZone::UTC).checked_add(span).ok()?.timestamp())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn now() -> Timestamp {
        "2026-03-10T12:30:00Z".parse().unwrap()
    }

    #[test]
    fn what_people_type_resolves() {
        for (text, expected) in [
            ("now", "2026-03-10T12:30:00Z"),
            ("1h", "2026-03-10T11:30:00Z"),
            ("-90m", "2026-03-10T11:00:00Z"),
            ("now-1h", "2026-03-10T11:30:00Z"),
            ("1h30m", "2026-03-10T11:00:00Z"),
            ("2 Hours ago", "2026-03-10T10:30:00Z"),
            ("an hour ago", "2026-03-10T11:30:00Z"),
            ("last 15 min", "2026-03-10T12:15:00Z"),
            ("last week", "2026-03-03T12:30:00Z"),
            ("3d", "2026-03-07T12:30:00Z"),
            ("in 10 minutes", "2026-03-10T12:40:00Z"),
            ("Yesterday", "2026-03-09T00:00:00Z"),
            ("yesterday 9:15", "2026-03-09T09:15:00Z"),
            ("08:00", "2026-03-10T08:00:00Z"),
            ("2026-01-31", "2026-01-31T00:00:00Z"),
            ("2026-01-31 08:00:05 UTC", "2026-01-31T08:00:05Z"),
            ("2026-01-31T08:00:00+02:00", "2026-01-31T06:00:00Z"),
            ("2026-01-31T08:00:00.25Z", "2026-01-31T08:00:00.25Z"),
            ("06:42:00-05:00", "2026-03-10T11:42:00Z"),
            ("6:42 -0500", "2026-03-10T11:42:00Z"),
            ("11:42:20Z", "2026-03-10T11:42:20Z"),
            ("11:42 UTC", "2026-03-10T11:42:00Z"),
            ("01:00+13:00", "2026-03-10T12:00:00Z"),
            ("yesterday at 23:00+05:30", "2026-03-09T17:30:00Z"),
            ("2026-01-31 08:00:05 +0200", "2026-01-31T06:00:05Z"),
            ("2026-01-31T08:00:00+01:00[Europe/Paris]", "2026-01-31T07:00:00Z"),
            ("20260131T080000Z", "2026-01-31T08:00:00Z"),
            ("1mo", "2026-02-10T12:30:00Z"),
            ("2 Months ago", "2026-01-10T12:30:00Z"),
            ("P1M", "2026-02-10T12:30:00Z"),
            ("PT1M", "2026-03-10T12:29:00Z"),
            ("@86400", "1970-01-02T00:00:00Z"),
        ] {
            assert_eq!(parse(text, now()).map(|time| time.to_string()).as_deref(), Ok(expected), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_present_written_at_any_offset_is_the_present(second in 0i64..4_000_000_000, quarters in -48i32..=56) {
            let now = Timestamp::from_second(second).unwrap();
            let there = now.to_zoned_datetime(TimeZone::fixed(Offset::from_seconds(quarters * 900).unwrap()));
            for format in ["%T%:z", "%T %z", "today %T%:z", "%F %T %z", "%FT%T%:z"] {
                prop_assert_eq!(parse(&there.strftime(format).to_string(), now), Ok(now));
            }
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        let texts = "|15|20260131|01/02/2026|soon|now what|99999999999 years ago|1M|3 M ago|1h30M|25:00:00|8:00 pm|\
            in 2 hours ago|14:42 EST|14:42 UTC+2|14:42+02:00 UTC|08:00[Europe/Paris]|2026-01-31T08:00[Europe/Paris]";
        for text in texts.split('|') {
            assert!(parse(text, now()).is_err(), "{text}");
        }
    }
}
