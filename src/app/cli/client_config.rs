//! `fleetmind client-config`. The configuration goes to stdout, and where to put it to stderr.

use std::path::{self, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use url::Url;

use super::remote::{self, Encryption};
use super::{certificate, output};
use crate::config::settings::{Listen, Settings};
use crate::platform::snap::Snap;
use crate::platform::token;

#[derive(Args)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    client: Client,
    /// Have the client start this binary itself, with no daemon and no token
    #[arg(long, conflicts_with = "url")]
    stdio: bool,
    /// The daemon's URL as the client reaches it [default: from --bind and --port]
    #[arg(long, value_parser = remote::parse_url)]
    url: Option<Url>,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    listen: Listen,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Client {
    #[value(alias = "claude")]
    ClaudeCode,
    ClaudeDesktop,
    #[value(alias = "vs-code")]
    Vscode,
    Cursor,
    Codex,
    #[value(alias = "gemini")]
    GeminiCli,
}

impl Client {
    /// Where the entry goes. This is the user's own file and not a project's, since the entry may hold the token.
    fn file(self) -> &'static str {
        match self {
            Self::ClaudeCode => "~/.claude.json (or a project's .mcp.json, kept out of version control)",
            Self::ClaudeDesktop => "claude_desktop_config.json",
            Self::Vscode => "the mcp.json that the command \"MCP: Open User Configuration\" opens",
            Self::Cursor => "~/.cursor/mcp.json",
            Self::Codex => "~/.codex/config.toml",
            Self::GeminiCli => "~/.gemini/settings.json",
        }
    }

    fn how_to_trust(self) -> &'static str {
        match self {
            Self::Codex => "and start the client with\n  export CODEX_CA_CERTIFICATE=$PWD/fleetmind.pem",
            Self::ClaudeDesktop => "and add NODE_EXTRA_CA_CERTS, with that file's full path, to the entry's env",
            _ => "and start the client with\n  export NODE_EXTRA_CA_CERTS=$PWD/fleetmind.pem",
        }
    }
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<()> {
    let client = arguments.client;
    // Claude Desktop's file takes no URL, so a local host is best served over stdio.
    let entry = if arguments.stdio || (client == Client::ClaudeDesktop && arguments.url.is_none()) {
        command_entry(client, path_flags(settings)?)?
    } else {
        daemon_entry(settings, arguments)?
    };
    output::tell(&format!("Add this to {}:", client.file()));
    output::print(&match client {
        Client::Codex => toml_table(&entry),
        Client::Vscode => serde_json::to_string_pretty(&json!({"servers": {"fleetmind": entry}}))?,
        _ => serde_json::to_string_pretty(&json!({"mcpServers": {"fleetmind": entry}}))?,
    })
}

fn daemon_entry(settings: &Settings, arguments: &Arguments) -> Result<Value> {
    let client = arguments.client;
    let token = remote::client_token(settings, arguments.url.as_ref())?;
    let mut url = arguments.url.clone().map_or_else(|| remote::own_url(settings), Ok)?;
    if remote::is_in_clear(&url) && !arguments.encryption.allow_plain_http {
        // Claude Desktop runs on macOS and Windows, where this binary does not.
        if client != Client::ClaudeDesktop {
            output::tell(&format!(
                "The client starts FleetMind, which reaches the node in TLS. For a machine without FleetMind, pass --url {}",
                remote::in_tls(&url)
            ));
            let mut entry = command_entry(client, vec!["--url".to_owned(), url.into()])?;
            entry["env"] = json!({token::VARIABLE: token.expose()});
            return Ok(entry);
        }
        url = remote::in_tls(&url);
    }
    certificate::advise(settings, &url, client.how_to_trust())?;
    Ok(http_entry(client, url.as_str(), &format!("Bearer {}", token.expose())))
}

fn text(path: PathBuf) -> String {
    path.to_string_lossy().into_owned()
}

fn path_flags(settings: &Settings) -> Result<Vec<String>> {
    let mut args = Vec::new();
    for (flag, path) in
        [("--config", settings.config_file.path()), ("--host-root", settings.directories.host_root.as_deref())]
    {
        if let Some(path) = path {
            args.extend([flag.to_owned(), text(path::absolute(path)?)]);
        }
    }
    Ok(args)
}

/// The client starts `fleetmind mcp` with these flags.
fn command_entry(client: Client, flags: Vec<String>) -> Result<Value> {
    let args = [vec!["mcp".to_owned()], flags].concat();
    // The path is given in full, since a desktop application does not have the shell's PATH.
    let command = match Snap::current() {
        // In the snap, the binary's own path will not do: it would run outside the confinement, and is gone after a
        // refresh.
        Some(snap) => format!("/snap/bin/{}", snap.name),
        None => text(std::env::current_exe()?),
    };
    Ok(match client {
        Client::Vscode => json!({"type": "stdio", "command": command, "args": args}),
        _ => json!({"command": command, "args": args}),
    })
}

fn http_entry(client: Client, url: &str, bearer: &str) -> Value {
    let headers = json!({"Authorization": bearer});
    match client {
        Client::ClaudeCode | Client::Vscode | Client::GeminiCli => {
            json!({"type": "http", "url": url, "headers": headers})
        }
        Client::Cursor => json!({"url": url, "headers": headers}),
        Client::Codex => json!({"url": url, "http_headers": headers}),
        Client::ClaudeDesktop => {
            let mut args = vec!["-y", "mcp-remote", url, "--header", "Authorization:${AUTH}"];
            if url.starts_with("http:") {
                args.push("--allow-http");
            }
            json!({"command": "npx", "args": args, "env": {"AUTH": bearer}})
        }
    }
}

/// JSON's strings and lists of strings are also TOML's.
fn toml_table(entry: &Value) -> String {
    let pairs = |table: &Value| -> Vec<(String, Value)> { table.as_object().cloned().into_iter().flatten().collect() };
    let line = |(key, value): (String, Value)| match pairs(&value).first() {
        Some((name, text)) => format!("\n{key} = {{ {name} = {text} }}"),
        None => format!("\n{key} = {value}"),
    };
    "[mcp_servers.fleetmind]".to_owned() + &pairs(entry).into_iter().map(line).collect::<String>()
}
