//! Filesystems that are full, filling, read-only, damaged or stuck.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{
    About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds, rows_where, show_amount,
};
use crate::history::forecast;
use crate::host::mount::{self, Mount, Usage};
use crate::host::{Cause, Host, filesystem};
use crate::platform::sources;
use crate::text::glob::Glob;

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

pub struct Filesystem {
    /// The mount point that stands for all its mounts.
    path: String,
    is_read_only: bool,
    write_state: Reading<WriteState>,
    recorded_errors: Option<u64>,
    size: Reading<Size>,
    growth: Option<Growth>,
}

enum WriteState {
    AsIntended,
    TurnedReadOnly,
    ReadOnlyAgainstFstab,
}

enum Size {
    Known(Usage),
    Stuck,
    /// It has no size, or tells it only to the user who mounted it.
    NotGiven,
}

/// The history shows that a filesystem is filling steadily.
struct Growth {
    /// The mount point under which the history records it.
    path: String,
    available_bytes: u64,
    bytes_per_second: f64,
}

impl HostCheck for Disk {
    const ABOUT: &'static About = &About {
        name: "disk",
        summary: "Filesystems that are full, out of inodes, turned read-only or stuck.",
        symptoms: &[
            "WARN or BAD: space or inodes are used up to a threshold. Images and read-only mounts may be full.",
            "WARN: a filesystem is filling steadily, and will be full within hours.",
            "BAD: a filesystem has turned read-only under mounts, or an fstab entry, that ask to write.",
            "BAD: asking a filesystem for its size hangs.",
            "WARN: ext4 has recorded errors since its last fsck.",
            "ERROR: a mount point cannot be reached.",
        ],
        source: &sources::MOUNTS,
        other_sources: &[("forecast", &sources::HISTORY)],
    };
    const LANE: &'static str = "the disk check";
    type Snapshot = Reading<Vec<Filesystem>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        let mounts = mount::list(observer.host, false);
        if mounts.is_empty() {
            return Reading::Failed(observer.take_failure());
        }
        let fill_rates = if self.fill_warn_hours > 0.0 { forecast::fill_rates(observer.host) } else { HashMap::new() };
        let mut by_device: BTreeMap<&str, Vec<&Mount>> = BTreeMap::new();
        for mount in mounts.iter().filter(|mount| self.is_watched(mount)) {
            by_device.entry(&mount.entry.device).or_default().push(mount);
        }
        let filesystems =
            by_device.into_values().filter_map(|mounts| observe_filesystem(observer, mounts, &fill_rates));
        Reading::Value(filesystems.collect())
    }

    fn judge(&self, filesystems: &Self::Snapshot) -> Vec<Finding> {
        filesystems.judge(Subject(HOST, "mounts"), |filesystems| {
            let mut findings = Vec::new();
            for filesystem in filesystems {
                findings.extend(judge_damage(filesystem));
                findings.extend(self.judge_size(filesystem));
                findings.extend(filesystem.growth.as_ref().and_then(|growth| self.judge_growth(growth)));
            }
            findings
        })
    }
}

/// `mounts` are all the mounts of one filesystem.
fn observe_filesystem(
    observer: &mut Observer,
    mut mounts: Vec<&Mount>,
    fill_rates: &HashMap<String, f64>,
) -> Option<Filesystem> {
    mounts.sort_by_key(|mount| mount.preference_rank());
    let (host, mount) = (observer.host, *mounts.first()?);
    let growth = || {
        let rate_of = |mount: &Mount| fill_rates.get(&*mount.entry.path.to_string_lossy()).copied();
        let (mount, bytes_per_second) = mounts.iter().find_map(|mount| Some((mount, rate_of(mount)?)))?;
        let path = mount.entry.path.to_string_lossy().into_owned();
        Some(Growth { path, bytes_per_second, available_bytes: mount.usage(host)?.available_bytes })
    };
    Some(Filesystem {
        path: mount.entry.path.to_string_lossy().into_owned(),
        is_read_only: mount.entry.is_read_only(),
        write_state: observer.required(|host| write_state(host, mount, &mounts)),
        recorded_errors: filesystem::recorded_errors(host, &mount.entry),
        size: observer.required(|host| size(host, mount)),
        growth: growth(),
    })
}

fn write_state(host: &Host, mount: &Mount, all_mounts: &[&Mount]) -> Option<WriteState> {
    // A deliberate remount marks at least one mount as read-only, while an error marks only the filesystem.
    if all_mounts.iter().all(|mount| mount.entry.is_read_only_beneath()) {
        Some(WriteState::TurnedReadOnly)
    } else if mount.entry.is_filesystem_read_only() && filesystem::fstab_asks_to_write(host, &mount.entry)? {
        Some(WriteState::ReadOnlyAgainstFstab)
    } else {
        Some(WriteState::AsIntended)
    }
}

fn size(host: &Host, mount: &Mount) -> Option<Size> {
    match (mount.usage(host), mount.failure(host)) {
        (Some(usage), _) => Some(Size::Known(usage.clone())),
        (None, Some(Cause::Stuck)) => {
            // The finding already says that the mount is stuck, so it is not repeated under `unavailable`.
            host.take_gaps();
            Some(Size::Stuck)
        }
        // A user's FUSE mount is closed to everyone else.
        (None, Some(Cause::Denied)) if mount.entry.fstype.starts_with("fuse.") => Some(Size::NotGiven),
        (None, Some(_)) => None,
        (None, None) => Some(Size::NotGiven),
    }
}

fn judge_damage(filesystem: &Filesystem) -> Vec<Finding> {
    let with_kernel_log =
        |finding: Finding| finding.with_next("read_dmesg", json!({"priority": "warning", "summarize": true}));
    let subject = Subject(&filesystem.path, "read_only");
    let mut findings = filesystem.write_state.judge(subject, |state| {
        let message = match state {
            WriteState::AsIntended => return None,
            WriteState::TurnedReadOnly => "it is mounted for writing, but has turned read-only",
            WriteState::ReadOnlyAgainstFstab => "it is read-only, though /etc/fstab has it writable",
        };
        Some(with_kernel_log(subject.is(Status::Bad, message)))
    });
    if let Some(count @ 1..) = filesystem.recorded_errors {
        let message = format!("errors recorded since its last fsck: {count}");
        let thresholds = Thresholds::rising("errors", 1.0, None);
        findings.push(with_kernel_log(Subject(&filesystem.path, "errors").measures(count as f64, thresholds, message)));
    }
    findings
}

impl Disk {
    fn is_watched(&self, mount: &Mount) -> bool {
        let (entry, path) = (&mount.entry, mount.entry.path.to_string_lossy());
        // A container's overlay only repeats the filesystem that it lies on.
        let is_stand_in = entry.fstype == "autofs" || (entry.fstype == "overlay" && path != "/");
        let is_ignored = self.ignore.iter().any(|glob| glob.fits(&path) || glob.fits(&entry.fstype));
        !(mount.is_image() || entry.is_covered || is_stand_in || is_ignored)
    }

    fn judge_size(&self, filesystem: &Filesystem) -> Vec<Finding> {
        let path = &filesystem.path;
        filesystem.size.judge(Subject(path, "space"), |size| match size {
            Size::Stuck => {
                let finding = Subject(path, "stuck").is(Status::Bad, "it does not answer: asking for its size hangs");
                vec![finding.with_next("list_mounts", rows_where("mount_point", path))]
            }
            Size::Known(usage) if !filesystem.is_read_only => {
                self.judge_space(path, usage).into_iter().chain(self.judge_inodes(path, usage)).collect()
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
    fn judge_growth(&self, Growth { path, available_bytes, bytes_per_second }: &Growth) -> Option<Finding> {
        let seconds = (*available_bytes as f64 / bytes_per_second).round();
        let (rate, time_left) = (show_amount(*bytes_per_second, "bytes"), show_amount(seconds, "seconds"));
        let message = format!("it is filling at {rate}/s, and will be full in {time_left}");
        let thresholds = Thresholds::falling("seconds", self.fill_warn_hours * 3600.0, None);
        let finding = Subject(path, "forecast").measures(seconds, thresholds, message);
        let metrics = [format!("filesystem_available_bytes:{path}"), "process_write_bytes_per_second".to_owned()];
        (*available_bytes > 0 && !finding.is_ok())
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
            write_state: Reading::Value(WriteState::AsIntended),
            recorded_errors: Some(0),
            size: Reading::Value(Size::Known(usage)),
            growth: None,
        }
    }

    fn judge(filesystem: Filesystem) -> Vec<String> {
        outline(Disk::default().judge(&Reading::Value(vec![filesystem])))
    }

    #[test]
    fn only_a_writable_filesystem_can_be_too_full() {
        assert_eq!(judge(full(false)), ["BAD /data space"]);
        assert_eq!(judge(full(true)), [""; 0]);
    }

    #[test]
    fn growth_warns_only_if_the_rest_is_used_up_within_the_hours() {
        let growing = |available_bytes| Filesystem {
            growth: Some(Growth { path: "/data".into(), available_bytes, bytes_per_second: 1.0 }),
            ..full(true)
        };
        assert_eq!(judge(growing(6 * 3600 - 1)), ["WARN /data forecast"]);
        assert_eq!(judge(growing(6 * 3600)), [""; 0]);
        assert_eq!(judge(growing(0)), [""; 0]);
    }
}
