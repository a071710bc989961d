//! The helper: who may ask it what, and its answers beside nft, iptables-save and perf.

mod disks;
mod door;
mod firewall;
mod profiles;

use crate::support::*;

const SOCKET: &str = "/mnt/helper/socket";
const DAEMONS_USER: &str = "901";

/// A confined daemon with its helper, in the calling test's own network.
fn daemon_with_helper(flags: &[&str]) -> Daemon {
    Daemon::start(&[&["--helper", "--helper-socket", SOCKET, "--user", DAEMONS_USER], flags].concat())
}

#[test]
fn without_it_each_tool_says_how_to_turn_it_on() {
    let profile = call("profile_process", json!({"pid": 1, "seconds": 0.1}));
    assert!(profile["states"].is_array() && profile.get("functions").is_none(), "{profile}");
    let rules = call("list_firewall_rules", json!({"port": 22}));
    assert_fields(&rules, json!({"rows": [], "ipv4": null}));
    let disks = Tree::new()
        .files("sys/block/sda", "size=8|dev=8:0")
        .call("list_block_devices", json!({"fields": "name,health"}));
    for result in [profile, rules, disks] {
        let says_how = |gap: &Value| {
            gap["kind"] == "denied" && gap["fix"].as_str().unwrap().contains("systemctl enable --now fleetmind-helper")
        };
        assert!(result["unavailable"].as_array().unwrap().iter().any(says_how), "{result}");
    }
}
