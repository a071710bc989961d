use crate::support::*;

/// Drops what node `a` receives that fits the rule.
fn drop_at_a(rule: &str) {
    sh(&format!(
        "ip netns exec n1 nft 'flush ruleset; table ip cut {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}'"
    ));
}

#[test]
fn a_partition_is_named_on_both_sides_evicts_nowhere_else_and_heals() {
    let [a, b, c] = on_a_bridge(&QUICK);
    let bystander = c.subscribe();
    drop_at_a("ip saddr 10.77.0.2 drop");
    a.assert_missing(3, 1.5, &[("b", "timed out")]);
    a.wait_for_status("b", "lost");
    b.wait_for_status("a", "lost");
    a.assert_missing(3, 10.0, &[("b", "lost")]);
    b.assert_missing(3, 10.0, &[("a", "lost")]);
    c.assert_missing(3, 10.0, &[]);

    // One way: `a` can dial `b`, but `b` cannot dial `a`.
    drop_at_a("ip saddr 10.77.0.2 tcp dport 8765 drop");
    [&a, &b].iter().for_each(|node| node.wait_for_alive(3));
    a.assert_missing(3, 10.0, &[]);
    b.assert_missing(3, 1.5, &[("a", "timed out")]);
    let cuts = || [&a, &b, &c].map(|node| column(&node.roster(), "cut"));
    let named = [json!([null, "inbound", null]), json!(["outbound", null, null]), json!([null, null, null])];
    wait_until("both ends to say which way is cut", || cuts() == named);
    b.assert_missing(3, 1.5, &[("a", "this node cannot dial it")]);

    drop_at_a("accept");
    wait_until("b to reach all", || b.ask(json!({"tool": "system_info", "timeout_seconds": 2}))["answered"] == 3);
    wait_until("the cut to be gone", || cuts().iter().all(|cut| *cut == named[2]));
    assert_eq!((bystander.names("peer_added").len(), bystander.names("peer_removed").len()), (3, 0));
}

#[test]
fn orders_given_on_both_sides_of_a_partition_meet_once_one_direction_opens() {
    let [a, b] = on_a_bridge(&QUICK);
    let lifted = a.silence(&["b"]);
    wait_until("the silence to spread", || b.silence_ids() == [lifted.clone()]);
    drop_at_a("ip saddr 10.77.0.2 drop");
    a.wait_for_status("b", "lost");
    b.wait_for_status("a", "lost");
    b.order(&["unsilence", &lifted]);
    let mut given = [a.silence(&["a"]), b.silence(&["b"])];
    given.sort();
    // From where `a` stands `b` is lost, but it lives, and so undoes this.
    a.order(&["retire", "b"]);
    assert_eq!((a.silence_ids().len(), b.silence_ids().len(), &a.roster()["total"]), (2, 1, &json!(1)));

    drop_at_a("tcp sport 8765 ip saddr 10.77.0.2 drop");
    wait_until("both to agree", || a.silence_ids() == given && b.silence_ids() == given);
    a.wait_for_status("b", "alive");
    drop(b);
    a.wait_for_status("b", "lost");
}

#[test]
fn a_capture_of_peer_traffic_holds_neither_the_token_nor_a_result() {
    let [a, ..] = &on_a_bridge::<3>(&QUICK);
    let capture = |filter: &str, name: &str| {
        let process = Process::spawn(&mut shell(&format!(
            "exec tcpdump -Z root --immediate-mode -U -i v1 -w /run/{name} '{filter}' 2>/run/{name}.log"
        )));
        wait_until("tcpdump", || sh(&format!("cat /run/{name}.log || true")).contains("listening"));
        process
    };
    let _captures = (capture("tcp and not host 10.77.0.100", "peers"), capture("host 10.77.0.100", "client"));
    let flags = ["--allow-plain-http", "--bind", "10.77.0.2", "--port", "0", "--join-url", "10.77.0.1:8765"];
    let joiner = Daemon::spawn(on_machine(2).args(flags));
    joiner.wait_for_alive(4);
    assert_eq!(a.ask(json!({"tool": "memory_info"}))["answered"], 4);
    let holds = |name: &str, text: &str| sh(&format!("grep -ac '{text}' /run/{name} || true")) != "0";
    // The same capture of the client's plain HTTP shows that it would have seen them.
    wait_until("the captures", || {
        holds("client", TOKEN) && holds("client", "total_bytes") && holds("peers", "fleetmind-peer/1")
    });
    assert!(![TOKEN, "total_bytes", "node_id", "/fleet/"].iter().any(|text| holds("peers", text)));
}
