//! A run for a caller that cannot wait. Every check has its usual timeouts, so that none mistakes haste for a fault;
//! what has not finished is dropped, and is an ERROR finding that says so.

use std::sync::PoisonError;
use std::time::Duration;

use futures_util::future::{join, join_all};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{Runner, by_lane};
use crate::answer::{Failure, Status};
use crate::checks::finding::Subject;
use crate::checks::service::{self, Services, SoFar};
use crate::checks::{Finding, Report};
use crate::text::readable;

impl Runner<'_> {
    pub async fn glance(&self, wait: Duration) -> Report {
        let (started, clock) = (Timestamp::now(), Instant::now());
        let until = clock + wait;
        let late = || Failure::Tool(format!("no answer within {}", readable::duration(wait.as_secs_f64())));
        let config = match timeout_at(until, self.config(None)).await.unwrap_or_else(|_| Err(late())) {
            Ok(config) => config,
            Err(why) => {
                let finding = unchecked(&["all"], "config", &why).then("check_validate", json!({}));
                return Report::new(vec![finding], &[], started, clock.elapsed());
            }
        };
        let (lanes, mut findings) = by_lane(&config);
        let of_host = join_all(lanes.into_iter().map(async |(lane, checks)| {
            let names: Vec<String> = checks.iter().map(|(name, _)| name.clone()).collect();
            let found = timeout_at(until, self.on_host(lane, checks)).await.unwrap_or_else(|_| Err(late()));
            found.unwrap_or_else(|why| (vec![unchecked(&names, "host", &why)], Vec::new()))
        }));
        let of_services = async {
            let so_far = SoFar::default();
            let services = Services { so_far: Some(so_far.clone()), ..self.services(&config) };
            let mut names: Vec<&str> = services.modules.iter().map(|(service, _)| service.name()).collect();
            names.dedup();
            timeout_at(until, service::probe(services, None)).await.unwrap_or_else(|_| Err(late())).unwrap_or_else(
                |why| {
                    let mut found = std::mem::take(&mut *so_far.lock().unwrap_or_else(PoisonError::into_inner));
                    found.push(unchecked(&names, if found.is_empty() { "targets" } else { "other targets" }, &why));
                    found
                },
            )
        };
        let (of_host, of_services) = join(of_host, of_services).await;
        let (of_host, notes): (Vec<_>, Vec<_>) = of_host.into_iter().unzip();
        findings.extend(of_host.into_iter().flatten().chain(of_services));
        Report {
            unavailable: notes.concat(),
            ..Report::new(findings, &config.general.runbooks, started, clock.elapsed())
        }
    }
}

fn unchecked(modules: &[impl AsRef<str>], target: &str, why: &Failure) -> Finding {
    let modules: Vec<&str> = modules.iter().map(AsRef::as_ref).collect();
    let arguments = if let [only] = modules[..] { json!({"module": only}) } else { json!({"limit": 15}) };
    let finding = Subject(target, "module").is(Status::Error, format!("not checked: {why}"));
    Finding { check: modules.join(", "), ..finding.then("check_run", arguments) }
}
