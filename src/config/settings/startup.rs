//! What a daemon needs of its settings as a whole, beyond each being right by itself.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fleetmind_actors::mesh::crypto_provider;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Settings;
use crate::config::read_limited;

/// Why the settings cannot be used, and which keys are at fault, the likeliest first.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct BadSetting {
    pub keys: &'static [&'static str],
    why: String,
}

impl BadSetting {
    pub fn new(keys: &'static [&'static str], why: impl Display) -> Self {
        Self { keys, why: format!("{why:#}") }
    }
}

impl Settings {
    /// Fails if a daemon could not start with these settings. It reads the files that they name.
    pub fn check_for_daemon(&self) -> Result<()> {
        self.check_fleet()?;
        self.client_tls()?;
        self.fleet.nats.broker()?;
        Ok(())
    }

    pub fn check_fleet(&self) -> Result<(), BadSetting> {
        let Self { listen, fleet, .. } = self;
        if fleet.nats.is_on() && !fleet.join_url.is_empty() {
            let why = "a node is on one link: give it --nats-url or --join-url, not both";
            return Err(BadSetting::new(&["join_url", "nats_url"], why));
        }
        if fleet.is_on() && !fleet.nats.is_on() && listen.bind.is_unspecified() && fleet.advertise_url.is_none() {
            let why = format!(
                "--bind {} is no address that a peer can dial; give this node's with --advertise-url",
                listen.bind
            );
            return Err(BadSetting::new(&["bind", "fleet", "join_url"], why));
        }
        if fleet.eviction < 2 * fleet.heartbeat {
            let why = "--eviction-seconds must be at least twice --heartbeat-seconds";
            return Err(BadSetting::new(&["eviction_seconds", "heartbeat_seconds"], why));
        }
        Ok(())
    }

    /// Whether a stranger could try guesses at the node's token: on a port that other machines reach, or against what a
    /// broker passes on.
    pub fn is_token_exposed(&self) -> bool {
        is_exposed(self.listen.bind) || self.fleet.nats.is_on()
    }

    pub fn check_plain_http(&self) -> Result<(), BadSetting> {
        if self.tls.require_tls && self.tls.allow_plain_http {
            let why = "--require-tls and --allow-plain-http contradict each other";
            return Err(BadSetting::new(&["allow_plain_http", "require_tls"], why));
        }
        Ok(())
    }

    pub fn client_tls(&self) -> Result<Option<Arc<ServerConfig>>, BadSetting> {
        self.check_plain_http()?;
        let (certificate, key) = match (&self.tls.tls_cert, &self.tls.tls_key) {
            (Some(certificate), Some(key)) => (certificate, key),
            (None, None) => return Ok(None),
            _ => return Err(BadSetting::new(&["tls_key", "tls_cert"], "--tls-cert and --tls-key go together")),
        };
        let chain = read_chain(certificate).map_err(|why| BadSetting::new(&["tls_cert"], why))?;
        let key = read_key(key).map_err(|why| BadSetting::new(&["tls_key"], why))?;
        server_config(chain, key).map(Some).map_err(|why| BadSetting::new(&["tls_key", "tls_cert"], why))
    }
}

pub(super) fn read_chain(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read_limited(file).map_err(anyhow::Error::msg)?;
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let chain = chain.with_context(|| format!("cannot read the certificate {}", file.display()))?;
    ensure!(!chain.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(chain)
}

pub(super) fn read_key(file: &Path) -> Result<PrivateKeyDer<'static>> {
    let text = read_limited(file).map_err(anyhow::Error::msg)?;
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .with_context(|| format!("{} holds no usable PEM key", file.display()))
}

pub(super) fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(crypto_provider());
    let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.context("the TLS key does not fit the certificate")?))
}

/// Whether the address is one that other machines can reach.
pub fn is_exposed(address: IpAddr) -> bool {
    !address.to_canonical().is_loopback()
}
