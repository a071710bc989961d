//! One thread of the pool. actix's `SyncArbiter` cannot replace a thread that hangs, so the actor owns its own.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{io, thread};

use actix::{Addr, Message};
use tokio::sync::mpsc;

use super::pool::ToolExecutor;
use super::{CallError, Watch, Work};

pub(super) type WorkerId = u64;

/// The thread ends once this is dropped and its run has returned.
pub(super) struct Worker<W> {
    pub id: WorkerId,
    pub written_off: Arc<AtomicBool>,
    runs: mpsc::Sender<(Arc<W>, Watch)>,
}

pub(super) struct Finished<W: Work> {
    pub worker: WorkerId,
    pub outcome: Result<W::Output, CallError>,
}

impl<W: Work> Message for Finished<W> {
    type Result = ();
}

impl<W: Work> Worker<W> {
    pub fn spawn(id: WorkerId, executor: Addr<ToolExecutor<W>>) -> io::Result<Self> {
        // Not std's channel, which spins before it sleeps.
        let (runs, mut inbox) = mpsc::channel::<(Arc<W>, Watch)>(1);
        thread::Builder::new().name("executor".into()).spawn(move || {
            while let Some((work, watch)) = inbox.blocking_recv() {
                let outcome = catch_unwind(AssertUnwindSafe(|| work.run(&watch))).map_err(panicked);
                executor.do_send(Finished { worker: id, outcome });
            }
        })?;
        Ok(Self { id, written_off: Arc::default(), runs })
    }

    /// False if the thread is gone. Never blocks: only an idle worker is given a run.
    pub fn start(&self, work: Arc<W>, watch: Watch) -> bool {
        self.runs.try_send((work, watch)).is_ok()
    }
}

fn panicked(payload: Box<dyn Any + Send>) -> CallError {
    let message = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    CallError::Panicked(message.unwrap_or("no message").to_owned())
}
