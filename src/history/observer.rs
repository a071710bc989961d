//! The recorder's source: this host, read on the executor like any call, so that no stuck read stops the recording.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fleetmind_actors::history::{
    Access, Backlog, Inventory, Moment, Recorder, Source, Store, StoredState, Survey, Values,
};
use fleetmind_actors::supervisor::ActorRef;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::left_behind::{self, LeftBehind};
use super::survey::Known;
use super::{access, gauges, top, unknown};
use crate::config::settings::Settings;
use crate::host::Host;
use crate::workers::Workers;

/// A host that is this slow is one whose history matters.
const DEADLINE: Duration = Duration::from_secs(30);

/// A recorder that has yet to be started.
pub struct Recording {
    interval: Duration,
    max_bytes: u64,
    path: Result<PathBuf, String>,
    backlog: Arc<Backlog>,
    /// Of a node that begins a new history beside one that may be its own.
    left_behind: Option<LeftBehind>,
}

impl Recording {
    /// `slot` is this node's own directory, or why it has none.
    pub fn unless_off(settings: &Settings, slot: Result<PathBuf, String>) -> Option<Self> {
        let path = slot.map(|slot| slot.join(access::file_name(settings)));
        (!settings.history.no_history).then(|| Self {
            interval: settings.history.history_interval,
            max_bytes: u64::from(settings.history.history_max_mib) << 20,
            left_behind: path.as_deref().ok().filter(|path| !path.exists()).and_then(left_behind::find),
            path,
            backlog: Arc::default(),
        })
    }

    pub fn access(&self) -> Access {
        Access::Own { path: self.path.clone(), backlog: self.backlog.clone() }
    }

    pub fn start(self, workers: Rc<Workers>) -> ActorRef<Recorder> {
        if let Some(LeftBehind { note, .. }) = self.left_behind {
            tracing::warn!(why = note.why, fix = %note.fix, "this node begins a new history, without {}", note.what);
        }
        let (counters, known, unsampled) = Default::default();
        let observer = Observer { workers, interval: self.interval, counters, known, unsampled };
        let store = self.path.ok().map(|path| Store::new(path, self.max_bytes));
        Recorder::supervised(Rc::new(observer), self.interval, store, self.backlog)
    }
}

struct Observer {
    workers: Rc<Workers>,
    interval: Duration,
    counters: RefCell<Arc<(Option<gauges::Counters>, top::Counters)>>,
    known: RefCell<Arc<Known>>,
    /// It goes to the store with the next survey.
    unsampled: RefCell<Option<Arc<Inventory>>>,
}

impl Observer {
    /// A read may be started over, so it is given the state and returns the next, which is kept only if it finishes.
    async fn step<S: Send + Sync + 'static, T: Send + 'static>(
        &self,
        lane: &'static str,
        state: &RefCell<Arc<S>>,
        read: impl Fn(&S, &Host) -> (T, S) + Send + Sync + 'static,
    ) -> Option<T> {
        let last = state.borrow().clone();
        let outcome = self.workers.run(lane, DEADLINE, move |host| read(&last, host)).await;
        let (found, next) = outcome.inspect_err(|why| tracing::debug!(%why, "{lane} failed")).ok()?;
        state.replace(Arc::new(next));
        Some(found)
    }
}

impl Source for Observer {
    fn resume(&self, recalled: StoredState) {
        self.known.replace(Arc::new(Known::recalled(recalled, self.interval)));
    }

    fn sample(self: Rc<Self>) -> LocalBoxFuture<'static, Option<(Moment, Values)>> {
        async move {
            let read = self.step("the recorder's sample", &self.counters, |(of_host, of_top), host| {
                let now = Moment::now();
                let (steady, of_host) = gauges::read(host, of_host.as_ref());
                // A series that is missing shows by itself. A process that is missing from the top ones does not.
                host.take_gaps();
                let (top, of_top) = top::read(host, of_top);
                ((now, Values { steady, top }, unknown::unsampled(host.gaps())), (Some(of_host), of_top))
            });
            let (now, values, unsampled) = read.await?;
            if self.unsampled.borrow().as_deref() != Some(&unsampled) {
                self.unsampled.replace(Some(Arc::new(unsampled)));
            }
            Some((now, values))
        }
        .boxed_local()
    }

    fn survey(self: Rc<Self>, is_thorough: bool) -> LocalBoxFuture<'static, Option<Survey>> {
        async move {
            let read = move |known: &Known, host: &Host| known.survey(host, is_thorough);
            let mut survey = self.step("the recorder's survey", &self.known, read).await?;
            let unsampled = self.unsampled.borrow().clone();
            survey.inventories.extend(unsampled.map(|unsampled| (unknown::UNSAMPLED.to_owned(), unsampled)));
            Some(survey)
        }
        .boxed_local()
    }
}
