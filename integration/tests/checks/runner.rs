//! Bounds, retries and deadlines. What is shown here is order and overlap; times are in the benchmark.

use std::io::Write;
use std::net::TcpListener;

use super::*;

/// It takes connections into its backlog, and says nothing.
fn silent(port: u16) -> TcpListener {
    TcpListener::bind(("0.0.0.0", port)).unwrap()
}

fn waiting(count: usize, port: u16) -> String {
    (0..count).map(|at| format!("{{name: silent{at}, address: '127.0.0.1:{port}', expect_banner: hello}}, ")).collect()
}

#[test]
fn five_hundred_targets_are_all_asked_while_fifty_of_them_are_still_silent() {
    enter_namespaces();
    let (slow, quick) = (silent(1), silent(2));
    let answering: String =
        (0..450).map(|at| format!("{{name: quick{at}, address: '127.0.0.1:2', expect_banner: hello}}, ")).collect();
    let config = Config::only("timeout_seconds: 100", &format!("tcp: {{targets: [{} {answering}]}}", waiting(50, 1)));
    std::thread::spawn(move || {
        // The fifty are let go only once all the others have been answered.
        let held: Vec<_> = slow.incoming().take(50).collect();
        quick.incoming().take(450).for_each(|stream| stream.unwrap().write_all(b"hello").unwrap());
        drop(held);
    });
    let report = config.json(&["check"]);
    assert_eq!(
        (&report["summary"], report["findings"].as_array().unwrap().len()),
        (&json!({"OK": 450, "WARN": 0, "BAD": 0, "ERROR": 50}), 500)
    );
    assert_contains(report["findings"][49]["message"].as_str().unwrap(), "closed it without a greeting");
}

#[test]
fn the_callers_deadline_ends_a_run_and_the_bound_holds_until_then() {
    enter_namespaces();
    let listener = silent(1);
    let config = Config::only("max_concurrency: 3", &format!("memory: {{}}, tcp: {{targets: [{}]}}", waiting(5, 1)));
    let mut command = config.command();
    command.env("FLEETMIND_CALL_TIMEOUT_SECONDS", "4");
    let report = Report::of(command, "all");
    report.assert_says("silent2", "reachability", "the call's deadline").assert_says(
        "silent3",
        "reachability",
        "not tried",
    );
    report.assert_says("host", "available", "is available");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.incoming().map_while(Result::ok).count(), 3);
}

#[test]
fn a_target_is_tried_again_as_often_as_its_module_says() {
    enter_namespaces();
    let flaky = silent(1);
    std::thread::spawn(move || flaky.incoming().nth(2).unwrap().unwrap().write_all(b"hello"));
    let targets = format!("tcp: {{targets: [{} '127.0.0.1:9']}}, certs: {{targets: ['127.0.0.1:8']}}", waiting(1, 1));
    let report =
        Config::only("retries: 1\nretry_backoff_ms: 10\nmodule_overrides: {tcp: {retries: 2}}", &targets).check();
    report.assert_faults(&["ERROR 127.0.0.1:8 reachability", "ERROR 127.0.0.1:9 reachability"]);
    report.assert_says("127.0.0.1:8", "reachability", "(2 attempts)").assert_says(
        "127.0.0.1:9",
        "reachability",
        "(3 attempts)",
    );
}

#[test]
fn every_kind_of_client_gives_up_on_a_silent_server_and_leaves_nothing_behind() {
    enter_namespaces();
    let _listeners = (silent(1), std::net::UdpSocket::bind("127.0.0.1:1").unwrap());
    let modules = "certs: {targets: '127.0.0.1:1'}, http: {targets: 'http://me:${PW}@127.0.0.1:1/${PW}/..?${PW}'}, ntp: {targets: '127.0.0.1:1'}, \
        dns: {resolvers: '127.0.0.1:1', targets: a.test}, redis: {targets: '127.0.0.1:1', password_env: PW}, \
        postgres: {targets: 'postgres://me:${PW}@127.0.0.1:1/app'}, mysql: {targets: 'me:${PW}@tcp(127.0.0.1:1)/app'}";
    let config = Config::only("timeout_seconds: 0.5", modules);
    let daemon = config.daemon();
    let report = daemon.call("check_run", json!({}));
    assert_eq!(report["summary"], json!({"OK": 0, "WARN": 0, "BAD": 0, "ERROR": 7}), "{report}");
    for finding in report["findings"].as_array().unwrap() {
        assert_contains(finding["message"].as_str().unwrap(), "could not be measured: no answer");
    }
    let threads = format!("cat /proc/{}/task/*/comm || true", daemon.process.pid());
    wait_until("the runs' threads to end", || !sh(&threads).lines().any(|name| name == "checks"));
    assert_eq!(sh("ss -Htn state established dport = :1"), "");
    let targets = daemon.call("check_targets", json!({}));
    assert_eq!(targets["targets"][1], json!({"module": "http", "host": "127.0.0.1", "port": 1, "source": "config"}));
    daemon.audit(2);
    assert!(![report.to_string(), targets.to_string(), daemon.log()].concat().contains(PASSWORD));
}

#[test]
fn callers_who_wait_share_one_connection_and_hold_up_no_other_call() {
    enter_namespaces();
    let listener = silent(1);
    let config = Config::only(
        "timeout_seconds: 600\ncall_timeout_seconds: 600",
        &format!("memory: {{}}, tcp: {{targets: [{}]}}", waiting(1, 1)),
    );
    let daemon = config.daemon();
    let wait = |_| {
        let mut caller = daemon.connect();
        caller.send(&call_request("check_run", json!({"module": "tcp"})));
        caller
    };
    let callers: Vec<_> = (0..40).map(wait).collect();
    let (mut held, _) = listener.accept().unwrap();
    assert_eq!(daemon.call("check_run", json!({"module": "memory"}))["findings"][0]["check"], "memory");
    held.write_all(b"hello").unwrap();
    for caller in callers {
        assert_contains(caller.reply(), r#""worst":"OK""#);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_long_report_is_paged_and_its_summary_is_of_the_whole() {
    enter_namespaces();
    let targets: String = (1..=300).map(|port| format!("'127.0.0.1:{port}', ")).collect();
    let config = Config::only("", &format!("tcp: {{targets: [{targets}]}}"));
    let daemon = config.daemon();
    for (tool, list, field) in [("check_run", "findings", "target"), ("check_targets", "targets", "port")] {
        let (mut seen, mut offset) = (std::collections::BTreeSet::new(), json!(0));
        while !offset.is_null() {
            let page = daemon.call(tool, json!({"offset": offset}));
            assert_fields(&page, json!({"count": 300, "truncated": page.get("next_offset").is_some()}));
            assert!(page[list].as_array().unwrap().iter().all(|row| seen.insert(row[field].to_string())));
            offset = page["next_offset"].clone();
        }
        assert_eq!(seen.len(), 300);
    }
    let cut = &daemon.ask(json!({"tool": "check_run", "arguments": {"limit": 300}}))["results"][0]["result"];
    assert_fields(
        cut,
        json!({"worst": "ERROR", "truncated": true, "next_offset": cut["findings"].as_array().unwrap().len()}),
    );
}
