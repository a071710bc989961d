//! Works out which span of the wall clock each sample covers, and detects steps of that clock.

use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use super::{CLOCK_STEP, Change, Span};

/// A difference of this much counts as a step. A time service slews the clock by far less between two samples.
const STEP_MS: i64 = 2000;

/// A reading of the wall clock and the boot clock, taken at the same moment.
#[derive(Clone, Copy)]
pub struct Moment {
    wall: i64,
    /// This clock never steps, and keeps running through a suspend.
    since_boot: i64,
}

impl Moment {
    pub fn now() -> Self {
        let boot = clock_gettime(ClockId::Boottime);
        Self { wall: Timestamp::now().as_millisecond(), since_boot: boot.tv_sec * 1000 + boot.tv_nsec / 1_000_000 }
    }

    pub fn wall(self) -> i64 {
        self.wall
    }

    /// Returns the time of `earlier` by the wall clock as it is set at this moment.
    pub fn date_of(self, earlier: Self) -> i64 {
        self.wall - (self.since_boot - earlier.since_boot)
    }
}

/// Returns the span of a sample taken `now`, and any step that the clock has made since the `last` sample. After a
/// step, a suspend or a stall, the span does not reach back to the last sample, and so leaves a gap.
pub(super) fn advance(last: Moment, now: Moment, interval: Duration) -> (Span, Option<Change>) {
    let (elapsed, interval) = (now.since_boot - last.since_boot, interval.as_millis() as i64);
    let expected = last.wall + elapsed;
    let has_stepped = (now.wall - expected).abs() >= STEP_MS;
    let is_continuous = !has_stepped && now.wall > last.wall && elapsed <= 3 * interval + 5000;
    let since = if is_continuous { last.wall } else { now.wall - elapsed.clamp(1, interval) };
    (Span { since, until: now.wall }, has_stepped.then(|| step(expected, now.wall)))
}

/// Detects that the clock stepped back while nothing was recording, and returns the smallest step that explains it. A
/// step ahead cannot be detected, since it looks like time passing.
pub(super) fn step_since(last_sample_at: i64, now: Moment) -> Option<Change> {
    (last_sample_at.saturating_sub(now.wall) >= STEP_MS).then(|| step(last_sample_at, now.wall))
}

fn step(from: i64, to: i64) -> Change {
    let text = |time: i64| Timestamp::from_second(time / 1000).ok().map(|time| time.to_string());
    Change {
        time: to,
        not_before: None,
        kind: CLOCK_STEP.to_owned(),
        subject: format!("{:+} s", to.saturating_sub(from).saturating_add(500).div_euclid(1000)),
        before: text(from),
        after: text(to),
        by: None,
    }
}

impl Change {
    /// If this change is a step of the clock, returns its size, rounded to the nearest second.
    pub fn step_ms(&self) -> Option<i64> {
        let seconds = self.subject.strip_suffix(" s").filter(|_| self.kind == CLOCK_STEP)?;
        seconds.parse::<i64>().ok()?.checked_mul(1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(wall: i64, since_boot: i64) -> (Span, Option<String>) {
        let last = Moment { wall: 10_000_000, since_boot: 0 };
        let (span, step) = advance(last, Moment { wall: last.wall + wall, since_boot }, Duration::from_secs(10));
        (Span { since: span.since - last.wall, until: span.until - last.wall }, step.map(|step| step.subject))
    }

    #[test]
    fn samples_join_up_unless_the_clock_steps_or_the_host_sleeps() {
        let span = |since, until| Span { since, until };
        assert_eq!(after(10_004, 10_000), (span(0, 10_004), None));
        assert_eq!(after(25_000, 25_000), (span(0, 25_000), None));
        assert_eq!(after(3_610_000, 10_000), (span(3_600_000, 3_610_000), Some("+3600 s".into())));
        assert_eq!(after(-50_000, 10_000), (span(-60_000, -50_000), Some("-60 s".into())));
        assert_eq!(after(3_610_000, 3_610_000), (span(3_600_000, 3_610_000), None));
    }
}
