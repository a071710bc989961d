//! Host modules on real filesystems, a real systemd and the running kernel.

use super::*;
use crate::stuck::{OPEN_TO_ALL, hang};

/// Of the test's own mounts.
fn disks() -> Report {
    let mut report = Report::of(fleetmind(), "disk");
    report.0["findings"]
        .as_array_mut()
        .unwrap()
        .retain(|finding| finding["target"].as_str().unwrap().starts_with("/mnt"));
    report
}

#[test]
fn a_disk_that_fills_runs_out_of_inodes_or_hangs() {
    let directory = scratch();
    sh("cd /mnt; mkdir 'a b' inodes bound image; mount -t tmpfs -o size=1000k space 'a b'; mount --bind 'a b' bound
        mount -t tmpfs -o nr_inodes=20 inodes inodes; mount -t tmpfs -o size=8k full image; head -c 8k /dev/zero >image/all
        mount -o remount,ro image");
    disks().assert_faults(&[]);
    sh("cd /mnt; head -c 920k /dev/zero >bound/data");
    let report = disks();
    report.assert_faults(&["WARN /mnt/a b space"]).assert_leads_to("/mnt/a b", "space", fleetmind(), "/mnt/a b");
    assert_fields(
        report.finding("/mnt/a b", "space"),
        json!({"value": sh_json("df --output=pcent /mnt/bound | tail -1 | tr -d %"), "threshold": 90}),
    );
    sh("cd /mnt; head -c 60k /dev/zero >bound/more; touch inodes/{1..19}");
    let _hung = hang(directory, 1, OPEN_TO_ALL);
    disks().assert_faults(&["BAD /mnt/a b space", "BAD /mnt/hung0 stuck", "BAD /mnt/inodes inodes"]);
    let ignoring = Config::only("", "disk: {ignore: [/mnt/*]}").check();
    assert!(
        ignoring.finding("/mnt", "space").is_object() && ignoring.faults().iter().all(|fault| !fault.contains("/mnt"))
    );
}

#[test]
fn a_filesystem_that_an_error_has_stopped_and_one_that_fstab_has_writable() {
    scratch();
    sh("cd /mnt; for name in failed remounted; do
          truncate -s 16M $name.img; mkfs.ext4 -q $name.img; mkdir $name; mount -o loop,errors=remount-ro $name.img $name
        done; mount -o remount,ro remounted");
    disks().assert_faults(&[]);
    let device = sh("basename $(findmnt -no SOURCE /mnt/failed)");
    sh(&format!("echo staged >/sys/fs/ext4/{device}/trigger_fs_error"));
    wait_until("the error's count", || disks().faults().contains(&"WARN /mnt/failed errors".to_owned()));
    // Linux 6.6 to 6.14 do not show it in the mount table.
    let is_shown =
        sh("findmnt -no FS-OPTIONS /mnt/failed").split(',').any(|option| option.ends_with("_ro") || option == "ro");
    assert_eq!(disks().faults().contains(&"BAD /mnt/failed read_only".to_owned()), is_shown);
    Report::of(fleetmind(), "kernel").assert_says(&device, "filesystem", "in the last 1h");

    let mounts = "1 1 8:1 / / rw - ext4 /dev/sda1 ro\n2 1 8:2 / /a\\040b ro - xfs /dev/sda2 ro\n3 1 8:3 / /c ro - xfs /dev/sda3 ro\n";
    let fstab = "/dev/sda2 /a\\040b/ xfs defaults\n#/dev/sda3 /c xfs defaults\n/dev/sda3 /c xfs noatime,ro 0 0\n";
    let tree = Tree::new().file("proc/self/mountinfo", mounts).file("etc/fstab", fstab).dir("a b").dir("c");
    Report::of(tree.under(fleetmind()), "disk").assert_faults(&["BAD / read_only", "BAD /a b read_only"]);
}

#[test]
fn units_that_fail_loop_or_are_run_by_a_timer() {
    let tree = Tree::new()
        .unit("broken.service", "[Service]|Type=oneshot|ExecStart=sh -c 'echo no licence; exit 3'")
        .unit(
            "loop.service",
            "[Unit]|StartLimitIntervalSec=0|[Service]|ExecStart=false|Restart=always|RestartSec=200ms",
        )
        .unit("backup.service", "[Service]|Type=oneshot|ExecStart=false")
        .unit("backup.timer", "[Timer]|OnActiveSec=1ms|OnUnitInactiveSec=1h|AccuracySec=1ms");
    let lab = Lab::boot(&tree);
    lab.sh("systemctl reset-failed");
    let units = || Report::of(lab.fleetmind(), "units");
    units().assert_faults(&[]);
    lab.sh("systemctl start --no-block broken loop backup.timer");
    let faults = [
        "BAD backup.service failed",
        "BAD broken.service failed",
        "BAD loop.service restarts",
        "WARN backup.timer timer",
    ];
    let report = eventually(&faults, units);
    report.assert_says("broken.service", "failed", "exit-code").assert_leads_to(
        "broken.service",
        "failed",
        lab.fleetmind(),
        "no licence",
    );
    lab.sh("echo 'checks: {units: {ignore: [b*], restarts_crit: 9999}}' >/run/checks.yml");
    let tuned = || {
        let mut command = lab.fleetmind();
        command.env("FLEETMIND_CONFIG", "/run/checks.yml");
        Report::of(command, "units")
    };
    eventually(&["WARN loop.service restarts"], tuned);
}

#[test]
fn a_timer_is_bad_with_a_bad_setting_and_fine_while_its_job_waits_or_was_running() {
    let soon = "[Timer]|OnActiveSec=1ms|AccuracySec=1ms";
    let until_told = "[Service]|Type=oneshot|ExecStart=sh -c 'until test -e /run/go; do sleep 0.05; done'";
    let tree = Tree::new()
        .enabled("typo.timer", "[Timer]|OnCalendar=dayly")
        .unit("typo.service", "[Service]|ExecStart=true")
        .unit("slow.service", until_told)
        .unit("slow.timer", soon)
        .unit("queued.service", "[Unit]|After=slow.service|[Service]|Type=oneshot|ExecStart=true")
        .unit("queued.timer", soon);
    let lab = Lab::boot(&tree);
    lab.sh("systemctl reset-failed; systemctl start --no-block slow");
    lab.wait_until("systemctl show slow -p ActiveState | grep activating");
    lab.sh("systemctl start slow.timer queued.timer");
    lab.wait_until(
        "systemctl list-jobs | grep 'queued.*waiting' && systemctl show slow.timer -p SubState | grep running",
    );
    let last_results = || {
        let timers = lab.call("list_timers", all_fields());
        json!(["slow.timer", "queued.timer"].map(|timer| row(&timers, "unit", timer)["last_result"].clone()))
    };
    assert_eq!(last_results(), json!(["running", "waiting"]));
    Report::of(lab.fleetmind(), "units").assert_faults(&["BAD typo.timer unit_file"]);
    lab.sh("touch /run/go");
    lab.wait_until("systemctl list-jobs | grep 'No jobs'");
    assert_eq!(last_results(), json!(["success", "success"]));
    let report = Report::of(lab.fleetmind(), "units");
    report.assert_faults(&["BAD typo.timer unit_file"]).assert_leads_to(
        "typo.timer",
        "unit_file",
        lab.fleetmind(),
        "bad-setting",
    );
}

#[test]
fn a_reload_does_not_bring_back_old_restarts() {
    let start = "ExecStart=sh -c 'echo >>/run/starts; test $$(wc -l </run/starts) -gt 4 && exec sleep 600'";
    let lab =
        Lab::boot(&Tree::new().unit("settled.service", &format!("[Service]|{start}|ExecReload=true|Restart=always")));
    lab.sh("echo 'checks: {units: {restart_window_seconds: 3}}' >/run/checks.yml; systemctl reset-failed; systemctl start settled");
    lab.wait_until("test $(wc -l </run/starts) = 5");
    let units = || {
        let mut command = lab.fleetmind();
        command.env("FLEETMIND_CONFIG", "/run/checks.yml");
        Report::of(command, "units")
    };
    eventually(&[], units);
    lab.sh("systemctl reload settled");
    units().assert_faults(&[]);
}

/// The machine's own clock must not be touched, so its state is staged between the binary and the C library.
#[test]
fn the_clock_is_synchronised_as_far_as_the_kernel_says() {
    let tree = Tree::new()
        .file("staged.c", "#include <stdlib.h>\n#include <sys/timex.h>\nint adjtimex(struct timex *state) { state->maxerror = atol(getenv(\"BOUND\")); return state->modes ? -1 : 0; }")
        .file("real.c", "#include <sys/timex.h>\nint main(void) { struct timex state = {0}; adjtimex(&state); return state.maxerror >= 16000000; }");
    let is_synchronised = sh(&format!(
        "cd {}; gcc -shared -fPIC -o staged.so staged.c; gcc -o real real.c; ./real && echo OK || echo WARN",
        tree.root()
    ));
    let [booted, booting] =
        [0, u32::MAX].map(|grace| Config::only("", &format!("clock: {{boot_grace_seconds: {grace}}}")));
    assert_eq!(booted.check().0["worst"], is_synchronised);
    let staged = |config: &Config, microseconds: &str| {
        let mut command = config.command();
        command.env("LD_PRELOAD", tree.path("staged.so")).env("BOUND", microseconds);
        Report::of(command, "clock")
    };
    staged(&booted, "12500").assert_faults(&[]).assert_says("host", "synchronised", "within 12.5 ms");
    staged(&booted, "16000000").assert_faults(&["WARN host synchronised"]);
    staged(&booting, "16000000").assert_faults(&[]).assert_says("host", "synchronised", "just booted");
}

#[test]
fn a_confined_daemon_can_measure_everything_on_this_machine() {
    let report = Daemon::start(&[]).call("check_run", json!({"limit": 1000}));
    let measured = |check: &str| {
        report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .any(|finding| finding["check"] == check && finding["status"] != "ERROR")
    };
    assert!(["disk", "memory", "cpu", "kernel", "limits", "clock"].into_iter().all(measured), "{report}");
}
