//! Each run has a thread and a runtime of its own. Handshakes then never delay the daemon's main thread, and whatever a
//! client library leaves running ends with the run, sockets and all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::{Semaphore, oneshot, watch};

use super::attempts::{PartialFindings, ServiceRun};
use super::{About, AnyServiceCheck, Finding, Listing, RetryPolicy, Subject, handshake_budget};
use crate::answer::Failure;
use crate::workers::Progress;

/// How long a run that has reached its deadline is given to hand over what it has.
const HANDOVER: Duration = Duration::from_millis(200);

type Modules = Vec<(Arc<dyn AnyServiceCheck>, RetryPolicy)>;

pub struct Services {
    pub modules: Modules,
    pub concurrency: usize,
    pub deadline: Instant,
    pub runs: Arc<Semaphore>,
    pub partial_findings: Option<PartialFindings>,
}

pub async fn probe(services: Services, progress: Option<Progress<'_>>) -> Result<Vec<Finding>, Failure> {
    let modules = services.distinct_modules();
    let all = async |modules: Modules, run: &ServiceRun| {
        join_all(modules.into_iter().map(|(service, retry_policy)| service.probe_all(run, retry_policy))).await.concat()
    };
    match services.on_thread(all, progress).await {
        Err(Failure::Busy) => Err(Failure::Busy),
        Err(failure) => {
            let finding = |about: &About| about.attribute(Subject(about.name, "module").unmeasured(&failure));
            Ok(modules.into_iter().map(finding).collect())
        }
        Ok(findings) => Ok(findings),
    }
}

pub async fn list(services: Services, discovers: bool) -> Result<Listing, Failure> {
    let all = async move |modules: Modules, run: &ServiceRun| {
        Listing::joined(join_all(modules.into_iter().map(|(service, _)| service.list(run, discovers))).await)
    };
    services.on_thread(all, None).await
}

impl Services {
    /// Each module once, though a module with targets from several files runs once for each.
    pub fn distinct_modules(&self) -> Vec<&'static About> {
        let mut modules: Vec<_> = self.modules.iter().map(|(service, _)| service.about()).collect();
        modules.dedup_by_key(|about| about.name);
        modules
    }

    /// Runs `work` on a new thread. Dropping the future ends that work, except for the handshakes that must be
    /// finished.
    async fn on_thread<T: Default + Send + 'static>(
        self,
        work: impl AsyncFnOnce(Modules, &ServiceRun) -> T + Send + 'static,
        progress: Option<Progress<'_>>,
    ) -> Result<T, Failure> {
        let Self { modules, concurrency, deadline, runs, partial_findings } = self;
        if modules.is_empty() {
            return Ok(T::default());
        }
        let permit = runs.try_acquire_owned().map_err(|_| Failure::Busy)?;
        let ((mut reply, mut answer), (progress_counts, mut counted)) = (oneshot::channel(), watch::channel((0, 0)));
        let body = move || {
            // The permit is held until the runtime is dropped, which waits for any read of a file that is stuck.
            let _permit = permit;
            handshake_budget::sync();
            let run = ServiceRun::new(concurrency, deadline.into(), progress_counts, partial_findings);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build();
            let whole = async {
                let output = work(modules, &run).await;
                if run.network.holds_answer() {
                    tokio::task::spawn_blocking(handshake_budget::save);
                    // A timeout is ignored, since the findings are valid either way.
                    let _ = tokio::time::timeout_at(run.deadline, run.network.finished()).await;
                }
                output
            };
            let output = match &runtime {
                Err(error) => Err(error.to_string()),
                Ok(runtime) => runtime.block_on(async {
                    tokio::select! {
                        output = whole => Ok(output),
                        () = reply.closed() => Err(String::new()),
                    }
                }),
            };
            // The ledger is saved first, since a command exits as soon as it has the reply.
            handshake_budget::save();
            // The caller may have stopped waiting.
            let _ = reply.send(output);
            if let Ok(runtime) = &runtime {
                runtime.block_on(run.network.finished());
                handshake_budget::save();
            }
        };
        let cannot_start = |why: String| Failure::Tool(format!("the service checks could not be started: {why}"));
        std::thread::Builder::new()
            .name("checks".into())
            .spawn(body)
            .map_err(|error| cannot_start(error.to_string()))?;
        let (started, overdue) = (Instant::now(), tokio::time::Instant::from(deadline + HANDOVER));
        let mut reported = None;
        loop {
            tokio::select! {
                biased;
                output = &mut answer => {
                    return output.map_err(|_| Failure::Bug("a service check", "it panicked".into()))?.map_err(cannot_start);
                }
                () = tokio::time::sleep_until(overdue) => return Err(Failure::TimedOut(started.elapsed())),
                Ok(()) = counted.changed(), if progress.is_some() => {
                    // MCP requires each progress notification to have a higher value than the last.
                    let (done, total) = *counted.borrow_and_update();
                    if let Some(report) = progress.filter(|_| reported != Some(done)) {
                        reported = Some(done);
                        report(done, total);
                    }
                }
            }
        }
    }
}
