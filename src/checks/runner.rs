//! One run of the checks. Host modules run in the executor and services on a thread of their own, so that waiting for
//! a silent target holds up no other call.

mod partial;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join, try_join_all};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Semaphore;

use super::config::{Config, Configured, LastTargets};
use super::kit::service_thread::{self, Services};
use super::kit::{About, AnyHostCheck, Check, HOST, Listing, Observer, Subject};
use super::{Finding, Report, Validation, validate};
use crate::answer::{Failure, Gap, Status};
use crate::config::{self, ConfigFile};
use crate::host::Host;
use crate::platform::sources;
use crate::workers::{Progress, Workers};

/// Each run of the service modules has a thread, and up to `max_concurrency` sockets.
const SERVICE_RUNS_AT_ONCE: usize = 16;
const CONFIG_LANE: &str = "the config file";

/// What the runs of one process share.
pub struct Checks {
    file: ConfigFile,
    last_targets: Arc<LastTargets>,
    service_runs: Arc<Semaphore>,
}

impl Checks {
    /// It reads the config now, so that the loss of its targets is noticed even before the first run.
    pub fn new(file: ConfigFile) -> Self {
        let last_targets = Arc::new(LastTargets::default());
        if let Ok(root) = file.read() {
            last_targets.update(&root);
        }
        Self { file, last_targets, service_runs: Arc::new(Semaphore::new(SERVICE_RUNS_AT_ONCE)) }
    }

    /// Whatever has not answered after `timeout` is an ERROR finding.
    pub fn within<'a>(&'a self, workers: &'a Workers, timeout: Duration, progress: Option<Progress<'a>>) -> Runner<'a> {
        // The deadline leaves some of the timeout for making the report and sending it.
        let deadline = Instant::now() + timeout - (timeout / 10).min(Duration::from_millis(300));
        Runner { checks: self, workers, deadline, progress }
    }
}

pub struct Runner<'a> {
    checks: &'a Checks,
    workers: &'a Workers,
    deadline: Instant,
    progress: Option<Progress<'a>>,
}

type HostChecks = Vec<Arc<dyn AnyHostCheck>>;

/// Groups the host modules by lane, and gives the findings about the config itself.
fn by_lane(config: &Config) -> (BTreeMap<&'static str, HostChecks>, Vec<Finding>) {
    let (mut lanes, mut findings) = (BTreeMap::<_, HostChecks>::new(), Vec::from_iter(config.lost_targets.clone()));
    for Configured { name, check, .. } in &config.checks {
        match check {
            Check::Host(check) => lanes.entry(check.lane()).or_default().push(check.clone()),
            Check::Service(_) => {}
            Check::UnknownModule { nearest } => {
                let hint = nearest.as_ref().map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                let message = format!("FleetMind has no such module, so nothing was measured{hint}");
                let finding =
                    Subject(name, "module").is(Status::Error, message).with_next("check_list_modules", json!({}));
                findings.push(Finding { check: name.clone(), source: &sources::CONFIG, ..finding });
            }
        }
    }
    (lanes, findings)
}

impl Runner<'_> {
    pub async fn run(&self, module: Option<&str>) -> Result<Report, Failure> {
        let (started, clock) = (Timestamp::now(), Instant::now());
        let config = self.config(module).await?;
        let (lanes, mut findings) = by_lane(&config);
        let of_host = try_join_all(lanes.into_iter().map(|(lane, checks)| self.on_host(lane, checks)));
        let (of_host, of_services) = join(of_host, service_thread::probe(self.services(&config), self.progress)).await;
        findings.extend(of_services?);
        let mut unavailable = Vec::new();
        for (more, gaps) in of_host? {
            findings.extend(more);
            unavailable.extend(gaps);
        }
        let report = Report::new(findings, &config.general.runbooks, started, clock.elapsed());
        Ok(Report { labels: config.general.labels, unavailable, ..report })
    }

    pub async fn targets(&self, module: Option<&str>, discovers: bool) -> Result<Listing, Failure> {
        service_thread::list(self.services(&self.config(module).await?), discovers).await
    }

    pub async fn validate(&self) -> Result<Validation, Failure> {
        self.with_file(|file| validate(file, config::Scope::ThisHost, super::DaemonUser::Unknown)).await
    }

    /// The names of the modules that are on. The inner error says why the config cannot be used.
    pub async fn configured(&self) -> Result<Result<Vec<String>, String>, Failure> {
        Ok(self.load().await?.map(|config| {
            let mut names: Vec<String> = config.checks.into_iter().map(|check| check.name).collect();
            names.dedup();
            names
        }))
    }

    async fn config(&self, module: Option<&str>) -> Result<Config, Failure> {
        let mut config = self.load().await?.map_err(Failure::Tool)?;
        config.narrow(module).map_err(Failure::Tool)?;
        Ok(config)
    }

    async fn load(&self) -> Result<Result<Config, String>, Failure> {
        let last_targets = self.checks.last_targets.clone();
        self.with_file(move |file| Config::load(file, &last_targets)).await
    }

    async fn with_file<T: Send + 'static>(
        &self,
        read: impl Fn(&ConfigFile) -> T + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        let file = self.checks.file.clone();
        self.workers.run(CONFIG_LANE, self.time_left(), move |_| read(&file)).await
    }

    /// A read of the host gets no longer than any other call does, even if the deadline is later.
    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now()).min(self.workers.timeout())
    }

    async fn on_host(&self, lane: &'static str, checks: HostChecks) -> Result<(Vec<Finding>, Vec<Gap>), Failure> {
        let modules: Vec<&About> = checks.iter().map(|check| check.about()).collect();
        let run = move |host: &Host| {
            let mut observer = Observer::new(host);
            let findings = checks.iter().flat_map(|check| check.run(&mut observer)).collect();
            (findings, observer.into_unavailable())
        };
        match self.workers.run(lane, self.time_left(), run).await {
            Err(Failure::Busy) => Err(Failure::Busy),
            Err(failure) => {
                let finding = |about: &About| about.attribute(Subject(HOST, "module").unmeasured(&failure));
                Ok((modules.into_iter().map(finding).collect(), Vec::new()))
            }
            Ok(found) => Ok(found),
        }
    }

    fn services(&self, config: &Config) -> Services {
        let service = |Configured { name, check, .. }: &Configured| match check {
            Check::Service(service) => Some((service.clone(), config.general.retry_policy(name))),
            _ => None,
        };
        Services {
            modules: config.checks.iter().filter_map(service).collect(),
            concurrency: config.general.concurrency(),
            deadline: self.deadline,
            runs: self.checks.service_runs.clone(),
            partial_findings: None,
        }
    }
}
