//! A host that is renamed while its node runs.

use std::process::Command;

use crate::support::*;

crate::on_both_links!(a_renamed_host_keeps_its_id_and_all_know_it_by_its_new_name);

/// A node with no `--node-name`, on a host of its own that is called `old`.
fn on_a_host_called_old(link: &Link, seed: &Daemon) -> Command {
    let named = link.node("unused", Some(seed));
    let mut command = isolated(Command::new("unshare"));
    command.args(["--uts", "sh", "-c", "hostname old && exec \"$@\"", "sh", BINARY]).args(QUICK);
    command.args(named.get_args().filter(|word| !["--node-name", "unused"].contains(&word.to_str().unwrap())));
    command.envs(named.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

fn a_renamed_host_keeps_its_id_and_all_know_it_by_its_new_name(link: &Link) {
    if matches!(link, Link::Mesh) {
        enter_namespaces();
    }
    let files = Tree::new().file("hosts", "127.0.0.1 localhost\n127.0.1.1 old.example.org old\n");
    sh(&format!("mount --bind {}/hosts /etc/hosts", files.root()));
    let other = Daemon::spawn(link.node("other", None).args(QUICK));
    let node = Daemon::spawn(&mut on_a_host_called_old(link, &other));
    let id_at = |asked: &Daemon, name: &str| {
        asked.wait_for_status(name, "alive");
        row(&asked.call("list_fleet", all_fields()), "node", name)["node_id"].as_str().unwrap().to_owned()
    };
    let id = id_at(&other, "old");
    let status_as = |host: &str| node.post(&[("host", host)], &call_request("system_info", json!({}))).status;
    assert_eq!(["old.example.org", "new", "new.example.org"].map(status_as), [200, 403, 403]);

    for name in ["between", "new"] {
        sh(&format!("nsenter --uts --target {} hostname {name}", node.process.pid()));
        assert_eq!(node.call("system_info", json!({}))["hostname"], name);
        assert_eq!([id_at(&node, name), id_at(&other, name)], [id.as_str(); 2]);
    }
    assert_eq!(column(&other.roster(), "node"), json!(["new", "other"]));
    let merged = other.ask(json!({"tool": "system_info", "nodes": ["new"], "merge": {"fields": ["node", "hostname"]}}));
    assert_eq!(merged["rows"], json!([{"node": "new", "hostname": "new"}]));
    assert_eq!(["old", "new", "new.example.org", "new.example.net"].map(status_as), [200, 200, 200, 403]);
}

#[test]
fn under_a_host_root_the_name_follows_its_file_unless_one_was_given() {
    let tree = Tree::new().file("etc/hostname", "old\n");
    let start = |flags: &[&str]| Daemon::start(&[&["--host-root", tree.root()], flags, &QUICK].concat());
    let (following, named) = (start(&[]), start(&["--node-name", "given"]));
    following.wait_for_status("old", "alive");
    std::fs::write(tree.path("etc/hostname"), "new\n").unwrap();
    following.wait_for_status("new", "alive");
    assert_eq!(column(&named.roster(), "node"), json!(["given"]));
}
