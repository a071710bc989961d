//! Whether ports take a connection, with TLS or a banner if asked, and how fast.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use crate::answer::Status;
use crate::checks::kit::network::Stream;
use crate::checks::kit::tls::{self, Handshake, Tls, TlsFiles, Verify};
use crate::checks::kit::{
    About, Address, Attempt, Discoverer, Discovery, Endpoint, Finding, Identify, Identity, ProbeError, ServiceCheck,
    TargetName, Unmeasured, connect, sanitize,
};
use crate::platform::sources;

const MAX_BANNER_BYTES: u64 = 4096;
/// A server that has spoken, and then is silent this long, has sent all of its banner.
const END_OF_BANNER: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tcp {
    /// Each gets one connection. Nothing is sent on it, but to MySQL, which blocks an address that leaves handshakes unfinished.
    targets: Vec<Target>,
    /// For discovered targets that have none.
    port: Option<u16>,
    /// With tls, a certificate that clients would refuse is WARN. It is BAD with true, and passed over with false.
    verify_chain: Option<bool>,
    #[serde(flatten)]
    files: TlsFiles,
    #[serde(flatten)]
    discovery: Discovery,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// host:port.
    #[serde(deserialize_with = "with_port")]
    address: Address,
    /// What findings call it.
    name: Option<String>,
    /// Shake hands in TLS. The certificate's chain, dates and name are verified.
    #[serde(default)]
    tls: bool,
    /// Text that must be in what the server says first.
    expect_banner: Option<String>,
    /// A slower connection is WARN.
    max_latency_ms: Option<u32>,
}

fn with_port<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Address, D::Error> {
    let address = Address::deserialize(deserializer)?;
    address.port.map(|_| address).ok_or_else(|| serde::de::Error::custom("write HOST:PORT; it has no port"))
}

impl Identify for Target {
    fn identity(&self) -> Identity {
        Identity::at(&self.address, self.name.as_ref())
    }
}

impl From<Endpoint> for Target {
    fn from(Endpoint { address, alias, .. }: Endpoint) -> Self {
        Self { address, name: alias, tls: false, expect_banner: None, max_latency_ms: None }
    }
}

pub struct Snapshot {
    /// How long connecting took.
    took: Duration,
    /// Why its certificate does not verify.
    untrusted: Option<String>,
    banner: String,
}

impl ServiceCheck for Tcp {
    const ABOUT: &'static About = &About {
        name: "tcp",
        summary: "Whether ports take a connection, with TLS or a greeting if asked, and how fast.",
        symptoms: &[
            "BAD: the greeting lacks expect_banner, MySQL turns the connection away, or, with verify_chain, the certificate does not verify.",
            "WARN: connecting took longer than max_latency_ms, or the certificate does not verify against ca_cert or else this host's trust store.",
            "ERROR: the connection was refused or not answered. From here, a stopped service and a firewall look alike.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    type Target = Target;
    type Prepared = Tls;
    type Snapshot = Snapshot;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn discovery(&self) -> Option<Discoverer<'_, Target>> {
        Some(self.discovery.on_port(self.port))
    }

    fn prepare(&self) -> Result<Tls, Unmeasured> {
        let verifies = self.verify_chain != Some(false) && self.targets.iter().any(|target| target.tls);
        self.files.load(if verifies { Verify::ChainAndName } else { Verify::Nothing })
    }

    async fn observe(&self, tls: &Tls, target: &Target, attempt: Attempt<'_>) -> Result<Snapshot, ProbeError> {
        let (started, expected) = (Instant::now(), target.expect_banner.as_deref().unwrap_or_default());
        let (stream, took, untrusted) = if target.tls {
            let stream = connect::client_first(attempt.network, &target.address).await?.stream;
            let Handshake { stream, presented } = tls.inspect(stream, &target.address.host).await;
            let untrusted = presented.and_then(|presented| presented.verdict.err()).map(|error| tls.refusal(&error));
            (stream?, started.elapsed(), untrusted)
        } else {
            let connection = connect::server_first(attempt, &target.address, !expected.is_empty()).await?;
            if let Some(refusal) = connection.refusal {
                return Err(ProbeError::fault("reachability", refusal));
            }
            (connection.stream, connection.took, None)
        };
        Ok(Snapshot { took, untrusted, banner: banner(stream, expected).await? })
    }

    fn judge(
        &self,
        Snapshot { took, untrusted, banner }: &Snapshot,
        target: &Target,
        target_name: TargetName,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some((why, status)) = untrusted.as_ref().zip(tls::severity(self.verify_chain)) {
            findings.push(target_name.about("certificate").is(status, why));
        }
        findings.push(if banner.contains(target.expect_banner.as_deref().unwrap_or_default()) {
            target_name.latency("reachability", "it took a connection", *took, target.max_latency_ms)
        } else {
            let said = sanitize(banner.lines().next().unwrap_or_default());
            target_name.about("banner").is(Status::Bad, format!("its greeting lacks the text of expect_banner: {said}"))
        });
        findings
    }
}

/// Reads what the server sends, until that holds `expected` or the server has finished.
async fn banner(stream: Box<dyn Stream>, expected: &str) -> Result<String, Unmeasured> {
    let (mut stream, mut bytes) = (stream.take(MAX_BANNER_BYTES), Vec::new());
    while !String::from_utf8_lossy(&bytes).contains(expected) {
        let longest_wait = if bytes.is_empty() { Duration::MAX } else { END_OF_BANNER };
        match tokio::time::timeout(longest_wait, stream.read_buf(&mut bytes)).await {
            Ok(Ok(1..)) => {}
            _ if bytes.is_empty() => {
                return Err(Unmeasured("it took a connection, and closed it without a greeting".into()));
            }
            _ => break,
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
