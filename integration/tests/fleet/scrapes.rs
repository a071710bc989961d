//! `/metrics`, for one node and for the fleet.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::on_both_links;
use crate::support::*;

const FLEET: &str = "?fleet=true";

on_both_links!(a_scrape_of_the_fleet_has_every_node_and_runs_no_check, silenced_and_retired_nodes_are_marked);

/// Prometheus's own parser must take the text.
#[track_caller]
fn assert_parses(text: &str) {
    let mut promtool = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/prometheus/usr/bin/promtool"));
    let mut process = Process::spawn(promtool.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::null()));
    process.0.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    // It exits 3 for a matter of style, such as the name that OpenMetrics gives a counter's family.
    assert!(matches!(process.exit_status().code(), Some(0 | 3)) && text.ends_with("# EOF\n"), "{text}");
}

fn scrape(node: &Daemon, query: &str) -> String {
    node.request("GET", &format!("/metrics{query}"), &[], "").body
}

/// Returns the first scrape that has each of these lines, which are given without their prefix.
#[track_caller]
fn wait_for_lines(node: &Daemon, query: &str, lines: &[&str]) -> String {
    wait_for(&lines.join(", "), || {
        Some(scrape(node, query)).filter(|text| lines.iter().all(|line| text.contains(&format!("\nfleetmind_{line}"))))
    })
}

/// How many connections have come since it was last asked.
fn connections(listener: &TcpListener) -> usize {
    listener.set_nonblocking(true).unwrap();
    listener.incoming().map_while(Result::ok).count()
}

#[test]
fn a_scrape_has_the_findings_of_check_run_whatever_their_targets_are_called() {
    let root = scratch();
    sh(&format!(
        r#"cd {root}; name=$'a"}} 0\n\\\e[2J'; mkdir "$name"; mount -t tmpfs -o size=1M full "$name"; fallocate -l 1M "$name/f""#
    ));
    let files = Tree::new().file("config.yml", "module_overrides: {disk: {interval: 1h}, kernel: {interval: 'off'}}");
    let config = format!("{}/config.yml", files.root());
    let node = Daemon::start(&["--config", &config, "--node-name", "we\"b", "--label", "job=x,k8s.io/zone=a\\b"]);
    let report = node.call("check_run", json!({"limit": 1000}));
    let text = scrape(&node, "");
    assert_parses(&text);
    assert!(!text.contains('\u{1b}'));

    let full = text.lines().find(|line| line.contains(r#"{check="disk",target="/mnt/a\"} 0"#)).unwrap();
    assert!(full.starts_with("fleetmind_finding_status{") && full.ends_with(r#",aspect="space"} 2"#), "{full}");
    let subject = full.trim_start_matches("fleetmind_finding_status").trim_end_matches("} 2");
    for line in [
        &format!("finding_silenced{subject}}} 0"),
        &format!(r#"finding_value{subject},unit="percent"}} 100"#),
        r#"check_interval_seconds{check="disk"} 3600"#,
        r#"check_interval_seconds{check="memory"} 60"#,
        r#"self_info{node="we\"b"} 1"#,
        r#"node_info{node="we\"b",label_job="x",label_k8s_io_zone="a\\b"} 1"#,
        "findings_omitted 0",
    ] {
        assert_contains(&text, &format!("\nfleetmind_{line}\n"));
    }
    // A module without a schedule was run by the call, and would never be run again to end its alert.
    let checks = report["findings"].as_array().unwrap().iter().map(|finding| finding["check"].as_str().unwrap());
    let (unscheduled, scheduled): (Vec<&str>, Vec<&str>) = checks.partition(|check| *check == "kernel");
    assert!(!unscheduled.is_empty() && !text.contains(r#"check="kernel""#));
    assert_eq!(text.matches("\nfleetmind_finding_status{").count(), scheduled.len());

    // A lone node is a fleet of one.
    assert_contains(scrape(&node, FLEET), r#"fleetmind_finding_status{node="we\"b",check="disk","#);
    assert_contains(node.request("GET", "/metrics?fleet=all", &[], "").body, "write fleet=true");
    assert_eq!(node.request("GET", "/metrics?fleet=true", &[("authorization", "")], "").status, 401);
}

fn a_scrape_of_the_fleet_has_every_node_and_runs_no_check(link: &Link) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = listener.local_addr().unwrap();
    let config =
        format!("check_interval_seconds: 3600\nchecks: {{tcp: {{targets: [{{name: db, address: '{target}'}}]}}}}");
    let files = Tree::new().file("config.yml", &config);
    let [a, b, c] = link.fleet(|number, command| {
        command.args(["--config", &format!("{}/config.yml", files.root()), "--label", &format!("rack=r{number}")]);
    });
    let ages = ["a", "b", "c"].map(|node| format!(r#"findings_age_seconds{{node="{node}",check="tcp"}} "#));
    wait_for_lines(&a, FLEET, &ages.each_ref().map(String::as_str));
    assert_eq!(connections(&listener), 3);

    let text = wait_for_lines(
        &a,
        FLEET,
        &[
            r#"finding_status{node="c",check="tcp",target="db",aspect="reachability"} 0"#,
            r#"node_info{node="b",label_rack="r1"} 1"#,
            r#"node_up{node="b"} 1"#,
            r#"node_silenced{node="b"} 0"#,
            "link_up 1",
        ],
    );
    assert_parses(&text);
    assert!(!scrape(&b, "").contains(r#"node="c""#));
    assert_eq!(connections(&listener), 0);
    b.call("load_info", json!({}));
    let is_expected = |line: &Value| line["tool"] == "list_fleet" || line["tool"] == "load_info";
    wait_until("the last audit line", || b.audit(1).iter().any(|line| line["tool"] == "load_info"));
    assert!(b.audit(1).iter().all(is_expected), "{}", b.log());
    if let Link::Nats(_) = link {
        assert_contains(scrape(&b, FLEET), "only a gateway");
    }

    // A node that hangs is up while its heartbeats are recent. The scrape does not wait for it past its timeout.
    c.process.signal(Signal::STOP);
    c.process.wait_for_state("T");
    let text = a.request("GET", "/metrics?fleet=true", &[("x-prometheus-scrape-timeout-seconds", "0.5")], "").body;
    assert!(text.contains(r#"node_up{node="c"} 1"#) && text.contains(r#"findings_known{node="c"} 0"#), "{text}");
    drop(c);
    let text = wait_for_lines(&a, FLEET, &[r#"node_up{node="c"} 0"#, r#"findings_known{node="b"} 1"#]);
    assert!(!text.contains(r#"node="c",check="#));
}

fn silenced_and_retired_nodes_are_marked(link: &Link) {
    let [a, b, c] = link.fleet(|_, command| _ = command.args(QUICK));
    let order = |words: &[&str]| {
        succeeds(fleetmind().env("FLEETMIND_TOKEN", TOKEN).arg("fleet").args(words).args(["--url", &a.address]));
    };
    order(&["silence", "b", "--for", "1000s", "--reason", "a reboot"]);
    order(&["silence", "c", "--check", "memory", "--for", "1h", "--reason", "a test of load"]);
    let silenced = [r#"node_silenced{node="b"} 1"#, r#"node_silence_remaining_seconds{node="b"} 9"#];
    wait_for_lines(&b, "", &silenced);
    let text = wait_for("a silenced finding", || {
        let of_memory = |line: &str| line.starts_with(r#"fleetmind_finding_silenced{node="c",check="memory""#);
        Some(scrape(&a, FLEET)).filter(|text| text.lines().any(|line| of_memory(line) && line.ends_with(" 1")))
    });
    assert_contains(text, r#"node_silenced{node="c"} 0"#);

    drop((b, c));
    a.wait_for_status("c", "lost");
    order(&["retire", "c"]);
    // A node's own scrape tells of them too, since they cannot.
    for query in ["", FLEET] {
        let lines = [&silenced[..], &[r#"node_up{node="b"} 0"#, r#"node_retired{node="c"} 1"#]].concat();
        assert_eq!(wait_for_lines(&a, query, &lines).matches(r#"node="c""#).count(), 1);
    }
}

#[test]
fn a_gateway_without_its_broker_says_so_and_calls_no_node_down() {
    let link = Link::nats("");
    let [a, _b] = link.fleet(|_, _| {});
    drop(link);
    let text = wait_for_lines(&a, FLEET, &["link_up 0", r#"node_up{node="a"} 1"#, r#"findings_known{node="b"} 0"#]);
    assert!(!text.contains(r#"node_up{node="b"}"#), "{text}");
}
