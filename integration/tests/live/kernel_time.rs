//! The kernel's stamps, where they have parted from the other clocks.
//!
//! A time namespace moves the clocks that programs read and leaves the stamps alone, as drift and a suspend do.

use std::process::Command;

use jiff::Timestamp;

use crate::support::*;

const DAY: i64 = 86_400;
const IO_ERROR: &str = "I/O error, dev sdz, sector 8";
const OOM_KILL: &str = "Out of memory: Killed process 812 (java) total-vm:9kB";

/// By how many seconds the monotonic clock is ahead of the stamps, and for how many the host has been suspended.
#[derive(Clone, Copy)]
struct Clocks {
    ahead: i64,
    slept: i64,
}

impl Clocks {
    fn run(self, program: &str) -> Command {
        let mut command = isolated(Command::new("unshare"));
        let offsets = [format!("--monotonic={}", self.ahead), format!("--boottime={}", self.ahead + self.slept)];
        command.arg("--time").args(offsets).arg(program);
        command
    }

    fn dmesg(self, arguments: Value) -> Value {
        call_with(self.run(BINARY), "read_dmesg", arguments)
    }

    /// Its status and its message.
    fn finding(self, module: &str, aspects: &[&str]) -> String {
        let report = call_with(self.run(BINARY), "check_run", json!({"module": module, "limit": 100}));
        let mut findings = report["findings"].as_array().unwrap().iter();
        let finding = findings.find(|finding| aspects.contains(&finding["aspect"].as_str().unwrap())).unwrap();
        format!("{} {}", finding["status"].as_str().unwrap(), finding["message"])
    }

    fn kernel(self) -> String {
        self.finding("kernel", &["io", "messages"])
    }

    fn oom_kills(self) -> String {
        self.finding("memory", &["oom_kills"])
    }
}

/// A host with no journal so far, and with one OOM kill counted.
fn enter_host() {
    scratch();
    sh("mount -t tmpfs none /run; mount -t tmpfs none /var/log
        echo 0123456789abcdef0123456789abcdef >/mnt/id; mount --bind /mnt/id /etc/machine-id
        echo oom_kill 1 >/mnt/vmstat; mount --bind /mnt/vmstat /proc/vmstat");
}

fn start_journald(clocks: Clocks) -> Process {
    // Left to its default, it would switch the machine's auditing on.
    sh("mkdir -p /run/systemd/journald.conf.d; printf '[Journal]\\nAudit=\\n' >/run/systemd/journald.conf.d/test.conf");
    let journald = Process::spawn(&mut clocks.run("/lib/systemd/systemd-journald"));
    wait_until("journald", || sh("journalctl -q -t systemd-journald || true").contains("Journal started"));
    journald
}

/// Returns its stamp once the journal has it.
fn log_to_kernel(mark: &str) -> i64 {
    sh(&format!("echo '<14>{mark}' >/dev/kmsg"));
    let entry = wait_for("the journal's copy", || {
        serde_json::from_str::<Value>(&sh(&format!("journalctl -q -o json --grep '^{mark}$' || true"))).ok()
    });
    entry["_SOURCE_MONOTONIC_TIMESTAMP"].as_str().unwrap().parse().unwrap()
}

/// Faults in the machine's real log would be found by whatever else checks it, so they go in a file that covers it.
fn cover_log(first_sequence: usize, records: &[(i64, &str)]) {
    let line = |(at, (stamp, text)): (usize, &(i64, &str))| format!("3,{},{stamp},-;{text}\n", first_sequence + at);
    std::fs::write("/mnt/kmsg", records.iter().enumerate().map(line).collect::<String>()).unwrap();
    sh("mountpoint -q /dev/kmsg || mount --bind /mnt/kmsg /dev/kmsg");
}

fn stamp_now() -> i64 {
    rustix::time::clock_gettime(rustix::time::ClockId::MonotonicRaw).tv_sec * 1_000_000
}

#[test]
fn after_months_of_drift_a_new_message_is_in_the_window() {
    enter_host();
    let drifted = Clocks { ahead: 100 * DAY, slept: 0 };
    let _journald = start_journald(drifted);
    let marks = [random_name(), random_name()].map(|name| format!("fleetmind test {name}"));
    let written = Timestamp::now();
    let [first, second] = marks.each_ref().map(|mark| log_to_kernel(mark));
    let result = drifted.dmesg(json!({"match": marks[0], "since": "10m"}));
    let time: Timestamp = result["rows"][0]["time"].as_str().unwrap().parse().unwrap();
    assert!((written.as_second() - 2..=Timestamp::now().as_second()).contains(&time.as_second()), "{result}");

    cover_log(0, &[(first, IO_ERROR), (second, OOM_KILL)]);
    for finding in [drifted.kernel(), drifted.oom_kills()] {
        assert!(finding.starts_with("BAD") && !finding.contains("or earlier"), "{finding}");
    }
    assert_fields(&drifted.dmesg(json!({})), json!({"times_approximate": null}));

    // The buffer has lost the first, which the journal has kept.
    cover_log(500, &[(second, "all that is left")]);
    let kept = drifted.dmesg(json!({"match": marks[0], "since": "10m"}));
    assert_eq!(column(&kept, "message"), json!([marks[0]]));

    sh("mount -t tmpfs none /run/log");
    assert_fields(&drifted.dmesg(json!({})), json!({"times_approximate": true}));
}

#[test]
fn a_message_from_before_a_suspend_is_out_of_the_window_or_is_said_to_be_in_doubt() {
    enter_host();
    let (resumed, now) = (Clocks { ahead: 0, slept: DAY }, stamp_now());
    let [sleep, wake] = [(now - 3000, "PM: suspend entry (deep)"), (now - 2000, "PM: suspend exit")];
    let faults = |stamp| [(stamp, IO_ERROR), (stamp, OOM_KILL)];
    cover_log(0, &[&faults(now - 4000)[..], &[sleep, wake]].concat());
    for finding in [resumed.kernel(), resumed.oom_kills()] {
        assert!(finding.starts_with("OK"), "{finding}");
    }
    let result = resumed.dmesg(json!({"match": "sdz", "until": "23h"}));
    let time: Timestamp = result["rows"][0]["time"].as_str().unwrap().parse().unwrap();
    assert_near(&json!(Timestamp::now().as_second() - time.as_second()), DAY as f64, 120.0);

    // With no journal, nothing tells how much of the sleep came after these.
    cover_log(0, &[&[sleep, wake], &faults(now - 1000)[..]].concat());
    for finding in [resumed.kernel(), resumed.oom_kills()] {
        assert!(finding.starts_with("BAD") && finding.contains("or earlier"), "{finding}");
    }
    assert_fields(&resumed.dmesg(json!({"match": "sdz", "until": "2h"})), json!({"times_approximate": true}));
}

#[test]
fn a_window_that_is_partly_overwritten_is_not_ok() {
    enter_host();
    let clocks = Clocks { ahead: 0, slept: 0 };
    cover_log(500, &[(stamp_now(), "all that is left")]);
    assert!(clocks.kernel().starts_with("ERROR") && clocks.kernel().contains("overwritten"), "{}", clocks.kernel());
    assert_contains(clocks.oom_kills(), "WARN \"1 killed since boot");
}

#[test]
fn a_kill_that_cannot_be_dated_is_recorded_for_when_it_was_noticed() {
    enter_host();
    cover_log(0, &[(stamp_now(), OOM_KILL)]);
    let mut command = Clocks { ahead: 100 * DAY, slept: 0 }.run(BINARY);
    let daemon =
        Daemon::spawn(command.env("FLEETMIND_TOKEN", TOKEN).args(["--history-interval-seconds", "1", "--port", "0"]));
    let kills = || daemon.call("list_changes", json!({"where": ["kind = oom_kill"], "fields": ["*"]}));
    wait_until("the first survey", || kills().get("covered").is_some());
    sh("echo oom_kill 2 | dd of=/mnt/vmstat conv=notrunc status=none");
    let kill = wait_for("the kill", || rows(&kills()).first().cloned());
    assert!(kill["subject"] == "java" && kill["not_before"].is_string(), "{kill}");
}
