use super::servers::{self, Server};
use super::*;

pub fn start(directory: &str, port: u16) -> Server {
    let settings = "-c fsync=off -c jit=off -c max_connections=10 -c shared_buffers=8MB -c dynamic_shared_memory_type=mmap \
        -c ssl=on -c ssl_cert_file=/mnt/work/good.pem -c ssl_key_file=/mnt/work/good.pem -c log_statement=all -c 'log_line_prefix=%u '";
    Server::start(
        &format!("postgres -D {directory} -p {port} -k /mnt/work {settings} 2>{directory}.log"),
        &format!("pg_isready -h /mnt/work -p {port}"),
    )
}

pub fn psql(port: u16) -> String {
    format!("psql -h /mnt/work -p {port} -U admin -d postgres -XAt -v ON_ERROR_STOP=1")
}

pub fn sql(port: u16, statement: &str) -> String {
    servers::run(&format!("{} -c \"{statement}\"", psql(port)))
}

fn both(keys: &str) -> Report {
    let primary = "{name: primary, dsn: 'host=localhost user=fleetmind sslmode=verify-full sslrootcert=/mnt/work/ca.pem', password_env: PW}";
    check(&format!(
        "postgres: {{{keys} targets: [{primary}, {{name: replica, dsn: 'postgres://fleetmind:${{PW}}@127.0.0.1:5433'}}]}}"
    ))
}

pub fn one(dsn: &str) -> Report {
    check(&format!("postgres: {{targets: [{{name: db, dsn: '{dsn}'}}]}}"))
}

#[test]
pub fn a_primary_and_its_replica_through_health_lag_refusal_and_loss() {
    servers::enter();
    servers::certificates();
    servers::run(
        "initdb -D primary -U admin --no-sync --no-locale --auth-local=trust --auth-host=scram-sha-256 --pwfile=<(echo unused)",
    );
    let primary = start("primary", 5432);
    servers::run(&format!("{} <{}", psql(5432), servers::grant("postgres")));
    sql(5432, &format!("CREATE ROLE ungranted LOGIN PASSWORD '{PASSWORD}'; CREATE TABLE payroll (n int)"));
    servers::run("pg_basebackup -h /mnt/work -U admin -D replica --write-recovery-conf --checkpoint=fast --no-sync");
    let _replica = start("replica", 5433);

    let report = eventually(&[], || both(""));
    report.assert_says("primary", "reachability", "as a primary").assert_says(
        "replica",
        "reachability",
        "as a replica",
    );
    report.assert_says("primary", "replication", "the replica walreceiver").assert_says("primary", "memory", "8MB");
    assert_eq!(
        report.finding("primary", "wraparound")["value"].to_string(),
        sql(5432, "SELECT max(age(datfrozenxid)) FROM pg_database")
    );
    let statements = servers::run("grep -h '^fleetmind LOG:' primary.log replica.log");
    assert!(statements.lines().all(|line| line.starts_with("fleetmind LOG:  statement: SELECT ")), "{statements}");
    assert!(!servers::works(&format!("{} -U fleetmind -c 'TABLE payroll'", psql(5432))), "the grant is too wide");
    assert!(servers::works(&format!("{} -U fleetmind -c 'SELECT 1'", psql(5432))));

    one("host=/mnt/work user=fleetmind").assert_faults(&[]);
    one("host=localhost user=ungranted password=${PW}")
        .assert_faults(&["ERROR db locks", "ERROR db replication"])
        .assert_says("db", "replication", "perms postgres");
    one("host=localhost user=fleetmind password=${WRONG}").assert_faults(&["ERROR db reachability"]).assert_says(
        "db",
        "reachability",
        "refused the user",
    );
    one("host=127.0.0.1 user=fleetmind password=${PW} sslmode=verify-full sslrootcert=/mnt/work/ca.pem").assert_says(
        "db",
        "reachability",
        "not valid for name",
    );

    let any_of = |ports: &str, kind: &str| {
        one(&format!("host=/mnt/work,/mnt/work,/mnt/work port={ports} user=fleetmind target_session_attrs={kind}"))
    };
    any_of("1,5433,5432", "any").assert_faults(&[]).assert_says("db", "server", "are of /mnt/work/.s.PGSQL.5433; ");
    any_of("1,5433,5432", "read-write").assert_faults(&[]).assert_says("db", "reachability", "as a primary");
    any_of("1,5432,2", "standby").assert_faults(&["ERROR db reachability"]).assert_says("db", "reachability", "kind");
    one("host=/mnt/work port=5433 user=fleetmind target_session_attrs=primary").assert_faults(&["BAD db reachability"]);

    sql(5433, "SELECT pg_wal_replay_pause()");
    sql(5432, "SELECT pg_create_physical_replication_slot('forgotten', true)");
    sql(5432, "INSERT INTO payroll SELECT generate_series(1, 50000)");
    eventually(&["WARN primary slots", "WARN replica replication"], || {
        both("lag_warn_bytes: 1000000, slot_warn_bytes: 1000000,")
    });
    eventually(&["BAD replica replication"], || both("lag_warn_bytes: 900000, lag_crit_bytes: 1000000,")).assert_says(
        "replica",
        "replication",
        "is paused",
    );
    both("wraparound_warn_age: 1, wraparound_crit_age: 2,")
        .assert_faults(&["BAD primary wraparound", "BAD replica wraparound"]);
    both("cache_hit_warn_pct: 100,").assert_faults(&["WARN primary memory", "WARN replica memory"]);

    let hold = |count: usize| {
        let is_held = format!("[[ $(ss -Hx state established src /mnt/work/.s.PGSQL.5433 | wc -l) -ge {count} ]]");
        Server::start(&format!("{} -c 'SELECT pg_sleep(600)'", psql(5433)), &is_held)
    };
    let mut held: Vec<Server> = (1..=6).map(hold).collect();
    eventually(&["WARN replica connections"], || both("conn_warn_pct: 70,"));
    held.push(hold(7));
    eventually(&["BAD replica connections"], || both(""));
    sql(5433, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");

    primary.0.signal(rustix::process::Signal::QUIT);
    eventually(&["ERROR primary reachability", "BAD replica replication"], || both(""));
}

#[test]
fn a_password_goes_in_clear_only_to_a_server_that_is_local_verified_or_allowed() {
    servers::enter();
    servers::certificates();
    servers::add_remote();
    servers::run(
        "cp misnamed.pem good.pem; initdb -D db -U admin --no-sync --no-locale
         printf '%s\\n' 'local all admin trust' 'host all salted all scram-sha-256' 'host all all all password' >db/pg_hba.conf
         printf '%s\\n' \"listen_addresses='*'\" log_connections=on >>db/postgresql.conf",
    );
    let _server = start("db", 5432);
    for role in ["clear", "salted"] {
        sql(5432, &format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_stats"));
    }
    let remote = |words: &str| one(&format!("host={} password=${{PW}} {words}", servers::REMOTE));
    for words in ["", "sslmode=disable", "sslmode=require", "require_auth=!md5"] {
        remote(&format!("user=clear {words}"))
            .assert_says("db", "reachability", "asks for the password in clear")
            .assert_says("db", "reachability", "write sslmode=verify-full, or require_auth=password to send it");
    }
    remote("user=clear require_auth=scram-sha-256").assert_says("db", "reachability", "require_auth does not allow");
    remote("user=salted require_auth=!scram-sha-256").assert_says("db", "reachability", "require_auth does not allow");
    one("host=/mnt/work user=admin require_auth=password").assert_says("db", "reachability", "is none");
    assert!(!servers::works("grep -E 'method=password|authentication failed' db.log"), "a password was sent");

    for words in [
        "user=clear sslmode=verify-full sslrootcert=/mnt/work/ca.pem",
        "user=clear sslmode=verify-ca sslrootcert=/mnt/work/ca.pem",
        "user=clear sslmode=disable require_auth=md5,password",
        "user=salted channel_binding=require require_auth=scram-sha-256",
    ] {
        remote(words).assert_faults(&[]);
    }
    one("host=127.0.0.1 user=clear password=${PW} sslmode=disable").assert_faults(&[]);
    assert_eq!(servers::run("grep -c method=password db.log"), "4");

    // A server that declines TLS, as whoever stands between would.
    let _plain = {
        servers::run("initdb -D plain -U admin --no-sync --no-locale; cp db/pg_hba.conf plain");
        let line = "postgres -D plain -p 5433 -h '*' -k /mnt/work -c dynamic_shared_memory_type=mmap";
        Server::start(line, "pg_isready -h /mnt/work -p 5433")
    };
    remote("user=clear port=5433").assert_says("db", "reachability", "asks for the password in clear");
}
