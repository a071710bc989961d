use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::network::Stream;
use super::tls::{self, Handshake, Tls, TlsFiles, Verify};
use super::{
    Address, Attempt, Discovery, Found, Identity, NO_CREDENTIALS, Probed, Service, Unmeasured, greeting, quoted,
};
use crate::answer::Status;
use crate::checks::module::{About, Settings};

const MAX_BANNER_BYTES: u64 = 4096;
/// A server that has spoken, and then is silent this long, has said all of its greeting.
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

impl Settings for Tcp {
    const ABOUT: &'static About = &About {
        name: "tcp",
        summary: "Whether ports take a connection, with TLS or a greeting if asked, and how fast.",
        symptoms: &[
            "BAD: the greeting lacks expect_banner, MySQL turns the connection away, or, with verify_chain, the certificate does not verify.",
            "WARN: connecting took longer than max_latency_ms, or the certificate does not verify against ca_cert or else this host's trust store.",
            "ERROR: the connection was refused or not answered. From here, a stopped service and a firewall look alike.",
        ],
        needs: NO_CREDENTIALS,
        grant: None,
    };
}

impl Service for Tcp {
    type Target = Target;
    type Prepared = Tls;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn discovery(&self) -> Option<&Discovery> {
        Some(&self.discovery)
    }

    fn discovered(&self, found: Found) -> Option<Target> {
        let address = found.address.or_port(found.address.port.or(self.port)?);
        Some(Target { address, name: found.alias, tls: false, expect_banner: None, max_latency_ms: None })
    }

    fn identify(&self, target: &Target) -> Identity {
        Identity::at(&target.address, target.name.as_ref())
    }

    fn prepare(&self) -> Result<Tls, Unmeasured> {
        let verifies = self.verify_chain != Some(false) && self.targets.iter().any(|target| target.tls);
        self.files.load(if verifies { Verify::ChainAndName } else { Verify::Nothing })
    }

    async fn probe(&self, tls: &Tls, target: &Target, attempt: Attempt<'_>) -> Probed {
        let (started, mut findings) = (Instant::now(), Vec::new());
        let expected = target.expect_banner.as_deref().unwrap_or_default();
        let (stream, took) = if target.tls {
            let stream = greeting::connect(attempt.network, &target.address).await?.stream;
            let Handshake { stream, seen } = tls.inspect(stream, &target.address.host).await;
            let fault = seen.and_then(|seen| seen.verdict.err()).zip(tls::severity(self.verify_chain));
            findings.extend(fault.map(|(error, status)| attempt.about("certificate").is(status, tls.refusal(&error))));
            (stream?, started.elapsed())
        } else {
            let listened = greeting::listen(attempt, &target.address, !expected.is_empty()).await?;
            if let Some(refusal) = listened.refusal {
                return Ok(vec![attempt.about("reachability").is(Status::Bad, refusal)]);
            }
            (listened.stream, listened.took)
        };
        let banner = banner(stream, expected).await?;
        findings.push(if banner.contains(expected) {
            attempt.timed("reachability", "it took a connection", took, target.max_latency_ms)
        } else {
            let said = quoted(banner.lines().next().unwrap_or_default());
            attempt.about("banner").is(Status::Bad, format!("its greeting lacks the text of expect_banner: {said}"))
        });
        Ok(findings)
    }
}

/// What the server says, until that holds `expected` or it has finished.
async fn banner(stream: Box<dyn Stream>, expected: &str) -> Result<String, Unmeasured> {
    let (mut stream, mut bytes) = (stream.take(MAX_BANNER_BYTES), Vec::new());
    while !String::from_utf8_lossy(&bytes).contains(expected) {
        let patience = if bytes.is_empty() { Duration::MAX } else { END_OF_BANNER };
        match tokio::time::timeout(patience, stream.read_buf(&mut bytes)).await {
            Ok(Ok(1..)) => {}
            _ if bytes.is_empty() => {
                return Err(Unmeasured("it took a connection, and closed it without a greeting".into()));
            }
            _ => break,
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
