//! A snapshot as a list of facts, one to a line. The library's tests use it too.

use std::collections::BTreeSet;
use std::fs;

pub type Facts = BTreeSet<String>;

/// The released facts must all still hold. The others may change freely, but only together with their own file, so
/// that a review sees each new name.
#[track_caller]
pub fn hold(file: &str, current: Facts) {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/integration/contract");
    let read = |path: &str| -> Facts { fs::read_to_string(path).unwrap().lines().map(str::to_owned).collect() };
    let released = read(&format!("{directory}/{file}"));
    let broken = Vec::from_iter(released.difference(&current));
    assert!(broken.is_empty(), "programs rely on these, and they no longer hold: {broken:#?}");

    let (path, new) = (format!("{directory}/unreleased/{file}"), &current - &released);
    if std::env::var_os("RECORD_CONTRACT").is_some() {
        return fs::write(path, new.iter().map(|fact| format!("{fact}\n")).collect::<String>()).unwrap();
    }
    let changed = &new ^ &read(&path);
    assert!(changed.is_empty(), "these have come or gone; if that is meant, run `just contract`: {changed:#?}");
}
