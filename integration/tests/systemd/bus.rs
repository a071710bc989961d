use std::collections::BTreeSet;

use crate::support::*;

const TOOLS_ON_THE_BUS: [&str; 6] =
    ["list_systemd_units", "list_timers", "boot_time", "boot_blame", "boot_critical_chain", "unit_status"];

fn arguments(tool: &str) -> Value {
    match tool {
        "unit_status" => json!({"unit": "dbus"}),
        _ if table_tools().any(|table| table == tool) => all_fields(),
        _ => json!({}),
    }
}

#[test]
fn one_connection_sends_only_the_methods_that_a_snap_may() {
    let tree = Tree::new();
    let lab = Lab::boot(&tree);
    let _monitor = Process::spawn(&mut lab.command(&[
        "sh",
        "-c",
        "exec dbus-monitor --system --profile type=method_call >/run/calls",
    ]));
    lab.wait_until("grep NameLost /run/calls");
    let daemon = lab.daemon(&[]);
    for tool in TOOLS_ON_THE_BUS {
        assert_eq!(daemon.call(tool, arguments(tool)).get("unavailable"), None, "{tool}");
    }
    lab.wait_until("busctl call org.freedesktop.DBus / org.freedesktop.DBus.Peer Ping; grep Ping /run/calls");
    let calls = lab.sh("grep -P '^mc\\t.*\\torg.freedesktop.systemd1\\t' /run/calls | cut -f4,8");
    let (senders, methods): (BTreeSet<&str>, BTreeSet<&str>) =
        calls.lines().map(|line| line.split_once('\t').unwrap()).unzip();
    assert_eq!((senders.len(), methods), (1, ["Get", "GetAll", "ListUnits"].into()));
    assert_eq!(lab.sh("ls /proc/$(grep -lx fleetmind /proc/[0-9]*/comm | cut -d/ -f3)/task | wc -l"), "10");
}

#[test]
fn it_reconnects_after_the_bus_or_systemd_restarts() {
    let tree = Tree::new();
    let lab = Lab::boot(&tree);
    let daemon = lab.daemon(&[]);
    for restart in ["true", "systemctl restart dbus", "systemctl daemon-reexec"] {
        lab.sh(restart);
        lab.wait_until("busctl status org.freedesktop.systemd1");
        assert_fields(&daemon.call("boot_time", json!({})), json!({"finished": true, "unavailable": null}));
    }
}

#[test]
fn a_frozen_bus_is_reported_and_holds_up_no_other_tool() {
    let tree = Tree::new();
    let lab = Lab::boot(&tree);
    let daemon = lab.daemon(&["--call-timeout-seconds", "3"]);
    daemon.call("boot_time", json!({}));
    let bus = lab.show("dbus", "MainPID");
    lab.sh(&format!("kill -STOP {bus}"));
    let mut waiting: Vec<_> = TOOLS_ON_THE_BUS.iter().cycle().take(12).map(|tool| (daemon.connect(), tool)).collect();
    waiting.iter_mut().for_each(|(connection, tool)| connection.send(&call_request(tool, arguments(tool))));
    daemon.call("memory_info", json!({}));
    assert_eq!(daemon.audit(2)[1]["tool"], "memory_info");
    for (connection, _) in waiting {
        let reply = connection.reply();
        assert!(reply.contains("does not answer") || reply.contains("did not finish within"), "{reply}");
    }
    assert_unavailable(&daemon.call("list_timers", json!({})), "systemd", "unresponsive");
    lab.sh(&format!("kill -CONT {bus}"));
    assert_eq!(daemon.call("boot_time", json!({}))["finished"], true);
}

#[test]
fn the_bus_and_the_journal_are_found_under_the_host_root() {
    let tree = Tree::new().dir("journal");
    let lab = Lab::boot(&tree);
    lab.sh("echo on the host | systemd-cat; journalctl --sync");
    lab.wait_until("journalctl --grep 'on the host'");
    let contained = |tool: &str, flags: &str| -> Value {
        let hide = "mount --rbind / /mnt; mount -t tmpfs none /run; mount -t tmpfs none /var/log";
        serde_json::from_str(
            &lab.sh(&format!("unshare --mount sh -ec '{hide}; /usr/local/bin/fleetmind call {tool} {flags}'")),
        )
        .unwrap()
    };
    assert_eq!(contained("boot_time", "--host-root /mnt")["finished"], true);
    assert_contains(contained("read_journal", "--host-root /mnt").to_string(), "on the host");
    for tool in ["boot_time", "read_journal"] {
        assert_unavailable(&contained(tool, ""), "", "not available here");
    }
}

#[test]
fn a_daemons_run_that_outlasts_a_calls_deadline_raises_no_finding() {
    let expectation = "{name: the bus runs, tool: list_systemd_units, where: unit = dbus.service}";
    let config = format!("check_interval_seconds: 3600\nchecks: {{expect: [{expectation}]}}\n");
    let lab = Lab::boot(&Tree::new().file("files/etc/fleetmind/config.yml", config));
    let daemon = lab.daemon(&["--config", "/etc/fleetmind/config.yml", "--call-timeout-seconds", "1"]);
    let bus = lab.show("dbus", "MainPID");
    let statuses = |module: &str| {
        let metrics = daemon.request("GET", "/metrics", &[("Authorization", &format!("Bearer {TOKEN}"))], "").body;
        let of_module = format!("fleetmind_finding_status{{check=\"{module}\"");
        Vec::from_iter(metrics.lines().filter(|line| line.starts_with(&of_module)).map(str::to_owned))
    };
    for module in ["units", "expect"] {
        let before = wait_for("the scheduled run", || Some(statuses(module)).filter(|found| !found.is_empty()));
        let run_afresh = || daemon.call("check_run", json!({"module": module, "max_age_seconds": 0}));
        wait_until("a run within the deadline", || run_afresh()["worst"] != "ERROR");
        lab.sh(&format!("kill -STOP {bus}"));
        // A run starts at most once a second, so it takes two calls to be sure that it has outlasted a deadline.
        let late = [run_afresh(), run_afresh()];
        let meanwhile = statuses(module);
        lab.sh(&format!("kill -CONT {bus}"));
        assert!(late.iter().all(|report| report["worst"] == "ERROR"), "{late:?}");
        assert_eq!(meanwhile, before);
    }
}
