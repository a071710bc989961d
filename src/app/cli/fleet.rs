//! `fleetmind fleet`: giving standing orders through a daemon.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use jiff::{Span, SpanRelativeTo, Timestamp, Unit};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::local_daemon::LocalDaemon;
use super::output::TextOrJson;
use super::remote::{self, Daemon, Encryption, Proof};
use super::render;
use crate::app::runtime;
use crate::config::settings::Settings;
use crate::fleet::orders::{
    NewSilence, RetireRequest, RetiredNodes, SilenceList, SilenceRequest, SilenceSummary, UnsilenceRequest,
};
use crate::text::printable;

/// The daemon may have to derive its keys, gather a roster, write to a slow disk and tell the others.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Subcommand)]
pub enum Command {
    /// Keep findings of some nodes, or their absence, out of worst and of alerts for a time
    Silence {
        /// Names, globs, label conditions or exclusions, such as 'web-*' or role=db
        #[arg(required = true, value_name = "SELECTOR", value_delimiter = ',')]
        nodes: Vec<String>,
        /// Only this module's findings; `node` is the nodes' absence [default: all, and their absence]
        #[arg(long)]
        check: Option<String>,
        /// Only the findings whose target fits this
        #[arg(long, value_name = "GLOB")]
        target: Option<String>,
        /// How long, such as 30m, 2h or 7d
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
        for_seconds: f64,
        /// Why, for whoever sees the silence
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        common: Common,
    },
    /// List the silences that are in force
    Silences {
        #[command(flatten)]
        common: Common,
    },
    /// Lift a silence before its end
    Unsilence {
        /// See `fleetmind fleet silences`
        id: String,
        #[command(flatten)]
        common: Common,
    },
    /// Take nodes that are lost or have left out of the fleet
    Retire {
        /// Names, ids or any other selectors, none of which may fit a living node
        #[arg(required = true, value_name = "NODE", value_delimiter = ',')]
        nodes: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct Common {
    /// Ask the daemon there, with FLEETMIND_TOKEN or the stored token [default: FLEETMIND_URL, or this host's daemon]
    #[arg(long, value_parser = remote::parse_url)]
    url: Option<Url>,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    output: TextOrJson,
}

fn parse_duration(text: &str) -> Result<f64, &'static str> {
    // `1M` is a month to some programs and a minute to others, so it is not guessed at.
    let span = Some(text.trim()).filter(|text| !text.ends_with('M') || text.starts_with('P'));
    let span = span.and_then(|text| text.to_lowercase().parse::<Span>().ok());
    let seconds = span.and_then(|span| span.total((Unit::Second, SpanRelativeTo::days_are_24_hours())).ok());
    seconds.ok_or("write a duration with its unit, such as 30m, 2h or 7d")
}

impl Common {
    async fn daemon(&self, settings: &Settings) -> Result<Daemon> {
        let from_environment = || std::env::var("FLEETMIND_URL").ok().filter(|url| !url.trim().is_empty());
        let url = match (&self.url, from_environment()) {
            (Some(url), _) => url.clone(),
            (None, Some(url)) => remote::parse_url(url.trim()).map_err(anyhow::Error::msg).context("FLEETMIND_URL")?,
            (None, None) => return LocalDaemon::new(settings).find_any().await,
        };
        let proof = Proof::for_url(&url, self.encryption.allow_plain_http);
        Daemon::new(url, proof, remote::find_token(settings)?).await
    }

    /// Posts the request, or gets the route if there is none, and prints the reply.
    fn ask<T: DeserializeOwned>(
        &self,
        settings: &Settings,
        route: &str,
        request: Option<Value>,
        describe: impl FnOnce(T) -> String,
    ) -> Result<()> {
        let reply = runtime::block_on(async {
            let daemon = self.daemon(settings).await?;
            match &request {
                Some(request) => daemon.post(route, request, TIMEOUT).await,
                None => daemon.get(route, TIMEOUT).await,
            }
        })??;
        let reply: Value = serde_json::from_slice(&reply).context("the daemon's reply is malformed")?;
        let read = serde_json::from_value(reply.clone()).context("the daemon's reply is malformed")?;
        self.output.print(&reply, || describe(read))
    }
}

pub fn run(settings: &Settings, command: Command) -> Result<()> {
    match command {
        Command::Silence { nodes, check, target, for_seconds, reason, common } => {
            let request = SilenceRequest { nodes, check, target, for_seconds, reason };
            common.ask(settings, "fleet/silence", Some(json!(request)), describe_new)
        }
        Command::Silences { common } => common.ask(settings, "fleet/silences", None, describe_all),
        Command::Unsilence { id, common } => {
            let describe = |lifted: SilenceSummary| format!("Lifted silence {}", printable::text(&lifted.id));
            common.ask(settings, "fleet/unsilence", Some(json!(UnsilenceRequest { id })), describe)
        }
        Command::Retire { nodes, common } => {
            common.ask(settings, "fleet/retire", Some(json!(RetireRequest { nodes })), describe_retired)
        }
    }
}

fn time(moment: Timestamp) -> String {
    moment.strftime("%F %T UTC").to_string()
}

fn describe_new(NewSilence { summary, covers, covers_count }: NewSilence) -> String {
    let more = covers_count.saturating_sub(covers.len());
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    let (id, until) = (summary.id, time(summary.expires_at));
    printable::text(&format!("Silence {id} covers {}{more} until {until}", covers.join(", "))).into_owned()
}

fn describe_all(SilenceList { silences }: SilenceList) -> String {
    if silences.is_empty() {
        return "No silence is in force".to_owned();
    }
    let row = |SilenceSummary { id, silence, expires_at, .. }| {
        let [check, target] = [silence.check, silence.target].map(|only| only.unwrap_or("*".to_owned()));
        vec![id, silence.nodes.join(","), check, target, time(expires_at), silence.reason]
    };
    render::grid(&["id", "nodes", "check", "target", "until", "reason"], silences.into_iter().map(row).collect(), &[])
}

fn describe_retired(RetiredNodes { retired }: RetiredNodes) -> String {
    let lines = retired.iter().map(|node| format!("Retired {} ({})", node.node, node.node_id));
    Vec::from_iter(lines.map(|line| printable::text(&line).into_owned())).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_that_has_one_meaning() {
        let read = ["30m", "1h30m", "2 Hours", "7d", "1w", "PT5M"].map(|text| parse_duration(text).unwrap());
        assert_eq!(read, [1800.0, 5400.0, 7200.0, 604_800.0, 604_800.0, 300.0]);
        assert!(["30", "1M", "1mo", "soon", ""].iter().all(|text| parse_duration(text).is_err()));
    }
}
