use super::scene::config_with_only;
use super::script::{has, investigate, patient};
use crate::support::*;

#[test]
fn one_node_of_five_with_another_sysctl() {
    // The nodes have networks of their own, and share all that the checks look at with this machine.
    let tree = Tree::new().file("config.yml", config_with_only(&[]));
    let nodes: [Daemon; 5] = on_a_bridge(&["--config", tree.path("config.yml").to_str().unwrap()]);
    let names = [
        "net.core.somaxconn",
        "net.ipv4.tcp_keepalive_time",
        "net.ipv4.tcp_max_syn_backlog",
        "net.unix.max_dgram_qlen",
    ];
    let (odd, name, value) = (random(0..5), names[random(0..4) as usize], (2 * random(300..900) + 1).to_string());
    sh(&format!("ip netns exec n{} sysctl -q {name}={value}", odd + 1));
    let start = json!({"tool": "host_overview", "arguments": patient(), "merge": {}});
    investigate(
        "One node of five with a different sysctl",
        &nodes[random(0..5) as usize],
        ("fleet_query", start),
        |result| has(&result["rows"], json!({"name": name, "value": value, "nodes": [char::from(b'a' + odd as u8)]})),
    );
}
