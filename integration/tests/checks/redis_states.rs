//! The states that the manuals of Redis, its cluster and its Sentinel call unhealthy, and those that only look so.

use super::redis::{ask, start, with};
use super::servers::{self, Server};
use super::*;

fn at(port: u16) -> Report {
    with(&format!("username: fleetmind, password_env: PW, targets: ['localhost:{port}']"))
}

#[test]
pub fn a_server_that_is_full_busy_or_refuses_writes() {
    servers::enter();
    let _server = start(6379, "--maxmemory 4mb --maxmemory-policy allkeys-lru --lua-time-limit 10");
    let fill = || servers::works("redis-benchmark -a admin -t set -n 3000 -r 1000000 -d 2000 -c 1 -q");
    assert!(fill());
    let report = at(6379);
    assert!(report.assert_faults(&[]).finding("localhost:6379", "memory")["value"].as_f64().unwrap() > 90.0);
    ask(6379, "config set maxmemory-policy noeviction maxmemory 3mb");
    assert_contains(ask(6379, "set a b"), "OOM");
    at(6379).assert_faults(&["BAD localhost:6379 memory"]);

    ask(6379, "config set maxmemory 0 min-replicas-to-write 1");
    assert_contains(ask(6379, "set a b"), "NOREPLICAS");
    at(6379).assert_faults(&["BAD localhost:6379 writes"]);
    ask(6379, "config set min-replicas-to-write 0");

    let _script = Server::start("redis-cli -a admin eval 'while true do end' 0", "redis-cli -a admin ping | grep BUSY");
    at(6379).assert_faults(&["BAD localhost:6379 reachability"]).assert_says("localhost:6379", "reachability", "BUSY");
    ask(6379, "script kill");
    eventually(&[], || at(6379));
}

#[test]
pub fn the_grant_outlasts_a_restart() {
    servers::enter();
    servers::run("touch users.acl; echo 'port 6379' >6379.conf; printf 'port 6380\\naclfile users.acl\\n' >6380.conf");
    for port in [6379, 6380] {
        let start = || Server::start(&format!("redis-server {port}.conf --save ''"), &servers::listening(port));
        let first = start();
        servers::run(&format!("redis-cli -p {port} <{}", servers::grant("redis")));
        drop(first);
        wait_until("the stop", || !servers::works(&servers::listening(port)));
        let _second = start();
        at(port).assert_faults(&[]);
    }
}

#[test]
pub fn a_cluster_that_loses_slots_and_then_a_master() {
    servers::enter();
    let node = |port| {
        start(port, &format!("--cluster-enabled yes --cluster-config-file {port}.nodes --cluster-node-timeout 2000"))
    };
    let [_first, _second, third] = [7001, 7002, 7003].map(node);
    assert_contains(ask(7001, "get a"), "CLUSTERDOWN");
    at(7001).assert_faults(&["BAD localhost:7001 cluster"]).assert_says("localhost:7001", "cluster", "CLUSTERDOWN");
    servers::run("redis-cli -a admin --cluster create 127.0.0.1:{7001,7002,7003} --cluster-yes");
    eventually(&[], || at(7001)).assert_says("localhost:7001", "cluster", "all 16384 slots");
    assert_eq!(ask(7001, "acl log"), "", "it tried a command that it was not granted");

    drop(third);
    eventually(&["BAD localhost:7001 cluster"], || at(7001));
    ask(7001, "config set cluster-require-full-coverage no");
    wait_until("the state", || ask(7001, "cluster info").contains("cluster_state:ok"));
    eventually(&["BAD localhost:7001 cluster"], || at(7001)).assert_says("localhost:7001", "cluster", "5461 of 16384");

    ask(7001, "acl setuser fleetmind '-cluster|info'");
    at(7001).assert_faults(&["ERROR localhost:7001 cluster"]).assert_says("localhost:7001", "cluster", "perms redis");
}

#[test]
pub fn a_sentinel_that_loses_its_quorum_and_then_its_master() {
    servers::enter();
    let (master, _replica) = (start(6379, ""), start(6380, "--replicaof 127.0.0.1 6379"));
    wait_until("the replica", || ask(6379, "info replication").contains("state=online"));
    let sentinel = |port: u16| {
        servers::run(&format!(
            "printf '%s\\n' 'port {port}' 'sentinel monitor shop 127.0.0.1 6379 2' 'sentinel auth-pass shop admin' \
               'sentinel down-after-milliseconds shop 2000' >{port}.conf"
        ));
        let server = Server::start(&format!("redis-server {port}.conf --sentinel"), &servers::listening(port));
        servers::run(&format!(
            "sed 's/cluster|info/sentinel|ckquorum/' {} | redis-cli -p {port}",
            servers::grant("redis")
        ));
        server
    };
    let [_first, second] = [26379, 26380].map(sentinel);
    eventually(&[], || at(26379)).assert_says("localhost:26379", "reachability", "as sentinel");
    drop(second);
    eventually(&["BAD localhost:26379 failover"], || at(26379));
    drop(master);
    eventually(&["BAD localhost:26379 failover", "BAD localhost:26379 masters"], || at(26379)).assert_says(
        "localhost:26379",
        "masters",
        "shop at 127.0.0.1:6379",
    );
}
