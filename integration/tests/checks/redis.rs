use rustix::process::Signal;

use super::servers::{self, Server};
use super::*;

const MASTER: &str = "localhost:6379";
const REPLICA: &str = "localhost:6380";

pub fn start(port: u16, more: &str) -> Server {
    let line = format!(
        "redis-server --port {port} --save '' --dbfilename {port}.rdb --repl-diskless-sync-delay 0 --requirepass admin --masterauth admin {more}"
    );
    let server = Server::start(&line, &servers::listening(port));
    assert!(ask(port, &format!("<{}", servers::grant("redis"))).starts_with("OK"));
    server
}

pub fn ask(port: u16, words: &str) -> String {
    servers::run(&format!("redis-cli -p {port} -a admin --no-auth-warning {words}"))
}

pub fn with(keys: &str) -> Report {
    check(&format!("redis: {{{keys}}}"))
}

fn both(keys: &str) -> Report {
    with(&format!("username: fleetmind, password_env: PW, targets: [localhost, '{REPLICA}'], {keys}"))
}

#[test]
pub fn a_master_and_its_replica_through_health_lag_refusal_and_loss() {
    servers::enter();
    servers::certificates();
    let master = start(6379, "--tls-port 6390 --tls-cert-file good.crt --tls-key-file good.key --tls-auth-clients no");
    let replica = start(6380, "--replicaof 127.0.0.1 6379");
    wait_until("the replica", || ask(6379, "info replication").contains("state=online"));

    let report = eventually(&[], || both(""));
    report.assert_says(MASTER, "reachability", "as master").assert_says(MASTER, "replication", "127.0.0.1:6380");
    report.assert_says(REPLICA, "replication", "is up");
    assert_contains(ask(6379, "acl list"), " -@all +");
    assert_eq!(ask(6379, "acl log"), "", "it tried a command that it was not granted");

    let login = "username: fleetmind, password_env: PW, tls: true, targets: ['localhost:6390']";
    with(&format!("{login}, ca_cert: /mnt/work/ca.pem")).assert_faults(&[]);
    with(login).assert_faults(&["BAD localhost:6390 certificate"]);
    ask(6379, &format!("acl setuser ungranted on '>{PASSWORD}'"));
    for (keys, why) in [
        ("username: fleetmind, password_env: WRONG", "refused the user"),
        ("username: ungranted, password_env: PW", "perms redis"),
        ("password_env: UNSET", "is not set"),
        ("", "wants a password"),
    ] {
        with(&format!("targets: [localhost], {keys}"))
            .assert_faults(&["ERROR localhost:6379 reachability"])
            .assert_says(MASTER, "reachability", why);
    }

    replica.0.signal(Signal::STOP);
    servers::run("head -c 2000000 /dev/zero | redis-cli -a admin --no-auth-warning -x set large");
    let lagging = |keys: &str| with(&format!("username: fleetmind, password_env: PW, targets: [localhost], {keys}"));
    eventually(&["WARN localhost:6379 replication"], || lagging("lag_warn_bytes: 1000000"));
    eventually(&["BAD localhost:6379 replication"], || lagging("lag_warn_bytes: 1, lag_crit_bytes: 1000000"));
    replica.0.signal(Signal::CONT);
    eventually(&[], || both("lag_warn_bytes: 1000000"));

    let used = both("").finding(MASTER, "memory")["value"].as_u64().unwrap();
    ask(6379, &format!("config set maxmemory {} maxclients 3", used * 11 / 10));
    eventually(&["WARN localhost:6379 connections", "WARN localhost:6379 memory"], || {
        both("conn_warn_pct: 30, mem_warn_pct: 20")
    });
    ask(6379, "config set maxmemory 0");
    servers::run("mkdir 6379.rdb");
    ask(6379, "bgsave");
    eventually(&["BAD localhost:6379 persistence"], || both(""));
    ask(6379, "config set maxclients 1");
    eventually(&["BAD localhost:6379 connections"], || both(""));

    drop(master);
    eventually(&["ERROR localhost:6379 reachability", "BAD localhost:6380 replication"], || both(""));
}

#[test]
fn a_server_that_quotes_the_password_back_does_not_get_it_into_a_finding() {
    servers::enter();
    let _server = Server::start("redis-server --save '' --rename-command AUTH ''", &servers::listening(6379));
    assert_contains(servers::run(&format!("redis-cli auth {PASSWORD}")), PASSWORD);
    with("password_env: PW, targets: [localhost]").assert_faults(&["ERROR localhost:6379 reachability"]);
}

#[test]
fn a_password_crosses_a_network_in_clear_only_if_tls_is_written_as_false() {
    servers::enter();
    servers::add_remote();
    let _server = start(6379, "");
    let remote =
        |keys: &str| with(&format!("username: fleetmind, password_env: PW, targets: [{}], {keys}", servers::REMOTE));
    // The server counts the AUTH of the client that asks it, too.
    let logins = || ask(6379, "info commandstats | grep -oP 'cmdstat_auth:calls=\\K\\d+'").parse::<u32>().unwrap();
    let before = logins();
    remote("").assert_says("other.test:6379", "reachability", "the password was not sent");
    assert_eq!(logins(), before + 1);
    remote("tls: false").assert_faults(&[]);
    assert_eq!(logins(), before + 3);
}
