//! The settings of the link through a NATS broker.

use std::path::{Path, PathBuf};

use clap::Args;
use fleetmind_actors::nats::{Broker, Credentials, ServerUrl};

use super::fleet::switch;
use super::startup::{BadSetting, read_chain, read_key, server_config};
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
    pub fn broker(&self) -> Result<Option<Broker>, BadSetting> {
        if !self.is_on() {
            return Ok(None);
        }
        let identity = match (&self.nats_cert, &self.nats_key) {
            (Some(certificate), Some(key)) => Some((certificate.clone(), key.clone())),
            (None, None) => None,
            _ => return Err(BadSetting::new(&["nats_key", "nats_cert"], "--nats-cert and --nats-key go together")),
        };
        if let Some(file) = &self.nats_ca {
            read_chain(file).map_err(|why| BadSetting::new(&["nats_ca"], why))?;
        }
        if let Some((certificate, key)) = &identity {
            let chain = read_chain(certificate).map_err(|why| BadSetting::new(&["nats_cert"], why))?;
            let key = read_key(key).map_err(|why| BadSetting::new(&["nats_key"], why))?;
            // Only the check that the two fit each other is wanted here.
            server_config(chain, key).map_err(|why| BadSetting::new(&["nats_key", "nats_cert"], why))?;
        }
        let broker = Broker::at(self.nats_url.clone())
            .map_err(|why| BadSetting::new(&["nats_url"], format!("--nats-url: {why}")))?;
        let broker = if self.nats_allow_cleartext_password { broker } else { broker.require_tls_for_login() };
        let broker = broker.with_tls(self.nats_ca.clone(), identity);
        let Some(file) = self.nats_creds.clone() else { return Ok(Some(broker)) };
        let broker = broker.with_credentials(move || read_credentials(&file));
        broker.map(Some).map_err(|why| BadSetting::new(&["nats_creds"], why))
    }

    /// The files that are read again for each connection, by key.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let keys = [
            ("nats_creds", &self.nats_creds),
            ("nats_ca", &self.nats_ca),
            ("nats_cert", &self.nats_cert),
            ("nats_key", &self.nats_key),
        ];
        keys.into_iter().filter(|_| self.is_on()).filter_map(|(key, file)| Some((key, file.as_deref()?)))
    }
}

fn read_credentials(file: &Path) -> Result<Credentials, String> {
    let credentials =
        Credentials::parse(&read_limited(file)?).map_err(|why| format!("cannot use {}: {why}", file.display()))?;
    credentials.secrets().for_each(redact::add_secret);
    Ok(credentials)
}
