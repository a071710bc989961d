//! One thread of the pool. actix's `SyncArbiter` cannot replace a thread that hangs, so the actor owns its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

use actix::{Addr, Message};
use tokio::sync::mpsc;

use super::pool::ToolExecutor;
use super::{CallError, Watch, Work};
use crate::supervisor::panic_message;

pub(super) type WorkerId = u64;

/// The thread ends once this is dropped and its run has returned.
pub(super) struct Worker<W> {
    pub id: WorkerId,
    pub abandoned: Arc<AtomicBool>,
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
        // This is tokio's channel, because std's spins before it sleeps.
        let (runs, mut inbox) = mpsc::channel::<(Arc<W>, Watch)>(1);
        thread::Builder::new().name("executor".into()).spawn(move || {
            while let Some((work, watch)) = inbox.blocking_recv() {
                let outcome = catch_unwind(AssertUnwindSafe(|| work.run(&watch)))
                    .map_err(|payload| CallError::Panicked(panic_message(payload)));
                executor.do_send(Finished { worker: id, outcome });
            }
        })?;
        Ok(Self { id, abandoned: Arc::default(), runs })
    }

    /// Returns false if the thread has ended. It never blocks, because only an idle worker is given work.
    pub fn start(&self, work: Arc<W>, watch: Watch) -> bool {
        self.runs.try_send((work, watch)).is_ok()
    }
}

impl<W> Drop for Worker<W> {
    /// No one will read the result of the run in progress, so it is stopped at its next read.
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}
