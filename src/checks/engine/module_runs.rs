//! When one module runs. Every caller and the schedule ask here, so that they share runs.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;

use super::Checks;
use super::measure::{self, Starter};
use crate::answer::{Gap, Status};
use crate::checks::Finding;
use crate::checks::config::ConfiguredModule;
use crate::checks::kit::{Activity, Board, Entry, Key, MODULE, Measurement};

/// However many callers ask for fresh findings, a server is asked no more often than this.
const LEAST_TIME_BETWEEN_PROBES: Duration = Duration::from_secs(1);
/// A caller who names no age joins a run that began no longer ago than this.
const JOINS_WITHIN: Duration = Duration::from_secs(1);
/// Runs overlap while a target is silent, or a handshake is being finished.
const THREADS_PER_MODULE: usize = 16;

pub struct ModuleRuns {
    pub module: ConfiguredModule,
    pub board: Arc<Board>,
    pub threads: Arc<Semaphore>,
    /// What was measured before this is of other settings.
    pub created: Instant,
    /// The runs that have not ended, by when they began.
    running: RefCell<BTreeMap<Instant, JoinHandle<()>>>,
    last_start: Cell<Option<Instant>>,
    /// When the newest run that has ended began.
    last_whole_start: Cell<Option<Instant>>,
    has_ended: Notify,
}

/// A module's findings, as they are put together from its board.
#[derive(Default)]
pub struct Gathered {
    pub findings: Vec<Finding>,
    pub gaps: Vec<Gap>,
    pub oldest: Option<Arc<Measurement>>,
    /// The targets that have no measurement that would do.
    pub unanswered: Vec<(Key, Activity)>,
}

impl ModuleRuns {
    pub fn new(module: ConfiguredModule, replaced: Option<&Self>) -> Rc<Self> {
        Rc::new(Self {
            module,
            board: Arc::new(replaced.map(|replaced| replaced.board.successor()).unwrap_or_default()),
            threads: replaced.map_or_else(|| Arc::new(Semaphore::new(THREADS_PER_MODULE)), |old| old.threads.clone()),
            created: Instant::now(),
            running: RefCell::default(),
            last_start: Cell::new(None),
            last_whole_start: Cell::new(None),
            has_ended: Notify::new(),
        })
    }

    pub fn last_start(&self) -> Option<Instant> {
        self.last_start.get()
    }

    pub fn last_whole_start(&self) -> Option<Instant> {
        self.last_whole_start.get()
    }

    /// The start of the run that a caller who comes now may join, or else the present.
    pub fn joinable_start(&self) -> Instant {
        let newest = self.running.borrow().keys().next_back().copied();
        newest.filter(|started| started.elapsed() <= JOINS_WITHIN).unwrap_or_else(Instant::now)
    }

    /// Whether a run that began no earlier than `earliest` has ended.
    pub fn has_run_since(&self, earliest: Instant) -> bool {
        self.last_whole_start.get() >= Some(earliest)
    }

    /// Returns once every target has a measurement that began no earlier than `earliest`. The runs that it starts go
    /// on if the future is dropped, so that the next caller finds their findings.
    pub async fn measured_since(self: &Rc<Self>, earliest: Instant, checks: &Rc<Checks>, starter: Starter) {
        let spacing = if self.module.asks_servers() { LEAST_TIME_BETWEEN_PROBES } else { Duration::ZERO };
        loop {
            let (mut is_whole, mut was_passed_over) = (self.has_run_since(earliest), false);
            for entry in self.board.entries().values().filter(|entry| entry.since(earliest).is_none()) {
                is_whole = false;
                // The newest run left this target to an earlier one, whose answer turned out to be too old.
                was_passed_over |= entry.activity == Activity::Idle && Some(entry.listed_at) >= self.last_start.get();
            }
            if is_whole {
                return;
            }
            let mut look_again_at = Instant::now() + LEAST_TIME_BETWEEN_PROBES;
            if was_passed_over || self.last_start.get() < Some(earliest) {
                match self.last_start.get().map(|last| last + spacing).filter(|next| *next > Instant::now()) {
                    Some(next) => look_again_at = next,
                    None => self.start(checks, starter),
                }
            }
            // A target may be done before its run has ended, so the board is looked at either way.
            let _ = tokio::time::timeout_at(look_again_at.into(), self.has_ended.notified()).await;
        }
    }

    pub fn start(self: &Rc<Self>, checks: &Rc<Checks>, starter: Starter) {
        let started = Instant::now();
        self.last_start.set(Some(started));
        let run = measure::run(checks.clone(), self, started, starter);
        // The task must not keep its own runs alive, since dropping them is what ends it when the settings change.
        let (own, checks) = (Rc::downgrade(self), checks.clone());
        let task = actix::spawn(async move {
            run.await;
            let Some(own) = own.upgrade() else { return };
            own.board.drop_unlisted(started);
            own.running.borrow_mut().remove(&started);
            own.last_whole_start.set(own.last_whole_start.get().max(Some(started)));
            // This records what has changed.
            own.gather(&checks, |entry| entry.latest.as_ref());
            own.has_ended.notify_waiters();
        });
        self.running.borrow_mut().insert(started, task);
    }

    /// The findings of the measurements that `choose` picks, each with its age and its `since`.
    pub fn gather(&self, checks: &Checks, choose: impl Fn(&Entry) -> Option<&Arc<Measurement>>) -> Gathered {
        let mut all = Gathered::default();
        let mut namesakes = HashMap::<String, usize>::new();
        for (key, entry) in self.board.entries().iter() {
            // Servers of one name are numbered in the config's order, so that none takes another's name when it fails.
            let number = entry
                .endpoint
                .as_ref()
                .map_or(1, |_| *namesakes.entry(key.target.clone()).and_modify(|count| *count += 1).or_insert(1));
            let suffix = if number > 1 { format!(" #{number}") } else { String::new() };
            let Some(measurement) = choose(entry) else {
                // A target that no run of these settings has listed is one that the config no longer has.
                if entry.activity != Activity::Idle || entry.since(self.created).is_some() {
                    let mut key = key.clone();
                    key.target.push_str(&suffix);
                    all.unanswered.push((key, entry.activity));
                }
                continue;
            };
            for mut finding in measurement.findings.iter().cloned() {
                finding.set_measured(measurement.started, measurement.started_at);
                finding.target.push_str(&suffix);
                all.findings.push(finding);
            }
            all.gaps.extend(measurement.gaps.iter().cloned());
            if all.oldest.as_ref().is_none_or(|oldest| measurement.started < oldest.started) {
                all.oldest = Some(measurement.clone());
            }
        }
        number_repeats(&mut all.findings);
        let has_failed = all.findings.iter().any(|finding| finding.aspect == MODULE && finding.status == Status::Error);
        checks.track(
            self,
            &mut all.findings,
            all.unanswered.is_empty() && !has_failed && self.has_run_since(self.created),
        );
        all
    }
}

impl Drop for ModuleRuns {
    fn drop(&mut self) {
        self.running.get_mut().values().for_each(JoinHandle::abort);
    }
}

/// Alerts and `since` go by a finding's target and aspect, so two targets of one name must not share those.
fn number_repeats(findings: &mut [Finding]) {
    let mut counts = HashMap::new();
    for finding in findings {
        let count = counts.entry((finding.target.clone(), finding.aspect)).or_insert(0);
        *count += 1;
        if *count > 1 {
            finding.target = format!("{} #{count}", finding.target);
        }
    }
}
