//! The settings of the link through a NATS broker.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use fleetmind_actors::nats::{Broker, ServerUrl};

use super::fleet::switch;
use crate::config::read_limited;
use crate::text::redact;

#[derive(Args, Clone, Debug)]
#[allow(clippy::duplicated_attributes)] // Each `mut_arg` is for another flag.
#[command(
    next_help_heading = "Fleet on NATS",
    mut_arg("gateway", switch),
    mut_arg("nats_allow_cleartext_password", switch)
)]
pub struct NatsSettings {
    /// Each server of a NATS broker to link up through, in place of a mesh; implies --fleet, and may repeat
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = parse_server)]
    nats_url: Vec<ServerUrl>,
    /// A NATS credentials file, or a user's NKey seed
    #[arg(long, value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// PEM authorities to verify the broker against [default: the system's]
    #[arg(long, value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A PEM certificate chain to present to the broker
    #[arg(long, value_name = "FILE")]
    nats_cert: Option<PathBuf>,
    /// The PEM key of --nats-cert
    #[arg(long, value_name = "FILE")]
    nats_key: Option<PathBuf>,
    /// Send the password of a nats:// URL to another machine even without TLS, as over a VPN
    #[arg(long)]
    nats_allow_cleartext_password: bool,
    /// On NATS, always keep the roster, so that a node that died unwatched is still named
    #[arg(long)]
    pub gateway: bool,
}

/// Also registers the URL's password for redaction, since a parsed URL no longer shows it.
fn parse_server(text: &str) -> Result<ServerUrl, &'static str> {
    text.parse().inspect(|_| redact::add_secrets_in("url", text))
}

impl NatsSettings {
    pub fn is_on(&self) -> bool {
        !self.nats_url.is_empty()
    }

    /// The broker to connect to, if any. Its files are read now, so that a wrong path stops the start instead of
    /// failing every connection.
    pub fn broker(&self) -> Result<Option<Broker>> {
        if !self.is_on() {
            return Ok(None);
        }
        let identity = match (&self.nats_cert, &self.nats_key) {
            (Some(certificate), Some(key)) => Some((certificate.clone(), key.clone())),
            (None, None) => None,
            _ => bail!("--nats-cert and --nats-key go together"),
        };
        for file in [&self.nats_ca, &self.nats_cert, &self.nats_key].into_iter().flatten() {
            if !read_limited(file).map_err(anyhow::Error::msg)?.contains("-----BEGIN ") {
                bail!("{} holds nothing in PEM", file.display());
            }
        }
        let broker = Broker::at(self.nats_url.clone()).map_err(|why| anyhow!("--nats-url: {why}"))?;
        let broker = if self.nats_allow_cleartext_password { broker } else { broker.require_tls_for_login() };
        let broker = broker.with_tls(self.nats_ca.clone(), identity);
        let Some(file) = &self.nats_creds else { return Ok(Some(broker)) };
        let text = read_limited(file).map_err(anyhow::Error::msg)?;
        // The file's JWT and seed are secrets. The public key that may follow the seed is not.
        let is_secret = |word: &&str| word.starts_with("eyJ") || word.starts_with("SU");
        text.split_whitespace().filter(is_secret).for_each(redact::add_secret);
        broker.with_credentials(&text).map(Some).with_context(|| format!("cannot use {}", file.display()))
    }
}
