//! Redis and Valkey, alone, in a cluster, or as a Sentinel.

mod health;
mod info;
mod sentinel;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Status;
use crate::checks::kit::network::{Connection, Stream};
use crate::checks::kit::tls::{Tls, TlsFiles, Verify};
use crate::checks::kit::{
    About, Access, Address, Attempt, Discoverer, Discovery, Endpoint, Finding, ProbeError, ServiceCheck, TargetName,
    Unmeasured, connect, one_per_aspect, password_from, sanitize,
};
use crate::config::conform::VARIABLE;
use crate::platform::sources;
use info::Info;
use sentinel::Quorum;

/// The most masters of one Sentinel whose quorum is asked for.
const MAX_QUORUMS: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Redis {
    /// host or host:port.
    targets: Vec<Address>,
    /// For targets that give none.
    port: u16,
    /// Connect in TLS, and verify the certificate. A password crosses a network without TLS only if this is written as false.
    tls: Option<bool>,
    /// An ACL user.
    username: Option<String>,
    /// The environment variable that holds the password.
    #[schemars(extend("format" = VARIABLE))]
    password_env: Option<String>,
    /// Share of maxmemory in use, for WARN. What the eviction policy may evict does not count.
    mem_warn_pct: f64,
    /// Share of maxclients in use, for WARN.
    conn_warn_pct: f64,
    /// How far a replica is behind, as its master sees it, for WARN.
    lag_warn_bytes: u64,
    /// The same, for BAD.
    lag_crit_bytes: u64,
    #[serde(flatten)]
    files: TlsFiles,
    #[serde(flatten)]
    discovery: Discovery,
}

impl Default for Redis {
    fn default() -> Self {
        let (targets, username, password_env, files, discovery) = Default::default();
        let (lag_warn_bytes, lag_crit_bytes) = (16 << 20, 128 << 20);
        Self {
            targets,
            port: 6379,
            tls: None,
            username,
            password_env,
            mem_warn_pct: 80.0,
            conn_warn_pct: 80.0,
            lag_warn_bytes,
            lag_crit_bytes,
            files,
            discovery,
        }
    }
}

pub struct Snapshot {
    info: Info,
    /// The answer to CLUSTER INFO, from a node of a cluster.
    cluster: Option<Result<Info, Unmeasured>>,
    /// It is empty unless the server is a Sentinel.
    quorums: Vec<Quorum>,
}

impl ServiceCheck for Redis {
    const ABOUT: &'static About = &About {
        name: "redis",
        summary: "Redis or Valkey: reachability, clients, memory, replication, persistence, a cluster's slots and a Sentinel's masters.",
        symptoms: &[
            "WARN: clients are near their limit, or memory is and cannot be evicted; data is still loading, a replica is in its first sync, or writes are paused.",
            "WARN or BAD: a replica is behind, a write to disk failed, a cluster's slots are not served, or a Sentinel could not replace a master.",
            "BAD: a replica's link is down, a Sentinel's master is down, writes or clients are refused, or a script keeps the server busy.",
            "ERROR: no connection, a refused password, or a user who lacks the grant.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    const ACCESS: Access = Access {
        needs: "A user who may run INFO and CLUSTER INFO, and nothing else. Paste this into redis-cli on each server, with a \
            password of your own. ACL SAVE keeps the user if the server has an aclfile, and CONFIG REWRITE if not; the other \
            may fail. On a Sentinel, write +sentinel|ckquorum for +cluster|info, and keep it with SENTINEL FLUSHCONFIG.",
        grant: Some("ACL SETUSER fleetmind reset on >CHANGE_ME +info +cluster|info\nACL SAVE\nCONFIG REWRITE"),
    };
    type Target = Endpoint;
    type Prepared = (Option<Tls>, RedisConnectionInfo);
    type Snapshot = Snapshot;

    fn targets(&self) -> Vec<Endpoint> {
        Endpoint::all(&self.targets, self.port)
    }

    fn discovery(&self) -> Option<Discoverer<'_, Endpoint>> {
        Some(self.discovery.on_port(self.port))
    }

    fn prepare(&self) -> Result<Self::Prepared, Unmeasured> {
        let login = RedisConnectionInfo::default().set_skip_set_lib_name();
        let login = self.username.iter().fold(login, RedisConnectionInfo::set_username);
        let login = password_from(self.password_env.as_ref())?.iter().fold(login, RedisConnectionInfo::set_password);
        Ok(((self.tls == Some(true)).then(|| self.files.load(Verify::ChainAndName)).transpose()?, login))
    }

    async fn observe(
        &self,
        (tls, login): &Self::Prepared,
        target: &Endpoint,
        attempt: Attempt<'_>,
    ) -> Result<Snapshot, ProbeError> {
        let Connection { mut stream, is_local, .. } = connect::client_first(attempt.network, &target.address).await?;
        if login.password().is_some() && self.tls.is_none() && !is_local {
            return Err(ProbeError::permanent(
                "the password was not sent, since it would cross the network in clear; \
                set `tls: true`, or `tls: false` to send it so",
            ));
        }
        if let Some(tls) = tls {
            stream = tls.handshake(stream, &target.address.host).await.into_stream()?;
        }
        let mut connection = log_in(stream, login).await.map_err(refusal)?;
        let info = Info::of(&ask(&mut connection, &["INFO"]).await.map_err(refusal)?);
        if info.text("role").is_none() && !info.is_sentinel() {
            return Err(Unmeasured("its answer to INFO is not Redis's".into()).into());
        }
        let mut snapshot = Snapshot { cluster: None, quorums: Vec::new(), info };
        // Before version 7, a node that is loading refuses CLUSTER INFO.
        if snapshot.info.number("cluster_enabled") == Some(1.0) && snapshot.info.number("loading") != Some(1.0) {
            let answer = ask(&mut connection, &["CLUSTER", "INFO"]).await;
            snapshot.cluster = Some(answer.map(|text| Info::of(&text)).map_err(|error| failed("CLUSTER INFO", &error)));
        }
        for master in snapshot.info.numbered("master").take(MAX_QUORUMS) {
            let name = master.text("name").unwrap_or_default();
            let is_reached = match ask(&mut connection, &["SENTINEL", "CKQUORUM", name]).await {
                Ok(_) => Ok(true),
                Err(error) if error.code() == Some("NOQUORUM") => Ok(false),
                Err(error) => Err(failed("SENTINEL CKQUORUM", &error)),
            };
            let has_failed = is_reached.is_err();
            snapshot.quorums.push((name.to_owned(), is_reached));
            if has_failed {
                break;
            }
        }
        Ok(snapshot)
    }

    fn judge(
        &self,
        Snapshot { info, cluster, quorums }: &Snapshot,
        _: &Endpoint,
        target_name: TargetName,
    ) -> Vec<Finding> {
        let role = info.text("role").unwrap_or("sentinel");
        let version = info.text("valkey_version").or(info.text("redis_version")).unwrap_or_default();
        let subject = target_name.about("reachability");
        let mut findings = vec![match info.number("loading") == Some(1.0) {
            true => subject.is(Status::Warn, "it is loading its data, and serves none yet"),
            false => subject.is(Status::Ok, sanitize(&format!("version {version} answers, as {role}"))),
        }];
        // Before version 7, INFO does not give the limit.
        if let Some(most) = info.number("maxclients") {
            // The links of a cluster's bus count against the limit too.
            let links = info.number("cluster_connections").unwrap_or_default();
            let used = info.number("connected_clients").map(|clients| clients + links);
            findings.push(target_name.connections(used, Some(most), self.conn_warn_pct));
        }
        findings.extend(match info.is_sentinel() {
            true => sentinel::judge(info, quorums, target_name),
            false => health::judge(self, info, target_name),
        });
        findings.extend(cluster.as_ref().map(|answer| health::cluster(answer, target_name)));
        one_per_aspect(findings)
    }
}

async fn log_in(stream: Box<dyn Stream>, login: &RedisConnectionInfo) -> Result<MultiplexedConnection, RedisError> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (connection, driver) = MultiplexedConnection::new_with_config(login, stream, config).await?;
    tokio::spawn(driver);
    Ok(connection)
}

async fn ask(connection: &mut MultiplexedConnection, words: &[&str]) -> Result<String, RedisError> {
    redis::Cmd::new().arg(words).query_async(connection).await
}

/// The server's own words are not repeated, since a server that does not know AUTH quotes the password back.
fn refusal(error: RedisError) -> ProbeError {
    // Redis gives this refusal only the general code ERR, so its own text has to tell it apart.
    if error.detail().is_some_and(|text| text.starts_with("max number of clients")) {
        return ProbeError::fault("connections", "it takes no more clients");
    }
    if error.kind() == ErrorKind::AuthenticationFailed {
        return ProbeError::permanent("it refused the user or the password");
    }
    match error.code() {
        Some("NOAUTH") => ProbeError::permanent("it wants a password; set password_env"),
        Some("BUSY") => {
            ProbeError::fault("reachability", "it answers BUSY: a script or a module keeps it from every client")
        }
        Some("DENIED") => ProbeError::permanent("it is in protected mode, and takes only clients on its own machine"),
        Some(_) => ProbeError::Permanent(failed("INFO", &error)),
        None => failed("INFO", &error).into(),
    }
}

fn failed(command: &str, error: &RedisError) -> Unmeasured {
    match error.code() {
        Some("NOPERM") => Unmeasured(format!("this user may not run {command}; `fleetmind perms redis` has the grant")),
        Some(code) => Unmeasured(format!("it answered {command} with the error {}", sanitize(code))),
        None if error.is_io_error() => Unmeasured::because(&format!("no answer to {command}"), error),
        None => Unmeasured("its answer is not Redis's".into()),
    }
}
