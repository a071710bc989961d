//! The versions of files, the shares of the store, and a store from before either.

use std::fs;

use rusqlite::Connection;

use super::tests::*;
use super::*;

fn version(path: &str, since: i64, text: Option<String>) -> FileVersion {
    FileVersion { path: path.to_owned(), since, details: format!("about {since}"), text }
}

fn add(fixture: &Fixture, versions: impl IntoIterator<Item = FileVersion>) {
    fixture.backlog.add_survey(Survey { versions: versions.into_iter().collect(), ..Survey::default() });
}

fn texts(fixture: &Fixture, path: &str) -> Vec<Option<String>> {
    let reader = fixture.reader().unwrap();
    reader.versions(path).unwrap().iter().map(|head| reader.version_text(head).unwrap()).collect()
}

/// Has a store that the first release wrote.
fn first_release() -> Fixture {
    let fixture = Fixture::new(64 << 20);
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/../integration/contract/state-1/nodes/0/history.db");
    fs::copy(released, fixture.path()).unwrap();
    fixture
}

#[test]
fn a_version_is_read_once_from_the_backlog_or_the_store() {
    let (mut fixture, twin) = (Fixture::new(64 << 20), Backlog::default());
    let first = version("/etc/a", 1, Some("one".into()));
    twin.add_survey(Survey { versions: vec![first.clone()], ..Survey::default() });
    fixture.store.flush(&twin);
    add(&fixture, [first, version("/etc/b", 2, Some("other".into())), version("/etc/a", 3, None)]);
    assert_eq!(texts(&fixture, "/etc/a"), [Some("one".into()), None]);
    assert_eq!(fixture.reader().unwrap().versioned_paths().unwrap().len(), 2);
}

#[test]
fn a_flapping_file_pushes_out_only_its_own_versions() {
    let mut fixture = Fixture::new(2 << 20);
    add(&fixture, (0..20).flat_map(|file| [1, 2].map(|n| version(&format!("/etc/{file}"), n, Some("x".repeat(2000))))));
    for round in 0..30 {
        add(&fixture, (0..20).map(|n| version("/etc/flap", round * 20 + n, Some(format!("{:5000}", round * 20 + n)))));
        assert_eq!(fixture.write(sample(round, 10_000, 1.0, Vec::new())), None);
        assert!(fs::metadata(fixture.path()).unwrap().len() <= 1 << 20);
    }
    assert!((0..20).all(|file| texts(&fixture, &format!("/etc/{file}")).len() == 2));
    let flaps = texts(&fixture, "/etc/flap");
    assert!((10..100).contains(&flaps.len()), "{}", flaps.len());
    assert_eq!(flaps.last().unwrap().as_deref().map(str::trim), Some("599"));
}

#[test]
fn a_flood_of_versions_and_logins_evicts_no_metrics() {
    let samples_kept = |is_flooded: bool| {
        let mut fixture = Fixture::new(4 << 20);
        let crowd = |index: i64| (0..60).map(|n| value("cpu", &format!("{:0>100}", index / 5 * 60 + n), 1.0)).collect();
        for batch in 0..20 {
            if is_flooded {
                add(&fixture, (0..50).map(|n| version(&format!("/etc/{batch}/{n}"), 1, Some("x".repeat(9000)))));
                let changes = (0..500).map(|n| change("login", batch * 500 + n)).collect();
                fixture.backlog.add_survey(Survey { changes, ..Survey::default() });
            }
            for index in batch * 60..(batch + 1) * 60 {
                fixture.backlog.add_sample(sample(index, 10_000, 1.0, crowd(index)));
            }
            fixture.store.flush(&fixture.backlog);
            assert!(fixture.backlog.write_error().is_none() && fs::metadata(fixture.path()).unwrap().len() <= 4 << 20);
        }
        (fixture.count("samples"), fixture.count("summaries"))
    };
    let calm = samples_kept(false);
    assert!(calm.0 < 1200, "the metrics must fill their share");
    assert_eq!(samples_kept(true), calm);
}

#[test]
fn a_subject_that_changes_all_the_time_loses_its_own_changes_first() {
    let mut fixture = Fixture::new(1 << 20);
    let of = |subject: &str, time| Change { subject: subject.to_owned(), by: Some("x".into()), ..change("file", time) };
    let changes = [of("rare", 1)].into_iter().chain((2..=200).map(|time| of("flapping", time))).collect();
    fixture.backlog.add_survey(Survey { changes, ..Survey::default() });
    fixture.write(sample(0, MINUTE, 1.0, Vec::new()));
    let kept = fixture.reader().unwrap().changes(ALL_TIME, &[]).unwrap();
    assert_eq!((kept.len(), &kept[0], &kept[63]), (64, &of("rare", 1), &of("flapping", 200)));
    assert_eq!(fixture.count("change_authors"), 64);
}

#[test]
fn a_version_is_kept_for_thirty_days_after_it_was_replaced() {
    let mut fixture = Fixture::new(64 << 20);
    let text = |text: &str| Some(text.to_owned());
    add(&fixture, ["/etc/still", "/etc/early", "/etc/late", "/etc/gone"].map(|path| version(path, 1, text("old"))));
    for day in 0..34 {
        match day {
            1 => add(&fixture, [version("/etc/early", 2, text("new")), version("/etc/gone", 2, None)]),
            20 => add(&fixture, [version("/etc/late", 2, text("new"))]),
            _ => {}
        }
        (day * 96..(day + 1) * 96)
            .for_each(|index| fixture.backlog.add_sample(sample(index, 15 * MINUTE, 1.0, Vec::new())));
        fixture.store.flush(&fixture.backlog);
    }
    let kept = ["/etc/still", "/etc/early", "/etc/late", "/etc/gone"].map(|path| texts(&fixture, path));
    assert_eq!(kept, [vec![text("old")], vec![text("new")], vec![text("old"), text("new")], vec![]]);
}

#[test]
fn the_first_releases_store_is_read_and_then_extended_in_a_way_that_it_can_still_write() {
    let mut fixture = first_release();
    let (samples, changes) = (fixture.count("samples"), fixture.reader().unwrap().changes(ALL_TIME, &[]).unwrap());
    assert!(samples > 0 && !changes.is_empty() && texts(&fixture, "/etc/a").is_empty());
    let login = Change { by: Some("alice".into()), ..change("login", START) };
    fixture.backlog.add_survey(Survey { changes: vec![login.clone()], ..Survey::default() });
    add(&fixture, [version("/etc/a", 1, Some("one".into()))]);
    assert_eq!(fixture.write(sample(0, MINUTE, 1.0, Vec::new())), None);
    assert_eq!(fixture.reader().unwrap().changes(ALL_TIME, &[]).unwrap(), [changes, vec![login]].concat());
    assert_eq!((fixture.count("samples"), fs::read_dir(fixture.directory.path()).unwrap().count()), (samples + 1, 1));

    let db = Connection::open(fixture.path()).unwrap();
    assert_eq!(db.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(1));
    assert_eq!(db.execute("INSERT INTO changes VALUES (NULL, 1, 1, NULL, 'mount', '/a', NULL, 'b')", []), Ok(1));
}

#[test]
fn the_repair_of_an_extended_store_keeps_its_versions_and_authors() {
    let mut fixture = first_release();
    let login = Change { by: Some("alice".into()), ..change("login", START) };
    fixture.backlog.add_survey(Survey { changes: vec![login.clone()], ..Survey::default() });
    add(&fixture, [version("/etc/a", 1, Some("one".repeat(9000))), version("/etc/a", 2, None)]);
    fixture.write(sample(0, MINUTE, 1.0, Vec::new()));
    let mut damaged = fs::read(fixture.path()).unwrap();
    damaged[..schema::PAGE_BYTES].fill(0xA5);
    fs::write(fixture.path(), damaged).unwrap();
    assert_eq!(fixture.write(sample(1, MINUTE, 1.0, Vec::new())), None);
    assert_eq!(texts(&fixture, "/etc/a"), [Some("one".repeat(9000)), None]);
    assert_eq!(fixture.reader().unwrap().changes(ALL_TIME, &["login"]).unwrap(), [login]);
}
