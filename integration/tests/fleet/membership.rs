use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::support::*;

crate::on_both_links!(
    a_node_that_is_killed_stopped_or_shut_down_is_named_and_comes_back,
    thirty_nodes_join_at_once_and_each_is_announced_once,
    a_clone_takes_a_new_id_and_says_so,
);

fn ids(node: &Daemon) -> BTreeSet<String> {
    rows(&node.roster()).iter().map(|node| node["node_id"].to_string()).collect()
}

fn own_id(node: &Daemon) -> Value {
    row(&node.roster(), "self", true)["node_id"].clone()
}

#[test]
fn the_three_node_demo_works_on_one_state_directory_and_one_hostname_and_without_its_seed() {
    let state = scratch();
    let start = |flags: &str| {
        Daemon::spawn(
            fleetmind().envs([("FLEETMIND_TOKEN", TOKEN), ("FLEETMIND_STATE_DIR", state)]).args(flags.split(' ')),
        )
    };
    let joiner = |port| {
        start(&format!(
            "--fleet --port {port} --advertise-url http://127.0.0.1:{port} --join-url http://127.0.0.1:8765"
        ))
    };
    // Before the seed, which it must wait for.
    let second = joiner(8766);
    let (seed, third) = (start("--fleet --port 8765 --advertise-url http://127.0.0.1:8765"), joiner(8767));
    [&seed, &second, &third].iter().for_each(|node| node.wait_for_alive(3));
    let (all, own) = (ids(&seed), [own_id(&second), own_id(&third)]);
    assert_eq!(rows(&third.roster()).iter().map(|node| node["node"].to_string()).collect::<BTreeSet<_>>().len(), 3);
    let peers = seed.request("GET", "/fleet/peers", &[], "").json();
    assert!(
        peers["peers"].as_array().unwrap().iter().all(|peer| peer["tools"].as_array().unwrap().len() == TOOLS.len())
    );

    wait_until("the rosters to be stored", || {
        sh(&format!("cat {state}/nodes/*/node.json")).matches("\"status\"").count() == 6
    });
    drop((seed, second, third));
    let (third, second) = (joiner(8767), joiner(8766));
    second.wait_for_alive(2);
    assert_eq!((ids(&third), [own_id(&second), own_id(&third)]), (all, own));
}

fn a_node_that_is_killed_stopped_or_shut_down_is_named_and_comes_back(link: &Link) {
    let states = Tree::new();
    let prepare = |number: usize, command: &mut std::process::Command| {
        command.args(QUICK).env("FLEETMIND_STATE_DIR", states.path(number.to_string()));
    };
    let [a, b, c, mut d] = link.fleet(prepare);
    let events = a.subscribe();
    // It comes back with no seed, so on a mesh it needs its stored roster.
    wait_until("b to store its roster", || {
        let stored = std::fs::read_to_string(states.path("1/nodes/0/node.json"));
        matches!(link, Link::Nats(_)) || stored.is_ok_and(|text| text.contains(own_id(&a).as_str().unwrap()))
    });
    drop(b);
    c.process.signal(Signal::STOP);
    a.assert_missing(4, 1.5, &[("b", link.word_for_killed()), ("c", "timed out")]);
    d.process.signal(Signal::TERM);
    assert!(d.process.exit_status().success());
    a.wait_for_status("d", "left");
    a.wait_for_alive(1);
    a.assert_missing(4, 10.0, &[("b", "lost"), ("c", "lost"), ("d", "left")]);
    assert_contains(a.request("GET", "/metrics", &[], "").body, "fleetmind_peers{status=\"lost\"} 2");
    assert_eq!(a.request("GET", "/fleet/peers", &[], "").json()["peers"].as_array().unwrap().len(), 1);

    let late = Daemon::spawn(link.node("late", Some(&a)).args(QUICK));
    late.wait_for_alive(2);
    late.wait_for_status("d", "left");
    late.assert_missing(5, 10.0, &[("b", "lost"), ("c", "lost"), ("d", "left")]);
    c.process.signal(Signal::CONT);
    // On other ports, and with no seed.
    let _back = [(1, "b"), (3, "d")].map(|(number, name)| {
        let mut command = link.node(name, None);
        prepare(number, &mut command);
        Daemon::spawn(&mut command)
    });
    a.wait_for_alive(5);
    a.assert_missing(5, 10.0, &[]);
    wait_until("one event for each change", || {
        (events.names("peer_added").len(), events.names("peer_removed").len()) == (8, 3)
    });
    wait_until("a heartbeat of c", || events.names("heartbeat").contains(&"c".to_owned()));
}

fn thirty_nodes_join_at_once_and_each_is_announced_once(link: &Link) {
    let seed = Daemon::spawn(&mut link.node("seed", None));
    let mut events = seed.subscribe();
    let nodes: Vec<Daemon> =
        (0..30).map(|number| Daemon::spawn(&mut link.node(&format!("n{number}"), Some(&seed)))).collect();
    nodes.iter().for_each(|node| node.wait_for_alive(31));
    assert_eq!(nodes[29].ask(json!({"tool": "system_info", "merge": {"fields": "count"}}))["rows"][0]["count"], 31);
    seed.process.signal(Signal::TERM);
    assert!(events.process.exit_status().success());
    wait_until("the events", || events.names("peer_added").len() >= 31);
    assert_eq!((events.names("peer_added").len(), events.names("peer_removed").len()), (31, 0));
}

fn a_clone_takes_a_new_id_and_says_so(link: &Link) {
    let states = Tree::new();
    let [a, b] = link
        .fleet(|number, command| _ = command.args(QUICK).env("FLEETMIND_STATE_DIR", states.path(number.to_string())));
    let original = own_id(&b);
    sh(&format!("cd {}; mkdir -p clone/nodes/0; cp 1/nodes/0/node.json clone/nodes/0/", states.root()));
    let clone = Daemon::spawn(link.node("b", Some(&a)).args(QUICK).env("FLEETMIND_STATE_DIR", states.path("clone")));
    wait_until("all three to answer", || a.ask(json!({"tool": "system_info"}))["answered"] == 3);
    assert!(own_id(&b) == original && own_id(&clone) != original);
    wait_until("the log line", || clone.log().contains("took a new id"));
    assert_eq!(a.ask(json!({"tool": "system_info", "nodes": "b"}))["answered"], 2);
}

#[test]
fn a_stranger_at_a_dead_nodes_address_does_not_answer_for_it() {
    enter_namespaces();
    let [a, b] = fleet_of(|_, _| ());
    let port = b.address.rsplit(':').next().unwrap().to_owned();
    drop(b);
    let _stranger = Daemon::spawn(node_command("stranger", Some(&a)).args(["--port", &port]));
    a.wait_for_alive(3);
    a.assert_missing(3, 10.0, &[("b", "another node")]);
}

#[test]
fn a_plain_join_is_tolerant_and_a_wrong_clock_is_only_reported() {
    let node = Daemon::spawn(node_command("a", None).args(["--roster-retention-seconds", "6"]).args(QUICK));
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let stamp = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(5);
    let peer = json!({"node_id": "x", "advertise_url": format!("http://{}", closed.local_addr().unwrap()), "tools": null, "last_heartbeat": stamp, "new": 1});
    let join = |body: Value| node.request("POST", "/fleet/join", &[], &body.to_string());
    assert_eq!(join(json!({"peer": peer, "newer": true})).json()["peers"].as_array().unwrap().len(), 2);
    assert_near(&node.wait_for_status("x", "alive")["clock_offset_seconds"], -300.0, 30.0);
    for bad in [
        json!({}),
        json!({"peer": {"node_id": "", "advertise_url": "http://a"}}),
        json!({"peer": {"node_id": "y", "advertise_url": "file:///x"}}),
    ] {
        assert_eq!(join(bad).status, 400);
    }
    node.wait_for_status("x", "lost");
    wait_until("it to be overdue", || node.ask(json!({"tool": "system_info"}))["overdue"] == json!(["x"]));
}

#[test]
fn a_node_outside_any_fleet_is_a_fleet_of_one() {
    let lone = Daemon::start(&[]);
    assert_fields(&lone.roster()["rows"][0], json!({"self": true, "status": "alive", "node": sh("uname -n")}));
    assert_eq!(lone.request("GET", "/fleet/peers", &[], "").status, 404);
    assert_fields(&call("fleet_query", json!({"tool": "memory_info"})), json!({"asked": 1, "answered": 1}));
    assert_contains(fails(fleetmind().args(["--fleet", "--bind", "0.0.0.0"])), "--advertise-url");
}
