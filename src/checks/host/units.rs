use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HOST, HostCheck, Scope};
use crate::answer::Status;
use crate::checks::Finding;
use crate::checks::finding::{Scale, Subject};
use crate::checks::module::{About, Settings};
use crate::host::Host;
use crate::host::systemd::units::{self, Detail, Unit};
use crate::host::systemd::{self, timers};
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

impl Settings for Units {
    const ABOUT: &'static About = &About {
        name: "units",
        summary: "systemd units that have failed, services in a restart loop, and timers whose job fails.",
        symptoms: &[
            "BAD: a unit is in the failed state.",
            "WARN or BAD: a service keeps ending in failure and being restarted.",
            "WARN: the last run of an active timer's unit failed, or did not start.",
            "ERROR: systemd runs, but does not answer.",
        ],
        needs: "The system D-Bus, where any user may list units.",
        grant: None,
    };
}

impl HostCheck for Units {
    fn lane(&self) -> &'static str {
        SYSTEMD_LANE
    }

    fn run(&self, scope: &mut Scope) {
        let (host, whole) = (scope.host, Subject(HOST, "units"));
        let Some(mut all) = units::list(host) else {
            return if systemd::is_booted(host) { scope.failed(whole) } else { drop(host.take_gaps()) };
        };
        all.retain(|unit| !self.is_ignored(&unit.name));
        let mut findings = failed(host, &all);
        findings.extend(self.looping(host, &all));
        findings.extend(self.failing_timers(host));
        let has_gaps = !host.gaps().is_empty();
        if has_gaps {
            scope.failed(whole);
        } else if findings.is_empty() {
            let message = format!("none of {} units has failed or is in a restart loop, and no timer fails", all.len());
            scope.add(whole.is(Status::Ok, message).then("list_systemd_units", json!({})));
        }
        findings.into_iter().for_each(|finding| scope.add(finding));
    }
}

fn with_status(finding: Finding, unit: &str) -> Finding {
    finding.then("unit_status", json!({"unit": unit}))
}

fn failed(host: &Host, all: &[Unit]) -> Vec<Finding> {
    let failed: Vec<&Unit> = all.iter().filter(|unit| unit.active_state == "failed").collect();
    [Detail::Result, Detail::Since].into_iter().for_each(|detail| units::fetch(host, &failed, detail));
    let finding = |unit: &Unit| {
        let how = unit.result(host).map(|result| format!(" with {result}")).unwrap_or_default();
        let when = unit.since(host).map(|time| format!(" at {time:.0}")).unwrap_or_default();
        with_status(Subject(&unit.name, "failed").is(Status::Bad, format!("it failed{how}{when}")), &unit.name)
    };
    failed.into_iter().map(finding).collect()
}

impl Units {
    fn is_ignored(&self, name: &str) -> bool {
        self.ignore.iter().any(|glob| glob.fits(name))
    }

    fn looping(&self, host: &Host, all: &[Unit]) -> Vec<Finding> {
        let is_running =
            |unit: &&Unit| unit.kind() == "service" && !matches!(unit.active_state.as_str(), "inactive" | "failed");
        // Each logout restarts a getty.
        let mut services: Vec<&Unit> =
            all.iter().filter(is_running).filter(|unit| !unit.name.contains("getty")).collect();
        units::fetch(host, &services, Detail::Restarts);
        services.retain(|unit| unit.restarts(host) >= Some(self.restarts_warn.min(self.restarts_crit)));
        for detail in [Detail::Result, Detail::Since, Detail::Started] {
            units::fetch(host, &services, detail);
        }
        let finding = |unit: &Unit| {
            let (restarts, since) = (unit.restarts(host)?, unit.since(host)?);
            // A reload changes its state, but not its process.
            let started = unit.started(host).unwrap_or(since);
            let is_recent = Timestamp::now().as_second() - started.as_second() < self.restart_window_seconds.into();
            // A worker that ends cleanly, to be started afresh, is working as it was meant to.
            let is_in_loop = match unit.sub_state.starts_with("auto-restart") {
                true => unit.result(host)? != "success",
                false => is_recent,
            };
            let scale = Scale::rising("restarts", f64::from(self.restarts_warn), f64::from(self.restarts_crit));
            let message =
                format!("it has been restarted {restarts} times, and has been {} since {since:.0}", unit.sub_state);
            is_in_loop.then(|| {
                with_status(Subject(&unit.name, "restarts").measures(restarts.into(), scale, message), &unit.name)
            })
        };
        services.into_iter().filter_map(finding).collect()
    }

    fn failing_timers(&self, host: &Host) -> Vec<Finding> {
        let finding = |timer: timers::Timer| {
            let (job, result) = (timer.activates?, timer.last_result?);
            let is_fine =
                matches!(result.as_str(), "success" | "running" | "skipped") || timer.active_state != "active";
            let when = timer.last_at.map(|time| format!(" at {time:.0}")).unwrap_or_default();
            let finding = Subject(&timer.unit, "timer")
                .is(Status::Warn, format!("the last run of {job}{when} ended in {result}"));
            (!is_fine && !self.is_ignored(&timer.unit) && !self.is_ignored(&job)).then(|| with_status(finding, &job))
        };
        timers::list(host).unwrap_or_default().into_iter().filter_map(finding).collect()
    }
}
