//! What is asked of a MySQL or MariaDB server, and what its answers mean.

use serde_json::json;

use super::fields::{Fields, rows, unmeasured};
use super::{Mysql, cluster, sessions};
use crate::answer::Status;
use crate::checks::kit::mysql_client::wire::{Error, Wire};
use crate::checks::kit::{Finding, TargetName, Thresholds, Unmeasured, one_per_aspect, show_amount, unless_zero};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'read_only', 'max_connections', \
    'innodb_buffer_pool_size', 'innodb_force_recovery', 'offline_mode', 'server_uuid', 'group_replication_group_name', \
    'wsrep_on', 'wsrep_provider', 'wsrep_reject_queries', 'rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled')";
const STATUS: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Threads_connected', 'Memory_used', \
    'Innodb_buffer_pool_bytes_data', 'wsrep_cluster_status', 'wsrep_cluster_size', 'wsrep_ready', \
    'wsrep_local_state_comment') OR Variable_name LIKE 'Rpl_semi_sync_%'";
const GROUP_MEMBERS: &str = "SELECT member_id, member_state FROM performance_schema.replication_group_members";
const GALERA_NOT_READY: u16 = 1047;
const SYNTAX_ERROR: u16 = 1064;

pub struct Snapshot {
    /// The server's variables and status counters.
    server: Fields,
    /// A row for each source that it replicates from.
    sources: Result<Vec<Fields>, Unmeasured>,
    /// The members of its replication group, if it is set up for one.
    group: Option<Result<Vec<Fields>, Unmeasured>>,
    /// See [`sessions::longest_wait`]. A Galera node that refuses queries has none, and the cluster's finding says why.
    longest_wait: Option<Result<Option<(f64, f64)>, Unmeasured>>,
}

pub(super) async fn observe(connection: &mut Wire) -> Result<Snapshot, Error> {
    let (variables, status) = (rows(connection, VARIABLES).await?, rows(connection, STATUS).await?);
    let server = Fields::of(variables.iter().chain(&status).map(|row| (row.text("variable_name"), row.text("value"))));
    // MariaDB shows named sources only when asked for all. MySQL renamed the statement in 8.0.22.
    let statement =
        if server.text("version").contains("MariaDB") { "SHOW ALL SLAVES STATUS" } else { "SHOW REPLICA STATUS" };
    let sources = match rows(connection, statement).await {
        Err(Error::Server { code: SYNTAX_ERROR, .. }) => rows(connection, "SHOW SLAVE STATUS").await,
        sources => sources,
    };
    let group = match server.text("group_replication_group_name").is_empty() {
        true => None,
        false => Some(rows(connection, GROUP_MEMBERS).await.map_err(unmeasured)),
    };
    let longest_wait = match sessions::longest_wait(connection).await {
        Err(Error::Server { code: GALERA_NOT_READY, .. }) => None,
        read => Some(read.map_err(unmeasured)),
    };
    Ok(Snapshot { server, sources: sources.map_err(unmeasured), group, longest_wait })
}

pub(super) fn judge(
    settings: &Mysql,
    Snapshot { server, sources, group, longest_wait }: &Snapshot,
    target_name: TargetName,
) -> Vec<Finding> {
    let version = server.text("version");
    let mode = if server.text("read_only") == "OFF" { "writable" } else { "read-only" };
    let (connected, most) = (server.number("threads_connected"), server.number("max_connections"));
    // An account that was made for an earlier release lacks the privilege, and must not page anyone for that.
    let unseen = if matches!(longest_wait, Some(Ok(None))) {
        "; its locks are not checked without the privilege PROCESS"
    } else {
        ""
    };
    let mut findings = vec![
        target_name.about("reachability").is(Status::Ok, format!("version {version} answers, and is {mode}{unseen}")),
        target_name.connections(connected, most, settings.conn_warn_pct),
    ];
    // An administrator's account is let in all the same.
    if server.text("offline_mode") == "ON" {
        findings
            .push(target_name.about("reachability").is(Status::Bad, "it is in offline_mode, and turns clients away"));
    }
    if let Some(level) = server.number("innodb_force_recovery").filter(|level| *level > 0.0) {
        let message = format!("it runs with innodb_force_recovery={level}, which is meant only for rescuing data");
        findings.push(target_name.about("recovery").is(Status::Warn, message));
    }
    match longest_wait {
        Some(Ok(Some(wait))) => findings.push(settings.locks(*wait, target_name)),
        Some(Err(why)) => findings.push(target_name.about("locks").unmeasured(why)),
        Some(Ok(None)) | None => {}
    }
    findings.extend(settings.memory(server, target_name));
    findings.extend(semi_synchronous(server, target_name));
    findings.extend(cluster::galera(server, target_name));
    findings.extend(group.as_ref().map(|members| cluster::group(server, members, target_name)));
    match sources {
        Ok(sources) => findings.extend(sources.iter().map(|source| settings.replication(source, target_name))),
        Err(why) => findings.push(target_name.about("replication").unmeasured(why)),
    }
    one_per_aspect(findings)
}

/// A read-only server is passed over, since a replica often has this turned on against the day that it takes over.
fn semi_synchronous(server: &Fields, target_name: TargetName) -> Option<Finding> {
    if server.text("rpl_semi_sync_master_enabled") != "ON" || server.text("read_only") != "OFF" {
        return None;
    }
    let (subject, replicas) = (target_name.about("synchronous"), server.number("rpl_semi_sync_master_clients")?);
    let waiting = server.number("rpl_semi_sync_master_wait_sessions").unwrap_or_default();
    Some(if server.text("rpl_semi_sync_master_status") != "ON" {
        subject.is(Status::Warn, "no replica confirmed a commit in time, so it now commits without waiting for one")
    } else if replicas == 0.0 && waiting > 0.0 {
        subject.is(Status::Bad, format!("{waiting} commits wait for a semi-synchronous replica, and it has none"))
    } else {
        subject.is(Status::Ok, format!("semi-synchronous replicas: {replicas}"))
    })
}

impl Mysql {
    fn locks(&self, (waiting, seconds): (f64, f64), target_name: TargetName) -> Finding {
        let message = format!(
            "statements that wait for a lock: {waiting}; the longest wait is {}",
            show_amount(seconds, "seconds")
        );
        let thresholds = Thresholds::rising("seconds", self.blocked_warn_seconds, self.blocked_crit_seconds);
        let finding = target_name.about("locks").measures(seconds, thresholds, message);
        finding.with_next("list_database_sessions", json!({"target": target_name.0, "limit": 10}))
    }

    fn memory(&self, server: &Fields, target_name: TargetName) -> Option<Finding> {
        let (cached, pool) =
            (server.number("innodb_buffer_pool_bytes_data")?, server.number("innodb_buffer_pool_size")?);
        let other = server.number("memory_used");
        let beside =
            other.map(|bytes| format!(", and it uses {} beside that", show_amount(bytes, "bytes"))).unwrap_or_default();
        let message =
            format!("its buffer pool holds {} of {}{beside}", show_amount(cached, "bytes"), show_amount(pool, "bytes"));
        let thresholds = Thresholds::rising("bytes", unless_zero(self.mem_warn_bytes as f64), None);
        Some(target_name.about("memory").measures(cached + other.unwrap_or_default(), thresholds, message))
    }

    fn replication(&self, source: &Fields, target_name: TargetName) -> Finding {
        let (subject, from) = (
            target_name.about("replication"),
            format!("{}:{}", source.text("master_host"), source.text("master_port")),
        );
        for thread in ["io", "sql"] {
            let state = source.text(&format!("slave_{thread}_running")).to_lowercase();
            if state != "yes" {
                // Only the error's number is shown, since its text quotes the statement that failed, with its data.
                let number = source.number(&format!("last_{thread}_errno")).filter(|number| *number > 0.0);
                let error = number.map(|number| format!(", after error {number}")).unwrap_or_default();
                let state = if state == "no" { "stopped" } else { &state };
                return subject
                    .is(Status::Bad, format!("its {} thread for {from} is {state}{error}", thread.to_uppercase()));
            }
        }
        let Some(behind) = source.number("seconds_behind_master") else {
            return subject.unmeasured("it does not say how far behind it is");
        };
        let lag = (behind - source.number("sql_delay").unwrap_or_default()).max(0.0);
        subject.measures(
            lag,
            Thresholds::rising("seconds", self.lag_warn_seconds, self.lag_crit_seconds),
            format!("it is {lag} s behind {from}"),
        )
    }
}
