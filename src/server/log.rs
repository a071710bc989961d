//! JSON lines on stderr, written by a thread of their own so that a slow reader never holds up a call.
//!
//! tracing-appender would do, but it reports a stalled flush on stdout, which is the stdio transport.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::reload;

use crate::text::{printable, redact};

/// More lines than this are dropped and counted.
const QUEUE_LINES: usize = 2048;
/// The thread sleeps this long after each write. Calls come in bursts, and waking it for each line costs a tenth of a
/// small call.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Log {
    queue: mpsc::Sender<String>,
    unwritten: Arc<AtomicUsize>,
    dropped: AtomicUsize,
    set_filter: OnceLock<Box<dyn Fn(Targets) + Send + Sync>>,
}

impl Log {
    /// Starts the thread, and sends diagnostics and panics to it.
    pub fn start(level: Level) -> io::Result<Arc<Self>> {
        let (queue, mut lines) = mpsc::channel::<String>(QUEUE_LINES);
        let log = Arc::new(Self {
            queue,
            unwritten: Arc::default(),
            dropped: AtomicUsize::new(0),
            set_filter: OnceLock::new(),
        });
        let unwritten = log.unwritten.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || {
            let mut batch = Vec::new();
            while lines.blocking_recv_many(&mut batch, QUEUE_LINES) > 0 {
                // There is nowhere to report that the log failed.
                let _ = io::stderr().write_all(batch.concat().as_bytes());
                unwritten.fetch_sub(batch.drain(..).len(), Ordering::Release);
                std::thread::sleep(BATCH_INTERVAL);
            }
        })?;
        let format = tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false);
        let (targets, handle) = reload::Layer::new(filter(level));
        // Reloading fails only once the subscriber is gone, and that lasts as long as the process.
        log.set_filter.get_or_init(|| Box::new(move |targets| drop(handle.reload(targets))));
        format
            .with_max_level(Level::TRACE)
            .with_writer(log.clone())
            .finish()
            .with(targets)
            .try_init()
            .map_err(io::Error::other)?;
        std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a bug in FleetMind")));
        Ok(log)
    }

    pub fn set_level(&self, level: Level) {
        if let Some(set_filter) = self.set_filter.get() {
            set_filter(filter(level));
        }
    }

    pub fn write_json(&self, json: &str) {
        self.unwritten.fetch_add(1, Ordering::Relaxed);
        if self.queue.try_send(format!("{}\n", printable::json(json.trim_end()))).is_err() {
            self.unwritten.fetch_sub(1, Ordering::Relaxed);
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn dropped_lines(&self) -> usize {
        self.dropped.load(Ordering::Relaxed)
    }

    /// Blocks until the queue is written, or a second has passed.
    pub fn drain(&self) {
        let started = Instant::now();
        while self.unwritten.load(Ordering::Acquire) > 0 && started.elapsed() < FLUSH_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn filter(level: Level) -> Targets {
    // The link reports a broker's trouble once. The NATS library would report it at every attempt, so it is silent above
    // debug.
    let nats_level = if level >= Level::DEBUG { level.into() } else { LevelFilter::OFF };
    Targets::new().with_default(level).with_target("async_nats", nats_level)
}

/// tracing's formatter writes each event whole.
impl Write for &Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // A diagnostic may quote a request, a peer or a library's error.
        let line = String::from_utf8_lossy(event);
        let fields = serde_json::from_str(&line).unwrap_or_else(|_| line.as_ref().into());
        self.write_json(&redact::json(&fields).to_string());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
