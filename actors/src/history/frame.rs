//! A frame is one row of the store. It holds either one sample's values or the summaries of many samples, as a list in
//! postcard's encoding.

use std::collections::{BTreeMap, BTreeSet};

use rusqlite::Row;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::retention::SUMMARY_MS;
use super::{Span, Stats, StoreError};

/// For each metric in `top`, a summary keeps this many subjects with the highest peaks, and as many with the highest
/// totals.
const TOP_KEPT: usize = 6;

/// No frame is longer than this, which bounds a search by time.
pub(super) const LONGEST_FRAME_MS: i64 = 4 * SUMMARY_MS;

/// The ids of the metric and of the subject, in the `names` table.
pub(super) type Key = (u32, u32);

pub(super) type Reading = (Key, f32);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Summary {
    pub key: Key,
    min: f32,
    mean: f32,
    max: f32,
    /// The time from the start of the frame to the end of the sample with the peak.
    peak_ms: u32,
    /// How much of the frame it was measured for.
    measured_ms: u32,
}

/// The span in the row's columns `first` and `first + 1`.
pub(super) fn span(row: &Row, first: usize) -> Result<Span, StoreError> {
    let span = Span { since: row.get(first)?, until: row.get(first + 1)? };
    (0..=LONGEST_FRAME_MS).contains(&span.length()).then_some(span).ok_or(StoreError::DamagedRow)
}

pub(super) fn readings(row: &Row, column: usize) -> Result<Vec<Reading>, StoreError> {
    decode(row, column, |(_, value): &Reading| value.is_finite())
}

pub(super) fn summaries(row: &Row, column: usize) -> Result<Vec<Summary>, StoreError> {
    decode(row, column, |summary: &Summary| {
        [summary.min, summary.mean, summary.max].iter().all(|value| value.is_finite())
    })
}

/// Values that are not numbers are left out, since one would spoil every mean that it is part of.
fn decode<T: DeserializeOwned>(row: &Row, column: usize, is_number: fn(&T) -> bool) -> Result<Vec<T>, StoreError> {
    let blob = row.get_ref(column)?.as_blob().map_err(|_| StoreError::DamagedRow)?;
    let (mut list, rest) = postcard::take_from_bytes::<Vec<T>>(blob)?;
    list.retain(is_number);
    if rest.is_empty() { Ok(list) } else { Err(StoreError::DamagedRow) }
}

impl Summary {
    fn of(key: Key, stats: &Stats, frame: Span) -> Self {
        let (min, mean, max) = (stats.min as f32, stats.mean() as f32, stats.max as f32);
        let peak_ms = stats.peak_at.saturating_sub(frame.since) as u32;
        Self { key, min, mean, max, peak_ms, measured_ms: stats.measured_ms as u32 }
    }

    pub fn stats(&self, frame: Span) -> Stats {
        Stats {
            min: self.min.into(),
            max: self.max.into(),
            peak_at: frame.since.saturating_add(self.peak_ms.into()),
            is_last_a_mean: self.min != self.max,
            ..Stats::of(self.mean, frame, self.measured_ms.into())
        }
    }
}

#[derive(Default)]
pub(super) struct Rollup(BTreeMap<Key, Stats>);

impl Rollup {
    pub fn add(&mut self, span: Span, readings: &[Reading]) {
        for (key, value) in readings {
            let stats = Stats::of(*value, span, span.length());
            self.0.entry(*key).and_modify(|all| all.add(&stats)).or_insert(stats);
        }
    }

    /// Drops the subjects that rank high in no metric. A subject that is kept keeps all its metrics.
    pub fn keep_top_subjects(&mut self) {
        let mut leaders = BTreeSet::new();
        let mut entries: Vec<_> = self.0.iter().collect();
        for of_metric in entries.chunk_by_mut(|(a, _), (b, _)| a.0 == b.0) {
            let measures: [fn(&Stats) -> f64; 2] = [|stats| stats.max, |stats| stats.mean() * stats.measured_ms as f64];
            for measure in measures {
                of_metric.sort_by(|(_, a), (_, b)| measure(b).total_cmp(&measure(a)));
                leaders.extend(of_metric.iter().take(TOP_KEPT).map(|((_, subject), _)| *subject));
            }
        }
        self.0.retain(|(_, subject), _| leaders.contains(subject));
    }

    pub fn summaries(&self, frame: Span) -> Vec<Summary> {
        self.0.iter().map(|(key, stats)| Summary::of(*key, stats, frame)).collect()
    }
}
