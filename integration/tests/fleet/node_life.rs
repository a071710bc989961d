//! What the fleet's health makes of a node that is silenced, has left, is lost, overdue, retired, replaced or ephemeral.

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::*;

crate::on_both_links!(
    a_silence_covers_the_findings_of_the_chosen_nodes_from_the_first_moment_after_a_restart,
    an_absent_node_counts_until_it_is_silenced_or_retired,
    an_overdue_node_stays_a_finding_across_restarts_until_it_is_retired,
    a_new_node_replaces_a_lost_namesake_and_that_is_a_change,
    ephemeral_nodes_come_and_go_and_the_fleet_is_ok,
);

/// Healthy nodes, each with a state directory under its number.
struct Hosts(Tree);

impl Hosts {
    fn new() -> Self {
        Self(Tree::new().file("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 900 kB\n"))
    }

    fn prepare(&self, number: usize, command: &mut Command) {
        command.args(QUICK).args(["--host-root", self.0.root()]);
        command.env("FLEETMIND_STATE_DIR", self.0.path(format!("state/{number}")));
    }

    fn start(&self, number: usize, mut command: Command, flags: &[&str]) -> Daemon {
        self.prepare(number, &mut command);
        Daemon::spawn(command.args(flags))
    }

    fn wait_until_stored(&self, number: usize, text: &str) {
        let file = self.0.path(format!("state/{number}/nodes/0/node.json"));
        wait_until("the roster to be stored", || std::fs::read_to_string(&file).is_ok_and(|all| all.contains(text)));
    }
}

fn health(node: &Daemon) -> Value {
    node.ask(json!({"tool": "check_run", "arguments": {"module": "memory"}, "merge": {"where": "status != OK"}}))
}

fn stop(mut node: Daemon) {
    node.process.signal(Signal::TERM);
    assert!(node.process.exit_status().success());
}

fn call_status(node: &Daemon) -> Option<i32> {
    let words = ["call", "fleet_query", r#"{"tool": "system_info"}"#, "--url", &node.address];
    fleetmind().env("FLEETMIND_TOKEN", TOKEN).args(words).output().unwrap().status.code()
}

fn a_silence_covers_the_findings_of_the_chosen_nodes_from_the_first_moment_after_a_restart(link: &Link) {
    let hosts = Hosts(Tree::new().file("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 30 kB\n"));
    let start = |number: usize, seed: Option<&Daemon>| {
        hosts.start(number, link.node("web", seed), &["--label", &format!("rack={number}")])
    };
    let a = start(0, None);
    let b = start(1, Some(&a));
    a.wait_for_alive(2);
    let worst = |node: &Daemon| node.call("check_run", json!({"module": "memory"}))["worst"].take();
    // Only `a` knows the other by this name, which has a suffix.
    let name = row(&a.roster(), "self", false)["node"].as_str().unwrap().to_owned();
    a.silence(&["rack=0", "--check", "disk"]);
    a.silence(&[&name, "--check", "memory"]);
    wait_until("the silence to hold", || worst(&b) == "OK");
    assert_eq!([worst(&a), health(&a)["summary"]["BAD"].take()], [json!("BAD"), json!(1)]);
    assert_eq!(row(&health(&a), "node", name)["silenced"], true);

    drop((a, b));
    let b = start(1, None);
    assert_eq!(worst(&b), "OK");
    for id in b.silence_ids() {
        b.order(&["unsilence", &id]);
    }
    assert_eq!(worst(&b), "BAD");
}

fn an_absent_node_counts_until_it_is_silenced_or_retired(link: &Link) {
    let hosts = Hosts::new();
    let [a, b, c, d] = link.fleet(|number, command| hosts.prepare(number, command));
    assert_eq!(health(&a)["worst"], "OK");
    assert_contains(fails(&mut a.order_command(&["retire", "b"])), "a living node cannot be retired: b");
    stop(b);
    a.wait_for_status("b", "left");
    assert_fields(&health(&a), json!({"worst": "WARN", "missing_count": 1}));

    a.silence(&["c", "--check", "disk"]);
    a.silence(&["c", "--target", "/var*"]);
    drop(c);
    assert_eq!(health(&a)["worst"], "ERROR");
    // It is not yet lost, but only unreachable, as in the first moments of a reboot.
    let silence = a.silence(&["b,c", "--check", "node"]);
    let silenced = health(&a);
    assert_eq!((&silenced["worst"], call_status(&a)), (&json!("OK"), Some(3)));
    assert_eq!(
        Vec::from_iter(silenced["missing"].as_array().unwrap().iter().map(|node| &node["silenced"])),
        [true, true]
    );
    [&a, &d].iter().for_each(|node| _ = node.wait_for_status("c", "lost"));
    let roster = a.roster();
    assert_eq!(
        [column(&roster, "node"), column(&roster, "silenced")],
        [json!(["a", "d", "c", "b"]), json!([false, false, true, true])]
    );
    assert_fields(&roster, json!({"lost_count": 1, "left_count": 1}));
    a.order(&["unsilence", &silence]);
    assert_fields(&health(&a)["summary"], json!({"WARN": 1, "ERROR": 1}));

    // `d` misses the order, and comes back with a roster that still has both.
    if matches!(link, Link::Mesh) {
        hosts.wait_until_stored(3, r#""status":"lost""#);
    }
    drop(d);
    assert_eq!(a.order(&["retire", "b", "c"])["retired"].as_array().unwrap().len(), 2);
    let d = hosts.start(3, link.node("d", Some(&a)), &[]);
    for node in [&a, &d] {
        wait_until("both to be gone", || node.roster()["total"] == 2 && health(node)["worst"] == "OK");
    }
    assert_eq!(call_status(&a), Some(0));

    let c = hosts.start(2, link.node("c", Some(&a)), &[]);
    a.wait_for_status("c", "alive");
    drop(c);
    a.wait_for_status("c", "lost");
    assert_eq!(health(&a)["worst"], "ERROR");
}

fn an_overdue_node_stays_a_finding_across_restarts_until_it_is_retired(link: &Link) {
    let (hosts, brief) = (Hosts::new(), ["--roster-retention-seconds", "4", "--label", "site=ams"]);
    let [a, b, c] = link.fleet(|number, command| hosts.prepare(number, command.args(brief)));
    stop(b);
    drop(c);
    wait_until("both to be overdue", || health(&a)["overdue_count"] == 2);
    stop(a);
    let a = hosts.start(0, link.node("a", None), &brief);
    let late = hosts.start(3, link.node("late", Some(&a)), &brief);
    for node in [&a, &late] {
        let answer = wait_for("the whole roster", || {
            Some(health(node)).filter(|all| all["answered"] == 2 && all["overdue_count"] == 2)
        });
        assert_fields(&answer, json!({"worst": "ERROR", "asked": 2, "missing": [], "overdue": ["b", "c"]}));
        assert_fields(&rows(&answer)[0], json!({"node": "c", "check": "node", "target": "c", "status": "ERROR"}));
        assert_fields(&rows(&answer)[1], json!({"node": "b", "check": "node", "status": "WARN"}));
    }
    let merge = json!({"where": ["headline ~ is lost", "label.site = ams"], "fields": "worst,severity"});
    let overviews = a.ask(json!({"tool": "host_overview", "merge": merge}));
    assert_eq!(overviews["rows"], json!([{"node": "c", "worst": "ERROR", "severity": 3}]));
    assert!(!overviews["nodes_without_rows"].as_array().unwrap().contains(&json!("b")), "it did not answer");
    assert_eq!(column(&a.call("list_fleet", json!({"where": "overdue = true"})), "status"), json!(["lost", "left"]));
    assert_contains(a.call_error("system_info", json!({"node": "c"})), "lost");
    assert_eq!(call_status(&a), Some(0));

    let silence = a.silence(&["c"]);
    let silenced = health(&a);
    assert_eq!(silenced["worst"], "WARN");
    assert_fields(
        row(&silenced, "node", "c"),
        json!({"status": "ERROR", "silenced": true, "silenced_by": format!("silence {silence}: a test")}),
    );
    late.order(&["retire", "b,c"]);
    wait_until("the findings to go", || health(&a)["rows"] == json!([]));
    assert_fields(&health(&a), json!({"worst": "OK", "overdue": null}));
}

fn a_new_node_replaces_a_lost_namesake_and_that_is_a_change(link: &Link) {
    let hosts = Hosts::new();
    let a = hosts.start(0, link.node("a", None), &["--history-interval-seconds", "1"]);
    let start = |number: usize, name: &str| hosts.start(number, link.node(name, Some(&a)), &[]);
    let (old, twin, other_twin) = (start(1, "web"), start(2, "db"), start(3, "db"));
    a.wait_for_alive(4);
    let old_id = row(&a.roster(), "node", "web")["node_id"].as_str().unwrap().to_owned();
    drop((old, twin, other_twin));
    a.wait_for_alive(1);
    let _running = (start(4, "web"), start(2, "db"));
    a.wait_for_alive(3);
    let new = a.wait_for_status("web", "alive");
    // A namesake that has only restarted replaces no one.
    assert_fields(&a.roster(), json!({"total": 4, "lost_count": 1}));
    let changes = wait_for("the change", || {
        Some(a.call("list_changes", json!({"where": "kind = node"}))).filter(|all| all["matched"] == 1)
    });
    let after = format!("replaced by {}", new["node_id"].as_str().unwrap());
    assert_fields(&rows(&changes)[0], json!({"subject": "web", "before": old_id, "after": after}));
}

fn come_and_go(link: &Link, count: usize) {
    let hosts = Hosts::new();
    let [a, b] = link.fleet(|number, command| hosts.prepare(number, command));
    let start = |number: usize| {
        let mut command = link.node(&format!("job-{number}"), Some(&a));
        command.env("FLEETMIND_EPHEMERAL", "true");
        hosts.start(number + 2, command, &[])
    };
    let mut longest_wait = Duration::ZERO;
    for wave in Vec::from_iter(0..count).chunks(8) {
        let jobs = Vec::from_iter(wave.iter().copied().map(start));
        [&a, &b].iter().for_each(|node| node.wait_for_alive(2 + jobs.len()));
        assert_eq!(a.call("list_fleet", json!({"where": "ephemeral = true"}))["matched"], jobs.len());
        jobs.into_iter().for_each(stop);
        let left = Instant::now();
        // None may be seen as lost on the way, which is what would happen if a farewell went astray.
        for node in [&a, &b] {
            wait_until("the jobs to be forgotten", || {
                let roster = node.roster();
                assert_fields(&roster, json!({"lost_count": null, "left_count": null}));
                roster["total"] == 2
            });
            assert_fields(&health(node), json!({"worst": "OK", "asked": 2}));
        }
        longest_wait = longest_wait.max(left.elapsed());
    }
    println!("both nodes had said OK at most {longest_wait:?} after the last node of a wave had exited");
    let killed = start(count);
    a.wait_for_alive(3);
    drop(killed);
    wait_until("the killed job to be forgotten", || a.roster()["total"] == 2);
}

fn ephemeral_nodes_come_and_go_and_the_fleet_is_ok(link: &Link) {
    come_and_go(link, 8);
}

#[test]
#[ignore = "it starts 400 daemons, and takes minutes"]
fn two_hundred_ephemeral_nodes_come_and_go_on_each_link() {
    come_and_go(&Link::Mesh, 200);
    come_and_go(&Link::nats(""), 200);
}

#[test]
fn nodes_that_left_take_a_small_share_of_an_answer_and_hide_no_lost_one() {
    enter_namespaces();
    let [a] = fleet_of(|_, _| ());
    let greet = |name: &str, leaving: bool| {
        let greeting =
            json!({"peer": {"node_id": name, "advertise_url": "127.0.0.1:1"}, "digest": "", "leaving": leaving});
        assert_eq!(a.request("POST", "/fleet/join", &[], &greeting.to_string()).status, 200);
    };
    for number in 0..200 {
        [false, true].into_iter().for_each(|leaving| greet(&format!("0-job-{number}"), leaving));
    }
    greet("unwell", false);
    let answer = a.ask(json!({"tool": "system_info"}));
    assert!(answer["missing_count"] == 201 && answer["missing"].to_string().len() <= 1300, "{answer}");
    assert_eq!(answer["missing"].as_array().unwrap().last().unwrap()["node"], "unwell");
    let roster = a.call("list_fleet", json!({}));
    assert_eq!([&roster["rows"][0]["node"], &roster["left_count"]], [&json!("a"), &json!(200)]);
    a.order(&["retire", "0-job-*"]);
    assert_eq!(a.roster()["total"], 2);
}
