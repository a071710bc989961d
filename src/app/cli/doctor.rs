//! `fleetmind doctor`. It confines itself as a server does and runs every tool, so it reports what a client would meet.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use clap::Args;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};

use super::output::{self, Format};
use crate::answer::Unavailable;
use crate::app::runtime::{Logging, Ready};
use crate::config::settings::Settings;
use crate::platform::confine::{Account, Status};
use crate::platform::snap::Snap;
use crate::platform::snap_token::SnapTokens;
use crate::platform::token;
use crate::server::audit::Caller;
use crate::server::toolbox::Toolbox;
use crate::text::printable;
use crate::tools::Tool;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, short, default_value = "table")]
    output: Format,
}

#[derive(Serialize)]
struct Source {
    source: &'static str,
    tool: &'static str,
    /// `readable`, `partly readable` or `not readable`.
    status: &'static str,
    unavailable: Vec<Unavailable>,
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    let token = token_status(settings).unwrap_or_else(|error| format!("{error:#}"));
    let token = token + &in_snap_config()?;
    let running = Status::of_others();
    let ready = Ready::confined(settings, &Account::of_server(settings)?)?;
    let confinement = Status::own();
    let sources = ready.run(Logging::Off, async |tools| {
        let toolbox = tools.start_alone()?;
        Ok(join_all(toolbox.registry().iter().map(|tool| examine(&toolbox, tool.as_ref()))).await)
    })?;
    let config = settings.config_file.path().map(|path| path.display().to_string());
    if arguments.output == Format::Json {
        return output::print_json(&json!({
            "uid": uid, "config": config, "token": token, "confinement": confinement, "running": running,
            "sources": sources,
        }));
    }
    let mut lines = vec![
        format!("User:         uid {uid}"),
        format!("Config:       {}", config.as_deref().unwrap_or("none")),
        format!("Token:        {token}"),
        format!("Confinement:  {}", confinement.map_or("unknown: /proc cannot be read".into(), |own| own.to_string())),
    ];
    lines.extend(running.iter().map(|other| format!("Running:      pid {}: {other}", other.pid())));
    lines.push(String::new());
    for Source { source, tool, status, unavailable } in &sources {
        lines.push(format!("{status:<15}  {tool:<23}  {source}"));
        for Unavailable { what, why, fix, .. } in unavailable {
            lines.extend([format!("{:17}- {what}: {why}", ""), format!("{:19}fix: {fix}", "")]);
        }
    }
    output::print(&lines.iter().map(|line| printable::text(line)).collect::<Vec<_>>().join("\n"))
}

async fn examine(toolbox: &Toolbox, tool: &dyn Tool) -> Source {
    let about = tool.about();
    let (result, mut unavailable) =
        match toolbox.call(&Caller::local("cli"), about.name, tool.thorough_arguments(), None).await {
            Ok(result) => {
                let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
                let notes: Vec<Unavailable> = serde_json::from_value(result["unavailable"].clone()).unwrap_or_default();
                (result, notes)
            }
            Err(failure) => {
                (Value::Null, vec![Unavailable::new("everything", failure.to_string(), "see the other sources")])
            }
        };
    unavailable.retain(|note| !note.is_for_size());
    let has_content = |(name, value): (&String, &Value)| name != "unavailable" && *value != json!({});
    let has_data = match result["rows"].as_array().or(result["patterns"].as_array()) {
        Some(rows) => !rows.is_empty(),
        None => result.as_object().is_some_and(|fields| fields.iter().any(has_content)),
    };
    let status = match (unavailable.is_empty(), has_data) {
        (true, _) => "readable",
        (false, true) => "partly readable",
        (false, false) => "not readable",
    };
    Source { source: about.reads, tool: about.name, status, unavailable }
}

fn token_status(settings: &Settings) -> Result<String> {
    let path = token::path(settings)?;
    let Some(found) = token::find(settings)? else {
        return Ok(format!("none yet; `fleetmind serve` makes one in {}", path.display()));
    };
    let is_exposed = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0);
    let warning =
        if is_exposed { format!("; others may read it: chmod 600 {}", path.display()) } else { String::new() };
    Ok(format!("in {}{warning}", found.place))
}

fn in_snap_config() -> Result<String> {
    let Some(snap @ Snap { name, .. }) = Snap::current() else { return Ok(String::new()) };
    Ok(if SnapTokens::read(snap)?.is_published() {
        format!("; also in the snap's config, which any local user can read (sudo snap set {name} publish-token=false)")
    } else {
        format!("; not in the snap's config, which any local user can read: `sudo snap run {name} token` prints it")
    })
}
