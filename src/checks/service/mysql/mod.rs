//! MySQL and MariaDB, by SHOW and SELECT alone.

mod cluster;
mod dsn;
mod fields;
mod health;
mod metadata_locks;
mod sessions;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::kit::handshake_budget::{self, Event, HandshakeOutcome, HandshakePermit};
use crate::checks::kit::mysql_client::login::{Failure, Login};
use crate::checks::kit::mysql_client::security::Encryption;
use crate::checks::kit::mysql_client::wire::{Error, Wire};
use crate::checks::kit::network::Connection;
use crate::checks::kit::sessions::Sessions;
use crate::checks::kit::tls::{TlsCache, TlsFiles, Verify};
use crate::checks::kit::{
    About, Access, Attempt, DatabaseTarget, Finding, Identify, Identity, ProbeError, ServiceCheck, TargetName,
    Unmeasured, password_from, sanitize,
};
use crate::platform::sources;
use dsn::{Dsn, Server};
use health::Snapshot;

const TOO_MANY_CONNECTIONS: u16 = 1040;
const ACCESS_DENIED: u16 = 1045;
/// The server is out of memory, in three wordings, or cannot start a thread.
const OUT_OF_RESOURCES: [u16; 4] = [1037, 1038, 1041, 1135];
/// The server is a Galera node that is not ready, is shutting down, is in offline_mode, or is "not available".
const NOT_SERVING: [u16; 4] = [1047, 1053, 3032, 3168];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Mysql {
    /// Replication is seen from a replica, so name each one.
    #[serde(skip_serializing)]
    targets: Vec<Target>,
    /// Share of max_connections in use, for WARN.
    conn_warn_pct: f64,
    /// Data in the buffer pool, and on MariaDB its other memory, for WARN; 0 is off.
    mem_warn_bytes: u64,
    /// How far a replica is behind, for WARN. A delay that is set on purpose does not count.
    lag_warn_seconds: f64,
    /// The same, for BAD.
    lag_crit_seconds: f64,
    /// How long a statement has waited for a lock, for WARN.
    blocked_warn_seconds: f64,
    /// The same, for BAD.
    blocked_crit_seconds: f64,
    #[serde(flatten)]
    files: TlsFiles,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Target {
    /// user:password@tcp(host:port)/, user@unix(path)/ or a mysql:// URL. TLS is used if the server offers it; ?tls=true, or another driver's words for that, verifies it.
    dsn: Dsn,
    #[serde(flatten)]
    common: DatabaseTarget,
}

impl Default for Mysql {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            conn_warn_pct: 80.0,
            mem_warn_bytes: 0,
            lag_warn_seconds: 10.0,
            lag_crit_seconds: 60.0,
            blocked_warn_seconds: 30.0,
            blocked_crit_seconds: 300.0,
            files: TlsFiles::default(),
        }
    }
}

impl Identify for Target {
    fn identity(&self) -> Identity {
        match &self.dsn.server {
            Server::Tcp(address) => Identity::at(address, self.common.name.as_ref()),
            Server::Unix(path) => Identity::of_socket(path, self.common.name.as_ref()),
        }
    }
}

impl ServiceCheck for Mysql {
    const ABOUT: &'static About = &About {
        name: "mysql",
        summary: "MySQL or MariaDB: reachability, connections, locks, memory, replication, Galera and Group Replication.",
        symptoms: &[
            "WARN: connections are near max_connections, memory has reached mem_warn_bytes, or innodb_force_recovery is set.",
            "WARN or BAD: a replica is behind, a statement is blocked, no replica confirms semi-synchronous commits, or a cluster's member is not in step or has lost others.",
            "BAD: one of a replica's threads is not running, a cluster has no quorum, or the server is offline or takes no more connections.",
            "ERROR: no connection, a refused password, or a user who may not see replication.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    const ACCESS: Access = Access {
        needs: "A user who may see replication's status, the sessions and their locks, and no table's data. Paste this into the source's client, with a password \
            of your own and this node's address for %. MySQL runs the comments that begin with /*!, and MariaDB 10.5.9 or later the other.",
        grant: Some(
            "CREATE USER 'fleetmind'@'%' IDENTIFIED BY 'CHANGE_ME';\n\
            GRANT /*!50700 REPLICATION CLIENT */ /*M!100509 SLAVE MONITOR */, PROCESS ON *.* TO 'fleetmind'@'%';\n\
            /*!50700 GRANT SELECT ON performance_schema.replication_group_members TO 'fleetmind'@'%' */;\n\
            /*!80001 GRANT SELECT ON performance_schema.data_lock_waits TO 'fleetmind'@'%' */;\n\
            GRANT SELECT ON performance_schema.metadata_locks TO 'fleetmind'@'%';\n\
            GRANT SELECT ON performance_schema.threads TO 'fleetmind'@'%';\n\
            GRANT SELECT ON performance_schema.session_connect_attrs TO 'fleetmind'@'%';",
        ),
    };
    const HAS_SESSIONS: bool = true;
    type Target = Target;
    type Prepared = TlsCache;
    type Snapshot = Snapshot;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn prepare(&self) -> Result<TlsCache, Unmeasured> {
        // If the module's own files cannot be loaded, every target fails.
        self.files.load(if self.files.ca_cert.is_some() { Verify::Chain } else { Verify::Nothing })?;
        Ok(TlsCache::load(self.targets.iter().filter_map(|target| self.tls_settings(&target.dsn))))
    }

    async fn observe(&self, tls: &TlsCache, target: &Target, attempt: Attempt<'_>) -> Result<Snapshot, ProbeError> {
        self.ask(tls, target, attempt, health::observe).await
    }

    async fn sessions(&self, tls: &TlsCache, target: &Target, attempt: Attempt<'_>) -> Result<Sessions, ProbeError> {
        self.ask(tls, target, attempt, sessions::read).await
    }

    fn judge(&self, snapshot: &Snapshot, _: &Target, target_name: TargetName) -> Vec<Finding> {
        health::judge(self, snapshot, target_name)
    }
}

impl Mysql {
    /// Logs in, runs `read`, and says goodbye.
    async fn ask<T>(
        &self,
        tls: &TlsCache,
        target: &Target,
        attempt: Attempt<'_>,
        read: impl AsyncFnOnce(&mut Wire) -> Result<T, Error>,
    ) -> Result<T, ProbeError> {
        let dsn = &target.dsn;
        let tls = self.tls_settings(dsn).map(|settings| tls.get(&settings).cloned()).transpose()?;
        let password = password_from(target.common.password_env.as_ref()).map_err(ProbeError::Permanent)?;
        let login = Login {
            user: dsn.user.clone(),
            password: password.or(dsn.password.clone()).unwrap_or_default(),
            host: target.identity().host,
            security: dsn.security.clone(),
            tls,
        };
        let outcome = match open(&dsn.server, login.clone(), attempt).await? {
            // A server whose TLS is too old for this client still takes the login that the DSN allows.
            Err(Failure::Tls(_)) if dsn.security.encryption == Encryption::IfOffered => {
                open(&dsn.server, Login { tls: None, ..login }, attempt).await?
            }
            outcome => outcome,
        };
        let mut wire = outcome.map_err(refusal)?;
        let answer = read(&mut wire).await;
        wire.quit().await;
        answer.map_err(|error| match error {
            Error::Server { code, .. } if NOT_SERVING.contains(&code) => refusal(Failure::Wire(error)),
            error => Unmeasured::because("the query failed", &error).into(),
        })
    }

    /// It gives `None` if no TLS is tried. The certificate is verified even if the DSN does not ask for that, since a
    /// server that passes may be trusted with the password.
    fn tls_settings(&self, dsn: &Dsn) -> Option<(TlsFiles, Verify)> {
        let (security, is_socket) = (&dsn.security, matches!(dsn.server, Server::Unix(_)));
        let identity = if security.files.client_cert.is_some() { &security.files } else { &self.files };
        let files =
            TlsFiles { ca_cert: security.files.ca_cert.clone().or(self.files.ca_cert.clone()), ..identity.clone() };
        let verify = if security.verify == Verify::Nothing { Verify::ChainAndName } else { security.verify };
        let is_tried =
            security.encryption == Encryption::Required || (security.encryption == Encryption::IfOffered && !is_socket);
        is_tried.then_some((files, verify))
    }
}

/// Connects and logs in, within the server's budget of unfinished handshakes.
async fn open(server: &Server, login: Login, attempt: Attempt<'_>) -> Result<Result<Wire, Failure>, Unmeasured> {
    let address = match server {
        Server::Unix(path) => return Ok(login.perform(Connection::to_socket(path).await?).await),
        Server::Tcp(address) => address,
    };
    let peers = attempt.network.resolve(address).await?;
    let permit = HandshakePermit::take(handshake_budget::Server::at(&peers)).await?;
    if let Some(why) = login.tls.as_ref().and_then(|_| permit.allows(Event::Tls).err()) {
        return Ok(Err(Failure::Tls(why)));
    }
    let connection = attempt.network.dial(address, &peers).await?;
    let handshake = async move {
        let outcome = login.perform(connection).await;
        (outcome.as_ref().map_or_else(Failure::ending, |_| HandshakeOutcome::LoggedIn), outcome)
    };
    attempt.network.finish(permit.count(handshake)).await
}

fn refusal(failure: Failure) -> ProbeError {
    match failure {
        Failure::Declined(why) | Failure::Tls(why) => ProbeError::Permanent(why),
        Failure::Wire(Error::Server { code: TOO_MANY_CONNECTIONS, .. }) => {
            ProbeError::fault("connections", "it takes no more connections")
        }
        Failure::Wire(Error::Server { code, message }) if OUT_OF_RESOURCES.contains(&code) => {
            ProbeError::fault("connections", format!("it takes no more connections: {}", sanitize(&message)))
        }
        Failure::Wire(Error::Server { code, message }) if NOT_SERVING.contains(&code) => {
            ProbeError::fault("reachability", format!("it takes no connection now: {}", sanitize(&message)))
        }
        Failure::Wire(Error::Server { code: ACCESS_DENIED, .. }) => {
            ProbeError::permanent("it refused the user or the password")
        }
        Failure::Wire(Error::Server { message, .. }) => {
            ProbeError::permanent(format!("it refused the login: {}", sanitize(&message)))
        }
        Failure::Wire(error) => Unmeasured::because("cannot log in", &error).into(),
    }
}
