//! The settings of fleet mode and of TLS.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args};
use fleetmind_actors::fleet::{Timing, parse_node_name, parse_url};

use super::nats::NatsSettings;

#[derive(Args, Clone, Debug)]
#[allow(clippy::duplicated_attributes)] // Each `mut_arg` is for another flag.
#[command(next_help_heading = "Fleet", mut_arg("fleet", switch), mut_arg("ephemeral", switch))]
pub struct FleetSettings {
    /// Link up with other nodes that have the same token
    #[arg(long)]
    fleet: bool,
    /// Any node of the fleet to join; implies --fleet, and may repeat
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = parse_join_url)]
    pub join_url: Vec<String>,
    /// Where other nodes reach this one [default: from --bind and --port]
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub advertise_url: Option<String>,
    /// What this node is called in the fleet [default: the hostname]
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    pub node_name: Option<String>,
    /// For choosing nodes in fleet_query; may repeat
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    pub label: Vec<(String, String)>,
    /// This node is not meant to stay, so the fleet forgets it once it has gone
    #[arg(long)]
    pub ephemeral: bool,
    /// Time between heartbeats
    #[arg(long = "heartbeat-seconds", value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    pub heartbeat: Duration,
    /// Silence after which a node is lost
    #[arg(long = "eviction-seconds", value_name = "SECONDS", default_value = "30", value_parser = parse_seconds)]
    pub eviction: Duration,
    /// How long a node that left or was lost is still named under missing; it then stays a finding until retired
    #[arg(long = "roster-retention-seconds", value_name = "SECONDS", default_value = "86400", value_parser = parse_seconds)]
    retention: Duration,
    #[command(flatten)]
    pub nats: NatsSettings,
}

#[derive(Args, Clone, Debug)]
#[allow(clippy::duplicated_attributes)] // Each `mut_arg` is for another flag.
#[command(next_help_heading = "TLS for clients", mut_arg("require_tls", switch), mut_arg("allow_plain_http", switch))]
pub struct TlsSettings {
    /// A PEM certificate chain, for clients, on the same port [default: off loopback, one that the node makes]
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// Refuse plain HTTP from this machine too, but for /healthz
    #[arg(long)]
    pub require_tls: bool,
    /// Allow plain HTTP between machines: for a proxy that ends TLS, a VPN or a container's mapped port
    #[arg(long)]
    pub allow_plain_http: bool,
}

/// A flag that also takes `=false`, since the environment and the config file must be able to say either.
pub(super) fn switch(flag: Arg) -> Arg {
    let flag = flag.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
    flag.default_value("false")
        .default_missing_value("true")
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true)
        .hide_default_value(true)
}

pub(super) fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let is_key =
        |key: &str| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte));
    match text.split_once('=') {
        Some((key, value)) if is_key(key.trim()) && text.len() <= 200 => {
            Ok((key.trim().to_owned(), value.trim().to_owned()))
        }
        _ => Err("write KEY=VALUE, such as role=db, in at most 200 bytes"),
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=1e8).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds, from 0.05 up")
}

/// An empty URL is accepted and later dropped, since `--join-url "$URL"` gives one when the variable is unset.
fn parse_join_url(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { parse_url(text) }
}

impl FleetSettings {
    pub fn is_on(&self) -> bool {
        self.fleet || !self.join_url.is_empty() || self.nats.is_on()
    }

    pub fn timing(&self) -> Timing {
        Timing { heartbeat: self.heartbeat, eviction: self.eviction, retention: self.retention }
    }
}
