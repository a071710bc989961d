//! Each run has a thread and a runtime of its own. Handshakes then never delay the daemon's main thread, and whatever a
//! client library leaves running ends with the run, sockets and all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::attempts::ServiceRun;
use super::sessions::Sessions;
use super::{AnyServiceCheck, Listing, Network, RetryPolicy, Sheet, handshake_budget};
use crate::answer::Failure;

/// How long a run that has reached its deadline is given to hand over what it has.
const HANDOVER: Duration = Duration::from_millis(200);

pub struct ServiceThread {
    /// It has a permit for each target that may be tried at once.
    pub slots: Arc<Semaphore>,
    pub deadline: Instant,
    /// True if the process may exit before a server that is slow to greet has done so.
    pub cannot_wait: bool,
    /// It is held until the thread ends, and so bounds the threads that a stuck file can hold.
    pub permit: OwnedSemaphorePermit,
}

impl ServiceThread {
    pub async fn probe(
        self,
        blocks: Vec<(Arc<dyn AnyServiceCheck>, Sheet)>,
        policy: RetryPolicy,
    ) -> Result<(), Failure> {
        self.run(async move |run: &ServiceRun| {
            join_all(blocks.into_iter().map(|(service, sheet)| service.probe_all(run, policy, sheet))).await;
        })
        .await
    }

    pub async fn list(self, services: Vec<Arc<dyn AnyServiceCheck>>, discovers: bool) -> Result<Listing, Failure> {
        self.run(async move |run: &ServiceRun| {
            Listing::joined(join_all(services.into_iter().map(|service| service.list(run, discovers))).await)
        })
        .await
    }

    pub async fn sessions(
        self,
        services: Vec<Arc<dyn AnyServiceCheck>>,
        only: Option<String>,
    ) -> Result<Vec<(String, Option<Sessions>)>, Failure> {
        self.run(async move |run: &ServiceRun| {
            let asked = services.into_iter().map(|service| service.sessions(run, only.as_deref()));
            join_all(asked).await.into_iter().flatten().collect()
        })
        .await
    }

    /// Runs work that makes connections and is no check.
    pub async fn with_network<T: Send + 'static>(
        self,
        work: impl AsyncFnOnce(&Network) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        self.run(async move |run: &ServiceRun| work(&run.network).await).await
    }

    /// Runs `work` on a new thread. Dropping the future ends that work, except for the handshakes that must be
    /// finished.
    async fn run<T: Send + 'static>(
        self,
        work: impl AsyncFnOnce(&ServiceRun) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let Self { slots, deadline, cannot_wait, permit } = self;
        let (mut reply, answer) = oneshot::channel();
        let body = move || {
            // The permit is held until the runtime is dropped, which waits for any read of a file that is stuck.
            let _permit = permit;
            handshake_budget::sync();
            let run = ServiceRun::new(slots, deadline.into(), cannot_wait);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build();
            let whole = async {
                let output = work(&run).await;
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
        let started = Instant::now();
        let answer = tokio::time::timeout_at((deadline + HANDOVER).into(), answer).await;
        let answer = answer.map_err(|_| Failure::TimedOut(started.elapsed()))?;
        answer.map_err(|_| Failure::Bug("a service check", "it panicked".into()))?.map_err(cannot_start)
    }
}
