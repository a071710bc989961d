//! `fleetmind token`.

use anyhow::Result;
use clap::Args;
use url::{Url, form_urlencoded};

use super::remote::{self, Encryption};
use super::{certificate, output};
use crate::config::settings::{Listen, Settings};
use crate::platform::token;

#[derive(Args)]
pub struct Arguments {
    /// The one for clients, which may call tools but not join the fleet
    #[arg(long)]
    client: bool,
    /// A link that signs in to the console, at URL if a browser reaches the daemon there [default: from --bind and --port]
    #[arg(long, value_parser = remote::parse_url)]
    url: Option<Option<Url>>,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    listen: Listen,
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<()> {
    match &arguments.url {
        Some(url) => print_sign_in_link(settings, url.clone(), &arguments.encryption),
        None if arguments.client => output::print(token::for_clients(settings)?.expose()),
        None => output::print(token::to_show(settings)?.expose()),
    }
}

/// The token goes in the fragment, which a browser sends to no server.
fn print_sign_in_link(settings: &Settings, daemon: Option<Url>, encryption: &Encryption) -> Result<()> {
    let token = remote::client_token(settings, daemon.as_ref())?;
    let mut link = daemon.map_or_else(|| remote::own_url(settings), Ok)?.join("ui/")?;
    if remote::is_in_clear(&link) && !encryption.allow_plain_http {
        link = remote::in_tls(&link);
    }
    link.set_fragment(Some(
        &form_urlencoded::Serializer::new(String::new()).append_pair("token", token.expose()).finish(),
    ));
    let name = format!("FleetMind {}", link.host_str().unwrap_or_default());
    let trust = format!(
        "and compare the fingerprint that this shows with the one behind the browser's warning, before you go on.\n\
         Or have the browser trust it; for Chrome and Chromium on Linux:\n  \
         db=~/.pki/nssdb; [ -d $db ] || db=~/.local/share/pki/nssdb; mkdir -p $db\n  \
         certutil -d sql:$db -A -t P,, -n {} -i fleetmind.pem",
        shlex::try_quote(&name)?
    );
    certificate::advise(settings, &link, &trust)?;
    output::print(link.as_str())
}
