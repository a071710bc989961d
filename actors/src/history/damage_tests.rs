//! A store with damaged bytes.

use std::fs;

use rusqlite::Connection;

use super::schema::PAGE_BYTES;
use super::tests::*;
use super::*;

const STEP: i64 = 10_000;

/// A store of `count` samples, in which the load is the sample's number, and of one change.
fn sound_store(count: i64) -> Vec<u8> {
    let mut fixture = Fixture::new(64 << 20);
    let jobs = || (0..20).map(|job| value("cpu", &format!("job {job}"), 1.0)).collect();
    (0..count).for_each(|index| fixture.backlog.add_sample(sample(index, STEP, index as f32, jobs())));
    fixture.backlog.add_survey(Survey { changes: vec![change("mount", START)], ..Survey::default() });
    fixture.store.flush(&fixture.backlog);
    fs::read(fixture.path()).unwrap()
}

fn with_file(bytes: &[u8]) -> Fixture {
    let fixture = Fixture::new(64 << 20);
    fs::write(fixture.path(), bytes).unwrap();
    fixture
}

/// How many of the first `count` samples are read back with their own load.
fn samples_kept(fixture: &Fixture, count: i64) -> i64 {
    let all = fixture.series(Span { since: START, until: START + count * STEP }, count as usize, "load");
    let is_right = |point: &&Stats| point.span.since == START + point.last as i64 * STEP;
    all.iter().flat_map(|series| &series.points).filter(is_right).count() as i64
}

fn files(fixture: &Fixture) -> usize {
    fs::read_dir(fixture.directory.path()).unwrap().count()
}

#[test]
fn a_damaged_sample_is_passed_over_by_readers_and_by_summaries() {
    let sound = sound_store(20);
    for damage in
        ["steady = x'09ff'", "steady = 'text'", "steady = x'017f7f0000803f'", "steady = x'00ff'", "since_ms = 1"]
    {
        let mut fixture = with_file(&sound);
        let update = format!("UPDATE samples SET {damage} WHERE odometer = {}", 5 * STEP);
        assert_eq!(Connection::open(fixture.path()).unwrap().execute(&update, []), Ok(1));
        let reader = fixture.reader().unwrap();
        reader.series(&Request { window: ALL_TIME, points: 1, with_top: true, filter: &|_, _| true }).unwrap();
        assert!(reader.has_met_damage(), "{damage}");
        drop(reader);
        // After a gap, the earlier samples are summarised.
        assert_eq!(fixture.write(sample(100, STEP, 0.0, Vec::new())), None);
        assert_eq!((samples_kept(&fixture, 20), files(&fixture)), (19, 1), "{damage}");
        assert_eq!(fixture.series(ALL_TIME, 1, "load")[0].whole.measured_ms, 20 * STEP, "{damage}");
    }
}

#[test]
fn no_byte_of_the_header_or_the_schema_costs_a_row_or_stops_the_writing() {
    let sound = sound_store(20);
    let schema = (PAGE_BYTES - 1500..PAGE_BYTES).step_by(23);
    for at in (0..135).chain(schema) {
        let mut damaged = sound.clone();
        damaged[at] ^= if at < 135 { 0x55 } else { 0x01 };
        let mut fixture = with_file(&damaged);
        assert_eq!(fixture.write(sample(20, STEP, 20.0, Vec::new())), None, "byte {at}");
        assert_eq!((samples_kept(&fixture, 21), fixture.count("changes")), (21, 1), "byte {at}");
    }
}

#[test]
fn a_byte_among_the_samples_costs_at_most_the_rows_beside_it() {
    let (sound, mut random) = (sound_store(30), fastrand::Rng::with_seed(0x5EED));
    // The samples are in the third page, which is filled from its end.
    let (page, used) = (2 * PAGE_BYTES..3 * PAGE_BYTES, 30 * 150);
    for _ in 0..150 {
        let (at, mut damaged) = (page.end - 1 - random.usize(..used), sound.clone());
        damaged[at] ^= 1 << random.u8(..8);
        let mut fixture = with_file(&damaged);
        assert_eq!(fixture.write(sample(30, STEP, 30.0, Vec::new())), None, "byte {at}");
        assert!(samples_kept(&fixture, 31) >= 30, "byte {at}: {} are left", samples_kept(&fixture, 31));
    }
}

#[test]
fn a_ruined_page_costs_only_the_rows_in_it() {
    let sound = sound_store(180);
    // The numbers of a table's pages that hold rows, each with how many it holds. No tree here is more than two deep.
    let leaves = |table: &str| -> Vec<(usize, i64)> {
        let fixture = with_file(&sound);
        let db = Connection::open(fixture.path()).unwrap();
        let root: u32 =
            db.query_row("SELECT rootpage FROM sqlite_schema WHERE name = ?", [table], |row| row.get(0)).unwrap();
        let number = |page: usize, at: usize, bytes: usize| {
            sound[(page - 1) * PAGE_BYTES + at..][..bytes].iter().fold(0, |number, byte| number << 8 | *byte as usize)
        };
        let (root, cells) = (root as usize, |page| number(page, 3, 2));
        let is_leaf = number(root, 0, 1) & 8 != 0;
        let children = (0..cells(root)).map(|cell| number(root, number(root, 12 + 2 * cell, 2), 4));
        let pages = if is_leaf { vec![root] } else { children.chain([number(root, 8, 4)]).collect() };
        pages.into_iter().map(|page| (page, cells(page) as i64)).collect()
    };
    let with_ruined = |page: usize| {
        let mut damaged = sound.clone();
        damaged[(page - 1) * PAGE_BYTES..page * PAGE_BYTES].fill(0xA5);
        let mut fixture = with_file(&damaged);
        assert_eq!(fixture.write(sample(180, STEP, 180.0, Vec::new())), None);
        assert_eq!(files(&fixture), 2);
        fixture
    };
    assert!(leaves("samples").len() > 2);
    for (page, rows) in leaves("samples") {
        assert_eq!(with_ruined(page).count("samples"), 181 - rows, "page {page}");
    }
    assert_eq!(samples_kept(&with_ruined(leaves("samples_by_time")[0].0), 181), 181);
    // Without their names the old values are lost, and must not turn up under a new name.
    assert_eq!(with_ruined(leaves("names")[0].0).series(ALL_TIME, 1, "load")[0].whole.measured_ms, STEP);
}

#[test]
fn an_odometer_that_has_leapt_ahead_erases_nothing_else() {
    let mut fixture = with_file(&sound_store(100));
    let leap = format!("UPDATE samples SET odometer = {} WHERE odometer = {}", 400 * DAY, 100 * STEP);
    assert_eq!(Connection::open(fixture.path()).unwrap().execute(&leap, []), Ok(1));
    fixture.store.append((100..300).map(|index| sample(index, STEP, index as f32, Vec::new()))).unwrap();
    assert_eq!(samples_kept(&fixture, 300), 299);
}
