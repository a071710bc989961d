//! What is asked of a PostgreSQL server, and what its answers mean.

use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use super::Postgres;
use crate::answer::Status;
use crate::checks::kit::{Finding, TargetName, Thresholds, Unmeasured, percent, sanitize, show_amount, unless_zero};

/// The end of the WAL that this server has.
macro_rules! wal_end {
    () => {
        "CASE WHEN pg_is_in_recovery() THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) ELSE pg_current_wal_lsn() END"
    };
}

const OVERVIEW: &str = "SELECT current_setting('server_version') AS version, pg_is_in_recovery() AS is_replica, \
    current_setting('max_connections') AS max_connections, current_setting('shared_buffers') AS shared_buffers, \
    sum(numbackends) AS connections, sum(blks_hit) AS hits, sum(blks_read) AS misses FROM pg_stat_database";
const OLDEST: &str = "SELECT datname, age(datfrozenxid) AS age FROM pg_database ORDER BY 2 DESC LIMIT 1";
const RECEIVER: &str = concat!(
    "SELECT status, greatest(latest_end_lsn, ",
    wal_end!(),
    ") - pg_last_wal_replay_lsn() AS lag FROM pg_stat_wal_receiver"
);
/// A client that only receives WAL, such as pg_receivewal, replays none, so its `write_lsn` counts.
const REPLICAS: &str = concat!(
    "SELECT concat_ws(' at ', application_name, host(client_addr)) AS name, state, ",
    wal_end!(),
    " - coalesce(replay_lsn, write_lsn) AS lag FROM pg_stat_replication LIMIT 100"
);
/// `wal_status` came with version 13.
const SLOTS: &str = concat!(
    "SELECT slot_name, to_jsonb(slot) ->> 'wal_status' AS wal_status, ",
    wal_end!(),
    " - restart_lsn AS held FROM pg_replication_slots slot WHERE NOT active LIMIT 100"
);
const NO_GRANT: &str = "this role may not see it; `fleetmind perms postgres` has the grant";

struct Row(SimpleQueryRow);

impl Row {
    fn text(&self, column: &str) -> Option<String> {
        self.0.try_get(column).ok()?.map(sanitize)
    }

    fn number(&self, column: &str) -> Option<f64> {
        self.text(column)?.parse().ok()
    }
}

/// The simple protocol prepares nothing, so it also works through a pooler.
async fn select(client: &Client, statement: &str) -> Result<Vec<Row>, Unmeasured> {
    let messages =
        client.simple_query(statement).await.map_err(|error| Unmeasured::because("the query failed", &error))?;
    Ok(messages
        .into_iter()
        .filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(Row(row)) } else { None })
        .collect())
}

/// The rows of one query. If it fails, only its own aspect is unmeasured.
type Rows = Result<Vec<Row>, Unmeasured>;

pub struct Statistics {
    overview: Row,
    /// The WAL receiver, or `None` on a primary, which receives no WAL.
    receiver: Option<Rows>,
    replicas: Rows,
    inactive_slots: Rows,
    oldest_database: Rows,
}

pub(super) async fn observe(client: &Client) -> Result<Statistics, Unmeasured> {
    let overview = select(client, OVERVIEW).await?.pop().ok_or(Unmeasured("it gives no statistics".into()))?;
    let is_replica = overview.text("is_replica").as_deref() == Some("t");
    Ok(Statistics {
        overview,
        receiver: if is_replica { Some(select(client, RECEIVER).await) } else { None },
        replicas: select(client, REPLICAS).await,
        inactive_slots: select(client, SLOTS).await,
        oldest_database: select(client, OLDEST).await,
    })
}

pub(super) fn judge(settings: &Postgres, statistics: &Statistics, target_name: TargetName) -> Vec<Finding> {
    let Statistics { overview, receiver, replicas, inactive_slots, oldest_database } = statistics;
    let version = overview.text("version").unwrap_or_default();
    let role = if receiver.is_some() { "replica" } else { "primary" };
    let (connected, most) = (overview.number("connections"), overview.number("max_connections"));
    let mut findings = vec![
        target_name.about("reachability").is(Status::Ok, format!("version {version} answers, as a {role}")),
        target_name.connections(connected, most, settings.conn_warn_pct),
    ];
    findings.extend(settings.cache(overview, target_name));

    let each_row = |aspect, rows: &Rows, judge: fn(&Postgres, &Row, TargetName) -> Option<Finding>| match rows {
        Ok(rows) => rows.iter().filter_map(|row| judge(settings, row, target_name)).collect(),
        Err(why) => vec![target_name.about(aspect).unmeasured(why)],
    };
    match receiver {
        Some(Ok(rows)) if rows.is_empty() => {
            let message = "it is a replica, and is not streaming from any server";
            findings.push(target_name.about("replication").is(Status::Bad, message));
        }
        Some(rows) => findings.extend(each_row("replication", rows, Postgres::receiver)),
        None => {}
    }
    findings.extend(each_row("replication", replicas, Postgres::replica));
    findings.extend(each_row("slots", inactive_slots, Postgres::slot));
    findings.extend(each_row("wraparound", oldest_database, Postgres::wraparound));
    findings
}

impl Postgres {
    /// The server does not say how much memory it uses, only how well its cache serves.
    fn cache(&self, overview: &Row, target_name: TargetName) -> Option<Finding> {
        let hits = overview.number("hits")?;
        let share = percent(hits, hits + overview.number("misses")?)?;
        let message = format!(
            "its {} of shared_buffers have held {share}% of the blocks that it read",
            overview.text("shared_buffers")?
        );
        Some(target_name.about("memory").measures(
            share,
            Thresholds::falling("percent", unless_zero(self.cache_hit_warn_pct), None),
            message,
        ))
    }

    fn lagging(&self, who: &str, state: Option<String>, lag: Option<f64>, target_name: TargetName) -> Finding {
        let (subject, thresholds) = (
            target_name.about("replication"),
            Thresholds::rising("bytes", self.lag_warn_bytes as f64, self.lag_crit_bytes as f64),
        );
        let Some(state) = state else { return subject.unmeasured(NO_GRANT) };
        let measured = lag.map(|lag| {
            subject.measures(
                lag.max(0.0),
                thresholds,
                format!("{who} is {} behind", show_amount(lag.max(0.0), "bytes")),
            )
        });
        let measured = measured.filter(|finding| state == "streaming" || !finding.is_ok());
        measured.unwrap_or_else(|| subject.is(Status::Warn, format!("{who} is not in step yet; its state is {state}")))
    }

    fn receiver(&self, row: &Row, target_name: TargetName) -> Option<Finding> {
        Some(self.lagging("its replay", row.text("status"), row.number("lag"), target_name))
    }

    fn replica(&self, row: &Row, target_name: TargetName) -> Option<Finding> {
        let (who, state) = (format!("the replica {}", row.text("name").unwrap_or_default()), row.text("state"));
        (state.as_deref() != Some("backup")).then(|| self.lagging(&who, state, row.number("lag"), target_name))
    }

    fn slot(&self, row: &Row, target_name: TargetName) -> Option<Finding> {
        let (subject, name) = (target_name.about("slots"), row.text("slot_name")?);
        if row.text("wal_status").as_deref() == Some("lost") {
            return Some(subject.is(Status::Bad, format!("the slot {name} has lost WAL that it needs")));
        }
        let (held, thresholds) = (
            row.number("held")?.max(0.0),
            Thresholds::rising("bytes", self.slot_warn_bytes as f64, self.slot_crit_bytes as f64),
        );
        Some(subject.measures(
            held,
            thresholds,
            format!("the inactive slot {name} holds back {} of WAL", show_amount(held, "bytes")),
        ))
    }

    fn wraparound(&self, row: &Row, target_name: TargetName) -> Option<Finding> {
        let (age, thresholds) = (
            row.number("age")?,
            Thresholds::rising("transactions", self.wraparound_warn_age as f64, self.wraparound_crit_age as f64),
        );
        Some(target_name.about("wraparound").measures(
            age,
            thresholds,
            format!("the oldest database, {}, has an age of {age}", row.text("datname")?),
        ))
    }
}
