//! Which files of a directory are generations of one log, and in which order.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use super::clock::shifted;
use crate::host::{Host, ReadError};

const PACKED_ENDINGS: [&str; 8] = [".gz", ".xz", ".zst", ".zstd", ".bz2", ".lz4", ".lzo", ".zip"];
const COPYING_SECONDS: i64 = 60;
const SEPARATORS: [char; 3] = ['.', '-', '_'];

/// Sorts the newest first, within each way of naming.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    Current,
    Numbered(u32),
    /// It has the numbers of a date, and any after it.
    Dated(Reverse<Vec<u64>>),
}

pub fn without_packed_ending(name: &str) -> &str {
    PACKED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

/// The name of the log that a file is a generation of, as `app.log` is for `app.log.2.gz` and `app-2026-01-31.log`.
pub fn log_name(name: &str) -> String {
    parse(name).0
}

fn parse(name: &str) -> (String, Age) {
    let name = without_packed_ending(name);
    if let Some((log, age)) = dated(name) {
        return (log.to_owned(), age);
    }
    let Some((stem, ending)) = name.rsplit_once('.') else { return (name.to_owned(), Age::Current) };
    // The last part of an address, as in Samba's log.10.0.0.1, is no generation's number.
    let is_in_address = stem.rsplit('.').take(3).filter(|part| part.parse::<u8>().is_ok()).count() == 3;
    match (ending.parse::<u32>(), dated(stem)) {
        (Ok(number), _) if ending.len() <= 4 && !is_in_address => (stem.to_owned(), Age::Numbered(number)),
        _ if ending == "old" => (stem.to_owned(), Age::Numbered(u32::MAX)),
        (Err(_), Some((log, age))) => (format!("{log}.{ending}"), age),
        _ => (name.to_owned(), Age::Current),
    }
}

/// Splits a date, with any numbers after it, from the end of a name.
fn dated(name: &str) -> Option<(&str, Age)> {
    let letters = name.trim_end_matches(|c: char| c.is_ascii_digit() || SEPARATORS.contains(&c) || c == 'T');
    let starts = name.match_indices(SEPARATORS).map(|(at, _)| at).filter(|at| *at >= letters.len().max(1));
    starts.into_iter().find_map(|at| {
        let numbers = name[at + 1..].split(|c: char| !c.is_ascii_digit());
        let lengths = Vec::from_iter(numbers.clone().map(str::len));
        let numbers = numbers.map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?;
        let is_date = match lengths[..] {
            [4, 2, ..] | [8 | 12 | 14, ..] => name[at + 1..].starts_with("20"),
            // These are seconds since 1970, or a date with its hour.
            [10, ..] => true,
            _ => false,
        };
        is_date.then(|| (&name[..at], Age::Dated(Reverse(numbers))))
    })
}

/// Lists the log's generations, newest first. The first is `path` itself, whether or not it exists.
pub fn generations(host: &Host, path: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let (mut names, log) = (Vec::new(), path.file_name().unwrap_or_default().to_string_lossy());
    let directory = path.parent().unwrap_or(path);
    let stem = log.split('.').next().unwrap_or_default();
    host.each_name(under_root(directory), |name| {
        let name = str::from_utf8(name).ok().filter(|name| name.starts_with(stem) && log_name(name) == log);
        names.extend(name.map(str::to_owned));
    })?;
    Ok(in_order(host, path, names))
}

/// PostgreSQL and others write to the newest of their dated files. If `path` is that one, this returns its log's name.
pub fn log_written_as(host: &Host, path: &Path) -> Option<PathBuf> {
    let (log, age) = parse(&path.file_name()?.to_string_lossy());
    let log =
        Some(path.with_file_name(log)).filter(|log| matches!(age, Age::Dated(_)) && !host.exists(under_root(log)))?;
    (generations(host, &log).ok()?.get(1)? == path).then_some(log)
}

/// `names` are those of the log's generations.
pub fn in_order(host: &Host, path: &Path, names: Vec<String>) -> Vec<PathBuf> {
    // A file that is being compressed comes before its unfinished copy.
    let mut rotated = Vec::from_iter(names.into_iter().map(|name| (parse(&name).1, path.with_file_name(name))));
    rotated.retain(|(_, file)| file != path);
    rotated.sort();
    // If the way of naming was changed, the generations of one way are all older than those of the other.
    let numbered = rotated.partition_point(|(age, _)| !matches!(age, Age::Dated(_)));
    let modified = |file: &Path| host.modified(under_root(file)).ok();
    // Log4j gives the newest the highest number. Files that were copied together are all about as old.
    let is_later = |low: &Path, high: &Path| {
        modified(low).zip(modified(high)).is_some_and(|(low, high)| high > shifted(low, COPYING_SECONDS))
    };
    if rotated[..numbered].is_sorted_by(|(_, low), (age, high)| *age != Age::Numbered(u32::MAX) && is_later(low, high))
    {
        rotated[..numbered].reverse();
    }
    if let [(_, newest_numbered), ..] = &rotated[..numbered]
        && let Some((_, newest_dated)) = rotated.get(numbered)
        && modified(newest_dated) > modified(newest_numbered)
    {
        rotated.rotate_left(numbered);
    }
    [path.to_owned()].into_iter().chain(rotated.into_iter().map(|(_, file)| file)).collect()
}

/// The path as [`Host`] takes it.
pub fn under_root(path: &Path) -> PathBuf {
    match path.strip_prefix("/").unwrap_or(path) {
        rest if rest.as_os_str().is_empty() => ".".into(),
        rest => rest.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn each_way_of_naming_gives_the_log_and_the_order() {
        for names in [
            "syslog syslog.0 syslog.1 syslog.2.gz syslog.10.xz syslog.old",
            "php8.2-fpm.log php8.2-fpm.log-20260131 php8.2-fpm.log-20260130-1769731200.zst php8.2-fpm.log-20251231.gz",
            "0.log 0.log.20260131-080000 0.log.20260131-070000.gz",
            "app-2.log app-2.2026-01-31.10.log.gz app-2.2026-01-31.9.log app-2-2026-01-30T08-00-00.000.log",
            "pg.log pg-2026-01-31_080000.log pg-2026-01-31_070000.log",
            "log.10.0.0.1 log.10.0.0.1-20260131",
        ] {
            let parsed = Vec::from_iter(names.split(' ').map(parse));
            assert!(parsed.iter().all(|(log, _)| names.split(' ').next() == Some(log)), "{parsed:?}");
            assert!(parsed.is_sorted_by(|newer, older| newer.1 < older.1), "{parsed:?}");
        }
        for name in
            ["worker-1.log", "Xorg.0.log", "postgresql-15-main.log", "app.log.lock", "app-8080.log", "20260131.log"]
        {
            assert_eq!(parse(name), (name.to_owned(), Age::Current));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_generation_belongs_to_its_log(log in "[a-zé]{1,4}([-_][a-z]{1,2})?(\\.log)?", suffix in r"(\.[0-9]{1,3}|-20[0-9]{6})(\.gz)?") {
            prop_assert_eq!(log_name(&format!("{log}{suffix}")), log);
        }
    }
}
