//! Drives that the kernel has given up on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, rows_where};
use crate::host::block::{self, DriveState};
use crate::platform::sources;
use crate::text::glob::Glob;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Drives {
    /// Globs of drive names, such as sdb, to leave out.
    ignore: Vec<Glob>,
}

impl HostCheck for Drives {
    const ABOUT: &'static About = &About {
        name: "drives",
        summary: "SCSI, SATA and NVMe drives, and paths to a SAN, that the kernel has taken offline.",
        symptoms: &[
            "BAD: a drive is offline, its transport is, or its NVMe controller is dead. A reset that is under way is OK.",
            "ERROR: the drives' states cannot be read.",
        ],
        source: &sources::BLOCK_DEVICES,
        other_sources: &[],
    };
    type Snapshot = Reading<Vec<DriveState>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.if_present(|host| Some(block::drive_states(host)).filter(|drives| !drives.is_empty()))
    }

    fn judge(&self, drives: &Self::Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "drives");
        drives.judge(subject, |drives| {
            let watched = drives.iter().filter(|drive| !self.ignore.iter().any(|glob| glob.fits(&drive.name)));
            let mut findings = Vec::from_iter(watched.clone().filter_map(judge_drive));
            if findings.is_empty() {
                let message = format!("none of {} drives is offline", watched.count());
                findings.push(subject.is(Status::Ok, message).with_next("list_block_devices", json!({})));
            }
            findings
        })
    }
}

fn judge_drive(DriveState { name, state }: &DriveState) -> Option<Finding> {
    matches!(state.as_str(), "offline" | "transport-offline" | "dead").then(|| {
        let finding =
            Subject(name, "state").is(Status::Bad, format!("it is {state}, so all its reads and writes fail"));
        finding.with_next("list_block_devices", rows_where("name", name))
    })
}
