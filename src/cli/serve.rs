//! `fleetmind serve`.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, anyhow};
use fleetmind_actors::token::TokenKeeper;

use super::output;
use crate::http::{self, Access, Node};
use crate::mcp::Dispatcher;
use crate::runtime::{self, Logging};
use crate::settings::{Settings, local_url, token};

pub fn run(settings: &Settings) -> Result<()> {
    let listener = bind(SocketAddr::new(settings.listen.bind, settings.listen.port), "--port")?;
    serve(settings, listener, &token::find_or_create(settings)?)
}

/// `flag` is what chooses another port.
pub fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        let why = match error.kind() {
            ErrorKind::AddrInUse => {
                format!("the port is already in use; stop what holds it, or choose another with {flag}")
            }
            ErrorKind::AddrNotAvailable => "this machine has no such address".to_owned(),
            ErrorKind::PermissionDenied => format!("permission denied; choose a port above 1023 with {flag}"),
            _ => error.to_string(),
        };
        anyhow!("cannot listen on {address}: {why}")
    })
}

pub fn serve(settings: &Settings, listener: TcpListener, current: &token::Found) -> Result<()> {
    let previous = token::from_variable("FLEETMIND_PREVIOUS_TOKEN")?.map(|found| found.token);
    let access = Access::new(&settings.serving.allow_origin, &settings.serving.allow_host);
    let address = listener.local_addr()?;
    runtime::run(settings, Logging::On, async |toolbox| {
        let stop = runtime::stop_signal()?;
        let tokens = TokenKeeper::supervised(&current.token, previous.as_ref());
        // A daemon whose stdout is closed still serves.
        let _ = output::print(&banner(address, &current.place));
        if !address.ip().is_loopback() {
            tracing::warn!(%address, "serving plain HTTP off loopback: the token and results cross the network in clear");
        }
        let node = Node { access, tokens, dispatcher: Dispatcher::new(toolbox) };
        Ok(http::serve(listener, node, stop, settings.calls.call_timeout).await?)
    })
}

fn banner(address: SocketAddr, token_place: &str) -> String {
    let everywhere = if address.ip().is_unspecified() { " and on every other address of this machine" } else { "" };
    format!(
        "FleetMind {} is serving MCP at {}{everywhere}\nThe token is in {token_place}\n\
         To connect a client: fleetmind client-config CLIENT",
        env!("CARGO_PKG_VERSION"),
        local_url(address),
    )
}
