//! Reaching a node from another machine. integration/console/remote has the packet captures, with outside clients.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const NODE: &str = "http://10.77.0.1:8765";

/// A lone node on another machine than this test's.
fn node(state: &Tree, flags: &[&str]) -> Daemon {
    Daemon::spawn(on_machine(1).args(["--bind", "0.0.0.0"]).args(flags).env("FLEETMIND_STATE_DIR", state.root()))
}

fn with_token(token: &str, arguments: &[&str]) -> Command {
    let mut command = fleetmind();
    command.env("FLEETMIND_TOKEN", token).args(arguments);
    command
}

fn curl(arguments: &str) -> String {
    sh(&format!("curl --silent --noproxy '*' --write-out ' %{{http_code}}' {arguments} || true"))
}

#[test]
fn the_token_and_the_client_token_each_authenticate_a_lone_node() {
    make_machines(1);
    let state = Tree::new();
    let node = node(&state, &[]);
    let client = succeeds(&mut with_token(TOKEN, &["token", "--client"]));
    for (token, url) in [(TOKEN, NODE), (&client, "10.77.0.1:8765"), (&client, "https://10.77.0.1:8765/ui/")] {
        assert_contains(succeeds(&mut with_token(token, &["call", "memory_info", "--url", url])), "total_bytes");
    }
    let credentials = column(&json!({"rows": node.audit(3)}), "credential");
    assert_eq!(credentials, json!(["token", "client_token", "client_token"]));
    for wrong in ["another-token-altogether", "fmc_0"] {
        let said = fails(&mut with_token(wrong, &["call", "memory_info", "--url", NODE]));
        assert_contains(said, "does not have the token in the FLEETMIND_TOKEN environment variable");
    }
}

#[test]
fn nodes_and_callers_meet_at_ipv6_addresses() {
    make_machines(2);
    sh("ip addr add fd77::100/64 dev br0 nodad; for n in 1 2; do ip -n n$n addr add fd77::$n/64 dev eth0 nodad; done");
    let seed = "http://[fd77::1]:8765";
    let _nodes =
        [1, 2].map(|n| Daemon::spawn(on_machine(n).args(["--bind", &format!("fd77::{n}"), "--join-url", seed])));
    let ask =
        || with_token(TOKEN, &["call", "fleet_query", r#"{"tool": "load_info"}"#, "--url", seed]).output().unwrap();
    wait_until("both to answer", || String::from_utf8_lossy(&ask().stdout).contains(r#""answered":2"#));
    std::fs::write("/run/leaf.pem", succeeds(&mut with_token(TOKEN, &["certificate", "--url", seed]))).unwrap();
    assert!(curl("--cacert /run/leaf.pem 'https://[fd77::1]:8765/healthz'").ends_with(" 200"));
}

#[test]
fn no_token_is_made_up_for_another_machine() {
    let state = Tree::new();
    for command in [&["token"][..], &["client-config", "cursor"]] {
        let said = fails(fleetmind().args(command).args(["--url", NODE, "--state-dir", state.root()]));
        assert_contains(said, "set FLEETMIND_TOKEN");
    }
    assert!(!state.path("token").exists());
}

#[test]
fn plain_http_from_another_machine_is_refused_with_what_to_do() {
    make_machines(1);
    let state = Tree::new();
    let node = node(&state, &[]);
    let bearer = format!("-H 'Authorization: Bearer {TOKEN}'");
    for route in ["mcp", "metrics", "fleet/events", "fleet/peers", "certificate"] {
        let said = curl(&format!("{bearer} {NODE}/{route}"));
        assert!(said.contains("--allow-plain-http") && said.contains("change it") && said.ends_with(" 403"), "{said}");
    }
    // The same for any token, or a stranger could test guesses with it.
    assert_eq!(curl(&format!("-H 'Authorization: Bearer x' {NODE}/mcp")), curl(&format!("{bearer} {NODE}/mcp")));
    let page = curl(&format!("--location {NODE}/"));
    assert!(page.contains("fleetmind token --url") && page.ends_with(" 403") && !page.contains(['<', '{']), "{page}");
    assert_eq!(curl(&format!("{NODE}/healthz")), r#"{"status":"ok"} 200"#);
    wait_until("the warning", || node.log().contains("change the token"));
    assert_eq!(node.log().matches("change the token").count(), 1);

    for own in ["127.0.0.1", "10.77.0.1"] {
        let on_the_node = format!("ip netns exec n1 curl --silent --noproxy '*' {bearer} http://{own}:8765/metrics");
        assert_contains(sh(&on_the_node), "fleetmind_executor_queue_depth");
    }
}

#[test]
fn allow_plain_http_lets_it_in_and_changes_what_a_command_sends_only_when_typed() {
    make_machines(1);
    let state = Tree::new();
    let _node = node(&state, &["--allow-plain-http"]);
    assert!(curl(&format!("-H 'Authorization: Bearer {TOKEN}' {NODE}/metrics")).ends_with(" 200"));
    assert_contains(fails(&mut with_token(TOKEN, &["--allow-plain-http", "--require-tls"])), "contradict");

    let stranger = TcpListener::bind("10.77.0.100:0").unwrap();
    let url = stranger.local_addr().unwrap().to_string();
    let received_from = |command: &mut Command| {
        std::thread::scope(|scope| {
            let said = scope.spawn(|| fails(command));
            let (mut connection, mut bytes) = (stranger.accept().unwrap().0, [0; 4096]);
            let length = connection.read(&mut bytes).unwrap();
            connection.write_all(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n").unwrap();
            (String::from_utf8_lossy(&bytes[..length]).into_owned(), said.join().unwrap())
        })
    };
    let call = || with_token(TOKEN, &["call", "memory_info", "--url", &url]);
    let (hello, said) = received_from(call().env("FLEETMIND_ALLOW_PLAIN_HTTP", "true"));
    assert!(hello.starts_with('\x16') && !hello.contains(TOKEN));
    assert_contains(said, "the token was not sent");
    assert_contains(received_from(call().arg("--allow-plain-http")).0, TOKEN);
}

#[test]
fn a_node_keeps_its_leaf_until_it_is_given_a_name_that_the_leaf_lacks() {
    make_machines(1);
    sh("echo 10.77.0.1 shop.example.org >/run/hosts; mount --bind /run/hosts /etc/hosts");
    let state = Tree::new();
    let fetch = |url: &str| with_token(TOKEN, &["certificate", "--url", url]);
    let restart = |mut old: Daemon, flags: &[&str]| {
        old.process.signal(Signal::TERM);
        old.process.exit_status();
        node(&state, flags)
    };
    let first = node(&state, &[]);
    let leaf = succeeds(&mut fetch(NODE));
    std::fs::write("/run/leaf.pem", &leaf).unwrap();
    let described = sh("openssl x509 -in /run/leaf.pem -noout -text");
    ["CA:FALSE", "P-256", "IP Address:10.77.0.1"].iter().for_each(|part| assert_contains(&described, part));
    let fingerprint = sh("openssl x509 -in /run/leaf.pem -outform der | sha256sum | cut -c-64");
    assert_contains(String::from_utf8(fetch(NODE).output().unwrap().stderr).unwrap(), &fingerprint);
    assert!(!leaf.contains("PRIVATE"));
    assert_eq!(sh(&format!("stat -c %a {}/nodes/0/tls.pem", state.root())), "600");
    assert_contains(fails(&mut fetch("shop.example.org:8765")), "--allow-host shop.example.org");

    sh("ip -n n1 addr add 10.77.0.50/24 dev eth0");
    let second = restart(first, &[]);
    let scrape =
        |host| curl(&format!("--cacert /run/leaf.pem -H 'Authorization: Bearer {TOKEN}' https://{host}:8765/metrics"));
    assert!(scrape("10.77.0.1").ends_with(" 200"));

    let third = restart(second, &["--allow-host", "shop.example.org"]);
    wait_until("the warning", || third.log().contains("is not for shop.example.org"));
    assert_eq!(scrape("10.77.0.1"), " 000");
    std::fs::write("/run/leaf.pem", succeeds(&mut fetch("shop.example.org:8765"))).unwrap();
    assert!(scrape("shop.example.org").ends_with(" 200"));

    std::fs::write(state.path("nodes/0/tls.pem"), "").unwrap();
    let _fourth = restart(third, &[]);
    assert_contains(succeeds(&mut fetch(NODE)), "BEGIN CERTIFICATE");
}
