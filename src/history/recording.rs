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

use super::firewall_topic::FirewallSchedule;
use super::orphaned_store::{self, OrphanedStore};
use super::survey::SurveyState;
use super::{access, gaps, gauges, top};
use crate::config::settings::Settings;
use crate::host::Host;
use crate::workers::Workers;

/// The deadline is generous, since the history of a very slow host is the one that matters most.
const DEADLINE: Duration = Duration::from_secs(30);

/// A recorder that has yet to be started.
pub struct Recording {
    interval: Duration,
    max_bytes: u64,
    path: Result<PathBuf, String>,
    backlog: Arc<Backlog>,
    /// This is set if the node begins a new history, and another slot has one that may be its own.
    orphaned_store: Option<OrphanedStore>,
}

impl Recording {
    /// `slot` is this node's own directory, or why it has none.
    pub fn unless_off(settings: &Settings, slot: Result<PathBuf, String>) -> Option<Self> {
        let path = slot.map(|slot| slot.join(access::file_name(settings)));
        (!settings.history.no_history).then(|| Self {
            interval: settings.history.history_interval,
            max_bytes: u64::from(settings.history.history_max_mib) << 20,
            orphaned_store: path.as_deref().ok().filter(|path| !path.exists()).and_then(orphaned_store::find),
            path,
            backlog: Arc::default(),
        })
    }

    pub fn access(&self) -> Access {
        Access::Own { path: self.path.clone(), backlog: self.backlog.clone() }
    }

    pub fn start(self, workers: Rc<Workers>) -> ActorRef<Recorder> {
        if let Some(OrphanedStore { gap, .. }) = self.orphaned_store {
            tracing::warn!(why = gap.why, fix = %gap.fix, "this node begins a new history, without {}", gap.what);
        }
        let source = HostSource {
            workers,
            interval: self.interval,
            counters: RefCell::default(),
            survey_state: RefCell::default(),
            unsampled: RefCell::default(),
            firewall: FirewallSchedule::default(),
        };
        let store = self.path.ok().map(|path| Store::new(path, self.max_bytes));
        Recorder::supervised(Rc::new(source), self.interval, store, self.backlog)
    }
}

struct HostSource {
    workers: Rc<Workers>,
    interval: Duration,
    counters: RefCell<Arc<(Option<gauges::Counters>, top::Counters)>>,
    survey_state: RefCell<Arc<SurveyState>>,
    /// What the last sample could not read. It is stored with the next survey.
    unsampled: RefCell<Option<Arc<Inventory>>>,
    firewall: FirewallSchedule,
}

impl HostSource {
    /// Runs a read on a worker. Since a read may be started over, it is given the state and returns the next one, which
    /// is kept only if the read finishes.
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

impl Source for HostSource {
    fn resume(&self, stored: StoredState) {
        self.survey_state.replace(Arc::new(SurveyState::resumed(stored, self.interval)));
    }

    fn sample(self: Rc<Self>) -> LocalBoxFuture<'static, Option<(Moment, Values)>> {
        async move {
            let read = self.step("the recorder's sample", &self.counters, |(of_host, of_top), host| {
                let now = Moment::now();
                let (steady, of_host) = gauges::read(host, of_host.as_ref());
                // The gaps from reading the host's metrics are dropped, since a missing series is obvious. Those from
                // reading processes are kept, since no one can see that a process is missing from a top list.
                host.take_gaps();
                let (top, of_top) = top::read(host, of_top);
                ((now, Values { steady, top }, gaps::unsampled(host.gaps())), (Some(of_host), of_top))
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
            let firewall = self.firewall.ask_if_due(self.workers.helper(), self.interval, is_thorough).await;
            let read = move |state: &SurveyState, host: &Host| state.survey(host, is_thorough, firewall.as_ref());
            let mut survey = self.step("the recorder's survey", &self.survey_state, read).await?;
            let unsampled = self.unsampled.borrow().clone();
            if let Some(unsampled) = unsampled {
                survey.inventories.insert(gaps::UNSAMPLED.to_owned(), unsampled);
            }
            Some(survey)
        }
        .boxed_local()
    }
}
