//! TCP's figures, other namespaces, queueing disciplines and policy routes, beside ss, tc and ip.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;

use crate::support::*;

#[test]
fn the_figures_of_a_connection_that_has_lost_packets_are_those_of_ss() {
    enter_namespaces();
    sh("ip link set lo mtu 1400; nft 'add table ip t; add chain ip t c { type filter hook input priority 0; };
        add rule ip t c tcp dport 7000 meta length > 200 numgen inc mod 7 == 3 drop'");
    let listener = TcpListener::bind("127.0.0.1:7000").unwrap();
    let (mut client, mut server) = (TcpStream::connect("127.0.0.1:7000").unwrap(), listener.accept().unwrap().0);
    for _ in 0..12 {
        client.write_all(&[0; 1000]).unwrap();
        server.read_exact(&mut [0; 1000]).unwrap();
    }
    server.write_all(b"done").unwrap();
    client.read_exact(&mut [0; 4]).unwrap();
    let figures = || sh("ss -Hnti dport = :7000");
    let (ss, result) = wait_for("the connection to rest", || {
        let (before, result) = (
            figures(),
            call("list_sockets", json!({"where": ["network_namespace = null", "remote_port = 7000"], "fields": "*"})),
        );
        let steady = |text: &str| text.split(" lastsnd").next().map(str::to_owned);
        (steady(&before) == steady(&figures())).then_some((before, result))
    });
    let of_ss = |name: &str, part: usize| -> f64 {
        let value = ss
            .split_whitespace()
            .find_map(|word| word.strip_prefix(name)?.strip_prefix(':'))
            .unwrap_or_else(|| panic!("{name}: {ss}"));
        value.split('/').nth(part).unwrap().parse().unwrap()
    };
    let row = &result["rows"][0];
    for (field, name, part) in [
        ("retransmits", "retrans", 1),
        ("cwnd", "cwnd", 0),
        ("path_mtu", "pmtu", 0),
        ("sent_bytes", "bytes_sent", 0),
        ("received_bytes", "bytes_received", 0),
        ("send_window_bytes", "snd_wnd", 0),
    ] {
        assert_eq!(row[field].as_f64(), Some(of_ss(name, part)), "{field} beside {ss}");
    }
    assert_near(&row["rtt_seconds"], of_ss("rtt", 0) / 1000.0, 1e-6);
    assert_near(&row["retransmit_percent"], of_ss("retrans", 1) * 100.0 / of_ss("segs_out", 0), 0.01);
    assert_fields(row, json!({"path_mtu": 1400, "scope": "loopback"}));
}

#[test]
fn a_listener_in_another_network_namespace_is_listed_with_its_process() {
    let holder = std::thread::spawn(|| {
        enter_namespaces();
        let listener = OwnedFd::from(TcpListener::bind("0.0.0.0:4243").unwrap());
        Process::running("sleep", Command::new("sleep").arg("600").stdin(listener))
    });
    let holder = holder.join().unwrap();
    let namespace = sh(&format!("readlink /proc/{}/ns/net", holder.pid()));
    let listed =
        |condition: &str| call("list_sockets", json!({"where": ["local_port = 4243", condition], "fields": "*"}));
    let result = listed(&format!("network_namespace = {namespace}"));
    assert_fields(&result["rows"][0], json!({"state": "listen", "holder_pids": [holder.pid()], "scope": "any"}));
    let for_anyone =
        call_with(unprivileged(), "list_sockets", json!({"where": "local_port = 4243", "fields": "network_namespace"}));
    assert_fields(
        &for_anyone,
        json!({"rows": [{"network_namespace": format!("that of pid {}", holder.pid())}], "unavailable": null}),
    );
    assert_eq!(
        [listed("state = listen"), listed("network_namespace = null")].map(|result| rows(&result).len()),
        [1, 0]
    );
}

#[test]
fn queues_and_their_limits_are_those_of_tc() {
    enter_namespaces();
    sh("for name in slow classy vast; do ip link add $name up type veth peer name far-$name; ip link set far-$name up; done
        tc qdisc add dev slow root tbf rate 8kbit burst 1600 limit 3000; tc qdisc add dev slow ingress
        tc qdisc add dev vast root tbf rate 80gbit burst 10m limit 10m
        tc qdisc add dev classy root handle 1: htb default 1; tc class add dev classy parent 1: classid 1:1 htb rate 2mbit ceil 3mbit
        ip address add 10.9.0.1/24 dev slow; ip neighbour add 10.9.0.2 lladdr 02:00:00:00:00:01 dev slow
        for _ in {1..20}; do head -c 1000 /dev/zero >/dev/udp/10.9.0.2/9; done");
    let drops = || sh_json("tc -json -s qdisc show dev slow | jq 'map(.drops) | add'");
    let (before, result, after) = (drops(), call("list_network_interfaces", all_fields()), drops());
    let slow = row(&result, "name", "slow");
    assert_fields(slow, json!({"qdisc": "tbf", "other_qdiscs": ["ingress"], "rate_limit_bits_per_second": 8000}));
    assert!(
        before.as_u64() > Some(0) && (before.as_u64()..=after.as_u64()).contains(&slow["qdisc_drops"].as_u64()),
        "{slow}"
    );
    assert_fields(row(&result, "name", "classy"), json!({"qdisc": "htb", "rate_limit_bits_per_second": 3_000_000}));
    assert_fields(row(&result, "name", "vast"), json!({"rate_limit_bits_per_second": 80_000_000_000u64}));
    assert_fields(row(&result, "name", "lo"), json!({"qdisc": "noqueue", "rate_limit_bits_per_second": null}));
}

#[test]
fn policy_rules_read_as_ip_prints_them() {
    enter_namespaces();
    assert_eq!(call("network_info", json!({}))["policy_rules"], json!([]));
    sh("ip rule add pref 10 from 10.0.0.0/8 fwmark 0x5/0xff lookup 1007; ip rule add pref 20 not to 192.0.2.0/24 iif lo prohibit
        ip rule add pref 30 lookup main suppress_prefixlength 0; ip rule add pref 40 uidrange 100-200 dport 80-90 goto 32766
        ip -6 rule add pref 50 from 2001:db8::/32 blackhole");
    let line = |rule: &Value| {
        format!("{}:\t{} {}", rule["priority"], rule["selector"].as_str().unwrap(), rule["action"].as_str().unwrap())
    };
    let ours: Vec<String> =
        call("network_info", json!({}))["policy_rules"].as_array().unwrap().iter().map(line).collect();
    assert_eq!(ours.join("\n"), sh("{ ip rule; ip -6 rule; } | grep -E '^[1-5]0:'"));
}
