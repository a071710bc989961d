//! What all the callers of one process share: the config as it was last read, and each module's runs and findings.

mod measure;
mod module_runs;
mod schedule;
mod shared;
mod since;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value, json};
use tokio::sync::{Notify, OnceCell, Semaphore};

pub(super) use measure::Starter;
pub(super) use module_runs::{Gathered, ModuleRuns};
pub(super) use shared::SharedRead;

use super::config::{Config, Labels, LastTargets};
use super::coverage::Listeners;
use super::kit::{MODULE, Subject};
use super::{Finding, Queried, Silence, TableQuery};
use crate::answer::{Failure, Status};
use crate::config::ConfigFile;
use crate::history::FindingLog;
use crate::host::Host;
use crate::platform::sources;
use crate::workers::Workers;
use since::Tracker;

const CONFIG_LANE: &str = "the config file";
/// The name under which the faults of the config itself are reported.
pub const CONFIG_CHECK: &str = "config";
/// How long a command waits for the history to say since when each fault has lasted.
const RESTORE_WAIT: Duration = Duration::from_millis(300);
/// A daemon waits longer, since it would overwrite what it had not read.
const DAEMONS_RESTORE_WAIT: Duration = Duration::from_secs(5);
const LISTINGS_AT_ONCE: usize = 16;

/// What the checks need of the layers that come after them.
pub trait Node {
    /// This node's labels, with its name under `node`.
    fn labels(&self) -> LocalBoxFuture<'_, Result<Labels, Failure>>;

    /// The live silences that cover this node.
    fn silences(&self) -> LocalBoxFuture<'_, Result<Vec<Silence>, Failure>>;

    /// Runs a table tool on this node.
    fn query<'a>(
        &'a self,
        checks: &'a Rc<Checks>,
        tool: &'a str,
        arguments: Map<String, Value>,
    ) -> LocalBoxFuture<'a, Result<Queried, Failure>>;

    /// How a query is checked without being run.
    fn table_query(&self) -> TableQuery;
}

pub struct Checks {
    pub(super) file: ConfigFile,
    pub(super) workers: Rc<Workers>,
    pub(super) node: Box<dyn Node>,
    pub(super) listeners: Listeners,
    /// It has a permit for each listing of targets that may run at once, since each has a thread.
    pub(super) listings: Arc<Semaphore>,
    /// It has one permit.
    pub(super) session_listings: Arc<Semaphore>,
    last_targets: Arc<LastTargets>,
    loading: SharedRead<Result<Rc<Config>, String>>,
    state: RefCell<State>,
    tracker: RefCell<Tracker>,
    is_restored: OnceCell<()>,
    is_scheduled: Cell<bool>,
    /// It wakes the schedule.
    has_changed: Notify,
}

struct State {
    /// The last config that had no problem. Its checks go on while the file has one.
    config: Option<Rc<Config>>,
    /// Why the file could not be used when it was last read.
    problem: Option<String>,
    read_at: Instant,
    modules: BTreeMap<&'static str, Rc<ModuleRuns>>,
    /// `max_concurrency`, and a permit for each target that may be tried at once.
    slots: (usize, Arc<Semaphore>),
}

impl Checks {
    /// It reads the config now, so that the loss of its targets is noticed even before the first run.
    pub fn new(file: ConfigFile, workers: Rc<Workers>, node: Box<dyn Node>) -> Rc<Self> {
        let last_targets = Arc::new(LastTargets::default());
        if let Ok(root) = file.read() {
            last_targets.update(&super::config::with_expectations_as_targets(root));
        }
        let state = State {
            config: None,
            problem: None,
            read_at: Instant::now(),
            modules: BTreeMap::new(),
            slots: (0, Arc::new(Semaphore::new(0))),
        };
        Rc::new(Self {
            tracker: RefCell::new(Tracker::new(FindingLog::of(workers.history()))),
            file,
            workers,
            node,
            last_targets,
            listeners: Listeners::default(),
            session_listings: Arc::new(Semaphore::new(1)),
            listings: Arc::new(Semaphore::new(LISTINGS_AT_ONCE)),
            loading: SharedRead::default(),
            state: RefCell::new(state),
            is_restored: OnceCell::new(),
            is_scheduled: Cell::new(false),
            has_changed: Notify::new(),
        })
    }

    /// Reads the config now, so that the schedule runs the modules whose settings have changed. The error says why the
    /// checks go on as they were.
    pub async fn reload(&self) -> Result<(), String> {
        self.load().await.map_err(|failure| failure.to_string())?.map(drop)
    }

    /// Reads the config. The inner error says why it cannot be used.
    pub(super) async fn load(&self) -> Result<Result<Rc<Config>, String>, Failure> {
        let restore = async {
            let wait = if self.is_scheduled.get() { DAEMONS_RESTORE_WAIT } else { RESTORE_WAIT };
            let stored = self.workers.run("the last findings", wait, FindingLog::stored).await;
            self.tracker.borrow_mut().restore(stored.ok().flatten());
        };
        self.is_restored.get_or_init(|| restore).await;
        let load = async {
            let (labels, last_targets) = (self.node.labels().await?, self.last_targets.clone());
            let has_begun = Arc::new(AtomicBool::new(false));
            let own_has_begun = has_begun.clone();
            let read = move |file: &ConfigFile, host: &Host| {
                own_has_begun.store(true, Ordering::Relaxed);
                let mut config = Config::load(file, &labels, &last_targets)?;
                config.rules.read_zone(host);
                Ok(config)
            };
            let loaded = match self.with_file(self.read_timeout(), read).await {
                Err(Failure::Busy) => return self.config().map(Ok).ok_or(Failure::Busy),
                // A wait behind the daemon's other work says nothing of the file.
                Err(failure @ Failure::TimedOut(_)) if !has_begun.load(Ordering::Relaxed) => {
                    return self.config().map(Ok).ok_or(failure);
                }
                Err(failure) => Err(format!("the config could not be read: {failure}")),
                Ok(loaded) => loaded.map(Rc::new),
            };
            self.adopt(&loaded);
            Ok(loaded)
        };
        self.loading.not_before(Instant::now(), load).await
    }

    pub(super) async fn with_file<T: Send + 'static>(
        &self,
        timeout: Duration,
        read: impl Fn(&ConfigFile, &Host) -> T + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        let file = self.file.clone();
        self.workers.run(CONFIG_LANE, timeout, move |host| read(&file, host)).await
    }

    fn adopt(&self, loaded: &Result<Rc<Config>, String>) {
        let mut state = self.state.borrow_mut();
        state.read_at = Instant::now();
        let problem = loaded.as_ref().err().cloned();
        if let Some(why) = problem.as_ref().filter(|_| problem != state.problem && self.is_scheduled.get()) {
            tracing::warn!(why, "the config cannot be used, so the checks go on as they were");
        }
        state.problem = problem;
        if let Ok(config) = loaded {
            let mut earlier = std::mem::take(&mut state.modules);
            let mut has_changed = false;
            for module in &config.modules {
                let runs = match earlier.remove(module.about.name) {
                    Some(runs) if runs.module.fingerprint == module.fingerprint => runs,
                    replaced => {
                        has_changed = true;
                        ModuleRuns::new(module.clone(), replaced.as_deref())
                    }
                };
                state.modules.insert(module.about.name, runs);
            }
            if state.slots.0 != config.general.concurrency() {
                state.slots = (config.general.concurrency(), Arc::new(Semaphore::new(config.general.concurrency())));
            }
            let is_on = |check: &str| check == CONFIG_CHECK || state.modules.contains_key(check);
            self.tracker.borrow_mut().retain(is_on);
            state.config = Some(config.clone());
            if has_changed {
                self.has_changed.notify_one();
            }
        }
        drop(state);
        // This records the changes among them.
        self.config_findings();
    }

    /// The last config that had no problem.
    pub(super) fn config(&self) -> Option<Rc<Config>> {
        self.state.borrow().config.clone()
    }

    pub(super) fn modules(&self) -> Vec<Rc<ModuleRuns>> {
        self.state.borrow().modules.values().cloned().collect()
    }

    pub(super) fn slots(&self) -> Arc<Semaphore> {
        self.state.borrow().slots.1.clone()
    }

    /// How often the module runs unasked, if it does.
    pub(super) fn interval_of(&self, runs: &ModuleRuns) -> Option<Duration> {
        runs.module.interval.filter(|_| self.is_scheduled.get())
    }

    /// The findings about the config itself, and about the modules in it that do not exist.
    pub(super) fn config_findings(&self) -> Vec<Finding> {
        let state = self.state.borrow();
        let mut findings = Vec::from_iter(state.config.iter().flat_map(|config| config.findings.clone()));
        if let Some(why) = &state.problem {
            let effect = if state.config.is_some() { "the checks go on as they were" } else { "nothing is checked" };
            let finding = Subject(CONFIG_CHECK, MODULE).is(Status::Error, format!("{effect}, because {why}"));
            let finding = super::kit::fit_to_show(finding.with_next("check_validate", json!({})));
            findings.push(Finding { check: CONFIG_CHECK.to_owned(), source: &sources::CONFIG, ..finding });
        }
        for finding in &mut findings {
            finding.set_measured(state.read_at, jiff::Timestamp::now());
        }
        self.tracker.borrow_mut().update(CONFIG_CHECK, &mut findings, true);
        findings
    }

    /// Dates the findings of a module, and records those that have changed. `is_whole` says that no target is left out.
    pub(super) fn track(&self, runs: &ModuleRuns, findings: &mut [Finding], is_whole: bool) {
        // A caller may still hold the runs of settings that have since been replaced.
        let name = runs.module.about.name;
        if self.state.borrow().modules.get(name).is_some_and(|current| std::ptr::eq(&**current, runs)) {
            self.tracker.borrow_mut().update(name, findings, is_whole);
        }
    }
}
