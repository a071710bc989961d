mod dsn;
mod health;
mod login;

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, SimpleQueryMessage};

use super::network::Connection;
use super::tls::{Tls, TlsFiles, Verify};
use super::{Attempt, Identity, Probed, Service, Unmeasured, greeting, password_from};
use crate::answer::Status;
use crate::checks::Finding;
use crate::checks::module::{About, Settings};
use crate::config::conform::VARIABLE;
use dsn::{Dsn, Server};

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
    /// What findings call it. Without one, its host and port.
    name: Option<String>,
    /// The environment variable that holds the password.
    #[schemars(extend("format" = VARIABLE))]
    password_env: Option<String>,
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

impl Settings for Postgres {
    const ABOUT: &'static About = &About {
        name: "postgres",
        summary: "PostgreSQL 10 and later: reachability, connections, cache, replication, slots and wraparound, by SELECT alone.",
        symptoms: &[
            "WARN: connections are near max_connections, or a replica is catching up.",
            "WARN or BAD: a replica is behind, an inactive slot holds WAL back, or transaction ids near wraparound.",
            "BAD: a replica is not streaming, a slot has lost its WAL, or the server says that it takes no connection now.",
            "ERROR: no connection, a refused password, or a role that may not see replication.",
        ],
        needs: "A role that may log in and read statistics, and no table; pg_hba.conf must let it in. \
            Paste this into psql on the primary, with a password of your own.",
        grant: Some("CREATE ROLE fleetmind LOGIN PASSWORD 'CHANGE_ME' IN ROLE pg_read_all_stats;"),
    };
}

impl Service for Postgres {
    type Target = Target;
    type Prepared = HashMap<(TlsFiles, Verify), Result<Tls, Unmeasured>>;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn identify(&self, target: &Target) -> Identity {
        let first = match &target.dsn.servers[0] {
            Server::Tcp(_, address) => Identity::at(address, target.name.as_ref()),
            Server::Unix(path) => Identity::of_socket(path, target.name.as_ref()),
        };
        Identity { label: target.dsn.servers.iter().map(Server::to_string).collect::<Vec<_>>().join(","), ..first }
    }

    fn prepare(&self) -> Result<Self::Prepared, Unmeasured> {
        let mut all = HashMap::new();
        for tls @ (files, verify) in self.targets.iter().map(|target| &target.dsn.tls) {
            all.entry(tls.clone()).or_insert_with(|| files.load(*verify));
        }
        Ok(all)
    }

    async fn probe(&self, prepared: &Self::Prepared, target: &Target, attempt: Attempt<'_>) -> Probed {
        let (tls, password) = match (&prepared[&target.dsn.tls], &password_from(target.password_env.as_ref())) {
            (Ok(tls), Ok(password)) => (tls, password.clone()),
            (Err(why), _) | (_, Err(why)) => return Ok(vec![attempt.about("reachability").unmeasured(why)]),
        };
        let mut config = target.dsn.config.clone();
        password.into_iter().for_each(|password| _ = config.password(password));
        if config.get_application_name().is_none() {
            config.application_name("fleetmind");
        }
        // The server's default is the role's name, and a monitoring role has no database.
        if config.get_dbname().is_none() {
            config.dbname("postgres");
        }
        let servers = &target.dsn.servers;
        let visit = |server| self.visit(server, &config, tls, &target.dsn, attempt);
        if let [only] = &servers[..] {
            return visit(only).await?.or_else(|refused| Ok(vec![*refused]));
        }
        // Any one of them will do, as for the application that has this DSN.
        let mut passed_over = Vec::new();
        for (server, left) in servers.iter().zip((1..=servers.len() as u32).rev()) {
            let share = attempt.deadline.saturating_duration_since(Instant::now()) / left;
            let why = match timeout(share, visit(server)).await {
                Ok(Ok(Ok(mut findings))) => {
                    passed_over.insert(0, format!("these findings are of {server}"));
                    findings.push(attempt.about("server").is(Status::Ok, passed_over.join("; ")));
                    return Ok(findings);
                }
                Ok(Ok(Err(refused))) => refused.message,
                Ok(Err(why)) => why.0,
                Err(_) => "no answer".to_owned(),
            };
            passed_over.push(format!("{server} was passed over: {why}"));
        }
        Err(Unmeasured(passed_over.join("; ")))
    }
}

impl Postgres {
    /// The inner error is the server's refusal.
    async fn visit(
        &self,
        server: &Server,
        config: &Config,
        tls: &Tls,
        dsn: &Dsn,
        attempt: Attempt<'_>,
    ) -> Result<Result<Vec<Finding>, Box<Finding>>, Unmeasured> {
        let (name, connection) = match server {
            Server::Tcp(name, address) => (name.as_str(), greeting::connect(attempt.network, address).await?),
            Server::Unix(path) => ("localhost", Connection::to_socket(path).await?),
        };
        let (stream, securer) = login::guard(connection, name, config, tls, &dsn.require_auth);
        let (client, connection) = match config.connect_raw(stream, securer).await {
            Ok(connected) => connected,
            Err(error) => return refusal(&error, attempt).map(|finding| Err(finding.into())),
        };
        // The connection says goodbye once its client is dropped. Without that, the server logs a reset.
        let examine = async move {
            if let Some(condition) = dsn.condition
                && !holds(&client, condition).await?
            {
                let why = "it is not of the kind that target_session_attrs asks for";
                return Ok(Err(attempt.about("reachability").is(Status::Bad, why).into()));
            }
            health::examine(self, &client, attempt).await.map(Ok)
        };
        futures_util::future::join(examine, connection).await.0
    }
}

async fn holds(client: &Client, condition: &str) -> Result<bool, Unmeasured> {
    let said = client.simple_query(&format!("SELECT 1 WHERE {condition}")).await;
    let said = said.map_err(|error| Unmeasured::because("asking what kind of server it is", &error))?;
    Ok(said.iter().any(|message| matches!(message, SimpleQueryMessage::Row(_))))
}

fn refusal(error: &tokio_postgres::Error, attempt: Attempt) -> Result<Finding, Unmeasured> {
    if let Some(why) = login::Declined::within(error) {
        return Ok(attempt.about("reachability").unmeasured(why));
    }
    let Some(said) = error.as_db_error() else { return Err(Unmeasured::because("cannot log in", error)) };
    let (subject, words) = (attempt.about("reachability"), super::quoted(said.message()));
    Ok(match *said.code() {
        SqlState::INVALID_PASSWORD => subject.unmeasured("it refused the user or the password"),
        // A limit on this role or database says nothing of the server.
        SqlState::TOO_MANY_CONNECTIONS if !words.starts_with("too many connections for") => {
            attempt.about("connections").is(Status::Bad, format!("it takes no more connections: {words}"))
        }
        SqlState::CANNOT_CONNECT_NOW => subject.is(Status::Bad, format!("it takes no connection now: {words}")),
        _ => subject.unmeasured(format!("it refused the login: {words}")),
    })
}
