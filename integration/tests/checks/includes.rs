//! A config that is made of several files.

use super::*;

/// The first file includes the others, in order.
fn joined(own: &str, included: &[&str]) -> Config {
    let tree = Config::of(format!("include: conf.d\n{own}")).0;
    Config(included.iter().enumerate().fold(tree, |tree, (at, text)| tree.file(&format!("conf.d/{at}.yml"), text)))
}

#[track_caller]
fn targets(own: &str, included: &[&str]) -> String {
    let in_checks = |module: &str| format!("checks: {{{module}}}");
    let included: Vec<String> = included.iter().map(|module| in_checks(module)).collect();
    let listing = joined(&in_checks(own), &included.iter().map(String::as_str).collect::<Vec<_>>()).json(&["targets"]);
    let address = |target: &Value| format!("{}:{}", target["host"].as_str().unwrap(), target["port"]);
    listing["targets"].as_array().unwrap().iter().map(address).collect::<Vec<_>>().join(" ")
}

#[test]
fn targets_add_up_unless_a_file_asks_to_replace_them() {
    let roles = ["certs: {targets: a}", "Certs: {Targets: [b, c]}, ntp: {targets: t}"];
    for (own, expected) in [
        ("", "a:443 b:443 c:443 t:123"),
        ("certs: ", "a:443 b:443 c:443 t:123"),
        ("certs: {targets: [d]}", "a:443 b:443 c:443 d:443 t:123"),
        ("certs: {targets: [b, a]}", "c:443 b:443 a:443 t:123"),
        ("certs: {targets: [d], replace: true}", "d:443 t:123"),
        ("certs: false", "t:123"),
        ("certs: {port: 8443}", "a:8443 b:8443 c:8443 t:123"),
        ("certs: {port: 8443, targets: a}", "a:443 b:443 c:443 a:8443 t:123"),
    ] {
        assert_eq!(targets(own, &roles), expected, "{own}");
    }
    assert_eq!(targets("certs: {targets: b}", &["certs: {port: 1}", "certs: {port: 2, targets: a}"]), "a:2 b:1");
    assert_eq!(targets("certs: {targets: b}", &["certs: {targets: '${UNSET}', enabled: false}"]), "b:443");
    assert_eq!(targets("certs: true", &["certs: {targets: a, enabled: false}"]), "a:443");
}

#[test]
fn one_files_password_is_not_sent_to_anothers_targets() {
    enter_namespaces();
    let config = joined(
        "checks: {redis: {targets: '127.0.0.1:2'}}",
        &["checks: {redis: {targets: '127.0.0.1:1', password_env: UNSET}}"],
    );
    let report = Report::of(config.command(), "redis");
    report.assert_says("127.0.0.1:1", "reachability", "password_env").assert_says(
        "127.0.0.1:2",
        "reachability",
        "refused",
    );
    let listed = call_with(config.command(), "check_list_modules", json!({}));
    assert_eq!(listed["configured"].as_array().unwrap().len(), host_modules().len() + 1);
}

#[test]
fn other_lists_add_up_too_and_one_that_is_replaced_has_a_note() {
    enter_namespaces();
    let shared = "allow_host: [a]\nrunbooks: {runbook: shared, remediation: shared}\nlabels: {a: 1, runbooks: x}\n\
        checks: {tcp: {targets: '127.0.0.1:1'}, disk: {ignore: '*'}}";
    let own = "allow_host: [b]\nrunbooks: {runbook: own}\nlabels: {b: 2, runbooks: y}\nchecks: {disk: {ignore: /none}}";
    let config = joined(own, &[shared, "include: 0.yml"]);
    let report = config.json(&["check", "tcp"]);
    assert_fields(&report, json!({"count": 1, "labels": {"a": "1", "b": "2", "runbooks": "y"}}));
    assert_fields(&report["findings"][0], json!({"runbook": "own", "remediation": "shared"}));
    assert_eq!(config.json(&["check", "disk"])["count"], 0);
    assert_ne!(
        joined("checks: {disk: {ignore: /none, replace: true}}", &[shared]).json(&["check", "disk"])["count"],
        0
    );
    let notes = &config.json(&["validate"])["notes"];
    assert_eq!((notes.as_array().unwrap().len(), &notes[0]["line"]), (1, &json!(2)), "{notes}");
}

#[test]
fn each_files_patterns_are_hidden() {
    enter_namespaces();
    let own =
        "redact: {patterns: 'ORD-[0-9]+'}\nchecks: {tcp: {targets: {name: ORD-12 of CUS-34, address: '127.0.0.1:1'}}}";
    let listing = joined(own, &["redact: {patterns: 'CUS-[0-9]+'}"]).json(&["targets"]);
    assert_eq!(listing["targets"][0]["name"], "[redacted] of [redacted]");
}

#[test]
fn a_slip_is_named_once_in_the_file_that_has_it() {
    let included =
        ["checks: {certs: {targets: a}}", "checks: {certs: {targets: b}}", "checks:\n  certs: {prot: 1}\n  Certs:"];
    let validation = joined("", &included).json(&["validate"]);
    let place = |problem: &Value| json!([problem["file"].as_str().unwrap().ends_with("/2.yml"), problem["line"]]);
    assert_eq!(
        validation["problems"].as_array().unwrap().iter().map(place).collect::<Value>(),
        json!([[true, 2], [true, 3]])
    );
}

#[test]
fn what_editors_leave_in_an_included_directory_is_passed_over_but_a_missing_file_is_not() {
    let tree = joined("", &["checks: {certs: {targets: a}}\n---\n"]).0;
    let tree = tree.link("conf.d/.#0.yml", "me@host.1234:1").file("conf.d/._0.yml", b"\0\x05\x16\x07");
    let tree =
        tree.file("conf.d/#0.yml#", "[").file("conf.d/0.yml~", "[").dir("conf.d/old.yml").fifo("conf.d/pipe.yml");
    let config = Config(tree);
    assert_eq!(config.json(&["targets"])["count"], 1);
    let (status, said) = Config(config.0.link("conf.d/role.yml", "absent")).run(&["targets"]);
    assert!(status == 1 && said.contains("role.yml"), "{said}");
}

#[test]
fn settings_that_many_files_share_cannot_multiply_the_limit() {
    let roles: Vec<String> = (0..100).map(|at| format!("checks: {{certs: {{targets: h{at}}}}}")).collect();
    let own = format!("checks: {{certs: {{ansible_groups: [{}]}}}}", "a,".repeat(2000));
    let (status, said) = joined(&own, &roles.iter().map(String::as_str).collect::<Vec<_>>()).run(&["validate"]);
    assert!(status == 1 && said.contains("line 2: it is too large"), "{said}");
}
