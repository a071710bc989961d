//! What a daemon needs of its settings as a whole, beyond each being right by itself.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use fleetmind_actors::mesh::crypto_provider;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Settings;
use crate::config::read_limited;

impl Settings {
    /// Fails if a daemon could not start with these settings. It reads the files that they name.
    pub fn check_for_daemon(&self) -> Result<()> {
        self.check_fleet()?;
        self.client_tls()?;
        self.fleet.nats.broker()?;
        Ok(())
    }

    pub fn check_fleet(&self) -> Result<()> {
        let Self { listen, fleet, .. } = self;
        if fleet.nats.is_on() {
            ensure!(fleet.join_url.is_empty(), "a node is on one link: give it --nats-url or --join-url, not both");
        } else if fleet.is_on() && listen.bind.is_unspecified() && fleet.advertise_url.is_none() {
            bail!("--bind {} is no address that a peer can dial; give this node's with --advertise-url", listen.bind);
        }
        ensure!(fleet.eviction >= 2 * fleet.heartbeat, "--eviction-seconds must be at least twice --heartbeat-seconds");
        Ok(())
    }

    /// Whether a stranger could try guesses at the node's token: on a port that other machines reach, or against what a
    /// broker passes on.
    pub fn is_token_exposed(&self) -> bool {
        is_exposed(self.listen.bind) || self.fleet.nats.is_on()
    }

    pub fn client_tls(&self) -> Result<Option<Arc<ServerConfig>>> {
        ensure!(
            !(self.tls.require_tls && self.tls.allow_plain_http),
            "--require-tls and --allow-plain-http contradict each other"
        );
        match (&self.tls.tls_cert, &self.tls.tls_key) {
            (Some(certificate), Some(key)) => tls_from_pem(certificate, key).map(Some),
            (None, None) => Ok(None),
            _ => bail!("--tls-cert and --tls-key go together"),
        }
    }
}

fn tls_from_pem(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let read = |path| read_limited(path).map_err(anyhow::Error::msg);
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes()).collect();
    let chain = chain.with_context(|| format!("cannot read the certificate {}", certificate.display()))?;
    ensure!(!chain.is_empty(), "{} holds no PEM certificate", certificate.display());
    let key = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .with_context(|| format!("cannot read the key {}", key.display()))?;
    let builder = ServerConfig::builder_with_provider(crypto_provider());
    let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.context("the TLS key does not fit the certificate")?))
}

/// Whether the address is one that other machines can reach.
pub fn is_exposed(address: IpAddr) -> bool {
    !address.to_canonical().is_loopback()
}
