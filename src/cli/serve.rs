//! `fleetmind serve`.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use fleetmind_actors::history::Flush;
use fleetmind_actors::token::TokenKeeper;

use super::output;
use crate::fleet::start::{Identity, Linking};
use crate::history::Recording;
use crate::http::{self, Access, Node, Tls};
use crate::mcp::Dispatcher;
use crate::runtime::{self, Logging, Ready};
use crate::settings::{Settings, check_tokens, is_exposed, token};
use crate::toolbox::answer_over_link;
use crate::{confine, origin};

/// What `serve` has, and `mcp --listen` has not.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Node,
    Stateless,
}

pub fn run(settings: &Settings) -> Result<()> {
    settings.check_fleet()?;
    let listener = bind(SocketAddr::new(settings.listen.bind, settings.listen.port), "--port")?;
    serve(settings, listener, &token::find_or_create(settings)?, Kind::Node)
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

pub fn serve(settings: &Settings, listener: TcpListener, current: &token::Found, kind: Kind) -> Result<()> {
    let address = listener.local_addr()?;
    let previous = token::previous(settings)?;
    let for_clients = settings.client_tls()?;
    let broker = if kind == Kind::Node { settings.fleet.nats.broker()? } else { None };
    check_tokens(previous.iter().chain([current]), address.ip(), broker.is_some())?;
    let url = settings.fleet.advertise_url.clone().unwrap_or_else(|| format!("http://{address}"));
    let advertised = url.split_once("://").and_then(|(_, host)| origin::parse_host(host).ok());
    let own_hosts: Vec<String> = settings.serving.allow_host.iter().cloned().chain(advertised).collect();
    let access = Access::new(&settings.serving.allow_origin, &own_hosts);
    let account = settings.account()?;
    let handed = (kind == Kind::Node).then(|| confine::hand_over(&settings.state_dir()?, &account));
    let ready = Ready::confined(settings, &account)?;
    // Only now, since root must not follow paths that the account can change.
    let identity = if kind == Kind::Node { Identity::stored(settings, url)? } else { Identity::passing(url)? };

    ready.run(Logging::On, async |tools| {
        if let Some(Err(error)) = handed.filter(|_| !identity.is_stored()) {
            tracing::warn!("{error:#}");
        }
        let signal = runtime::stop_signal()?;
        let tokens = TokenKeeper::supervised(&current.token, previous.as_ref().map(|found| &found.token));
        let linking = match broker {
            Some(broker) => Linking::Nats(tokens.clone(), Box::new(broker)),
            None if kind == Kind::Node && settings.fleet.is_on() => Linking::Mesh(tokens.clone()),
            None => Linking::Alone,
        };
        let for_peers = matches!(linking, Linking::Mesh(_)).then(|| tokens.clone());
        let recording = Recording::unless_off(settings, identity.directory()).filter(|_| kind == Kind::Node);
        let toolbox = Rc::new(tools.start(identity, linking, recording.as_ref())?);
        answer_over_link(&toolbox);
        let recorder = recording.map(|recording| recording.start(toolbox.workers()));
        // A daemon whose stdout is closed still serves.
        let _ = output::print(&banner(settings, address, &current.place));
        let requires_tls = settings.tls.require_tls;
        if is_exposed(address.ip()) && !requires_tls {
            tracing::warn!(%address, "clients may use plain HTTP off loopback, where their token and results are in clear; see --require-tls");
        }
        let registry = toolbox.fleet().registry.clone();
        let stop = async {
            signal.await;
            registry.leave().await;
            if let Some(recorder) = &recorder {
                recorder.send(Flush).await.unwrap_or_default();
            }
        };
        let node = Node { access, tokens, requires_tls, dispatcher: Dispatcher::new(toolbox) };
        Ok(http::serve(listener, Tls { for_clients, for_peers }, node, stop, settings.calls.call_timeout).await?)
    })
}

fn banner(settings: &Settings, address: SocketAddr, token_place: &str) -> String {
    let everywhere = if address.ip().is_unspecified() { " and on every other address of this machine" } else { "" };
    format!(
        "FleetMind {} is serving MCP at {}{everywhere}\nThe token is in {token_place}\n\
         To connect a client: fleetmind client-config CLIENT\n\
         For a link to the console: fleetmind token --url",
        env!("CARGO_PKG_VERSION"),
        settings.local_url(address),
    )
}
