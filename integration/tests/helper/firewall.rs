//! The rules are those that nft and iptables-save list, and the outcome is what a real packet meets.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use super::*;

const NFTABLES: &str = r#"
table inet filter {
  set open { type inet_service; flags interval; elements = { 1001, 1010-1012 } }
  map by_port { type inet_service : verdict; elements = { 1020 : drop, 1021 : jump services, 1022 : goto services } }
  counter named { }
  chain services { tcp dport 1003 counter reject with tcp reset; tcp dport 1021 accept; tcp dport 1004 return; tcp dport 1004 accept; }
  chain input { type filter hook input priority 0; policy drop;
    ct state vmap { established : accept, related : accept, invalid : drop }
    iif lo accept
    tcp flags & (fin | syn) == fin | syn drop
    tcp dport @open counter name named accept comment "the { shop"
    udp dport 1002 accept
    tcp dport vmap @by_port
    tcp dport != 1-1002 log prefix "x y" jump services
    meta l4proto { tcp, udp } th dport { 1005, 1030-1039 } counter accept
    ip saddr 10.9.0.0/24 tcp dport 1006 accept
    tcp dport > 1039 ip protocol tcp accept
  }
  chain early { type filter hook prerouting priority raw; tcp dport 1011 counter drop; }
}"#;
const IPTABLES: &str = "
    iptables-nft -N shop; iptables-nft -A shop -p tcp ! --dport 1031 -m conntrack --ctstate NEW -j REJECT --reject-with tcp-reset
    iptables-nft -A INPUT -p tcp -m multiport --dports 1030,1031:1032 -m comment --comment 'a \"b\" -j DROP' -j shop
    iptables-nft -A INPUT -p tcp --syn --dport 1033 -j DROP; iptables-nft -A INPUT -p udp --dport 1034 -j DROP";

/// Another machine at 10.9.0.2, which the calling thread can connect from.
struct Neighbour(Process);

impl Neighbour {
    fn new() -> Self {
        let process = Process::running("sleep", std::process::Command::new("unshare").args(["--net", "sleep", "600"]));
        sh(&format!(
            "ip link add near up type veth peer name far netns {0}; ip address add 10.9.0.1/24 dev near
             nsenter -n -t {0} sh -c 'ip link set far up; ip address add 10.9.0.2/24 dev far'",
            process.pid()
        ));
        Self(process)
    }

    /// A dropped packet has no answer to wait for, so the answer that is expected sets how long to wait.
    fn connect(&self, port: u16, expected: &str) -> &'static str {
        let (pid, patience) = (self.0.pid(), Duration::from_millis(if expected == "dropped" { 300 } else { 30_000 }));
        let attempt = move || {
            let namespace = std::fs::File::open(format!("/proc/{pid}/ns/net")).unwrap();
            rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&namespace), None).unwrap();
            TcpStream::connect_timeout(&SocketAddr::from(([10, 9, 0, 1], port)), patience).map_err(|error| error.kind())
        };
        match std::thread::spawn(attempt).join().unwrap() {
            Ok(_) => "accepted",
            Err(ErrorKind::TimedOut) => "dropped",
            Err(_) => "rejected",
        }
    }
}

fn stage() -> Daemon {
    scratch();
    std::fs::write("/mnt/rules", NFTABLES).unwrap();
    sh(&format!("nft -f /mnt/rules; {IPTABLES}"));
    // Few kernels have the legacy backend's REJECT and its matches built in.
    sh(
        "iptables-legacy -A INPUT -p tcp --dport 1036:1037 -j DROP; iptables-legacy -A OUTPUT -p tcp --dport 5432 -j DROP",
    );
    daemon_with_helper(&[])
}

#[test]
fn the_outcome_for_each_port_is_what_a_connection_meets() {
    let (daemon, neighbour) = (stage(), Neighbour::new());
    let mut seen = std::collections::BTreeSet::new();
    for port in (1000..=1005).chain(1010..=1013).chain(1020..=1022).chain(1030..=1040) {
        let _listener = TcpListener::bind(("0.0.0.0", port)).unwrap();
        let result = daemon.call("list_firewall_rules", json!({"port": port}));
        let outcome = result["ipv4"]["in"].as_str().unwrap_or_else(|| panic!("{result}"));
        assert_eq!(neighbour.connect(port, outcome), outcome, "port {port}: {result:#}");
        seen.insert(outcome.to_owned());
    }
    assert_eq!(Vec::from_iter(seen), ["accepted", "dropped", "rejected"]);

    let by_source = daemon.call("list_firewall_rules", json!({"port": 1006, "where": "direction = in"}));
    assert_eq!((&by_source["ipv4"]["in"], &by_source["ipv6"]["in"]), (&json!("depends"), &json!("dropped")));
    assert_fields(
        row(&by_source, "verdict", "accept"),
        json!({"rule": "ip saddr 10.9.0.0/24 tcp dport 1006 accept", "conditional": true}),
    );
    let outgoing = daemon.call("list_firewall_rules", json!({"port": 5432, "where": "direction = out", "fields": "*"}));
    assert_eq!(
        (&outgoing["ipv4"]["out"], column(&outgoing, "backend")),
        (&json!("dropped"), json!(["iptables-legacy"]))
    );
    assert_eq!(daemon.call("list_firewall_rules", json!({"port": 1002, "protocol": "udp"}))["ipv4"]["in"], "accepted");
    let early = daemon.call("list_firewall_rules", json!({"port": 1011, "where": "direction = in"}));
    assert_eq!(
        column(&early, "packets"),
        sh_json("nft -j list chain inet filter early | jq '[.. | .packets? | numbers]'")
    );
    assert_eq!(early["ipv4"]["forward"], "dropped");
    assert!(early["rows"][0]["packets"].as_u64() > Some(0));
}

#[test]
fn every_rule_is_listed_once_as_its_own_program_prints_it() {
    let result = stage().call("list_firewall_rules", all_fields());
    let ours = |backend: &str| {
        let own = rows(&result)
            .iter()
            .filter(|row| row["backend"] == backend && !row["rule"].as_str().unwrap().starts_with("policy "));
        Vec::from_iter(own.map(|row| row["rule"].as_str().unwrap())).join("\n")
    };
    let of_nft = r"nft -a list table inet filter | grep -v '{ # handle' | sed -nE 's/counter packets [0-9]+ bytes [0-9]+ //; s/^\t\t(.*) # handle .*/\1/p'";
    assert_eq!(ours("nftables"), sh(of_nft));
    for (backend, save) in [("iptables", "iptables-nft-save"), ("iptables-legacy", "iptables-legacy-save")] {
        assert_eq!(ours(backend), sh(&format!("{save} | sed -n 's/^-A [^ ]* //p'")));
    }
    assert_eq!(result.get("unavailable"), None);
}

#[test]
fn a_new_rule_is_recorded_as_a_change_and_a_counter_that_rises_is_not() {
    scratch();
    sh("nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; add rule inet t c counter'");
    let daemon = daemon_with_helper(&["--history-interval-seconds=0.2"]);
    let changes = || daemon.call("list_changes", json!({"where": "kind = firewall"}));
    wait_until("the recorder", || !changes().to_string().contains("the recorder is still"));
    sh("nft add rule inet t c tcp dport 1 drop");
    let recorded = wait_for("the change", || Some(changes()).filter(|result| !rows(result).is_empty()));
    assert_eq!(column(&recorded, "subject"), json!(["inet t c: tcp dport 1 drop"]));
}

#[test]
fn a_rule_that_nft_wrote_into_a_chain_of_iptables_keeps_its_conditions() {
    scratch();
    sh(
        "iptables-nft -P INPUT DROP; iptables-nft -A INPUT -i lo -j ACCEPT; iptables-nft -A INPUT -p tcp --dport 1 -j ACCEPT
         nft 'add rule ip filter INPUT tcp dport { 2, 3 } counter accept'",
    );
    let daemon = daemon_with_helper(&[]);
    let outcome = |port: u16| daemon.call("list_firewall_rules", json!({"port": port}))["ipv4"]["in"].clone();
    assert_eq!([1, 2, 4].map(outcome), ["accepted", "accepted", "dropped"]);
    sh("nft 'add rule ip filter INPUT tcp dport vmap { 4 : accept }'");
    assert_eq!([1, 2, 4, 5].map(outcome), ["accepted", "accepted", "accepted", "dropped"]);
}
