//! check, explain and perms, as a person and a script meet them.

use super::*;

/// A host whose memory is WARN.
fn short_of_memory() -> Config {
    let runbooks = "runbooks: [{check: mem*, target: other, runbook: no}, {check: memory, remediation: \"Stop \\e[2Jit\"}, {runbook: 'https://wiki/all', remediation: later}]";
    let config = Config::only(&format!("host_root: ${{ROOT}}\n{runbooks}"), "memory: {}, sensors: {}");
    let text = std::fs::read_to_string(config.0.path("config.yml")).unwrap().replace("${ROOT}", config.0.root());
    Config(
        config
            .0
            .file("config.yml", text)
            .file("proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 8 kB\n")
            .file("proc/vmstat", "oom_kill 0"),
    )
}

#[test]
fn the_exit_status_says_whether_it_ran_and_gates_only_on_request() {
    let config = short_of_memory();
    let status = |arguments: &[&str]| config.run(&[&["check"], arguments].concat()).0;
    assert_eq!(
        [status(&[]), status(&["--exit-on", "bad"]), status(&["--exit-on", "error"]), status(&["--exit-on", "WARN"])],
        [0, 0, 0, 2]
    );
    assert_eq!(
        config.run(&["check", "sensors", "--exit-on", "warn"]),
        (0, "No findings: there is nothing of the kind to check here.\n".into())
    );
    for (module, message) in [("memroy", "did you mean `memory`?"), ("disk", "turned off"), ("redis", "not configured")]
    {
        assert_contains(fails(config.command().args(["check", module])), message);
    }
    assert_eq!(status(&["--exit-on", "never"]), 1);
    assert_eq!(Config::only("", "kafka: {}").run(&["check", "--exit-on", "bad"]).0, 2);
}

#[test]
fn the_report_has_the_agreed_shape_by_every_route() {
    let config = short_of_memory();
    let report = config.json(&["check"]);
    assert_fields(
        &report,
        json!({"schema": 1, "worst": "WARN", "status": "WARN", "count": 2, "labels": {}, "summary": {"OK": 1, "WARN": 1, "BAD": 0, "ERROR": 0}}),
    );
    assert!(report["duration_ns"].is_u64() && report["started"].as_str().unwrap().ends_with('Z'));
    assert_fields(
        &report["findings"][0],
        json!({"check": "memory", "value": 8, "runbook": "https://wiki/all", "remediation": "Stop \u{1b}[2Jit"}),
    );
    assert_fields(&report["findings"][1], json!({"status": "OK", "runbook": null, "remediation": null}));
    let daemon = config.daemon();
    let timeless = |mut report: Value| {
        for finding in report["findings"].as_array_mut().unwrap() {
            assert!(finding["since"].take().is_string() && finding["age_seconds"].take().is_number());
        }
        report["findings"].take()
    };
    assert_eq!(timeless(daemon.call("check_run", json!({}))), timeless(report));
    for name in ["run", "list_modules", "validate", "explain", "targets"].map(|name| format!("checkfleet_{name}")) {
        assert_eq!(daemon.post(&[], &call_request(&name, json!({}))).json()["result"]["isError"], false, "{name}");
        assert!(TOOLS.iter().all(|tool| tool["name"] != name));
    }
    assert_contains(daemon.call_error("check_explain", json!({"module": "postgresql"})), "did you mean `postgres`?");
}

fn at_a_terminal(config: &Config, variables: &str) -> String {
    let line = format!(
        "env -u CI -u CLICOLOR -u NO_COLOR TERM=xterm {variables} {BINARY} check --config {}/config.yml",
        config.0.root()
    );
    sh(&format!("script -qec 'stty cols 200; {line}' /dev/null </dev/null"))
}

#[test]
fn text_has_colour_only_at_a_terminal_that_wants_it() {
    let config = short_of_memory();
    let plain = config.run(&["check"]).1;
    assert!(plain.starts_with("WARN   memory  host  8% is available") && !plain.contains('\u{1b}'), "{plain}");
    assert_contains(&plain, "> fleetmind call list_processes '{\"sort\"");
    let coloured = at_a_terminal(&config, "");
    assert!(coloured.contains("\u{1b}[33mWARN") && !coloured.contains("\u{1b}[2J"), "{coloured:?}");
    for variable in ["NO_COLOR=1", "CHECKFLEET_NO_COLOR=1"] {
        let screen = at_a_terminal(&config, variable);
        assert!(screen.contains("WARN   memory") && !screen.contains("\u{1b}[33m"), "{screen:?}");
    }
}

#[test]
fn a_long_run_shows_its_progress_at_a_terminal_alone() {
    enter_namespaces();
    let _silent = std::net::TcpListener::bind("127.0.0.1:1").unwrap();
    let config = Config::only("timeout_seconds: 3", "redis: {targets: ['127.0.0.1:1', '127.0.0.1:2']}");
    assert_contains(at_a_terminal(&config, ""), "1 of 2 targets checked");
    assert!(!config.run(&["check"]).1.contains("targets checked"));
}

#[test]
fn explain_gives_the_defaults_that_the_design_fixes() {
    for (module, defaults) in [
        ("certs", "port=443 warn_days=30 crit_days=7"),
        ("ntp", "port=123 offset_warn_ms=100 offset_crit_ms=1000"),
        ("mysql", "conn_warn_pct=80 lag_warn_seconds=10 lag_crit_seconds=60"),
        ("redis", "port=6379 mem_warn_pct=80 lag_warn_bytes=16777216 lag_crit_bytes=134217728"),
        (
            "postgres",
            "lag_warn_bytes=33554432 lag_crit_bytes=134217728 conn_warn_pct=80 wraparound_warn_age=1500000000",
        ),
        ("postgres", "wraparound_crit_age=1900000000 slot_warn_bytes=536870912 slot_crit_bytes=2147483648"),
    ] {
        let explained = call("check_explain", json!({"module": module}));
        assert_eq!(explained, Config::of("").json(&["explain", module]));
        for (key, default) in defaults.split(' ').map(|pair| pair.split_once('=').unwrap()) {
            assert_eq!(row(&json!({"rows": explained["modules"][0]["keys"]}), "key", key)["default"], default);
        }
    }
    let explained = json!({"rows": call("check_explain", json!({}))["modules"]});
    assert_eq!(column(&explained, "module"), call("check_list_modules", json!({}))["modules"]);
    assert_eq!(
        Config::of("").json(&["perms", "redis"])["modules"][0]["grant"],
        succeeds(fleetmind().args(["perms", "redis"]))
    );
}
