//! Limits that one process or listener reaches, and the signs that the config gives a status.

use std::net::{TcpListener, TcpStream};

use super::*;

#[test]
fn a_process_out_of_descriptors_and_a_full_queue_are_findings_and_the_overview_says_the_same() {
    enter_namespaces();
    let name = random_name();
    let script = format!(
        "ulimit -n 64; exec perl -e '$0 = \"{name}\"; while (open my $f, \"/dev/null\") {{ push @all, $f }} sleep 600'"
    );
    let leaker = Process::spawn(&mut shell(&script));
    wait_until("the leak", || std::fs::exists(format!("/proc/{}/fd/63", leaker.pid())).unwrap());
    let listener = TcpListener::bind("127.0.0.1:7000").unwrap();
    rustix::net::listen(&listener, 1).unwrap();
    let _waiting = [(); 2].map(|()| TcpStream::connect("127.0.0.1:7000").unwrap());

    let config = Config::only("", "saturation: {}");
    let report = config.check();
    assert_fields(report.finding(&name, "descriptors"), json!({"status": "BAD", "threshold": 98}));
    assert_eq!(report.finding("127.0.0.1:7000", "listen_queue")["status"], "WARN");
    assert_eq!(report.finding("host", "ephemeral_ports")["status"], "OK");
    let overview = call_with(config.command(), "host_overview", json!({"wait_seconds": 8}));
    let kinds = column(&json!({"rows": overview["saturated"]}), "kind").to_string();
    assert!(
        overview["worst"] == "BAD" && kinds.contains("descriptors") && kinds.contains("listen_queue"),
        "{overview}"
    );

    drop(listener);
    assert_eq!(config.check().finding("host", "listen_queue")["status"], "OK");
}

#[test]
fn a_sign_counts_only_once_the_config_gives_it_a_status() {
    enter_namespaces();
    sh("ip link add one type veth peer name two; ip address add 192.0.2.1/24 dev one; ip link set one up");
    let overview =
        |modules| call_with(Config::only("", modules).command(), "host_overview", json!({"wait_seconds": 8}));
    let plain = overview("signs: {}");
    assert!(plain["worst"] == "OK" && plain["unusual"].to_string().contains("link_down"), "{plain}");
    let configured = "signs: {link_down: bad, no_default_route: warn, gateway: bad}";
    check(configured).assert_faults(&["BAD one link_down", "WARN host no_default_route"]).finding("host", "gateway");
    assert_fields(&overview(configured), json!({"worst": "BAD", "other_findings": 1}));
}
