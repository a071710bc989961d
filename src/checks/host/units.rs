//! systemd units that have failed or cannot be loaded, services in a restart loop, and timers whose job fails.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, ReadFailure, Reading, Subject, Thresholds};
use crate::host::Host;
use crate::host::systemd;
use crate::host::systemd::restarts::{self, Sighting};
use crate::host::systemd::timers::{self, Timer};
use crate::host::systemd::units::{self, Detail, Unit};
use crate::platform::sources;
use crate::text::glob::Glob;
use crate::workers::SYSTEMD_LANE;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Units {
    /// Automatic restarts of a service, the last of them within the window, for WARN.
    #[schemars(range(min = 1))]
    restarts_warn: u32,
    /// The same, for BAD.
    #[schemars(range(min = 1))]
    restarts_crit: u32,
    /// A service that has run this long since its last restart is out of its loop.
    restart_window_seconds: u32,
    /// Globs of unit names to leave out.
    ignore: Vec<Glob>,
}

impl Default for Units {
    fn default() -> Self {
        Self { restarts_warn: 3, restarts_crit: 10, restart_window_seconds: 300, ignore: Vec::new() }
    }
}

pub struct Snapshot {
    taken_at: Timestamp,
    unit_count: usize,
    failed: Vec<FailedUnit>,
    unloadable: Vec<UnloadableUnit>,
    restarted: Vec<RestartedService>,
    timers: Vec<Timer>,
    /// systemd listed its units, but did not answer all the questions about them.
    unread: Option<ReadFailure>,
}

struct FailedUnit {
    name: String,
    result: Option<String>,
    since: Option<Timestamp>,
}

struct UnloadableUnit {
    name: String,
    load_state: String,
    is_running: bool,
}

struct RestartedService {
    name: String,
    /// Those that still count.
    restarts: u32,
    sub_state: String,
    /// When it entered that state.
    since: Timestamp,
    /// When its main process started.
    started: Option<Timestamp>,
    result: Option<String>,
}

impl HostCheck for Units {
    const ABOUT: &'static About = &About {
        name: "units",
        summary: "systemd units that have failed or cannot be loaded, services in a restart loop, and timers whose job fails.",
        symptoms: &[
            "BAD: a unit is in the failed state.",
            "BAD: a unit's file has a bad setting, or cannot be loaded. WARN: a service still runs from before that.",
            "WARN or BAD: a service keeps ending in failure and being restarted. A daemon does not count restarts from over an hour before a service settled.",
            "WARN: the last run of an active timer's unit failed, or did not start. A run that waits for another unit is OK.",
            "ERROR: systemd runs, but does not answer.",
        ],
        source: &sources::SYSTEMD,
        other_sources: &[],
    };
    const LANE: &'static str = SYSTEMD_LANE;
    type Snapshot = Reading<Snapshot>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        let host = observer.host;
        let Some(mut all) = units::list(host) else {
            let is_booted = systemd::is_booted(host);
            let failure = observer.take_failure();
            return if is_booted { Reading::Failed(failure) } else { Reading::Absent };
        };
        all.retain(|unit| !self.is_ignored(&unit.name));
        Reading::Value(Snapshot {
            unit_count: all.len(),
            failed: failed_units(host, &all),
            unloadable: all.iter().filter_map(unloadable).collect(),
            restarted: self.restarted_services(host, &all),
            taken_at: Timestamp::now(),
            timers: timers::among(host, &all).unwrap_or_default(),
            unread: (!host.gaps().is_empty()).then(|| observer.take_failure()),
        })
    }

    fn judge(&self, snapshot: &Self::Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "units");
        snapshot.judge(subject, |snapshot| {
            let mut findings = Vec::from_iter(snapshot.unread.as_ref().map(|failure| failure.finding(subject)));
            findings.extend(snapshot.failed.iter().map(judge_failed));
            findings.extend(snapshot.unloadable.iter().map(judge_unloadable));
            findings.extend(
                snapshot.restarted.iter().filter_map(|service| self.judge_restarts(service, snapshot.taken_at)),
            );
            findings.extend(snapshot.timers.iter().filter_map(|timer| self.judge_timer(timer)));
            if findings.is_empty() {
                let count = snapshot.unit_count;
                let message = format!("none of {count} units has failed or is in a restart loop, and no timer fails");
                findings.push(subject.is(Status::Ok, message).with_next("list_systemd_units", json!({})));
            }
            findings
        })
    }
}

fn failed_units(host: &Host, all: &[Unit]) -> Vec<FailedUnit> {
    let failed: Vec<&Unit> = all.iter().filter(|unit| unit.active_state == "failed").collect();
    for detail in [Detail::Result, Detail::Since] {
        units::fetch(host, &failed, detail);
    }
    let read = |unit: &Unit| FailedUnit { name: unit.name.clone(), result: unit.result(host), since: unit.since(host) };
    failed.into_iter().map(read).collect()
}

/// A unit that is `not-found` or `masked` is usual, since units name others that need not be installed.
fn unloadable(unit: &Unit) -> Option<UnloadableUnit> {
    matches!(unit.load_state.as_str(), "bad-setting" | "error").then(|| UnloadableUnit {
        name: unit.name.clone(),
        load_state: unit.load_state.clone(),
        is_running: unit.active_state == "active" && unit.kind() != "timer",
    })
}

fn with_unit_status(finding: Finding, unit: &str) -> Finding {
    finding.with_next("unit_status", json!({"unit": unit}))
}

fn judge_failed(unit: &FailedUnit) -> Finding {
    let how = unit.result.as_ref().map(|result| format!(" with {result}")).unwrap_or_default();
    let when = unit.since.map(|time| format!(" at {time:.0}")).unwrap_or_default();
    with_unit_status(Subject(&unit.name, "failed").is(Status::Bad, format!("it failed{how}{when}")), &unit.name)
}

fn judge_unloadable(UnloadableUnit { name, load_state, is_running }: &UnloadableUnit) -> Finding {
    let (status, outcome) = if *is_running { (Status::Warn, "start again") } else { (Status::Bad, "run") };
    let message = format!("its load state is {load_state}, so it cannot {outcome}");
    with_unit_status(Subject(name, "unit_file").is(status, message), name)
}

impl Units {
    /// The running services whose recent restarts have reached a threshold.
    fn restarted_services(&self, host: &Host, all: &[Unit]) -> Vec<RestartedService> {
        // A getty restarts at each logout, so its restarts are not a fault.
        let may_loop = |unit: &&Unit| {
            let is_at_rest = matches!(unit.active_state.as_str(), "inactive" | "failed") || unit.sub_state == "exited";
            unit.kind() == "service" && !is_at_rest && !unit.name.contains("getty")
        };
        let mut services: Vec<&Unit> = all.iter().filter(may_loop).collect();
        units::fetch(host, &services, Detail::Restarts);
        services.retain(|unit| unit.restarts(host) > Some(0));
        for detail in [Detail::Result, Detail::Since, Detail::Started] {
            units::fetch(host, &services, detail);
        }
        let read = |unit: &Unit| {
            Some(RestartedService {
                name: unit.name.clone(),
                restarts: unit.restarts(host)?,
                sub_state: unit.sub_state.clone(),
                since: unit.since(host)?,
                started: unit.started(host),
                result: unit.result(host),
            })
        };
        let (mut services, now) = (Vec::from_iter(services.into_iter().filter_map(read)), Timestamp::now());
        let sightings = services.iter().map(|service| Sighting {
            name: &service.name,
            total: service.restarts,
            is_settled: !self.is_in_loop(service, now),
        });
        let recent = restarts::count_recent(host, &Vec::from_iter(sightings));
        for (service, count) in services.iter_mut().zip(recent) {
            service.restarts = count;
        }
        services.retain(|service| service.restarts >= self.restarts_warn.min(self.restarts_crit));
        services
    }

    fn is_ignored(&self, name: &str) -> bool {
        self.ignore.iter().any(|glob| glob.fits(name))
    }

    fn is_in_loop(&self, service: &RestartedService, now: Timestamp) -> bool {
        if service.sub_state.starts_with("auto-restart") {
            // A worker that ends cleanly, to be started afresh, is working as it was meant to.
            service.result.as_ref().is_some_and(|result| result != "success")
        } else {
            // A reload changes the service's state but not its process, so the process's start counts.
            now.as_second() - service.started.unwrap_or(service.since).as_second() < self.restart_window_seconds.into()
        }
    }

    fn judge_restarts(&self, service: &RestartedService, now: Timestamp) -> Option<Finding> {
        let RestartedService { name, restarts, sub_state, since, .. } = service;
        let thresholds = Thresholds::rising("restarts", f64::from(self.restarts_warn), f64::from(self.restarts_crit));
        let message = format!("it has been restarted {restarts} times, and has been {sub_state} since {since:.0}");
        self.is_in_loop(service, now).then(|| {
            with_unit_status(Subject(name, "restarts").measures((*restarts).into(), thresholds, message), name)
        })
    }

    fn judge_timer(&self, timer: &Timer) -> Option<Finding> {
        let (job, result) = (timer.activates.as_ref()?, timer.last_result.as_ref()?);
        let is_fine = !timer.has_last_run_failed() || timer.active_state != "active";
        if is_fine || self.is_ignored(&timer.unit) || self.is_ignored(job) {
            return None;
        }
        let when = timer.last_at.map(|time| format!(" at {time:.0}")).unwrap_or_default();
        let message = format!("the last run of {job}{when} ended in {result}");
        Some(with_unit_status(Subject(&timer.unit, "timer").is(Status::Warn, message), job))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::outline;

    #[test]
    fn a_service_is_in_a_loop_while_it_keeps_failing_or_has_just_started() {
        let judge = |sub_state: &str, result: &str, running_seconds| {
            let service = RestartedService {
                name: "app.service".into(),
                restarts: 10,
                sub_state: sub_state.into(),
                since: Timestamp::UNIX_EPOCH,
                started: None,
                result: Some(result.into()),
            };
            let snapshot = Snapshot {
                taken_at: Timestamp::from_second(running_seconds).unwrap(),
                unit_count: 1,
                failed: Vec::new(),
                unloadable: Vec::new(),
                restarted: vec![service],
                timers: Vec::new(),
                unread: None,
            };
            outline(Units::default().judge(&Reading::Value(snapshot)))
        };
        assert_eq!(judge("running", "success", 299), ["BAD app.service restarts"]);
        assert_eq!(judge("running", "success", 300), ["OK host units"]);
        assert_eq!(judge("auto-restart", "exit-code", 9000), ["BAD app.service restarts"]);
        assert_eq!(judge("auto-restart", "success", 1), ["OK host units"]);
    }
}
