//! Whether a time service keeps the clock synchronised.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds};
use crate::host::clock::{self, UNSYNCHRONISED_MS};
use crate::platform::sources;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Clock {
    /// The kernel's bound on the clock's error, for WARN. At 16000 the kernel calls the clock unsynchronised.
    #[schemars(range(max = 16_000))]
    max_error_warn_ms: f64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { max_error_warn_ms: UNSYNCHRONISED_MS }
    }
}

impl HostCheck for Clock {
    const ABOUT: &'static About = &About {
        name: "clock",
        summary: "Whether anything keeps the clock in time. The ntp module measures how far off it is.",
        symptoms: &[
            "WARN: no time service has vouched to the kernel for the clock, since boot or for about nine hours.",
        ],
        source: &sources::CLOCK,
        other_sources: &[],
    };
    /// The kernel's bound on the clock's error, in milliseconds.
    type Snapshot = Reading<f64>;

    fn observe(&self, observer: &mut Observer) -> Reading<f64> {
        observer.optional(clock::max_error_ms)
    }

    fn judge(&self, max_error_ms: &Reading<f64>) -> Vec<Finding> {
        let subject = Subject(HOST, "synchronised");
        max_error_ms.judge(subject, |&bound| {
            let message = match bound < UNSYNCHRONISED_MS {
                true => format!("the clock is synchronised, to within {bound} ms"),
                false => {
                    format!("the clock is not synchronised: the kernel's bound on its error is {bound} ms, its highest")
                }
            };
            let finding =
                subject.measures(bound, Thresholds::rising("milliseconds", self.max_error_warn_ms, None), message);
            [finding.with_next("list_systemd_units", json!({"where": ["unit ~ chrony|ntp|timesync|ptp"]}))]
        })
    }
}
