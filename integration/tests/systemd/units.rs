use std::collections::BTreeSet;

use crate::support::*;

fn troubled() -> Tree {
    Tree::new()
        .enabled("exits.service", "[Service]|Type=oneshot|ExecStart=/bin/sh -c 'echo cannot open the database; exit 3'")
        .enabled("prestart.service", "[Service]|ExecStartPre=-/bin/false|ExecStartPre=/no/such --password=hunter2|ExecStart=/bin/true")
        .enabled("killed.service", "[Service]|Type=oneshot|ExecStart=/bin/sh -c 'kill -KILL $$$$'")
        .enabled("slow.service", "[Service]|Type=notify|TimeoutStartSec=200ms|ExecStart=/bin/sleep 600")
        .enabled("loops.service", "[Unit]|StartLimitBurst=3|StartLimitIntervalSec=1h|[Service]|Restart=always|RestartSec=1ms|ExecStart=/bin/false")
        .enabled("waits.service", "[Service]|Restart=always|RestartSec=1h|ExecStart=/bin/false")
        .enabled("skipped.service", "[Unit]|ConditionPathExists=/etc|ConditionPathExists=!/usr|[Service]|ExecStart=/bin/true")
        .enabled("needs.service", "[Unit]|Requires=exits.service|After=exits.service|[Service]|ExecStart=/bin/true")
        .enabled("shop.service", "[Unit]|Description=Shop, token=hunter2|[Service]|TasksMax=7|MemoryMax=64M|Environment=COLOUR=hunter2|ExecStart=/bin/sleep 600")
        .enabled("srv-my\\x2ddata.mount", "[Mount]|What=tmpfs|Type=tmpfs|Where=/srv/my-data")
        .unit("indirect.service", "[Unit]|Requires=needs.service gone.service|[Service]|ExecStart=/bin/true")
        .unit("web.service", "[Service]|ExecStart=/bin/true|[Install]|WantedBy=multi-user.target")
        .unit("broken.service", "[Service]|Type=simple")
}

fn settled(tree: &Tree) -> Lab {
    let lab = Lab::boot(tree);
    lab.wait_until("systemctl is-failed loops && systemctl show waits -p SubState | grep auto-restart");
    lab
}

#[test]
fn the_units_are_those_of_systemctl_with_the_failed_first() {
    let tree = troubled();
    let lab = settled(&tree);
    let result = lab.call("list_systemd_units", all_fields());
    let line = |row: &Value| {
        ["unit", "load_state", "active_state", "sub_state"].map(|field| row[field].as_str().unwrap()).join(" ")
    };
    let listed = lab.sh("systemctl list-units --all --plain --no-legend --full");
    let theirs = listed.lines().map(|line| line.split_whitespace().take(4).collect::<Vec<_>>().join(" "));
    let in_memory = rows(&result).iter().filter(|row| row["in_memory"] == true);
    assert_eq!(in_memory.map(line).collect::<BTreeSet<_>>(), theirs.collect());
    let failed = ["exits", "killed", "loops", "prestart", "slow"].map(|name| format!("{name}.service"));
    assert_eq!(column(&result, "unit").as_array().unwrap()[..5], failed);
    assert_eq!(result["rows"][5]["unit"], "waits.service");
    assert_eq!(row(&result, "unit", "loops.service")["restarts"].to_string(), lab.show("loops", "NRestarts"));
    assert_fields(row(&result, "unit", "-.mount"), json!({"type": "mount", "restarts": null}));
    assert!(!result.to_string().contains("hunter2") && !result.to_string().contains("18446744073709551615"));

    let names = |arguments: Value| column(&lab.call("list_systemd_units", arguments), "unit");
    assert_eq!(names(json!({"state": "Failed", "type": "service"})), json!(failed));
    assert_eq!(names(json!({"state": "auto-restart,masked", "where": "unit ~ ^w"})), json!(["waits.service"]));
    assert_contains(lab.call_error("list_systemd_units", json!({"state": "runing"})), "did you mean `running`?");
}

#[test]
fn a_units_status_leads_with_why() {
    let tree = troubled();
    let lab = settled(&tree);
    for (unit, why, expected) in [
        (
            "exits",
            "failed; /bin/sh exited with status 3",
            json!({"result": "exit-code", "exit_status": 3, "signal": null}),
        ),
        (
            "prestart",
            "/no/such exited with status 203 (the program is missing",
            json!({"failed_command": "/no/such --password=[redacted]"}),
        ),
        (
            "killed",
            "/bin/sh was killed by SIGKILL",
            json!({"result": "signal", "signal": "SIGKILL", "exit_status": null}),
        ),
        ("slow", "it timed out", json!({"result": "timeout"})),
        ("loops", "automatic restarts: 3", json!({"restarts": 3, "exit_status": 1, "restart_policy": "always"})),
        ("waits", "activating (auto-restart); /bin/false exited with status 1", json!({"main_pid": null})),
        ("skipped", "not started because ConditionPathExists=!/usr does not hold", json!({"active_state": "inactive"})),
        ("needs", "it requires exits.service, which failed", json!({"failed_dependencies": ["exits.service"]})),
        (
            "shop",
            "active (running)",
            json!({"tasks_max": 7, "memory_max_bytes": 64 << 20, "environment_names": ["COLOUR"]}),
        ),
        (
            "web",
            "inactive (dead); it is disabled",
            json!({"since": null, "memory_bytes": null, "memory_max_bytes": null}),
        ),
        ("indirect", "gone.service, exits.service, which", json!({})),
        ("broken", "bad unit file setting", json!({"load_state": "bad-setting"})),
        ("srv-my\\x2ddata.mount", "active (mounted)", json!({"service_type": null})),
        ("-.mount", "active (mounted)", json!({"description": "Root Mount"})),
    ] {
        let status = lab.call("unit_status", json!({"unit": unit}));
        assert_contains(status["why"].as_str().unwrap(), why);
        assert_fields(&status["properties"], expected);
        assert_eq!(
            (&status["unit"], &status["properties"]["active_state"]),
            (&json!(lab.show(unit, "Id")), &json!(lab.show(unit, "ActiveState")))
        );
        assert!(!status.to_string().contains("hunter2"), "{status}");
    }
    let shop = lab.call("unit_status", json!({"unit": "shop", "lines": 0}));
    assert_eq!((shop["properties"]["main_pid"].to_string(), shop.get("journal")), (lab.show("shop", "MainPID"), None));
    assert_eq!(shop["properties"]["memory_bytes"].is_u64(), lab.show("shop", "MemoryCurrent") != "[not set]");

    let tail = json!({"rows": lab.call("unit_status", json!({"unit": "exits", "lines": 3}))["journal"]});
    assert_eq!(
        column(&tail, "message"),
        json!(lab.sh("journalctl -b -u exits -n 3 -o cat").lines().collect::<Vec<_>>())
    );
    assert_eq!(lab.call("unit_status", json!({"unit": "default.target"}))["unit"], "graphical.target");
    for (typo, nearest) in [("shpo", "shop.service"), ("wbe", "web.service"), ("journald", "systemd-journald.service")]
    {
        assert_contains(lab.call_error("unit_status", json!({"unit": typo})), &format!("the nearest are {nearest}"));
    }
}

#[test]
fn timers_have_the_times_that_systemctl_lists() {
    let service = "[Service]|Type=oneshot|ExecStart=/bin/false";
    let tree = Tree::new()
        .enabled("backup.timer", "[Timer]|OnActiveSec=1ms|OnUnitInactiveSec=10min|AccuracySec=1ms")
        .enabled("yearly.timer", "[Timer]|OnCalendar=2099-01-01 03:00 UTC")
        .enabled("once.timer", "[Timer]|OnActiveSec=1ms|AccuracySec=1ms")
        .enabled("blocked.timer", "[Timer]|OnActiveSec=1ms|AccuracySec=1ms")
        .unit("blocked.service", "[Unit]|Requires=gone.service|[Service]|ExecStart=/bin/true")
        .enabled("orphan.timer", "[Timer]|OnActiveSec=1ms|AccuracySec=1ms")
        .unit("orphan.service", "[Unit]|Requires=bad.service|After=bad.service|[Service]|ExecStart=/bin/true")
        .unit("bad.service", service)
        .unit("backup.service", service)
        .unit("yearly.service", service)
        .unit("once.service", "[Service]|Type=oneshot|ExecStart=/bin/true");
    let lab = Lab::boot(&tree);
    lab.wait_until("systemctl is-failed backup && systemctl is-failed bad && systemctl is-failed blocked.timer && systemctl show once.timer -p SubState | grep elapsed");
    let result = lab.call("list_timers", all_fields());
    assert_fields(
        &result["rows"][0],
        json!({"unit": "backup.timer", "activates": "backup.service", "last_result": "exit-code"}),
    );
    assert_fields(row(&result, "unit", "orphan.timer"), json!({"last_result": "did-not-start", "failing": true}));
    assert_eq!(row(&result, "unit", "blocked.timer")["failing"], true);
    let never = json!({"next_at": "2099-01-01T03:00:00Z", "last_at": null, "last_result": null, "schedule": ["OnCalendar=2099-01-01 03:00:00 UTC"]});
    assert_fields(row(&result, "unit", "yearly.timer"), never);
    assert_fields(row(&result, "unit", "once.timer"), json!({"next_at": null, "last_result": "success"}));

    let listed: Value =
        serde_json::from_str(&lab.sh("systemctl list-timers --all --output=json backup.timer")).unwrap();
    for (ours, theirs) in [("next_at", "next"), ("last_at", "last")] {
        let time: jiff::Timestamp = result["rows"][0][ours].as_str().unwrap().parse().unwrap();
        assert_near(&listed[0][theirs], time.as_microsecond() as f64, 2000.0);
    }
}

#[test]
fn a_unit_that_was_stopped_and_disabled_keeps_its_row() {
    let service = "[Unit]|Description=The shop|[Service]|ExecStart=/bin/sleep 600|[Install]|WantedBy=multi-user.target";
    let tree = (Tree::new().enabled("shop.service", service).unit("worker@.service", service))
        .unit("broken.service", "[Service]|Type=simple")
        .unit("shop.service.dpkg-old", service)
        .link("files/etc/systemd/system/store.service", "shop.service")
        .link("files/etc/systemd/system/banned.service", "/dev/null");
    let lab = Lab::boot(&tree);
    let list = |mut arguments: Value| {
        arguments["fields"] = "unit,load_state,active_state,sub_state,description,unit_file_state,in_memory".into();
        arguments["limit"] = 1000.into();
        lab.call("list_systemd_units", arguments)
    };
    assert_eq!(column(&list(json!({"where": "unit ~ ^(shop|store|worker)"})), "unit"), json!(["shop.service"]));
    lab.sh("systemctl stop shop; rm /etc/systemd/system/multi-user.target.wants/shop.service; systemctl daemon-reload");
    lab.wait_until("! systemctl list-units --all | grep shop");
    let stopped = json!({
        "load_state": "loaded", "active_state": "inactive", "sub_state": "dead", "description": "The shop",
        "unit_file_state": lab.show("shop", "UnitFileState"), "in_memory": false,
    });
    for arguments in
        [json!({"where": "unit = shop.service"}), json!({"where": "unit = sho*"}), json!({"state": "dead"})]
    {
        assert_fields(row(&list(arguments), "unit", "shop.service"), stopped.clone());
    }
    assert_eq!(column(&list(json!({"where": "unit = worker@1.service"})), "active_state"), json!(["inactive"]));
    assert_eq!(list(json!({"where": "unit = shpo.service"}))["no_match"]["nearest"][0], "unit = shop.service");
    let odd = list(json!({"state": "masked,bad-setting", "where": "unit ~ ^b"}));
    assert_eq!(column(&odd, "load_state"), json!(["masked", "bad-setting"]));

    let all = list(json!({}));
    let ours: Vec<&str> = rows(&all).iter().map(|row| row["unit"].as_str().unwrap()).collect();
    for line in lab.sh("systemctl list-unit-files --no-legend --full").lines().filter(|line| !line.contains("@.")) {
        let [name, state, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{line}") };
        // systemctl says masked of an alias of a masked unit too, so that state does not tell whether it is one.
        if state != "masked" {
            assert_eq!(ours.iter().filter(|unit| **unit == name).count(), usize::from(state != "alias"), "{line}");
        }
    }
    assert!(ours.iter().all(|name| !name.contains("@.") && !name.contains("dpkg-old")), "{ours:?}");
}

#[test]
fn a_start_is_dated_as_systemd_dates_it_and_a_reload_does_not_move_it() {
    let tree = Tree::new().enabled("shop.service", "[Service]|ExecStart=/bin/sleep 600|ExecReload=/bin/true");
    let lab = Lab::boot(&tree);
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_microsecond();
    let property = |name: &str| {
        let path = "/org/freedesktop/systemd1/unit/shop_2eservice";
        let reply = lab
            .sh(&format!("busctl get-property org.freedesktop.systemd1 {path} org.freedesktop.systemd1.Unit {name}"));
        reply[2..].parse::<i64>().unwrap()
    };
    let before = jiff::Timestamp::now().as_microsecond();
    lab.sh("systemctl restart shop; systemctl reload shop");
    let active_at = property("ActiveEnterTimestamp");
    assert!(property("StateChangeTimestamp") > active_at);
    let status = lab.call("unit_status", json!({"unit": "shop"}));
    let listed = lab.call("list_systemd_units", json!({"where": "unit = shop.service", "fields": "since"}));
    assert_eq!([&status["properties"]["since"], &listed["rows"][0]["since"]].map(time), [active_at; 2]);

    // The kernel keeps the start of a process in ticks of 10 ms, and the boot is known to 1 ms.
    let process = lab.call("get_process", json!({"pid": status["properties"]["main_pid"]}));
    assert!((before - 11_000..=active_at).contains(&time(&process["started_at"])), "{before} {active_at} {process}");

    lab.sh("systemctl stop shop");
    let stopped = lab.call("unit_status", json!({"unit": "shop"}));
    assert_eq!(time(&stopped["properties"]["since"]), property("InactiveEnterTimestamp"));
}

#[test]
fn a_template_leads_to_its_instances_and_no_refused_name_is_suggested() {
    let service = "[Service]|ExecStart=/bin/sleep 600";
    let tree = (Tree::new().unit("worker@.service", service).unit("unused@.service", service))
        .link("files/etc/systemd/system/dangling.service", "/opt/gone/dangling.service");
    let lab = Lab::boot(&tree);
    lab.sh("systemctl start worker@a worker@b");
    let error = |unit: &str| lab.call_error("unit_status", json!({"unit": unit}));
    for name in ["worker@", "worker@.service", "worker"] {
        assert_contains(error(name), "ask for one of worker@a.service, worker@b.service");
    }
    assert_contains(error("unused@"), "as in unused@NAME.service");
    assert!(!error("unsued").contains("@.service"));
    assert_eq!(error("dangling").matches("dangling.service").count(), 1);
}
