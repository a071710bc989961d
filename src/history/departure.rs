//! Scores how far a series has moved from its usual level. That distance is called its departure.

use std::collections::HashMap;

use fleetmind_actors::history::{Reader, Request, Series, Span, Stats, StoreError};

use super::metric::{self, Shape};

const POINTS: usize = 36;

pub struct Departure {
    /// Unknown for a process or group that was not among the top ones before.
    pub usual: Option<f64>,
    /// The distance from `usual`, divided by the series' normal variation. A score of up to 1 is within that variation.
    pub score: f64,
    pub is_rise: bool,
}

pub struct Ranking {
    pub compared: usize,
    /// The series that departed, the farthest first.
    pub departed: Vec<(Series, Departure)>,
}

/// Compares each series in `window` with the `before_ms` milliseconds before it.
pub fn ranked(reader: &Reader, window: Span, before_ms: i64) -> Result<Ranking, StoreError> {
    let is_ranked = |name: &str, _: &str| metric::named(name).is_some_and(|metric| metric.min_departure.is_some());
    let read = |window| reader.series(&Request { window, points: POINTS, with_top: true, filter: &is_ranked });
    let all = read(window)?;
    // The frame that the window starts in belongs to the window.
    let start = all.iter().map(|series| series.whole.span.since).min().unwrap_or(window.since);
    let earlier = read(Span { since: start - before_ms, until: start })?;
    let earlier: HashMap<_, _> = earlier.iter().map(|series| ((&series.metric, &series.subject), series)).collect();
    let compared = all.len();
    let recorded_ms = all.iter().map(|series| series.whole.measured_ms).max().unwrap_or(0);
    let is_past_known = earlier.values().any(|series| series.whole.measured_ms >= recorded_ms / 4);
    let with_departure = |series: Series| {
        let was_seen_absent = is_past_known || series.whole.measured_ms < recorded_ms / 10 * 9;
        let found = departure_of(&series, earlier.get(&(&series.metric, &series.subject)).copied(), was_seen_absent)?;
        (found.score > 1.0).then_some((series, found))
    };
    let mut departed: Vec<_> = all.into_iter().filter_map(with_departure).collect();
    departed.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
    Ok(Ranking { compared, departed })
}

pub(super) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied()
}

/// Returns the farthest that any point is from `level`, with its sign. A point's mean counts for more than its peak, so
/// that what lasted ranks above a blip.
fn farthest_from(points: &[Stats], level: f64) -> f64 {
    let distance = |point: &Stats| {
        let extreme = if point.mean() < level { point.min } else { point.max };
        0.75 * point.mean() + 0.25 * extreme - level
    };
    points.iter().map(distance).max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
}

/// Whether each third of the two stretches lies above the third before it, as with a leak.
fn is_steady_rise(before: &[Stats], now: &[Stats]) -> bool {
    let thirds = [before, now].into_iter().flat_map(|points| points.chunks(points.len().div_ceil(3).max(1)));
    before.len() >= 3 && thirds.map(|third| median(third.iter().map(Stats::mean))).is_sorted_by(|a, b| a < b)
}

fn deepest_fall(points: &[Stats]) -> f64 {
    let fall = |highest: &mut f64, mean: f64| {
        *highest = highest.max(mean);
        Some(*highest - mean)
    };
    points.iter().map(Stats::mean).scan(f64::MIN, fall).fold(0.0, f64::max)
}

/// Scores one series. `before` is the same series in the time before. If there is too little of that, the series is
/// compared with itself, or with zero if it is known not to have been among the top ones.
fn departure_of(series: &Series, before: Option<&Series>, was_seen_absent: bool) -> Option<Departure> {
    let metric = metric::named(&series.metric)?;
    let before = before.filter(|before| before.whole.measured_ms >= series.whole.measured_ms / 4);
    let usual = match (before, metric.shape) {
        (Some(before), _) => median(before.points.iter().map(Stats::mean)),
        (None, Shape::Level) => series.points.first().map(Stats::mean),
        (None, Shape::Rate) if metric::is_top_only(metric.name) && was_seen_absent => None,
        (None, Shape::Rate) => median(series.points.iter().map(Stats::mean)),
    };
    let level = usual.unwrap_or(0.0);
    let (variation, share_of_level) = match before.map(|before| &before.points) {
        // A leak was already rising in the earlier window, and that rise must not count as normal variation. So only
        // the series' falls are counted.
        Some(before) if metric.shape == Shape::Level && is_steady_rise(before, &series.points) => {
            (deepest_fall(before), 0.01)
        }
        before => (before.map_or(0.0, |before| farthest_from(before, level).abs()), 0.05),
    };
    let relative_margin = if metric.name.ends_with("_percent") { 0.0 } else { level.abs() * share_of_level };
    let departure = farthest_from(&series.points, level);
    Some(Departure {
        usual,
        score: departure.abs() / (metric.min_departure? + relative_margin + variation),
        is_rise: departure > 0.0,
    })
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// A point for each ten seconds.
    pub fn points(values: impl IntoIterator<Item = f32>) -> Vec<Stats> {
        let point = |(value, index): (f32, i64)| {
            Stats::of(value, Span { since: index * 10_000, until: (index + 1) * 10_000 }, 10_000)
        };
        values.into_iter().zip(0..).map(point).collect()
    }

    fn score(metric: &str, now: &[f32], before: &[f32]) -> f64 {
        score_if(true, metric, now, before)
    }

    fn score_if(was_seen_absent: bool, metric: &str, now: &[f32], before: &[f32]) -> f64 {
        let series = |values: &[f32]| {
            let points = points(values.iter().copied());
            let whole = points.iter().copied().reduce(|mut whole, point| {
                whole.add(&point);
                whole
            })?;
            Some(Series { metric: metric.to_owned(), subject: Default::default(), whole, points })
        };
        departure_of(&series(now).unwrap(), series(before).as_ref(), was_seen_absent).unwrap().score
    }

    #[test]
    fn a_spike_a_leak_and_a_collapse_rank_and_the_usual_does_not() {
        assert_eq!(score("cpu_busy_percent", &[5.0, 95.0, 5.0], &[5.0; 3]), 9.0);
        assert_eq!(score("cpu_busy_percent", &[5.0, 95.0, 5.0], &[]), 9.0);
        assert_eq!(score("cpu_busy_percent", &[5.0, 95.0, 5.0], &[5.0, 95.0, 5.0]), 0.9);
        assert_eq!(score("cpu_busy_percent", &[80.0, 0.0, 0.0], &[80.0; 3]), 8.0);
        assert!(score("process_rss_bytes", &[1e7, 5e7, 9e7], &[]) > 5.0);
        assert_eq!(score("process_rss_bytes", &[9e9; 3], &[]), 0.0);
        assert_eq!(score("process_cpu_percent", &[100.0], &[]), 10.0);
        assert_eq!(score_if(false, "process_cpu_percent", &[100.0], &[]), 0.0);
    }

    #[test]
    fn a_leak_that_has_gone_on_for_a_day_still_stands_out() {
        let hour = |from: f32| Vec::from_iter((0..36).map(|point| (from + point as f32 / 36.0) * 5e8));
        assert!(score("process_rss_bytes", &hour(22.0), &hour(21.0)) > 6.0);
        assert!(score("process_rss_bytes", &hour(21.0), &hour(21.0)) < 1.0);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_series_that_repeats_the_time_before_never_ranks(values in prop::collection::vec(0f32..1e9, 1..40), index in 0..metric::ALL.len()) {
            let metric = metric::ALL[index];
            prop_assert!(metric.min_departure.is_none() || score(metric.name, &values, &values) <= 1.0);
        }
    }
}
