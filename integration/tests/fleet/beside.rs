//! `call` and stdio `mcp`, on a host whose daemon is in a fleet.

use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const QUERY: &str = r#"{"tool": "system_info", "timeout_seconds": 2, "merge": {"fields": "node"}}"#;

crate::on_both_links!(they_ask_through_the_daemon,);

/// The exit status, and the answer.
fn ask(command: &mut Command) -> (i32, Value) {
    let output = command.args(["call", "fleet_query", QUERY]).output().unwrap();
    let answer = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), answer)
}

fn beside(state: &Tree, token: &str) -> Command {
    let mut command = fleetmind();
    command.env("FLEETMIND_STATE_DIR", state.root()).env("FLEETMIND_TOKEN", token);
    command
}

fn fleet(link: &Link, state: &Tree) -> [Daemon; 3] {
    link.fleet(|number, command| _ = (number == 0).then(|| command.env("FLEETMIND_STATE_DIR", state.root())))
}

fn they_ask_through_the_daemon(link: &Link) {
    let state = Tree::new();
    let [_a, _b, c] = fleet(link, &state);
    let (status, answer) = ask(&mut beside(&state, TOKEN));
    assert_eq!((status, column(&answer, "node")), (0, json!(["a", "b", "c"])));

    let mut session = Session::of(beside(&state, TOKEN).arg("mcp"));
    session.send(call_request("list_fleet", json!({})).to_string());
    assert_eq!(session.reply()["result"]["structuredContent"]["total"], 3);

    c.process.signal(Signal::STOP);
    let (status, answer) = ask(&mut beside(&state, TOKEN));
    assert_eq!((status, column(&answer, "node"), &answer["missing"][0]["node"]), (3, json!(["a", "b"]), &json!("c")));
}

#[test]
fn they_name_the_nodes_that_they_cannot_ask() {
    enter_namespaces();
    let state = Tree::new();
    let [mut a, _b, _c] = fleet(&Link::Mesh, &state);
    wait_until("the stored roster", || sh(&format!("cat {}/nodes/0/node.json", state.root())).contains(r#""c""#));
    let assert_names_them = |token, why| {
        let (status, answer) = ask(&mut beside(&state, token));
        assert_eq!((status, &answer["asked"]), (3, &json!(1)));
        assert_unavailable(&answer, "every other node", "not asked: b, c");
        assert_unavailable(&answer, "every other node", why);
    };
    assert_names_them("another-token-altogether", "does not have the token");
    a.process.signal(Signal::KILL);
    a.process.exit_status();
    assert_names_them(TOKEN, "does not answer");
}

#[test]
fn their_own_config_and_host_root_are_never_swapped_for_the_daemons() {
    enter_namespaces();
    let own = Tree::new().file("own.yml", "checks: {tcp: {targets: [{address: '127.0.0.1:9'}]}}").dir("root");
    let targets = |state: &Tree| {
        let query = r#"{"tool": "check_targets", "merge": {}}"#;
        let output = beside(state, TOKEN)
            .arg("--config")
            .arg(own.path("own.yml"))
            .args(["call", "fleet_query", query])
            .output()
            .unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(rows(&answer).len(), 1, "{answer}");
        (output.status.code(), answer)
    };
    let (of_lone, of_fleet) = (Tree::new(), Tree::new());
    let _lone = Daemon::start(&["--state-dir", of_lone.root()]);
    assert_eq!(targets(&of_lone).0, Some(0));

    let _fleet = fleet(&Link::Mesh, &of_fleet);
    let (status, answer) = targets(&of_fleet);
    assert_eq!(status, Some(3));
    assert_unavailable(&answer, "every other node", "does not use the config");
    let (_, answer) = ask(beside(&of_fleet, TOKEN).arg("--host-root").arg(own.path("root")));
    assert_unavailable(&answer, "every other node", "does not use the host root");
}

#[test]
fn a_daemon_with_other_state_is_found_at_the_configured_port() {
    enter_namespaces();
    let elsewhere = Tree::new();
    let (status, alone) = ask(&mut beside(&elsewhere, TOKEN));
    assert_eq!((status, &alone["asked"], &alone["unavailable"]), (0, &json!(1), &Value::Null));

    let _fleet = fleet_of::<2>(|number, command| _ = command.env("FLEETMIND_PORT", (8765 + number).to_string()));
    assert_eq!(ask(&mut beside(&elsewhere, TOKEN)).1["answered"], 2);
    let (status, without_token) = ask(&mut unprivileged());
    assert_eq!(status, 3);
    assert_unavailable(&without_token, "every other node", "the daemon at http://127.0.0.1:8765/mcp cannot be asked");
}

#[test]
fn the_bridge_passes_on_progress_and_outlasts_the_daemon() {
    enter_namespaces();
    let [mut a, b] = fleet_of(|_, _| {});
    let mut session = Session::of(fleetmind().env("FLEETMIND_TOKEN", TOKEN).args(["mcp", "--url", &a.address]));
    let mut request = call_request("fleet_query", serde_json::from_str(QUERY).unwrap());
    request["params"]["_meta"] = json!({"progressToken": 7});
    b.process.signal(Signal::STOP);
    session.send(request.to_string());
    assert_eq!(session.reply()["params"]["progressToken"], 7);
    let reply = std::iter::repeat_with(|| session.reply()).find(|message| message["id"] == 1).unwrap();
    assert_fields(&reply["result"]["structuredContent"], json!({"asked": 2, "answered": 1}));

    a.process.signal(Signal::KILL);
    a.process.exit_status();
    session.send(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
    session.send(request.to_string());
    assert_contains(session.reply()["error"]["message"].as_str().unwrap(), "cannot reach");
    let port = a.address.rsplit(':').next().unwrap();
    let _again = Daemon::spawn(node_command("a", None).env("FLEETMIND_PORT", port));
    session.send(call_request("list_fleet", json!({})).to_string());
    assert_eq!(session.reply()["result"]["isError"], false);
    assert_eq!(session.finish(), Vec::<Value>::new());
}
