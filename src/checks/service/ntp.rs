use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rsntp::{AsyncSntpClient, Config, KissCode, ProtocolError, SynchronizationError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Address, Attempt, Discovery, Found, Identity, Probed, Service, Unmeasured};
use crate::answer::Status;
use crate::checks::finding::Scale;
use crate::checks::module::{About, Settings};
use crate::host::rounded;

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

impl Settings for Ntp {
    const ABOUT: &'static About = &About {
        name: "ntp",
        summary: "How far this node's clock is from each time server's. It does not say which of the two is wrong.",
        symptoms: &[
            "WARN or BAD: the clocks differ by a threshold, beyond what the round trip can account for.",
            "BAD: the server says that it is not synchronised.",
            "ERROR: no answer, or the server refuses or limits this node.",
        ],
        needs: "UDP to each server, which must allow this node as a client.",
        grant: None,
    };
}

impl Service for Ntp {
    type Target = (Address, Option<String>);
    type Prepared = ();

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

    fn prepare(&self) -> Result<(), Unmeasured> {
        Ok(())
    }

    async fn probe(&self, (): &(), (address, _): &Self::Target, attempt: Attempt<'_>) -> Probed {
        use KissCode::{AssociationNotYetSynchronized, StepChange, Unknown};
        use ProtocolError::{KissODeath, ServerNotSynchronized};
        for server in attempt.network.resolve(address).await?.into_iter().cycle().take(SENDS) {
            let own: SocketAddr =
                if server.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
            let client = AsyncSntpClient::with_config(Config::default().bind_address(own).timeout(WAIT));
            let reply = match client.synchronize(server).await {
                Ok(reply) => reply,
                Err(SynchronizationError::IOError(error)) if error.kind() == ErrorKind::TimedOut => continue,
                // With no time to give, servers answer from stratum 0, as they do to turn a client away.
                Err(SynchronizationError::ProtocolError(
                    ServerNotSynchronized | KissODeath(Unknown | AssociationNotYetSynchronized | StepChange),
                )) => {
                    return Ok(vec![
                        attempt.about("synchronised").is(Status::Bad, "the server says that it is not synchronised"),
                    ]);
                }
                Err(error) => return Err(Unmeasured::because("no time from it", &error)),
            };
            let [ahead, trip] =
                [reply.clock_offset(), reply.round_trip_delay()].map(|time| rounded(time.as_secs_f64() * 1e3, 1));
            // All of the trip may have been spent one way, so up to half of it may show as an offset.
            let certain = rounded((ahead.abs() - trip.max(0.0) / 2.0).max(0.0), 1);
            let side = if ahead < 0.0 { "behind" } else { "ahead of" };
            let message = format!(
                "the server, at stratum {}, is {} ms {side} this node, give or take half of {trip} ms",
                reply.stratum(),
                ahead.abs()
            );
            let scale = Scale::rising("milliseconds", self.offset_warn_ms, self.offset_crit_ms);
            return Ok(vec![attempt.about("offset").measures(certain, scale, message)]);
        }
        Err(Unmeasured(format!("no answer to {SENDS} requests")))
    }
}
