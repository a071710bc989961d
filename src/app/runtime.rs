//! Where the process goes from one thread to several.
//!
//! A command first does all that needs its starting privileges or may fail plainly: it reads settings and the token,
//! binds the port and opens the host root. A server then confines itself. No thread exists before [`Startup::run`], so
//! the confinement holds for every one.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::app::{files, redaction};
use crate::config::settings::Settings;
use crate::fleet::hostname::follow_hostname;
use crate::fleet::start::{self, Identity, Linking};
use crate::fleet::stored_labels;
use crate::helper;
use crate::history::{self, Recording};
use crate::host::Machine;
use crate::platform::confine::{self, Account};
use crate::server::audit::AuditLog;
use crate::server::log::Log;
use crate::server::toolbox::Toolbox;
use crate::tools;
use crate::workers::Workers;

/// These threads serve stdio, derive keys, look up peers' names, and store the roster and the history. They end when
/// idle.
const BLOCKING_THREADS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Logging {
    /// A server: audit lines and diagnostics go to stderr.
    On,
    /// A command that a person runs for its output.
    Off,
}

/// Builds the [`Toolbox`], once it is told this node's place in a fleet.
pub struct ToolboxBuilder<'s> {
    settings: &'s Settings,
    machine: Machine,
    log: Option<Arc<Log>>,
}

impl ToolboxBuilder<'_> {
    pub fn start(mut self, identity: Identity, linking: Linking, recording: Option<&Recording>) -> Result<Toolbox> {
        self.machine.history = recording.map_or_else(|| history::access_to_daemons(self.settings), Recording::access);
        let mut fleet_settings = self.settings.fleet.clone();
        match identity.directory() {
            Ok(directory) => save_labels(&directory, &fleet_settings.label.iter().cloned().collect()),
            Err(_) if matches!(linking, Linking::Alone) => {
                fleet_settings.label = stored_labels::with_daemons(self.settings).into_iter().collect()
            }
            Err(_) => {}
        }
        let fleet = start::start(identity, &fleet_settings, &self.machine, linking, tools::names())?;
        history::record_retirements(&fleet.orders, &self.machine.history);
        if let Ok(state_dir) = self.settings.state_dir() {
            crate::checks::keep_handshakes_in(&state_dir);
        }
        let is_server = self.log.is_some();
        let audit = AuditLog { log: self.log, ..AuditLog::default() };
        let workers = Workers::start(self.machine, self.settings.calls.call_timeout);
        let toolbox = Toolbox::new(tools::registry(), workers, self.settings.config_file.clone(), audit, fleet);
        if is_server && self.settings.fleet.node_name.is_none() {
            let registry = toolbox.fleet().registry.clone();
            let period = self.settings.fleet.timing().heartbeat;
            let has_host_root = self.settings.directories.host_root.is_some();
            actix::spawn(follow_hostname(registry, toolbox.workers(), period, has_host_root));
        }
        Ok(toolbox)
    }

    pub fn start_alone(self) -> Result<Toolbox> {
        self.start(Identity::ephemeral(String::new())?, Linking::Alone, None)
    }
}

/// A node goes on without them, as it does without the rest of its state.
pub fn save_labels(directory: &Path, labels: &BTreeMap<String, String>) {
    if let Err(error) = stored_labels::save(directory, labels) {
        tracing::warn!(%error, "the labels were not stored, so a command on this host will not know them");
    }
}

/// A process that has opened the host, and still has one thread.
pub struct Startup<'s> {
    settings: &'s Settings,
    machine: Machine,
}

impl<'s> Startup<'s> {
    fn new(settings: &'s Settings) -> Result<Self> {
        let root = settings.directories.host_root.as_deref();
        let mut machine = Machine::open(root)
            .with_context(|| format!("cannot use {} as the host root", root.unwrap_or("/".as_ref()).display()))?;
        files::start(settings);
        machine.makes_handshakes = !settings.calls.no_local_handshakes;
        machine.helper = helper::Client::new(settings.helper_socket());
        raise_descriptor_limit();
        #[cfg(target_env = "gnu")]
        give_memory_back();
        Ok(Self { settings, machine })
    }

    pub fn confined(settings: &'s Settings, account: &Account) -> Result<Self> {
        redaction::start(settings)
            .context("it is not safe to serve until the config's `redact.patterns` can be read")?;
        let mut startup = Self::new(settings)?;
        if account.is_nameless() {
            startup.machine.start_bus_dialer().context("cannot start the process that dials D-Bus")?;
        }
        confine::enter(account)?;
        Ok(startup)
    }

    /// Runs `main` on this thread, in an actix system.
    pub fn run<T>(self, logging: Logging, main: impl AsyncFnOnce(ToolboxBuilder) -> Result<T>) -> Result<T> {
        let Self { settings, machine } = self;
        let log = (logging == Logging::On).then(|| Log::start(settings.serving.log_level)).transpose()?;
        if log.is_some() && rustix::process::geteuid().is_root() {
            tracing::warn!("serving as root, as --user asks: the kernel no longer keeps FleetMind read-only");
        }
        let outcome = block_on(main(ToolboxBuilder { settings, machine, log: log.clone() }));
        // A run of the checks may still be under way, and the next process must know what it has left unfinished.
        crate::checks::save_handshakes();
        if let Some(log) = log {
            log.drain();
        }
        outcome?
    }
}

/// Runs a command that serves no one, and so keeps the rights of whoever started it.
pub fn run<T>(settings: &Settings, logging: Logging, main: impl AsyncFnOnce(ToolboxBuilder) -> Result<T>) -> Result<T> {
    // The error is ignored: by now a broken config has stopped every command except the one that reports on it.
    let _ = redaction::start(settings);
    Startup::new(settings)?.run(logging, main)
}

pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
    let system = actix::System::with_tokio_rt(|| runtime);
    let output = system.block_on(future);
    // Dropping the system would wait for a read of stdin that may never return.
    std::mem::forget(system);
    Ok(output)
}

/// The usual soft limit of 1,024 would let connections take the descriptors that the tools need.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(8192);
    if limit.current.is_some_and(|current| current < wanted) {
        // An error is ignored, since the process can still work with the old limit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// Left to itself, glibc would keep for each worker the most memory that it ever needed.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)] // No crate wraps mallopt(3).
fn give_memory_back() {
    for (setting, value) in [(libc::M_MMAP_THRESHOLD, 128 << 10), (libc::M_ARENA_MAX, 2)] {
        // SAFETY: it takes no pointer, and there is only this thread.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Takes over SIGTERM and SIGINT at once; the future ends when either comes.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Keeps SIGHUP from ending the process, from now on. It starts no thread, so it may come before the confinement.
pub fn survive_hangup() -> io::Result<()> {
    // tokio's handler stays installed when its runtime is gone, and the next runtime is told of a signal that came.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async { signal(SignalKind::hangup()).map(drop) })
}
