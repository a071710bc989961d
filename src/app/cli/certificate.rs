//! `fleetmind certificate`. The certificate goes to stdout, and how to trust it to stderr.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ring::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use super::output;
use super::remote::{self, Daemon, Proof};
use crate::app::runtime;
use crate::config::settings::{Listen, Settings};
use crate::server::http::is_certificate_for;
use crate::text::printable;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Arguments {
    /// The daemon's URL as its clients reach it [default: from --bind and --port]
    #[arg(long, value_parser = remote::parse_url)]
    url: Option<Url>,
    #[command(flatten)]
    listen: Listen,
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<()> {
    let url = arguments.url.clone().map_or_else(|| remote::own_url(settings), Ok)?;
    let found = remote::find_token(settings)?;
    // The client will trust this certificate, so the node must prove that it knows the token, even on loopback.
    let fetch = async { Daemon::new(url.clone(), Proof::Token, found).await?.get("certificate", TIMEOUT).await };
    let pem = String::from_utf8(runtime::block_on(fetch)??)?;
    let certificate =
        CertificateDer::from_pem_slice(pem.as_bytes()).with_context(|| format!("{url} sent no certificate"))?;
    let host = url.host_str().unwrap_or_default();
    ensure!(
        is_certificate_for(host, &certificate),
        "the node's certificate is not for {host}, so clients would refuse it; start the node with --allow-host {host}"
    );
    let pairs = digest(&SHA256, &certificate).as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    output::tell(&format!("Its SHA-256 fingerprint is {pairs}"));
    pem.lines().try_for_each(|line| output::print(&printable::text(line)))
}

/// Tells the user how to save the node's own certificate as `fleetmind.pem` and have a client trust it. A node that was
/// given a certificate needs none of this.
pub fn advise(settings: &Settings, url: &Url, how_to_trust: &str) -> Result<()> {
    if url.scheme() == "https" && settings.tls.tls_cert.is_none() {
        let origin = url.origin().ascii_serialization();
        let fetch = shlex::try_join(["fleetmind", "certificate", "--url", &origin])?;
        output::tell(&format!(
            "Unless a proxy or --tls-cert gives the node a certificate, it has made its own. Save that with\n  {fetch} > fleetmind.pem\n{how_to_trust}"
        ));
    }
    Ok(())
}
