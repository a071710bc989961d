//! Entries of fstab that should be mounted, and are not.

use std::collections::HashSet;

use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{Finding, Subject};
use crate::host::fstab::{Entry, Fstab};
use crate::host::mount::Mount;
use crate::host::{Host, system, virtualization};

/// A mount that the boot does not wait for, or that needs the network, is given this long after it.
const BOOT_SECONDS: f64 = 300.0;

pub struct Unmounted {
    pub path: String,
    pub fstype: String,
    source: String,
    is_optional: bool,
}

pub fn observe(host: &Host, fstab: &Fstab, mounts: &[Mount]) -> Vec<Unmounted> {
    let mounted: HashSet<_> = mounts.iter().map(|mount| mount.entry.path.as_path()).collect();
    let entries = fstab.unmounted(host, &mounted);
    if entries.is_empty() {
        return Vec::new();
    }
    let is_booting = system::uptime_seconds(host).is_ok_and(|seconds| seconds < BOOT_SECONDS);
    let is_container = virtualization::is_container(host);
    let is_excused = |entry: &Entry| {
        (is_booting && (entry.is_optional() || entry.needs_network()))
            // A container's image often keeps the fstab of a virtual machine, and systemd skips its devices.
            || (is_container && entry.is_device())
            || (entry.is_optional() && entry.is_device_absent(host))
    };
    let unmounted = |entry: &Entry| Unmounted {
        path: entry.path.to_string_lossy().into_owned(),
        fstype: entry.fstype.clone(),
        source: entry.source(),
        is_optional: entry.is_optional(),
    };
    entries.into_iter().filter(|entry| !is_excused(entry)).map(unmounted).collect()
}

pub fn judge(Unmounted { path, source, is_optional, .. }: &Unmounted) -> Finding {
    let status = if *is_optional { Status::Warn } else { Status::Bad };
    let finding =
        Subject(path, "not_mounted").is(status, format!("/etc/fstab has {source} here, but it is not mounted"));
    finding.with_next("read_journal", json!({"match": regex::escape(path), "boot": 0, "lines": 20}))
}
