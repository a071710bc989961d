//! Turns frames into series, each reduced to a few points.

use std::collections::{BTreeSet, HashMap};

use super::frame::{self, Key};
use super::retention::SUMMARY_MS;
use super::schema::Tier;
use super::{Reader, Span, StoreError, Subject};

/// The statistics of one or more measurements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stats {
    pub min: f64,
    pub max: f64,
    /// The end of the first sample that reached `max`.
    pub peak_at: i64,
    /// The value of the measurement that ends last.
    pub last: f64,
    /// True if the last measurement is known only from a summary, so that `last` is the summary's mean.
    pub is_last_a_mean: bool,
    /// The time from the first measurement to the last.
    pub span: Span,
    pub measured_ms: i64,
    /// The length of the shortest frame among them.
    pub shortest_ms: i64,
    /// The sum of each value times its duration in milliseconds.
    pub(super) sum: f64,
}

impl Stats {
    pub fn of(value: f32, span: Span, measured_ms: i64) -> Self {
        let (value, measured_ms) = (f64::from(value), measured_ms.max(1));
        Self {
            min: value,
            max: value,
            peak_at: span.until,
            last: value,
            is_last_a_mean: false,
            span,
            measured_ms,
            shortest_ms: span.length(),
            sum: value * measured_ms as f64,
        }
    }

    pub fn add(&mut self, other: &Self) {
        if other.max > self.max {
            (self.max, self.peak_at) = (other.max, other.peak_at);
        }
        if other.span.until >= self.span.until {
            (self.last, self.is_last_a_mean) = (other.last, other.is_last_a_mean);
        }
        self.min = self.min.min(other.min);
        self.span = Span { since: self.span.since.min(other.span.since), until: self.span.until.max(other.span.until) };
        self.measured_ms = self.measured_ms.saturating_add(other.measured_ms);
        self.shortest_ms = self.shortest_ms.min(other.shortest_ms);
        self.sum += other.sum;
    }

    /// Returns the mean, weighted by time.
    pub fn mean(&self) -> f64 {
        self.sum / self.measured_ms as f64
    }
}

#[derive(Clone, Debug)]
pub struct Series {
    pub metric: String,
    pub subject: Subject,
    pub whole: Stats,
    /// The points are in order of time. A part of the window with no measurement has no point.
    pub points: Vec<Stats>,
}

pub struct Request<'a> {
    pub window: Span,
    /// The window is cut into this many equal parts.
    pub points: usize,
    pub with_top: bool,
    /// Decides whether a series is included, given its metric and the name of its subject.
    pub filter: &'a dyn Fn(&str, &str) -> bool,
}

/// Collects the points of each series while the frames are read.
struct SeriesBuilder<'a> {
    request: &'a Request<'a>,
    slots: HashMap<(String, Subject), usize>,
    /// The points of each series, each with the index of its part of the window.
    points: Vec<Vec<(i64, Stats)>>,
}

impl SeriesBuilder<'_> {
    fn slot(&mut self, metric: &str, subject: &Subject) -> Option<usize> {
        if !(self.request.filter)(metric, &subject.name) {
            return None;
        }
        let slot = *self.slots.entry((metric.to_owned(), subject.clone())).or_insert(self.points.len());
        self.points.resize_with(self.slots.len(), Vec::new);
        Some(slot)
    }

    fn part(&self, frame: Span) -> i64 {
        let Request { window, points, .. } = *self.request;
        let middle = i128::from(frame.since.midpoint(frame.until)) - i128::from(window.since);
        (middle * points as i128 / i128::from(window.length().max(1))).clamp(0, points.saturating_sub(1) as i128) as i64
    }

    fn add(&mut self, slot: usize, part: i64, stats: Stats) {
        let points = &mut self.points[slot];
        match points.last_mut() {
            Some((last, point)) if *last == part => point.add(&stats),
            // Frames arrive out of order only after the clock has stepped back.
            _ => match points.binary_search_by_key(&part, |(part, _)| *part) {
                Ok(index) => points[index].1.add(&stats),
                Err(index) => points.insert(index, (part, stats)),
            },
        }
    }

    fn finish(mut self) -> Vec<Series> {
        let series = |((metric, subject), slot): (_, usize)| {
            let points: Vec<Stats> =
                std::mem::take(&mut self.points[slot]).into_iter().map(|(_, point)| point).collect();
            let (mut whole, rest) = points.split_first().map(|(first, rest)| (*first, rest))?;
            rest.iter().for_each(|point| whole.add(point));
            Some(Series { metric, subject, whole, points })
        };
        let mut all: Vec<Series> = self.slots.into_iter().filter_map(series).collect();
        all.sort_by(|a, b| {
            (&a.metric, &a.subject.name, a.whole.span.since).cmp(&(&b.metric, &b.subject.name, b.whole.span.since))
        });
        all
    }
}

impl Reader<'_> {
    /// Summaries keep no last value. For each series that ends in one, this takes it from the samples, if they are kept.
    pub fn find_last_values(&self, window: Span, all: &mut [Series]) -> Result<(), StoreError> {
        let end = |series: &Series| series.whole.span.until.min(window.until);
        let ends: BTreeSet<i64> = all.iter().filter(|series| series.whole.is_last_a_mean).map(end).collect();
        for until in ends {
            let is_due = |series: &Series| series.whole.is_last_a_mean && end(series) == until;
            let filter = |metric: &str, subject: &str| {
                all.iter().any(|series| is_due(series) && series.metric == metric && series.subject.name == subject)
            };
            // Asking for two points makes each shorter than a summary, which forces the samples to be read.
            let last_frame = Span { since: until.saturating_sub(SUMMARY_MS * 3 / 2).max(window.since), until };
            for found in self.series(&Request { window: last_frame, points: 2, with_top: true, filter: &filter })? {
                for series in all.iter_mut().filter(|own| own.metric == found.metric && own.subject == found.subject) {
                    if is_due(series) {
                        (series.whole.last, series.whole.is_last_a_mean) =
                            (found.whole.last, found.whole.is_last_a_mean);
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns the series in order of name. A frame that overlaps the window counts in full.
    pub fn series(&self, request: &Request) -> Result<Vec<Series>, StoreError> {
        let mut builder = SeriesBuilder { request, slots: HashMap::new(), points: Vec::new() };
        let mut by_key: HashMap<Key, Option<usize>> = HashMap::new();
        // A frame mostly has its keys in the same positions as the one before, so this cache saves hashing each key.
        let mut by_position: [Vec<(Key, Option<usize>)>; 2] = Default::default();
        let is_coarse = request.window.length() / request.points.max(1) as i64 >= SUMMARY_MS;
        let (columns, lists) = if request.with_top { (", steady, top", 2) } else { (", steady", 1) };

        self.each_frame(request.window, is_coarse, columns, |tier, span, row| {
            let part = builder.part(span);
            for (list, by_position) in by_position.iter_mut().enumerate().take(lists) {
                let mut add = |position: usize, key: Key, stats: &dyn Fn() -> Stats| {
                    if by_position.get(position).is_none_or(|(last, _)| *last != key) {
                        let slot = match by_key.get(&key) {
                            Some(slot) => *slot,
                            None => {
                                let names = self.name(key.0)?.zip(self.name(key.1)?);
                                let slot = names.and_then(|(metric, subject)| builder.slot(&metric.name, &subject));
                                *by_key.entry(key).or_insert(slot)
                            }
                        };
                        by_position.resize(by_position.len().max(position + 1), (key, slot));
                        by_position[position] = (key, slot);
                    }
                    by_position[position].1.into_iter().for_each(|slot| builder.add(slot, part, stats()));
                    Ok::<_, StoreError>(())
                };
                match tier {
                    Tier::Samples => {
                        for (position, (key, value)) in frame::readings(row, 2 + list)?.into_iter().enumerate() {
                            add(position, key, &|| Stats::of(value, span, span.length()))?;
                        }
                    }
                    Tier::Summaries => {
                        for (position, summary) in frame::summaries(row, 2 + list)?.iter().enumerate() {
                            add(position, summary.key, &|| summary.stats(span))?;
                        }
                    }
                }
            }
            Ok(())
        })?;

        for sample in self.unwritten.samples.iter().filter(|sample| sample.span.overlaps(request.window)) {
            let part = builder.part(sample.span);
            for value in [&sample.values.steady, &sample.values.top].into_iter().take(lists).flatten() {
                if let Some(slot) = builder.slot(value.metric, &value.subject) {
                    builder.add(slot, part, Stats::of(value.value, sample.span, sample.span.length()));
                }
            }
        }
        Ok(builder.finish())
    }
}
