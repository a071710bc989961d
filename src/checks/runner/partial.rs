//! A run for a caller that cannot wait, such as `host_overview`. Every check keeps its usual timeouts, so that a short
//! wait is never mistaken for a fault. What has not finished in time is dropped, and an ERROR finding says so.

use std::sync::PoisonError;
use std::time::Duration;

use futures_util::future::{join, join_all};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{Runner, by_lane};
use crate::answer::{Failure, Status};
use crate::checks::kit::service_thread::{self, Services};
use crate::checks::kit::{PartialFindings, Subject};
use crate::checks::{Finding, Report};
use crate::text::readable;

impl Runner<'_> {
    pub async fn run_partially(&self, wait: Duration) -> Report {
        let (started, clock) = (Timestamp::now(), Instant::now());
        let until = clock + wait;
        let config = match within(self.config(None), until, wait).await {
            Ok(config) => config,
            Err(why) => {
                let finding = unchecked(&["all"], "config", &why).with_next("check_validate", json!({}));
                return Report::new(vec![finding], &[], started, clock.elapsed());
            }
        };
        let (lanes, mut findings) = by_lane(&config);
        let of_host = join_all(lanes.into_iter().map(async |(lane, checks)| {
            let names: Vec<&str> = checks.iter().map(|check| check.about().name).collect();
            let found = within(self.on_host(lane, checks), until, wait).await;
            found.unwrap_or_else(|why| (vec![unchecked(&names, "host", &why)], Vec::new()))
        }));
        let of_services = async {
            let partial_findings = PartialFindings::default();
            let services = Services { partial_findings: Some(partial_findings.clone()), ..self.services(&config) };
            let names: Vec<&str> = services.distinct_modules().iter().map(|about| about.name).collect();
            let found = within(service_thread::probe(services, None), until, wait).await;
            found.unwrap_or_else(|why| {
                let mut found = std::mem::take(&mut *partial_findings.lock().unwrap_or_else(PoisonError::into_inner));
                found.push(unchecked(&names, if found.is_empty() { "targets" } else { "other targets" }, &why));
                found
            })
        };
        let (of_host, of_services) = join(of_host, of_services).await;
        let (of_host, gaps): (Vec<_>, Vec<_>) = of_host.into_iter().unzip();
        findings.extend(of_host.into_iter().flatten().chain(of_services));
        Report {
            unavailable: gaps.concat(),
            ..Report::new(findings, &config.general.runbooks, started, clock.elapsed())
        }
    }
}

/// `until` is the end of the whole `wait`, which the error names.
async fn within<T>(
    work: impl Future<Output = Result<T, Failure>>,
    until: Instant,
    wait: Duration,
) -> Result<T, Failure> {
    let late = |_| Failure::Tool(format!("no answer within {}", readable::duration(wait.as_secs_f64())));
    timeout_at(until, work).await.map_err(late)?
}

fn unchecked(modules: &[&str], target: &str, why: &Failure) -> Finding {
    let arguments = if let [only] = modules { json!({"module": only}) } else { json!({"limit": 15}) };
    let finding = Subject(target, "module").is(Status::Error, format!("not checked: {why}"));
    Finding { check: modules.join(", "), ..finding.with_next("check_run", arguments) }
}
