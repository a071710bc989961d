//! The config as people save it, and as they get it wrong.

use std::fs;

use super::*;

const CLEAN: &str = "timeout_seconds: 5\nlabels:\n  env: prod\nchecks:\n  tcp:\n    targets:\n      - name: a\n        address: 127.0.0.1:1\n        \
    max_latency_ms: 100\n      - name: b\n        address: 127.0.0.1:2\n        max_latency_ms: 100\n";

fn outcome(config: &Config) -> Value {
    let report = config.json(&["check", "tcp"]);
    let findings = ["target", "status", "message"].map(|field| column(&json!({"rows": report["findings"]}), field));
    json!([findings, report["labels"], config.json(&["targets"]), config.json(&["validate"])["valid"]])
}

#[test]
fn it_reads_the_same_however_it_was_saved() {
    enter_namespaces();
    let expected = outcome(&Config::of(CLEAN));
    assert_eq!((&expected[0][0][1], &expected[1], &expected[3]), (&json!("b"), &json!({"env": "prod"}), &json!(true)));
    let anchored = "x-usual: &usual {max_latency_ms: 100}\nlabels: {env: prod}\nchecks:\n  tcp:\n    targets:\n      \
        - {<<: *usual, name: a, address: '127.0.0.1:1'}\n      - {<<: *usual, name: b, address: '127.0.0.1:2'}";
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace("100", "\"100\"").replace(": 5", ": '5'"),
        format!("---\n# mine: ${{UNSET}}\n\n{}...\n", CLEAN.replace('\n', "  # why\n\n")),
        CLEAN.replace("checks", "Checks").replace("tcp", "TCP").replace("max_latency_ms", "Max-Latency-MS"),
        CLEAN.replace("100", "${UNSET:-100}"),
        anchored.to_owned(),
    ];
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in texts.iter().map(String::as_bytes).chain([&utf16[..]]) {
        assert_eq!(outcome(&Config::of(text)), expected, "{}", String::from_utf8_lossy(text));
    }
    let split = Config::of("include: conf.d\nlabels: {env: '${file:env}'}")
        .0
        .file("env", "prod\n")
        .file("conf.d/2.yml", CLEAN.replace("prod", "test").replace("tcp:", "tcp:\n    replace: true"));
    assert_eq!(outcome(&Config(split.file("conf.d/1.yml", "checks: {tcp: {targets: 'replaced:1'}}"))), expected);
    let piped = sh(&format!("{BINARY} targets --output json --config <(echo '{CLEAN}')"));
    assert_eq!(serde_json::from_str::<Value>(&piped).unwrap(), expected[2]);

    for empty in ["", "\u{feff}\r\n# nothing\r\n", "checks:\n", "checks:\n  disk:\n"] {
        let config = Config::of(empty);
        let listed = call_with(config.command(), "check_list_modules", json!({}));
        assert_eq!(listed["configured"], json!(host_modules()));
    }
}

#[test]
fn a_file_that_cannot_be_loaded_is_refused_with_its_line() {
    let bomb: String = (1..30).map(|at| format!("x-{at}: &a{at} [*a{0}, *a{0}, *a{0}, *a{0}]\n", at - 1)).collect();
    for (text, line, message) in [
        ("checks:\n\tdisk: {}\n", Some(2), "tab"),
        ("checks:\n  disk:\n    warn_pct: 1\n    warn_pct: 2\n", Some(4), "duplicate"),
        ("checks:\n  redis:\n    targets: [${UNSET}]\n", Some(3), "UNSET is not set"),
        ("retries:\u{a0}1\nlabels: {}\n", Some(2), "line 1 has a no-break space"),
        ("\ninclude: config.yml", Some(2), "loop"),
        (&format!("checks:\n  mysql:\n    targets: \"me:{PASSWORD}@tcp(db)/\n"), Some(3), "quote"),
        (&"#".repeat(2 << 20), None, "at most 1 MiB"),
        (&format!("x-0: &a0 x\n{bomb}"), None, "too "),
        (&format!("#{}\nx-a: '{}'", "x".repeat(900_000), "${file:config.yml}".repeat(5000)), Some(2), "at most 4 MiB"),
        (&"[".repeat(100_000), Some(1), "recursion limit"),
    ] {
        let config = Config::of(text);
        let validation = call_with(config.command(), "check_validate", json!({}));
        assert_eq!((&validation["valid"], &validation), (&json!(false), &config.json(&["validate"])));
        assert_contains(validation["load_error"].as_str().unwrap(), message);
        assert!(line.is_none_or(|line| validation["problems"][0]["line"] == line), "{validation}");
        assert_eq!((config.run(&["validate"]).0, config.run(&["check"]).0), (1, 1));
    }
}

#[test]
fn validate_lists_every_problem_and_keeps_notes_apart() {
    let config = Config::of(format!(
        "retrys: 2\nchecks:\n  postgress: {{}}\n  certs:\n    warn_day: 3\n  disk:\n    warn_pct: 120\n  mysql:\n    targets:\n      \
         - name: fine\n        dsn: me@tcp(db)/\n      - name: broken\n        dsn: me:{PASSWORD}@db\n  redis:\n    targets: redis://me:{PASSWORD}@db\nport: http\n"
    ));
    let validation = config.json(&["validate"]);
    let problems = validation["problems"]
        .as_array()
        .unwrap()
        .iter()
        .map(|problem| json!([problem["line"], problem["suggestion"]]));
    let expected =
        json!([[1, "retries"], [3, "postgres"], [5, "warn_days"], [7, null], [13, null], [15, null], [16, null]]);
    assert_eq!((problems.collect::<Value>(), validation.get("load_error")), (expected, None), "{validation}");
    let (status, text) = config.run(&["validate"]);
    assert!(
        status == 1
            && text.contains("line 5: unknown key `warn_day`; did you mean `warn_days`?")
            && text.contains("7 problems"),
        "{text}"
    );

    let config = Config::of(format!(
        "alert_routes: []\nchecks:\n  kafka: {{brokers: [k]}}\n  certs:\n  postgres:\n    targets:\n      - dsn: postgres://me:{PASSWORD}@db\n      \
         - {{dsn: host=db, password_env: {PASSWORD}}}\n  ntp: {{ansible_inventory: absent}}\n"
    ));
    let (validation, (status, _)) = (config.json(&["validate"]), config.run(&["validate"]));
    let mut lines: Vec<_> =
        validation["notes"].as_array().unwrap().iter().map(|note| note["line"].as_u64().unwrap()).collect();
    lines.sort_unstable();
    assert_eq!((status, &validation["valid"], lines), (0, &json!(true), vec![1, 3, 4, 5, 7, 8, 9]), "{validation}");
    let (_, findings) = config.run(&["check", "kafka"]);
    assert_contains(findings, "no such module");
}

#[test]
fn a_key_that_only_the_daemon_needs_stops_only_the_daemon() {
    enter_namespaces();
    let config = Config::only("nats_url: ${BROKER}", "tcp: {targets: '127.0.0.1:1'}");
    assert_eq!(config.json(&["check"])["findings"][0]["target"], "127.0.0.1:1");
    assert_contains(fails(config.command().env("FLEETMIND_TOKEN", TOKEN)), "line 1: the environment variable BROKER");
    assert_eq!(config.json(&["validate"])["problems"][0]["line"], 1);
    let token = config.command().env("FLEETMIND_TOKEN", TOKEN).arg("token").output().unwrap();
    assert!(token.status.success() && String::from_utf8_lossy(&token.stderr).contains("BROKER"));
    assert_eq!(Config::only("host_root: ${ROOT}", "").run(&["check"]).0, 1);
}

#[test]
fn an_unknown_module_is_an_error_by_itself_and_the_others_run() {
    enter_namespaces();
    let modules = "mssql: {dsn: '${UNSET}'}, kafka: [k], postgress: false, tcp: {targets: '127.0.0.1:1'}";
    let config = Config::only("module_overrides: {mssql: {retries: 1}}", modules);
    let report = config.check();
    report.assert_faults(&["ERROR kafka module", "ERROR mssql module", "ERROR 127.0.0.1:1 reachability"]);
    report.assert_says("mssql", "module", "did you mean `mysql`?").assert_leads_to(
        "mssql",
        "module",
        config.command(),
        "redis",
    );
    assert_fields(&config.json(&["validate"]), json!({"valid": false, "problem_count": 2}));

    let (status, said) = Config::of(format!("checks:\n  me:{PASSWORD}@tcp(db): 1")).run(&["check"]);
    assert!(status == 1 && !said.contains("swordfish"), "{said}");
}

#[test]
fn a_command_that_is_outside_the_configured_fleet_says_so() {
    enter_namespaces();
    let query = json!({"tool": "check_run", "arguments": {"module": "raid"}, "merge": {}});
    let output =
        Config::of("fleet: true").command().args(["call", "fleet_query", &query.to_string()]).output().unwrap();
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert_fields(&answer, json!({"asked": 1, "worst": "ERROR"}));
    assert_unavailable(&answer, "every other node", "only `fleetmind serve` joins");
    assert_fields(
        &call_with(Config::of("").command(), "fleet_query", query),
        json!({"worst": "OK", "unavailable": null}),
    );
}

#[test]
fn a_config_directory_that_may_not_be_entered_is_not_taken_for_no_config() {
    let tree = Tree::new().file("fleetmind/config.yml", "retries: 1");
    let validate = format!(
        "XDG_CONFIG_HOME={0} setpriv --reuid 65534 --regid 65534 --clear-groups {0}/binary validate",
        tree.root()
    );
    let said = sh(&format!(
        "cd {}; cp {BINARY} binary; chmod -R a+rX .; chmod 700 fleetmind; {validate} || true",
        tree.root()
    ));
    assert_contains(said, "Permission denied");
}

#[test]
fn an_edit_needs_no_restart_and_a_broken_one_stops_nothing() {
    enter_namespaces();
    let config = Config::of("checks: {tcp: {targets: [typo]}}");
    let daemon = config.daemon();
    let rewrite = |text: &str| fs::write(config.0.path("config.yml"), text).unwrap();
    assert_contains(daemon.call_error("check_run", json!({})), "line 1: `address`: write HOST:PORT");
    rewrite(CLEAN);
    assert_eq!(daemon.call("check_run", json!({"module": "tcp"}))["count"], 2);
    rewrite("checks: [\n");
    assert_contains(daemon.call("check_validate", json!({}))["load_error"].as_str().unwrap(), "line");
    assert_fields(&daemon.call("check_list_modules", json!({})), json!({"configured": null}));
    assert!(daemon.call("memory_info", json!({}))["total_bytes"].is_u64());

    let over_stdio = sh(&format!(
        "echo '{}' | {BINARY} mcp --config {}/config.yml",
        call_request("checkfleet_validate", json!({})),
        config.0.root()
    ));
    assert_contains(over_stdio, "load_error");
    rewrite(&CLEAN.replace("name: b", "name: c"));
    assert_eq!(daemon.call("check_run", json!({"module": "tcp"}))["findings"][1]["target"], "c");
}

#[test]
fn the_example_is_valid_as_it_is_and_with_every_line_turned_on() {
    let example = include_str!("../../../config.example.yml");
    assert_eq!(Config::of(example).json(&["validate"])["valid"], true);
    let config = Config::of(example.replace("\n# ", "\n"));
    assert_eq!(config.json(&["validate"])["problems"], json!([]));
    let listed = call_with(config.command(), "check_list_modules", json!({}));
    assert_eq!(
        listed["configured"].as_array().unwrap().len() + 1,
        listed["modules"].as_array().unwrap().len(),
        "all but the clock"
    );
}
