//! The state that one actor shares with its supervisor and its callers.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use futures_util::FutureExt;
use tokio::sync::{Notify, watch};

use super::panic_message;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node's {actor} did not answer, because {cause}; it is being restarted, so try again")]
pub struct ActorError {
    pub actor: &'static str,
    /// This may quote a panic's message, so it is not for a caller who has not been authenticated.
    pub cause: String,
}

#[derive(Clone)]
pub(crate) struct Monitor(Rc<State>);

struct State {
    name: &'static str,
    restarts: Cell<u64>,
    last_failure: RefCell<Option<String>>,
    /// True while the actor waits for its next restart in a panic loop.
    is_paused: watch::Sender<bool>,
    /// A panic outside the actor's own context, which the supervisor has not handled yet.
    task_panic: Cell<Option<String>>,
    on_task_panic: Notify,
}

pub(super) fn panic_cause(payload: Box<dyn Any + Send>) -> String {
    format!("it panicked ({})", panic_message(payload))
}

impl Monitor {
    pub(super) fn new(name: &'static str) -> Self {
        Self(Rc::new(State {
            name,
            restarts: Cell::new(0),
            last_failure: RefCell::new(None),
            is_paused: watch::Sender::new(false),
            task_panic: Cell::new(None),
            on_task_panic: Notify::new(),
        }))
    }

    pub fn name(&self) -> &'static str {
        self.0.name
    }

    pub fn restarts(&self) -> u64 {
        self.0.restarts.get()
    }

    pub fn is_paused(&self) -> bool {
        *self.0.is_paused.borrow()
    }

    /// Waits for a reply from the actor. It fails if the actor drops the request, or is paused in a panic loop.
    ///
    /// There is no timeout, because the actor runs on the caller's thread: unless it is paused, it gets its turn.
    /// `reply` should send the request when it is first polled, so that nothing is queued for a paused actor.
    pub async fn reply<T, E>(&self, reply: impl Future<Output = Result<T, E>>) -> Result<T, ActorError> {
        let mut is_paused = self.0.is_paused.subscribe();
        tokio::select! {
            biased;
            _ = is_paused.wait_for(|is_paused| *is_paused) => Err(self.error()),
            reply = reply => reply.map_err(|_| self.error()),
        }
    }

    fn error(&self) -> ActorError {
        let cause = self.0.last_failure.borrow().clone();
        ActorError { actor: self.name(), cause: cause.unwrap_or_else(|| "it dropped the request".to_owned()) }
    }

    /// Runs `task` beside the actor. If it panics, the actor restarts, since it may be waiting for the task's result.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let monitor = self.clone();
        actix::spawn(async move {
            if let Err(payload) = AssertUnwindSafe(task).catch_unwind().await {
                monitor.report_task_panic(payload);
            }
        });
    }

    /// Runs one step of a long-lived task that feeds the actor. If it panics, the actor restarts and the task goes on.
    pub fn catch_panic<T>(&self, step: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(step)).map_err(|payload| self.report_task_panic(payload)).ok()
    }

    fn report_task_panic(&self, payload: Box<dyn Any + Send>) {
        self.0.task_panic.set(Some(panic_cause(payload)));
        self.0.on_task_panic.notify_one();
    }

    pub(super) async fn next_task_panic(&self) -> String {
        loop {
            if let Some(cause) = self.0.task_panic.take() {
                return cause;
            }
            self.0.on_task_panic.notified().await;
        }
    }

    pub(super) fn record_failure(&self, cause: String) {
        self.0.restarts.set(self.restarts() + 1);
        self.0.last_failure.replace(Some(cause));
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        self.0.is_paused.send_replace(is_paused);
        // The restart that follows the pause also covers the tasks that panicked during it.
        self.0.task_panic.take();
    }
}
