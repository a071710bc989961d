//! Tasks that wait for a core, and time that the hypervisor takes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds};
use crate::host::load;
use crate::platform::sources;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cpu {
    /// Share of the last minute in which some task waited for a core, for WARN.
    #[schemars(range(max = 100))]
    pressure_warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    pressure_crit_pct: f64,
    /// Share of the cores' time that the hypervisor takes, for WARN.
    #[schemars(range(max = 100))]
    steal_warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    steal_crit_pct: f64,
}

impl Default for Cpu {
    fn default() -> Self {
        Self { pressure_warn_pct: 50.0, pressure_crit_pct: 90.0, steal_warn_pct: 20.0, steal_crit_pct: 50.0 }
    }
}

pub struct Snapshot {
    pressure_percent: Reading<f64>,
    steal_percent: Reading<f64>,
}

impl HostCheck for Cpu {
    const ABOUT: &'static About = &About {
        name: "cpu",
        summary: "Tasks that wait for a core, and time that the hypervisor takes. Being busy is no fault.",
        symptoms: &[
            "WARN or BAD: runnable tasks have waited for a core for much of the last minute.",
            "WARN or BAD: steal time is high now, and stays so for a second.",
        ],
        source: &sources::LOAD,
        other_sources: &[],
    };
    const LANE: &'static str = "the cpu check";
    type Snapshot = Snapshot;

    fn observe(&self, observer: &mut Observer) -> Snapshot {
        let lowest_threshold = self.steal_warn_pct.min(self.steal_crit_pct);
        Snapshot {
            pressure_percent: observer.optional(|host| Some(load::pressure(host, "cpu")?.some.avg60)),
            steal_percent: observer.optional(|host| load::steal_percent(host, lowest_threshold)),
        }
    }

    fn judge(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "pressure");
        let pressure = snapshot.pressure_percent.judge(subject, |&stalled| {
            let thresholds = Thresholds::rising("percent", self.pressure_warn_pct, self.pressure_crit_pct);
            let message = format!("tasks waited for a core {stalled}% of the last minute");
            let finding = subject.measures(stalled, thresholds, message);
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
