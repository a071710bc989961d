//! Drives that the kernel has given up on, and those that say that they are failing.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{
    About, Finding, HOST, HostCheck, Observer, ReadFailure, Reading, Subject, Thresholds, rows_where, unless_zero,
};
use crate::helper;
use crate::host::block::{self, DriveState};
use crate::host::disk_health::{self, DiskHealth};
use crate::platform::sources;
use crate::text::glob::Glob;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Drives {
    /// Globs of drive names, such as sdb, to leave out.
    ignore: Vec<Glob>,
    /// Share of an SSD's rated life that is used, for WARN; 0 is off.
    wear_warn_pct: f64,
    /// How often the drives are asked for their health. Some do not spin down if they are asked more often than that takes.
    smart_interval_seconds: u32,
}

impl Default for Drives {
    fn default() -> Self {
        Self { ignore: Vec::new(), wear_warn_pct: 95.0, smart_interval_seconds: 1800 }
    }
}

pub struct Snapshot {
    states: Reading<Vec<DriveState>>,
    /// It is absent without the helper.
    health: Reading<BTreeMap<String, DiskHealth>>,
    /// The drives that were asked and failed to answer.
    silent: Option<ReadFailure>,
}

impl HostCheck for Drives {
    const ABOUT: &'static About = &About {
        name: "drives",
        summary: "SCSI, SATA and NVMe drives, and paths to a SAN, that the kernel has taken offline. With the helper, also \
            what SMART and NVMe say of their health.",
        symptoms: &[
            "WARN: a drive has sectors that cannot be read, is too hot, or is nearly worn out.",
            "BAD: a drive is offline, its transport is, or its NVMe controller is dead. A reset that is under way is OK.",
            "BAD: a drive says that it is failing.",
            "ERROR: the drives' states cannot be read, a drive fails to give its health, or the helper fails.",
        ],
        source: &sources::BLOCK_DEVICES,
        other_sources: &[("health", &sources::DISK_HEALTH), ("wear", &sources::DISK_HEALTH)],
    };
    type Snapshot = Snapshot;

    async fn ask_helper(&self, helper: &helper::Client, timeout: Duration) {
        helper.disk_health(Duration::from_secs(self.smart_interval_seconds.into()), timeout).await;
    }

    fn observe(&self, observer: &mut Observer) -> Snapshot {
        let states = observer.if_present(|host| Some(block::drive_states(host)).filter(|drives| !drives.is_empty()));
        let health = match observer.host.helper().last_disk_health().filter(|(_, reply)| !reply.is_off()) {
            Some((_, reply)) => observer.required(|host| disk_health::read(host, &reply)),
            None => Reading::Absent,
        };
        let has_failed = observer.host.gaps().iter().any(|gap| gap.fix == disk_health::LOOK_AT_THE_DISK.into());
        Snapshot { states, health, silent: has_failed.then(|| observer.take_failure()) }
    }

    fn judge(&self, Snapshot { states, health, silent }: &Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "drives");
        let mut findings = states.judge(subject, |drives| {
            let watched = drives.iter().filter(|drive| self.watches(&drive.name));
            let mut findings = Vec::from_iter(watched.clone().filter_map(judge_state));
            if findings.is_empty() {
                let unasked = if matches!(health, Reading::Absent) { "; their health takes the helper" } else { "" };
                let message = format!("none of {} drives is offline{unasked}", watched.count());
                findings.push(subject.is(Status::Ok, message).with_next("list_block_devices", json!({})));
            }
            findings
        });
        findings.extend(health.judge(Subject(HOST, "health"), |all| {
            let awake = all.iter().filter(|(name, health)| self.watches(name) && !health.is_asleep);
            let mut faults = Vec::from_iter(awake.clone().flat_map(|(name, health)| self.judge_health(name, health)));
            faults.extend(silent.as_ref().map(|failure| failure.finding(Subject(HOST, "health"))));
            if faults.is_empty() && !all.is_empty() {
                let asleep = all.values().filter(|health| health.is_asleep).count();
                let message =
                    format!("drives that say they are well: {}; asleep, and not asked: {asleep}", awake.count());
                faults.push(Subject(HOST, "health").is(Status::Ok, message));
            }
            faults
        }));
        findings
    }
}

impl Drives {
    fn watches(&self, name: &str) -> bool {
        !self.ignore.iter().any(|glob| glob.fits(name))
    }

    fn judge_health(&self, name: &str, health: &DiskHealth) -> Vec<Finding> {
        let status = if health.is_failing { Status::Bad } else { Status::Warn };
        let problems =
            (!health.problems.is_empty()).then(|| Subject(name, "health").is(status, health.problems.join("; ")));
        let thresholds = Thresholds::rising("percent", unless_zero(self.wear_warn_pct), None);
        let wear = health.wear_percent.map(|used| {
            Subject(name, "wear").measures(used as f64, thresholds, format!("{used}% of its rated life is used"))
        });
        let faults = problems.into_iter().chain(wear).filter(|finding| !finding.is_ok());
        faults.map(|finding| finding.with_next("list_block_devices", rows_where("name", name))).collect()
    }
}

fn judge_state(DriveState { name, state }: &DriveState) -> Option<Finding> {
    matches!(state.as_str(), "offline" | "transport-offline" | "dead").then(|| {
        let finding =
            Subject(name, "state").is(Status::Bad, format!("it is {state}, so all its reads and writes fail"));
        finding.with_next("list_block_devices", rows_where("name", name))
    })
}
