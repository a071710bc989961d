//! `list_database_sessions`, on real servers with real queues for locks.

use super::servers::{self, Server};
use super::*;

const CUSTOMER: &str = "ada.lovelace";

fn sessions(config: &Config, arguments: Value) -> Value {
    let result = call_with(config.command(), "list_database_sessions", arguments);
    assert!(![PASSWORD, CUSTOMER].iter().any(|secret| result.to_string().contains(secret)), "{result}");
    result
}

/// A client that runs the statements and stays. It returns once the server has this many sessions that are not idle.
fn client(config: &Config, program: &str, statements: &str, busy: usize) -> Server {
    let client = Server::start(&format!("bash -c \"{program} < <(echo \\\"{statements}\\\"; sleep 600)\""), "true");
    let is_settled = |row: &&Value| row["state"] == "blocked" || row["state"] == "idle_in_transaction";
    wait_until("the session", || rows(&sessions(config, json!({}))).iter().filter(is_settled).count() == busy);
    client
}

#[test]
fn a_queue_in_postgresql_leads_to_the_transaction_that_was_left_open() {
    servers::enter();
    servers::certificates();
    servers::run("initdb -D primary -U admin --no-sync --no-locale --auth=trust");
    let _server = postgres::start("primary", 5432);
    servers::run(&format!("{} <{}", postgres::psql(5432), servers::grant("postgres")));
    postgres::sql(5432, "CREATE ROLE ungranted LOGIN; CREATE TABLE orders AS SELECT 1 AS id, 'x' AS customer");
    let target = |user| {
        format!("postgres: {{blocked_warn_seconds: 1, targets: [{{name: db, dsn: 'host=localhost user={user}'}}]}}")
    };
    let config = Config::only("", &target("fleetmind"));
    let psql = |name: &str| format!("PGAPPNAME={name} psql -h 127.0.0.1 -U admin postgres");
    let update = format!("UPDATE orders SET customer = '{CUSTOMER}' WHERE id = 1;");
    let _clients = [
        client(&config, &psql("report"), &format!("BEGIN; {update}"), 1),
        client(&config, &psql("shop"), &update, 2),
        client(&config, &psql("migration"), "ALTER TABLE orders ADD note text;", 3),
        client(&config, &psql("reader"), "TABLE orders;", 4),
    ];
    postgres::sql(5432, "CREATE DATABASE old ENCODING 'LATIN1' TEMPLATE template0");
    let _in_latin1 =
        client(&config, "PGCLIENTENCODING=UTF8 psql -h 127.0.0.1 -U admin old", "BEGIN; SELECT 1 AS café;", 5);
    let result = sessions(&config, json!({"target": "db"}));
    let of_server = |column: &str, name: &str| -> Value {
        serde_json::from_str(&postgres::sql(
            5432,
            &format!("SELECT to_json({column}) FROM pg_stat_activity WHERE application_name = '{name}'"),
        ))
        .unwrap()
    };
    let root = of_server("pid", "report");
    let expected = json!({
        "session": root, "state": "idle_in_transaction", "blocks": 3, "user": "admin", "client": "127.0.0.1",
        "client_port": of_server("client_port", "report"), "statement": "UPDATE orders SET customer = ? WHERE id = ?;",
    });
    assert_fields(&result["rows"][0], expected);
    for (name, lock) in [
        ("shop", "a row of orders"),
        ("migration", "AccessExclusiveLock on orders"),
        ("reader", "AccessShareLock on orders"),
    ] {
        let expected = json!({"state": "blocked", "waiting_for": lock, "root_session": root, "blocked_by": of_server("pg_blocking_pids(pid)", name)});
        assert_fields(row(&result, "application", name), expected);
    }
    eventually(&["WARN db locks"], || config.check()).assert_leads_to("db", "locks", config.command(), "report");
    assert_unavailable(
        &sessions(&Config::only("", &target("ungranted")), json!({})),
        "statements of db",
        "may not see",
    );
    assert_contains(config.run(&["call", "list_database_sessions", r#"{"target": "dv"}"#]).1, "db");
}

fn a_queue_in_mysql(row_lock: &str) {
    servers::run(&format!("{} --comments <{}", mysql::client(3306), servers::grant("mysql")));
    mysql::sql(3306, &format!(
        "CREATE USER ungranted IDENTIFIED BY '{PASSWORD}'; SET GLOBAL innodb_lock_wait_timeout = 600; SET GLOBAL time_zone = '+05:00';
         CREATE DATABASE shop; CREATE TABLE shop.orders (id int PRIMARY KEY, customer text); INSERT INTO shop.orders VALUES (1, 'x')"
    ));
    let target = |user| {
        format!(
            "mysql: {{blocked_warn_seconds: 1, targets: [{{name: db, dsn: '{user}:${{PW}}@tcp(127.0.0.1:3306)/'}}]}}"
        )
    };
    let (config, program) = (Config::only("", &target("fleetmind")), mysql::client(3306) + " shop");
    let update = format!("UPDATE orders SET customer = '{CUSTOMER}' WHERE id = 1;");
    let _clients = [
        client(&config, &program, &format!("BEGIN; {update}"), 1),
        client(&config, &program, &update, 2),
        client(&config, &program, "ALTER TABLE orders ADD note text;", 3),
    ];
    let result = sessions(&config, json!({}));
    let root: u64 =
        mysql::sql(3306, "SELECT trx_mysql_thread_id FROM information_schema.innodb_trx WHERE trx_rows_modified > 0")
            .parse()
            .unwrap();
    assert_fields(
        &result["rows"][0],
        json!({"session": root, "state": "idle_in_transaction", "blocks": 2, "client": "local"}),
    );
    assert!((0.0..600.0).contains(&result["rows"][0]["transaction_seconds"].as_f64().unwrap()), "{result}");
    let expected = json!({"blocked_by": [root], "statement": "UPDATE orders SET customer = ? WHERE id = ?"});
    assert_fields(row(&result, "waiting_for", row_lock), expected);
    assert_fields(row(&result, "waiting_for", "the table metadata lock of shop.orders"), json!({"root_session": root}));
    assert!(result["rows"][0]["application"].is_string() && result.get("unavailable").is_none(), "{result}");
    eventually(&["WARN db locks"], || config.check()).assert_leads_to(
        "db",
        "locks",
        config.command(),
        "idle_in_transaction",
    );
    let as_fleetmind =
        format!("mariadb --no-defaults -h 127.0.0.1 -u fleetmind -p{PASSWORD} -e 'SELECT * FROM shop.orders'");
    assert!(!servers::works(&as_fleetmind), "the grant is too wide");
    let ungranted = Config::only("", &target("ungranted"));
    assert_unavailable(&sessions(&ungranted, json!({})), "the sessions of db", "may not see");
    ungranted.check().assert_says("db", "reachability", "without the privilege PROCESS");
}

#[test]
fn a_queue_in_mariadb_leads_to_the_transaction_that_was_left_open() {
    servers::enter();
    let _server = mysql::start(
        3306,
        "--skip-name-resolve --performance-schema --performance-schema-instrument=wait/lock/metadata/sql/mdl=ON",
    );
    a_queue_in_mysql("a row of shop.orders");
}

#[test]
#[ignore = "just test-mysql installs MySQL and runs it"]
fn a_queue_in_mysql_leads_to_the_transaction_that_was_left_open() {
    servers::enter();
    servers::certificates();
    let _server = mysql::start_mysql("--skip-name-resolve");
    a_queue_in_mysql("a row");
}

#[test]
fn a_server_that_is_down_is_a_gap_and_no_database_an_absence() {
    servers::enter();
    let down = Config::only("", "postgres: {targets: [{name: db, dsn: 'host=127.0.0.1 user=a password=${PW}'}]}");
    assert_unavailable(&sessions(&down, json!({})), "the sessions of db", "refused");
    assert_eq!(sessions(&Config::only("", ""), json!({}))["unavailable"][0]["kind"], "absent");
}

#[test]
fn mariadb_blames_no_one_where_it_cannot_tell_two_readers_apart() {
    servers::enter();
    let _server = mysql::start(3306, "--skip-name-resolve");
    mysql::sql(
        3306,
        "CREATE DATABASE shop; USE shop; CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 1 AS n",
    );
    let (config, program) = (
        Config::only("", "mysql: {targets: [{dsn: 'root@unix(/mnt/work/3306.sock)/'}]}"),
        mysql::client(3306) + " shop",
    );
    let _clients = [
        client(&config, &program, "BEGIN; SELECT * FROM a LOCK IN SHARE MODE;", 1),
        client(&config, &program, "BEGIN; SELECT * FROM b LOCK IN SHARE MODE;", 2),
        client(&config, &program, "UPDATE b SET n = 2;", 3),
    ];
    let result = sessions(&config, json!({}));
    assert_fields(row(&result, "state", "blocked"), json!({"root_session": null}));
    assert_unavailable(&result, "a shared row lock", "one of the sessions");
}
