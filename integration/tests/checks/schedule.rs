//! The daemon's schedule, the runs that callers share, and what is remembered of a finding.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::process::Signal;

use super::*;

/// A server that greets with `hello`, or with something else once it is broken.
struct Greeter {
    connections: Arc<AtomicUsize>,
    is_broken: Arc<AtomicBool>,
}

impl Greeter {
    fn on(port: u16) -> Self {
        let (listener, connections, is_broken) = (
            TcpListener::bind(("127.0.0.1", port)).unwrap(),
            Arc::new(AtomicUsize::new(0)),
            Arc::new(AtomicBool::new(false)),
        );
        let greeter = Self { connections: connections.clone(), is_broken: is_broken.clone() };
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                let _ = stream.write_all(if is_broken.load(Ordering::SeqCst) { b"sorry\n" } else { b"hello\n" });
            }
        });
        greeter
    }

    fn count(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    fn set_broken(&self, is_broken: bool) {
        self.is_broken.store(is_broken, Ordering::SeqCst);
    }
}

fn greeted(name: &str, port: u16) -> String {
    format!("{{name: {name}, address: '127.0.0.1:{port}', expect_banner: hello}}")
}

fn only_finding(daemon: &Daemon, arguments: Value) -> Value {
    let report = daemon.call("check_run", arguments);
    assert_eq!(report["count"], 1, "{report}");
    report["findings"][0].clone()
}

#[test]
fn callers_get_the_scheduled_run_until_one_asks_for_a_fresh_one() {
    enter_namespaces();
    let server = Greeter::on(1);
    let config = Config::only("check_interval_seconds: 3600", &format!("tcp: {{targets: [{}]}}", greeted("app", 1)));
    let daemon = config.daemon();
    wait_until("the run that no one asked for", || server.count() == 1);
    let first = only_finding(&daemon, json!({}));
    server.set_broken(true);
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| assert_eq!(daemon.call("host_overview", json!({}))["worst"], "OK"));
        }
    });
    let later = only_finding(&daemon, json!({"max_age_seconds": 3000}));
    assert_fields(&later, json!({"status": "OK", "since": first["since"], "silenced": false}));
    assert!(later["age_seconds"].as_f64() > first["age_seconds"].as_f64() && server.count() == 1, "{later}");

    assert_eq!(only_finding(&daemon, json!({"max_age_seconds": 0}))["status"], "BAD");
    assert_eq!((&daemon.call("host_overview", json!({}))["worst"], server.count()), (&json!("BAD"), 2));
}

#[test]
fn a_crowd_that_wants_fresh_findings_shares_runs_and_is_not_held_up_by_a_silent_target() {
    enter_namespaces();
    let (server, silent) = (Greeter::on(1), TcpListener::bind("127.0.0.1:2").unwrap());
    let targets = format!("tcp: {{targets: [{}, {}]}}", greeted("app", 1), greeted("silent", 2));
    let config = Config::only("timeout_seconds: 600\ncall_timeout_seconds: 5", &targets);
    let daemon = config.daemon();
    wait_until("the scheduled run", || server.count() == 1);
    server.set_broken(true);
    let started = std::time::Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..30 {
            scope.spawn(|| {
                let report = Report(daemon.call("check_run", json!({"max_age_seconds": 0})));
                assert_eq!(
                    column(&json!({"rows": report.0["findings"]}), "status"),
                    json!(["ERROR", "BAD"]),
                    "{}",
                    report.0
                );
            });
        }
    });
    assert!(server.count() as u64 <= 2 + started.elapsed().as_secs(), "{}", server.count());
    silent.set_nonblocking(true).unwrap();
    assert!(silent.incoming().map_while(Result::ok).count() <= 1);
}

#[test]
fn a_change_of_status_is_found_unasked_and_its_since_outlasts_a_restart() {
    enter_namespaces();
    let server = Greeter::on(1);
    let general = "check_interval_seconds: 0\nmodule_overrides: {tcp: {interval: 200ms}}";
    let config = Config::only(general, &format!("tcp: {{targets: [{}]}}", greeted("app", 1)));
    let start =
        || Daemon::spawn(config.command().env("FLEETMIND_TOKEN", TOKEN).args(["--port=0", "--history-max-mib=8"]));
    let mut daemon = start();
    let changes = |daemon: &Daemon| daemon.call("list_changes", json!({"where": "kind = finding"}));
    wait_until("two runs", || server.count() >= 2);
    server.set_broken(true);
    wait_until("the change", || !rows(&changes(&daemon)).is_empty());
    // A change that is made during a call is dated at the end of that call's window, so it is asked for again.
    let change = rows(&changes(&daemon))[0].clone();
    let bad = only_finding(&daemon, json!({}));
    assert_fields(&change, json!({"subject": format!("tcp app {}", bad["aspect"].as_str().unwrap()), "after": "BAD"}));
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(time(&bad["since"]), time(&change["time"]));

    wait_until("another second", || jiff::Timestamp::now().as_second() > time(&bad["since"]));
    let before = rows(&changes(&daemon)).len();
    daemon.process.signal(Signal::TERM);
    daemon.process.exit_status();
    let daemon = start();
    assert_fields(&only_finding(&daemon, json!({})), json!({"status": "BAD", "since": bad["since"]}));
    assert_eq!(rows(&changes(&daemon)).len(), before);
    server.set_broken(false);
    wait_until("the recovery", || rows(&changes(&daemon)).iter().any(|change| change["before"] == "BAD"));
}

#[test]
fn an_edit_takes_effect_at_once_and_a_broken_file_does_not_stop_the_schedule() {
    enter_namespaces();
    let (first, second) = (Greeter::on(1), Greeter::on(2));
    let role = |port| format!("checks: {{tcp: {{targets: [{}]}}}}", greeted("app", port));
    let config = Config(Config::only("include: role.yml\ncheck_interval_seconds: 0.2", "").0.file("role.yml", role(1)));
    let daemon = config.daemon();
    assert_eq!(only_finding(&daemon, json!({}))["status"], "OK");
    second.set_broken(true);
    fs::write(config.0.path("role.yml"), role(2)).unwrap();
    assert_eq!(only_finding(&daemon, json!({}))["status"], "BAD");

    fs::write(config.0.path("role.yml"), "checks: [").unwrap();
    assert_contains(daemon.call_error("check_run", json!({})), "role.yml line");
    let (asked_first, asked_second) = (first.count(), second.count());
    wait_until("more runs", || second.count() > asked_second + 2);
    assert_eq!(first.count(), asked_first);
    let overview = daemon.call("host_overview", json!({}));
    assert_eq!(column(&json!({"rows": overview["findings"]}), "check"), json!(["tcp", "config"]), "{overview}");
}

#[test]
fn validate_names_the_modules_that_have_no_schedule() {
    let (_, said) = Config::of("module_overrides: {disk: {interval: off}, clock: {interval: 1d}}").run(&["validate"]);
    assert_contains(said, "until someone asks: disk\n");
    let (status, said) = Config::of("module_overrides: {disk: {interval: often}}").run(&["validate"]);
    assert!(status == 1 && said.contains("line 1: `interval`: write a time"), "{said}");
}

#[test]
fn muted_findings_stay_listed_and_count_nowhere() {
    enter_namespaces();
    let rules = "maintenance: [{check: redis}, {check: tcp, daily: sometimes}]\n\
        depends_on: [{check: certs, on_check: tcp, same_host: true}]";
    let config = Config::only(
        rules,
        "redis: {targets: '127.0.0.1:1'}, certs: {targets: '127.0.0.1:2'}, tcp: {targets: '127.0.0.1:3'}",
    );
    let report = config.check();
    report.assert_faults(&[
        "ERROR 127.0.0.1:3 reachability",
        "WARN 127.0.0.1:2 reachability",
        &format!("WARN {}/config.yml rules", config.0.root()),
        "ERROR 127.0.0.1:1 reachability",
    ]);
    assert_fields(&report.0, json!({"summary": {"OK": 0, "WARN": 2, "BAD": 0, "ERROR": 1}, "silenced_count": 1}));
    assert_eq!(report.finding("127.0.0.1:2", "reachability")["suppressed_by"], "tcp 127.0.0.1:3");
    let (status, said) = config.run(&["check", "redis", "--exit-on", "warn"]);
    assert!(status == 0 && said.contains("[silenced by maintenance]"), "{said}");
    let (status, said) = config.run(&["validate"]);
    assert!(status == 1 && said.contains("line 1: `daily`: write HH:MM-HH:MM"), "{said}");
}

#[test]
fn ok_comes_with_the_services_that_nothing_checks() {
    enter_namespaces();
    let _servers = (
        Greeter::on(5432),
        Process::spawn(Command::new("python3").args(["-m", "http.server", "-b", "127.0.0.1", "7001"])),
    );
    wait_until("the second server", || !sh("ss -Hltn sport = :7001").is_empty());
    let uncovered = |modules: &str| {
        let report = Config::only("", modules).check().0;
        assert_eq!(report["worst"], "OK", "{report}");
        let all = report["not_covered"].as_array().unwrap();
        assert!(all.iter().any(|each| each["kind"] == "source" && each["name"] == "disk"), "{report}");
        let services = all.iter().filter(|each| each["kind"] == "service");
        services.map(|each| format!("{} {}", each["module"].as_str().unwrap(), each["ports"])).collect::<Vec<_>>()
    };
    assert_eq!(uncovered(""), ["postgres [5432]", "tcp [7001]"]);
    assert_eq!(uncovered(&format!("tcp: {{targets: [{}]}}", greeted("db", 5432))), ["tcp [7001]"]);
    assert_eq!(uncovered("expect: [{name: web, tool: list_sockets, where: local_port = 7001}]"), ["postgres [5432]"]);
}

#[test]
fn two_targets_of_one_name_are_told_apart() {
    enter_namespaces();
    check("tcp: {targets: [{name: db, address: '127.0.0.1:1'}, {name: db, address: '127.0.0.1:2'}]}")
        .assert_faults(&["ERROR db reachability", "ERROR db #2 reachability"])
        .assert_says("db #2", "reachability", "127.0.0.1:2");
}

#[test]
fn a_cause_that_has_passed_lowers_nothing() {
    enter_namespaces();
    let general = "module_overrides: {tcp: {interval: off}}\ndepends_on: [{check: expect, on_check: tcp}]";
    let modules = format!(
        "expect: [{{name: own, tool: list_mounts, expect: count = 0}}], tcp: {{targets: [{}]}}",
        greeted("app", 1)
    );
    let config = Config::only(general, &modules);
    let daemon = config.daemon();
    let fresh = json!({"module": "expect", "max_age_seconds": 0});
    assert_eq!(only_finding(&daemon, fresh.clone())["suppressed_by"], "tcp app");
    let metrics = daemon.request("GET", "/metrics", &[("authorization", &format!("Bearer {TOKEN}"))], "").body;
    assert!(
        metrics.lines().any(|line| line.starts_with("fleetmind_finding_status{") && line.ends_with(" 2")),
        "{metrics}"
    );
    let _server = Greeter::on(1);
    assert_eq!(only_finding(&daemon, fresh)["status"], "BAD");
}
