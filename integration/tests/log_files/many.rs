//! Several logs at once, on one host and across a fleet.

use super::*;

/// Many entries have the same second, and some are out of order.
fn lines(name: &str, numbers: std::ops::Range<u32>) -> String {
    let level = |n: u32| if n.is_multiple_of(5) { "ERROR" } else { "INFO" };
    let second = |n: u32| if n % 7 == 6 { n / 4 - 1 } else { n / 4 };
    numbers.map(|n| format!("2026-01-31T08:00:{:02}Z {} {name} {n}\n", second(n), level(n))).collect()
}

fn busy_host() -> Tree {
    let tree = host().file("var/log/syslog", lines("syslog", 10..20)).file("var/log/syslog.1", lines("syslog", 0..10));
    let tree = tree.file("var/log/web/access.log", lines("access", 0..20)).link("var/log/web/now", "access.log");
    let tree = tree.file("var/log/web/error.log-20260131", lines("gone", 0..5));
    let tree = tree.file("var/log/a.out", "a 1\na 2\na 3\na 4\n").file("var/log/b.out", "b 1\nb 2\nb 3\nb 4\n");
    tree.file("var/log/wtmp", "\x07\0\0x\0\0y\0").file("var/log/audit/audit.log", "never\n")
}

#[test]
fn every_known_log_is_merged_by_time_and_pages_give_each_entry_once() {
    let tree =
        busy_host().file("usr/share/doc/README.logs", "text").link("var/log/README", "../../usr/share/doc/README.logs");
    let all = tree.call("read_log", json!({"lines": 100}));
    assert_fields(&all, json!({"truncated": false, "unavailable": null}));
    assert_eq!(rows(&all).len(), 20 + 20 + 5 + 8);
    assert!(rows(&all).is_sorted_by_key(|row| row["time"].as_str()));
    assert_eq!(row(&all, "message", "ERROR gone 0")["source"], "/var/log/web/error.log");
    for lines in [3, 7] {
        assert_eq!(rows(&all_pages(json!({"lines": lines}), |page| tree.call("read_log", page))), rows(&all));
    }
    for (path, count) in [("/var/log/web", 25), ("/var/log/web/", 25), ("/var/log/*.out", 8)] {
        assert_eq!(rows(&tree.call("read_log", json!({"path": path}))).len(), count, "{path}");
    }
}

#[test]
fn a_summary_counts_each_log_and_puts_errors_first() {
    let summary = busy_host().call("read_log", json!({"summarize": true, "match": "syslog|access"}));
    assert_fields(&summary, json!({"scanned": 53, "matched": 40, "omitted": 0, "truncated": false}));
    let patterns = summary["patterns"].as_array().unwrap();
    assert_eq!(Value::from_iter(patterns.iter().map(|each| each["count"].clone())), json!([4, 4, 16, 16]));
    assert_fields(
        patterns.iter().find(|each| each["source"] != "/var/log/syslog").unwrap(),
        json!({"level": "err", "source": "/var/log/web/access.log", "pattern": "ERROR access <*>"}),
    );
}

#[test]
fn a_fleet_merges_rows_and_patterns_and_names_the_node_without_the_log() {
    let hosts = [with_app_log(lines("a", 0..6)), with_app_log(lines("b", 8..12)), host()];
    let [a, _b, _c] = fleet_of(|number, command| _ = command.args(["--host-root", hosts[number].root()]));
    let query = json!({"tool": "read_log", "arguments": {"path": APP}, "merge": {"where": ["level >= err"]}});
    let merged = a.call("fleet_query", query);
    assert_eq!(messages(&merged), ["ERROR b 10", "ERROR a 5", "ERROR a 0"]);
    assert_unavailable(&merged, APP, "not present");
    let query = json!({"tool": "read_log", "merge": {}, "arguments": {"summarize": true}});
    assert_eq!(column(&a.call("fleet_query", query), "level"), json!(["err", "err", "info", "info"]));
}
