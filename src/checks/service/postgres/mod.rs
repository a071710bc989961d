//! PostgreSQL, by SELECT alone.

mod dsn;
mod health;
mod login;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, SimpleQueryMessage};

use crate::answer::Status;
use crate::checks::kit::network::Connection;
use crate::checks::kit::tls::{Tls, TlsCache};
use crate::checks::kit::{
    About, Access, Attempt, DatabaseTarget, Finding, Identify, Identity, ProbeError, ServiceCheck, TargetName,
    Unmeasured, connect, password_from, sanitize,
};
use crate::platform::sources;
use dsn::{Dsn, Server};
use health::Statistics;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Postgres {
    /// Name a primary and each of its replicas: a replica that has gone is not seen from the primary.
    #[serde(skip_serializing)]
    targets: Vec<Target>,
    /// Share of max_connections in use, for WARN.
    conn_warn_pct: f64,
    /// Share of blocks found in shared_buffers under which it is WARN; 0 is off.
    #[schemars(range(max = 100))]
    cache_hit_warn_pct: f64,
    /// WAL that a replica has yet to replay, for WARN.
    lag_warn_bytes: u64,
    /// The same, for BAD.
    lag_crit_bytes: u64,
    /// WAL that an inactive slot holds back, for WARN.
    slot_warn_bytes: u64,
    /// The same, for BAD.
    slot_crit_bytes: u64,
    /// Age of the oldest unfrozen transaction, for WARN.
    wraparound_warn_age: u64,
    /// The same, for BAD.
    wraparound_crit_age: u64,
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
        summary: "PostgreSQL 10 and later: reachability, connections, cache, replication, slots and wraparound, by SELECT alone.",
        symptoms: &[
            "WARN: connections are near max_connections, or a replica is catching up.",
            "WARN or BAD: a replica is behind, an inactive slot holds WAL back, or transaction ids near wraparound.",
            "BAD: a replica is not streaming, a slot has lost its WAL, or the server says that it takes no connection now.",
            "ERROR: no connection, a refused password, or a role that may not see replication.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    const ACCESS: Access = Access {
        needs: "A role that may log in and read statistics, and no table; pg_hba.conf must let it in. \
            Paste this into psql on the primary, with a password of your own.",
        grant: Some("CREATE ROLE fleetmind LOGIN PASSWORD 'CHANGE_ME' IN ROLE pg_read_all_stats;"),
    };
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
        let (tls, config) = (tls.get(&target.dsn.tls)?, driver_config(target)?);
        let servers = &target.dsn.servers;
        let ask = |server| ask(server, &config, tls, &target.dsn, attempt);
        if let [only] = &servers[..] {
            return Ok(Snapshot { statistics: ask(only).await?, choice_of_server: None });
        }
        // Any one of the servers will do, as it does for the application that has this DSN.
        let mut passed_over = Vec::new();
        for (server, left) in servers.iter().zip((1..=servers.len() as u32).rev()) {
            let share = attempt.deadline.saturating_duration_since(Instant::now()) / left;
            let why = match timeout(share, ask(server)).await {
                Ok(Ok(statistics)) => {
                    passed_over.insert(0, format!("these findings are of {server}"));
                    return Ok(Snapshot { statistics, choice_of_server: Some(passed_over.join("; ")) });
                }
                Ok(Err(ProbeError::Transient(why))) => why.0,
                Ok(Err(refusal)) => refusal.finding(TargetName(&server.to_string())).message,
                Err(_) => "no answer".to_owned(),
            };
            passed_over.push(format!("{server} was passed over: {why}"));
        }
        Err(Unmeasured(passed_over.join("; ")).into())
    }

    fn judge(&self, snapshot: &Snapshot, _: &Target, target_name: TargetName) -> Vec<Finding> {
        let mut findings = health::judge(self, &snapshot.statistics, target_name);
        findings.extend(
            snapshot.choice_of_server.as_ref().map(|choice| target_name.about("server").is(Status::Ok, choice)),
        );
        findings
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

async fn ask(
    server: &Server,
    config: &Config,
    tls: &Tls,
    dsn: &Dsn,
    attempt: Attempt<'_>,
) -> Result<Statistics, ProbeError> {
    let (name, connection) = match server {
        Server::Tcp(name, address) => (name.as_str(), connect::client_first(attempt.network, address).await?),
        Server::Unix(path) => ("localhost", Connection::to_socket(path).await?),
    };
    let (stream, connector) = login::guard(connection, name, config, tls, &dsn.require_auth);
    let (client, connection) = config.connect_raw(stream, connector).await.map_err(|error| refusal(&error))?;
    let queries = async move {
        if let Some(condition) = dsn.condition
            && !is_true(&client, condition).await?
        {
            return Err(ProbeError::fault("reachability", "it is not of the kind that target_session_attrs asks for"));
        }
        Ok(health::observe(&client).await?)
    };
    // The connection says goodbye once its client is dropped. Without that, the server logs a reset.
    futures_util::future::join(queries, connection).await.0
}

async fn is_true(client: &Client, condition: &str) -> Result<bool, Unmeasured> {
    let said = client.simple_query(&format!("SELECT 1 WHERE {condition}")).await;
    let said = said.map_err(|error| Unmeasured::because("asking what kind of server it is", &error))?;
    Ok(said.iter().any(|message| matches!(message, SimpleQueryMessage::Row(_))))
}

fn refusal(error: &tokio_postgres::Error) -> ProbeError {
    if let Some(why) = login::Declined::within(error) {
        return ProbeError::permanent(why.to_string());
    }
    let Some(said) = error.as_db_error() else { return Unmeasured::because("cannot log in", error).into() };
    let words = sanitize(said.message());
    match *said.code() {
        SqlState::INVALID_PASSWORD => ProbeError::permanent("it refused the user or the password"),
        // A limit on this role or database says nothing of the server. It has the same code, so only the server's
        // own text tells it apart.
        SqlState::TOO_MANY_CONNECTIONS if !words.starts_with("too many connections for") => {
            ProbeError::fault("connections", format!("it takes no more connections: {words}"))
        }
        SqlState::CANNOT_CONNECT_NOW => {
            ProbeError::fault("reachability", format!("it takes no connection now: {words}"))
        }
        _ => ProbeError::permanent(format!("it refused the login: {words}")),
    }
}
