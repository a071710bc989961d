//! The fleet's health in one call.

use rustix::process::Signal;

use super::*;

#[test]
fn findings_merge_worst_first_and_a_missing_node_is_an_error() {
    let available = [900, 80, 30];
    let trees = available.map(|kilobytes| {
        Tree::new().file("proc/meminfo", format!("MemTotal: 1000 kB\nMemAvailable: {kilobytes} kB\n"))
    });
    let configs = available.map(|_| Config::only("", "memory: {}"));
    let [a, b, c] = fleet_of(|at, command| {
        command.env("FLEETMIND_CONFIG", configs[at].0.path("config.yml")).args(["--host-root", trees[at].root()]);
    });
    let health = |merge: Value| a.ask(json!({"tool": "check_run", "merge": merge, "timeout_seconds": 5}));
    let all = health(json!({}));
    assert_eq!((column(&all, "node"), column(&all, "status")), (json!(["c", "b", "a"]), json!(["BAD", "WARN", "OK"])));
    assert_fields(&all, json!({"worst": "BAD", "summary": {"OK": 1, "WARN": 1, "BAD": 1, "ERROR": 0}}));
    assert_eq!(all["rows"][0]["next"]["tool"], "list_processes");

    // Whatever the query keeps, `worst` is of everything.
    let fine = health(json!({"where": "status = ok"}));
    assert_eq!((column(&fine, "node"), &fine["worst"]), (json!(["a"]), &json!("BAD")));
    assert_eq!(column(&health(json!({"where": "status >= warn", "sort": "status"})), "node"), json!(["b", "c"]));
    assert_eq!(column(&health(json!({"fields": "max(status)"})), "max(status)"), json!(["BAD"]));
    assert_eq!(
        column(&health(json!({"group_by": "node", "fields": "max(severity)", "sort": "node"})), "max(severity)"),
        json!([0, 1, 2])
    );
    assert_contains(
        a.call_error("fleet_query", json!({"tool": "check_run", "merge": {"where": "status = WRAN"}})),
        "did you mean `WARN`",
    );
    assert_contains(
        a.call_error("fleet_query", json!({"tool": "check_run", "arguments": {"limit": 1}, "merge": {}})),
        "go in merge",
    );
    assert_eq!(a.ask(json!({"tool": "checkfleet_run", "nodes": ["a"], "merge": {}}))["worst"], "OK");

    std::fs::write(configs[2].0.path("config.yml"), "checks: [").unwrap();
    b.process.signal(Signal::STOP);
    let partial = health(json!({}));
    assert_fields(
        &partial,
        json!({"worst": "ERROR", "answered": 1, "summary": {"OK": 1, "WARN": 0, "BAD": 0, "ERROR": 2}}),
    );
    assert_contains(partial["missing"][0]["why"].as_str().unwrap(), "timed out");
    assert_contains(partial["missing"][1]["why"].as_str().unwrap(), "config.yml line");
    drop(c);
}

#[test]
fn a_node_whose_target_is_silent_still_answers_within_the_fleets_deadline() {
    enter_namespaces();
    let _silent = std::net::TcpListener::bind("127.0.0.1:1").unwrap();
    let config = Config::only("", "redis: {targets: '127.0.0.1:1'}");
    let [a, _b] = fleet_of(|_, command| _ = command.env("FLEETMIND_CONFIG", config.0.path("config.yml")));
    let answer = a.ask(json!({"tool": "check_run", "merge": {}, "timeout_seconds": 6}));
    assert_eq!((&answer["answered"], column(&answer, "status")), (&json!(2), json!(["ERROR", "ERROR"])), "{answer}");
}

#[test]
fn labels_choose_nodes_and_a_merge_of_targets_names_an_inventory_that_it_lacks() {
    let config = Config::only("labels: {role: db, site: old, é: x}", "ntp: {ansible_inventory: /no/such}");
    let [node] = fleet_of(|_, command| {
        command.env("FLEETMIND_CONFIG", config.0.path("config.yml")).arg("--label=site=new");
    });
    assert_eq!(node.roster()["rows"][0]["labels"], json!(["role=db", "site=new"]));
    let targets = node.ask(json!({"tool": "check_targets", "nodes": "role=db", "merge": {}}));
    assert_unavailable(&targets, "the targets of ntp from /no/such", "No such file");
}
