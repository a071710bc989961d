//! A fixed pool of threads for blocking work that is safe to repeat. A stuck read cannot use up the pool.
//!
//! Work announces each read that might block through its [`Watch`]. A thread that stays in one read too long is
//! abandoned and replaced. The work then starts over on another thread, where that read fails at once. No one starts
//! the same read again until the stuck one has returned.

mod pool;
mod watch;
mod worker;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, oneshot};

use crate::supervisor::{self, ActorError, ActorRef};
use pool::{Job, ToolExecutor};
pub use watch::{Refusal, Source, Watch};

/// One call's work. It may be run more than once, so it must have no side effects.
pub trait Work: Send + Sync + 'static {
    type Output: Send + 'static;

    /// Names the group that this work belongs to. Each lane may use only a few workers, so that it cannot crowd out the
    /// others.
    fn lane(&self) -> &'static str;

    fn run(&self, watch: &Watch) -> Self::Output;
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub workers: usize,
    pub workers_per_lane: usize,
    /// The most calls that may be running or waiting at once.
    pub calls: usize,
    pub waiting_per_lane: usize,
    /// How long one read may take before it counts as stuck.
    pub stuck_after: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { workers: 8, workers_per_lane: 2, calls: 128, waiting_per_lane: 64, stuck_after: Duration::from_secs(1) }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("too many calls are waiting")]
    Busy,
    #[error("it did not finish within its deadline")]
    TimedOut,
    #[error("an earlier call of it has not returned, and it is not started again until that one does")]
    Stuck,
    #[error("it panicked: {0}")]
    Panicked(String),
    #[error(transparent)]
    Executor(#[from] ActorError),
}

/// The handle of the `ToolExecutor` actor. It limits the number of calls, because an actix mailbox does not.
pub struct Executor<W: Work> {
    actor: ActorRef<ToolExecutor<W>>,
    admissions: Arc<Semaphore>,
    capacity: usize,
}

impl<W: Work> Executor<W> {
    /// Starts the actor and its threads. Must be called within an actix system.
    pub fn start(limits: Limits) -> Self {
        Self {
            actor: supervisor::start("ToolExecutor", |_| ToolExecutor::new(limits)),
            admissions: Arc::new(Semaphore::new(limits.calls)),
            capacity: limits.calls,
        }
    }

    /// Returns the number of calls that are running or waiting.
    pub fn depth(&self) -> usize {
        self.capacity - self.admissions.available_permits()
    }

    /// Dropping the future cancels the work at its next read.
    pub async fn call(&self, work: W, timeout: Duration) -> Result<W::Output, CallError> {
        // The job holds the permit, so that a caller that gives up does not free a slot that is still busy.
        let permit = self.admissions.clone().try_acquire_owned().map_err(|_| CallError::Busy)?;
        let cancel = CancelOnDrop(Arc::default());
        let (reply, answer) = oneshot::channel();
        self.actor.tell(Job {
            work: Arc::new(work),
            timeout,
            deadline: Instant::now() + timeout,
            cancelled: cancel.0.clone(),
            skipped_sources: Vec::new(),
            reply,
            _permit: permit,
        });
        tokio::time::timeout(timeout, self.actor.monitor.reply(answer)).await.map_err(|_| CallError::TimedOut)??
    }
}

struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
