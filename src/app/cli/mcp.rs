//! `fleetmind mcp`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use clap::Args;
use url::Url;

use super::local_daemon::{self, LocalDaemon};
use super::remote::{self, Daemon, Proof};
use super::{bridge, serve};
use crate::app::runtime::{self, Logging, Startup};
use crate::config::settings::{Calls, Serving, Settings, TlsSettings, ToolSet};
use crate::platform::confine::{self, Account};
use crate::platform::token;
use crate::server::audit::Caller;
use crate::server::mcp::{Dispatcher, stdio};

#[derive(Args)]
pub struct Arguments {
    /// Serve HTTP here instead of stdio. Needs FLEETMIND_TOKEN or CHECKFLEET_MCP_TOKEN
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Pass each message on to the daemon there, with FLEETMIND_TOKEN or the stored token
    #[arg(long, conflicts_with = "listen", value_parser = remote::parse_url)]
    url: Option<Url>,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    calls: Calls,
    #[command(flatten)]
    tls: TlsSettings,
}

impl Arguments {
    pub fn is_stdio(&self) -> bool {
        self.listen.is_none()
    }
}

/// A bare port, or one after `localhost`, means loopback.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "write an address and a port, such as 127.0.0.1:8765")
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<()> {
    let Some(address) = arguments.listen else {
        return match &arguments.url {
            Some(url) => serve_for_daemon(settings, url, Proof::for_url(url, arguments.tls.allow_plain_http)),
            None => serve_for_this_host(settings),
        };
    };
    let found =
        [token::VARIABLE, "CHECKFLEET_MCP_TOKEN"].into_iter().find_map(|name| token::from_variable(name).transpose());
    let token = found.context("mcp --listen needs a token in FLEETMIND_TOKEN or CHECKFLEET_MCP_TOKEN")??;
    serve::serve(settings, serve::bind(address, "--listen")?, &token, serve::Kind::Stateless)
}

fn serve_for_daemon(settings: &Settings, url: &Url, proof: Proof) -> Result<()> {
    let found = remote::find_token(settings)?;
    let mut url = url.clone();
    if settings.serving.tools == ToolSet::Core {
        url.query_pairs_mut().append_pair("tools", "core");
    }
    confine::enter(&Account::of_server(settings)?)?;
    runtime::block_on(async {
        let stop = runtime::stop_signal()?;
        let daemon = Daemon::new(url, proof, found).await?;
        let timeout = settings.calls.call_timeout;
        Ok(stdio::serve(async |message, notifier| bridge::forward(&daemon, &message, notifier, timeout).await, stop)
            .await?)
    })?
}

fn serve_for_this_host(settings: &Settings) -> Result<()> {
    // This must come before root is given up, since the default directories depend on the user.
    let local = LocalDaemon::new(settings);
    Startup::confined(settings, &Account::of_server(settings)?)?.run(Logging::On, async |builder| {
        let dispatcher = Dispatcher::new(builder.start_alone()?, settings.serving.tools);
        let caller = Caller::local("stdio");
        let answer = async |message: serde_json::Value, notifier: &_| {
            let tool = message["params"]["name"].as_str().filter(|_| message["method"] == "tools/call");
            if tool.is_some_and(|tool| local_daemon::needs_the_fleet(tool, &message["params"]["arguments"]["node"]))
                && let Some(daemon) = local.find(dispatcher.toolbox().fleet()).await
            {
                return bridge::forward(&daemon, &message, notifier, settings.calls.call_timeout).await;
            }
            dispatcher.dispatch(Ok(message), None, &caller, None).await
        };
        Ok(stdio::serve(answer, runtime::stop_signal()?).await?)
    })
}
