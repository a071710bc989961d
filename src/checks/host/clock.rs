//! Whether a time service keeps the clock synchronised.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds};
use crate::host::clock::{self, UNSYNCHRONISED_MS};
use crate::host::system;
use crate::platform::sources;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Clock {
    /// The kernel's bound on the clock's error, for WARN. At 16000 the kernel calls the clock unsynchronised.
    #[schemars(range(max = 16_000))]
    max_error_warn_ms: f64,
    /// How long a time service is given after a boot.
    boot_grace_seconds: u32,
}

impl Default for Clock {
    fn default() -> Self {
        Self { max_error_warn_ms: UNSYNCHRONISED_MS, boot_grace_seconds: 300 }
    }
}

pub struct Snapshot {
    /// The kernel's bound on the clock's error.
    max_error_ms: f64,
    uptime_seconds: Option<f64>,
}

impl HostCheck for Clock {
    const ABOUT: &'static About = &About {
        name: "clock",
        summary: "Whether anything keeps the clock in time. The ntp module measures how far off it is.",
        symptoms: &[
            "WARN: no time service has vouched to the kernel for the clock, since boot or for about nine hours. The first minutes after a boot are OK.",
        ],
        source: &sources::CLOCK,
        other_sources: &[],
    };
    type Snapshot = Reading<Snapshot>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.optional(|host| {
            Some(Snapshot {
                max_error_ms: clock::max_error_ms(host)?,
                uptime_seconds: system::uptime_seconds(host).ok(),
            })
        })
    }

    fn judge(&self, snapshot: &Self::Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "synchronised");
        snapshot.judge(subject, |&Snapshot { max_error_ms: bound, uptime_seconds }| {
            let message = match bound < UNSYNCHRONISED_MS {
                true => format!("the clock is synchronised, to within {bound} ms"),
                false => {
                    format!("the clock is not synchronised: the kernel's bound on its error is {bound} ms, its highest")
                }
            };
            let is_booting = uptime_seconds.is_some_and(|seconds| seconds < self.boot_grace_seconds.into());
            let finding = match is_booting && bound >= self.max_error_warn_ms {
                true => subject
                    .is(Status::Ok, format!("the host has only just booted; {message}"))
                    .with_value(bound, "milliseconds"),
                false => {
                    subject.measures(bound, Thresholds::rising("milliseconds", self.max_error_warn_ms, None), message)
                }
            };
            [finding.with_next("list_systemd_units", json!({"where": ["unit ~ chrony|ntp|timesync|ptp"]}))]
        })
    }
}
