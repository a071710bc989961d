use std::collections::BTreeMap;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::network::{Connection, Stream};
use super::tls::{Tls, TlsFiles, Verify};
use super::{
    Address, Attempt, Discovery, Found, Identity, Probed, Service, Unmeasured, greeting, password_from, quoted,
};
use crate::answer::Status;
use crate::checks::Finding;
use crate::checks::finding::{Scale, percent, show};
use crate::checks::module::{About, Settings};
use crate::config::conform::VARIABLE;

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
    /// Share of maxmemory in use, for WARN. Raise it over 100 for a cache that is meant to be full.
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

impl Settings for Redis {
    const ABOUT: &'static About = &About {
        name: "redis",
        summary: "Redis or Valkey: reachability, clients, memory, replication and persistence, from INFO alone.",
        symptoms: &[
            "WARN: clients or memory are near their limit, data is still loading, or a replica is in its first sync.",
            "WARN or BAD: a replica is behind.",
            "BAD: a replica's link to its master is down, the last save failed, or no more clients are taken.",
            "ERROR: no connection, a refused password, or a user who may not run INFO.",
        ],
        needs: "A user who may run INFO, and nothing else. Paste this into redis-cli, with a password of your own.",
        grant: Some("ACL SETUSER fleetmind reset on >CHANGE_ME +info"),
    };
}

impl Service for Redis {
    type Target = (Address, Option<String>);
    type Prepared = (Option<Tls>, RedisConnectionInfo);

    fn targets(&self) -> Vec<Self::Target> {
        self.targets.iter().map(|address| (address.or_port(self.port), None)).collect()
    }

    fn discovery(&self) -> Option<&Discovery> {
        Some(&self.discovery)
    }

    fn discovered(&self, found: Found) -> Option<Self::Target> {
        Some((found.address.or_port(self.port), found.alias))
    }

    fn identify(&self, (address, alias): &Self::Target) -> Identity {
        Identity::at(address, alias.as_ref())
    }

    fn prepare(&self) -> Result<Self::Prepared, Unmeasured> {
        let login = RedisConnectionInfo::default().set_skip_set_lib_name();
        let login = self.username.iter().fold(login, RedisConnectionInfo::set_username);
        let login = password_from(self.password_env.as_ref())?.iter().fold(login, RedisConnectionInfo::set_password);
        Ok(((self.tls == Some(true)).then(|| self.files.load(Verify::ChainAndName)).transpose()?, login))
    }

    async fn probe(&self, (tls, login): &Self::Prepared, (address, _): &Self::Target, attempt: Attempt<'_>) -> Probed {
        let Connection { mut stream, is_local, .. } = greeting::connect(attempt.network, address).await?;
        if login.password().is_some() && self.tls.is_none() && !is_local {
            let why = "the password was not sent, since it would cross the network in clear; \
                set `tls: true`, or `tls: false` to send it so";
            return Ok(vec![attempt.about("reachability").unmeasured(why)]);
        }
        if let Some(tls) = tls {
            stream = match tls.handshake(stream, &address.host).await.or_outcome(attempt) {
                Ok(stream) => stream,
                Err(outcome) => return outcome,
            };
        }
        let text = match info(stream, login).await {
            Ok(text) => text,
            Err(error) => return refusal(&error, attempt).map(|finding| vec![finding]),
        };
        let info = Info(text.lines().filter_map(|line| line.split_once(':')).collect());
        let Some(role) = info.0.get("role") else { return Err(Unmeasured("its answer to INFO is not Redis's".into())) };
        let version = info.0.get("valkey_version").or(info.0.get("redis_version")).unwrap_or(&"");
        let reachability = match info.number("loading") == Some(1.0) {
            true => attempt.about("reachability").is(Status::Warn, "it is loading its data, and serves none yet"),
            false => {
                attempt.about("reachability").is(Status::Ok, quoted(&format!("version {version} answers, as {role}")))
            }
        };
        // Before version 7, INFO does not give the limit.
        let clients = info
            .number("maxclients")
            .map(|most| attempt.connections(info.number("connected_clients"), Some(most), self.conn_warn_pct));
        let failed_save =
            ["rdb_last_bgsave_status", "aof_last_write_status"].into_iter().find(|key| info.0.get(key) == Some(&"err"));
        let failed_save = failed_save
            .map(|key| attempt.about("persistence").is(Status::Bad, format!("its last write to disk failed ({key})")));
        let findings = [Some(reachability), clients, Some(self.memory(&info, attempt)), failed_save];
        Ok(findings.into_iter().flatten().chain(self.replication(&info, attempt)).collect())
    }
}

struct Info<'t>(BTreeMap<&'t str, &'t str>);

impl Info<'_> {
    fn number(&self, key: &str) -> Option<f64> {
        self.0.get(key)?.parse().ok()
    }
}

async fn info(stream: Box<dyn Stream>, login: &RedisConnectionInfo) -> Result<String, RedisError> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (mut connection, driver) = MultiplexedConnection::new_with_config(login, stream, config).await?;
    tokio::spawn(driver);
    redis::cmd("INFO").query_async(&mut connection).await
}

/// A server's own words are not repeated: one that does not know AUTH quotes the password back.
fn refusal(error: &RedisError, attempt: Attempt) -> Result<Finding, Unmeasured> {
    let subject = attempt.about("reachability");
    Ok(match error.code() {
        _ if error.to_string().contains("max number of clients") => {
            attempt.about("connections").is(Status::Bad, "it takes no more clients")
        }
        _ if error.kind() == ErrorKind::AuthenticationFailed => {
            subject.unmeasured("it refused the user or the password")
        }
        Some("NOAUTH") => subject.unmeasured("it wants a password; set password_env"),
        Some("NOPERM") => subject.unmeasured("this user may not run INFO; `fleetmind perms redis` has the grant"),
        Some(code) => subject.unmeasured(format!("it answered with the error {}", quoted(code))),
        None if error.is_io_error() => return Err(Unmeasured::because("no answer to INFO", error)),
        None => return Err(Unmeasured("its answer is not Redis's".into())),
    })
}

impl Redis {
    fn memory(&self, info: &Info, attempt: Attempt) -> Finding {
        let subject = attempt.about("memory");
        let Some(used) = info.number("used_memory") else { return subject.unmeasured("INFO does not give it") };
        let most = info.number("maxmemory").unwrap_or_default();
        let Some(share) = percent(used, most) else {
            return subject
                .is(Status::Ok, format!("it uses {}, and has no maxmemory", show(used, "bytes")))
                .counting(used, "bytes");
        };
        let policy = quoted(info.0.get("maxmemory_policy").unwrap_or(&"unknown"));
        let message =
            format!("it uses {} of {}, {share}%, with the policy {policy}", show(used, "bytes"), show(most, "bytes"));
        subject.measures(share, Scale::rising("percent", self.mem_warn_pct, None), message)
    }

    fn replication(&self, info: &Info, attempt: Attempt) -> Vec<Finding> {
        let subject = attempt.about("replication");
        let link = info.0.get("master_link_status").map(|status| {
            match (*status, info.number("master_sync_in_progress") == Some(1.0)) {
                ("up", _) => subject.is(Status::Ok, "its link to its master is up"),
                (_, true) => subject.is(Status::Warn, "it is taking a full copy from its master"),
                (_, false) => subject.is(Status::Bad, "its link to its master is down"),
            }
        });
        // As `slave0:ip=10.0.0.2,port=6379,state=online,offset=812,lag=0`.
        let replica = |number: usize| {
            let fields = Info(
                info.0
                    .get(format!("slave{number}").as_str())?
                    .split(',')
                    .filter_map(|field| field.split_once('='))
                    .collect(),
            );
            let name = quoted(&["ip", "port"].map(|key| *fields.0.get(key).unwrap_or(&"?")).join(":"));
            Some(
                match info
                    .number("master_repl_offset")
                    .zip(fields.number("offset"))
                    .filter(|_| fields.0.get("state") == Some(&"online"))
                {
                    None => subject.is(Status::Warn, format!("the replica {name} is taking a full copy")),
                    Some((written, confirmed)) => {
                        let (lag, scale) = (
                            (written - confirmed).max(0.0),
                            Scale::rising("bytes", self.lag_warn_bytes as f64, self.lag_crit_bytes as f64),
                        );
                        subject.measures(lag, scale, format!("the replica {name} is {} behind", show(lag, "bytes")))
                    }
                },
            )
        };
        link.into_iter().chain((0..).map_while(replica)).collect()
    }
}
