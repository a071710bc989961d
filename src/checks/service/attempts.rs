//! Trying targets: many at once, each with a timeout and retries, and all within one deadline.

use std::sync::{Arc, Mutex, PoisonError};

use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Attempt, Network, Service, Unmeasured, discovery};
use crate::checks::Finding;
use crate::checks::config::Patience;
use crate::checks::finding::Subject;
use crate::text::readable;

/// What the modules of one run share.
pub struct Run {
    pub network: Network,
    pub deadline: Instant,
    slots: Semaphore,
    /// Targets that are done, and all that are known so far.
    steps: watch::Sender<(usize, usize)>,
    so_far: Option<SoFar>,
}

/// The findings of the targets that are done, for a caller that will not wait for the rest.
pub type SoFar = Arc<Mutex<Vec<Finding>>>;

impl Run {
    /// It reads the resolver's files, so it is made before the runtime starts.
    pub fn new(
        concurrency: usize,
        deadline: Instant,
        steps: watch::Sender<(usize, usize)>,
        so_far: Option<SoFar>,
    ) -> Self {
        Self {
            network: Network::of_system(deadline, so_far.is_some()),
            deadline,
            slots: Semaphore::new(concurrency),
            steps,
            so_far,
        }
    }

    /// For reading files.
    pub async fn blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Unmeasured> {
        let outcome = timeout_at(self.deadline, tokio::task::spawn_blocking(read)).await;
        let outcome = outcome.map_err(|_| Unmeasured("reading its files did not finish in time".into()))?;
        outcome.map_err(|error| Unmeasured::because("reading its files", &error))
    }
}

pub async fn probe_all<S: Service>(service: Arc<S>, run: &Run, patience: Patience) -> Vec<Finding> {
    let own = service.clone();
    let prepared = run.blocking(move || own.prepare()).await.and_then(|prepared| prepared);
    let prober = Prober { service: &*service, prepared, run, patience };
    // A source that is slow to answer must not use up the time of the targets that are written out.
    let discovered = async {
        let (targets, missed) = discovery::discover(&*service, run).await;
        let failures = missed.iter().map(|missed| Subject(&missed.source, "discovery").unmeasured(&missed.why));
        prober.each(targets.into_iter().map(|(target, _)| target).collect()).await.into_iter().chain(failures).collect()
    };
    let (written, discovered): (_, Vec<_>) = join(prober.each(service.targets()), discovered).await;
    written
        .into_iter()
        .chain(discovered)
        .map(|finding| Finding { check: S::ABOUT.name.to_owned(), ..finding })
        .collect()
}

struct Prober<'a, S: Service> {
    service: &'a S,
    prepared: Result<S::Prepared, Unmeasured>,
    run: &'a Run,
    patience: Patience,
}

impl<S: Service> Prober<'_, S> {
    async fn each(&self, targets: Vec<S::Target>) -> Vec<Finding> {
        self.run.steps.send_modify(|(_, total)| *total += targets.len());
        let one = async |target| {
            let identity = self.service.identify(target);
            let name = identity.name.unwrap_or(identity.label);
            let findings = self.persist(target, &name).await;
            self.run.steps.send_modify(|(done, _)| *done += 1);
            let findings = findings.unwrap_or_else(|why| vec![Subject(&name, "reachability").unmeasured(why)]);
            if let Some(so_far) = &self.run.so_far {
                let named =
                    findings.iter().map(|finding| Finding { check: S::ABOUT.name.to_owned(), ..finding.clone() });
                so_far.lock().unwrap_or_else(PoisonError::into_inner).extend(named);
            }
            findings
        };
        targets.iter().map(one).collect::<FuturesUnordered<_>>().concat().await
    }

    async fn persist(&self, target: &S::Target, name: &str) -> Result<Vec<Finding>, Unmeasured> {
        let (prepared, run) = (self.prepared.as_ref().map_err(Unmeasured::clone)?, self.run);
        let mut why = Unmeasured("it was not tried: other targets held every slot until the deadline".into());
        let mut attempts = 0;
        while let Ok(Ok(slot)) = timeout_at(run.deadline, run.slots.acquire()).await {
            let started = Instant::now();
            if started >= run.deadline {
                break;
            }
            let deadline = run.deadline.min(started + self.patience.timeout);
            // Boxed, so that targets that are waiting their turn take little memory.
            let probe =
                Box::pin(self.service.probe(prepared, target, Attempt { name, network: &run.network, deadline }));
            match timeout_at(deadline, probe).await {
                Ok(Ok(findings)) => return Ok(findings),
                Ok(Err(failure)) => why = failure,
                // The earlier attempt says more than one that was cut short.
                Err(_) if attempts > 0 && deadline == run.deadline => break,
                Err(_) => {
                    let waited = readable::duration(((deadline - started).as_secs_f64() * 10.0).round() / 10.0);
                    let cut = if deadline == run.deadline { ", the call's deadline" } else { "" };
                    why = Unmeasured(format!("no answer within {waited}{cut}"));
                }
            }
            drop(slot);
            attempts += 1;
            let next = Instant::now() + self.patience.backoff * 2u32.pow(attempts - 1);
            if attempts > self.patience.retries || next >= run.deadline {
                break;
            }
            sleep_until(next).await;
        }
        Err(if attempts > 1 { Unmeasured(format!("{why} ({attempts} attempts)")) } else { why })
    }
}
