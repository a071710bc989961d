//! Tries a module's targets many at once, each with a timeout and retries, and all within one deadline.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Attempt, Finding, Identify, Network, ProbeError, ServiceCheck, Subject, TargetName, Unmeasured, discovery,
};
use crate::platform::sources;
use crate::text::readable;

/// How long and how often one module's targets are tried.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    pub timeout: Duration,
    pub retries: u32,
    pub backoff: Duration,
}

/// What the service modules of one run share.
pub struct ServiceRun {
    pub network: Network,
    pub deadline: Instant,
    slots: Semaphore,
    /// The number of targets that are done, and of all that are known so far.
    progress_counts: watch::Sender<(usize, usize)>,
    partial_findings: Option<PartialFindings>,
}

/// The findings of the targets that are done, for a caller that will not wait for the rest.
pub type PartialFindings = Arc<Mutex<Vec<Finding>>>;

impl ServiceRun {
    /// It reads the resolver's files, so it is made before the runtime starts.
    pub fn new(
        concurrency: usize,
        deadline: Instant,
        progress_counts: watch::Sender<(usize, usize)>,
        partial_findings: Option<PartialFindings>,
    ) -> Self {
        Self {
            network: Network::of_system(deadline, partial_findings.is_some()),
            deadline,
            slots: Semaphore::new(concurrency),
            progress_counts,
            partial_findings,
        }
    }

    /// Runs `read` on a blocking thread, and gives up on it at the deadline.
    pub async fn blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Unmeasured> {
        let outcome = timeout_at(self.deadline, tokio::task::spawn_blocking(read)).await;
        let outcome = outcome.map_err(|_| Unmeasured("reading its files did not finish in time".into()))?;
        outcome.map_err(|error| Unmeasured::because("reading its files", &error))
    }
}

pub async fn probe_all<S: ServiceCheck>(service: Arc<S>, run: &ServiceRun, retry_policy: RetryPolicy) -> Vec<Finding> {
    let own = service.clone();
    let prepared = run.blocking(move || own.prepare()).await.and_then(|prepared| prepared);
    let prober = Prober { service: &*service, prepared, run, retry_policy };
    // A source that is slow to answer must not use up the time of the targets that are written out.
    let discovered = async {
        let (targets, failures) = discovery::discover(&*service, run).await;
        let mut findings = prober.each(targets.into_iter().map(|(target, _)| target).collect()).await;
        for failure in failures {
            let finding = S::ABOUT.attribute(Subject(&failure.source, "discovery").unmeasured(&failure.why));
            findings.push(Finding { source: &sources::CONFIG, ..finding });
        }
        findings
    };
    let (written, discovered) = join(prober.each(service.targets()), discovered).await;
    written.into_iter().chain(discovered).collect()
}

struct Prober<'a, S: ServiceCheck> {
    service: &'a S,
    prepared: Result<S::Prepared, Unmeasured>,
    run: &'a ServiceRun,
    retry_policy: RetryPolicy,
}

impl<S: ServiceCheck> Prober<'_, S> {
    async fn each(&self, targets: Vec<S::Target>) -> Vec<Finding> {
        self.run.progress_counts.send_modify(|(_, total)| *total += targets.len());
        let one = async |target: &S::Target| {
            let identity = target.identity();
            let name = identity.name.unwrap_or(identity.label);
            let findings = match self.observe_with_retries(target).await {
                Ok(snapshot) => self.service.judge(&snapshot, target, TargetName(&name)),
                Err(error) => vec![error.finding(TargetName(&name))],
            };
            let findings: Vec<Finding> = findings.into_iter().map(|finding| S::ABOUT.attribute(finding)).collect();
            self.run.progress_counts.send_modify(|(done, _)| *done += 1);
            if let Some(partial_findings) = &self.run.partial_findings {
                partial_findings.lock().unwrap_or_else(PoisonError::into_inner).extend(findings.iter().cloned());
            }
            findings
        };
        targets.iter().map(one).collect::<FuturesUnordered<_>>().concat().await
    }

    async fn observe_with_retries(&self, target: &S::Target) -> Result<S::Snapshot, ProbeError> {
        let (prepared, run) = (self.prepared.as_ref().map_err(Unmeasured::clone)?, self.run);
        let mut why = Unmeasured("it was not tried: other targets held every slot until the deadline".into());
        let mut attempts = 0;
        while let Ok(Ok(slot)) = timeout_at(run.deadline, run.slots.acquire()).await {
            let started = Instant::now();
            if started >= run.deadline {
                break;
            }
            let deadline = run.deadline.min(started + self.retry_policy.timeout);
            // The future is boxed, so that targets that are waiting their turn take little memory.
            let probe = Box::pin(self.service.observe(prepared, target, Attempt { network: &run.network, deadline }));
            match timeout_at(deadline, probe).await {
                Ok(Err(ProbeError::Transient(failure))) => why = failure,
                Ok(outcome) => return outcome,
                // The earlier attempt's error is kept, since it says more than that of an attempt that was cut short.
                Err(_) if attempts > 0 && deadline == run.deadline => break,
                Err(_) => {
                    let waited = readable::duration(((deadline - started).as_secs_f64() * 10.0).round() / 10.0);
                    let cut = if deadline == run.deadline { ", the call's deadline" } else { "" };
                    why = Unmeasured(format!("no answer within {waited}{cut}"));
                }
            }
            drop(slot);
            attempts += 1;
            let next = Instant::now() + self.retry_policy.backoff * 2u32.pow(attempts - 1);
            if attempts > self.retry_policy.retries || next >= run.deadline {
                break;
            }
            sleep_until(next).await;
        }
        Err(if attempts > 1 { Unmeasured(format!("{why} ({attempts} attempts)")) } else { why }.into())
    }
}
