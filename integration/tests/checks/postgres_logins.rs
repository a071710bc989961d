//! Connection strings, against psql, and the refusals of PgBouncer.

use super::postgres::{one, sql, start};
use super::servers::{self, Server};
use super::*;

/// A server with TLS and the role `fleetmind`, and this line in its pg_hba.conf.
pub fn server(rule: &str) -> Server {
    servers::enter();
    servers::certificates();
    servers::run(&format!(
        "initdb -D db -U admin --no-sync --no-locale; printf '%s\\n' 'local all all trust' '{rule}' >db/pg_hba.conf"
    ));
    let server = start("db", 5432);
    sql(5432, "CREATE ROLE fleetmind LOGIN IN ROLE pg_read_all_stats");
    server
}

#[track_caller]
pub fn agrees_with_psql(words: &str, connects: bool) {
    let dsn = format!("user=fleetmind dbname=postgres {words}");
    assert_eq!(servers::works(&format!("psql -X '{dsn}' -c 'SELECT 1'")), connects, "psql {dsn}");
    one(&dsn).assert_faults(if connects { &[] } else { &["ERROR db reachability"] });
}

#[test]
fn a_connection_string_connects_where_psql_does() {
    let _server = server("hostnossl all all all trust");
    for words in [
        "gssencmode=disable client_encoding=LATIN1 keepalives_count=3 sslsni=0 sslcompression=0 krbsrvname=x",
        "sslmode=prefer ssl_min_protocol_version=TLSv1.2 fallback_application_name=watch replication=off",
        "sslmode=allow",
    ] {
        agrees_with_psql(&format!("host=localhost {words}"), true);
    }
    agrees_with_psql("host=localhost sslmode=require", false);
    agrees_with_psql("host=/mnt/work sslmode=require", true);
    one("host=localhost user=fleetmind sslmode=verify-full").assert_says("db", "reachability", "set sslrootcert");
}

#[test]
fn pgbouncer_that_is_full_or_has_no_server_is_bad() {
    let server = server("host all all all trust");
    servers::run(
        "echo '\"fleetmind\" \"\"' >users
         printf '%s\\n' [databases] 'postgres = host=127.0.0.1' [pgbouncer] listen_addr=127.0.0.1 unix_socket_dir= \
           auth_type=trust auth_file=users pool_mode=statement max_client_conn=2 query_wait_timeout=2 >pgbouncer.ini",
    );
    let _pooler = Server::start("pgbouncer pgbouncer.ini", &servers::listening(6432));
    let pooled = || one("host=127.0.0.1 port=6432 user=fleetmind");
    pooled().assert_faults(&[]);
    let psql = "psql -XAt -h 127.0.0.1 -p 6432 -U fleetmind postgres";
    assert_eq!(servers::run(&format!("{psql} -c 'SHOW lock_timeout'")), "0", "a setting was left in the pool");

    let hold = |count: usize| {
        let is_held = format!("[[ $(ss -Ht state established sport = :6432 | wc -l) -ge {count} ]]");
        Server::start(&format!("{psql} -f <(sleep 600)"), &is_held)
    };
    let held = [1, 2].map(hold);
    eventually(&["BAD db connections"], pooled).assert_says("db", "connections", "max_client_conn");
    drop((held, server));
    eventually(&["BAD db reachability"], pooled);
}
