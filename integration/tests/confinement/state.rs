//! What root hands to the account that it becomes.

use crate::support::*;

fn start(state: &Tree, user: &str) -> Daemon {
    Daemon::spawn(node_command("a", None).args(["--user", user]).env("FLEETMIND_STATE_DIR", state.path("state")))
}

fn node_id(state: &Tree, user: &str) -> Value {
    rows(&start(state, user).roster())[0]["node_id"].clone()
}

fn owned_by(tree: &Tree, uid: u32) -> String {
    sh(&format!("cd {} && find . -uid {uid} ! -name '.tmp*' | sort | xargs", tree.root()))
}

const ONE_SLOT: &str =
    "./state/nodes ./state/nodes/0 ./state/nodes/0/identity.json ./state/nodes/0/lock ./state/nodes/0/node.json";

#[test]
fn the_identity_follows_a_change_of_user_and_nothing_else_does() {
    let tree = Tree::new().file("state/dpkg/status", "").file("state/token", TOKEN);
    let first = node_id(&tree, "root");
    assert!(first.is_string());
    for uid in [910, 911] {
        assert_eq!(node_id(&tree, &uid.to_string()), first);
        assert_eq!(owned_by(&tree, uid), ONE_SLOT);
    }
}

#[test]
fn a_new_state_directory_stays_roots() {
    let tree = Tree::new();
    assert_eq!(node_id(&tree, "910"), node_id(&tree, "910"));
    assert_eq!(owned_by(&tree, 910), ONE_SLOT);
}

#[test]
fn roots_default_directory_is_still_the_one_once_it_is_someone_else() {
    let place = scratch();
    sh(&format!("chmod 755 {place}; mount --bind {place} /var/lib"));
    let start = |words: [&str; 2]| {
        let mut command = fleetmind();
        command.env("FLEETMIND_TOKEN", TOKEN).env("FLEETMIND_STATE_DIR", "").env("FLEETMIND_USER", "910");
        Daemon::spawn(command.arg("--history-interval-seconds=0.1").args(words))
    };
    let daemon = start(["serve", "--port=0"]);
    let node_id = &rows(&daemon.roster())[0]["node_id"].clone();
    assert_contains(sh("cat /var/lib/fleetmind/nodes/0/node.json"), node_id.as_str().unwrap());

    let reader = start(["mcp", "--listen=0"]);
    wait_until("the history", || reader.call("read_history", json!({"metrics": "load1"}))["matched"] == 1);
}

#[test]
fn what_it_did_not_make_is_not_given_away_and_the_log_says_so() {
    let slot_elsewhere = || Tree::new().files("elsewhere/0", "lock=|node.json=");
    for tree in [
        Tree::new().dir("state/nodes"),
        Tree::new().file("state/nodes/0/database", ""),
        Tree::new().files("state/nodes", "0/lock=|inventory="),
        slot_elsewhere().link("state/nodes", "../elsewhere"),
        slot_elsewhere().link("state/nodes/0", "../../elsewhere/0"),
    ] {
        let daemon = start(&tree, "910");
        wait_until("the warning", || daemon.log().contains("cannot hand"));
        assert_eq!(owned_by(&tree, 910), "");
    }
}

#[test]
fn links_that_the_account_left_behind_lead_root_nowhere() {
    let tree = Tree::new().files("etc", "shadow=x|sudoers=x|slot/lock=");
    node_id(&tree, "910");
    sh(&format!(
        "cd {}/state/nodes && mkdir 1 && rm 0/* && ln -s ../../../etc/nologin 0/lock && ln -s ../../../etc/shadow 0/node.json
        touch 1/lock && ln ../../etc/sudoers 1/node.json && ln -s ../../etc/slot 2",
        tree.root()
    ));
    node_id(&tree, "910");
    assert_eq!(sh(&format!("cd {}/etc && find . ! -uid 0 -o -name nologin", tree.root())), "");
}
