//! What is asked of a PostgreSQL server.

use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use crate::checks::kit::{Unmeasured, sanitize};

/// The end of the WAL that this server has.
macro_rules! wal_end {
    () => {
        "CASE WHEN pg_is_in_recovery() THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) ELSE pg_current_wal_lsn() END"
    };
}

/// The sessions that wait for a lock that should be short. An advisory lock may rightly be waited for without end, as
/// in the election of a leader, and CREATE INDEX CONCURRENTLY waits out older transactions by their virtualxid.
macro_rules! is_blocked {
    () => {
        "wait_event_type = 'Lock' AND wait_event NOT IN ('advisory', 'virtualxid') AND backend_type = 'client backend'"
    };
}

// A column that came after version 10 is read through to_jsonb, so that an older server logs no error.

/// Parallel workers and autovacuum do not count against max_connections. A role without the grant is not shown the kind
/// of another's session, only that it has a user and a database.
const OVERVIEW: &str = concat!(
    "SELECT current_setting('server_version') AS version, pg_is_in_recovery() AS is_replica, \
    current_setting('max_connections') AS max_connections, current_setting('shared_buffers') AS shared_buffers, \
    current_setting('synchronous_standby_names') AS synchronous_names, \
    current_setting('synchronous_commit') AS synchronous_commit, current_setting('archive_mode') AS archive_mode, \
    to_regproc('aurora_version') IS NOT NULL AS is_aurora, pg_has_role('pg_read_all_stats', 'USAGE') AS has_grant, * \
    FROM (SELECT sum(blks_hit) AS hits, sum(blks_read) AS misses, string_agg(datname, ', ') FILTER \
        (WHERE (to_jsonb(db) ->> 'checksum_last_failure')::timestamptz > now() - interval '1 day') AS corrupt_databases \
        FROM pg_stat_database db) databases, \
    (SELECT count(*) FILTER (WHERE coalesce(backend_type = 'client backend', datid IS NOT NULL AND usesysid IS NOT NULL)) AS connections, \
        count(*) FILTER (WHERE wait_event = 'SyncRep') AS waiting_commits, \
        max(extract(epoch FROM now() - query_start)) FILTER (WHERE ",
    is_blocked!(),
    ") AS oldest_blocked_seconds FROM pg_stat_activity) sessions, \
    (SELECT max(extract(epoch FROM now() - prepared)) AS oldest_prepared_seconds FROM pg_prepared_xacts) prepared"
);
const OLDEST: &str =
    "SELECT datname, greatest(age(datfrozenxid), mxid_age(datminmxid)) AS age FROM pg_database ORDER BY 2 DESC LIMIT 1";
/// It gives one row, whether or not there is a WAL receiver.
const STANDBY: &str = concat!(
    "SELECT pid, status, pg_is_wal_replay_paused() AS is_paused, greatest(latest_end_lsn, ",
    wal_end!(),
    ") - pg_last_wal_replay_lsn() AS lag, latest_end_lsn - pg_last_wal_receive_lsn() AS unreceived, \
    pg_last_wal_replay_lsn() - pg_last_wal_receive_lsn() AS replayed_past_stream, \
    extract(epoch FROM now() - pg_last_xact_replay_timestamp()) AS replay_age_seconds, \
    current_setting('restore_command', true) <> '' AS has_archive, \
    (SELECT setting::float8 / 1000 FROM pg_settings WHERE name = 'recovery_min_apply_delay') AS delay_seconds, \
    EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'RecoveryApplyDelay') AS is_delaying \
    FROM (SELECT) always LEFT JOIN pg_stat_wal_receiver ON true"
);
const REPLICAS: &str = concat!(
    "SELECT concat_ws(' at ', application_name, host(client_addr)) AS name, state, sync_state, ",
    wal_end!(),
    " - write_lsn AS lag FROM pg_stat_replication ORDER BY sync_priority DESC, lag DESC LIMIT 1000"
);
const SLOTS: &str = concat!(
    "SELECT slot_name, active, to_jsonb(slot) ->> 'wal_status' AS wal_status, to_jsonb(slot) ->> 'conflicting' AS is_conflicting, \
    to_jsonb(slot) ->> 'invalidation_reason' AS invalidation_reason, ",
    wal_end!(),
    " - restart_lsn AS held FROM pg_replication_slots slot ORDER BY held DESC LIMIT 1000"
);
/// It gives a row only while the archiver's last try has failed.
const FAILING_ARCHIVER: &str = concat!(
    "SELECT last_failed_wal, pg_size_bytes(current_setting('wal_segment_size')) AS segment_bytes, ",
    wal_end!(),
    " - '0/0' AS wal_end FROM pg_stat_archiver WHERE last_failed_time > coalesce(last_archived_time, '-infinity')"
);
const STOPPED_SUBSCRIPTIONS: &str = "SELECT subname FROM pg_subscription WHERE subenabled \
    AND subname NOT IN (SELECT subname FROM pg_stat_subscription WHERE pid IS NOT NULL) LIMIT 100";
/// The session that has waited longest, and the one at the head of its queue. Before version 14 a wait counts from the
/// start of its statement.
const LONGEST_WAIT: &str = concat!(
    "SELECT waiter.*, holder.pid AS holder_pid, state, application_name, usename FROM \
    (SELECT pid, count(*) OVER () AS waiting, \
        extract(epoch FROM now() - coalesce((to_jsonb(held) ->> 'waitstart')::timestamptz, query_start)) AS seconds \
        FROM pg_stat_activity JOIN pg_locks held USING (pid) WHERE NOT granted AND ",
    is_blocked!(),
    " ORDER BY seconds DESC LIMIT 1) waiter LEFT JOIN LATERAL \
    (WITH RECURSIVE queue (pid, depth) AS (SELECT waiter.pid, 0 UNION ALL \
        SELECT (pg_blocking_pids(pid))[1], depth + 1 FROM queue WHERE pid > 0 AND depth < 16) \
        SELECT pid FROM queue WHERE pid IS NOT NULL AND depth > 0 ORDER BY depth DESC LIMIT 1) holder ON true \
    LEFT JOIN pg_stat_activity activity ON activity.pid = holder.pid"
);
pub const NO_GRANT: &str = "this role may not see it; `fleetmind perms postgres` has the grant";

pub struct Row(SimpleQueryRow);

impl Row {
    /// The value as the server gave it, which must not go into a message.
    pub fn raw(&self, column: &str) -> Option<&str> {
        self.0.try_get(column).ok()?
    }

    pub fn text(&self, column: &str) -> Option<String> {
        self.raw(column).map(sanitize)
    }

    pub fn number(&self, column: &str) -> Option<f64> {
        self.raw(column)?.parse().ok()
    }

    pub fn is(&self, column: &str) -> bool {
        matches!(self.raw(column), Some("t" | "true"))
    }
}

/// The rows of one query. If it fails, only its own aspect is unmeasured.
pub type Rows = Result<Vec<Row>, Unmeasured>;

/// A query that does not apply to the server is not sent, and has no rows.
pub struct Statistics {
    pub overview: Row,
    pub standby: Rows,
    pub replicas: Rows,
    pub slots: Rows,
    pub failing_archiver: Rows,
    pub stopped_subscriptions: Rows,
    pub longest_wait: Rows,
    pub oldest_database: Rows,
}

pub struct Session<'c> {
    pub client: &'c Client,
    pub deadline: Instant,
}

impl Session<'_> {
    /// The simple protocol prepares nothing, so it also works through a pooler.
    ///
    /// The server is told to give up before this side does. It would not notice a client that has left while it waits
    /// for a lock, so each run would take up one more connection. The limits end with the statement's transaction.
    pub async fn select(&self, statement: &str) -> Result<Vec<Row>, tokio_postgres::Error> {
        let left = self.deadline.saturating_duration_since(Instant::now()).min(Duration::from_secs(3600));
        let limit_ms = (left.as_millis() / 2).max(1);
        let limits = format!(
            "SELECT set_config('lock_timeout', '{limit_ms}', true), set_config('statement_timeout', '{limit_ms}', true)"
        );
        let messages = self.client.simple_query(&format!("{limits}; {statement}")).await?;
        let rows = messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(Row(row)),
            _ => None,
        });
        Ok(rows.skip(1).collect())
    }

    async fn select_if(&self, applies: bool, statement: &str) -> Rows {
        if !applies {
            return Ok(Vec::new());
        }
        self.select(statement).await.map_err(|error| Unmeasured::because("the query failed", &error))
    }

    /// It gives `None` if the server has no statistics. The table of locks is costly for a busy server to show, so it
    /// is read only if a statement may have been blocked for `blocked_seconds`.
    pub async fn statistics(&self, blocked_seconds: f64) -> Result<Option<Statistics>, tokio_postgres::Error> {
        let Some(overview) = self.select(OVERVIEW).await?.pop() else { return Ok(None) };
        let is_replica = overview.is("is_replica");
        // Aurora's readers share the writer's storage, and refuse the functions that tell of WAL.
        let has_wal = !(is_replica && overview.is("is_aurora"));
        let archives = match overview.raw("archive_mode") {
            Some("on") => !is_replica,
            mode => mode == Some("always"),
        };
        let may_be_blocked =
            overview.number("oldest_blocked_seconds").is_some_and(|seconds| seconds >= blocked_seconds);
        Ok(Some(Statistics {
            standby: self.select_if(is_replica && has_wal, STANDBY).await,
            replicas: self.select_if(has_wal, REPLICAS).await,
            slots: self.select_if(has_wal, SLOTS).await,
            failing_archiver: self.select_if(archives && !overview.is("is_aurora"), FAILING_ARCHIVER).await,
            stopped_subscriptions: self.select_if(!is_replica, STOPPED_SUBSCRIPTIONS).await,
            longest_wait: self.select_if(may_be_blocked, LONGEST_WAIT).await,
            oldest_database: self.select_if(true, OLDEST).await,
            overview,
        }))
    }
}
