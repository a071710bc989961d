//! A MySQL or MariaDB server's sessions, and its waits for locks.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::fields::{Fields, is_denied, rows, unmeasured};
use super::metadata_locks::{self, METADATA_LOCKS, Wait};
use crate::answer::Gap;
use crate::checks::kit::mysql_client::wire::{Error, Wire};
use crate::checks::kit::sanitize;
use crate::checks::kit::sessions::{MOST_SESSIONS, Session, Sessions};
use crate::text::sql::Dialect;

/// Without the privilege PROCESS, the list of processes quietly has only the user's own, but this is refused.
const MAY_SEE_SESSIONS: &str = "SELECT COUNT(*) FROM information_schema.innodb_trx";
/// The transactions' times are in the machine's zone, whatever the session's is.
const SESSIONS: &str = "SELECT id, user, host, db, command, time, state, LEFT(info, 1000) AS statement, \
    TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(NOW(), @@session.time_zone, 'SYSTEM')) AS transaction_seconds, TIMESTAMPDIFF(SECOND, trx_wait_started, CONVERT_TZ(NOW(), @@session.time_zone, 'SYSTEM')) AS waiting_seconds \
    FROM information_schema.processlist LEFT JOIN information_schema.innodb_trx ON trx_mysql_thread_id = id \
    WHERE id <> CONNECTION_ID() AND (command <> 'Daemon' OR trx_id IS NOT NULL) \
    ORDER BY trx_started IS NULL, trx_started, command = 'Sleep', time DESC LIMIT ";
/// A user-level lock may rightly be waited for without end, as in the election of a leader, and has another state.
const LONGEST_WAIT: &str = "SELECT COUNT(*) AS waiting, MAX(seconds) AS seconds FROM \
    (SELECT TIMESTAMPDIFF(SECOND, trx_wait_started, CONVERT_TZ(NOW(), @@session.time_zone, 'SYSTEM')) AS seconds FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' \
    UNION ALL SELECT time FROM information_schema.processlist WHERE state LIKE 'Waiting for % lock') waits";
/// In a queue of n sessions, each waits for all before it. So they are sorted, and the oldest holders are the ones kept. All the
/// transactions that have written nothing have the id 0.
const ROW_LOCKS_OF_MARIADB: &str = "SELECT waiter.trx_mysql_thread_id AS waiter, holder.trx_mysql_thread_id AS holder, \
    blocking_trx_id = 0 AS is_guess, CONCAT('a row of ', REPLACE(lock_table, '`', '')) AS object FROM information_schema.innodb_lock_waits \
    JOIN information_schema.innodb_trx waiter ON waiter.trx_id = requesting_trx_id AND waiter.trx_requested_lock_id = requested_lock_id \
    JOIN information_schema.innodb_trx holder ON holder.trx_id = blocking_trx_id AND holder.trx_lock_structs > 0 \
    LEFT JOIN information_schema.innodb_locks ON lock_id = requested_lock_id ORDER BY holder.trx_started LIMIT 4000";
/// `data_locks` would name the table, but has a row for every lock that is held, and stalls a server that holds millions.
const ROW_LOCKS_OF_MYSQL: &str = "SELECT waiter.trx_mysql_thread_id AS waiter, holder.trx_mysql_thread_id AS holder, 'a row' AS object \
    FROM performance_schema.data_lock_waits \
    JOIN information_schema.innodb_trx waiter ON waiter.trx_id = requesting_engine_transaction_id \
    JOIN information_schema.innodb_trx holder ON holder.trx_id = blocking_engine_transaction_id ORDER BY holder.trx_started LIMIT 4000";
const APPLICATIONS: &str = "SELECT processlist_id AS id, attr_value AS name FROM performance_schema.session_connect_attrs WHERE attr_name = 'program_name' LIMIT 4000";
/// The table does not exist, in the words of information_schema and of any other schema.
const NO_SUCH_TABLE: [u16; 2] = [1109, 1146];
const MOST_BLOCKERS: usize = 16;
/// InnoDB renews its list of transactions only once no one has read it for 0.1 s, so calls in quick succession would
/// all get the first one's answer.
const RENEWAL_PAUSE: Duration = Duration::from_millis(110);

/// How many statements wait for a lock, and the seconds of the longest. It is `None` for a user who may not see them.
pub(super) async fn longest_wait(connection: &mut Wire) -> Result<Option<(f64, f64)>, Error> {
    match rows(connection, LONGEST_WAIT).await {
        Err(error) if is_denied(&error) => Ok(None),
        read => {
            Ok(read?.first().map(|row| (row.number("waiting").unwrap_or(0.0), row.number("seconds").unwrap_or(0.0))))
        }
    }
}

pub(super) async fn read(connection: &mut Wire) -> Result<Sessions, Error> {
    tokio::time::sleep(RENEWAL_PAUSE).await;
    match rows(connection, MAY_SEE_SESSIONS).await {
        Err(error) if is_denied(&error) => {
            return Ok(Sessions { all: Vec::new(), gaps: vec![gap("the sessions", error)] });
        }
        answer => answer?,
    };
    let listed = rows(connection, &format!("{SESSIONS}{MOST_SESSIONS}")).await?;
    let (mut all, mut gaps): (Vec<Session>, _) = (listed.iter().filter_map(session).collect(), Vec::new());
    let places: HashMap<u64, usize> = all.iter().enumerate().map(|(at, session)| (session.id, at)).collect();
    let place = |row: &Fields, column| places.get(&row.raw(column)?.parse().ok()?).copied();
    let mut waits = Vec::new();
    if listed.iter().any(|row| row.raw("waiting_seconds").is_some()) {
        let read = match rows(connection, ROW_LOCKS_OF_MARIADB).await {
            Err(Error::Server { code, .. }) if NO_SUCH_TABLE.contains(&code) => {
                rows(connection, ROW_LOCKS_OF_MYSQL).await
            }
            read => read,
        };
        let read = read.map_err(|error| gaps.push(gap("who holds the row locks", error))).unwrap_or_default();
        let (guesses, sure): (Vec<&Fields>, _) = read.iter().partition(|row| row.raw("is_guess") == Some("1"));
        let guessed: BTreeSet<&str> = guesses.iter().filter_map(|row| row.raw("holder")).collect();
        if guessed.len() > 1 {
            let why = format!(
                "it is one of the sessions {}, which the server does not tell apart",
                Vec::from_iter(guessed.iter().take(16).copied()).join(", ")
            );
            gaps.push(Gap::failed("who holds a shared row lock", why, "run SHOW ENGINE INNODB STATUS"));
        }
        let wait = |row: &Fields| {
            let id = |column| row.raw(column)?.parse().ok();
            Some(Wait {
                waiter: id("waiter")?,
                holders: vec![id("holder")?],
                object: row.raw("object").unwrap_or("a row").to_owned(),
            })
        };
        waits.extend(sure.into_iter().chain(guesses.into_iter().filter(|_| guessed.len() == 1)).filter_map(wait));
    }
    if listed.iter().any(waits_for_metadata) {
        match rows(connection, METADATA_LOCKS).await {
            Ok(found) if found.is_empty() => gaps.push(Gap::failed(
                "who holds the metadata locks",
                "the server does not record them; the usual holder is the oldest transaction",
                "turn on performance_schema, and its instrument wait/lock/metadata/sql/mdl",
            )),
            Ok(found) => waits.extend(metadata_locks::waits(&found, MOST_BLOCKERS)),
            Err(error) => gaps.push(gap("who holds the metadata locks", error)),
        }
    }
    for Wait { waiter, holders, object } in waits {
        let Some(waiter) = places.get(&waiter).map(|at| &mut all[*at]) else { continue };
        for holder in holders {
            if holder != waiter.id && !waiter.blocked_by.contains(&holder) && waiter.blocked_by.len() < MOST_BLOCKERS {
                waiter.blocked_by.push(holder);
            }
        }
        waiter.waiting_for = Some(sanitize(&object));
    }
    // Many clients give no name, and MariaDB keeps none by default, so this is no gap.
    for row in rows(connection, APPLICATIONS).await.unwrap_or_default() {
        place(&row, "id").into_iter().for_each(|at| all[at].application = Some(row.text("name")));
    }
    Ok(Sessions { all, gaps })
}

fn gap(what: &str, error: Error) -> Gap {
    let make = if is_denied(&error) { Gap::denied } else { Gap::failed };
    make(what, unmeasured(error).0, "run `fleetmind perms mysql`")
}

fn waits_for_metadata(row: &Fields) -> bool {
    row.raw("state")
        .is_some_and(|state| state == "User lock" || state.starts_with("Waiting for ") && state.ends_with(" lock"))
}

fn session(row: &Fields) -> Option<Session> {
    let text = |column| Some(row.text(column)).filter(|text| !text.is_empty());
    let waiting_seconds = row.number("waiting_seconds").or(row.number("time").filter(|_| waits_for_metadata(row)));
    let state = match (row.raw("command"), row.number("transaction_seconds")) {
        _ if waiting_seconds.is_some() => "blocked",
        (Some("Sleep"), Some(_)) => "idle_in_transaction",
        (Some("Sleep"), None) => "idle",
        _ => "active",
    };
    let host = text("host");
    let ends = host
        .as_deref()
        .and_then(|host| host.rsplit_once(':'))
        .and_then(|(host, port)| Some((host, port.parse().ok()?)));
    Some(Session {
        id: row.raw("id")?.parse().ok()?,
        user: text("user"),
        database: text("db"),
        // Only a client on the Unix socket has no port.
        client: ends.map(|(host, _)| host.to_owned()).or_else(|| host.as_ref().map(|_| "local".to_owned())),
        client_port: ends.map(|(_, port)| port),
        state: Some(state),
        state_seconds: row.number("time"),
        waiting_for: if row.raw("waiting_seconds").is_some() { Some("a row".to_owned()) } else { text("state") },
        waiting_seconds,
        transaction_seconds: row.number("transaction_seconds"),
        raw_statement: row.raw("statement").map(|text| (Dialect::Mysql, text.into())),
        ..Session::default()
    })
}
