//! What it means when a PostgreSQL server, or PgBouncer before it, turns a client away.

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};

use super::login::Declined;
use crate::checks::kit::tls::Tls;
use crate::checks::kit::{ProbeError, Unmeasured, sanitize, tls_refusal};

/// PgBouncer gives every error the code of a protocol violation, so only its words tell them apart.
const POOLER_IS_FULL: [&str; 2] = ["no more connections allowed", "query_wait_timeout"];
const POOLER_HAS_NO_SERVER: [&str; 5] =
    ["server login has been failing", "cannot connect", "(server down)", "is disabled", "shutting down"];

pub fn of_login(error: &Error, tls: &Tls) -> ProbeError {
    if let Some(why) = Declined::within(error) {
        return ProbeError::permanent(why.to_string());
    }
    if let Some(cause) = tls_refusal::cause_of(error) {
        return ProbeError::permanent(format!(
            "the TLS handshake failed: {}",
            tls.refusal_naming("sslrootcert", cause)
        ));
    }
    let Some(said) = error.as_db_error() else { return Unmeasured::because("cannot log in", error).into() };
    fault(said).unwrap_or_else(|| match *said.code() {
        SqlState::INVALID_PASSWORD => ProbeError::permanent("it refused the user or the password"),
        _ => ProbeError::permanent(format!("it refused the login: {}", sanitize(said.message()))),
    })
}

/// A pooler lets a client in before it has a server for it, and turns it away at its first query.
pub fn of_first_query(error: &Error) -> ProbeError {
    error.as_db_error().and_then(fault).unwrap_or_else(|| Unmeasured::because("the query failed", error).into())
}

/// Whether pg_hba.conf has no line that lets this connection in.
pub fn is_by_rule(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

/// It gives `None` for a refusal that says nothing of the server's health.
fn fault(said: &DbError) -> Option<ProbeError> {
    let words = sanitize(said.message());
    let full = || ProbeError::fault("connections", format!("it takes no more connections: {words}"));
    let down = || ProbeError::fault("reachability", format!("it takes no connection now: {words}"));
    let says_any = |phrases: &[&str]| phrases.iter().any(|phrase| said.message().contains(phrase));
    match *said.code() {
        // A limit on this role or database has the same code, so only the server's own text tells it apart.
        SqlState::TOO_MANY_CONNECTIONS => (!words.starts_with("too many connections for")).then(full),
        SqlState::PROTOCOL_VIOLATION if says_any(&POOLER_IS_FULL) => Some(full()),
        SqlState::PROTOCOL_VIOLATION if says_any(&POOLER_HAS_NO_SERVER) => Some(down()),
        SqlState::CANNOT_CONNECT_NOW
        | SqlState::CRASH_SHUTDOWN
        | SqlState::INSUFFICIENT_RESOURCES
        | SqlState::DISK_FULL
        | SqlState::OUT_OF_MEMORY
        | SqlState::IO_ERROR
        | SqlState::DATA_CORRUPTED
        | SqlState::INDEX_CORRUPTED => Some(down()),
        _ => None,
    }
}
