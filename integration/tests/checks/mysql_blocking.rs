//! No check gets its own address blocked. The server's host cache says what it has counted.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::Signal;

use super::mysql::{sql, start, start_mysql};
use super::mysql_logins::{MARIADB_TLS, PLUGINS, enter};
use super::servers::{self, REMOTE};
use super::*;

const LIMITS: &str = "--performance-schema --max-connect-errors=10";

/// What counts towards the block, since the last login.
fn counted(port: u16) -> u32 {
    // A handshake is counted as its connection ends.
    wait_until("the server to close", || {
        sh(&format!("ss -Htn state established state close-wait sport = :{port}")).is_empty()
    });
    sql(port, "SELECT coalesce(sum(SUM_CONNECT_ERRORS), 0) FROM performance_schema.host_cache").parse().unwrap()
}

/// Each run is a process of its own, as under cron.
fn often(modules: &str) -> (Config, Report) {
    let config = Config::only("", modules);
    let last = Vec::from_iter((0..12).map(|_| config.check())).pop().unwrap();
    (config, last)
}

fn nothing_adds_up(port: u16) {
    let address = format!("{REMOTE}:{port}");
    let mysql = |query: &str| format!("mysql: {{targets: [{{name: db, dsn: 'me:${{PW}}@tcp({address})/?{query}'}}]}}");
    sql(port, &format!("CREATE USER me IDENTIFIED BY '{PASSWORD}'"));
    let mut dropped = TcpStream::connect(&address).unwrap();
    assert!(std::io::Read::read(&mut dropped, &mut [0; 512]).unwrap() > 0);
    drop(dropped);
    assert_eq!(counted(port), 1, "this server does not count a dropped connection");

    let banner = format!("{{name: banner, address: '{address}', expect_banner: _password}}");
    often(&format!("tcp: {{targets: ['{address}', {banner}]}}")).1.assert_faults(&[]);
    often(&mysql("tls=true")).1.assert_says("db", "reachability", "not from a trusted authority");
    assert_eq!(counted(port), 1);

    // A client that speaks first learns what the server is from its first mistake.
    for module in [
        format!("certs: {{targets: ['{address}']}}"),
        format!("tcp: {{targets: [{{address: '{address}', tls: true}}]}}"),
        format!("http: {{targets: [{{name: '{address}', url: 'http://{address}'}}]}}"),
        format!("redis: {{targets: ['{address}']}}"),
    ] {
        let before = counted(port);
        often(&module).1.assert_says(&address, "reachability", "it is a MySQL or MariaDB server");
        assert!(counted(port) <= before + 1, "{module}");
    }
}

#[test]
fn mariadb_counts_nothing_against_checks_however_often_they_run() {
    enter();
    let _server = start(3310, &format!("{LIMITS} {MARIADB_TLS} {PLUGINS}"));
    // An unknown user is asked to log in as one of the known ones would be.
    for number in 0..8 {
        sql(3310, &format!("CREATE USER signing{number} IDENTIFIED VIA ed25519 USING PASSWORD('unused')"));
    }
    nothing_adds_up(3310);
    sql(3310, "FLUSH HOSTS; SET GLOBAL require_secure_transport = ON");
    often(&format!("tcp: {{targets: ['{REMOTE}:3310']}}")).1.assert_faults(&[]);
    assert_eq!(counted(3310), 0);
}

#[test]
#[ignore = "needs MySQL itself: just test-mysql"]
fn mysql_counts_nothing_against_checks_however_often_they_run() {
    enter();
    let _server = start_mysql(LIMITS);
    nothing_adds_up(3306);
    sql(3306, "TRUNCATE performance_schema.host_cache; SET GLOBAL require_secure_transport = ON");
    // It picks a plugin for an unknown user at random, and keeps it until the privileges are flushed.
    let config = Config::only("", &format!("tcp: {{targets: ['{REMOTE}:3306']}}"));
    for _ in 0..12 {
        sql(3306, "FLUSH PRIVILEGES");
        config.check().assert_faults(&[]);
    }
    assert_eq!(counted(3306), 0);
}

#[test]
fn tls_that_cannot_succeed_is_tried_a_few_times_and_holds_back_no_other_target() {
    enter();
    // No cipher of TLS 1.2 without forward secrecy is one of the client's.
    servers::run("openssl req -x509 -newkey rsa:2048 -nodes -keyout rsa.key -out rsa.crt -subj /CN=old");
    let old = "--ssl-cert=/mnt/work/rsa.crt --ssl-key=/mnt/work/rsa.key --tls-version=TLSv1.2 --ssl-cipher=AES128-SHA";
    let _server = start(3306, &format!("--performance-schema --max-connect-errors=20 {old}"));
    sql(3306, &format!("CREATE USER me IDENTIFIED BY '{PASSWORD}'; GRANT SLAVE MONITOR ON *.* TO me"));
    let mysql = |query: &str| format!("mysql: {{targets: [{{name: db, dsn: 'me:${{PW}}@tcp({REMOTE})/?{query}'}}]}}");

    let config = Config::only("", &format!("{}, tcp: {{targets: ['{REMOTE}:3306']}}", mysql("tls=skip-verify")));
    config.check().assert_says("db", "reachability", "the TLS handshake failed");
    (0..25).for_each(|_| drop(config.check()));
    let is_held_back =
        |report: &Report| report.finding("db", "reachability")["message"].as_str().unwrap().contains("waits until");
    let report = wait_for("a run that is held back", || Some(config.check()).filter(is_held_back));
    report.assert_faults(&["ERROR db reachability"]).assert_says("db", "reachability", "state/mysql-handshakes-0.json");
    assert!((5..20).contains(&counted(3306)));
    std::fs::remove_file(config.0.path("state/mysql-handshakes-0.json")).unwrap();
    config.check().assert_says("db", "reachability", "the TLS handshake failed");

    often(&mysql("")).1.assert_faults(&[]);
    assert_eq!(counted(3306), 0);
}

#[test]
fn a_handshake_is_finished_after_its_caller_has_gone_and_a_stalled_server_gets_few() {
    enter();
    let server = start(3306, "--performance-schema --max-connect-errors=20");
    sql(3306, &format!("CREATE USER me IDENTIFIED BY '{PASSWORD}'"));
    let waiting = || sh("ss -Htn state established dport = :3306").lines().count();
    let (tcp, mysql) = (
        format!("tcp: {{targets: ['{REMOTE}:3306']}}"),
        format!("mysql: {{targets: ['me:${{WRONG}}@tcp({REMOTE})/']}}"),
    );
    for module in [&tcp, &mysql] {
        let config = Config::only("", module);
        let daemon = config.daemon();
        server.0.signal(Signal::STOP);
        let mut caller = daemon.connect();
        caller.send(&call_request("check_run", json!({})));
        wait_until("the connection", || waiting() == 1);
        drop(caller);
        daemon.audit(1);
        server.0.signal(Signal::CONT);
        wait_until("the handshake", || waiting() == 0);
        assert_eq!(counted(3306), 0, "{module}");
    }

    let config = Config::only("timeout_seconds: 0.1", &mysql);
    server.0.signal(Signal::STOP);
    (0..25).for_each(|_| drop(config.check()));
    server.0.signal(Signal::CONT);
    assert!((1..20).contains(&counted(3306)));
}

/// Port 3311 leads to the server on 3310, and holds back what that says first.
fn relay_slowly(delay: Duration) {
    let listener = TcpListener::bind(format!("{REMOTE}:3311")).unwrap();
    let pass_on = |mut from: TcpStream, mut to: TcpStream, delay| {
        std::thread::spawn(move || {
            std::thread::sleep(delay);
            let _ = std::io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Write);
        })
    };
    std::thread::spawn(move || {
        for client in listener.incoming().take(200).map(Result::unwrap) {
            let server = TcpStream::connect(format!("{REMOTE}:3310")).unwrap();
            pass_on(client.try_clone().unwrap(), server.try_clone().unwrap(), Duration::ZERO);
            pass_on(server, client, delay);
        }
    });
}

#[test]
fn a_server_that_is_slow_to_greet_on_another_port_is_heard_out() {
    enter();
    let _server = start(3310, LIMITS);
    sql(3310, &format!("CREATE USER me IDENTIFIED BY '{PASSWORD}'"));
    relay_slowly(Duration::from_millis(1500));
    let tcp = format!("tcp: {{targets: ['{REMOTE}:3311']}}");

    let config = Config::only("", &tcp);
    let daemon = config.daemon();
    for tool in ["host_overview", "check_run"] {
        (0..4).for_each(|_| drop(daemon.call(tool, json!({}))));
    }
    assert_eq!(counted(3310), 0);

    // A command exits before the greeting, until the count of that makes one wait.
    often(&tcp).1.assert_faults(&[]);
    assert!(counted(3310) <= 2);
}

#[test]
fn a_server_that_has_blocked_the_address_is_bad() {
    enter();
    let _server = start(3310, LIMITS);
    let tcp = || check(&format!("tcp: {{targets: [{{name: db, address: '{REMOTE}:3310'}}]}}"));
    // It has no account for this address yet, and says so in its greeting's place.
    tcp().assert_faults(&[]);
    sql(3310, &format!("CREATE USER me IDENTIFIED BY '{PASSWORD}'"));
    for dropped in 1..=10 {
        let mut stream = TcpStream::connect(format!("{REMOTE}:3310")).unwrap();
        assert!(std::io::Read::read(&mut stream, &mut [0; 512]).unwrap() > 0);
        drop(stream);
        assert_eq!(counted(3310), dropped);
    }
    tcp().assert_faults(&["BAD db reachability"]).assert_says("db", "reachability", "mysqladmin flush-hosts");
    sql(3310, "FLUSH HOSTS");
    tcp().assert_faults(&[]);
}

#[test]
fn a_silent_port_holds_up_no_overview_and_is_heard_out_once() {
    enter_namespaces();
    let listener = TcpListener::bind("127.0.0.1:7000").unwrap();
    listener.set_nonblocking(true).unwrap();
    let connections = || listener.incoming().map_while(Result::ok).count();
    let tcp = "tcp: {targets: [{name: quiet, address: '127.0.0.1:7000'}]}";
    // That is less than a port is listened to.
    let arguments = json!({"wait_seconds": 5});
    let is_reported = |overview: Value| overview["findings"].to_string().contains("tcp");

    let config = Config::only("", tcp);
    let daemon = config.daemon();
    assert!((0..3).all(|_| !is_reported(daemon.call("host_overview", arguments.clone()))));
    wait_until("the connection to close", || sh("ss -Htn state established dport = :7000").is_empty());
    connections();

    let config = Config::only("", tcp);
    let overview = || call_with(config.command(), "host_overview", arguments.clone());
    assert!((0..25).all(|_| !is_reported(overview())));
    assert_contains(overview()["findings"].to_string(), "call check_run once");
    assert_eq!(connections(), 25);
    Report::of(config.command(), "tcp").assert_faults(&[]);
    assert_contains(std::fs::read_to_string(config.0.path("state/mysql-handshakes-0.json")).unwrap(), "heard_out");
    assert!(!is_reported(overview()));
}
