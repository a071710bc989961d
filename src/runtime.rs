//! Where the process goes from one thread to several.
//!
//! A command first does all that needs its starting privileges or may fail plainly: it reads settings and the token,
//! binds the port and opens the host root. Only then does it call [`run`]. No thread exists before that, so anything
//! that must hold for every thread belongs at its start.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::host::Machine;
use crate::settings::Settings;
use crate::tools::{self, AuditLog, Toolbox};

/// Lines that may wait for a slow reader of stderr. More are dropped and counted, so that logging never blocks a call.
const LOG_QUEUE_LINES: usize = 2048;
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

    let (log, _flush_on_drop) = (logging == Logging::On).then(|| start_log(settings.serving.log_level)).unzip();
    let timeout: Duration = settings.calls.call_timeout;
    block_on(async { main(Toolbox::start(tools::registry(), machine, timeout, AuditLog(log))).await })?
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

fn start_log(level: Level) -> (NonBlocking, WorkerGuard) {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(LOG_QUEUE_LINES).thread_name("log");
    let (writer, guard) = builder.finish(io::stderr());
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_max_level(level)
        .with_writer(writer.clone())
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a bug in FleetMind")));
    (writer, guard)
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
