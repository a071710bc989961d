//! How far this node's clock is from each time server's.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rsntp::{AsyncSntpClient, Config, KissCode, ProtocolError, SynchronizationError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Status;
use crate::checks::kit::{
    About, Access, Address, Attempt, Discoverer, Discovery, Endpoint, Finding, ProbeError, ServiceCheck, TargetName,
    Thresholds, Unmeasured,
};
use crate::host::rounded;
use crate::platform::sources;

/// A datagram may be lost, and servers ask for two seconds between requests.
const SENDS: usize = 3;
const WAIT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ntp {
    /// host or host:port.
    targets: Vec<Address>,
    /// For targets that give none.
    port: u16,
    /// Difference between this node's clock and the server's, for WARN.
    offset_warn_ms: f64,
    /// The same, for BAD.
    offset_crit_ms: f64,
    #[serde(flatten)]
    discovery: Discovery,
}

impl Default for Ntp {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            port: 123,
            offset_warn_ms: 100.0,
            offset_crit_ms: 1000.0,
            discovery: Discovery::default(),
        }
    }
}

pub enum Snapshot {
    Time { stratum: u8, ahead_ms: f64, round_trip_ms: f64 },
    Unsynchronised,
}

impl ServiceCheck for Ntp {
    const ABOUT: &'static About = &About {
        name: "ntp",
        summary: "How far this node's clock is from each time server's. It does not say which of the two is wrong.",
        symptoms: &[
            "WARN or BAD: the clocks differ by a threshold, beyond what the round trip can account for.",
            "BAD: the server says that it is not synchronised.",
            "ERROR: no answer, or the server refuses or limits this node.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    const ACCESS: Access = Access { needs: "UDP to each server, which must allow this node as a client.", grant: None };
    type Target = Endpoint;
    type Prepared = ();
    type Snapshot = Snapshot;

    fn targets(&self) -> Vec<Endpoint> {
        Endpoint::all(&self.targets, self.port)
    }

    fn discovery(&self) -> Option<Discoverer<'_, Endpoint>> {
        Some(self.discovery.on_port(self.port))
    }

    fn prepare(&self) -> Result<(), Unmeasured> {
        Ok(())
    }

    async fn observe(&self, (): &(), target: &Endpoint, attempt: Attempt<'_>) -> Result<Snapshot, ProbeError> {
        use KissCode::{AssociationNotYetSynchronized, StepChange, Unknown};
        use ProtocolError::{KissODeath, ServerNotSynchronized};
        let mut servers = VecDeque::from(attempt.network.resolve(&target.address).await?);
        let (mut unanswered, mut first_failure) = (0, None);
        while let Some(server) = servers.pop_front().filter(|_| unanswered < SENDS) {
            let own: SocketAddr =
                if server.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
            let client = AsyncSntpClient::with_config(Config::default().bind_address(own).timeout(WAIT));
            return match client.synchronize(server).await {
                Ok(reply) => {
                    let [ahead_ms, round_trip_ms] = [reply.clock_offset(), reply.round_trip_delay()]
                        .map(|time| rounded(time.as_secs_f64() * 1e3, 1));
                    Ok(Snapshot::Time { stratum: reply.stratum(), ahead_ms, round_trip_ms })
                }
                Err(SynchronizationError::IOError(error)) if error.kind() == ErrorKind::TimedOut => {
                    unanswered += 1;
                    servers.push_back(server);
                    continue;
                }
                // Another of the name's addresses may work.
                Err(SynchronizationError::IOError(error)) => {
                    first_failure.get_or_insert(Unmeasured::because("no time from it", &error));
                    continue;
                }
                // A server with no time to give answers from stratum 0, as it does to turn a client away.
                Err(SynchronizationError::ProtocolError(
                    ServerNotSynchronized | KissODeath(Unknown | AssociationNotYetSynchronized | StepChange),
                )) => Ok(Snapshot::Unsynchronised),
                // A server that turns this node away, or tells it to ask less often, must not be asked again at once.
                Err(error @ SynchronizationError::ProtocolError(KissODeath(_))) => {
                    Err(ProbeError::Permanent(Unmeasured::because("no time from it", &error)))
                }
                Err(error) => Err(Unmeasured::because("no time from it", &error).into()),
            };
        }
        let silence = || Unmeasured(format!("no answer to {unanswered} requests"));
        Err(first_failure.filter(|_| unanswered == 0).unwrap_or_else(silence).into())
    }

    fn judge(&self, snapshot: &Snapshot, _: &Endpoint, target_name: TargetName) -> Vec<Finding> {
        let Snapshot::Time { stratum, ahead_ms, round_trip_ms } = *snapshot else {
            return vec![
                target_name.about("synchronised").is(Status::Bad, "the server says that it is not synchronised"),
            ];
        };
        // The whole round trip may have been spent one way, so up to half of it may show as an offset.
        let certain_ms = rounded((ahead_ms.abs() - round_trip_ms.max(0.0) / 2.0).max(0.0), 1);
        let side = if ahead_ms < 0.0 { "behind" } else { "ahead of" };
        let message = format!(
            "the server, at stratum {stratum}, is {} ms {side} this node, give or take half of {round_trip_ms} ms",
            ahead_ms.abs()
        );
        let thresholds = Thresholds::rising("milliseconds", self.offset_warn_ms, self.offset_crit_ms);
        vec![target_name.about("offset").measures(certain_ms, thresholds, message)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::outline;

    #[test]
    fn an_offset_counts_only_beyond_half_of_the_round_trip() {
        let target = Endpoint { address: Address::parse("time:123").unwrap(), alias: None, is_discovered: false };
        let judge = |ahead_ms, round_trip_ms| {
            outline(Ntp::default().judge(
                &Snapshot::Time { stratum: 2, ahead_ms, round_trip_ms },
                &target,
                TargetName("time"),
            ))
        };
        assert_eq!(judge(-150.0, 102.0), ["OK time offset"]);
        assert_eq!(judge(-150.0, 100.0), ["WARN time offset"]);
        assert_eq!(judge(1001.0, 2.0), ["BAD time offset"]);
    }
}
