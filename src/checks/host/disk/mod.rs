//! Filesystems that are full, filling, read-only, damaged, stuck or not mounted.

mod observe;
mod unmounted;

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{
    About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds, rows_where, show_amount,
};
use crate::host::fstab::{self, Fstab};
use crate::host::mount::{self, Mount, Usage};
use crate::platform::sources;
use crate::text::glob::Glob;
use observe::{Filesystem, Growth, Size, WriteState};
use unmounted::Unmounted;

/// Backups and builds write fast for a while. So a filesystem that is less full than this is warned of only within a
/// sixth of `fill_warn_hours`.
const ROOMY_PERCENT: u64 = 60;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Disk {
    /// Space used, as df counts it, for WARN.
    #[schemars(range(max = 100))]
    warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    crit_pct: f64,
    /// Inodes used, for WARN.
    #[schemars(range(max = 100))]
    inodes_warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    inodes_crit_pct: f64,
    /// WARN if it will be full within this many hours at its current rate, which the history gives. 0 turns it off.
    fill_warn_hours: f64,
    /// Globs of mount points or filesystem types to leave out.
    ignore: Vec<Glob>,
}

impl Default for Disk {
    fn default() -> Self {
        Self {
            warn_pct: 90.0,
            crit_pct: 95.0,
            inodes_warn_pct: 90.0,
            inodes_crit_pct: 95.0,
            fill_warn_hours: 6.0,
            ignore: Vec::new(),
        }
    }
}

pub struct Snapshot {
    filesystems: Vec<Filesystem>,
    fstab: Reading<Fstab>,
    unmounted: Vec<Unmounted>,
}

impl HostCheck for Disk {
    const ABOUT: &'static About = &About {
        name: "disk",
        summary: "Filesystems that are full, out of inodes, turned read-only, stuck or not mounted.",
        symptoms: &[
            "WARN or BAD: space or inodes are used up to a threshold. Images and read-only mounts may be full. A container's own tmpfs is listed only then.",
            "WARN: a filesystem is filling steadily, and will be full within hours, or within one while it is under 60% full.",
            "BAD: a filesystem has turned read-only under mounts, or an fstab entry, that ask to write.",
            "BAD: asking a filesystem for its size hangs, or XFS or ext4 has shut down.",
            "BAD: an fstab entry is not mounted. WARN: it has nofail, unless its device is absent. Swap, noauto and automounts do not count, nor network mounts for five minutes after a boot.",
            "WARN: ext4 has recorded errors since its last fsck.",
            "ERROR: a mount point cannot be reached, or fstab cannot be read.",
        ],
        source: &sources::MOUNTS,
        other_sources: &[("forecast", &sources::HISTORY)],
    };
    const LANE: &'static str = "the disk check";
    type Snapshot = Reading<Snapshot>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        let host = observer.host;
        let mounts = mount::list(host, true);
        if mounts.iter().all(|mount| mount::is_pseudo(&mount.entry)) {
            return Reading::Failed(observer.take_failure());
        }
        let fstab = observer.required(fstab::read);
        let mut unmounted = match &fstab {
            Reading::Value(fstab) => unmounted::observe(host, fstab, &mounts),
            _ => Vec::new(),
        };
        unmounted.retain(|entry| !self.is_ignored(&entry.path, &entry.fstype));
        let fill_rates = if self.fill_warn_hours > 0.0 { observe::fill_rates(observer) } else { HashMap::new() };
        let watched = mounts.iter().filter(|mount| self.is_watched(mount));
        Reading::Value(Snapshot { filesystems: observe::filesystems(observer, watched, &fill_rates), fstab, unmounted })
    }

    fn judge(&self, snapshot: &Self::Snapshot) -> Vec<Finding> {
        snapshot.judge(Subject(HOST, "mounts"), |Snapshot { filesystems, fstab, unmounted }| {
            let mut findings = fstab.judge(Subject(HOST, "not_mounted"), |_| unmounted.iter().map(unmounted::judge));
            for filesystem in filesystems {
                let path = filesystem.path.to_string_lossy();
                findings.extend(judge_damage(filesystem, &path, fstab));
                findings.extend(self.judge_size(filesystem, &path));
                findings.extend(filesystem.growth.as_ref().and_then(|growth| self.judge_growth(growth)));
            }
            findings
        })
    }
}

fn with_kernel_log(finding: Finding) -> Finding {
    finding.with_next("read_dmesg", json!({"priority": "warning", "summarize": true}))
}

fn judge_damage(filesystem: &Filesystem, path: &str, fstab: &Reading<Fstab>) -> Vec<Finding> {
    let subject = Subject(path, "read_only");
    let bad = |message| with_kernel_log(subject.is(Status::Bad, message));
    let mut findings = match filesystem.write_state {
        WriteState::AsMounted => Vec::new(),
        WriteState::TurnedReadOnly => vec![bad("it is mounted for writing, but has turned read-only")],
        WriteState::RemountedReadOnly => fstab.judge(subject, |fstab| {
            fstab.asks_to_write(&filesystem.path).then(|| bad("it is read-only, though /etc/fstab has it writable"))
        }),
    };
    if let Some(count @ 1..) = filesystem.recorded_errors {
        let message = format!("errors recorded since its last fsck: {count}");
        let thresholds = Thresholds::rising("errors", 1.0, None);
        findings.push(with_kernel_log(Subject(path, "errors").measures(count as f64, thresholds, message)));
    }
    findings
}

impl Disk {
    fn is_ignored(&self, path: &str, fstype: &str) -> bool {
        self.ignore.iter().any(|glob| glob.fits(path) || glob.fits(fstype))
    }

    fn is_watched(&self, mount: &Mount) -> bool {
        let (entry, path) = (&mount.entry, mount.entry.path.to_string_lossy());
        // A container's overlay only repeats the filesystem that it lies on.
        let is_overlay = matches!(entry.fstype.as_str(), "overlay" | "fuse.fuse-overlayfs");
        let is_stand_in = entry.fstype == "autofs" || (is_overlay && path != "/");
        let holds_no_data = mount::is_pseudo(entry) || mount.is_image();
        !(holds_no_data || entry.is_covered || is_stand_in || self.is_ignored(&path, &entry.fstype))
    }

    fn judge_size(&self, filesystem: &Filesystem, path: &str) -> Vec<Finding> {
        filesystem.size.judge(Subject(path, "space"), |size| match size {
            Size::Stuck => {
                let finding = Subject(path, "stuck").is(Status::Bad, "it does not answer: asking for its size hangs");
                vec![finding.with_next("list_mounts", rows_where("mount_point", path))]
            }
            Size::ShutDown => {
                let message = "it has been shut down, so all its reads and writes fail";
                vec![with_kernel_log(Subject(path, "shutdown").is(Status::Bad, message))]
            }
            Size::Known(usage) if !filesystem.is_read_only => {
                // Containers come and go by the thousand, so theirs are listed only when they are filling up.
                let is_roomy =
                    || usage.used_percent.is_some_and(|used| (used as f64) < self.warn_pct.min(self.crit_pct));
                let space = if filesystem.is_containers && is_roomy() { None } else { self.judge_space(path, usage) };
                space.into_iter().chain(self.judge_inodes(path, usage)).collect()
            }
            Size::Known(_) | Size::NotGiven => Vec::new(),
        })
    }

    fn judge_space(&self, path: &str, usage: &Usage) -> Option<Finding> {
        let used = usage.used_percent?;
        let [free, size] = [usage.available_bytes, usage.size_bytes].map(|bytes| show_amount(bytes as f64, "bytes"));
        let thresholds = Thresholds::rising("percent", self.warn_pct, self.crit_pct);
        let finding =
            Subject(path, "space").measures(used as f64, thresholds, format!("{used}% full, {free} of {size} free"));
        Some(match finding.is_ok() {
            true => finding.with_next("list_mounts", rows_where("mount_point", path)),
            false => finding.with_next("disk_usage", json!({"path": path, "limit": 15})),
        })
    }

    /// Inodes are reported only when they are running out.
    fn judge_inodes(&self, path: &str, usage: &Usage) -> Option<Finding> {
        let (used, all) = (usage.inodes_used_percent?, usage.inodes?);
        let thresholds = Thresholds::rising("percent", self.inodes_warn_pct, self.inodes_crit_pct);
        let finding =
            Subject(path, "inodes").measures(used as f64, thresholds, format!("{used}% of {all} inodes are used"));
        (!finding.is_ok())
            .then(|| finding.with_next("disk_usage", json!({"path": path, "sort": "-inodes", "limit": 15})))
    }

    /// Growth is reported only when the filesystem will be full soon, and is not full yet.
    fn judge_growth(&self, growth: &Growth) -> Option<Finding> {
        let Growth { path, available_bytes, used_percent, bytes_per_second } = growth;
        let seconds = (*available_bytes as f64 / bytes_per_second).round();
        let (rate, time_left) = (show_amount(*bytes_per_second, "bytes"), show_amount(seconds, "seconds"));
        let message = format!("it is filling at {rate}/s, and will be full in {time_left}");
        let thresholds = Thresholds::falling("seconds", self.fill_warn_hours * 3600.0, None);
        let finding = Subject(path, "forecast").measures(seconds, thresholds, message);
        let metrics = [format!("filesystem_available_bytes:{path}"), "process_write_bytes_per_second".to_owned()];
        let may_be_burst = *used_percent < ROOMY_PERCENT && seconds >= self.fill_warn_hours * 3600.0 / 6.0;
        (*available_bytes > 0 && !may_be_burst && !finding.is_ok())
            .then(|| finding.with_next("read_history", json!({"metrics": metrics, "since": "30m", "points": 12})))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::outline;

    fn full(is_read_only: bool) -> Filesystem {
        let usage = Usage {
            size_bytes: 100,
            used_bytes: 96,
            available_bytes: 4,
            used_percent: Some(96),
            inodes: Some(10),
            free_inodes: Some(9),
            inodes_used_percent: Some(10),
        };
        Filesystem {
            path: "/data".into(),
            is_read_only,
            is_containers: false,
            write_state: WriteState::AsMounted,
            recorded_errors: Some(0),
            size: Reading::Value(Size::Known(usage)),
            growth: None,
        }
    }

    fn judge(filesystem: Filesystem) -> Vec<String> {
        outline(Disk::default().judge(&Reading::Value(Snapshot {
            filesystems: vec![filesystem],
            fstab: Reading::Absent,
            unmounted: Vec::new(),
        })))
    }

    #[test]
    fn only_a_writable_filesystem_can_be_too_full() {
        assert_eq!(judge(full(false)), ["BAD /data space"]);
        assert_eq!(judge(full(true)), [""; 0]);
    }

    #[test]
    fn growth_warns_only_if_the_rest_is_used_up_within_the_hours() {
        let growing = |available_bytes, used_percent| Filesystem {
            growth: Some(Growth { path: "/data".into(), available_bytes, used_percent, bytes_per_second: 1.0 }),
            ..full(true)
        };
        assert_eq!(judge(growing(6 * 3600 - 1, 60)), ["WARN /data forecast"]);
        assert_eq!(judge(growing(6 * 3600, 60)), [""; 0]);
        assert_eq!(judge(growing(0, 100)), [""; 0]);
        assert_eq!(judge(growing(3600, 59)), [""; 0]);
        assert_eq!(judge(growing(3599, 1)), ["WARN /data forecast"]);
    }
}
