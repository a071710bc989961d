//! What is asked of a MySQL or MariaDB server, and what its answers mean.

use std::collections::HashMap;

use super::Mysql;
use crate::answer::Status;
use crate::checks::kit::mysql_client::wire::{Error, Row, Wire};
use crate::checks::kit::{Finding, TargetName, Thresholds, Unmeasured, sanitize, show_amount, unless_zero};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'read_only', 'max_connections', 'innodb_buffer_pool_size')";
const STATUS: &str =
    "SHOW GLOBAL STATUS WHERE Variable_name IN ('Threads_connected', 'Memory_used', 'Innodb_buffer_pool_bytes_data')";
const SYNTAX_ERROR: u16 = 1064;
const PRIVILEGE_NEEDED: u16 = 1227;

/// A row's values by name in lower case. Newer names are mapped to the older ones, which say master and slave.
#[derive(Default)]
struct Fields(HashMap<String, String>);

impl Fields {
    fn of(row: Row) -> Self {
        let renamed = |name: String| name.to_lowercase().replace("replica_", "slave_").replace("source", "master");
        Self(row.into_iter().map(|(name, value)| (renamed(name), value)).collect())
    }

    fn text(&self, name: &str) -> String {
        self.0.get(name).map(|text| sanitize(text)).unwrap_or_default()
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.parse().ok()
    }
}

async fn rows(connection: &mut Wire, statement: &str) -> Result<Vec<Fields>, Error> {
    Ok(connection.query(statement).await?.into_iter().map(Fields::of).collect())
}

pub struct Snapshot {
    /// The server's variables and status counters.
    server: Fields,
    /// A row for each source that it replicates from.
    sources: Result<Vec<Fields>, Unmeasured>,
}

pub(super) async fn observe(connection: &mut Wire) -> Result<Snapshot, Unmeasured> {
    let failed = |error: Error| Unmeasured::because("the query failed", &error);
    let mut server = Fields::default();
    for statement in [VARIABLES, STATUS] {
        let rows = rows(connection, statement).await.map_err(failed)?;
        server.0.extend(rows.iter().map(|row| (row.text("variable_name").to_lowercase(), row.text("value"))));
    }
    // MariaDB shows named sources only when asked for all. MySQL renamed the statement in 8.0.22.
    let statement =
        if server.text("version").contains("MariaDB") { "SHOW ALL SLAVES STATUS" } else { "SHOW REPLICA STATUS" };
    let sources = match rows(connection, statement).await {
        Err(Error::Server { code: SYNTAX_ERROR, .. }) => rows(connection, "SHOW SLAVE STATUS").await,
        sources => sources,
    };
    let sources = sources.map_err(|error| match error {
        Error::Server { code: PRIVILEGE_NEEDED, .. } => {
            Unmeasured("this user may not see it; `fleetmind perms mysql` has the grant".into())
        }
        error => failed(error),
    });
    Ok(Snapshot { server, sources })
}

pub(super) fn judge(
    settings: &Mysql,
    Snapshot { server, sources }: &Snapshot,
    target_name: TargetName,
) -> Vec<Finding> {
    let version = server.text("version");
    let mode = if server.text("read_only") == "OFF" { "writable" } else { "read-only" };
    let (connected, most) = (server.number("threads_connected"), server.number("max_connections"));
    let mut findings = vec![
        target_name.about("reachability").is(Status::Ok, format!("version {version} answers, and is {mode}")),
        target_name.connections(connected, most, settings.conn_warn_pct),
    ];
    findings.extend(settings.memory(server, target_name));
    match sources {
        Ok(sources) => findings.extend(sources.iter().map(|source| settings.replication(source, target_name))),
        Err(why) => findings.push(target_name.about("replication").unmeasured(why)),
    }
    findings
}

impl Mysql {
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
