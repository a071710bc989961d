use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rusqlite::Connection;
use tempfile::TempDir;

use super::*;

pub(super) const START: i64 = 1_800_000_000_000;
pub(super) const MINUTE: i64 = 60_000;
pub(super) const DAY: i64 = 1440 * MINUTE;
pub(super) const ALL_TIME: Span = Span { since: 0, until: 2 * START };

pub(super) struct Fixture {
    pub directory: TempDir,
    pub store: Store,
    pub backlog: Backlog,
}

pub(super) fn value(metric: &'static str, name: &str, value: f32) -> Value {
    Value { metric, subject: Arc::new(Subject { name: name.to_owned(), details: format!("about {name}") }), value }
}

/// Makes the sample at `index` in a series of samples that are each `length` long.
pub(super) fn sample(index: i64, length: i64, load: f32, top: Vec<Value>) -> Sample {
    let span = Span { since: START + index * length, until: START + (index + 1) * length };
    Sample { span, values: Values { steady: vec![value("load", "", load)], top } }
}

pub(super) fn change(kind: &str, time: i64) -> Change {
    Change { time, kind: kind.to_owned(), subject: format!("'; -- {time}"), ..Change::default() }
}

impl Fixture {
    pub fn new(max_bytes: u64) -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            store: Store::new(directory.path().join("history.db"), max_bytes),
            directory,
            backlog: Backlog::default(),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join("history.db")
    }

    pub fn reader(&self) -> Result<Reader<'static>, StoreError> {
        Reader::open(Some(&self.path()), Some(&self.backlog), &|step| {
            step();
            true
        })
    }

    pub fn series(&self, window: Span, points: usize, metric: &str) -> Vec<Series> {
        let request = Request { window, points, with_top: true, filter: &|name, _| name == metric };
        self.reader().unwrap().series(&request).unwrap()
    }

    pub fn write(&mut self, sample: Sample) -> Option<StoreError> {
        self.backlog.add_sample(sample);
        self.store.flush(&self.backlog);
        self.backlog.write_error()
    }

    pub fn count(&self, table: &str) -> i64 {
        let count = format!("SELECT count(*) FROM {table}");
        Connection::open(self.path()).unwrap().query_row(&count, [], |row| row.get(0)).unwrap()
    }
}

#[test]
fn a_day_is_kept_in_full_and_thirty_with_their_peaks() {
    let (mut fixture, length) = (Fixture::new(64 << 20), 5 * MINUTE);
    let (count, spike) = (33 * DAY / length, 10 * DAY / length + 1);
    let job = |index: i64| vec![value("cpu", &format!("job {}", index * length / DAY), 1.0)];
    let samples = (0..count).map(|index| sample(index, length, if index == spike { 90.0 } else { 3.0 }, job(index)));
    for day in samples.collect::<Vec<_>>().chunks((DAY / length) as usize) {
        fixture.store.append(day.to_vec()).unwrap();
    }

    let end = START + count * length;
    let kept = fixture.reader().unwrap().coverage(ALL_TIME).unwrap();
    assert_eq!(kept, [Span { since: end - 30 * DAY, until: end }]);
    let month = &fixture.series(kept[0], 36, "load")[0];
    assert_eq!((month.points.len(), month.whole.min, month.whole.max), (36, 3.0, 90.0));
    assert_eq!((month.whole.peak_at, month.whole.measured_ms), (START + (spike + 1) * length, 30 * DAY));
    let points_in = |since| fixture.series(Span { since, until: since + 60 * MINUTE }, 60, "load")[0].points.len();
    assert_eq!((points_in(end - DAY), points_in(end - 2 * DAY)), (12, 4));
    let jobs = fixture.series(ALL_TIME, 1, "cpu");
    assert_eq!((jobs.len(), jobs[0].subject.details.as_str()), (30, "about job 10"));
    // Besides the 30 jobs, there are the two metrics' names and the empty subject.
    assert_eq!(fixture.count("names"), 30 + 3);
}

#[test]
fn the_last_value_is_a_samples_for_as_long_as_samples_are_kept() {
    let (mut fixture, count) = (Fixture::new(64 << 20), 3 * DAY / MINUTE);
    let job = |index: i64| match index {
        ..100 => vec![value("cpu", "early", index as f32)],
        4000..4100 => vec![value("cpu", "late", index as f32)],
        _ => Vec::new(),
    };
    fixture.store.append((0..count).map(|index| sample(index, MINUTE, index as f32, job(index)))).unwrap();
    let lasts = |window: Span, metric: &str| {
        let mut all = fixture.series(window, 1, metric);
        fixture.reader().unwrap().find_last_values(window, &mut all).unwrap();
        all.iter().map(|series| (series.whole.last, series.whole.is_last_a_mean)).collect::<Vec<_>>()
    };
    assert_eq!(lasts(ALL_TIME, "load"), [((count - 1) as f64, false)]);
    assert_eq!(lasts(Span { since: START, until: START + 4003 * MINUTE }, "load"), [(4002.0, false)]);
    // The samples 90 to 99 are more than a day old, and share a summary.
    assert_eq!(lasts(ALL_TIME, "cpu"), [(94.5, true), (4099.0, false)]);
}

#[test]
fn a_small_store_stays_within_its_size_and_keeps_the_newest() {
    let mut fixture = Fixture::new(1 << 20);
    let crowd =
        |index: i64| (0..30).map(|n| value("cpu", &format!("{:0>100}", index / 5 * 30 + n), n as f32)).collect();
    for batch in 0..40 {
        let samples = (batch * 45..(batch + 1) * 45).map(|index| sample(index, 10_000, 1.0, crowd(index)));
        fixture.store.append(samples).unwrap();
        assert!(fs::metadata(fixture.path()).unwrap().len() <= 1 << 20);
    }
    let kept = fixture.reader().unwrap().coverage(ALL_TIME).unwrap();
    assert_eq!(kept, [Span { since: START, until: START + 1800 * 10_000 }]);
    assert!(fixture.count("samples") < 1800 && !fixture.series(ALL_TIME, 1, "cpu").is_empty());
}

#[test]
fn a_clock_that_leaps_years_ahead_and_back_erases_nothing() {
    let mut fixture = Fixture::new(64 << 20);
    let far = 3650 * DAY / MINUTE;
    fixture.store.append([0, 1, far, far + 1, 1, 2].map(|index| sample(index, MINUTE, 1.0, Vec::new()))).unwrap();
    let stretch = |first, count| Span { since: START + first * MINUTE, until: START + (first + count) * MINUTE };
    assert_eq!(fixture.reader().unwrap().coverage(ALL_TIME).unwrap(), [stretch(0, 3), stretch(far, 2)]);
}

#[test]
fn what_is_both_written_and_still_in_the_backlog_counts_once() {
    let mut fixture = Fixture::new(64 << 20);
    let twin = Backlog::default();
    for backlog in [&fixture.backlog, &twin] {
        backlog.add_sample(sample(0, MINUTE, 1.0, Vec::new()));
        backlog.add_survey(Survey { changes: vec![change("mount", START)], ..Survey::default() });
    }
    fixture.store.flush(&twin);
    fixture.backlog.add_sample(sample(1, MINUTE, 3.0, Vec::new()));
    fixture.backlog.add_survey(Survey { changes: vec![change("mount", START + 1)], ..Survey::default() });
    assert_eq!(fixture.series(ALL_TIME, 1, "load")[0].whole.mean(), 2.0);
    let changes = fixture.reader().unwrap().changes(ALL_TIME, &[]).unwrap();
    assert_eq!(changes, [change("mount", START), change("mount", START + 1)]);
}

#[test]
fn a_flood_of_one_kind_of_change_spares_the_others_and_is_reported() {
    let mut fixture = Fixture::new(1 << 20);
    let changes = [change("reboot", 1)].into_iter().chain((2..=100).map(|time| change("restart", time))).collect();
    fixture.backlog.add_survey(Survey { changes, ..Survey::default() });
    fixture.write(sample(0, MINUTE, 1.0, Vec::new()));
    let reader = fixture.reader().unwrap();
    assert_eq!(reader.changes(ALL_TIME, &["reboot"]).unwrap().len(), 1);
    assert_eq!(reader.changes(ALL_TIME, &["restart"]).unwrap()[0].time, 37);
    assert_eq!(reader.dropped_changes().unwrap(), [("restart".to_owned(), 36)].into());
}

#[test]
fn a_newer_or_foreign_database_is_left_as_it_is() {
    let foreign = "PRAGMA application_id = 7; DROP TABLE names";
    for (change, write_error) in [("PRAGMA user_version = 7", StoreError::Newer(7)), (foreign, StoreError::Foreign)] {
        let mut fixture = Fixture::new(64 << 20);
        fixture.write(sample(0, MINUTE, 1.0, Vec::new()));
        Connection::open(fixture.path()).unwrap().execute_batch(change).unwrap();
        let before = fs::read(fixture.path()).unwrap();
        assert_eq!(fixture.write(sample(1, MINUTE, 1.0, Vec::new())), Some(write_error.clone()));
        assert_eq!(fixture.reader().err(), Some(write_error));
        assert!(fs::read(fixture.path()).unwrap() == before);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(0x5EED), failure_persistence: None, cases: 24, ..Config::default() })]

    /// A load of `None` is a sample that was never taken. The last few samples stay in the backlog.
    #[test]
    fn summaries_say_what_the_samples_do(loads in prop::collection::vec(prop::option::weighted(0.97, 0u16..1000), 1..400), unwritten in 0usize..6) {
        let mut fixture = Fixture::new(64 << 20);
        let taken: Vec<(i64, f32)> = (0..).zip(&loads).filter_map(|(index, load)| Some((index, (*load)?.into()))).collect();
        prop_assume!(!taken.is_empty());
        let mut samples: Vec<Sample> = taken.iter().map(|(index, load)| sample(*index, 10_000, *load, Vec::new())).collect();
        samples.split_off(samples.len().saturating_sub(unwritten)).into_iter().for_each(|sample| fixture.backlog.add_sample(sample));
        fixture.store.append(samples).unwrap();

        let max = taken.iter().map(|(_, load)| *load).fold(0.0, f32::max);
        let peak = taken.iter().find(|(_, load)| *load == max).unwrap().0;
        let mean = taken.iter().map(|(_, load)| f64::from(*load)).sum::<f64>() / taken.len() as f64;
        for (window, points) in [(ALL_TIME, 1), (Span { since: START, until: START + 4_000_000 }, 40)] {
            let whole = fixture.series(window, points, "load")[0].whole;
            prop_assert_eq!((whole.max, whole.peak_at), (max.into(), START + (peak + 1) * 10_000));
            prop_assert!((whole.mean() - mean).abs() < 0.001);
            prop_assert_eq!(whole.last, f64::from(taken[taken.len() - 1].1));
        }
        let covered = fixture.reader().unwrap().coverage(ALL_TIME).unwrap();
        prop_assert_eq!(covered.iter().map(|span| span.length()).sum::<i64>(), taken.len() as i64 * 10_000);
    }
}
