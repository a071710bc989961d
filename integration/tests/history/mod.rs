//! The flight recorder, with its interval cut to a fraction of a second.

mod changes;
mod files;
mod identity;
mod people;
mod series;
mod store;
mod units;

use std::path::PathBuf;
use std::process::Command;

use jiff::Timestamp;
use rustix::process::Signal;

use crate::support::*;

const QUICKLY: &str = "--history-interval-seconds=0.05";

/// A host with 8 GiB of memory, and a place for a daemon's state.
fn host() -> Tree {
    Tree::new()
        .file("proc/loadavg", "0.50 0.40 0.30 1/120 99\n")
        .file("proc/meminfo", "MemTotal: 8388608 kB\nMemFree: 1024 kB\nMemAvailable: 6291456 kB\n")
        .file("proc/uptime", "5000.00 9000.00\n")
        .files("proc/sys/kernel", "osrelease=6.1.0-1|random/boot_id=first")
        .dir("state")
}

/// The binary on that host, with that state.
fn on(tree: &Tree) -> Command {
    let mut command = tree.under(fleetmind());
    command.env("FLEETMIND_STATE_DIR", tree.path("state")).env("FLEETMIND_TOKEN", TOKEN).env("FLEETMIND_PORT", "0");
    command
}

fn recording(tree: &Tree) -> Daemon {
    // The checks' findings are changes too, and would come and go with the staged files.
    let daemon = Daemon::spawn(on(tree).args([QUICKLY, &tree.unscheduled()]));
    wait_for_samples(&daemon, 1);
    daemon
}

/// The binary on that host, with a wall clock that is off by the seconds in the file `offset`.
fn with_false_clock(tree: &Tree) -> Command {
    let library = sh(
        "dpkg -L libfaketime | grep libfaketimeMT.so.1 || { echo 'scripts/setup installs libfaketime' >&2; exit 1; }",
    );
    // The library leaves files there.
    sh("mount -t tmpfs shm /dev/shm");
    let mut command = on(tree);
    command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", tree.path("offset"));
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1").arg(QUICKLY);
    command
}

fn stop(mut daemon: Daemon) {
    daemon.process.signal(Signal::TERM);
    assert!(daemon.process.exit_status().success());
}

/// A reader never sees the file half written.
fn replace(tree: &Tree, path: &str, content: &str) {
    std::fs::write(tree.path("new"), content).unwrap();
    std::fs::rename(tree.path("new"), tree.path(path)).unwrap();
}

fn store_files(tree: &Tree) -> Vec<PathBuf> {
    let files = std::fs::read_dir(tree.path("state/nodes/0")).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        files.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("history")).collect();
    files.sort();
    files
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap_or_else(|| panic!("{value} is no time")).parse().unwrap()
}

fn list<'v>(result: &'v Value, name: &str) -> &'v [Value] {
    result[name].as_array().map_or(&[], Vec::as_slice)
}

/// Waits until that many have been taken from now on.
#[track_caller]
fn wait_for_samples(daemon: &Daemon, count: usize) {
    let query = json!({"metrics": "load1", "since": Timestamp::now(), "until": "in 1 hour", "points": 360});
    wait_until("samples", || list(&daemon.call("read_history", query.clone())["series"][0], "points").len() >= count);
}

/// The row of `list_changes`.
#[track_caller]
fn wait_for_change(daemon: &Daemon, kind: &str, subject: &str, after: Option<&str>) -> Value {
    let fits = |row: &&Value| {
        let is_after =
            after.map_or(row["after"].is_null(), |text| row["after"].as_str().is_some_and(|own| own.contains(text)));
        row["kind"] == kind && row["subject"] == subject && is_after
    };
    wait_for(&format!("a change of {kind} {subject} to {after:?}"), || {
        rows(&daemon.call("list_changes", all_fields())).iter().find(fits).cloned()
    })
}

/// The first survey reads everything, and nothing is a change until it has. This waits for a later one.
fn wait_for_baseline(daemon: &Daemon) {
    wait_until("a survey", || {
        let _listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        wait_for_samples(daemon, 2);
        daemon.call("list_changes", json!({"where": "kind = listener"}))["matched"] != 0
    });
}
