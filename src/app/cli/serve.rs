//! `fleetmind serve`.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use fleetmind_actors::history::Flush;
use fleetmind_actors::token::TokenKeeper;
use tokio::signal::unix::{SignalKind, signal};

use super::{helper, output, remote};
use crate::app::lost_state;
use crate::app::reload::{Reloader, Running, Tokens};
use crate::app::runtime::{self, Logging, Startup};
use crate::config::settings::{InputPaths, Settings, is_exposed};
use crate::fleet::start::{Identity, Linking};
use crate::history::Recording;
use crate::platform::confine::{self, Account};
use crate::platform::token::{self, check_tokens};
use crate::server::http::{self, ClientPolicy, ServerState, Tls};
use crate::server::mcp::Dispatcher;
use crate::server::toolbox::answer_over_link;

/// Which command is serving. `serve` is a node with state, a history and perhaps a fleet. `mcp --listen` has none of
/// those.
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

/// Binds the address. `flag` is the option that an error names for choosing another port.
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

pub fn serve(settings: &Settings, listener: TcpListener, current: &token::FoundToken, kind: Kind) -> Result<()> {
    let address = listener.local_addr()?;
    let reloader = Reloader::new(settings, address, kind == Kind::Node);
    let previous = match kind {
        Kind::Node => token::previous(settings)?,
        Kind::Stateless => token::from_variable(token::PREVIOUS_VARIABLE)?,
    };
    let given_tls = settings.client_tls()?;
    let broker = if kind == Kind::Node { settings.fleet.nats.broker()? } else { None };
    // `mcp --listen` has an address of its own, and is never on NATS.
    let is_token_exposed = if kind == Kind::Node { settings.is_token_exposed() } else { is_exposed(address.ip()) };
    check_tokens(previous.iter().chain([current]), is_token_exposed)?;
    let url = settings.own_url(address);
    let account = Account::of_server(settings)?;
    let input_paths = InputPaths::of(settings);
    let hand_over_outcome = (kind == Kind::Node).then(|| confine::hand_over(&settings.state_dir()?, &account));
    let wants_helper = kind == Kind::Node && settings.helper.helper;
    let _helper = wants_helper.then(|| helper::start(settings, &account)).transpose()?;
    let startup = Startup::confined(settings, &account)?;
    // The state is opened only after root is given up, since root must not follow paths that the account can change.
    let identity = if kind == Kind::Node { Identity::stored(settings, url)? } else { Identity::ephemeral(url)? };
    let (slot, directory) = (identity.slot(), identity.directory().ok());
    let (policy, certificate_warning) = ClientPolicy::new(settings, address, given_tls, None, directory.as_deref())?;
    let policy = Rc::new(RefCell::new(policy));
    let warnings = certificate_warning.into_iter().chain(reloader.unreadable_files());
    let warnings: Vec<String> = warnings.collect();
    let recording = Recording::unless_off(settings, identity.directory()).filter(|_| kind == Kind::Node);

    startup.run(Logging::On, async |builder| {
        if let Some(Err(error)) = hand_over_outcome.filter(|_| !identity.is_stored()) {
            tracing::warn!("{error:#}");
        }
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        let (signal, hangups) = (runtime::stop_signal()?, signal(SignalKind::hangup())?);
        let tokens = TokenKeeper::supervised(&current.token, previous.as_ref().map(|found| &found.token));
        let linking = match broker {
            Some(broker) => Linking::Nats(tokens.clone(), Box::new(broker)),
            None if kind == Kind::Node && settings.fleet.is_on() => Linking::Mesh(tokens.clone()),
            None if kind == Kind::Node => Linking::Lone(tokens.clone()),
            None => Linking::Alone,
        };
        let tls =
            Tls { policy: policy.clone(), tokens: tokens.clone(), takes_peers: matches!(linking, Linking::Mesh(_)) };
        let toolbox = Rc::new(builder.start(identity, linking, recording.as_ref())?);
        answer_over_link(&toolbox);
        if kind == Kind::Node {
            toolbox.checks().keep_running();
        }
        let recorder = recording.map(|recording| recording.start(toolbox.workers()));
        let dispatcher = Rc::new(Dispatcher::new(toolbox.clone(), settings.serving.tools));
        let in_force = Tokens { current: current.token.clone(), previous: previous.map(|found| found.token) };
        let running = Rc::new(Running {
            dispatcher: dispatcher.clone(),
            policy: policy.clone(),
            keeper: tokens.clone(),
            tokens: RefCell::new(in_force),
            directory,
        });
        actix::spawn(reloader.serve(hangups, running.clone()));
        if let Some(slot) = slot {
            actix::spawn(lost_state::keep_restoring(settings.clone(), slot, running));
        }
        // A daemon whose stdout is closed still serves.
        let _ = output::print(&banner(settings, address, &current.place));
        let registry = toolbox.fleet().registry.clone();
        let stop = async {
            signal.await;
            if let Err(error) = registry.leave().await {
                tracing::warn!(%error, "the other nodes may not have been told that this one is stopping");
            }
            if let Some(recorder) = &recorder
                && let Err(error) = recorder.ask(Flush).await
            {
                tracing::warn!(%error, "the last of the history was not written");
            }
        };
        let state = ServerState { policy, tokens, input_paths, dispatcher };
        Ok(http::serve(listener, tls, state, stop, settings.calls.call_timeout).await?)
    })
}

fn banner(settings: &Settings, address: SocketAddr, token_place: &str) -> String {
    let url = settings.local_url(address);
    let must_be_tls =
        remote::parse_url(&url).ok().filter(|url| remote::is_in_clear(url) && !settings.tls.allow_plain_http);
    let url = must_be_tls.map_or(url, |url| remote::in_tls(&url).into());
    let everywhere = match (address.ip().is_unspecified(), settings.tls.allow_plain_http) {
        (true, true) => " and on every other address of this machine",
        (true, false) => " and, in TLS, on every other address of this machine",
        (false, _) => "",
    };
    format!(
        "FleetMind {} is serving MCP at {url}{everywhere}\nThe token is in {token_place}\n\
         To connect a client: fleetmind client-config CLIENT\n\
         For a link to the console: fleetmind token --url",
        env!("CARGO_PKG_VERSION"),
    )
}
