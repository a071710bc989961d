//! A PostgreSQL server's sessions.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::refusal;
use super::statistics::{NO_GRANT, Row, Session as Connection};
use crate::answer::Gap;
use crate::checks::kit::ProbeError;
use crate::checks::kit::sessions::{MOST_SESSIONS, Session, Sessions};
use crate::host::rounded;
use crate::text::sql::Dialect;

/// `pg_blocking_pids` locks the server's table of locks, so it is called only for a session that waits. A relation has a
/// name only in the database that this connection is to. A row's lock is a wait for its transaction, and then the waiter
/// holds a lock on the tuple, which tells the table. A background process counts while it has a transaction, as
/// autovacuum does, since it can then block others. A statement comes as bytes, since it is in its own database's encoding;
/// the cast is the one way to bytes that checks no encoding, and it needs each backslash doubled.
const SESSIONS: &str = "WITH locks AS (SELECT DISTINCT ON (pid, granted) * FROM pg_locks \
        WHERE NOT granted OR locktype = 'tuple') \
    SELECT activity.pid, usename, datname, coalesce(nullif(application_name, ''), nullif(backend_type, 'client backend')) AS application, \
    host(client_addr) AS client, client_port, state, wait_event_type, wait_event, \
    encode(substr(replace(query, chr(92), repeat(chr(92), 2))::bytea, 1, 900), 'base64') AS query, \
    wanted.mode, wanted.locktype, \
    CASE WHEN datname = current_database() THEN coalesce(wanted.relation, held.relation)::regclass::text \
        ELSE 'relation ' || coalesce(wanted.relation, held.relation) END AS relation, \
    CASE WHEN wanted.pid IS NOT NULL THEN array_to_string((pg_blocking_pids(activity.pid))[1:16], ',') END AS blocked_by, \
    extract(epoch FROM now() - coalesce((to_jsonb(wanted) ->> 'waitstart')::timestamptz, query_start)) AS waiting_seconds, \
    extract(epoch FROM now() - xact_start) AS transaction_seconds, extract(epoch FROM now() - state_change) AS state_seconds \
    FROM pg_stat_activity activity LEFT JOIN locks wanted ON wanted.pid = activity.pid AND NOT wanted.granted \
    LEFT JOIN locks held ON held.pid = activity.pid AND held.granted \
    WHERE activity.pid <> pg_backend_pid() AND (backend_type = 'client backend' OR xact_start IS NOT NULL \
        OR backend_type IS NULL AND datid IS NOT NULL AND usesysid IS NOT NULL) \
    ORDER BY xact_start NULLS LAST LIMIT ";
/// The server gives this in place of a statement that the role may not see.
const HIDDEN: &str = "<insufficient privilege>";

pub(super) async fn read(connection: &Connection<'_>) -> Result<Sessions, ProbeError> {
    let rows = connection
        .select(&format!("{SESSIONS}{MOST_SESSIONS}"))
        .await
        .map_err(|error| refusal::of_first_query(&error))?;
    let statements: Vec<Option<String>> = rows.iter().map(statement).collect();
    let has_hidden = statements.iter().flatten().any(|text| text == HIDDEN);
    let gap = Gap::denied("the states and statements", NO_GRANT, "run `fleetmind perms postgres`");
    let session = |(row, statement): (&Row, Option<String>)| {
        let seconds = |column| row.number(column).map(|seconds| rounded(seconds.max(0.0), 1));
        let lock = row.text("mode").map(|mode| {
            match (row.text("locktype").unwrap_or_default().as_str(), row.text("relation")) {
                ("relation", Some(relation)) => format!("{mode} on {relation}"),
                ("transactionid" | "tuple", Some(relation)) => format!("a row of {relation}"),
                (kind, _) => format!("{mode} on {kind}"),
            }
        });
        let state = match row.raw("state") {
            _ if lock.is_some() => Some("blocked"),
            Some("active" | "fastpath function call") => Some("active"),
            Some("idle") => Some("idle"),
            Some(state) if state.starts_with("idle in transaction") => Some("idle_in_transaction"),
            _ => None,
        };
        let event = || Some(format!("{}: {}", row.text("wait_event_type")?, row.text("wait_event")?));
        Some(Session {
            id: row.raw("pid")?.parse().ok()?,
            user: row.text("usename"),
            application: row.text("application"),
            database: row.text("datname"),
            client: row.text("client").or_else(|| (row.raw("client_port") == Some("-1")).then(|| "local".to_owned())),
            client_port: row.raw("client_port").and_then(|port| port.parse().ok()),
            state,
            state_seconds: seconds("state_seconds"),
            waiting_seconds: seconds("waiting_seconds").filter(|_| lock.is_some()),
            waiting_for: lock.or_else(|| event().filter(|_| state == Some("active"))),
            blocked_by: row
                .raw("blocked_by")
                .unwrap_or_default()
                .split(',')
                .filter_map(|pid| pid.parse().ok())
                .collect(),
            transaction_seconds: seconds("transaction_seconds"),
            raw_statement: statement.filter(|text| text != HIDDEN).map(|text| (Dialect::Postgres, text.into())),
            ..Session::default()
        })
    };
    Ok(Sessions {
        all: rows.iter().zip(statements).filter_map(session).collect(),
        gaps: Vec::from_iter(has_hidden.then_some(gap)),
    })
}

fn statement(row: &Row) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(row.raw("query")?.replace('\n', "")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
