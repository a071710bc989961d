//! ZFS pools that are degraded, suspended or faulted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject};
use crate::host::zfs::{self, Pool};
use crate::platform::sources;
use crate::text::glob::Glob;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Zfs {
    /// Globs of pool names to leave out.
    ignore: Vec<Glob>,
}

impl HostCheck for Zfs {
    const ABOUT: &'static About = &About {
        name: "zfs",
        summary: "ZFS pools that are degraded, suspended or faulted.",
        symptoms: &[
            "BAD: a pool is not ONLINE. A scrub is OK; a pool that is resilvering onto a replacement is still DEGRADED.",
            "ERROR: its state cannot be read.",
        ],
        source: &sources::ZFS,
        other_sources: &[],
    };
    type Snapshot = Reading<Vec<Pool>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.optional(zfs::pools)
    }

    fn judge(&self, pools: &Self::Snapshot) -> Vec<Finding> {
        let is_watched = |pool: &&Pool| !self.ignore.iter().any(|glob| glob.fits(&pool.name));
        pools.judge(Subject(HOST, "pools"), |pools| {
            Vec::from_iter(pools.iter().filter(is_watched).filter_map(judge_pool))
        })
    }
}

fn judge_pool(pool: &Pool) -> Option<Finding> {
    let subject = Subject(&pool.name, "state");
    let bad = |state, meaning| subject.is(Status::Bad, format!("the pool is {state}: {meaning}; see `zpool status`"));
    let finding = match pool.state.as_deref() {
        None => subject.unmeasured("its state cannot be read"),
        // The pool is being imported or exported.
        Some("TRANSITIONING") => return None,
        Some("ONLINE") => subject.is(Status::Ok, "the pool is ONLINE"),
        Some(state @ "DEGRADED") => bad(state, "a device has failed or is offline"),
        Some(state @ "SUSPENDED") => bad(state, "all its reads and writes hang"),
        Some(state) => bad(state, "it cannot be used"),
    };
    Some(finding.with_next("read_dmesg", json!({"match": "zio pool=|Pool '|error, dev", "summarize": true})))
}
