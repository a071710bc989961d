//! Restarts an actor after a panic, and tells callers when an actor does not answer.
//!
//! actix's own `Supervisor` restarts only an actor that stops itself. A panic unwinds through it, and ends its task
//! for good. This module runs the same actix context, but catches the panic. The mailbox and every address survive a
//! restart. The actor's timers and futures are dropped, and then its `restarting` and `started` hooks run.
//!
//! Three rules hold for a supervised actor:
//!
//! - Its `restarting` hook discards whatever a panic may have left half-changed.
//! - It starts tasks with [`Monitor::spawn`] or on its context, and never returns a `ResponseFuture`. actix runs that
//!   as a separate task, whose panic would go unnoticed.
//! - It does not call `cancel_future`. actix numbers futures from the start again after a restart, but keeps pending
//!   cancellations, so an old one could cancel a new timer.

mod health;
mod monitor;

#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use actix::dev::ContextFut;
use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Supervised};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

pub(crate) use health::Ping;
pub use health::{ActorStatus, statuses, unresponsive_actors};
pub use monitor::ActorError;
pub(crate) use monitor::Monitor;

/// An actor that fails again sooner than this is in a panic loop, and must pause before each restart.
const STABLE_RUN: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The address of a supervised actor.
pub struct ActorRef<A: Actor> {
    pub(crate) address: Addr<A>,
    pub(crate) monitor: Monitor,
}

impl<A: Actor> Clone for ActorRef<A> {
    fn clone(&self) -> Self {
        Self { address: self.address.clone(), monitor: self.monitor.clone() }
    }
}

impl<A: Actor<Context = Context<A>>> ActorRef<A> {
    /// Sends the message, and waits for the actor's reply.
    pub async fn ask<M>(&self, message: M) -> Result<M::Result, ActorError>
    where
        A: Handler<M>,
        M: Message<Result: Send> + Send + 'static,
    {
        self.monitor.reply(async { self.address.send(message).await }).await
    }

    /// Sends a message that needs no reply. It is dropped while the actor is paused, so that the mailbox cannot grow.
    pub(crate) fn tell<M>(&self, message: M)
    where
        A: Handler<M>,
        M: Message<Result: Send> + Send + 'static,
    {
        if !self.monitor.is_paused() {
            self.address.do_send(message);
        }
    }
}

/// Starts an actor on this thread, which must run an actix system. `name` appears in errors, logs and metrics.
pub(crate) fn start<A>(name: &'static str, create: impl FnOnce(&ActorRef<A>) -> A) -> ActorRef<A>
where
    A: Supervised + Handler<Ping> + Actor<Context = Context<A>>,
{
    let context = Context::new();
    let actor_ref = ActorRef { address: context.address(), monitor: Monitor::new(name) };
    let actor = context.into_future(create(&actor_ref));
    health::register(actor_ref.monitor.clone(), actor_ref.address.clone().recipient().downgrade());
    actix::spawn(supervise(actor, actor_ref.monitor.clone()));
    actor_ref
}

/// Runs the actor until no one holds its address.
async fn supervise<A>(mut actor: ContextFut<A, Context<A>>, monitor: Monitor)
where
    A: Supervised + Actor<Context = Context<A>>,
{
    let mut last_pause = None;
    loop {
        let started_at = Instant::now();
        let run = async {
            // The restart is part of the run, because the `restarting` hook can panic too.
            if last_pause.is_none() || actor.restart() {
                (&mut actor).await;
            }
        };
        let cause = tokio::select! {
            biased;
            cause = monitor.next_task_panic() => cause,
            outcome = AssertUnwindSafe(run).catch_unwind() => match outcome {
                Ok(()) => "it stopped".to_owned(),
                Err(payload) => monitor::panic_cause(payload),
            },
        };
        if !actor.ctx().connected() {
            return;
        }
        let pause = next_pause(last_pause, started_at.elapsed());
        last_pause = Some(pause);
        tracing::error!(actor = monitor.name(), cause, pause_seconds = pause.as_secs_f64(), "restarting an actor");
        monitor.record_failure(cause);
        if !pause.is_zero() {
            monitor.set_paused(true);
            sleep(pause).await;
            monitor.set_paused(false);
        }
    }
}

/// A single failure is followed by a restart at once. In a series of failures, the pause doubles each time.
fn next_pause(last_pause: Option<Duration>, ran_for: Duration) -> Duration {
    match last_pause {
        Some(pause) if ran_for < STABLE_RUN => (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
        _ => Duration::ZERO,
    }
}

/// Runs `work` on a thread that may block. If it panics, the panic continues in the caller.
pub(crate) async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(output) => output,
        Err(Ok(payload)) => resume_unwind(payload),
        // The work was cancelled, which happens only when the runtime shuts down.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Returns the text that was passed to `panic!`.
pub fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let message = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    message.unwrap_or("no message").to_owned()
}
