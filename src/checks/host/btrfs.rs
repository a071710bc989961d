//! btrfs filesystems that lack a device, or whose devices have counted errors.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds};
use crate::host::btrfs::{self, Filesystem, Member};
use crate::platform::sources;
use crate::text::glob::Glob;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Btrfs {
    /// Globs of UUIDs or labels to leave out.
    ignore: Vec<Glob>,
}

impl HostCheck for Btrfs {
    const ABOUT: &'static About = &About {
        name: "btrfs",
        summary: "btrfs filesystems that lack a device, or whose devices have counted errors.",
        symptoms: &[
            "BAD: a device is missing. WARN: it is missing, and is being replaced.",
            "WARN: a device has counted errors. They stay until `btrfs device stats --reset`.",
            "ERROR: the devices cannot be read.",
        ],
        source: &sources::BTRFS,
        other_sources: &[],
    };
    type Snapshot = Reading<Vec<Filesystem>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.optional(btrfs::list)
    }

    fn judge(&self, filesystems: &Self::Snapshot) -> Vec<Finding> {
        let is_watched = |filesystem: &&Filesystem| {
            let mut names = filesystem.label.iter().chain([&filesystem.uuid]);
            !names.any(|name| self.ignore.iter().any(|glob| glob.fits(name)))
        };
        filesystems.judge(Subject(HOST, "filesystems"), |filesystems| {
            let findings = filesystems.iter().filter(is_watched).flat_map(judge_filesystem);
            let log = json!({"match": "BTRFS", "summarize": true});
            Vec::from_iter(findings.map(|finding| finding.with_next("read_dmesg", log.clone())))
        })
    }
}

fn judge_filesystem(Filesystem { uuid, label, members }: &Filesystem) -> Vec<Finding> {
    let (subject, name) = (Subject(uuid, "devices"), label.as_deref().unwrap_or("the filesystem"));
    let Some(members) = members else { return vec![subject.unmeasured("its devices cannot be read")] };
    let missing = Vec::from_iter(members.iter().filter(|member| member.is_missing).map(|member| member.id.as_str()));
    let devices = if missing.is_empty() {
        subject.is(Status::Ok, format!("{name} has all its devices"))
    } else {
        let (thresholds, progress) = match missing.len() == 1 && members.iter().any(|member| member.is_replacement) {
            true => (Thresholds::rising("missing", 1.0, None), ", which is being replaced"),
            false => (Thresholds::rising("missing", None, 1.0), ""),
        };
        let message = format!("{name} is degraded: it lacks devid {}{progress}", missing.join(", "));
        subject.measures(missing.len() as f64, thresholds, message)
    };
    [devices].into_iter().chain(judge_errors(Subject(uuid, "errors"), name, members)).collect()
}

fn judge_errors(subject: Subject, name: &str, members: &[Member]) -> Option<Finding> {
    let counters = || members.iter().flat_map(|member| member.errors.iter().map(move |counter| (&member.id, counter)));
    let total: f64 = counters().map(|(_, (_, count))| *count as f64).sum();
    let shown =
        Vec::from_iter(counters().take(6).map(|(id, (counter, count))| format!("{count} {counter} on devid {id}")));
    let message = format!("{name} has counted {}", shown.join(", "));
    (total > 0.0).then(|| subject.measures(total, Thresholds::rising("errors", 1.0, None), message))
}
