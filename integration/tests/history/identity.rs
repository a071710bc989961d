//! A node keeps its id and its past.

use super::*;

pub fn start(state: &Tree, flags: &str) -> Daemon {
    let mut command = fleetmind();
    command.env("FLEETMIND_TOKEN", TOKEN).env("FLEETMIND_STATE_DIR", state.path("state"));
    Daemon::spawn(command.arg(QUICKLY).args(flags.split(' ')))
}

fn own(node: &Daemon, field: &str) -> Value {
    row(&node.roster(), "self", true)[field].clone()
}

/// As the first release left it, for the node `first` on port 8701.
pub fn released_state() -> Tree {
    enter_namespaces();
    let tree = Tree::new();
    sh(&format!("cp -r {}/integration/contract/state-1 {}/state", env!("CARGO_MANIFEST_DIR"), tree.root()));
    tree
}

#[track_caller]
fn assert_has_its_past(node: &Daemon) {
    let then = json!({"metrics": "load1", "since": "2026-01-01T00:00:00Z", "until": "2026-01-01T00:01:00Z"});
    assert_fields(&node.call("read_history", then)["series"][0], json!({"min": 0.5, "max": 7}));
}

#[test]
fn a_renamed_node_is_the_same_node() {
    let state = released_state();
    for flags in [
        "--node-name=web --port=8701",
        "--node-name=moved --port=8701 --advertise-url=http://localhost:8701",
        "--node-name=moved --port=8705",
        "--node-name=anywhere --port=0",
        "--port=8706",
    ] {
        let node = start(&state, flags);
        assert_eq!(own(&node, "node_id"), "1111111111111111", "{flags}");
        assert_has_its_past(&node);
        let stored: Value =
            serde_json::from_slice(&std::fs::read(state.path("state/nodes/0/node.json")).unwrap()).unwrap();
        assert_eq!(stored["advertise_url"], own(&node, "advertise_url"));
    }
}

#[test]
fn a_node_whose_host_is_renamed_is_the_same_node() {
    let state = released_state();
    for name in ["old-host", "new-host"] {
        let mut command = isolated(Command::new("unshare"));
        command.args(["--uts", "sh", "-c", r#"hostname "$0" && exec "$@""#, name, BINARY, QUICKLY, "--port=8701"]);
        let node = Daemon::spawn(command.env("FLEETMIND_TOKEN", TOKEN).env("FLEETMIND_STATE_DIR", state.path("state")));
        assert_eq!([own(&node, "node"), own(&node, "node_id")], [name, "1111111111111111"]);
        assert_has_its_past(&node);
    }
}

#[test]
fn a_damaged_identity_file_costs_no_history_and_no_id_that_can_be_found() {
    let state = released_state();
    let file = state.path("state/nodes/0/node.json");
    let sound = std::fs::read(&file).unwrap();
    // The first release kept no second copy, so the first of these has only what is left of the file.
    for damaged in [&sound[..60], b"", &[0; 400], b"{\"format\": 1}"] {
        std::fs::write(&file, damaged).unwrap();
        let node = start(&state, "--node-name=first --port=8701");
        assert_eq!(own(&node, "node_id"), "1111111111111111");
        assert_has_its_past(&node);
        wait_until("the warning", || node.log().contains("was damaged"));
        assert_eq!(std::fs::read(state.path("state/nodes/0/node.json.damaged")).unwrap(), damaged);
    }

    let state = released_state().file("state/nodes/0/node.json", "");
    let ids = [(); 2].map(|()| {
        let node = start(&state, "--node-name=first --port=8701");
        assert_has_its_past(&node);
        own(&node, "node_id")
    });
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn a_newer_identity_file_is_left_alone_and_named_as_the_cause() {
    let text = r#"{"format": 2, "id": "x"}"#;
    let state = Tree::new().file("state/nodes/0/node.json", text);
    let node = start(&state, "--port=0");
    assert_unavailable(&node.call("read_history", json!({})), "all but the last", "node.json is from a newer version");
    wait_until("the warning", || node.log().contains("will not outlast a restart"));
    stop(node);
    assert_eq!(std::fs::read_to_string(state.path("state/nodes/0/node.json")).unwrap(), text);
}

#[test]
fn nodes_that_share_a_directory_keep_apart_in_any_order() {
    let state = released_state();
    let id = |flags: &str| own(&start(&state, flags), "node_id");
    let [b, c] = ["--node-name=b --port=8702", "--node-name=c --port=8703"].map(id);
    assert!(b != c && b != "1111111111111111" && c != "1111111111111111");
    assert_eq!(id("--node-name=renamed --port=8702"), b);
    assert_eq!(id("--node-name=c --port=8701"), c);
    for slot in 0..3 {
        std::fs::write(state.path(format!("state/nodes/{slot}/node.json")), "").unwrap();
    }
    assert_eq!(id("--node-name=c --port=8703"), c);
    assert_eq!(id("--node-name=renamed --port=8702"), b);
    assert_has_its_past(&start(&state, "--node-name=first --port=8701"));
}

#[test]
fn peers_know_a_renamed_node_by_its_new_name_alone() {
    let states = Tree::new();
    let [a, b] = fleet_of(|number, command| _ = command.env("FLEETMIND_STATE_DIR", states.path(number.to_string())));
    let id = own(&b, "node_id");
    drop(b);
    let _renamed = Daemon::spawn(node_command("renamed", Some(&a)).env("FLEETMIND_STATE_DIR", states.path("1")));
    assert_eq!(a.wait_for_status("renamed", "alive")["node_id"], id);
    assert_eq!(a.roster()["total"], 2);
}

#[test]
fn a_node_with_a_new_name_and_a_new_port_says_where_its_past_is_and_how_to_get_it_back() {
    let state = released_state();
    let renamed = "--node-name=web --port=8702";
    let node = start(&state, renamed);
    wait_until("the warning", || node.log().contains("start it once with --node-name first"));
    stop(node);
    let node = start(&state, renamed);
    for tool in ["read_history", "list_changes"] {
        let result = node.call(tool, json!({"since": "2026-01-01T00:00:00Z"}));
        assert_unavailable(&result, "state/nodes/0", "it is of `first` at http://127.0.0.1:8701");
        assert_contains(result.to_string(), &format!("move {}/state/nodes/1 away", state.root()));
        let since_then = node.call(tool, json!({"since": Timestamp::now(), "until": "in 1 hour"}));
        assert!(!since_then.to_string().contains("nodes/0"), "{since_then}");
    }
    stop(node);

    std::fs::rename(state.path("state/nodes/1"), state.path("aside")).unwrap();
    stop(start(&state, "--node-name=first --port=8702"));
    let node = start(&state, renamed);
    assert_has_its_past(&node);

    // A node that goes on recording is another one.
    let second = start(&state, "--node-name=second --port=8703");
    wait_until("a write", || !second.call("list_changes", json!({})).to_string().contains("nodes/0"));
}

/// A node that stays root, so that it may make its state directory again.
fn start_as_root(state: &Tree) -> Daemon {
    start(state, "--port=8701 --user=root --heartbeat-seconds=0.1")
}

#[test]
fn a_node_whose_disk_is_full_at_its_first_start_has_one_id_and_stores_it_once_it_can() {
    // The first has no room for a file's contents, and the second none for a directory.
    for (options, fill) in [("size=2m", "cat /dev/zero >filler"), ("nr_inodes=20", "touch filler{1..30}")] {
        enter_namespaces();
        let tree = Tree::new().dir("state");
        let state = tree.path("state").display().to_string();
        sh(&format!("mount -t tmpfs -o {options} state {state}; cd {state}; {fill} || true"));
        let id = own(&start_as_root(&tree), "node_id");
        let node = start_as_root(&tree);
        assert_eq!(own(&node, "node_id"), id, "{options}");
        sh(&format!("rm {state}/filler*"));
        wait_until("the history", || super::store::stored_so_far(&tree) > 0);
        wait_until("the identity", || node.log().contains("is stored again"));
        stop(node);
        assert_eq!(own(&start(&tree, "--port=8702"), "node_id"), id, "{options}");
        sh(&format!("umount {state}"));
    }
}

#[test]
fn a_deleted_state_directory_is_made_again_with_the_id_the_token_and_the_certificate() {
    enter_namespaces();
    let tree = Tree::new().file("state/token", TOKEN);
    let mut command = fleetmind();
    command.env("FLEETMIND_STATE_DIR", tree.path("state"));
    let node = Daemon::spawn(command.args([QUICKLY, "--user=root", "--heartbeat-seconds=0.1", "--bind=0.0.0.0"]));
    let kept = format!("cd {}/state; cat token nodes/0/identity.json nodes/0/tls.pem | tr -d '\\n'", tree.root());
    let (id, before) = (own(&node, "node_id"), sh(&kept));
    std::fs::rename(format!("{}/state", tree.root()), tree.path("gone")).unwrap();
    wait_until("the identity", || node.log().contains("is stored again"));
    assert_eq!(sh(&kept), before);
    wait_until("the history", || super::store::stored_so_far(&tree) > 0);
    // The folder is locked again, so a second node does not take it.
    assert_ne!(own(&start(&tree, "--port=8702 --user=root"), "node_id"), id);
    stop(node);
    assert_eq!(own(&Daemon::spawn(&mut command), "node_id"), id);
}
