//! Galera, Group Replication and offline_mode.

use super::mysql::{client, one, sql, start, start_mysql};
use super::servers;
use super::*;

fn db() -> Report {
    one("fleetmind:${PW}@tcp(127.0.0.1)/")
}

fn paste_grant() {
    servers::run(&format!("{} --comments <{}", client(3306), servers::grant("mysql")));
}

#[test]
#[ignore = "is slow: just test-mysql"]
fn a_galera_node_that_is_a_donor_refuses_queries_and_loses_its_quorum() {
    servers::enter();
    let node = |port: u16, peers: &str| {
        let galera = "--wsrep-on --wsrep-provider=/mnt/servers/usr/lib/libgalera_smm.so --binlog-format=ROW --wsrep-sst-method=skip";
        let address = format!("--wsrep-node-address=127.0.0.1:{port}0 --wsrep-cluster-address=gcomm://{peers}");
        let options = format!("gcache.size=4M;gmcast.listen_addr=tcp://127.0.0.1:{port}0");
        start(port, &format!("--skip-name-resolve {galera} {address} --wsrep-provider-options='{options}'"))
    };
    let _first = node(3306, "");
    paste_grant();
    let second = node(3307, "127.0.0.1:33060");
    wait_until("the cluster", || db().finding("db", "cluster")["value"] == 2);
    eventually(&[], db);
    sql(3306, "SET GLOBAL wsrep_desync = ON");
    db().assert_faults(&[]).assert_says("db", "cluster", "Donor/Desynced");
    sql(3306, "SET GLOBAL wsrep_desync = OFF, wsrep_reject_queries = ALL");
    assert_eq!(db().0["worst"], "BAD");
    sql(3306, "SET GLOBAL wsrep_reject_queries = NONE");

    drop(second);
    eventually(&["BAD db cluster"], db).assert_says("db", "cluster", "non-Primary");
    assert_eq!(sql(3306, "SHOW STATUS LIKE 'wsrep_cluster_status'"), "wsrep_cluster_status\tnon-Primary");
}

#[test]
#[ignore = "needs MySQL itself: just test-mysql"]
fn mysql_that_is_offline_or_out_of_its_group() {
    servers::enter();
    servers::certificates();
    let group = "--log-bin=log --gtid-mode=ON --enforce-gtid-consistency --report-host=127.0.0.1 --plugin-load-add=group_replication.so \
        --group-replication-start-on-boot=OFF --group-replication-local-address=127.0.0.1:33061";
    let _server = start_mysql(group);
    paste_grant();
    db().assert_faults(&[]);
    sql(3306, "SET GLOBAL offline_mode = ON");
    db().assert_faults(&["BAD db reachability"]).assert_says("db", "reachability", "offline");
    one("root@unix(/mnt/work/3306.sock)/").assert_faults(&["BAD db reachability"]);
    sql(3306, "SET GLOBAL offline_mode = OFF");

    sql(
        3306,
        "SET GLOBAL group_replication_group_name = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa', group_replication_bootstrap_group = ON",
    );
    sql(3306, "START GROUP_REPLICATION");
    eventually(&[], db).assert_says("db", "cluster", "ONLINE, in a replication group of 1");
    sql(3306, "REVOKE SELECT ON performance_schema.replication_group_members FROM fleetmind");
    db().assert_faults(&["ERROR db cluster"]).assert_says("db", "cluster", "perms mysql");
    sql(3306, "GRANT SELECT ON performance_schema.replication_group_members TO fleetmind; STOP GROUP_REPLICATION");
    db().assert_faults(&["BAD db cluster"]).assert_says("db", "cluster", "OFFLINE");
}
