//! Series over a stretch of time: those that were named, or else those that departed most.

use std::collections::HashMap;

use fleetmind_actors::history::{Reader, Request, Series, Span, Stats, StoreError};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::{DEFAULT_POINTS, Figure, Output, changes_in, gaps, sample_end};
use crate::answer::{Gap, Suggestion, budget};
use crate::history::departure::{self, Departure, Ranking};
use crate::history::metric::Selector;
use crate::history::to_the_second;
use crate::host::{Host, rounded};
use crate::text::suggest;

const RANKED: usize = 10;
/// One metric may take only this many places, so that a dozen compilers cannot hide a leak.
const RANKED_OF_ONE_METRIC: usize = 3;
const MIN_POINTS: usize = 12;
/// The room that is kept for everything but the series.
const ENVELOPE_BYTES: usize = 2600;

pub struct Question {
    pub selectors: Vec<Selector>,
    pub window: Span,
    pub points: Option<usize>,
    pub limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Row {
    metric: String,
    /// A device, a mount point, a control group, or a process as name[pid].
    subject: Option<String>,
    min: Figure,
    mean: Figure,
    max: Figure,
    #[schemars(with = "String")]
    peak_at: Timestamp,
    /// The last value that was measured.
    last: Figure,
    /// True if that is over a day old, and only the mean of its quarter of an hour is kept.
    last_is_mean: Option<bool>,
    // The schema does not require the next three, since a result from a node of the first release lacks them.
    /// From its first measurement to its last.
    #[schemars(with = "Option<String>")]
    since: Timestamp,
    #[schemars(with = "Option<String>")]
    until: Timestamp,
    /// The share of the window in which it was measured.
    #[schemars(with = "Option<f64>")]
    covered_percent: Figure,
    /// Its value in the time before, or if that was not recorded, its own start or median.
    usual: Option<Figure>,
    /// Its distance from usual, divided by its normal variation.
    score: Option<Figure>,
    /// Each is [seconds after since, mean, max]. Where nothing was measured there is none.
    #[schemars(with = "Option<Vec<Vec<f64>>>")]
    points: Option<Vec<[Figure; 3]>>,
}

impl Row {
    fn of(series: &Series, asked: Span) -> Self {
        let Series { metric, subject, whole, points } = series;
        let shortest = points.iter().map(|point| point.shortest_ms).min().unwrap_or(0);
        Self {
            metric: metric.clone(),
            subject: Some(subject.name.clone()).filter(|name| !name.is_empty()),
            min: Figure(whole.min),
            mean: Figure(whole.mean()),
            max: Figure(whole.max),
            peak_at: sample_end(whole.peak_at, shortest),
            last: Figure(whole.last),
            last_is_mean: whole.is_last_a_mean.then_some(true),
            since: to_the_second(whole.span.since),
            until: to_the_second(whole.span.until),
            covered_percent: share(whole.measured_ms, asked),
            usual: None,
            score: None,
            points: None,
        }
    }

    fn at_peak(&self) -> Suggestion {
        Suggestion::new("read_history", json!({"at": self.peak_at}), format!("what ran at the peak of {}", self.metric))
    }

    fn selector(&self) -> String {
        self.subject.as_ref().map_or_else(|| self.metric.clone(), |subject| format!("{}:{subject}", self.metric))
    }
}

/// A sample that reaches into the window counts in full, so the parts can come to more than the whole.
fn share(milliseconds: i64, window: Span) -> Figure {
    Figure((milliseconds as f64 * 100.0 / window.length() as f64).min(100.0))
}

pub fn answer(host: &Host, reader: &Reader, question: &Question) -> Result<Output, StoreError> {
    let covered = reader.coverage(question.window)?;
    let gaps = gaps::list(host, reader, question.window, &covered)?;
    let Some((first, last)) = covered.first().zip(covered.last()) else {
        let fix = "widen since and until, or wait for the next sample";
        host.note(match reader.last_span()? {
            Some(last) => {
                let gap = Gap::absent("every series", "nothing was recorded then", fix).in_general("every series");
                Gap { why: format!("{}; the newest sample is of {}", gap.why, to_the_second(last.until)), ..gap }
            }
            None => Gap::absent("every series", "nothing has been recorded yet", fix),
        });
        return Ok(Output { covered_percent: Some(Figure(0.0)), gaps, ..Output::default() });
    };
    // The window is narrowed to the recorded time, so that a short history fills all the points and not just the last
    // few.
    let window = Span { since: first.since.max(question.window.since), until: last.until.min(question.window.until) };
    let found = if question.selectors.is_empty() {
        ranked(reader, question, window)
    } else {
        named(host, reader, question, window)
    };
    let recorded = covered.iter().map(|span| span.until.min(window.until) - span.since.max(window.since)).sum();
    Ok(Output {
        covered_percent: Some(share(recorded, question.window)),
        since: Some(to_the_second(window.since)),
        until: Some(to_the_second(window.until)),
        gaps,
        ..found?
    })
}

fn named(host: &Host, reader: &Reader, question: &Question, window: Span) -> Result<Output, StoreError> {
    let Question { selectors, limit, .. } = question;
    let place = |metric: &str, subject: &str| selectors.iter().position(|selector| selector.fits(metric, subject));
    let points = question.points.unwrap_or(DEFAULT_POINTS);
    let with_top = selectors.iter().any(Selector::needs_top);
    let mut all = reader.series(&Request {
        window,
        points,
        with_top,
        filter: &|metric, subject| place(metric, subject).is_some(),
    })?;
    reader.find_last_values(window, &mut all)?;
    let is_unmet = |selector: &&Selector| !all.iter().any(|series| selector.fits(&series.metric, &series.subject.name));
    let unmet: Vec<_> = selectors.iter().filter(is_unmet).map(|selector| suggest::excerpt(&selector.text)).collect();
    if !unmet.is_empty() {
        let what =
            if all.is_empty() { "those metrics".to_owned() } else { format!("the metrics {}", unmet.join(", ")) };
        let why = "this host lacks them, the recorder may not read them, or that subject was not recorded then";
        host.note(Gap::absent(what, why, "leave out the subject, or name a whole family"));
    }
    // The series take turns: first the highest of each metric in the order asked for, then the second highest. So a cut
    // drops each metric's lowest.
    all.sort_by(|a, b| a.metric.cmp(&b.metric).then(b.whole.max.total_cmp(&a.whole.max)));
    let by_metric = all.chunk_by(|a, b| a.metric == b.metric);
    let mut ranks: Vec<(usize, &Series)> = by_metric.flat_map(|of_metric| of_metric.iter().enumerate()).collect();
    ranks.sort_by_cached_key(|(rank, series)| (*rank, place(&series.metric, &series.subject.name)));
    ranks.truncate(limit.unwrap_or(usize::MAX));

    let origin = to_the_second(window.since).as_millisecond();
    let room = budget::allowance(limit.is_some()) - ENVELOPE_BYTES;
    // Several series get fewer points each before any is left out.
    let most_merged = if question.points.is_some() { 1 } else { DEFAULT_POINTS / MIN_POINTS };
    let (mut rows, mut merged) = (Vec::new(), 0);
    while rows.len() < ranks.len() && merged < most_merged {
        merged += 1;
        let step = window.length() / points as i64 * merged as i64;
        let mut bytes = 0;
        let all_rows = ranks.iter().map(|(_, series)| Row {
            points: Some(thinned(series, merged, step, origin)),
            ..Row::of(series, question.window)
        });
        rows = Vec::from_iter(all_rows.take_while(|row| {
            bytes += budget::json_bytes(row);
            bytes <= room
        }));
    }
    let next = rows.first().map(|first| vec![first.at_peak(), changes_in(window)]);
    rows.sort_by_cached_key(|row| (place(&row.metric, row.subject.as_deref().unwrap_or("")), row.metric.clone()));
    let is_cut = rows.len() < all.len();
    if is_cut && limit.is_none() {
        host.note(
            Gap::for_size(
                format!("{} more series", all.len() - rows.len()),
                "name fewer metrics or a subject, or pass limit",
            )
            .in_general("more series"),
        );
    }
    let sample = all.iter().flat_map(|series| series.points.first()).map(|point| point.shortest_ms).min().unwrap_or(0);
    let step_ms = (window.length() / points as i64 * merged.max(1) as i64).max(sample);
    Ok(Output {
        step_seconds: Some(rounded(step_ms as f64 / 1000.0, if step_ms < 5000 { 2 } else { 0 })),
        matched: Some(all.len()),
        truncated: Some(is_cut),
        series: Some(rows),
        next,
        ..Output::default()
    })
}

/// Returns the series' points, joining up to `merged` neighbours that lie within `step` into one.
fn thinned(series: &Series, merged: usize, step: i64, origin: i64) -> Vec<[Figure; 3]> {
    let mut points: Vec<(usize, Stats)> = Vec::new();
    for point in &series.points {
        match points.last_mut() {
            Some((count, last)) if *count < merged && point.span.since - last.span.since < step => {
                *count += 1;
                last.add(point);
            }
            _ => points.push((1, *point)),
        }
    }
    let figures = |(_, point): &(usize, Stats)| {
        let seconds = (point.span.since.midpoint(point.span.until) - origin).max(0) as f64 / 1000.0;
        [seconds, point.mean(), point.max].map(Figure)
    };
    points.iter().map(figures).collect()
}

fn ranked(reader: &Reader, question: &Question, window: Span) -> Result<Output, StoreError> {
    let Ranking { compared, departed: mut departures } = departure::ranked(reader, window, question.window.length())?;
    let count = departures.len();
    if question.limit.is_none() {
        let mut taken = HashMap::new();
        departures.retain(|(series, _)| {
            let of_metric = taken.entry(series.metric.clone()).or_insert(0);
            *of_metric += 1;
            *of_metric <= RANKED_OF_ONE_METRIC
        });
    }
    departures.truncate(question.limit.unwrap_or(RANKED).min(budget::ROWS_WITHOUT_LIMIT));
    let (mut all, found): (Vec<Series>, Vec<Departure>) = departures.into_iter().unzip();
    reader.find_last_values(window, &mut all)?;

    let row = |(series, found): (&Series, &Departure)| Row {
        usual: found.usual.map(Figure),
        score: Some(Figure(found.score)),
        ..Row::of(series, question.window)
    };
    let rows: Vec<Row> = all.iter().zip(&found).map(row).collect();
    let mut next: Vec<Suggestion> = Vec::new();
    for (row, _) in rows.iter().zip(&found).filter(|(_, found)| found.is_rise) {
        let call = match row.subject.as_ref().filter(|_| row.metric.starts_with("filesystem_")) {
            Some(path) => Suggestion::new("disk_usage", json!({"path": path}), "what fills it"),
            None => row.at_peak(),
        };
        if next.len() < 3 && next.iter().all(|earlier| earlier.call != call.call) {
            next.push(call);
        }
    }
    if !rows.is_empty() {
        let metrics: Vec<String> = rows.iter().take(3).map(Row::selector).collect();
        let (since, until) = (to_the_second(window.since), to_the_second(window.until + 1000));
        let arguments = json!({"metrics": metrics, "since": since, "until": until});
        next.push(Suggestion::new("read_history", arguments, "the course of those that departed most"));
    }
    next.push(changes_in(window));
    Ok(Output {
        matched: Some(count),
        total: Some(compared),
        truncated: Some(rows.len() < count),
        series: Some(rows),
        next: Some(next),
        ..Output::default()
    })
}
