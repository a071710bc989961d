//! Finds out whether a program writes its times in another zone than the host's, as many do in UTC.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::clock::Clock;
use super::framing::Framing;
use super::lines;
use super::traces::Shape;
use crate::host::logs::line::stamp::Stamp;

/// A line may be written this long after the time that it states.
const DELAY_SECONDS: i64 = 120;
/// Every zone is a multiple of this from UTC.
const ZONE_STEP_SECONDS: i64 = 900;
const MAX_OFFSET_SECONDS: i64 = 14 * 3600;

/// `tail` is the end of a file that is still being written, so its last time is about that of its last write. This
/// returns the zone in which it is, if the host's is not.
pub fn of(tail: &[u8], modified_at: Timestamp, host_zone: &TimeZone) -> Option<TimeZone> {
    let as_utc = Clock::new(TimeZone::UTC, modified_at);
    // A line with no time may have been written at any time since, unless it belongs to a trace.
    let lines = lines::of_records(Framing::Plain.records(tail, true), 0, &as_utc);
    let last =
        lines.filter(|line| line.moments.is_some() || matches!(line.shape, Shape::Other | Shape::Headline)).last()?;
    if !matches!(last.head.stamp?, Stamp::Local(_, None) | Stamp::Yearless { .. }) {
        return None;
    }
    let ahead = last.moments?.earlier.as_second() - modified_at.as_second();
    let offset = (ahead + ZONE_STEP_SECONDS / 2).div_euclid(ZONE_STEP_SECONDS) * ZONE_STEP_SECONDS;
    let of_host = i64::from(host_zone.to_offset(modified_at).seconds());
    // A time that seems too early may just be old, if the file was touched later. One that seems too late cannot be.
    let is_plausible = offset != of_host && (offset == 0 || (of_host..=MAX_OFFSET_SECONDS).contains(&offset));
    let fits = (ahead - offset).abs() <= DELAY_SECONDS;
    Offset::from_seconds(offset as i32).ok().filter(|_| is_plausible && fits).map(TimeZone::fixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_write_gives_the_zone_away() {
        let modified_at: Timestamp = "2026-01-31T08:00:01Z".parse().unwrap();
        for (host_hours, last_line, expected) in [
            (1, "2026-01-31 08:00:00 a", Some(0)),
            (-5, "Jan 31 08:00:00 web a[1]: a\n  more", Some(0)),
            (0, "[31-Jan-2026 09:00:00 Europe/Berlin] a", Some(1)),
            (1, "2026-01-31 09:00:00 a", None),
            (1, "2026-01-31 08:00:00 a\nan hour later", None),
            (1, "2026-01-31 07:00:00 a", None),
            (1, "2026-01-31 08:07:00 a", None),
            (1, "2026-01-31T08:00:00+02:00 a", None),
        ] {
            let zone = of(last_line.as_bytes(), modified_at, &TimeZone::fixed(jiff::tz::offset(host_hours)));
            assert_eq!(zone.map(|zone| zone.to_offset(modified_at).seconds() / 3600), expected, "{last_line}");
        }
    }
}
