//! `fleetmind call`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Map, Value};
use url::Url;

use super::local_daemon::{self, LocalDaemon};
use super::output::{self, Format};
use super::remote::{self, Daemon, Encryption, Proof};
use super::render;
use crate::app::runtime::{self, Logging};
use crate::config::settings::{Calls, Settings};
use crate::server::audit::Caller;
use crate::tools;

const NODES_ARE_MISSING: u8 = 3;

#[derive(Args)]
pub struct Arguments {
    /// See `fleetmind tools`
    tool: String,
    /// The arguments, such as '{"sort": "-rss_bytes", "limit": 5}'
    #[arg(default_value = "{}", hide_default_value = true)]
    json: String,
    /// Ask the daemon there, with FLEETMIND_TOKEN or the stored token, instead of reading this host directly
    #[arg(long, value_parser = remote::parse_url)]
    url: Option<Url>,
    #[command(flatten)]
    encryption: Encryption,
    /// [default: table at a terminal, else json]
    #[arg(long, short)]
    output: Option<Format>,
    #[command(flatten)]
    calls: Calls,
}

impl Arguments {
    pub fn validates(&self) -> bool {
        tools::find(tools::registry(), &self.tool).is_ok_and(|tool| tool.about().name == "check_validate")
    }
}

pub fn run(settings: &Settings, call: &Arguments) -> Result<ExitCode> {
    let arguments: Map<String, Value> = serde_json::from_str(&call.json)
        .context(r#"the arguments must be one JSON object in quotes, such as '{"limit": 5}'"#)?;
    let timeout = settings.calls.call_timeout;
    let needs_the_fleet = local_daemon::needs_the_fleet(&call.tool, arguments.get("node").unwrap_or(&Value::Null));
    let result: Value = match &call.url {
        Some(url) => {
            let proof = Proof::for_url(url, call.encryption.allow_plain_http);
            let found = remote::find_token(settings)?;
            runtime::block_on(async {
                Daemon::new(url.clone(), proof, found).await?.call(&call.tool, arguments, timeout).await
            })??
        }
        None => runtime::run(settings, Logging::Off, async |builder| {
            let toolbox = builder.start_alone()?;
            if needs_the_fleet && let Some(daemon) = LocalDaemon::new(settings).find(toolbox.fleet()).await {
                return daemon.call(&call.tool, arguments, timeout).await;
            }
            Ok(serde_json::from_str(toolbox.call(&Caller::local("cli"), &call.tool, arguments, None).await?.get())?)
        })?,
    };
    match call.output.unwrap_or_else(Format::for_stdout) {
        Format::Json => output::print_json(&result)?,
        Format::Table => output::print(&render::result(&result))?,
    }
    Ok(if needs_the_fleet && lacks_nodes(&result) { NODES_ARE_MISSING.into() } else { ExitCode::SUCCESS })
}

/// Whether some nodes did not answer, or could not even be asked.
fn lacks_nodes(result: &Value) -> bool {
    result["answered"].as_u64() < result["asked"].as_u64() || result["cut_off"] == true
}
