//! What the built-in rules cannot know: a site's own patterns, and FleetMind's own secrets.

use std::process::{Command, Stdio};

use crate::support::*;

fn configured(tree: &Tree) -> Command {
    let mut command = tree.under(fleetmind());
    command.env("FLEETMIND_CONFIG", tree.path("config.yml"));
    command
}

fn running(arguments: &[&str]) -> Tree {
    Tree::new().process(50, "job", 'S').file("proc/50/cmdline", arguments.join("\0"))
}

fn commands(result: &Value) -> Value {
    column(result, "command")
}

#[test]
fn a_sites_patterns_are_hidden_before_any_filter_sees_them() {
    let tree = running(&["notify", "ann.lee@example.org", "CUST-123456", "iban=DE0212", "getty@tty1.service"])
        .link("proc/50/cwd", "/srv/CUST-123456/in")
        .file("config.yml", "redact:\r\n  patterns: [email, 'CUST-[0-9]{6}', 'iban=(?<secret>\\w+)']\r\n");
    let found = |pattern: &str| {
        let arguments = json!({"where": format!("command ~ {pattern}"), "fields": "command"});
        commands(&call_with(configured(&tree), "list_processes", arguments))
    };
    assert_eq!(found("notify"), json!(["notify [redacted] [redacted] iban=[redacted] getty@tty1.service"]));
    assert_eq!(found("CUST-1"), json!([]));
    let process = call_with(configured(&tree), "get_process", json!({"pid": 50}));
    assert_eq!(process["working_directory"], "/srv/[redacted]/in");
}

#[test]
fn a_bad_pattern_is_named_and_nothing_is_served_without_it() {
    for (config, complaint) in [
        ("redact:\n  patterns:\n    - email\n    - 'hush(['\n", "line 4: `redact.patterns`, item 2: not a regular"),
        ("redact: {patterns: ['(hush)*']}", "`redact.patterns`, item 1: the pattern matches empty text"),
        ("redact: {patterns: [[hush]]}", "`redact.patterns`, item 1: write a regular expression"),
        ("redact: {pattern: [email]}", "patterns"),
        ("include: absent.yml", "absent.yml"),
        ("redact: [email]", "`redact` takes the key `patterns`"),
        ("redact:\n  patterns: [email]\nport: [1\n", "config.yml line"),
    ] {
        let tree = Tree::new().file("config.yml", config);
        for arguments in [&["validate"][..], &["mcp"], &["serve", "--port", "0"], &["call", "list_processes"]] {
            let output = configured(&tree).args(arguments).stdin(Stdio::null()).output().unwrap();
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(!output.status.success() && !said.contains("hush"), "{arguments:?} with {config}: {said}");
            assert_contains(said, complaint);
        }
    }
}

#[test]
fn its_own_tokens_and_passwords_are_hidden_with_no_name_before_them() {
    let client_token = succeeds(fleetmind().env("FLEETMIND_TOKEN", TOKEN).args(["client-config", "cursor"]));
    let client_token = &client_token[client_token.find("fmc_").unwrap()..][..68];
    let secrets = [TOKEN, "the-token-before-this-one", client_token, "blue-heron-7", "red/kite-12", "grey-owl-345"];
    let attached: Vec<String> = secrets.iter().map(|secret| format!("-x{secret}")).collect();
    let arguments: Vec<&str> = ["postgres"].into_iter().chain(attached.iter().map(String::as_str)).collect();
    let config = "checks:\n  redis: {targets: ['127.0.0.1:1'], password_env: OF_REDIS}\n  postgres:\n    targets:\n      \
        - dsn: postgres://me:red%2Fkite-12@127.0.0.1:1/db\n      - dsn: host=127.0.0.1 port=2 user=me password=postgres\n";
    let tree = running(&arguments).file("config.yml", config);
    let command = || {
        let mut command = configured(&tree);
        command.env("FLEETMIND_TOKEN", TOKEN).env("FLEETMIND_PREVIOUS_TOKEN", secrets[1]).env("OF_REDIS", secrets[3]);
        command.env("FLEETMIND_NATS_URL", "nats://me:grey-owl-345@127.0.0.1:1");
        command
    };
    // A password that is a mere word stays, since the gap would tell what it is.
    let wanted = json!([format!("postgres{}", " -x[redacted]".repeat(secrets.len()))]);
    assert_eq!(commands(&call_with(command(), "list_processes", json!({"fields": "command"}))), wanted);

    let daemon = Daemon::spawn(command().args(["serve", "--port", "0", "--log-level", "debug"]));
    assert_eq!(commands(&daemon.call("list_processes", json!({"fields": "command"}))), wanted);
    daemon.request("GET", &format!("/{TOKEN}"), &[], "");
    daemon.call("list_processes", json!({"where": format!("name = {TOKEN}")}));
    daemon.audit(2);
    let log = daemon.log();
    assert!(log.contains(r#""/[redacted]""#) && secrets.iter().all(|secret| !log.contains(secret)), "{log}");
}

#[test]
fn a_password_that_is_added_to_the_config_is_hidden_from_the_next_run_on() {
    let tree = running(&["job", "green-finch-8"]).file("config.yml", "checks: {}\n");
    let daemon = Daemon::spawn(configured(&tree).env("FLEETMIND_TOKEN", TOKEN).args(["serve", "--port", "0"]));
    let shown = || commands(&daemon.call("list_processes", json!({"fields": "command"})));
    assert_eq!(shown(), json!(["job green-finch-8"]));
    let config = "checks: {http: {targets: ['http://me:green-finch-8@127.0.0.1:1/']}}\n";
    std::fs::write(tree.path("config.yml"), config).unwrap();
    daemon.call("check_run", json!({"module": "http"}));
    assert_eq!(shown(), json!(["job [redacted]"]));
}

#[test]
fn a_findings_message_is_redacted() {
    let config = "redact: {patterns: ['[Cc]onnection refused']}\nchecks: {tcp: {targets: ['127.0.0.1:1']}}\n";
    let tree = Tree::new().file("config.yml", config);
    let output = configured(&tree).args(["check", "tcp", "--output", "json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_contains(report["findings"][0]["message"].as_str().unwrap(), "[redacted]");
}
