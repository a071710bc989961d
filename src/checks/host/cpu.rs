//! Tasks that wait for a core, and time that the hypervisor takes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds};
use crate::host::load;
use crate::platform::sources;

/// Cores that were idle for this much of the time are not what the host is short of.
const SPARE_PERCENT: f64 = 20.0;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cpu {
    /// Share of the last minute in which some task waited for a core, for WARN.
    #[schemars(range(max = 100))]
    pressure_warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    pressure_crit_pct: f64,
    /// Pressure counts only while the load average for each core is at least this. 0 makes it always count.
    pressure_min_load_per_core: f64,
    /// Share of the cores' time that the hypervisor takes, for WARN.
    #[schemars(range(max = 100))]
    steal_warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    steal_crit_pct: f64,
}

impl Default for Cpu {
    fn default() -> Self {
        Self {
            pressure_warn_pct: 50.0,
            pressure_crit_pct: 90.0,
            pressure_min_load_per_core: 2.0,
            steal_warn_pct: 20.0,
            steal_crit_pct: 50.0,
        }
    }
}

pub struct Snapshot {
    pressure_percent: Reading<f64>,
    /// These two are read only if the pressure is high.
    load_per_core: Option<f64>,
    idle_percent: Option<f64>,
    steal_percent: Reading<f64>,
}

impl HostCheck for Cpu {
    const ABOUT: &'static About = &About {
        name: "cpu",
        summary: "Tasks that wait for a core, and time that the hypervisor takes. Being busy is no fault.",
        symptoms: &[
            "WARN or BAD: runnable tasks have waited for a core for much of the last minute, and the load is at least two for each core.",
            "WARN or BAD: steal time has been high since the last run. A first run measures it for a second.",
        ],
        source: &sources::LOAD,
        other_sources: &[],
    };
    const LANE: &'static str = "the cpu check";
    type Snapshot = Snapshot;

    fn observe(&self, observer: &mut Observer) -> Snapshot {
        let lowest_threshold = self.steal_warn_pct.min(self.steal_crit_pct);
        let pressure_percent = observer.optional(|host| Some(load::pressure(host, "cpu")?.some.avg60));
        let lowest_pressure = self.pressure_warn_pct.min(self.pressure_crit_pct);
        let is_high = matches!(pressure_percent, Reading::Value(stalled) if stalled >= lowest_pressure);
        Snapshot {
            pressure_percent,
            load_per_core: is_high.then(|| load::per_core(observer.host)).flatten(),
            idle_percent: is_high.then(|| load::recent_idle_percent(observer.host)).flatten(),
            steal_percent: observer.optional(|host| load::steal_percent(host, lowest_threshold)),
        }
    }

    fn judge(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "pressure");
        let pressure = snapshot.pressure_percent.judge(subject, |&stalled| {
            let thresholds = Thresholds::rising("percent", self.pressure_warn_pct, self.pressure_crit_pct);
            let message = format!("tasks waited for a core {stalled}% of the last minute");
            // One task too many makes another wait all the time, and so does a container's quota on an idle host.
            let low_load = snapshot.load_per_core.filter(|load| *load < self.pressure_min_load_per_core);
            // Work that comes in bursts raises both pressure and load, on cores that are idle between them.
            let idle =
                snapshot.idle_percent.filter(|idle| *idle >= SPARE_PERCENT && self.pressure_min_load_per_core > 0.0);
            let excuse = (low_load.map(|load| format!("the load is only {load} for each core")))
                .or(idle.map(|idle| format!("the cores were idle for {idle}% of the time")));
            let finding = match excuse {
                Some(excuse) => {
                    subject.is(Status::Ok, format!("{message}, but {excuse}")).with_value(stalled, "percent")
                }
                None => subject.measures(stalled, thresholds, message),
            };
            [finding.with_next("list_processes", json!({"sort": "-cpu_percent", "limit": 10}))]
        });
        let subject = Subject(HOST, "steal");
        let steal = snapshot.steal_percent.judge(subject, |&stolen| {
            let thresholds = Thresholds::rising("percent", self.steal_warn_pct, self.steal_crit_pct);
            let message = format!("a hypervisor takes {stolen}% of the cores' time");
            [subject.measures(stolen, thresholds, message).with_next("load_info", json!({}))]
        });
        [pressure, steal].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pressure_status(cpu: &Cpu, idle_percent: Option<f64>) -> Status {
        let snapshot = Snapshot {
            pressure_percent: Reading::Value(60.0),
            load_per_core: Some(3.4),
            idle_percent,
            steal_percent: Reading::Value(0.0),
        };
        cpu.judge(&snapshot)[0].status
    }

    #[test]
    fn bursts_on_cores_with_time_to_spare_are_no_fault() {
        let statuses = [Some(20.0), Some(19.9), None].map(|idle| pressure_status(&Cpu::default(), idle));
        assert_eq!(statuses, [Status::Ok, Status::Warn, Status::Warn]);
        let always = Cpu { pressure_min_load_per_core: 0.0, ..Cpu::default() };
        assert_eq!(pressure_status(&always, Some(60.0)), Status::Warn);
    }
}
