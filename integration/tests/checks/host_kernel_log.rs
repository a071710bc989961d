//! What the `kernel` module makes of the log as a whole, and how a daemon follows it.

use super::host_files::{healthy, on};
use super::*;

/// Each message comes with its seconds since a boot that was two hours ago.
fn logged(messages: &[(u64, &str)]) -> Tree {
    let line =
        |(at, (seconds, text)): (usize, &(u64, &str))| format!("3,{at},{},-;{text}\n", seconds * 1_000_000 + at as u64);
    healthy().file("dev/kmsg", messages.iter().enumerate().map(line).collect::<String>())
}

#[test]
fn a_failed_read_of_an_empty_device_is_no_fault() {
    let read = |device: &str| format!("I/O error, dev {device}, sector 0 op 0x0:(READ) flags 0x80700");
    let [unused, used, reader, failed] = ["loop7", "loop8", "sdb", "sdc"].map(read);
    let write = "I/O error, dev loop9, sector 8 op 0x1:(WRITE) flags 0x0";
    let tree = logged(&[&*unused, &used, &reader, &failed, write].map(|message| (7000, message))).files(
        "sys/block",
        "loop7/size=0|loop8/size=8|loop9/size=0|sdb/size=0|sdb/removable=1|sdc/size=0|sdc/removable=0",
    );
    on(&tree, "kernel").assert_faults(&["BAD loop8 io", "BAD loop9 io", "BAD sdc io"]);
}

#[test]
fn a_thin_pool_is_bad_until_it_takes_writes_or_is_gone() {
    let mode = |mode| format!("device-mapper: thin: 252:4: switching pool to {mode} mode");
    let (full, writing) = (mode("out-of-data-space (error IO)"), mode("write"));
    let with_pool = |messages: &[(u64, &str)]| logged(messages).dir("sys/dev/block/252:4");
    on(&logged(&[(7000, &full)]), "kernel").assert_faults(&["BAD 252:4 thin_pool"]);
    let long_ago = with_pool(&[(50, &writing), (60, &full)]).file("run/udev/data/b252:4", "I:9000000\n");
    let report = on(&long_ago, "kernel");
    report.assert_faults(&["BAD 252:4 thin_pool"]).assert_leads_to(
        "252:4",
        "thin_pool",
        long_ago.under(fleetmind()),
        "out-of-data",
    );
    on(&long_ago.file("run/udev/data/b252:4", "I:90000000\n"), "kernel").assert_faults(&[]);
    on(&logged(&[(60, &full)]), "kernel").assert_faults(&[]);
    on(&with_pool(&[(60, &full), (7000, &writing)]), "kernel").assert_faults(&[]);
}

#[test]
fn what_has_recovered_or_was_retried_a_few_times_is_ok() {
    let [silent, back] = ["nfs: server files not responding, still trying", "nfs: server files OK"];
    on(&logged(&[(7000, silent), (7001, back)]), "kernel").assert_faults(&[]);
    on(&logged(&[(7000, back), (7001, silent)]), "kernel").assert_faults(&["WARN files file_server"]);
    let retried = "nvme nvme0: I/O tag 3 (1003) QID 4 timeout, completion polled";
    let times = |count: u64| logged(&Vec::from_iter((0..count).map(|at| (6000 + at * 40, retried))));
    on(&times(9), "kernel").assert_faults(&[]);
    assert_eq!(on(&times(10), "kernel").assert_faults(&["WARN nvme0 io"]).finding("nvme0", "io")["value"], 10);
}

#[test]
fn a_container_that_may_not_read_the_log_is_not_in_error() {
    let tree = healthy().mode("dev/kmsg", 0o600).file("run/systemd/container", "lxc");
    let report = Report::of(tree.under(unprivileged()), "kernel");
    assert_eq!(report.0["worst"], "OK");
    assert_unavailable(&report.0, "the kernel log", "container");
}

fn run_now(daemon: &Daemon) -> Report {
    Report(daemon.call("check_run", json!({"module": "kernel", "limit": 1000, "max_age_seconds": 0})))
}

#[test]
fn a_daemon_reads_each_message_of_the_real_log_once() {
    let config = Config::only("", "kernel: {}");
    let daemon = config.daemon();
    run_now(&daemon);
    // The recovery at the end leaves no fault in the machine's log.
    let server = random_name();
    let log = |state: &str| sh(&format!("echo '<5>nfs: server {server} {state}' >/dev/kmsg"));
    let count = || {
        let report = run_now(&daemon);
        report.findings().iter().find(|finding| finding["target"] == server).map(|finding| finding["value"].clone())
    };
    let mut counts = Vec::new();
    for state in ["not responding, still trying", "is slow", "not responding, timed out", "OK"] {
        log(state);
        counts.push(count());
    }
    assert_eq!(json!(counts), json!([1, 1, 2, null]));
    let places = sh(&format!("ls -l /proc/{}/fd | grep -c /dev/kmsg", daemon.process.pid()));
    assert_eq!(places, "1", "the daemon keeps its place in the log");
}

#[test]
fn a_daemon_remembers_a_fault_that_the_buffer_has_lost_until_the_window_ends() {
    scratch();
    sh("mount -t tmpfs none /run; mount -t tmpfs none /var/log; touch /mnt/kmsg; mount --bind /mnt/kmsg /dev/kmsg");
    let record = |sequence: u32, text: &str| {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        format!("3,{sequence},{},-;{text}\n", now.tv_sec * 1_000_000 + now.tv_nsec / 1000)
    };
    let buffer = |records: &[&str]| std::fs::write("/mnt/kmsg", records.concat()).unwrap();
    let (fault, chatter) = (record(0, "I/O error, dev sdz, sector 8"), record(1, "eth0: link up"));
    buffer(&[&fault, &chatter]);
    let (hour, seconds) = (Config::only("", "kernel: {}"), Config::only("", "kernel: {window_seconds: 3}"));
    let (daemon, forgetful) = (hour.daemon(), seconds.daemon());
    run_now(&daemon).assert_faults(&["BAD sdz io"]);
    run_now(&forgetful);
    buffer(&[&chatter, &record(2, "eth0: link down")]);
    assert_eq!(run_now(&daemon).finding("sdz", "io")["value"], 1);
    eventually(&[], || run_now(&forgetful));

    buffer(&[&record(900, "I/O error, dev sdz, sector 9")]);
    let report = run_now(&daemon);
    assert_eq!(report.finding("sdz", "io")["value"], 2);
    assert_unavailable(&report.0, "older entries", "overwritten");
}

#[test]
fn a_daemon_drops_an_oom_kill_that_it_cannot_date_after_a_quiet_window() {
    let tree = healthy().file("proc/vmstat", "oom_kill 2\n").file("dev/kmsg", "6,900,9000000000,-;all that is left\n");
    let config = Config::only("", "memory: {oom_window_seconds: 2}");
    let daemon = Daemon::spawn(tree.under(config.command()).env("FLEETMIND_TOKEN", TOKEN).args(["--port", "0"]));
    let memory = || Report(daemon.call("check_run", json!({"module": "memory", "max_age_seconds": 0})));
    eventually(&[], memory);
    let _tree = tree.file("proc/vmstat", "oom_kill 3\n");
    memory().assert_faults(&["WARN host oom_kills"]);
}
