//! What is done to units, and services that run on an old config, under the real systemd.

use super::*;

const SERVICE: &str =
    "[Service]|ExecStart=sleep 999|ExecReload=test ! -e /run/broken|[Install]|WantedBy=multi-user.target";

fn surveyed(daemon: &Daemon, query: Value) -> Value {
    let is_whole = |result: &Value| !result.to_string().contains("the recorder is still");
    wait_for("the recorder", || Some(daemon.call("list_changes", query.clone())).filter(is_whole))
}

#[test]
fn what_is_done_to_a_unit_is_told_and_a_timers_runs_are_not() {
    enter_namespaces();
    let tree = Tree::new()
        .enabled("web.service", SERVICE)
        .unit("job.service", "[Service]|ExecStart=sleep 999")
        .unit("once.service", "[Service]|Type=oneshot|ExecStart=true")
        .enabled("job.timer", "[Timer]|OnActiveSec=0|AccuracySec=1ms");
    let lab = Lab::boot(&tree);
    lab.wait_until("systemctl is-active job");
    let daemon = lab.daemon(&[QUICKLY]);
    let query = json!({"where": "kind ~ unit|file", "fields": "subject, before, after", "sort": "time"});
    assert_eq!(surveyed(&daemon, query.clone())["matched"], 0);
    lab.sh("systemctl start once; systemctl kill job");
    let steps = [
        ("systemctl reload web", "active", "reloaded"),
        ("touch /run/broken; ! systemctl reload web", "active", "reload failed"),
        ("systemctl disable web", "enabled", "disabled"),
        ("systemctl stop web", "active", "stopped"),
        ("systemctl enable web", "disabled", "enabled"),
        ("systemctl start web", "stopped", "active"),
    ];
    let mut expected = Vec::new();
    for (script, before, after) in steps {
        lab.sh(script);
        wait_for_change(&daemon, "unit", "web.service", Some(after));
        expected.push(json!({"subject": "web.service", "before": before, "after": after}));
        wait_until(script, || surveyed(&daemon, query.clone())["matched"].as_u64() >= Some(expected.len() as u64));
    }
    for (verb, before, after) in [("mask", "unmasked", "masked"), ("unmask", "masked", "unmasked")] {
        lab.sh(&format!("systemctl {verb} rescue.service"));
        wait_for_change(&daemon, "unit", "rescue.service", Some(after));
        expected.push(json!({"subject": "rescue.service", "before": before, "after": after}));
    }
    assert_eq!(surveyed(&daemon, query)["rows"], json!(expected));
}

#[test]
fn a_service_that_has_not_read_its_changed_config_is_named_until_it_has() {
    enter_namespaces();
    let tree = Tree::new()
        .enabled("web.service", SERVICE)
        .enabled("shop.service", "[Service]|ExecStart=tail -f /opt/shop/shop.yml")
        .files("files/etc/web", "web.conf=port = 80|web.conf.bak=port = 79")
        .file("files/opt/shop/shop.yml", "workers: 4\n");
    let lab = Lab::boot(&tree);
    let daemon = lab.daemon(&[QUICKLY]);
    for path in ["/etc/web/web.conf", "/opt/shop/shop.yml"] {
        let arguments = json!({"path": path, "at": "100 days ago"});
        wait_until("a first version", || {
            daemon.call("read_file", arguments.clone()).to_string().contains("does not reach back")
        });
    }
    let stale = |path: &str| {
        let newest = surveyed(&daemon, json!({"where": format!("subject = {path}")}))["rows"][0]["stale_units"].take();
        assert_eq!(daemon.call("read_file", json!({"path": path}))["stale_units"], newest, "{path}");
        newest
    };
    let status = |unit: &str| daemon.call("unit_status", json!({"unit": unit}));
    lab.sh("echo 'port = 1' >/etc/web/web.conf.bak; chmod 664 /etc/web/web.conf");
    assert_eq!((stale("/etc/web/web.conf"), status("web")["stale_config"].take()), (Value::Null, Value::Null));

    lab.sh("echo 'port = 81' >/etc/web/web.conf; echo 'workers: 1' >/opt/shop/shop.yml; systemctl daemon-reload");
    assert_eq!(
        (stale("/etc/web/web.conf"), stale("/opt/shop/shop.yml")),
        (json!(["web.service"]), json!(["shop.service"]))
    );
    assert_contains(status("web")["why"].as_str().unwrap(), "/etc/web/web.conf changed at");
    let diff = daemon.call("read_file", status("shop")["next"][0]["arguments"].take());
    assert_contains(diff["diff"].as_str().unwrap(), "-workers: 4\n+workers: 1\n");

    lab.sh("touch /run/broken; ! systemctl reload web");
    assert_contains(status("web")["why"].as_str().unwrap(), "its last reload failed");
    lab.sh("rm /run/broken; systemctl reload web; systemctl restart shop");
    assert_eq!((stale("/etc/web/web.conf"), stale("/opt/shop/shop.yml")), (Value::Null, Value::Null));

    // A reload does not take in the unit's own files.
    lab.sh("echo '# A note.' >>/etc/systemd/system/web.service; systemctl daemon-reload; systemctl reload web");
    assert_eq!(stale("/etc/systemd/system/web.service"), json!(["web.service"]));
    lab.sh("systemctl restart web");
    assert_eq!(status("web")["stale_config"], Value::Null);
}
