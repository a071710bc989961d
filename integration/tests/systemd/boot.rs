use crate::support::*;

/// A span as systemd prints it, `1.204s` or `307ms`, in milliseconds.
fn milliseconds(text: &str) -> f64 {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    number.parse::<f64>().unwrap()
        * [("us", 0.001), ("ms", 1.0), ("s", 1000.0), ("", 0.0)].iter().find(|(name, _)| *name == unit).unwrap().1
}

/// systemd cuts its times off at the millisecond.
#[track_caller]
fn assert_same_time(ours: &Value, theirs: &str) {
    assert_near(&json!(ours.as_f64().unwrap() * 1000.0), milliseconds(theirs) + 0.5, 0.501);
}

fn staged() -> Tree {
    let step = |after: &str, seconds: &str| {
        format!("[Unit]|After={after}|[Service]|Type=oneshot|RemainAfterExit=yes|ExecStart=/bin/sleep {seconds}")
    };
    Tree::new()
        .enabled("first.service", &step("", "1.1"))
        .enabled("second.service", &step("first.service", "0.3"))
        .enabled("beside.service", &step("", "0.2"))
        .unit("later.service", &step("second.service", "0.1"))
}

#[test]
fn times_blame_and_chain_are_those_of_systemd_analyze() {
    let tree = staged();
    let lab = Lab::boot(&tree);
    lab.sh("systemctl start later");

    let time = lab.call("boot_time", json!({}));
    assert_fields(
        &time,
        json!({"finished": true, "kind": "container", "kernel_seconds": null, "total_seconds": time["userspace_seconds"]}),
    );
    assert_same_time(&time["userspace_seconds"], lab.sh("systemd-analyze time").split(' ').nth(3).unwrap());

    let (blame, listed) = (lab.call("boot_blame", all_fields()), lab.sh("systemd-analyze blame"));
    assert_eq!(blame["total"], listed.lines().count());
    for (theirs, unit) in listed.lines().map(|line| line.trim().split_once(' ').unwrap()) {
        assert_same_time(&row(&blame, "unit", unit)["init_seconds"], theirs);
        assert_eq!(row(&blame, "unit", unit)["after_boot"], unit == "later.service");
    }
    assert!(column(&blame, "init_seconds").as_array().unwrap().is_sorted_by(|a, b| a.as_f64() >= b.as_f64()));

    for unit in ["default.target", "later.service"] {
        let (chain, drawn) = (
            lab.call("boot_critical_chain", json!({"unit": unit})),
            lab.sh(&format!("systemd-analyze critical-chain {unit}")),
        );
        let drawn: Vec<&str> = drawn.lines().skip(3).filter(|line| !line.ends_with("...")).collect();
        assert_eq!(rows(&chain).len(), drawn.len(), "{chain} {drawn:#?}");
        for (ours, line) in rows(&chain).iter().zip(drawn) {
            let mut words = line[ours["depth"].as_u64().unwrap() as usize * 2..].split(' ');
            assert_eq!(ours["unit"], words.next().unwrap());
            let at = if ours["init_seconds"].is_null() { "active_at_seconds" } else { "started_at_seconds" };
            words.for_each(|word| {
                assert_same_time(&ours[if word.starts_with('@') { at } else { "init_seconds" }], &word[1..])
            });
        }
        assert_contains(column(&chain, "unit").to_string(), r#""second.service","first.service""#);
    }
    assert_contains(lab.call_error("boot_critical_chain", json!({"unit": "secnd"})), "second.service");
}

#[test]
fn an_unfinished_boot_names_what_it_waits_for() {
    let tree = Tree::new().enabled("fan.service", "[Service]|Type=oneshot|ExecStart=/bin/sleep infinity");
    let lab = Lab::start(&tree);
    lab.wait_until("[ \"$(systemctl list-jobs --no-legend | grep running | cut -d' ' -f2- | xargs)\" = 'fan.service start running' ] && systemctl is-active systemd-logind");
    let time = lab.call("boot_time", json!({}));
    assert_fields(&time, json!({"finished": false, "userspace_seconds": null, "total_seconds": null}));
    assert_eq!(column(&json!({"rows": time["waiting_for"]}), "unit"), json!(["fan.service"]));

    assert_contains(
        lab.call("unit_status", json!({"unit": "multi-user.target"}))["why"].to_string(),
        "queued behind fan.service",
    );
    let chain = lab.call("boot_critical_chain", json!({}));
    let pending: Vec<&Value> =
        rows(&chain).iter().filter(|link| link["pending"] == true).map(|link| &link["unit"]).collect();
    assert_eq!(pending[..3], ["graphical.target", "multi-user.target", "fan.service"]);
    assert_eq!(column(&lab.call("boot_blame", json!({"where": "pending = true"})), "unit"), json!(["fan.service"]));
}
