//! The LXD demo's scripts, against a stand-in for lxc.

use std::fs;
use std::process::Command;

use super::{REPOSITORY, with_stand_ins};
use crate::support::*;

fn script(tree: &Tree, direction: &str) -> Command {
    let mut command = isolated(Command::new(format!("{REPOSITORY}/scripts/fleet-{direction}-lxd.sh")));
    command.env("PATH", with_stand_ins()).env("MACHINES", tree.path("machines")).arg(tree.path("built.snap"));
    command.env("FLEET_CERTIFICATE", tree.path("demo.pem"));
    command
}

#[test]
fn up_and_down_are_each_safe_to_run_twice() {
    let tree = Tree::new().dir("machines").file("built.snap", "a snap");
    let read = |file: &str| fs::read_to_string(tree.path(format!("machines/fleetmind-{file}"))).unwrap();
    let printed = succeeds(&mut script(&tree, "up"));
    let token = read("seed/token").trim().to_owned();
    let add = "claude mcp add --transport http fleetmind https://192.0.2.1:8765/mcp";
    let trust = format!("export NODE_EXTRA_CA_CERTS={}/demo.pem", tree.root());
    assert_eq!(printed, format!("{trust}\n{add} --header 'Authorization: Bearer client-of-{token}'"));
    assert_eq!(fs::read_to_string(tree.path("demo.pem")).unwrap(), "certificate of 192.0.2.1\n");
    assert_eq!((token.len(), read("joiner/token").trim()), (64, token.as_str()));
    let commands = read("joiner/commands");
    assert_contains(&commands, "advertise-url=http://192.0.2.2:8765 join-url=http://192.0.2.1:8765");
    assert_eq!((commands.matches("snap connect").count(), commands.contains(&token)), (6, false));

    fs::write(tree.path("machines/fleetmind-joiner/status"), "Stopped").unwrap();
    assert_eq!(succeeds(&mut script(&tree, "up")), printed);
    for _ in 0..2 {
        succeeds(&mut script(&tree, "down"));
        assert_eq!(fs::read_dir(tree.path("machines")).unwrap().count(), 0);
    }
}

#[test]
fn someone_elses_machine_of_the_same_name_is_left_alone() {
    let theirs = "status=Running|address=192.0.2.9|mark=user.other";
    let tree = Tree::new().file("built.snap", "").files("machines/fleetmind-seed", theirs);
    for direction in ["up", "down"] {
        assert_contains(fails(&mut script(&tree, direction)), "fleetmind-seed is not from this demo");
    }
    assert_eq!(sh(&format!("ls {}/machines/* | xargs", tree.root())), "address mark status");
}
