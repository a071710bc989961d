use std::io::Read;
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;

use crate::support::*;

crate::on_both_links!(the_token_is_rotated_under_load_with_no_failed_answer,);

#[test]
fn a_node_with_another_token_stays_out_and_says_why() {
    let seed = Daemon::spawn(node_command("seed", None).env("FLEETMIND_TOKEN", "another-token-altogether"));
    let outsider = Daemon::spawn(&mut node_command("outsider", Some(&seed)));
    wait_until("the log line", || outsider.log().contains("does not have this fleet's token"));
    assert!(!seed.log().contains("outsider"));
    for answer in [outsider.roster(), outsider.ask(json!({"tool": "list_dmi"}))] {
        assert_unavailable(&answer, &seed.address, "token");
    }
}

#[test]
fn a_join_that_names_a_strangers_url_sends_it_nothing_but_a_handshake() {
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = Daemon::spawn(node_command("a", None).args(QUICK));
    let peer = json!({"peer": {"node_id": "x", "advertise_url": format!("http://{}", stranger.local_addr().unwrap())}});
    node.request("POST", "/fleet/join", &[], &peer.to_string());
    let mut received = Vec::new();
    stranger.accept().unwrap().0.read_to_end(&mut received).unwrap();
    assert!(received[0] == 0x16 && !String::from_utf8_lossy(&received).contains(TOKEN));
    // The key_share extension, with one share: X25519's 32 bytes.
    assert!(received.windows(10).any(|bytes| bytes == [0, 51, 0, 38, 0, 36, 0, 29, 0, 32]));
}

#[test]
fn a_peers_handshake_needs_a_certificate_from_the_token() {
    let [node] = fleet_of(|_, _| {});
    let tree = Tree::new();
    let attempt = |flags: &str| {
        let request = "printf 'GET /fleet/peers HTTP/1.1\\r\\nhost: x\\r\\nconnection: close\\r\\n\\r\\n'";
        sh(&format!(
            "cd {}; {request} | openssl s_client -quiet -alpn fleetmind-peer/1 -connect {} {flags} 2>&1 || true",
            tree.root(),
            node.address
        ))
    };
    sh(&format!(
        "cd {}; openssl req -x509 -newkey ed25519 -nodes -subj /CN=peer.fleetmind.invalid -keyout key -out cert 2>&1",
        tree.root()
    ));
    for flags in ["", "-cert cert -key key"] {
        let said = attempt(flags);
        assert!(said.contains("alert") && !said.contains("node_id"), "{said}");
    }
}

fn the_token_is_rotated_under_load_with_no_failed_answer(link: &Link) {
    const NEW: &str = "the-next-token-for-the-tests";
    let states = Tree::new();
    let state = |number: usize| states.path(number.to_string());
    let [asker, others @ ..] = link.fleet::<3>(|number, command| _ = command.env("FLEETMIND_STATE_DIR", state(number)));
    let is_done = AtomicBool::new(false);
    let rotated: Vec<Daemon> = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..100_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                // Only the node that is restarting may be absent, and never for its token.
                let answer = asker.ask(json!({"tool": "system_info"}));
                assert!(
                    answer["asked"] == 3
                        && answer["answered"].as_u64() >= Some(2)
                        && !answer["missing"].to_string().contains("token"),
                    "{answer}"
                );
            }
        });
        let rotate = |(mut old, (number, name)): (Daemon, (usize, &str))| {
            old.process.signal(Signal::TERM);
            old.process.exit_status();
            let environment = [("FLEETMIND_TOKEN", NEW), ("FLEETMIND_PREVIOUS_TOKEN", TOKEN)];
            let new = Daemon::spawn(link.node(name, None).envs(environment).env("FLEETMIND_STATE_DIR", state(number)));
            wait_until("all to answer", || {
                [&asker, &new].iter().all(|node| node.ask(json!({"tool": "system_info"}))["answered"] == 3)
            });
            new
        };
        let rotated = others.into_iter().zip([(1, "b"), (2, "c")]).map(rotate).collect();
        is_done.store(true, Ordering::Relaxed);
        rotated
    });
    let _finished = Daemon::spawn(link.node("d", Some(&rotated[0])).env("FLEETMIND_TOKEN", NEW));
    rotated[1].wait_for_alive(4);
    asker.wait_for_status("b", "alive");
    assert!(rows(&asker.roster()).iter().all(|node| node["node"] != "d" || node["status"] == "lost"));
    assert_eq!(rotated[0].ask(json!({"tool": "list_dmi", "nodes": ["a", "c"]}))["answered"], 2);
}

#[test]
fn the_client_token_may_call_and_watch_but_not_join() {
    let [node] = fleet_of(|_, _| {});
    let with_token = |token: &str, arguments: &[&str]| {
        let mut command = fleetmind();
        command.env("FLEETMIND_TOKEN", token).args(arguments);
        command
    };
    let client = succeeds(&mut with_token(TOKEN, &["token", "--client"]));
    // It is in users' client configurations, so how it is derived must never change.
    let master = format!("hashlib.pbkdf2_hmac('sha256', b'{TOKEN}', b'fleetmind/v1', 600000)");
    assert_eq!(
        client,
        sh(&format!(
            "python3 -c \"import hashlib, hmac; print('fmc_' + hmac.digest({master}, b'client token', 'sha256').hex())\""
        ))
    );
    let config = succeeds(&mut with_token(TOKEN, &["client-config", "cursor"]));
    assert!(config.contains(&client) && !config.contains(TOKEN));

    let bearer = format!("Bearer {client}");
    let status = |method, path, authorization| {
        node.request(
            method,
            path,
            &[("authorization", authorization)],
            &call_request("list_fleet", json!({})).to_string(),
        )
        .status
    };
    for (method, path, expected) in [
        ("POST", "/mcp", 200),
        ("GET", "/fleet/peers", 200),
        ("GET", "/metrics", 200),
        ("POST", "/fleet/join", 403),
        ("POST", "/fleet/call", 403),
    ] {
        assert_eq!([status(method, path, &bearer), status(method, path, "")], [expected, 401], "{path}");
    }
    assert_eq!(status("GET", "/fleet/events", ""), 401);
    assert_contains(fails(&mut with_token(&client, &["--port", "0"])), "client token");
    let metrics = node.request("GET", "/metrics", &[], "").body;
    for line in [
        "fleetmind_tool_calls_total{tool=\"list_fleet\",outcome=\"ok\"}",
        "fleetmind_tool_call_duration_seconds_bucket",
        "\nfleetmind_executor_queue_depth ",
        "fleetmind_actor_restarts_total{actor=\"PeerRegistry\"} 0",
        "fleetmind_actor_up{actor=\"TokenKeeper\"} 1",
    ] {
        assert_contains(&metrics, line);
    }
}

#[test]
fn a_short_token_is_refused_off_loopback() {
    enter_namespaces();
    assert_contains(fails(fleetmind().env("FLEETMIND_TOKEN", "devtoken").args(["--bind", "0.0.0.0"])), "16 characters");
}

#[test]
fn clients_get_tls_on_the_same_port_and_plain_http_can_be_refused() {
    let tree = Tree::new();
    sh(&format!(
        "cd {}; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; $new -subj /CN=ca -keyout ca.key -out ca 2>&1
         $new -subj /CN=node -CA ca -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out cert 2>&1",
        tree.root()
    ));
    let with_tls = |key: &str| {
        let mut command = node_command("a", None);
        command
            .env("FLEETMIND_REQUIRE_TLS", "yes")
            .arg("--tls-cert")
            .arg(tree.path("cert"))
            .arg("--tls-key")
            .arg(tree.path(key));
        command
    };
    let secure = Daemon::spawn(&mut with_tls("key"));
    let peer = Daemon::spawn(&mut node_command("b", Some(&secure)));
    peer.wait_for_alive(2);
    assert_eq!(secure.post(&[], &call_request("list_fleet", json!({}))).status, 403);
    assert_eq!(secure.request("GET", "/ui/", &[], "").status, 403);
    let mut over_tls = fleetmind();
    over_tls.env("FLEETMIND_TOKEN", TOKEN).args([
        "call",
        "fleet_query",
        r#"{"tool": "cpu_info"}"#,
        "--url",
        &format!("https://{}", secure.address),
    ]);
    assert_contains(succeeds(&mut over_tls), r#""answered":2"#);
    let curl = format!("curl -sS --noproxy '*' --cacert {}/ca -H 'Authorization: Bearer {TOKEN}'", tree.root());
    assert_contains(sh(&format!("{curl} https://{}/fleet/peers", secure.address)), "node_id");

    // A proxy that ends TLS has no token, and is trusted for its name.
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let _proxy = Process::spawn(&mut shell(&format!(
        "cd {}; exec socat OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,verify=0,cert=cert,key=key TCP:{} 2>/dev/null",
        tree.root(),
        peer.address
    )));
    wait_until("the proxy", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let mut by_proxy = fleetmind();
    by_proxy.env("FLEETMIND_TOKEN", TOKEN).args(["call", "list_fleet", "--url", &format!("https://127.0.0.1:{port}")]);
    assert_contains(fails(&mut by_proxy), "nor a certificate that this machine trusts");
    assert_contains(succeeds(by_proxy.env("SSL_CERT_FILE", tree.path("ca"))), r#""total":2"#);
    assert_contains(fails(&mut with_tls("ca.key")), "does not fit");
}
