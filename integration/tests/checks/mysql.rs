use super::servers::{self, Server};
use super::*;

pub fn start(port: u16, more: &str) -> Server {
    let place =
        format!("--no-defaults --basedir=/mnt/servers/usr --datadir=/mnt/work/{port} --tmpdir=/mnt/work/{port}");
    let small = "--innodb-buffer-pool-size=16M --innodb-log-file-size=8M --innodb-use-native-aio=0";
    servers::run(&format!(
        "mkdir {port}; mariadb-install-db {place} {small} --skip-name-resolve --skip-test-db --auth-root-authentication-method=normal"
    ));
    let own = format!(
        "--port={port} --socket=/mnt/work/{port}.sock --server-id={port} --log-bin=log --general-log --general-log-file=/mnt/work/{port}.log"
    );
    Server::start(
        &format!("mariadbd {place} {small} {own} --max-connections=10 {more}"),
        &format!("{} -e 'SELECT 1'", client(port)),
    )
}

/// MySQL itself, on port 3306, with a certificate for `servers::REMOTE`. MariaDB's client serves for it too.
pub fn start_mysql(more: &str) -> Server {
    let installed = format!("{}/target/tools/mysql", env!("CARGO_MANIFEST_DIR"));
    assert!(std::fs::exists(&installed).unwrap(), "MySQL is not installed; just test-mysql does it");
    sh(&format!("mkdir /mnt/mysql; mount --bind '{installed}' /mnt/mysql"));
    let mysqld = "/mnt/mysql/bin/mysqld --no-defaults --basedir=/mnt/mysql --datadir=/mnt/work/3306 --tmpdir=/mnt/work \
        --innodb-buffer-pool-size=16M --innodb-redo-log-capacity=8M --innodb-use-native-aio=0 --skip-log-bin";
    servers::run(&format!("{mysqld} --initialize-insecure"));
    let tls = "--ssl-cert=/mnt/work/misnamed.crt --ssl-key=/mnt/work/misnamed.key --ssl-ca=/mnt/work/ca.pem";
    Server::start(
        &format!("{mysqld} --socket=/mnt/work/3306.sock --mysqlx=OFF {tls} {more}"),
        &format!("{} -e 'SELECT 1'", client(3306)),
    )
}

pub fn client(port: u16) -> String {
    format!("mariadb --no-defaults -S /mnt/work/{port}.sock -u root -N")
}

pub fn sql(port: u16, statement: &str) -> String {
    servers::run(&format!("{} -e \"{statement}\"", client(port)))
}

fn both(keys: &str) -> Report {
    let source = "{name: source, dsn: 'fleetmind:${PW}@tcp(localhost:3306)/shop?tls=true'}";
    let replica = "{name: replica, dsn: 'mysql://fleetmind@127.0.0.1:3307?tls=preferred', password_env: PW}";
    check(&format!("mysql: {{{keys} ca_cert: /mnt/work/ca.pem, targets: [{source}, {replica}]}}"))
}

pub fn one(dsn: &str) -> Report {
    check(&format!("mysql: {{targets: [{{name: db, dsn: '{dsn}'}}]}}"))
}

#[test]
fn a_source_and_its_replica_through_health_lag_refusal_and_loss() {
    servers::enter();
    servers::certificates();
    let source = start(3306, "--skip-name-resolve --ssl-cert=/mnt/work/good.crt --ssl-key=/mnt/work/good.key");
    let _replica = start(3307, "--skip-name-resolve --skip-ssl");
    servers::run(&format!("{} --comments <{}", client(3306), servers::grant("mysql")));
    sql(
        3306,
        &format!(
            "CREATE USER ungranted IDENTIFIED BY '{PASSWORD}'; CREATE DATABASE shop; CREATE TABLE shop.secrets (text char(20) PRIMARY KEY)"
        ),
    );
    sql(3307, "CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_USER='root', MASTER_CONNECT_RETRY=1; START SLAVE");
    wait_until("the copy", || servers::works(&format!("{} -e 'SELECT * FROM shop.secrets'", client(3307))));
    assert!(sql(3306, "SHOW GRANTS FOR fleetmind").starts_with("GRANT PROCESS, SLAVE MONITOR ON *.* TO"));

    let before = servers::run("wc -l <3307.log");
    let report = eventually(&[], || both(""));
    report.assert_says("source", "reachability", "MariaDB").assert_says(
        "replica",
        "replication",
        "0 s behind 127.0.0.1:3306",
    );
    report.assert_says("source", "memory", "of 16.0 MiB").assert_says("source", "connections", "of 10");
    let statements = servers::run(&format!("tail -n +$(({before} + 1)) 3307.log | grep -oP ' Query\\t\\K.*'"));
    assert!(statements.lines().all(|line| line.starts_with("SHOW ") || line.starts_with("SELECT ")), "{statements}");

    one("fleetmind:${PW}@unix(/mnt/work/3306.sock)/").assert_faults(&[]);
    one("mysql://fleetmind:${PW}@localhost:9/?socket=/mnt/work/3306.sock").assert_faults(&[]);
    one("fleetmind:${PW}@tcp(127.0.0.1)/?tls=skip-verify").assert_faults(&[]);
    one("fleetmind:${PW}@tcp(localhost)/?tls=true").assert_faults(&["ERROR db reachability"]).assert_says(
        "db",
        "reachability",
        "certificate",
    );
    one("ungranted:${PW}@tcp(localhost)/").assert_faults(&["ERROR db replication"]).assert_says(
        "db",
        "replication",
        "perms mysql",
    );
    one("fleetmind:${WRONG}@tcp(localhost)/").assert_faults(&["ERROR db reachability"]).assert_says(
        "db",
        "reachability",
        "refused the user",
    );
    both("mem_warn_bytes: 1000,").assert_faults(&["WARN replica memory", "WARN source memory"]);

    // The replica does not confirm commits, so the source gives up waiting for it.
    sql(3306, "SET GLOBAL rpl_semi_sync_master_enabled = ON, rpl_semi_sync_master_timeout = 600000");
    both("").assert_faults(&[]);
    let commit = Server::start(&format!("{} -e 'CREATE DATABASE held'", client(3306)), "true");
    eventually(&["BAD source synchronous"], || both(""));
    sql(3306, "SET GLOBAL rpl_semi_sync_master_enabled = OFF");
    drop(commit);
    sql(3306, "SET GLOBAL rpl_semi_sync_master_enabled = ON, rpl_semi_sync_master_timeout = 1; DROP DATABASE held");
    eventually(&["WARN source synchronous"], || both(""));
    sql(3306, "SET GLOBAL rpl_semi_sync_master_enabled = OFF");

    // A lock holds the replica back.
    let is_locked = format!("{} -e 'SHOW PROCESSLIST' | grep 'User sleep'", client(3307));
    let lock =
        Server::start(&format!("{} -e 'LOCK TABLE shop.secrets WRITE; SELECT sleep(600)'", client(3307)), &is_locked);
    sql(3306, "INSERT INTO shop.secrets VALUES ('late')");
    eventually(&["BAD replica replication"], || both("lag_warn_seconds: 1, lag_crit_seconds: 2,"));
    let behind = || {
        let status = format!("{} --column-names -E -e 'SHOW SLAVE STATUS'", client(3307));
        servers::run(&format!("{status} | grep -oP 'Seconds_Behind_Master: \\K.*'")).parse::<u64>().unwrap()
    };
    let (before, report, after) = (behind(), both("lag_warn_seconds: 1, lag_crit_seconds: 9000,"), behind());
    let lag = report.assert_faults(&["WARN replica replication"]).finding("replica", "replication")["value"].as_u64();
    assert!((before..=after).contains(&lag.unwrap()));
    drop(lock);
    eventually(&[], || both(""));

    let hold = |count: usize| {
        let is_held = format!("[[ $(ss -Hx state established src /mnt/work/3307.sock | wc -l) -ge {count} ]]");
        Server::start(&format!("{} -u fleetmind -p{PASSWORD} -e 'SELECT sleep(600)'", client(3307)), &is_held)
    };
    let mut held: Vec<Server> = (1..=7).map(hold).collect();
    eventually(&["WARN replica connections"], || both(""));
    held.extend((8..=10).map(hold));
    eventually(&["BAD replica connections"], || both(""));
    sql(3307, "KILL USER fleetmind");

    // The replica's account of this error quotes the row.
    [3307, 3306]
        .into_iter()
        .for_each(|port| drop(sql(port, &format!("INSERT INTO shop.secrets VALUES ('{PASSWORD}')"))));
    eventually(&["BAD replica replication"], || both("")).assert_says(
        "replica",
        "replication",
        "SQL thread for 127.0.0.1:3306 is stopped, after error 1062",
    );
    drop(source);
    wait_until("the loss", || {
        both("").finding("replica", "replication")["message"].as_str().unwrap().contains("IO thread")
    });
    both("").assert_faults(&["ERROR source reachability", "BAD replica replication"]);
}
