//! The daemon under load, at its deadlines, and when told to stop.

use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::*;

#[test]
fn overload_is_refused_with_503_and_other_tools_are_still_served() {
    let tree = Tree::new().fifo("proc/meminfo");
    let daemon = tree.daemon();
    let mut connections: Vec<_> = (0..100).map(|_| daemon.connect()).collect();
    // Stopped meanwhile, so that all of them are waiting at once.
    daemon.process.signal(Signal::STOP);
    connections.iter_mut().for_each(|connection| connection.send(&call_request("memory_info", json!({}))));
    daemon.process.signal(Signal::CONT);
    daemon.call("list_dmi", json!({}));

    let replies: Vec<String> = connections.into_iter().map(Connection::reply).collect();
    let refused =
        replies.iter().filter(|reply| reply.starts_with("HTTP/1.1 503") && reply.contains("retry-after: 1")).count();
    let served = replies.iter().filter(|reply| reply.starts_with("HTTP/1.1 200")).count();
    assert_eq!((served, refused), (66, 34));
    let outcomes: Vec<Value> = daemon.audit(101).iter().map(|line| line["outcome"].clone()).collect();
    assert!(outcomes[..33].iter().filter(|outcome| *outcome == "busy").count() >= 32, "refusals waited: {outcomes:?}");
}

#[test]
fn a_call_that_misses_its_deadline_is_an_error() {
    // It needs two samples, 200 ms apart.
    let daemon = Daemon::start(&["--call-timeout-seconds", "0.1"]);
    assert_contains(daemon.call_error("load_info", json!({})), "did not finish within 100.0ms");
    assert_eq!(daemon.audit(1)[0]["outcome"], "timeout");
}

#[test]
fn sigterm_finishes_the_call_in_flight_and_exits_0() {
    let tree = Tree::new().fifo("proc/meminfo");
    let mut daemon = tree.daemon();
    let (mut busy, _idle) = (daemon.connect(), daemon.connect());
    busy.send(&call_request("memory_info", json!({})));
    let mut meminfo = File::options().write(true).open(tree.path("proc/meminfo")).unwrap();
    daemon.process.signal(Signal::TERM);
    wait_until("the port to close", || TcpStream::connect(&daemon.address).is_err());
    meminfo.write_all(b"MemTotal: 2 kB\n").unwrap();
    drop(meminfo);
    assert_contains(busy.reply(), r#""isError":false"#);
    assert_eq!(daemon.process.exit_status().code(), Some(0));
    assert_eq!(daemon.audit(1)[0]["outcome"], "ok");
    assert!(!daemon.log().contains("still open"));
}

#[test]
fn a_client_that_hangs_up_cancels_its_call() {
    let tree = Tree::new().fifo("proc/meminfo");
    let daemon = tree.daemon();
    let mut connection = daemon.connect();
    connection.send(&call_request("memory_info", json!({})));
    let _meminfo = File::options().write(true).open(tree.path("proc/meminfo")).unwrap();
    connection.0.shutdown(std::net::Shutdown::Both).unwrap();
    assert_eq!(daemon.audit(1)[0]["outcome"], "cancelled");
}

#[test]
fn each_call_leaves_one_audit_line_with_no_secret() {
    let daemon = Daemon::start(&["--log-level", "debug"]);
    daemon.call("list_processes", json!({"where": ["command ~ password=hunter2\n"], "limit": 1}));
    daemon.call_error("system_info", json!({"token": "hunter2", "padding": "x".repeat(100_000)}));
    daemon.post(&[], &call_request("nope", json!({})));
    let lines = daemon.audit(3);
    let arguments = json!({"where": ["command ~ password=[redacted]\n"], "limit": 1});
    assert_fields(&lines[0], json!({"tool": "list_processes", "arguments": arguments, "credential": "token"}));
    assert!(
        lines[0]["caller"].as_str().unwrap().starts_with("127.0.0.1:")
            && lines[0]["duration_seconds"].as_f64() > Some(0.0)
    );
    assert_eq!(
        lines.iter().map(|line| line["outcome"].clone()).collect::<Value>(),
        json!(["ok", "error", "unknown_tool"])
    );
    let log = daemon.log();
    assert!(log.contains("answered") && log.len() < 8000 && !log.contains("hunter2") && !log.contains(TOKEN), "{log}");
}

#[test]
fn a_log_that_no_one_reads_stops_no_call() {
    let mut process =
        Process::spawn(fleetmind().arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
    let (mut input, output) = (process.0.stdin.take().unwrap(), process.0.stdout.take().unwrap());
    let requests = format!("{}\n", call_request("list_dmi", json!({}))).repeat(4000);
    std::thread::spawn(move || input.write_all(requests.as_bytes()));
    let replies = std::io::read_to_string(output).unwrap();
    assert!(replies.lines().all(|line| line.contains("structuredContent")) && replies.lines().count() == 4000);
    assert!(process.exit_status().success());
}

#[test]
fn the_number_of_threads_follows_neither_cores_nor_load() {
    let mut pinned = isolated(Command::new("taskset"));
    let core = sh("taskset -cp $$ | grep -o ': [0-9]*' | cut -c3-");
    let pinned = Daemon::spawn(pinned.args(["-c", &core, BINARY, "--port", "0"]).env("FLEETMIND_TOKEN", TOKEN));
    pinned.call("memory_info", json!({}));
    let loaded = Daemon::start(&[]);
    std::thread::scope(|scope| {
        for tool in table_tools() {
            scope.spawn(|| loaded.post(&[], &call_request(tool, all_fields())));
        }
    });
    wait_until("ten threads each", || (pinned.threads(), loaded.threads()) == (10, 10));
}

#[test]
fn idle_and_slow_connections_give_way_but_a_call_and_a_stream_do_not() {
    let (tree, mut command) = (Tree::new().fifo("proc/meminfo"), isolated(std::process::Command::new("prlimit")));
    command
        .args(["--nofile=200", BINARY, "--port=0", "--host-root", tree.root(), &tree.unscheduled()])
        .env("FLEETMIND_TOKEN", TOKEN);
    let daemon = Daemon::spawn(&mut command);
    let (mut events, mut waiting) = (daemon.subscribe(), daemon.connect());
    waiting.send(&call_request("memory_info", json!({})));
    let meminfo = std::fs::File::options().write(true).open(tree.path("proc/meminfo")).unwrap();
    let mut crowd: Vec<Connection> = (0..300).map(|_| daemon.connect()).collect();
    crowd[250..].iter_mut().for_each(|connection| connection.send_head("content-length: 100"));
    daemon.call("list_dmi", json!({}));
    assert_eq!(crowd.swap_remove(0).reply(), "");
    drop(meminfo);
    assert!(waiting.reply().starts_with("HTTP/1.1 200") && events.process.0.try_wait().unwrap().is_none());
}

#[test]
fn a_client_that_takes_the_last_descriptor_is_served() {
    // Without a name of its own, it would open one more file just after its banner, to follow the host's.
    // So would its scheduled checks.
    let tree = Tree::new();
    let daemon = Daemon::start(&["--user=root", "--no-history", "--node-name=a", &tree.unscheduled()]);
    let pid = daemon.process.pid();
    sh(&format!(
        "free=0; while [ -e /proc/{pid}/fd/$free ]; do free=$((free + 1)); done; prlimit --pid {pid} --nofile=$((free + 1)):"
    ));
    let (mut connection, _waiting) = (daemon.connect(), daemon.connect());
    connection.send(&json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}));
    assert!(connection.reply().starts_with("HTTP/1.1 200"));
}

#[test]
fn a_message_of_too_many_values_is_refused() {
    let (daemon, wide) = (
        Daemon::start(&["--fleet"]),
        json!({"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"a": vec![0; 20_000]}}),
    );
    for route in ["/mcp", "/fleet/call"] {
        let refusal = daemon.request("POST", route, &[], &wide.to_string());
        assert_eq!(refusal.status, 400);
        assert_contains(refusal.json().to_string(), "16,384 commas");
    }
}

#[test]
fn large_messages_take_turns_and_small_ones_pass() {
    use std::io::Write;
    let daemon = Daemon::start(&[]);
    let large = json!({"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"padding": "x".repeat(20_000)}});
    let begin = |_| {
        let mut connection = daemon.connect();
        connection.send_head("content-length: 1000000");
        connection.0.write_all(&[b' '; 20_000]).map(|()| connection).unwrap()
    };
    let mut slow = Vec::new();
    wait_until("a refusal", || {
        slow.extend((0..4).map(begin));
        daemon.post(&[], &large).status == 503
    });
    daemon.call("list_dmi", json!({}));
    drop(slow);
    wait_until("its turn", || daemon.post(&[], &large).status == 200);
}
