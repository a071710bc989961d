use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ANY_USER, HOST, HostCheck, Scope, rows_where};
use crate::answer::Status;
use crate::checks::finding::{Scale, Subject};
use crate::checks::module::{About, Settings};
use crate::host::block;
use crate::text::glob::Glob;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Raid {
    /// Globs of array names, such as md1, to leave out.
    ignore: Vec<Glob>,
}

impl Settings for Raid {
    const ABOUT: &'static About = &About {
        name: "raid",
        summary: "Software RAID (md) arrays that have lost a member or are not running.",
        symptoms: &[
            "BAD: an array lacks a member, is broken, or was assembled but is not running.",
            "WARN: it lacks a member and is rebuilding. A routine check or resync is OK.",
            "ERROR: its state, or its count of missing members, cannot be read.",
        ],
        needs: ANY_USER,
        grant: None,
    };
}

impl HostCheck for Raid {
    fn run(&self, scope: &mut Scope) {
        let arrays = block::arrays(scope.host);
        if arrays.is_empty() {
            return scope.does_not_apply(Subject(HOST, "arrays"));
        }
        for array in arrays.iter().filter(|array| !self.ignore.iter().any(|glob| glob.fits(&array.name))) {
            let subject = Subject(&array.name, "members");
            let level = &array.kind;
            let members = array.parents.as_ref().map(|all| format!(": {}", all.join(", "))).unwrap_or_default();
            let finding = match (array.state.as_deref(), array.missing_members) {
                (None, _) => subject.unmeasured("its state cannot be read"),
                (Some("clear"), _) => continue,
                (Some(state @ ("inactive" | "broken")), _) => subject.is(Status::Bad, format!("the array is {state}")),
                (_, Some(missing @ 1..)) => {
                    let (scale, progress) = match array.sync_action.as_deref() {
                        Some("recover") => (Scale::rising("missing", 1.0, None), "rebuilding"),
                        _ => (Scale::rising("missing", None, 1.0), "not rebuilding"),
                    };
                    subject.measures(
                        missing.into(),
                        scale,
                        format!("{level} is degraded, {missing} missing, and {progress}"),
                    )
                }
                _ => subject.is(Status::Ok, format!("{level} has all its members{members}")),
            };
            scope.add(finding.then("list_block_devices", rows_where("name", &array.name)));
        }
    }
}
