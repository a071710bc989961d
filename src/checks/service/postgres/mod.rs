//! PostgreSQL, by SELECT alone.

mod dsn;
mod health;
mod keys;
mod login;
mod refusal;
mod replication;
mod sessions;
mod statistics;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use crate::answer::Status;
use crate::checks::kit::network::Connection;
use crate::checks::kit::sessions::Sessions;
use crate::checks::kit::tls::{Tls, TlsCache};
use crate::checks::kit::{
    About, Access, Attempt, DatabaseTarget, Finding, Identify, Identity, ProbeError, ServiceCheck, TargetName,
    Unmeasured, connect, one_per_aspect, password_from, tls_refusal,
};
use crate::platform::sources;
use dsn::{Dsn, Server};
use statistics::{Session, Statistics};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Postgres {
    /// Name a primary and each of its replicas: a replica that has gone, or does not replay, is not seen from the primary.
    #[serde(skip_serializing)]
    targets: Vec<Target>,
    /// Share of max_connections in use, for WARN.
    conn_warn_pct: f64,
    /// Share of blocks found in shared_buffers under which it is WARN; 0 is off.
    #[schemars(range(max = 100))]
    cache_hit_warn_pct: f64,
    /// WAL that a replica has yet to receive or replay, for WARN. A delay that is set on purpose does not count.
    lag_warn_bytes: u64,
    /// The same, for BAD.
    lag_crit_bytes: u64,
    /// WAL that a slot holds back, for WARN.
    slot_warn_bytes: u64,
    /// The same, or WAL that cannot be archived, for BAD.
    slot_crit_bytes: u64,
    /// Age of the oldest unfrozen transaction, for WARN.
    wraparound_warn_age: u64,
    /// The same, for BAD.
    wraparound_crit_age: u64,
    /// How long a statement has waited for a lock, for WARN.
    blocked_warn_seconds: f64,
    /// The same, for BAD.
    blocked_crit_seconds: f64,
    /// Age of the last commit on a replica that is fed from the archive, for WARN; 0 is off. An idle primary ages it too.
    archive_replay_warn_seconds: f64,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Target {
    /// libpq's keys, or a URL. TLS is set in it, by sslmode, sslrootcert, sslcert and sslkey. A password is sent in clear only on a local link, in verified TLS, or with require_auth=password.
    dsn: Dsn,
    #[serde(flatten)]
    common: DatabaseTarget,
}

impl Default for Postgres {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            conn_warn_pct: 80.0,
            cache_hit_warn_pct: 0.0,
            lag_warn_bytes: 32 << 20,
            lag_crit_bytes: 128 << 20,
            slot_warn_bytes: 512 << 20,
            slot_crit_bytes: 2 << 30,
            wraparound_warn_age: 1_500_000_000,
            wraparound_crit_age: 1_900_000_000,
            blocked_warn_seconds: 60.0,
            blocked_crit_seconds: 300.0,
            archive_replay_warn_seconds: 0.0,
        }
    }
}

impl Identify for Target {
    fn identity(&self) -> Identity {
        let first = match &self.dsn.servers[0] {
            Server::Tcp(_, address) => Identity::at(address, self.common.name.as_ref()),
            Server::Unix(path) => Identity::of_socket(path, self.common.name.as_ref()),
        };
        Identity { label: self.dsn.servers.iter().map(Server::to_string).collect::<Vec<_>>().join(","), ..first }
    }
}

pub struct Snapshot {
    statistics: Statistics,
    /// If the DSN names several servers, this says which one answered and why the earlier ones were passed over.
    choice_of_server: Option<String>,
}

impl ServiceCheck for Postgres {
    const ABOUT: &'static About = &About {
        name: "postgres",
        summary: "PostgreSQL 10 and later: reachability, connections, locks, cache, replication, slots, archiving and wraparound, by SELECT alone.",
        symptoms: &[
            "WARN: connections are near max_connections, a prepared transaction is an hour old, or a replica has fallen back on the archive.",
            "WARN or BAD: a replica is behind, a slot or a failing archiver holds WAL back, a statement is blocked, a synchronous standby is gone, or transaction ids near wraparound.",
            "BAD: a replica has stopped streaming, a subscription has no worker, a slot has lost its WAL, a checksum has failed, or the server or its PgBouncer takes no connection now.",
            "ERROR: no connection, a refused password, or a role that lacks the grant.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    const ACCESS: Access = Access {
        needs: "A role that may log in and read statistics, sessions included, and no table; pg_hba.conf must let it in. \
            Paste this into psql on the primary, with a password of your own.",
        grant: Some("CREATE ROLE fleetmind LOGIN PASSWORD 'CHANGE_ME' IN ROLE pg_read_all_stats;"),
    };
    const HAS_SESSIONS: bool = true;
    type Target = Target;
    type Prepared = TlsCache;
    type Snapshot = Snapshot;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn prepare(&self) -> Result<TlsCache, Unmeasured> {
        Ok(TlsCache::load(self.targets.iter().map(|target| target.dsn.tls.clone())))
    }

    async fn observe(&self, tls: &TlsCache, target: &Target, attempt: Attempt<'_>) -> Result<Snapshot, ProbeError> {
        let read = async |session: &Session<'_>| {
            let statistics = session.statistics(self.blocked_warn_seconds.min(self.blocked_crit_seconds)).await;
            let statistics = statistics.map_err(|error| refusal::of_first_query(&error))?;
            Ok(statistics.ok_or(Unmeasured("it gives no statistics".into()))?)
        };
        let (statistics, choice_of_server) = ask_any(tls, target, attempt, read).await?;
        Ok(Snapshot { statistics, choice_of_server })
    }

    async fn sessions(&self, tls: &TlsCache, target: &Target, attempt: Attempt<'_>) -> Result<Sessions, ProbeError> {
        Ok(ask_any(tls, target, attempt, sessions::read).await?.0)
    }

    fn judge(&self, snapshot: &Snapshot, _: &Target, target_name: TargetName) -> Vec<Finding> {
        let mut findings = health::judge(self, &snapshot.statistics, target_name);
        findings.extend(
            snapshot.choice_of_server.as_ref().map(|choice| target_name.about("server").is(Status::Ok, choice)),
        );
        one_per_aspect(findings)
    }
}

fn driver_config(target: &Target) -> Result<Config, ProbeError> {
    let mut config = target.dsn.config.clone();
    if let Some(password) = password_from(target.common.password_env.as_ref()).map_err(ProbeError::Permanent)? {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("fleetmind");
    }
    // The server's default database is named after the role, and a monitoring role has none of that name.
    if config.get_dbname().is_none() {
        config.dbname("postgres");
    }
    Ok(config)
}

/// Runs `read` on the first of the target's servers that answers. If it has several, the text says which that was.
async fn ask_any<T>(
    tls: &TlsCache,
    target: &Target,
    attempt: Attempt<'_>,
    read: impl AsyncFn(&Session<'_>) -> Result<T, ProbeError>,
) -> Result<(T, Option<String>), ProbeError> {
    let (tls, config) = (tls.get(&target.dsn.tls)?, driver_config(target)?);
    let servers = &target.dsn.servers;
    let ask = |server| ask_server(server, &config, tls, &target.dsn, attempt, &read);
    if let [only] = &servers[..] {
        return Ok((ask(only).await?, None));
    }
    // Any one of the servers will do, as it does for the application that has this DSN.
    let mut passed_over = Vec::new();
    for (server, left) in servers.iter().zip((1..=servers.len() as u32).rev()) {
        let share = attempt.deadline.saturating_duration_since(Instant::now()) / left;
        let why = match timeout(share, ask(server)).await {
            Ok(Ok(answer)) => {
                passed_over.insert(0, format!("these findings are of {server}"));
                return Ok((answer, Some(passed_over.join("; "))));
            }
            Ok(Err(ProbeError::Transient(why))) => why.0,
            Ok(Err(refusal)) => refusal.finding(TargetName(&server.to_string())).message,
            Err(_) => "no answer".to_owned(),
        };
        passed_over.push(format!("{server} was passed over: {why}"));
    }
    Err(Unmeasured(passed_over.join("; ")).into())
}

async fn ask_server<T>(
    server: &Server,
    config: &Config,
    tls: &Tls,
    dsn: &Dsn,
    attempt: Attempt<'_>,
    read: &impl AsyncFn(&Session<'_>) -> Result<T, ProbeError>,
) -> Result<T, ProbeError> {
    let log_in = async |mode: SslMode| {
        let (name, connection) = match server {
            Server::Tcp(name, address) => (name.as_str(), connect::client_first(attempt.network, address).await?),
            Server::Unix(path) => ("localhost", Connection::to_socket(path).await?),
        };
        let mut config = config.clone();
        config.ssl_mode(mode);
        let (stream, connector) = login::guard(connection, name, &config, tls, dsn);
        let was_tls = connector.was_used.clone();
        let outcome = config.connect_raw(stream, connector).await;
        Ok::<_, Unmeasured>((outcome, was_tls.get()))
    };
    // As in libpq, sslmode does not apply to a socket, and `prefer` tries again without TLS.
    let mode = if matches!(server, Server::Unix(_)) { SslMode::Disable } else { config.get_ssl_mode() };
    let outcome = match log_in(mode).await? {
        (Err(first), true)
            if mode == SslMode::Prefer && (refusal::is_by_rule(&first) || tls_refusal::cause_of(&first).is_some()) =>
        {
            log_in(SslMode::Disable)
                .await?
                .0
                .map_err(|second| if refusal::is_by_rule(&second) { first } else { second })
        }
        (outcome, _) => outcome,
    };
    let (client, connection) = outcome.map_err(|error| refusal::of_login(&error, tls))?;
    let queries = async move {
        let session = Session { client: &client, deadline: attempt.deadline };
        let failed = |error| refusal::of_first_query(&error);
        if let Some(condition) = dsn.condition
            && session.select(&format!("SELECT 1 WHERE {condition}")).await.map_err(failed)?.is_empty()
        {
            return Err(ProbeError::fault("reachability", "it is not of the kind that target_session_attrs asks for"));
        }
        read(&session).await
    };
    // The connection says goodbye once its client is dropped. Without that, the server logs a reset.
    futures_util::future::join(queries, connection).await.0
}
