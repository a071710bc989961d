use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HOST, HostCheck, Scope, rows_where};
use crate::answer::Status;
use crate::checks::Finding;
use crate::checks::finding::{Scale, Subject, show};
use crate::checks::module::{About, Settings};
use crate::history::forecast;
use crate::host::filesystem;
use crate::host::mount::{self, Mount};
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

impl Settings for Disk {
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
        needs: "Search access to each mount point, which CAP_DAC_READ_SEARCH gives.",
        grant: None,
    };
}

impl HostCheck for Disk {
    fn lane(&self) -> &'static str {
        "the disk check"
    }

    fn run(&self, scope: &mut Scope) {
        let mounts = mount::list(scope.host, false);
        if mounts.is_empty() {
            return scope.failed(Subject(HOST, "mounts"));
        }
        let fill_rates = if self.fill_warn_hours > 0.0 { forecast::fill_rates(scope.host) } else { HashMap::new() };
        let mut filesystems: BTreeMap<&str, Vec<&Mount>> = BTreeMap::new();
        for mount in mounts.iter().filter(|mount| self.is_watched(mount)) {
            filesystems.entry(&mount.entry.device).or_default().push(mount);
        }
        for mut mounts in filesystems.into_values() {
            mounts.sort_by_key(|mount| mount.preference_rank());
            scope.keep_notes();
            self.examine(scope, &mounts);
            let filling =
                mounts.iter().find_map(|mount| Some((mount, *fill_rates.get(&*mount.entry.path.to_string_lossy())?)));
            filling.into_iter().for_each(|(mount, rate)| self.forecast(scope, mount, rate));
        }
    }
}

impl Disk {
    fn is_watched(&self, mount: &Mount) -> bool {
        let (entry, path) = (&mount.entry, mount.entry.path.to_string_lossy());
        // A container's overlay only repeats the filesystem that it lies on.
        let is_stand_in = entry.fstype == "autofs" || (entry.fstype == "overlay" && path != "/");
        let is_ignored = self.ignore.iter().any(|glob| glob.fits(&path) || glob.fits(&entry.fstype));
        !(mount.is_image() || entry.is_covered || is_stand_in || is_ignored)
    }

    fn forecast(&self, scope: &mut Scope, mount: &Mount, bytes_per_second: f64) {
        let Some(usage) = mount.usage(scope.host).filter(|usage| usage.available_bytes > 0) else { return };
        let (path, seconds) =
            (mount.entry.path.to_string_lossy(), (usage.available_bytes as f64 / bytes_per_second).round());
        let message = format!(
            "it is filling at {}/s, and will be full in {}",
            show(bytes_per_second, "bytes"),
            show(seconds, "seconds")
        );
        let scale = Scale::falling("seconds", self.fill_warn_hours * 3600.0, None);
        let finding = Subject(&path, "forecast").measures(seconds, scale, message);
        if !finding.is_ok() {
            let metrics = [format!("filesystem_available_bytes:{path}"), "process_write_bytes_per_second".to_owned()];
            scope.add(finding.then("read_history", json!({"metrics": metrics, "since": "30m", "points": 12})));
        }
    }

    fn examine(&self, scope: &mut Scope, mounts: &[&Mount]) {
        let (host, Some(mount)) = (scope.host, mounts.first()) else { return };
        let path = mount.entry.path.to_string_lossy();
        let about = |aspect| Subject(&path, aspect);
        let in_mounts = |finding: Finding| finding.then("list_mounts", rows_where("mount_point", &path));
        let in_log = |finding: Finding| finding.then("read_dmesg", json!({"priority": "warning", "summarize": true}));

        // A remount on purpose marks at least one mount; an error marks only the filesystem.
        if mounts.iter().all(|mount| mount.entry.is_read_only_beneath()) {
            scope
                .add(in_log(about("read_only").is(Status::Bad, "it is mounted for writing, but has turned read-only")));
        } else if mount.entry.is_filesystem_read_only() {
            match filesystem::fstab_asks_to_write(host, &mount.entry) {
                Some(true) => scope.add(in_log(
                    about("read_only").is(Status::Bad, "it is read-only, though /etc/fstab has it writable"),
                )),
                Some(false) => {}
                None => scope.failed(about("read_only")),
            }
        }
        if let Some(count) = filesystem::recorded_errors(host, &mount.entry).filter(|count| *count > 0) {
            let message = format!("errors recorded since its last fsck: {count}");
            scope.add(in_log(about("errors").measures(count as f64, Scale::rising("errors", 1.0, None), message)));
        }
        scope.keep_notes();

        let usage = mount.usage(host);
        if mount.is_unresponsive(host) {
            host.take_gaps();
            return scope
                .add(in_mounts(about("stuck").is(Status::Bad, "it does not answer: asking for its size hangs")));
        }
        let Some(usage) = usage else {
            // A user's FUSE mount is closed to everyone else.
            if mount
                .failure(host)
                .is_some_and(|cause| *cause != crate::host::Cause::Denied || !mount.entry.fstype.starts_with("fuse."))
            {
                scope.failed(about("space"));
            }
            return;
        };
        if mount.entry.is_read_only() {
            return;
        }
        if let Some(used) = usage.used_percent {
            let [free, size] = [usage.available_bytes, usage.size_bytes].map(|bytes| show(bytes as f64, "bytes"));
            let scale = Scale::rising("percent", self.warn_pct, self.crit_pct);
            let finding = about("space").measures(used as f64, scale, format!("{used}% full, {free} of {size} free"));
            scope.add(match finding.is_ok() {
                true => in_mounts(finding),
                false => finding.then("disk_usage", json!({"path": path, "limit": 15})),
            });
        }
        if let Some((used, all)) = usage.inodes_used_percent.zip(usage.inodes) {
            let scale = Scale::rising("percent", self.inodes_warn_pct, self.inodes_crit_pct);
            let finding = about("inodes").measures(used as f64, scale, format!("{used}% of {all} inodes are used"));
            if !finding.is_ok() {
                scope.add(finding.then("disk_usage", json!({"path": path, "sort": "-inodes", "limit": 15})));
            }
        }
    }
}
