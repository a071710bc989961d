//! What one caller gets of the checks: findings that are as fresh as it needs, by its own deadline.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, join, join_all};
use tokio::time::timeout_at;

use super::config::{Config, ConfiguredModule};
use super::coverage::{self, NotCovered};
use super::engine::{ModuleRuns, Starter};
use super::kit::service_thread::ServiceThread;
use super::kit::sessions::Session;
use super::kit::{Activity, Entry, Key, Listing, MODULE, Subject};
use super::report::{Draft, ModuleAge};
use super::validation::{DaemonUser, Validator};
use super::{Checks, Finding, Report, Validation};
use crate::answer::{Failure, Fix, Gap};
use crate::config::Scope;
use crate::text::{readable, suggest};
use crate::workers::Progress;

/// A measurement stands in for one that is late while it is no older than this, or than two of its intervals.
const STAND_IN_AGE: Duration = Duration::from_secs(120);
/// A stand-in that is younger than this is as good as new, and needs no gap.
const AS_GOOD_AS_NEW: Duration = Duration::from_secs(5);
const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

pub struct Runner<'a> {
    checks: &'a Rc<Checks>,
    deadline: Instant,
    progress: Option<Progress<'a>>,
}

/// Which findings a caller asks for.
#[derive(Default)]
pub struct Wanted {
    pub module: Option<String>,
    pub max_age: Option<Duration>,
    /// A module that is off gives no findings, where it would be an error. A merge asks so, since nodes differ.
    pub may_be_off: bool,
}

/// One module that a caller waits for.
struct Awaited {
    runs: Rc<ModuleRuns>,
    /// A measurement will do if it began no earlier than this.
    earliest: Instant,
    /// One that began no earlier than this stands in for it, if the caller cannot wait any longer.
    earliest_stand_in: Instant,
}

impl<'a> Runner<'a> {
    pub fn new(checks: &'a Rc<Checks>, timeout: Duration, progress: Option<Progress<'a>>) -> Self {
        // The deadline leaves some of the timeout for making the report and sending it.
        let deadline = Instant::now() + timeout - (timeout / 10).min(Duration::from_millis(300));
        Self { checks, deadline, progress }
    }

    /// Whatever has not answered by the deadline is an ERROR finding.
    pub async fn run(&self, wanted: &Wanted) -> Result<Report, Failure> {
        let mut draft = Draft::new();
        let config = self.config().await?;
        let only = super::chosen(wanted.module.as_deref());
        let is_wanted = |name: &str| only.as_ref().is_none_or(|only| only == name);
        if let Some(why) = only.as_ref().and_then(|name| config.why_off(name)) {
            if !wanted.may_be_off {
                return Err(Failure::Tool(why));
            }
            draft.add_gaps([Gap::absent("findings", why, Fix::NONE)]);
        }
        // A fault that lowers one of these findings must be as fresh as they are.
        let is_needed = |name| is_wanted(name) || only.as_ref().is_some_and(|only| config.rules.depends(only, name));
        let needed = self.checks.modules().into_iter().filter(|runs| is_needed(runs.module.about.name));
        let modules: Vec<Awaited> = needed.map(|runs| self.awaited(runs, wanted.max_age, draft.asked, false)).collect();
        let listeners =
            only.is_none().then(|| timeout_at(self.deadline.into(), self.checks.listeners.read(self.checks)));
        let (listeners, ()) = join(OptionFuture::from(listeners), self.wait(&modules, self.deadline, false)).await;

        for module in &modules {
            if !is_wanted(module.runs.module.about.name) {
                let causes = module.runs.gather(self.checks, |entry| entry.since(module.earliest_stand_in));
                draft.other_findings.extend(causes.findings);
                continue;
            }
            let unanswered = self.add(module, &mut draft);
            // A read that never got a worker was held up by other calls, and not by the host.
            if !module.runs.module.asks_servers()
                && unanswered.iter().any(|(_, _, activity)| *activity == Activity::Queued)
            {
                return Err(Failure::Busy);
            }
            draft.findings.extend(unanswered.into_iter().map(|late| late_finding(&module.runs, late)));
        }
        draft.findings.extend(self.checks.config_findings().into_iter().filter(|finding| is_wanted(&finding.check)));
        if let Some(listeners) = listeners {
            coverage::add(self.checks, &config, listeners.ok().and_then(Result::ok), &mut draft);
        }
        Ok(draft.finish(Some(&config), &self.checks.node.silences().await?))
    }

    /// For a caller that cannot wait for long, such as the overview. Every check keeps its usual timeouts, so that a
    /// short wait is never mistaken for a fault: what is not done in time is named in a gap.
    pub async fn run_within(&self, wait: Duration) -> Result<Report, Failure> {
        let mut draft = Draft::new();
        let until = draft.asked + wait;
        let late = |what: &str, draft: &mut Draft| {
            let why = format!("not checked within {}", readable::duration(wait.as_secs_f64()));
            draft.not_covered.push(NotCovered::source(what, "it is still being checked"));
            draft.add_gaps([Gap::timeout(format!("the findings of {what}"), why, "call check_run, which waits")]);
            draft.late.push(what.to_owned());
        };
        // If the config is late or has a problem, the last one that was read is used.
        let is_loaded = matches!(timeout_at(until.into(), self.checks.load()).await, Ok(Ok(_)));
        let config = self.checks.config();
        if !is_loaded && config.is_none() {
            late("every module", &mut draft);
        }
        let awaited = |runs| self.awaited(runs, None, draft.asked, true);
        let modules: Vec<Awaited> = self.checks.modules().into_iter().map(awaited).collect();
        let listeners = timeout_at(until.into(), self.checks.listeners.read(self.checks));
        let (listeners, ()) = join(listeners, self.wait(&modules, until, true)).await;
        for module in &modules {
            if !self.add(module, &mut draft).is_empty() {
                late(module.runs.module.about.name, &mut draft);
            }
        }
        draft.findings.extend(self.checks.config_findings());
        if let Some(config) = &config {
            coverage::add(self.checks, config, listeners.ok().and_then(Result::ok), &mut draft);
        }
        Ok(draft.finish(config.as_deref(), &self.checks.node.silences().await?))
    }

    /// The findings of the scheduled modules, as they stand. It runs no check, and reads nothing. The other modules'
    /// findings may be of any age, and so must neither page nor lower a finding that would.
    pub async fn latest(&self) -> Result<Report, Failure> {
        let mut draft = Draft::new();
        for runs in self.checks.modules().into_iter().filter(|runs| self.checks.interval_of(runs).is_some()) {
            let gathered = runs.gather(self.checks, |entry| entry.latest.as_ref());
            draft.add_module(ModuleAge::of(self.checks, &runs, gathered.oldest.as_deref()), gathered);
        }
        draft.findings.extend(self.checks.config_findings());
        Ok(draft.finish(self.checks.config().as_deref(), &self.checks.node.silences().await?))
    }

    fn awaited(&self, runs: Rc<ModuleRuns>, max_age: Option<Duration>, asked: Instant, is_hurried: bool) -> Awaited {
        let ago = |age| asked.checked_sub(age).map_or(runs.created, |time: Instant| time.max(runs.created));
        let interval = self.checks.interval_of(&runs);
        let earliest = match max_age {
            Some(age) => ago(age),
            // Looking at the host is quick and loads no server, so a caller gets it as it is now.
            None if interval.is_none() || runs.module.is_of_host() => runs.joinable_start(),
            None => runs.created,
        };
        let takes_stand_in = max_age.is_none() && (is_hurried || interval.is_some());
        let stand_in_age = STAND_IN_AGE.max(interval.unwrap_or_default() * 2);
        let earliest_stand_in = if takes_stand_in { ago(stand_in_age).min(earliest) } else { earliest };
        Awaited { runs, earliest, earliest_stand_in }
    }

    async fn wait(&self, modules: &[Awaited], until: Instant, cannot_wait: bool) {
        let starter = Starter { deadline: self.deadline, cannot_wait };
        let all =
            join_all(modules.iter().map(|module| module.runs.measured_since(module.earliest, self.checks, starter)));
        let mut reported = None;
        let mut report_progress = || {
            let Some(report) = self.progress else { return };
            let (mut done, mut total) = (0, 0);
            for module in modules.iter().filter(|module| module.runs.module.asks_servers()) {
                let entries = module.runs.board.entries();
                done += entries.values().filter_map(|entry| entry.since(module.earliest)).count();
                total += entries.len();
            }
            // MCP requires each progress notification to have a higher value than the last.
            if total > 0 && Some(done) > reported {
                reported = Some(done);
                report(done, total);
            }
        };
        let mut all = std::pin::pin!(timeout_at(until.into(), all));
        while tokio::time::timeout(PROGRESS_PERIOD, &mut all).await.is_err() {
            report_progress();
        }
        report_progress();
    }

    /// Adds what the module has, and returns the target, the aspect and the activity of each thing that it lacks.
    fn add(&self, Awaited { runs, earliest, earliest_stand_in }: &Awaited, draft: &mut Draft) -> Vec<Unanswered> {
        let mut gathered = runs.gather(self.checks, |entry: &Entry| entry.since(*earliest_stand_in));
        let name = runs.module.about.name;
        let stand_in = gathered.oldest.as_ref().filter(|oldest| oldest.started < *earliest);
        if let Some(age) = stand_in.map(|oldest| oldest.started.elapsed()).filter(|age| *age > AS_GOOD_AS_NEW) {
            let why = format!("its run has not ended, so these are {} old", readable::duration(age.as_secs() as f64));
            let gap =
                Gap::timeout(format!("the newest findings of {name}"), why, "call check_run with max_age_seconds");
            gathered.gaps.push(gap.in_general(format!("the newest findings of {name}")));
        }
        let describe = |(Key { target, aspect, .. }, activity)| (target, aspect, activity);
        let mut unanswered: Vec<Unanswered> =
            std::mem::take(&mut gathered.unanswered).into_iter().map(describe).collect();
        if unanswered.is_empty() && gathered.oldest.is_none() && !runs.has_run_since(*earliest_stand_in) {
            unanswered.push((runs.module.whole_target().to_owned(), MODULE, Activity::Idle));
        }
        draft.add_module(ModuleAge::of(self.checks, runs, gathered.oldest.as_deref()), gathered);
        unanswered
    }

    pub async fn targets(&self, module: Option<&str>, discovers: bool) -> Result<Listing, Failure> {
        let (config, only) = (self.config().await?, super::chosen(module));
        if let Some(why) = only.as_ref().and_then(|name| config.why_off(name)) {
            return Err(Failure::Tool(why));
        }
        let modules = config.modules.iter().filter(|module| only.as_ref().is_none_or(|only| only == module.about.name));
        let services = modules.flat_map(ConfiguredModule::services).collect();
        let permit = self.checks.listings.clone().try_acquire_owned().map_err(|_| Failure::Busy)?;
        let thread = ServiceThread { slots: self.checks.slots(), deadline: self.deadline, cannot_wait: false, permit };
        thread.list(services, discovers).await
    }

    /// The sessions of the database that findings call `only`, or of every one. Callers take turns, so that however many
    /// there are, they hold one connection to each server.
    pub async fn database_sessions(&self, only: Option<String>) -> Result<(Vec<Session>, Vec<Gap>), Failure> {
        let services = self.config().await?.modules.iter().flat_map(ConfiguredModule::services).collect();
        let permit = timeout_at(self.deadline.into(), self.checks.session_listings.clone().acquire_owned()).await;
        let permit = permit.ok().and_then(Result::ok).ok_or(Failure::Busy)?;
        let thread = ServiceThread { slots: self.checks.slots(), deadline: self.deadline, cannot_wait: false, permit };
        let targets = thread.sessions(services, only.clone()).await?;
        if targets.is_empty() {
            let fix = "give checks.postgres or checks.mysql a target";
            return Ok((Vec::new(), vec![Gap::absent("database sessions", "the config names no database", fix)]));
        }
        if let Some(only) = only.filter(|_| targets.iter().all(|(_, sessions)| sessions.is_none())) {
            return Err(Failure::Tool(suggest::unknown(
                "target",
                &only,
                targets.iter().map(|(name, _)| name.as_str()),
            )));
        }
        let (sessions, gaps): (Vec<_>, Vec<_>) =
            targets.into_iter().filter_map(|(_, own)| own).map(|own| (own.all, own.gaps)).unzip();
        Ok((sessions.concat(), gaps.concat()))
    }

    pub async fn validate(&self) -> Result<Validation, Failure> {
        let validator = Validator {
            scope: Scope::ThisHost,
            daemon_user: DaemonUser::Unknown,
            labels: self.checks.node.labels().await?,
            table_query: self.checks.node.table_query(),
        };
        self.checks.with_file(self.checks.workers.timeout(), move |file, _| validator.validate(file)).await
    }

    /// The names of the modules that are on. The inner error says why the config cannot be used.
    pub async fn configured(&self) -> Result<Result<Vec<String>, String>, Failure> {
        Ok(self.load().await?.map(|config| config.names().map(str::to_owned).collect()))
    }

    async fn config(&self) -> Result<Rc<Config>, Failure> {
        self.load().await?.map_err(Failure::Tool)
    }

    async fn load(&self) -> Result<Result<Rc<Config>, String>, Failure> {
        let started = Instant::now();
        timeout_at(self.deadline.into(), self.checks.load()).await.map_err(|_| Failure::TimedOut(started.elapsed()))?
    }
}

type Unanswered = (String, &'static str, Activity);

/// This finding is the caller's own. The run goes on, and may yet get its answer.
fn late_finding(runs: &ModuleRuns, (target, aspect, activity): Unanswered) -> Finding {
    let why = match activity {
        Activity::TriedSince(since) => {
            let waited = (since.elapsed().as_secs_f64() * 10.0).round() / 10.0;
            format!("no answer within {}, the call's deadline", readable::duration(waited))
        }
        Activity::Queued => "it was not tried: other targets held every slot until the deadline".to_owned(),
        Activity::Idle => "it was not tried again before the call's deadline".to_owned(),
    };
    let mut finding = runs.module.about.attribute(Subject(&target, aspect).unmeasured(why));
    finding.set_measured(Instant::now(), jiff::Timestamp::now());
    finding
}
