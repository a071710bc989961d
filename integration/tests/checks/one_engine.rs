//! Every way of asking gives the same findings.

use std::io::Write;
use std::net::TcpListener;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

const STATUSES: [&str; 4] = ["OK", "WARN", "BAD", "ERROR"];

/// A target that has this status: it greets rightly or wrongly, or is not there. An expectation gives the WARN.
fn target(name: usize, status: usize) -> String {
    let tcp = |port, banner| format!("tcp: {{name: t{name}, address: '127.0.0.1:{port}', expect_banner: {banner}}}");
    match STATUSES[status] {
        "OK" => tcp(1, "hello"),
        "WARN" => format!("expect: {{name: t{name}, tool: list_mounts, expect: count = 0, status: warn}}"),
        "BAD" => tcp(1, "goodbye"),
        _ => tcp(2, "hello"),
    }
}

#[test]
fn worst_agrees_everywhere_whatever_is_muted() {
    enter_namespaces();
    let greeter = TcpListener::bind("127.0.0.1:1").unwrap();
    std::thread::spawn(move || greeter.incoming().flatten().for_each(|mut stream| _ = stream.write_all(b"hello\n")));
    let config = Config::only("include: role.yml", "");
    std::fs::write(config.0.path("role.yml"), "checks: {}").unwrap();
    let daemon = config.daemon();

    let settings = ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 8,
        ..Default::default()
    };
    // Each target has a status, and is left alone, muted, or lowered to WARN.
    let outcome = TestRunner::new(settings).run(&prop::collection::vec((0..4usize, 0..3usize), 1..5), |targets| {
        let of_module = |module: &str| {
            let all = targets.iter().enumerate().map(|(name, (status, _))| target(name, *status));
            all.filter_map(|text| Some(text.strip_prefix(module)?.to_owned())).collect::<Vec<_>>().join(",")
        };
        let window = |(name, (_, rule)): (usize, &(usize, usize))| {
            (*rule > 0).then(|| format!("{{target: t{name}, action: {}}},", ["mute", "warn"][rule - 1]))
        };
        let windows: String = targets.iter().enumerate().filter_map(window).collect();
        let text = format!(
            "maintenance: [{windows}]\nchecks: {{tcp: {{targets: [{}]}}, expect: [{}]}}",
            of_module("tcp:"),
            of_module("expect:")
        );
        std::fs::write(config.0.path("role.yml"), text).unwrap();
        let worst = targets.iter().map(|(status, rule)| [*status, 0, (*status).min(1)][*rule]).max().unwrap();

        let merged = |tool: &str| daemon.ask(json!({"tool": tool, "merge": {}}))["worst"].take();
        let answers = [
            daemon.call("check_run", json!({"limit": 1}))["worst"].take(),
            daemon.call("host_overview", json!({}))["worst"].take(),
            merged("check_run"),
            merged("host_overview"),
            config.json(&["check"])["worst"].take(),
            STATUSES[worst_in_metrics(&daemon)].into(),
        ];
        prop_assert_eq!(answers, [(); 6].map(|()| json!(STATUSES[worst])));
        prop_assert_eq!(config.run(&["check", "--exit-on", "bad"]).0, if worst >= 2 { 2 } else { 0 });
        Ok(())
    });
    outcome.unwrap();
}

fn worst_in_metrics(daemon: &Daemon) -> usize {
    let text = daemon.request("GET", "/metrics", &[("authorization", &format!("Bearer {TOKEN}"))], "").body;
    let series = |name: &'static str| text.lines().filter_map(move |line| line.strip_prefix(name)?.rsplit_once(' '));
    let is_silenced =
        |labels: &str| series("fleetmind_finding_silenced").any(|(own, value)| own == labels && value.starts_with('1'));
    let counted = series("fleetmind_finding_status").filter(|(labels, _)| !is_silenced(labels));
    counted.map(|(_, status)| status.parse::<f64>().unwrap() as usize).max().unwrap_or(0)
}

#[test]
fn the_overview_judges_memory_as_the_check_does() {
    let gib = |count: u64| count << 20;
    let tree = Tree::new()
        .file("proc/meminfo", format!("MemTotal: {} kB\nMemFree: {0} kB\nMemAvailable: {} kB\n", gib(32), gib(1)))
        .file(
            "proc/spl/kstat/zfs/arcstats",
            format!("9 1 0x01\nname type data\nsize 4 {}\nc_min 4 {}\n", gib(22) << 10, gib(1) << 10),
        );
    let overview = |modules| {
        call_with(tree.under(Config::only("", modules).command()), "host_overview", json!({"wait_seconds": 8}))
    };
    let calm = overview("memory: {}");
    assert_near(&calm["saturation"]["memory_used_percent"], 31.3, 0.1);
    assert_eq!(calm["saturated"], json!([]), "{calm}");
    let strict = overview("memory: {available_warn_pct: 80}");
    assert_eq!(strict["saturated"][0]["kind"], "memory", "{strict}");
}

#[test]
fn a_healthy_target_that_is_slow_is_no_fault_of_the_host() {
    enter_namespaces();
    let slow = TcpListener::bind("127.0.0.1:1").unwrap();
    let config = Config::only("", "tcp: {targets: [{address: '127.0.0.1:1', expect_banner: hello}]}");
    let daemon = config.daemon();
    let (mut held, _) = slow.accept().unwrap();
    let hurried = wait_for("the config to be read", || {
        Some(daemon.call("host_overview", json!({}))).filter(|overview| !overview.to_string().contains("every module"))
    });
    assert_fields(&hurried, json!({"worst": "OK", "findings": []}));
    assert_unavailable(&hurried, "the findings of tcp", "not checked within");
    assert!(!hurried["headline"].as_str().unwrap().contains("within"), "{hurried}");
    held.write_all(b"hello\n").unwrap();
    wait_until("its finding", || daemon.call("host_overview", json!({}))["summary"]["OK"] == 1);
}
