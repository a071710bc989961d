//! Runs anything that reads the host on the executor's watched threads. Every tool and every host check goes through
//! it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use fleetmind_actors::executor::{CallError, Executor, Limits, Refusal, Source, Watch, Work};
use fleetmind_actors::history::Access;

use crate::answer::Failure;
use crate::host::{self, Cause, Host, Machine, Watchdog};

/// Whatever asks systemd shares a lane, so that a frozen bus cannot hold every worker.
pub const SYSTEMD_LANE: &str = "systemd";

/// A callback that is given the number of steps that are done, and the number of all steps.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

pub struct Workers {
    machine: Arc<Machine>,
    executor: Executor<Job>,
    timeout: Duration,
}

impl Workers {
    /// Starts the executor's threads. Must be called within an actix system.
    pub fn start(machine: Machine, timeout: Duration) -> Self {
        Self { machine: Arc::new(machine), executor: Executor::start(Limits::default()), timeout }
    }

    /// The timeout of a call whose caller sets none.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn history(&self) -> &Access {
        &self.machine.history
    }

    pub fn queue_depth(&self) -> usize {
        self.executor.depth()
    }

    /// `read` may be run again from its start, so it must have no side effects. Dropping the future stops it.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: &'static str,
        timeout: Duration,
        read: impl Fn(&Host) -> T + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        let job = Job { lane, machine: self.machine.clone(), read: Box::new(move |host| Box::new(read(host))) };
        match self.executor.call(job, timeout).await {
            Ok(output) => {
                output.downcast().map(|output| *output).map_err(|_| Failure::Bug(lane, "another job's result".into()))
            }
            Err(CallError::Busy) => Err(Failure::Busy),
            Err(CallError::TimedOut) => Err(Failure::TimedOut(timeout)),
            Err(CallError::Stuck) => Err(Failure::Stuck(lane)),
            Err(CallError::Executor(error)) => Err(error.into()),
            Err(error @ CallError::Panicked(_)) => Err(Failure::Bug(lane, error.to_string())),
        }
    }
}

type Output = Box<dyn Any + Send>;

struct Job {
    lane: &'static str,
    machine: Arc<Machine>,
    read: Box<dyn Fn(&Host) -> Output + Send + Sync>,
}

impl Work for Job {
    type Output = Output;

    fn lane(&self) -> &'static str {
        self.lane
    }

    fn run(&self, watch: &Watch) -> Output {
        (self.read)(&Host::new(&self.machine, watch, watch.deadline()))
    }
}

impl Watchdog for Watch {
    fn is_cancelled(&self) -> bool {
        Watch::is_cancelled(self)
    }

    fn watch(&self, key: host::WatchKey, read: &mut dyn FnMut()) -> Result<(), Cause> {
        let host::WatchKey { kind, id, max_stuck } = key;
        self.read(Source { kind, id, max_stuck }, read).map_err(|refusal| match refusal {
            Refusal::Stuck => Cause::Stuck,
            Refusal::TooManyStuck => Cause::TooManyStuck,
            Refusal::Cancelled => Cause::Cancelled,
        })
    }
}
