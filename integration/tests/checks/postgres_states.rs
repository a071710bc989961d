//! The states that PostgreSQL's manual calls unhealthy, and those that only look so.

use rustix::process::{Pid, Signal, kill_process};

use super::postgres::{psql, sql, start};
use super::servers::{self, Server};
use super::*;

fn primary(settings: &str) -> Server {
    servers::enter();
    servers::certificates();
    servers::run(&format!(
        "mkdir archive; initdb -D primary -U admin --no-sync --no-locale --wal-segsize=1 --data-checksums
         printf '%s\\n' archive_mode=on \"archive_command='cp %p ../archive/%f'\" {settings} >>primary/postgresql.conf"
    ));
    let server = start("primary", 5432);
    servers::run(&format!("{} <{}", psql(5432), servers::grant("postgres")));
    sql(5432, "CREATE TABLE orders (n int)");
    server
}

fn standby(port: u16, settings: &str) -> Server {
    servers::run(&format!(
        "pg_basebackup -h /mnt/work -U admin -D {port} --checkpoint=fast --no-sync; touch {port}/standby.signal
         printf '%s\\n' {settings} >>{port}/postgresql.conf"
    ));
    start(&port.to_string(), port)
}

const STREAM: &str = "\"primary_conninfo='host=/mnt/work user=admin'\"";
const RESTORE: &str = "\"restore_command='cp ../archive/%f %p 2>/dev/null'\" wal_retrieve_retry_interval=100ms";

fn at(port: u16, keys: &str) -> Report {
    check(&format!("postgres: {{{keys} targets: [{{name: db, dsn: 'host=/mnt/work port={port} user=fleetmind'}}]}}"))
}

fn set(setting: &str, value: &str) {
    sql(5432, &format!("ALTER SYSTEM SET {setting} = '{value}'"));
    sql(5432, "SELECT pg_reload_conf()");
}

/// A session that has run these statements, and stays open. It returns once some session is in the state `condition`.
fn session(statements: &str, condition: &str) -> Server {
    let is_there = format!("[[ $({} -c \"SELECT 1 FROM pg_stat_activity WHERE {condition}\") ]]", psql(5432));
    Server::start(&format!("{} -f <(echo \"{statements};\"; sleep 600)", psql(5432)), &is_there)
}

#[test]
pub fn a_primary_whose_wal_or_statements_are_held_up() {
    let _primary = primary("wal_level=logical max_prepared_transactions=1");
    let db = |keys: &str| at(5432, keys);
    db("").assert_faults(&[]);

    let impatient = || db("blocked_warn_seconds: 0.5, blocked_crit_seconds: 1,");
    let _leader = session("SELECT pg_advisory_lock(1)", "query LIKE '%advisory%' AND state = 'idle'");
    let _follower = session("SELECT pg_advisory_lock(1)", "wait_event = 'advisory' AND now() - query_start > '1 s'");
    let idle = session("BEGIN; SELECT FROM orders", "state = 'idle in transaction'");
    impatient().assert_faults(&[]);
    let holder = sql(5432, "SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction'");
    let _waiter =
        session(&format!("COMMENT ON TABLE orders IS '{PASSWORD}'; TRUNCATE orders"), "wait_event = 'relation'");
    eventually(&["BAD db locks"], impatient).assert_says(
        "db",
        "locks",
        &format!("behind session {holder} (admin, psql), which is idle in transaction"),
    );
    drop(idle);
    eventually(&[], impatient);
    sql(5432, "BEGIN; PREPARE TRANSACTION 'open'");
    db("").assert_faults(&[]).assert_says("db", "prepared", "has been open");
    sql(5432, "ROLLBACK PREPARED 'open'");

    // A run that a lock holds up leaves no session behind.
    let catalog = session("BEGIN; LOCK pg_subscription", "state = 'idle in transaction'");
    Config::only("timeout_seconds: 4", "postgres: {targets: [{name: db, dsn: 'host=/mnt/work user=fleetmind'}]}")
        .check()
        .assert_faults(&["ERROR db subscriptions"]);
    wait_until("the goodbye", || sql(5432, "SELECT count(*) FROM pg_stat_activity WHERE usename = 'fleetmind'") == "0");
    drop(catalog);

    sql(5432, "CREATE SUBSCRIPTION feed CONNECTION 'host=/mnt/work port=9' PUBLICATION none WITH (connect = false)");
    db("").assert_faults(&[]);
    sql(5432, "ALTER SUBSCRIPTION feed ENABLE");
    eventually(&["BAD db subscriptions"], || db(""));
    sql(5432, "ALTER SUBSCRIPTION feed DISABLE");

    sql(5432, "SELECT pg_create_physical_replication_slot('stuck', true)");
    let standby = standby(5433, &format!("{STREAM} primary_slot_name=stuck"));
    set("synchronous_standby_names", "ANY 1 (*)");
    wait_until("the standby", || sql(5432, "SELECT sync_state FROM pg_stat_replication") == "quorum");
    eventually(&[], || db("")).assert_says("db", "synchronous", "standbys: 1");
    let receiver = sql(5433, "SELECT pid FROM pg_stat_wal_receiver").parse().unwrap();
    kill_process(Pid::from_raw(receiver).unwrap(), Signal::STOP).unwrap();
    sql(5432, "SET synchronous_commit = local; INSERT INTO orders SELECT generate_series(1, 50000)");
    db("slot_warn_bytes: 1, slot_crit_bytes: 1000000, lag_warn_bytes: 1000000,")
        .assert_faults(&["BAD db slots", "WARN db replication"])
        .assert_says("db", "slots", "the active slot stuck");
    kill_process(Pid::from_raw(receiver).unwrap(), Signal::KILL).unwrap();
    drop(standby);
    eventually(&["BAD db synchronous"], || db("")).assert_says("db", "synchronous", "commits hang");
    set("synchronous_commit", "local");
    eventually(&["WARN db synchronous"], || db(""));
    set("synchronous_standby_names", "");

    set("archive_command", "false");
    sql(5432, "INSERT INTO orders SELECT generate_series(1, 50000)");
    eventually(&["WARN db archive"], || db(""));
    db("slot_warn_bytes: 1, slot_crit_bytes: 1000000,").assert_faults(&["BAD db archive", "BAD db slots"]);
    set("archive_command", "true");
    sql(5432, "SELECT pg_switch_wal()");
    eventually(&[], || db(""));

    sql(5432, "CREATE TABLE damaged (n int)");
    let file = sql(5432, "SELECT pg_relation_filepath('damaged')");
    let orders = sql(5432, "CHECKPOINT; SELECT pg_relation_filepath('orders')");
    servers::run(&format!("(head -c 8000 primary/{}; printf %192s) >primary/{file}", orders.lines().last().unwrap()));
    assert!(!servers::works(&format!("{} -c 'TABLE damaged'", psql(5432))));
    eventually(&["BAD db checksums"], || db(""));
}

#[test]
pub fn standbys_that_only_look_unwell() {
    let _primary = primary("");
    let strict = "lag_warn_bytes: 500000, lag_crit_bytes: 1000000,";
    let _delayed = standby(5433, &format!("{STREAM} recovery_min_apply_delay=1h"));
    let _archived = standby(5434, RESTORE);
    wait_until("the stream", || sql(5433, "SELECT status FROM pg_stat_wal_receiver") == "streaming");
    sql(5432, "INSERT INTO orders VALUES (0)");
    sql(5432, "INSERT INTO orders SELECT generate_series(1, 50000)");
    sql(5432, "SELECT pg_switch_wal()");
    wait_until("the delay", || {
        sql(5433, "SELECT pg_last_wal_receive_lsn() - pg_last_wal_replay_lsn() > 2000000") == "t"
    });
    wait_until("the archive", || sql(5434, "SELECT count(*) FROM orders") == "50001");
    eventually(&[], || at(5433, strict)).assert_says("db", "replication", "on purpose");
    eventually(&[], || at(5432, strict));
    at(5434, strict).assert_faults(&[]).assert_says("db", "replication", "fed from the archive");
    eventually(&["WARN db replication"], || at(5434, "archive_replay_warn_seconds: 1,"));
    sql(5433, "SELECT pg_wal_replay_pause()");
    eventually(&["BAD db replication"], || at(5433, strict));

    // This one is meant to stream too, and cannot.
    sql(5434, "ALTER SYSTEM SET primary_conninfo = 'host=/mnt/work port=9'");
    sql(5434, "SELECT pg_reload_conf()");
    wait_until("the fault", || !at(5434, "").faults().is_empty());

    // It stands in for an Aurora reader, which has the first function and refuses the second.
    sql(5432, "CREATE FUNCTION aurora_version() RETURNS text LANGUAGE sql AS 'SELECT version()'");
    sql(5432, "REVOKE EXECUTE ON FUNCTION pg_stat_get_wal_receiver(), pg_last_wal_receive_lsn() FROM public");
    sql(5432, "SELECT pg_switch_wal()");
    wait_until("the stand-in", || {
        !servers::works(&format!("{} -U fleetmind -c 'TABLE pg_stat_wal_receiver'", psql(5434)))
    });
    let errors = || servers::run("grep -c ERROR 5434.log");
    let before = errors();
    at(5434, "").assert_faults(&[]).assert_says("db", "replication", "Aurora");
    assert_eq!(errors(), before);
}
