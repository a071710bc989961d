//! Runs anything that reads the host on the executor's watched threads. Every tool and every host check goes through
//! it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fleetmind_actors::executor::{CallError, Executor, Limits, Refusal, Source, Watch, Work};
use fleetmind_actors::history::Access;

use crate::answer::Failure;
use crate::helper;
use crate::host::{self, Cause, Host, Machine, Watchdog};

/// Whatever asks systemd shares a lane, so that a frozen bus cannot hold every worker.
pub const SYSTEMD_LANE: &str = "systemd";

/// How long work that no caller waits for pauses before it asks a busy executor again.
pub const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(100);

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

    pub fn helper(&self) -> &helper::Client {
        &self.machine.helper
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

    /// Like [`Self::run`], but it waits for its turn however long that takes, and then has at least half of `timeout`.
    /// So a failure says something of the host, and not of FleetMind's other work.
    pub async fn run_in_turn<T: Send + 'static>(
        &self,
        lane: &'static str,
        timeout: Duration,
        read: impl Fn(&Host) -> T + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        let (read, has_begun) = (Arc::new(read), Arc::new(AtomicBool::new(false)));
        loop {
            let (own_read, own_has_begun, queued) = (read.clone(), has_begun.clone(), Instant::now());
            let attempt = move |host: &Host| {
                let is_in_time = queued.elapsed() <= timeout / 2;
                (own_has_begun.fetch_or(is_in_time, Ordering::Relaxed) || is_in_time).then(|| own_read(host))
            };
            match self.run(lane, timeout, attempt).await {
                Ok(Some(output)) => return Ok(output),
                Ok(None) => {}
                Err(Failure::Busy) => tokio::time::sleep(PAUSE_WHEN_BUSY).await,
                Err(Failure::TimedOut(_)) if !has_begun.load(Ordering::Relaxed) => {}
                Err(failure) => return Err(failure),
            }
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

#[cfg(test)]
mod tests {
    use futures_util::future::join3;

    use super::*;

    #[test]
    fn work_that_waited_behind_other_work_still_gets_its_time() {
        let timeout = Duration::from_secs(2);
        let time_left = actix::System::new().block_on(async {
            let workers = Workers::start(Machine::open(None).unwrap(), timeout);
            // These two hold both of the lane's workers for most of the third one's deadline.
            let slow = || workers.run("lane", timeout * 5, move |_| std::thread::sleep(timeout * 9 / 10));
            join3(slow(), slow(), workers.run_in_turn("lane", timeout, |host| host.time_left())).await.2
        });
        assert!(time_left.unwrap() >= timeout / 4);
    }
}
