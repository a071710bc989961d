//! The stdio transport.

use std::fs::File;

use rustix::process::Signal;

use crate::support::*;

fn start(tree: &Tree) -> Session {
    Session::of(tree.under(fleetmind()).arg("mcp").stderr(File::create(tree.path("log")).unwrap()))
}

const PING: &str = r#"{"jsonrpc": "2.0", "id": "ping", "method": "ping"}"#;

#[test]
fn a_bad_line_gets_an_error_and_the_session_goes_on() {
    let tree = Tree::new();
    let mut session = start(&tree);
    for (line, code) in [(b"not json".to_vec(), -32700), (b"\"\xff\"".to_vec(), -32700), (vec![b'x'; 3 << 20], -32600)]
    {
        session.send(line);
        assert_eq!(session.reply()["error"]["code"], code);
    }
    session.send("\r");
    session.send(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
    session.send(format!("\u{feff}{PING}\r"));
    assert_eq!(session.finish(), [json!({"jsonrpc": "2.0", "id": "ping", "result": {}})]);
}

#[test]
fn every_call_is_answered_and_audited_before_it_exits() {
    let tree = Tree::new().file("proc/stat", "cpu  1 2 3 4\n");
    let mut session = start(&tree);
    for _ in 0..100 {
        session.send(call_request("load_info", json!({})).to_string());
    }
    let replies = session.finish();
    assert_eq!(replies.iter().filter(|reply| reply["result"]["isError"] == false).count(), 100);
    assert_eq!(std::fs::read_to_string(tree.path("log")).unwrap().matches(r#""caller":"stdio""#).count(), 100);
}

#[test]
fn a_slow_call_delays_no_other_and_can_be_cancelled() {
    let tree = Tree::new().fifo("proc/meminfo");
    let mut session = start(&tree);
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    session.send(format!("{}\n{PING}\n{cancel}", call_request("memory_info", json!({}))));
    assert_eq!(session.reply()["id"], "ping");
    assert_eq!(session.finish(), [Value::Null; 0]);
}

#[test]
fn sigterm_ends_it_while_its_input_is_open() {
    let tree = Tree::new();
    let mut session = start(&tree);
    session.send(PING);
    session.reply();
    session.process.signal(Signal::TERM);
    assert!(session.process.exit_status().success());
}

#[test]
fn sigterm_ends_it_though_its_client_has_stopped_reading() {
    let mut session = Session::of(fleetmind().arg("mcp"));
    // Each of these replies is larger than a pipe holds.
    (0..8).for_each(|_| session.send(r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#));
    let waits = format!("cat /proc/{}/task/*/wchan", session.process.pid());
    wait_until("a write that blocks", || sh(&waits).contains("pipe_write"));
    session.process.signal(Signal::TERM);
    assert!(session.process.exit_status().success());
}
