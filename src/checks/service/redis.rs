//! Redis and Valkey, from INFO alone.

use std::collections::BTreeMap;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Status;
use crate::checks::kit::network::{Connection, Stream};
use crate::checks::kit::tls::{Tls, TlsFiles, Verify};
use crate::checks::kit::{
    About, Access, Address, Attempt, Discoverer, Discovery, Endpoint, Finding, ProbeError, ServiceCheck, TargetName,
    Thresholds, Unmeasured, connect, password_from, percent, sanitize, show_amount,
};
use crate::config::conform::VARIABLE;
use crate::platform::sources;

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

impl ServiceCheck for Redis {
    const ABOUT: &'static About = &About {
        name: "redis",
        summary: "Redis or Valkey: reachability, clients, memory, replication and persistence, from INFO alone.",
        symptoms: &[
            "WARN: clients or memory are near their limit, data is still loading, or a replica is in its first sync.",
            "WARN or BAD: a replica is behind.",
            "BAD: a replica's link to its master is down, the last save failed, or no more clients are taken.",
            "ERROR: no connection, a refused password, or a user who may not run INFO.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    const ACCESS: Access = Access {
        needs: "A user who may run INFO, and nothing else. Paste this into redis-cli, with a password of your own.",
        grant: Some("ACL SETUSER fleetmind reset on >CHANGE_ME +info"),
    };
    type Target = Endpoint;
    type Prepared = (Option<Tls>, RedisConnectionInfo);
    type Snapshot = Info;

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
    ) -> Result<Info, ProbeError> {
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
        let info = Info::parse(ask_for_info(stream, login).await.map_err(refusal)?.lines(), ':');
        match info.text("role") {
            Some(_) => Ok(info),
            None => Err(Unmeasured("its answer to INFO is not Redis's".into()).into()),
        }
    }

    fn judge(&self, info: &Info, _: &Endpoint, target_name: TargetName) -> Vec<Finding> {
        let role = info.text("role").unwrap_or_default();
        let version = info.text("valkey_version").or(info.text("redis_version")).unwrap_or_default();
        let subject = target_name.about("reachability");
        let mut findings = vec![match info.number("loading") == Some(1.0) {
            true => subject.is(Status::Warn, "it is loading its data, and serves none yet"),
            false => subject.is(Status::Ok, sanitize(&format!("version {version} answers, as {role}"))),
        }];
        // Before version 7, INFO does not give the limit.
        if let Some(most) = info.number("maxclients") {
            findings.push(target_name.connections(info.number("connected_clients"), Some(most), self.conn_warn_pct));
        }
        findings.push(self.memory(info, target_name));
        let save_statuses = ["rdb_last_bgsave_status", "aof_last_write_status"];
        if let Some(key) = save_statuses.into_iter().find(|key| info.text(key) == Some("err")) {
            findings.push(
                target_name.about("persistence").is(Status::Bad, format!("its last write to disk failed ({key})")),
            );
        }
        findings.extend(link_to_master(info, target_name));
        findings.extend((0..).map_while(|number| self.replica(info, number, target_name)));
        findings
    }
}

/// The keys and values of the answer to INFO, or of one of its lines.
pub struct Info(BTreeMap<String, String>);

impl Info {
    fn parse<'t>(pairs: impl Iterator<Item = &'t str>, separator: char) -> Self {
        Self(
            pairs
                .filter_map(|pair| pair.split_once(separator))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.text(key)?.parse().ok()
    }
}

async fn ask_for_info(stream: Box<dyn Stream>, login: &RedisConnectionInfo) -> Result<String, RedisError> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (mut connection, driver) = MultiplexedConnection::new_with_config(login, stream, config).await?;
    tokio::spawn(driver);
    redis::cmd("INFO").query_async(&mut connection).await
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
        Some("NOPERM") => ProbeError::permanent("this user may not run INFO; `fleetmind perms redis` has the grant"),
        Some(code) => ProbeError::permanent(format!("it answered with the error {}", sanitize(code))),
        None if error.is_io_error() => Unmeasured::because("no answer to INFO", &error).into(),
        None => Unmeasured("its answer is not Redis's".into()).into(),
    }
}

/// It gives `None` for a server that is no replica.
fn link_to_master(info: &Info, target_name: TargetName) -> Option<Finding> {
    let subject = target_name.about("replication");
    Some(match (info.text("master_link_status")?, info.number("master_sync_in_progress") == Some(1.0)) {
        ("up", _) => subject.is(Status::Ok, "its link to its master is up"),
        (_, true) => subject.is(Status::Warn, "it is taking a full copy from its master"),
        (_, false) => subject.is(Status::Bad, "its link to its master is down"),
    })
}

impl Redis {
    fn memory(&self, info: &Info, target_name: TargetName) -> Finding {
        let subject = target_name.about("memory");
        let Some(used) = info.number("used_memory") else { return subject.unmeasured("INFO does not give it") };
        let most = info.number("maxmemory").unwrap_or_default();
        let Some(share) = percent(used, most) else {
            return subject
                .is(Status::Ok, format!("it uses {}, and has no maxmemory", show_amount(used, "bytes")))
                .with_value(used, "bytes");
        };
        let policy = sanitize(info.text("maxmemory_policy").unwrap_or("unknown"));
        let message = format!(
            "it uses {} of {}, {share}%, with the policy {policy}",
            show_amount(used, "bytes"),
            show_amount(most, "bytes")
        );
        subject.measures(share, Thresholds::rising("percent", self.mem_warn_pct, None), message)
    }

    /// A master lists each replica as `slave0:ip=10.0.0.2,port=6379,state=online,offset=812,lag=0`.
    fn replica(&self, info: &Info, number: usize, target_name: TargetName) -> Option<Finding> {
        let replica = Info::parse(info.text(&format!("slave{number}"))?.split(','), '=');
        let subject = target_name.about("replication");
        let name = sanitize(&["ip", "port"].map(|key| replica.text(key).unwrap_or("?")).join(":"));
        let offsets = info.number("master_repl_offset").zip(replica.number("offset"));
        let Some((written, confirmed)) = offsets.filter(|_| replica.text("state") == Some("online")) else {
            return Some(subject.is(Status::Warn, format!("the replica {name} is taking a full copy")));
        };
        let lag = (written - confirmed).max(0.0);
        let thresholds = Thresholds::rising("bytes", self.lag_warn_bytes as f64, self.lag_crit_bytes as f64);
        Some(subject.measures(lag, thresholds, format!("the replica {name} is {} behind", show_amount(lag, "bytes"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::outline;

    #[test]
    fn each_replica_of_a_master_is_judged_by_itself() {
        let text = "role:master\r\nused_memory:1\r\nmaster_repl_offset:200000000\r\n\
            slave0:state=online,offset=200000000\r\nslave1:state=online,offset=1\r\nslave2:state=wait_bgsave,offset=0\r\n";
        let target = Endpoint { address: Address::parse("db:6379").unwrap(), alias: None, is_discovered: false };
        assert_eq!(
            outline(Redis::default().judge(&Info::parse(text.lines(), ':'), &target, TargetName("db"))),
            ["OK db reachability", "OK db memory", "OK db replication", "BAD db replication", "WARN db replication"]
        );
    }
}
