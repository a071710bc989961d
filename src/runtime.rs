//! Where the process goes from one thread to several.
//!
//! A command first does all that needs its starting privileges or may fail plainly: it reads settings and the token,
//! binds the port and opens the host root. Only then does it call [`run`]. No thread exists before that, so anything
//! that must hold for every thread belongs at its start.

use std::io;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::host::Machine;
use crate::log::Log;
use crate::settings::Settings;
use crate::tools::{self, AuditLog, Toolbox};

/// One reads stdin and one writes stdout.
const BLOCKING_THREADS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Logging {
    /// A server: audit lines and diagnostics go to stderr.
    On,
    /// A command that a person runs for its output.
    Off,
}

/// Runs `main` with the tools started, on this thread.
pub fn run<T>(settings: &Settings, logging: Logging, main: impl AsyncFnOnce(Toolbox) -> Result<T>) -> Result<T> {
    let root = settings.places.host_root.as_deref();
    let machine = Machine::open(root)
        .with_context(|| format!("cannot use {} as the host root", root.unwrap_or("/".as_ref()).display()))?;
    raise_descriptor_limit();

    let log = (logging == Logging::On).then(|| Log::start(settings.serving.log_level)).transpose()?;
    let start = || Toolbox::start(tools::registry(), machine, settings.calls.call_timeout, AuditLog(log.clone()));
    let outcome = block_on(async { main(start()).await });
    log.inspect(|log| log.drain());
    outcome?
}

pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
    let system = actix::System::with_tokio_rt(|| runtime);
    let output = system.block_on(future);
    // Dropping it would wait for a read of stdin that may never return.
    std::mem::forget(system);
    Ok(output)
}

/// The usual soft limit of 1,024 would let connections take the descriptors that the tools need.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(8192);
    if limit.current.is_some_and(|current| current < wanted) {
        // If it is refused, the old limit still serves.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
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
