//! Times as people and models write them.

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};

/// A bare duration lies in the past. A time with no offset, `today` and `yesterday` are in UTC, like every result.
pub fn parse(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    resolve(text.trim(), now).ok_or_else(|| {
        format!(
            "`{}` is not a time; write 1h, 2 hours ago, in 10 minutes, yesterday, or 2026-01-31T08:00:00Z",
            crate::suggest::excerpt(text)
        )
    })
}

fn resolve(text: &str, now: Timestamp) -> Option<Timestamp> {
    let words = text.to_lowercase();
    let words = words.strip_suffix(" utc").unwrap_or(&words);
    let today = now.to_zoned_datetime(TimeZone::UTC).date();
    let in_utc = |time: civil::DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let (first, rest) = words.split_once(' ').unwrap_or((words, "00:00"));
    let day = match first {
        "now" => return Some(now).filter(|_| words == first),
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        "tomorrow" => today.tomorrow().ok(),
        _ => None,
    };
    if let Some(day) = day {
        return in_utc(day.to_datetime(clock_time(rest.trim_start_matches("at "))?));
    }
    if let Some(seconds) = words.strip_prefix('@') {
        return Timestamp::from_second(seconds.parse().ok()?).ok();
    }
    (words.parse().ok())
        .or_else(|| words.parse().ok().filter(|_| words.contains('-')).and_then(in_utc))
        .or_else(|| clock_time(words).and_then(|time| in_utc(today.to_datetime(time))))
        .or_else(|| relative(words, now))
}

fn clock_time(text: &str) -> Option<civil::Time> {
    let (hour, rest) = text.split_once(':')?;
    format!("{hour:0>2}:{rest}").parse().ok()
}

fn relative(words: &str, now: Timestamp) -> Option<Timestamp> {
    let words = words.strip_prefix("now").unwrap_or(words);
    let future = words.strip_prefix("in ").or(words.strip_prefix('+'));
    let past = || ["last ", "past ", "-"].iter().find_map(|word| words.strip_prefix(word)).unwrap_or(words);
    let amount = future.unwrap_or_else(past);
    let amount = amount.strip_prefix("an ").or(amount.strip_prefix("a ")).unwrap_or(amount);
    let span: Span = amount.parse().or_else(|_| format!("1 {amount}").parse()).ok()?;
    let span = if future.is_some() { span.abs() } else { -span.abs() };
    Some(now.to_zoned_datetime(TimeZone::UTC).checked_add(span).ok()?.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("@86400", "1970-01-02T00:00:00Z"),
        ] {
            assert_eq!(parse(text, now()).map(|time| time.to_string()).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for text in ["", "15", "01/02/2026", "soon", "now what", "99999999999 years ago"] {
            assert!(parse(text, now()).is_err(), "{text}");
        }
    }
}
