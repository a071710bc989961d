mod dsn;
mod health;
pub(super) mod login;
mod password;
mod security;
pub(super) mod wire;

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::handshakes::{self, Ending, Step, Turn};
use super::network::Connection;
use super::tls::{Tls, TlsFiles, Verify};
use super::{Attempt, Identity, Probed, Service, Unmeasured, password_from, quoted};
use crate::answer::Status;
use crate::checks::Finding;
use crate::checks::module::{About, Settings};
use crate::config::conform::VARIABLE;
use dsn::{Dsn, Server};
use login::{Failure, Login};
use security::Encryption;
use wire::{Error, Wire};

const TOO_MANY_CONNECTIONS: u16 = 1040;
const ACCESS_DENIED: u16 = 1045;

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
    #[serde(flatten)]
    files: TlsFiles,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Target {
    /// user:password@tcp(host:port)/, user@unix(path)/ or a mysql:// URL. TLS is used if the server offers it; ?tls=true, or another driver's words for that, verifies it.
    dsn: Dsn,
    /// What findings call it. Without one, its host and port.
    name: Option<String>,
    /// The environment variable that holds the password.
    #[schemars(extend("format" = VARIABLE))]
    password_env: Option<String>,
}

impl Default for Mysql {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            conn_warn_pct: 80.0,
            mem_warn_bytes: 0,
            lag_warn_seconds: 10.0,
            lag_crit_seconds: 60.0,
            files: TlsFiles::default(),
        }
    }
}

impl Settings for Mysql {
    const ABOUT: &'static About = &About {
        name: "mysql",
        summary: "MySQL or MariaDB: reachability, connections, memory and replication, by SHOW alone.",
        symptoms: &[
            "WARN: connections are near max_connections, or memory has reached mem_warn_bytes.",
            "WARN or BAD: a replica is behind.",
            "BAD: one of a replica's threads is not running, or the server takes no more connections.",
            "ERROR: no connection, a refused password, or a user who may not see replication.",
        ],
        needs: "A user who may see replication's status, and no table. Paste this into the source's client, with a password \
            of your own and this node's address for %. MySQL runs the first comment, and MariaDB 10.5.9 or later the second.",
        grant: Some(
            "CREATE USER 'fleetmind'@'%' IDENTIFIED BY 'CHANGE_ME';\n\
            GRANT /*!50700 REPLICATION CLIENT */ /*M!100509 SLAVE MONITOR */ ON *.* TO 'fleetmind'@'%';",
        ),
    };
}

impl Service for Mysql {
    type Target = Target;
    type Prepared = HashMap<(TlsFiles, Verify), Result<Tls, Unmeasured>>;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn identify(&self, target: &Target) -> Identity {
        match &target.dsn.server {
            Server::Tcp(address) => Identity::at(address, target.name.as_ref()),
            Server::Unix(path) => Identity::of_socket(path, target.name.as_ref()),
        }
    }

    fn prepare(&self) -> Result<Self::Prepared, Unmeasured> {
        // A fault in the module's own files is one of every target.
        self.files.load(if self.files.ca_cert.is_some() { Verify::Chain } else { Verify::Nothing })?;
        let mut all = HashMap::new();
        for trust in self.targets.iter().filter_map(|target| self.trust(&target.dsn)) {
            all.entry(trust).or_insert_with_key(|(files, verify)| files.load(*verify));
        }
        Ok(all)
    }

    async fn probe(&self, prepared: &Self::Prepared, target: &Target, attempt: Attempt<'_>) -> Probed {
        let dsn = &target.dsn;
        let tls = self.trust(dsn).map(|trust| prepared[&trust].clone()).transpose();
        let login = match (tls, password_from(target.password_env.as_ref())) {
            (Ok(tls), Ok(password)) => Login {
                user: dsn.user.clone(),
                password: password.or(dsn.password.clone()).unwrap_or_default(),
                host: self.identify(target).host,
                security: dsn.security.clone(),
                tls,
            },
            (Err(why), _) | (_, Err(why)) => return Ok(vec![attempt.about("reachability").unmeasured(why)]),
        };
        let outcome = match open(&dsn.server, login.clone(), attempt).await? {
            // A server whose TLS is too old for this client still takes the login that the DSN allows.
            Err(Failure::Tls(_)) if dsn.security.encryption == Encryption::IfOffered => {
                open(&dsn.server, Login { tls: None, ..login }, attempt).await?
            }
            outcome => outcome,
        };
        let mut wire = match outcome {
            Ok(wire) => wire,
            Err(failure) => return refusal(failure, attempt).map(|finding| vec![finding]),
        };
        let findings = health::examine(self, &mut wire, attempt).await;
        wire.quit().await;
        findings
    }
}

impl Mysql {
    /// `None` if no TLS is tried. Where the DSN asks for no verification, a server that passes it may still be
    /// trusted with the password.
    fn trust(&self, dsn: &Dsn) -> Option<(TlsFiles, Verify)> {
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

/// Connects and logs in, within the server's allowance of unfinished handshakes.
async fn open(server: &Server, login: Login, attempt: Attempt<'_>) -> Result<Result<Wire, Failure>, Unmeasured> {
    let address = match server {
        Server::Unix(path) => return Ok(login.perform(Connection::to_socket(path).await?).await),
        Server::Tcp(address) => address,
    };
    let peers = attempt.network.resolve(address).await?;
    let turn = Turn::take(handshakes::Server::at(&peers)).await?;
    if let Some(why) = login.tls.as_ref().and_then(|_| turn.allows(Step::Tls).err()) {
        return Ok(Err(Failure::Tls(why)));
    }
    let connection = attempt.network.dial(address, &peers).await?;
    let handshake = async move {
        let outcome = login.perform(connection).await;
        (outcome.as_ref().map_or_else(Failure::ending, |_| Ending::LoggedIn), outcome)
    };
    attempt.network.finish(turn.count(handshake)).await
}

fn refusal(failure: Failure, attempt: Attempt) -> Result<Finding, Unmeasured> {
    let subject = attempt.about("reachability");
    Ok(match failure {
        Failure::Declined(why) | Failure::Tls(why) => subject.unmeasured(why),
        Failure::Wire(Error::Server { code: TOO_MANY_CONNECTIONS, .. }) => {
            attempt.about("connections").is(Status::Bad, "it takes no more connections")
        }
        Failure::Wire(Error::Server { code: ACCESS_DENIED, .. }) => {
            subject.unmeasured("it refused the user or the password")
        }
        Failure::Wire(Error::Server { message, .. }) => {
            subject.unmeasured(format!("it refused the login: {}", quoted(&message)))
        }
        Failure::Wire(error) => return Err(Unmeasured::because("cannot log in", &error)),
    })
}
