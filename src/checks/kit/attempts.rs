//! Tries a module's targets many at once, each with a timeout and retries, and all within one deadline.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Attempt, Claim, Finding, Identify, Identity, Network, ProbeError, ServiceCheck, Sheet, Subject, TargetName,
    Unmeasured, discovery,
};
use crate::platform::sources;
use crate::text::readable;

const LONGEST_READ_OF_FILES: Duration = Duration::from_secs(30);
/// The targets that are being tried, or wait for a slot or a retry. It is well above any `max_concurrency`.
const TARGETS_UNDER_WAY: usize = 4096;
const DISCOVERY: &str = "discovery";

/// How long and how often one module's targets are tried.
#[derive(Clone, Copy, Hash)]
pub struct RetryPolicy {
    pub timeout: Duration,
    pub retries: u32,
    pub backoff: Duration,
}

/// What the blocks of one run share.
pub struct ServiceRun {
    pub network: Network,
    pub deadline: Instant,
    slots: Arc<Semaphore>,
}

impl ServiceRun {
    /// It reads the resolver's files, so it is made before the runtime starts.
    pub fn new(slots: Arc<Semaphore>, deadline: Instant, cannot_wait: bool) -> Self {
        Self { network: Network::of_system(deadline, cannot_wait), deadline, slots }
    }

    /// Runs `read` on a blocking thread, and gives up on it if it is stuck.
    pub async fn blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Unmeasured> {
        let deadline = self.deadline.min(Instant::now() + LONGEST_READ_OF_FILES);
        let outcome = timeout_at(deadline, tokio::task::spawn_blocking(read)).await;
        let outcome = outcome.map_err(|_| Unmeasured("reading its files did not finish in time".into()))?;
        outcome.map_err(|error| Unmeasured::because("reading its files", &error))
    }
}

pub async fn probe_all<S: ServiceCheck>(service: Arc<S>, run: &ServiceRun, retry_policy: RetryPolicy, sheet: Sheet) {
    let claim = |target: S::Target| {
        let Identity { name, label, host, port } = target.identity();
        let name = name.unwrap_or(label);
        Some((sheet.claim(&name, "reachability", Some((host, port)))?, name, target))
    };
    // All is listed before anything is waited for, so that a caller who stops waiting knows what is missing.
    let written = service.targets().into_iter().filter_map(claim).collect();
    let has_discovery = service.discovery().is_some_and(|discoverer| discoverer.settings.is_set());
    let discovery_claim = has_discovery.then(|| sheet.claim(S::ABOUT.name, DISCOVERY, None)).flatten();

    let own = service.clone();
    let prepared = run.blocking(move || own.prepare()).await.and_then(|prepared| prepared);
    let prober = Prober { service: &*service, prepared, run, retry_policy };
    // A source that is slow to answer must not use up the time of the targets that are written out.
    let discovered = async {
        discovery_claim.iter().for_each(Claim::begin);
        let (targets, failures) = discovery::discover(&*service, run).await;
        let claimed = targets.into_iter().filter_map(|(target, _)| claim(target)).collect();
        if let Some(discovery_claim) = discovery_claim {
            let findings = failures.iter().map(|failure| Subject(&failure.source, DISCOVERY).unmeasured(&failure.why));
            let attribute = |finding| Finding { source: &sources::CONFIG, ..S::ABOUT.attribute(finding) };
            discovery_claim.publish(findings.map(attribute).collect(), Vec::new());
        }
        prober.each(claimed).await;
    };
    join(prober.each(written), discovered).await;
}

struct Prober<'a, S: ServiceCheck> {
    service: &'a S,
    prepared: Result<S::Prepared, Unmeasured>,
    run: &'a ServiceRun,
    retry_policy: RetryPolicy,
}

impl<S: ServiceCheck> Prober<'_, S> {
    async fn each(&self, targets: Vec<(Claim, String, S::Target)>) {
        let one = async |(claim, name, target): (Claim, String, S::Target)| {
            let findings = match self.observe_with_retries(&target, &claim).await {
                Ok(snapshot) => self.service.judge(&snapshot, &target, TargetName(&name)),
                Err(error) => vec![error.finding(TargetName(&name))],
            };
            claim.publish(findings.into_iter().map(|finding| S::ABOUT.attribute(finding)).collect(), Vec::new());
        };
        stream::iter(targets).for_each_concurrent(TARGETS_UNDER_WAY, one).await;
    }

    async fn observe_with_retries(&self, target: &S::Target, claim: &Claim) -> Result<S::Snapshot, ProbeError> {
        let (prepared, run) = (self.prepared.as_ref().map_err(Unmeasured::clone)?, self.run);
        let mut why = Unmeasured("it was not tried: other targets held every slot until the deadline".into());
        let mut attempts = 0;
        while let Ok(Ok(slot)) = timeout_at(run.deadline, run.slots.acquire()).await {
            let started = Instant::now();
            if started >= run.deadline {
                break;
            }
            claim.begin();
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
