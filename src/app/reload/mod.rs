//! What SIGHUP does. All that can fail is read first, so the daemon's settings change together or not at all.

mod stamps;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use fleetmind_actors::fleet::Peer;
use fleetmind_actors::supervisor::ActorRef;
use fleetmind_actors::token::{SetTokens, Token, TokenKeeper};
use rustls::ServerConfig;
use tokio::signal::unix::Signal;

use super::{files, redaction};
use crate::config::Scope;
use crate::config::settings::{Reread, Settings, variable};
use crate::platform::service_unit::ENVIRONMENT_FILE;
use crate::platform::snap::Snap;
use crate::platform::source::PLUG_FOR_ROOTS_FILES;
use crate::platform::token::{self, check_tokens};
use crate::server::http::{ClientPolicy, SelfSigned};
use crate::server::mcp::Dispatcher;
use crate::text::redact;
use stamps::Stamps;

/// The parts of a running daemon that a reload changes.
pub struct Running {
    pub dispatcher: Rc<Dispatcher>,
    pub policy: Rc<RefCell<ClientPolicy>>,
    pub keeper: ActorRef<TokenKeeper>,
    pub tokens: RefCell<Tokens>,
    /// The node's own folder, if it has one.
    pub directory: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Tokens {
    pub current: Token,
    pub previous: Option<Token>,
}

impl PartialEq for Tokens {
    fn eq(&self, other: &Self) -> bool {
        let is_same_previous = match (&self.previous, &other.previous) {
            (Some(own), Some(other)) => own.is(other),
            (own, other) => own.is_none() && other.is_none(),
        };
        self.current.is(&other.current) && is_same_previous
    }
}

#[derive(Clone)]
pub struct Reloader {
    /// What the daemon started with.
    settings: Settings,
    address: SocketAddr,
    /// This is false for `mcp --listen`, which has no token file and no fleet.
    is_node: bool,
    had_content: bool,
    /// A file that the daemon may no longer read fails a reload only if it has changed.
    tls_stamps: Stamps,
    token_stamps: Stamps,
    nats_stamps: Stamps,
    environment_stamps: Stamps,
}

/// What is in force, for the thread that reads the files.
struct InForce {
    own: Peer,
    tokens: Tokens,
    given_tls: Option<Arc<ServerConfig>>,
    self_signed: Option<SelfSigned>,
    directory: Option<PathBuf>,
}

struct Prepared {
    settings: Settings,
    policy: ClientPolicy,
    labels: BTreeMap<String, String>,
    tokens: Tokens,
    needs_restart: Vec<String>,
    warning: Option<String>,
}

fn tls_stamps(settings: &Settings) -> Stamps {
    Stamps::of(settings.tls_files().map(|(_, file)| file))
}

fn token_stamps(settings: &Settings) -> Stamps {
    Stamps::of([token::path(settings), token::previous_path(settings)].into_iter().flatten())
}

fn nats_stamps(settings: &Settings) -> Stamps {
    Stamps::of(settings.fleet.nats.files().map(|(_, file)| file))
}

/// systemd sets this variable for a service.
fn environment_stamps() -> Stamps {
    Stamps::of(variable("INVOCATION_ID").map(|_| ENVIRONMENT_FILE))
}

fn is_denied(file: &Path) -> bool {
    // Opening a pipe would block.
    let opened = file.metadata().and_then(|found| if found.is_file() { File::open(file).map(drop) } else { Ok(()) });
    opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

fn how_to_allow_reading() -> String {
    match Snap::current() {
        Some(Snap { name, .. }) => {
            format!("run `sudo snap connect {name}:{PLUG_FOR_ROOTS_FILES}`, or use `sudo snap restart {name}`")
        }
        None => {
            let uid = rustix::process::geteuid().as_raw();
            format!("let uid {uid} read it, start the daemon with CAP_DAC_READ_SEARCH, or restart it after each change")
        }
    }
}

/// Adds advice to an error, if one of the files is closed to this process.
fn with_advice<'f>(error: impl Into<anyhow::Error>, mut files: impl Iterator<Item = &'f Path>) -> anyhow::Error {
    let error = error.into();
    if files.any(is_denied) { anyhow!("{error:#}; {}", how_to_allow_reading()) } else { error }
}

impl Reloader {
    /// Call it before the daemon reads its certificate, so that a change in between is not missed.
    pub fn new(settings: &Settings, address: SocketAddr, is_node: bool) -> Self {
        let file = &settings.config_file;
        Self {
            settings: settings.clone(),
            address,
            is_node,
            had_content: file.path().is_some() && file.load(Scope::ThisHost).is_ok_and(|loaded| !loaded.is_blank),
            tls_stamps: tls_stamps(settings),
            token_stamps: token_stamps(settings),
            nats_stamps: nats_stamps(settings),
            environment_stamps: environment_stamps(),
        }
    }

    /// A warning for each file that the daemon could read only before it gave up root.
    pub fn unreadable_files(&self) -> impl Iterator<Item = String> {
        let files = self.settings.tls_files().chain(self.settings.fleet.nats.files().filter(|_| self.is_node));
        files.filter(|(_, file)| is_denied(file)).map(|(key, file)| {
            let (file, advice) = (file.display(), how_to_allow_reading());
            format!("having given up root, the daemon cannot read its `{key}` again when {file} is renewed; {advice}")
        })
    }

    /// Reloads at each signal, one at a time. Signals that come meanwhile cause one more reload.
    pub async fn serve(mut self, mut hangups: Signal, running: Rc<Running>) {
        while hangups.recv().await.is_some() {
            let outcome = self.reload(&running).await;
            // The checks read their keys by themselves, whatever became of the daemon's.
            let of_checks = running.dispatcher.toolbox().checks().reload().await;
            running.dispatcher.toolbox().metrics().record_reload(outcome.is_ok() && of_checks.is_ok());
            match (outcome, of_checks) {
                (Ok(()), Ok(())) => tracing::info!("reloaded the config and the certificates"),
                (Ok(()), Err(why)) => {
                    tracing::error!(why, "the reload failed for the checks alone, which go on as they were");
                }
                (Err(error), _) => {
                    let why = format!("{error:#}");
                    tracing::error!(why, "the reload failed, so the earlier settings and certificates stay in force");
                }
            }
        }
    }

    async fn reload(&mut self, running: &Running) -> Result<()> {
        let toolbox = running.dispatcher.toolbox();
        let own = toolbox.fleet().registry.own().await?;
        let in_force = InForce {
            own,
            tokens: running.tokens.borrow().clone(),
            given_tls: running.policy.borrow().given_tls.clone(),
            self_signed: running.policy.borrow().self_signed.clone(),
            directory: running.directory.clone(),
        };
        let mut next = self.clone();
        let read = tokio::task::spawn_blocking(move || next.prepare(in_force).map(|prepared| (prepared, next)));
        let (Prepared { settings, policy, labels, tokens, needs_restart, warning }, next) = read.await??;
        *self = next;

        running.policy.replace(policy);
        running.dispatcher.set_default_tool_set(settings.serving.tools);
        if let Some(log) = &toolbox.audit().log {
            log.set_level(settings.serving.log_level);
        }
        toolbox.fleet().registry.relabel(labels).await?;
        if tokens != *running.tokens.borrow() {
            let Tokens { current, previous } = tokens.clone();
            running.keeper.ask(SetTokens { current, previous }).await?;
            running.tokens.replace(tokens);
            toolbox.fleet().orders.change_keys().await?;
            tracing::info!("the tokens have changed");
        }
        if let Some(warning) = warning {
            tracing::warn!("{warning}");
        }
        // This is an error so that it is written at every log level.
        if !needs_restart.is_empty() {
            tracing::error!(changed = needs_restart.join(", "), "these changes take effect only after a restart");
        }
        Ok(())
    }

    /// Reads and checks everything. This blocks.
    fn prepare(&mut self, in_force: InForce) -> Result<Prepared> {
        let read = self.settings.reread(self.had_content).and_then(|read| Ok((files::rules(&read.loaded.root)?, read)));
        let (file_rules, reread) = read.inspect_err(|_| files::after_failed_reload(None))?;
        let prepared =
            self.prepare_from(reread, in_force).inspect_err(|_| files::after_failed_reload(Some(&file_rules)))?;
        files::adopt(&prepared.settings, file_rules);
        Ok(prepared)
    }

    fn prepare_from(&mut self, reread: Reread, in_force: InForce) -> Result<Prepared> {
        let Reread { settings, mut needs_restart, loaded } = reread;
        let labels: BTreeMap<_, _> = settings.fleet.label.iter().cloned().collect();
        if self.is_in_fleet() {
            let peer = Peer { labels: Some(labels.clone()), ..in_force.own };
            peer.validated().map_err(|why| anyhow!("the other nodes would refuse these labels: {why}"))?;
        }
        let given_tls = self.read_tls(&settings, in_force.given_tls)?;
        self.check_nats_files()?;
        let mut tokens = self.read_tokens(&in_force.tokens)?;
        // A link has its connections and its subjects under the keys that it started with.
        if self.is_in_fleet() && tokens != in_force.tokens {
            needs_restart.push("the token files, since this node is in a fleet".to_owned());
            tokens = in_force.tokens;
        }
        if environment_stamps() != self.environment_stamps {
            needs_restart.push(ENVIRONMENT_FILE.to_owned());
        }
        let (policy, warning) =
            ClientPolicy::new(&settings, self.address, given_tls, in_force.self_signed, in_force.directory.as_deref())?;
        // This is last, since it takes effect at once.
        redaction::adopt(&loaded.root)?;
        if let Some(directory) = &in_force.directory {
            super::runtime::save_labels(directory, &labels);
        }
        self.had_content = settings.config_file.path().is_some() && !loaded.is_blank;
        Ok(Prepared { settings, policy, labels, tokens, needs_restart, warning })
    }

    fn is_in_fleet(&self) -> bool {
        self.is_node && self.settings.fleet.is_on()
    }

    fn read_tls(
        &mut self,
        settings: &Settings,
        in_force: Option<Arc<ServerConfig>>,
    ) -> Result<Option<Arc<ServerConfig>>> {
        settings.check_plain_http()?;
        let earlier_stamps = std::mem::replace(&mut self.tls_stamps, tls_stamps(settings));
        match settings.client_tls() {
            Err(_) if earlier_stamps == self.tls_stamps => Ok(in_force),
            read => read.map_err(|error| with_advice(error, settings.tls_files().map(|(_, file)| file))),
        }
    }

    /// The link reads these files for each connection. They are checked now, while the operator is looking.
    fn check_nats_files(&mut self) -> Result<()> {
        let earlier_stamps = std::mem::replace(&mut self.nats_stamps, nats_stamps(&self.settings));
        let nats = &self.settings.fleet.nats;
        if self.is_node && earlier_stamps != self.nats_stamps {
            nats.broker().map_err(|error| with_advice(error, nats.files().map(|(_, file)| file)))?;
        }
        Ok(())
    }

    fn read_tokens(&mut self, in_force: &Tokens) -> Result<Tokens> {
        if !self.is_node || variable(token::VARIABLE).is_some() {
            return Ok(in_force.clone());
        }
        let earlier_stamps = std::mem::replace(&mut self.token_stamps, token_stamps(&self.settings));
        let files = [token::path(&self.settings)?, token::previous_path(&self.settings)?];
        if let Some(file) = files.iter().find(|file| is_denied(file)) {
            let why = format!("cannot read {}; {}", file.display(), how_to_allow_reading());
            return if earlier_stamps == self.token_stamps { Ok(in_force.clone()) } else { Err(anyhow!(why)) };
        }
        let current = token::find(&self.settings)?.with_context(|| {
            format!("{} is gone; write a token there, or restart for a new one", files[0].display())
        })?;
        let previous = token::previous(&self.settings)?;
        check_tokens(previous.iter().chain([&current]), self.settings.is_token_exposed())?;
        previous.iter().chain([&current]).for_each(|found| redact::add_secret(found.token.expose()));
        Ok(Tokens { current: current.token, previous: previous.map(|found| found.token) })
    }
}
