//! dns and discovery against dnsmasq, and ntp against chrony.

use super::servers::{self, Server};
use super::*;

pub fn dnsmasq(port: u16, more: &str) -> Server {
    let common = "-k -C /dev/null --pid-file= --no-resolv --no-hosts --bind-interfaces";
    Server::start(&format!("dnsmasq {common} -p {port} {more}"), &servers::listening(port))
}

const ZONE: &str = "-a 127.0.0.1 --local=/lab.test/ --local-ttl=60 --host-record=www.lab.test,192.0.2.1,2001:db8::1 \
    --host-record=www.lab.test,192.0.2.2 --cname=alias.lab.test,www.lab.test --txt-record='lab.test,v=spf1 ,-all' \
    --mx-host=lab.test,mail.lab.test,10 --host-record=a.lab.test,127.0.0.1 --host-record=b.lab.test,127.0.0.2 \
    --srv-host=_app._tcp.lab.test,a.lab.test,53 --srv-host=_app._tcp.lab.test,b.lab.test,7002";

#[test]
fn records_are_held_against_what_is_expected_at_each_resolver() {
    servers::enter();
    let server = dnsmasq(53, ZONE);
    let dns = |keys: &str, targets: &str| {
        Config::only("timeout_seconds: 3", &format!("dns: {{{keys} targets: [{targets}]}}")).check()
    };
    let right = "{name: www.lab.test, expect: [192.0.2.2, 192.0.2.1]}, {name: WWW.lab.test., type: aaaa, expect: '2001:0db8::0001'}, \
        {name: alias.lab.test, type: CNAME, expect: WWW.lab.test.}, alias.lab.test, {name: lab.test, type: TXT, expect: v=spf1 -all}, \
        {name: lab.test, type: MX, expect: 10 mail.lab.test}";
    dns("min_ttl_seconds: 60,", right).assert_faults(&[]).assert_says(
        "alias.lab.test/A",
        "answer",
        "192.0.2.1, 192.0.2.2",
    );
    let wrong = "{name: www.lab.test, expect: 192.0.2.1}, gone.lab.test, {name: a.lab.test, type: TXT}, b.lab.test, elsewhere.test";
    let report = dns("min_ttl_seconds: 61,", wrong);
    report.assert_faults(&[
        "ERROR elsewhere.test/A reachability",
        "BAD a.lab.test/TXT answer",
        "BAD gone.lab.test/A answer",
        "BAD www.lab.test/A answer",
        "WARN b.lab.test/A answer",
    ]);
    report.assert_says("gone.lab.test/A", "answer", "no such name").assert_says(
        "elsewhere.test/A",
        "reachability",
        "Refused",
    );

    let zone = |port, serial| {
        dnsmasq(port, &format!("--auth-server=ns.zone.test,lo --auth-zone=zone.test --auth-soa={serial}"))
    };
    let _authorities = [zone(5301, 2026010100), zone(5302, 2026010101)];
    let (first, soa) = ("resolvers: ['localhost:5301'],", "{name: zone.test, type: SOA, expect: 2026010100}");
    dns(first, soa).assert_faults(&[]);
    dns("resolvers: ['127.0.0.1:5301', '127.0.0.1:5302'],", "{name: zone.test, type: SOA}")
        .assert_faults(&["WARN zone.test/SOA consistency"]);
    drop(server);
    dns("", "localhost, nowhere.invalid")
        .assert_faults(&["ERROR localhost/A reachability", "ERROR nowhere.invalid/A reachability"]);
    let report = dns("resolvers: [127.0.0.1, '127.0.0.1:5302'],", soa);
    report.assert_faults(&["BAD zone.test/SOA answer"]).assert_says(
        "zone.test/SOA",
        "answer",
        "no answer from 127.0.0.1",
    );
}

#[test]
fn targets_are_discovered_and_a_source_that_fails_is_named() {
    servers::enter();
    let _server = dnsmasq(53, ZONE);
    let sources = "port: 53, ansible_inventory: inventory, ansible_groups: app, targets: ['a.lab.test:53'], \
        dns_srv: [_app._tcp.lab.test, {name: _none._tcp.lab.test, resolver: localhost}]";
    let config = Config::only(
        "",
        &format!("tcp: {{{sources}}}, ntp: {{dns_srv: {{name: _app._tcp.lab.test, keep_port: no}}, enabled: no}}"),
    );
    let config = Config(
        (config.0)
            .file(
                "inventory/hosts",
                format!("\u{feff}[app]\r\none ansible_host=127.0.0.1 ansible_password={PASSWORD}\r\n[other]\r\nx\r\n"),
            )
            .file("inventory/more.yml", "app:\n  hosts:\n    127.0.0.[3:4]:\n")
            .file("inventory/README.md", "Not an inventory"),
    );
    let listing = config.json(&["targets"]);
    let at =
        |host: &str, port: u16, source: &str| json!({"module": "tcp", "host": host, "port": port, "source": source});
    let named = json!({"module": "tcp", "name": "one", "host": "127.0.0.1", "port": 53, "source": "ansible_inventory"});
    let expected = [
        at("a.lab.test", 53, "config"),
        at("127.0.0.3", 53, "ansible_inventory"),
        at("127.0.0.4", 53, "ansible_inventory"),
        named,
        at("b.lab.test", 7002, "dns_srv"),
    ];
    assert_eq!(listing["targets"], json!(expected));
    assert_eq!(
        listing["discovery_errors"],
        json!([{"module": "tcp", "source": "_none._tcp.lab.test", "error": "there is no such SRV record"}])
    );
    assert_eq!(call_with(config.command(), "check_targets", json!({}))["targets"], listing["targets"]);
    assert_fields(
        &call_with(config.command(), "check_targets", json!({"discover": false})),
        json!({"count": 1, "discovery_errors": []}),
    );
    config.check().assert_faults(&[
        "ERROR 127.0.0.3:53 reachability",
        "ERROR 127.0.0.4:53 reachability",
        "ERROR _none._tcp.lab.test discovery",
        "ERROR b.lab.test:7002 reachability",
    ]);
}

/// With -x it leaves the machine's clock alone, and only serves its own idea of the time.
fn chrony(port: u16, lines: &str) -> Server {
    servers::run(&format!("mkdir -m 700 {port}"));
    let own = format!(
        "'port {port}' 'cmdport 0' 'bindcmdaddress /mnt/work/{port}/socket' 'pidfile /mnt/work/{port}/pid' allow"
    );
    Server::start(
        &format!("chronyd -d -x -U -u nobody {own} {lines}"),
        &format!("chronyc -h /mnt/work/{port}/socket tracking"),
    )
}

#[test]
fn time_servers_that_are_right_off_unsynchronised_and_stopped() {
    servers::enter();
    let _servers = [chrony(1231, "'local stratum 3'"), chrony(1232, "'local stratum 3' manual"), chrony(1233, "")];
    servers::run("chronyc -h /mnt/work/1232/socket settime \"$(date -d '+1 hour' '+%b %d, %Y %T')\"");
    let ntp = |keys: &str| {
        check(&format!(
            "ntp: {{port: 1231, targets: [localhost, '127.0.0.1:1232', '127.0.0.1:1233', '127.0.0.1:1234'], {keys}}}"
        ))
    };
    let report = ntp("");
    report.assert_faults(&[
        "ERROR 127.0.0.1:1234 reachability",
        "BAD 127.0.0.1:1232 offset",
        "BAD 127.0.0.1:1233 synchronised",
    ]);
    report.assert_says("localhost:1231", "offset", "stratum 3").assert_says(
        "127.0.0.1:1232",
        "offset",
        "ahead of this node",
    );
    assert_near(&report.finding("127.0.0.1:1232", "offset")["value"], 3_600_000.0, 10_000.0);
    assert_eq!(ntp("offset_crit_ms: 9000000").finding("127.0.0.1:1232", "offset")["status"], "WARN");
}
