//! Standing orders: how they are given, and that they reach every node and last.

use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

crate::on_both_links!(orders_reach_every_node_and_outlast_restarts_late_joins_and_stale_state);

#[track_caller]
fn wait_for_silences(nodes: &[&Daemon], ids: &[&String]) {
    let mut ids = Vec::from_iter(ids.iter().copied().cloned());
    ids.sort();
    nodes.iter().for_each(|node| wait_until("the silences", || node.silence_ids() == ids));
}

fn orders_reach_every_node_and_outlast_restarts_late_joins_and_stale_state(link: &Link) {
    let states = Tree::new();
    let prepare = |number: usize, command: &mut Command| {
        command.args(QUICK).env("FLEETMIND_STATE_DIR", states.path(number.to_string()));
    };
    let start = |number: usize, name: &str, seed: Option<&Daemon>| {
        let mut command = link.node(name, seed);
        prepare(number, &mut command);
        Daemon::spawn(&mut command)
    };
    let [a, b, c] = link.fleet(prepare);
    let (kept, lifted) = (b.silence(&["c", "--check", "disk"]), b.silence(&["*"]));
    wait_for_silences(&[&a, &b, &c], &[&kept, &lifted]);

    // `c` comes back with the lifted silence on its disk, and must not bring it back to life.
    drop(c);
    assert_eq!(a.order(&["unsilence", &lifted])["id"], lifted);
    let missed = a.silence(&["a"]);
    let (c, late) = (start(2, "c", Some(&a)), start(3, "late", Some(&b)));
    wait_for_silences(&[&a, &b, &c, &late], &[&kept, &missed]);

    drop((a, b, late));
    c.process.signal(Signal::KILL);
    drop(c);
    let alone = start(3, "late", None);
    wait_for_silences(&[&alone], &[&kept, &missed]);
    assert_eq!(sh_json(&format!("cat {}/3/nodes/0/orders.json", states.root()))["format"], 1);
}

#[test]
fn on_nats_orders_cross_a_split_and_reach_a_late_node_with_no_gateway() {
    let link = Link::nats("");
    let (elsewhere, states) = (Link::Nats(Broker::start(4223, "")), Tree::new());
    let start = |link: &Link, name: &str| {
        let Link::Nats(broker) = link else { unreachable!() };
        let mut command = fleetmind();
        command.envs([("FLEETMIND_TOKEN", TOKEN), ("FLEETMIND_NATS_URL", &broker.url())]);
        Daemon::spawn(
            command.env("FLEETMIND_STATE_DIR", states.path(name)).args(["--port=0", "--node-name", name]).args(QUICK),
        )
    };
    let (a, b, apart) = (start(&link, "a"), start(&link, "b"), start(&elsewhere, "c"));
    let (here, there) = (a.silence(&["*"]), apart.silence(&["*"]));
    wait_for_silences(&[&b], &[&here]);
    // With the one node that kept a roster gone, no node hears another's heartbeats.
    drop((a, apart));
    let (c, late) = (start(&link, "c"), start(&link, "late"));
    wait_for_silences(&[&b, &c, &late], &[&here, &there]);
}

#[test]
fn a_change_of_token_signs_orders_again_and_a_retired_key_is_refused() {
    let (states, old) = (Tree::new(), "the-token-that-is-retired");
    let start = |state: &str, tokens: &[(&str, &str)]| {
        Daemon::spawn(node_command("a", None).envs(tokens.to_vec()).env("FLEETMIND_STATE_DIR", states.path(state)))
    };
    let under_old = start("kept", &[("FLEETMIND_TOKEN", old)]);
    let silence = ["silence", "a", "--for", "1h", "--reason", "a test"];
    succeeds(under_old.order_command(&silence).env("FLEETMIND_TOKEN", old));
    drop(under_old);
    sh(&format!("cd {}; cp -a kept skipped", states.root()));
    let old_orders = sh_json(&format!("cat {}/kept/nodes/0/orders.json", states.root()))["orders"].take();

    let ids = start("kept", &[("FLEETMIND_PREVIOUS_TOKEN", old)]).silence_ids();
    assert_eq!((ids.len(), start("kept", &[]).silence_ids()), (1, ids));
    let skipped = start("skipped", &[]);
    assert_eq!(skipped.request("POST", "/fleet/orders", &[], &json!({"orders": old_orders}).to_string()).status, 200);
    assert!(skipped.silence_ids().is_empty());
    wait_until("the warning", || skipped.log().contains("no token of this node has signed"));
}

#[test]
fn a_lone_daemon_is_found_takes_only_its_full_token_and_says_what_is_wrong_with_an_order() {
    let state = scratch();
    let local = || {
        let mut command = fleetmind();
        command.envs([("FLEETMIND_TOKEN", TOKEN), ("FLEETMIND_STATE_DIR", state)]);
        command
    };
    assert_contains(fails(local().args(["fleet", "silences"])), "no daemon runs on this host");
    let node = Daemon::spawn(local().args(["--port", "0", "--node-name", "web-1"]));
    let silence = |words: &str| {
        let mut command = local();
        command.args(["fleet", "silence"]).args(words.split(' '));
        command
    };
    assert_contains(
        succeeds(&mut silence("web-* --check Disk --target /var* --for 2h --reason resize")),
        "covers web-1 until",
    );
    let listed = succeeds(
        fleetmind().envs([("FLEETMIND_TOKEN", TOKEN), ("FLEETMIND_URL", &node.address)]).args(["fleet", "silences"]),
    );
    assert!(["web-*", "disk", "/var*", "resize"].iter().all(|cell| listed.contains(cell)), "{listed}");
    wait_until("the audit line", || node.log().contains(r#""credential":"token","command":"silence""#));

    for (words, error) in [
        ("wbe-1 --for 1h --reason x", "did you mean web-1"),
        (" --for 1h --reason x", "a selector is empty"),
        ("web-1 --check dsik --for 1h --reason x", "disk"),
        ("web-1 --check= --for 1h --reason x", "is empty"),
        ("web-1 --for 30 --reason x", "with its unit"),
        ("web-1 --for 31d --reason x", "30 days"),
        ("web-1 --for 1h --reason=", "give a reason"),
        (&format!("web-1 --target {} --for 1h --reason x", "x".repeat(1000)), "1000 bytes"),
    ] {
        assert_contains(fails(&mut silence(words)), error);
    }
    assert_contains(fails(local().args(["fleet", "unsilence", "0"])), "no silence in force");
    assert_contains(fails(local().args(["fleet", "retire", "web-1"])), "a living node cannot be retired");

    let client_token = succeeds(local().args(["token", "--client"]));
    for words in ["silences", "silence web-1 --for 1h --reason x", "unsilence 0", "retire x"] {
        let mut command = node.order_command(&Vec::from_iter(words.split(' ')));
        assert_contains(fails(command.env("FLEETMIND_TOKEN", &client_token)), "this is a client token");
    }

    succeeds(&mut silence("web-1 --for 1s --reason brief"));
    wait_until("the brief silence to end", || node.silence_ids().len() == 1);
    sh(&format!("mount --bind {state}/nodes {state}/nodes; mount -o remount,bind,ro {state}/nodes"));
    assert_contains(fails(&mut silence("web-1 --for 1h --reason x")), "cannot store the order");
    assert_eq!(node.silence_ids().len(), 1);
}
