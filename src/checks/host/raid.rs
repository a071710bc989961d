//! Software RAID arrays that are degraded or not running.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds, rows_where};
use crate::host::block::{self, BlockDevice};
use crate::platform::sources;
use crate::text::glob::Glob;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Raid {
    /// Globs of array names, such as md1, to leave out.
    ignore: Vec<Glob>,
}

impl HostCheck for Raid {
    const ABOUT: &'static About = &About {
        name: "raid",
        summary: "Software RAID (md) arrays that have lost a member or are not running.",
        symptoms: &[
            "BAD: an array lacks a member, is broken, or was assembled but is not running.",
            "WARN: it lacks a member and is rebuilding. A routine check or resync is OK.",
            "ERROR: its state, or its count of missing members, cannot be read.",
        ],
        source: &sources::BLOCK_DEVICES,
        other_sources: &[],
    };
    type Snapshot = Reading<Vec<BlockDevice>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.if_present(|host| Some(block::arrays(host)).filter(|arrays| !arrays.is_empty()))
    }

    fn judge(&self, arrays: &Self::Snapshot) -> Vec<Finding> {
        let is_watched = |array: &&BlockDevice| !self.ignore.iter().any(|glob| glob.fits(&array.name));
        arrays.judge(Subject(HOST, "arrays"), |arrays| {
            Vec::from_iter(arrays.iter().filter(is_watched).filter_map(judge_array))
        })
    }
}

fn judge_array(array: &BlockDevice) -> Option<Finding> {
    let (subject, level) = (Subject(&array.name, "members"), &array.kind);
    let finding = match (array.state.as_deref(), array.missing_members) {
        (None, _) => subject.unmeasured("its state cannot be read"),
        // The device exists, but no array is assembled on it.
        (Some("clear"), _) => return None,
        (Some(state @ ("inactive" | "broken")), _) => subject.is(Status::Bad, format!("the array is {state}")),
        (_, Some(missing @ 1..)) => {
            let (thresholds, progress) = match array.sync_action.as_deref() {
                Some("recover") => (Thresholds::rising("missing", 1.0, None), "rebuilding"),
                _ => (Thresholds::rising("missing", None, 1.0), "not rebuilding"),
            };
            let message = format!("{level} is degraded, {missing} missing, and {progress}");
            subject.measures(missing.into(), thresholds, message)
        }
        _ => {
            let members = array.parents.as_ref().map(|all| format!(": {}", all.join(", "))).unwrap_or_default();
            subject.is(Status::Ok, format!("{level} has all its members{members}"))
        }
    };
    Some(finding.with_next("list_block_devices", rows_where("name", &array.name)))
}
