//! A snapshot as a list of facts, one to a line. The library's tests use it too.

use std::collections::BTreeSet;
use std::fs;

pub type Facts = BTreeSet<String>;

#[track_caller]
pub fn hold(file: &str, current: Facts) {
    let path = format!("{}/integration/contract/{file}", env!("CARGO_MANIFEST_DIR"));
    let promised: Facts = fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
    let broken = Vec::from_iter(promised.difference(&current));
    assert!(broken.is_empty(), "programs rely on these, and they no longer hold: {broken:#?}");
    if std::env::var_os("RECORD_CONTRACT").is_some() {
        return fs::write(path, current.iter().map(|fact| format!("{fact}\n")).collect::<String>()).unwrap();
    }
    let new = Vec::from_iter(current.difference(&promised));
    assert!(new.is_empty(), "once these are right for good, add them with `just contract`: {new:#?}");
}
