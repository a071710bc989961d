//! One run of one module. Host modules run in the executor and services on a thread of their own, so that waiting for
//! a silent target holds up no other call.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleetmind_actors::supervisor::panic_message;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::Semaphore;

use super::{Checks, ModuleRuns};
use crate::answer::Failure;
use crate::checks::config::ConfiguredModule;
use crate::checks::expect::Expectation;
use crate::checks::kit::service_thread::ServiceThread;
use crate::checks::kit::{AnyHostCheck, Board, Check, HOST, MODULE, Observer, Sheet, Subject};
use crate::host::Host;
use crate::workers::PAUSE_WHEN_BUSY;

/// A daemon's runs serve no one caller, so this is long enough that the config's timeouts end them first.
const LONGEST_RUN: Duration = Duration::from_secs(86_400);
const LONGEST_WAIT_FOR_A_THREAD: Duration = Duration::from_secs(60);
const EXPECTATIONS_AT_ONCE: usize = 2;
/// How many calls' deadlines a daemon's run may take to read the host. That makes a minute by default.
const DEADLINES_PER_READ: u32 = 6;

/// What a run must know of the caller that starts it. It matters only in a process with no schedule, which may exit as
/// soon as that caller has its answer.
#[derive(Clone, Copy)]
pub struct Starter {
    pub deadline: Instant,
    pub cannot_wait: bool,
}

impl Starter {
    pub fn schedule() -> Self {
        Self { deadline: Instant::now() + LONGEST_RUN, cannot_wait: false }
    }
}

impl Checks {
    /// How long a host module, an expectation or a read of the config may take. A daemon starts them all at once, within its own CPU quota,
    /// so a call's deadline would turn their wait for each other into findings. A read that hangs is noticed sooner.
    pub fn read_timeout(&self) -> Duration {
        self.workers.timeout().saturating_mul(if self.is_scheduled.get() { DEADLINES_PER_READ } else { 1 })
    }
}

/// Measures every target that no earlier run is still at, and writes the findings to the module's board.
pub fn run(
    checks: Rc<Checks>,
    runs: &ModuleRuns,
    started: Instant,
    starter: Starter,
) -> impl Future<Output = ()> + use<> {
    let starter = if checks.is_scheduled.get() { Starter::schedule() } else { starter };
    let run = Run { checks, board: runs.board.clone(), threads: runs.threads.clone(), started, starter };
    let module = runs.module.clone();
    async move {
        let outcome = AssertUnwindSafe(run.measure(&module)).catch_unwind().await;
        if let Err(failure) = outcome.unwrap_or_else(|panic| Err(Failure::Bug(module.about.name, panic_message(panic))))
        {
            // What the run did not get to measure would otherwise pass for current, or be waited for in vain.
            run.board.entries().retain(|_, entry| entry.since(started).is_some());
            if let Some(claim) = run.sheet(0).claim(module.whole_target(), MODULE, None) {
                claim.publish(
                    vec![module.about.attribute(Subject(module.whole_target(), MODULE).unmeasured(failure))],
                    Vec::new(),
                );
            }
        }
    }
}

struct Run {
    checks: Rc<Checks>,
    board: Arc<Board>,
    threads: Arc<Semaphore>,
    started: Instant,
    starter: Starter,
}

impl Run {
    fn sheet(&self, block: usize) -> Sheet {
        Sheet::new(self.board.clone(), self.started, block)
    }

    async fn measure(&self, module: &ConfiguredModule) -> Result<(), Failure> {
        let mut services = Vec::new();
        for (block, (check, _)) in module.blocks.iter().enumerate() {
            match check {
                Check::Host(check) => self.look_at_host(check, self.sheet(block)).await?,
                Check::Service(service) => services.push((service.clone(), self.sheet(block))),
                Check::Expect(expectations) => self.query(&expectations.targets, self.sheet(block)).await,
            }
        }
        if services.is_empty() {
            return Ok(());
        }
        let permit = tokio::time::timeout(LONGEST_WAIT_FOR_A_THREAD, self.threads.clone().acquire_owned()).await;
        let permit = permit.ok().and_then(Result::ok).ok_or(Failure::Stuck(module.about.name))?;
        let Starter { deadline, cannot_wait } = self.starter;
        ServiceThread { slots: self.checks.slots(), deadline, cannot_wait, permit }
            .probe(services, module.retry_policy)
            .await
    }

    async fn look_at_host(&self, check: &Arc<dyn AnyHostCheck>, sheet: Sheet) -> Result<(), Failure> {
        let Some(claim) = sheet.claim(HOST, MODULE, None).map(Arc::new) else { return Ok(()) };
        check.ask_helper(self.checks.workers.helper(), self.checks.read_timeout().mul_f64(0.85)).await;
        // A worker that is stuck must not keep the claim, or no later run could have it.
        let (own_check, own_claim) = (check.clone(), Arc::downgrade(&claim));
        let look = move |host: &Host| {
            if let Some(claim) = own_claim.upgrade() {
                claim.begin();
            }
            let mut observer = Observer::new(host);
            (own_check.run(&mut observer), observer.into_unavailable())
        };
        let (findings, gaps) = self.checks.workers.run_in_turn(check.lane(), self.checks.read_timeout(), look).await?;
        claim.publish(findings, gaps);
        Ok(())
    }

    async fn query(&self, expectations: &[Expectation], sheet: Sheet) {
        let claim = |expectation| Some((expectation, Expectation::claim(expectation, &sheet)?));
        let claimed: Vec<_> = expectations.iter().filter_map(claim).collect();
        let run = stream::iter(claimed).for_each_concurrent(EXPECTATIONS_AT_ONCE, async |(expectation, claim)| {
            claim.begin();
            let answer = loop {
                match self.checks.node.query(&self.checks, &expectation.tool, expectation.call_arguments()).await {
                    Err(Failure::Busy) => tokio::time::sleep(PAUSE_WHEN_BUSY).await,
                    answer => break answer,
                }
            };
            claim.publish(vec![expectation.judge(answer)], Vec::new());
        });
        run.await;
    }
}
