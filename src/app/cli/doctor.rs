//! `fleetmind doctor`. It confines itself as a server does and runs every tool, so it reports what a client would meet.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use clap::Args;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::output::{self, Format};
use crate::answer::{Gap, Outcome};
use crate::app::runtime::{Logging, Startup};
use crate::config::settings::Settings;
use crate::platform::confine::{Account, Status};
use crate::platform::snap::Snap;
use crate::platform::snap_token::SnapTokens;
use crate::platform::token;
use crate::server::toolbox::Toolbox;
use crate::text::printable;
use crate::tools::Tool;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, short, default_value = "table")]
    output: Format,
}

#[derive(Serialize)]
struct ToolReport {
    /// What the tool's main source is read from.
    source: &'static str,
    /// The names of all the tool's sources, as in docs/sources.md.
    sources: Vec<&'static str>,
    tool: &'static str,
    /// `readable`, `partly readable` or `not readable`.
    status: &'static str,
    unavailable: Vec<Gap>,
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    let token = token_status(settings).unwrap_or_else(|error| format!("{error:#}"));
    let token = token + &in_snap_config()?;
    let running = Status::of_others();
    let startup = Startup::confined(settings, &Account::of_server(settings)?)?;
    let confinement = Status::own();
    let sources = startup.run(Logging::Off, async |builder| {
        let toolbox = builder.start_alone()?;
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
    for ToolReport { source, tool, status, unavailable, .. } in &sources {
        lines.push(format!("{status:<15}  {tool:<23}  {source}"));
        for Gap { what, why, fix, .. } in unavailable {
            lines.extend([format!("{:17}- {what}: {why}", ""), format!("{:19}fix: {fix}", "")]);
        }
    }
    output::print(&lines.iter().map(|line| printable::text(line)).collect::<Vec<_>>().join("\n"))
}

async fn examine(toolbox: &Toolbox, tool: &'static dyn Tool) -> ToolReport {
    let Outcome { head, table, gaps } =
        toolbox.run(tool, tool.thorough_arguments(), None).await.unwrap_or_else(|failure| {
            let gap = Gap::new(failure.gap_kind(), "everything", failure.to_string(), "see the other sources");
            Outcome { gaps: vec![gap], ..Outcome::default() }
        });
    let unavailable: Vec<Gap> = gaps.into_iter().filter(|gap| !gap.is_for_size).collect();
    let rows_in_head = ["rows", "patterns"].into_iter().find_map(|list| head.get(list)?.as_array());
    let has_data = match table.as_ref().filter(|_| tool.is_table()).map(|table| &table.rows).or(rows_in_head) {
        Some(rows) => !rows.is_empty(),
        None => head.values().any(|value| *value != json!({})),
    };
    let status = match (unavailable.is_empty(), has_data) {
        (true, _) => "readable",
        (false, true) => "partly readable",
        (false, false) => "not readable",
    };
    let sources = tool.sources().into_iter().map(|source| source.name).collect();
    ToolReport { source: tool.about().source.reads, sources, tool: tool.about().name, status, unavailable }
}

fn token_status(settings: &Settings) -> Result<String> {
    let path = token::path(settings)?;
    let Some(found) = token::find(settings)? else {
        return Ok(format!("none yet; `fleetmind serve` makes one in {}", path.display()));
    };
    let others_may_read = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0);
    let warning =
        if others_may_read { format!("; others may read it: chmod 600 {}", path.display()) } else { String::new() };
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
