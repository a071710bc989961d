//! How fast each filesystem is filling.

use std::collections::HashMap;

use fleetmind_actors::history::{Reader, Request, Span, Stats, StoreError};

use super::departure::median;
use super::metric;
use crate::host::Host;

/// The lengths of the two windows, in samples. The short one catches what has just begun, and the long one what is
/// written in bursts.
const WINDOWS: [usize; 2] = [30, 180];
const PARTS: usize = 6;
const MIN_SAMPLES: usize = 2 * PARTS;

/// Maps each mount point to the bytes of free space that it loses each second. Those that are not steadily filling are
/// left out.
pub fn fill_rates(host: &Host) -> HashMap<String, f64> {
    if super::access::is_available(host) {
        super::read(host, recorded_rates).unwrap_or_default()
    } else {
        HashMap::new()
    }
}

fn recorded_rates(reader: &Reader) -> Result<HashMap<String, f64>, StoreError> {
    let Some(last) = reader.last_span()? else { return Ok(HashMap::new()) };
    let now = super::now();
    let longest = WINDOWS[1];
    // A store that lags further than this says nothing about the present.
    if now - last.until > super::gaps::usual_lag(last) {
        return Ok(HashMap::new());
    }
    let window = Span { since: last.until - longest as i64 * last.length(), until: last.until };
    let filter = |name: &str, _: &str| name == metric::FILESYSTEM_AVAILABLE.name;
    let all = reader.series(&Request { window, points: longest, with_top: false, filter: &filter })?;
    Ok(all.into_iter().filter_map(|series| Some((series.subject.name, steady_fall(&series.points)?))).collect())
}

/// Splits a window into parts, and returns the median fall per second from one part to the next, so that one large file
/// makes no trend.
fn steady_fall(points: &[Stats]) -> Option<f64> {
    let fall_over = |samples: usize| {
        let size = Some(samples.min(points.len())).filter(|count| *count >= MIN_SAMPLES)? / PARTS;
        let middle = |part: &[Stats]| {
            let seconds = part.iter().map(|point| (point.span.until - points[0].span.until) as f64 / 1000.0);
            [seconds.sum::<f64>(), part.iter().map(Stats::mean).sum()].map(|sum| sum / size as f64)
        };
        let parts: Vec<[f64; 2]> = points.rchunks_exact(size).take(PARTS).map(middle).collect();
        let falls: Vec<f64> =
            parts.windows(2).map(|pair| (pair[1][1] - pair[0][1]) / (pair[0][0] - pair[1][0])).collect();
        let is_going_on = falls.first().is_some_and(|newest| *newest > 0.0);
        median(falls.into_iter()).filter(|fall| is_going_on && *fall > 0.0 && fall.is_finite())
    };
    WINDOWS.into_iter().find_map(fall_over)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::history::departure::tests::points;
    use crate::testing::seeded;

    fn fall(count: u16, used: impl Fn(u16) -> u16) -> Option<f64> {
        steady_fall(&points((0..count).map(|index| 1e6 - f32::from(used(index))))).map(f64::round)
    }

    #[test]
    fn what_is_being_written_now_counts_and_what_has_stopped_does_not() {
        assert_eq!(fall(180, |index| index.saturating_sub(150) * 100), Some(10.0));
        assert_eq!(fall(180, |index| index / 30 * 3000), Some(10.0));
        assert_eq!(fall(180, |index| index.min(110) * 100), None);
        assert_eq!(fall(11, |index| index * 100), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_steady_writer_is_measured_and_one_large_file_is_no_trend(count in 12u16..=180, rate in 1u16..30, at in 0u16..180) {
            prop_assert_eq!(fall(count, |index| index * rate * 10), Some(rate.into()));
            prop_assert_eq!(fall(count, |index| if index < at { 0 } else { 50_000 }), None);
        }
    }
}
