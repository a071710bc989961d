//! What the subcommands print.

use crate::support::*;

fn two_processes() -> Tree {
    Tree::new().process(7, "\x1b[2Jevil", 'S').process(8, "db", 'R').file("proc/8/status", "VmRSS:\t 1572864 kB\n")
}

#[test]
fn at_a_terminal_call_prints_a_table_with_units_and_no_live_escapes() {
    let tree = two_processes();
    let command = format!(
        r#"{BINARY} --config /dev/null --host-root {} call list_processes {{\"fields\":\"pid\,name\,rss_bytes\,unit\"\,\"limit\":2}}"#,
        tree.root()
    );
    let screen = sh(&format!("script -qec 'stty cols 200; {command}' /dev/null </dev/null")).replace('\r', "");
    let lines: Vec<&str> = screen.lines().collect();
    assert_eq!(lines[..2], ["PID  NAME           RSS_BYTES", "  8  db               1.5 GiB"]);
    assert!(lines[2].starts_with(r"  7  \u{1b}[2Jevil") && !screen.contains('\x1b'), "{screen}");
    assert_contains(&screen, "2 shown; 2 of 2 matched.\nUnavailable: unit and container of 2 processes");
}

#[test]
fn call_gives_the_same_answer_through_a_daemon() {
    let tree = two_processes();
    let daemon = tree.daemon();
    let remote = |token: &str, url: &str| {
        let mut command = fleetmind();
        command.env("FLEETMIND_TOKEN", token).args(["call", "--url", url]);
        command
    };
    let printed: Value = serde_json::from_str(&succeeds(remote(TOKEN, &daemon.url()).arg("list_processes"))).unwrap();
    assert_eq!(printed, tree.call("list_processes", json!({})));
    assert_contains(fails(remote(TOKEN, &daemon.url()).args(["get_process", r#"{"pid": 99}"#])), "no such process");
    assert_contains(fails(remote(TOKEN, &daemon.url()).arg("cpu")), "did you mean `cpu_info`?");
    assert_contains(fails(remote("wrong", &daemon.url()).arg("cpu_info")), "refused the token");
    let url = daemon.url();
    drop(daemon);
    assert_contains(fails(remote(TOKEN, &url).arg("cpu_info")), "cannot reach");
}

#[test]
fn call_explains_arguments_that_are_not_json() {
    for text in ["{limit: 5}", "[1]"] {
        assert_contains(fails(fleetmind().args(["call", "list_mounts", text])), "one JSON object");
    }
}

#[test]
fn doctor_tells_readable_sources_from_the_rest_and_gives_the_fix() {
    let tree = Tree::new()
        .file("proc/meminfo", "MemTotal: 2 kB\nMemFree: 1 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n")
        .files("sys/class/dmi/id", "sys_vendor=Example|product_serial=1")
        .mode("sys/class/dmi/id/product_serial", 0o400);
    let report: Value =
        serde_json::from_str(&succeeds(tree.under(unprivileged()).args(["doctor", "-o", "json"]))).unwrap();
    let sources = json!({"rows": report["sources"]});
    assert_eq!(rows(&sources).len(), TOOLS.len());
    for (tool, status) in [
        ("memory_info", "readable"),
        ("list_dmi", "partly readable"),
        ("list_sensors", "not readable"),
        ("kernel_info", "not readable"),
    ] {
        assert_eq!(row(&sources, "tool", tool)["status"], status);
    }
    assert_contains(succeeds(tree.under(unprivileged()).arg("doctor")), "fix: start FleetMind as root");
}

#[test]
fn tools_lists_every_tool_and_describes_one() {
    let listing = succeeds(fleetmind().arg("tools"));
    TOOLS.iter().for_each(|tool| assert_contains(&listing, tool["name"].as_str().unwrap()));
    assert_contains(succeeds(fleetmind().args(["tools", "list_mounts"])), "As df has it");
}

#[test]
fn bash_completes_a_subcommand() {
    let script = format!(
        "source <({BINARY} completions bash); COMP_WORDS=(fleetmind cli); COMP_CWORD=1; _fleetmind fleetmind cli fleetmind; echo $COMPREPLY"
    );
    assert_eq!(succeeds(std::process::Command::new("bash").args(["-c", &script])), "client-config");
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    succeeds(fleetmind().args(["tools", "-o", "json"]).stdout(writer));
}
