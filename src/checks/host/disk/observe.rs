//! Reads the state of each filesystem, once however often it is mounted.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use crate::answer::Gap;
use crate::checks::kit::{Observer, Reading};
use crate::history::forecast;
use crate::host::mount::{self, Mount, Usage};
use crate::host::{Cause, Host, filesystem};

pub struct Filesystem {
    /// The mount point that stands for all its mounts.
    pub path: PathBuf,
    pub is_read_only: bool,
    /// True if a container's runtime has made it for one container.
    pub is_containers: bool,
    pub write_state: WriteState,
    pub recorded_errors: Option<u64>,
    pub size: Reading<Size>,
    pub growth: Option<Growth>,
}

pub enum WriteState {
    AsMounted,
    TurnedReadOnly,
    /// Someone made it read-only. That is a fault only if fstab says otherwise.
    RemountedReadOnly,
}

pub enum Size {
    Known(Usage),
    Stuck,
    ShutDown,
    /// It has no size, or tells it only to the user who mounted it.
    NotGiven,
}

/// The history shows that a filesystem is filling steadily.
pub struct Growth {
    /// The mount point under which the history records it.
    pub path: String,
    pub available_bytes: u64,
    pub used_percent: u64,
    pub bytes_per_second: f64,
}

/// Maps mount points to the bytes that they lose each second. If the history cannot be read, the gap names the forecast.
pub fn fill_rates(observer: &mut Observer) -> HashMap<String, f64> {
    let read = |host: &Host| {
        let rates = forecast::fill_rates(host);
        for gap in host.take_gaps() {
            host.note(Gap { what: format!("the disk forecast, which rests on {}", gap.what), ..gap });
        }
        Some(rates)
    };
    if let Reading::Value(rates) = observer.required(read) { rates } else { HashMap::new() }
}

pub fn filesystems<'m>(
    observer: &mut Observer,
    mounts: impl Iterator<Item = &'m Mount>,
    fill_rates: &HashMap<String, f64>,
) -> Vec<Filesystem> {
    let host = observer.host;
    let mut by_device: BTreeMap<&str, Vec<&Mount>> = BTreeMap::new();
    for mount in mounts {
        by_device.entry(&mount.entry.device).or_default().push(mount);
    }
    for mounts in by_device.values_mut() {
        mounts.sort_by(|a, b| (a.preference_rank(), &a.entry.path).cmp(&(b.preference_rank(), &b.entry.path)));
    }
    // These are measured together, so that a failure that a thousand of them share is one gap.
    for mount in by_device.values().filter_map(|mounts| mounts.first()).filter(|mount| is_containers(mount)) {
        mount.usage(host);
    }
    let mut all = Vec::from_iter(by_device.values().filter_map(|mounts| observe(observer, mounts, fill_rates)));

    // A filesystem that was unmounted after the table was read has not failed.
    let has_failed = |filesystem: &Filesystem| matches!(filesystem.size, Reading::Failed(_));
    if all.iter().any(has_failed) {
        let now = mount::list(host, true);
        let mounted: HashSet<_> = now.iter().map(|mount| &mount.entry.path).collect();
        all.retain(|filesystem| !has_failed(filesystem) || mounted.is_empty() || mounted.contains(&filesystem.path));
    }
    all
}

/// Kubernetes gives each pod a tmpfs for its secrets, and Docker each container one for /dev/shm or a ZFS dataset.
fn is_containers(mount: &Mount) -> bool {
    let parents = ["pods", "containers", "overlay-containers", "sandboxes", "graph"];
    let is_in = |path: &std::path::Path| path.iter().any(|name| parents.iter().any(|parent| name == *parent));
    matches!(mount.entry.fstype.as_str(), "tmpfs" | "ramfs" | "zfs") && mount.entry.path.parent().is_some_and(is_in)
}

/// `mounts` are all the mounts of one filesystem, and the first stands for it.
fn observe(observer: &mut Observer, mounts: &[&Mount], fill_rates: &HashMap<String, f64>) -> Option<Filesystem> {
    let (host, mount) = (observer.host, *mounts.first()?);
    let growth = || {
        let rate_of = |mount: &Mount| fill_rates.get(&*mount.entry.path.to_string_lossy()).copied();
        let (mount, bytes_per_second) = mounts.iter().find_map(|mount| Some((mount, rate_of(mount)?)))?;
        let (path, usage) = (mount.entry.path.to_string_lossy().into_owned(), mount.usage(host)?);
        Some(Growth {
            path,
            bytes_per_second,
            available_bytes: usage.available_bytes,
            used_percent: usage.used_percent?,
        })
    };
    Some(Filesystem {
        path: mount.entry.path.clone(),
        is_read_only: mount.entry.is_read_only(),
        is_containers: is_containers(mount),
        write_state: write_state(mount, mounts),
        recorded_errors: filesystem::recorded_errors(host, &mount.entry),
        size: observer.required(|host| size(host, mount)),
        growth: growth(),
    })
}

fn write_state(mount: &Mount, all_mounts: &[&Mount]) -> WriteState {
    // An overlay with no upper layer, such as the root of an image-based system, is read-only by design.
    if !mount.entry.is_filesystem_read_only() || mount.entry.fstype == "overlay" {
        WriteState::AsMounted
    // A deliberate remount marks at least one mount as read-only, while an error marks only the filesystem.
    } else if all_mounts.iter().all(|mount| mount.entry.is_read_only_beneath()) {
        WriteState::TurnedReadOnly
    } else {
        WriteState::RemountedReadOnly
    }
}

fn size(host: &Host, mount: &Mount) -> Option<Size> {
    let (usage, failure) = (mount.usage(host), mount.failure(host));
    // The finding itself says that the mount is stuck or shut down, so that is not repeated under `unavailable`.
    if failure == Some(&Cause::Stuck) {
        host.take_gaps();
        return Some(Size::Stuck);
    }
    if filesystem::is_shut_down(host, &mount.entry) {
        host.take_gaps();
        return Some(Size::ShutDown);
    }
    match (usage, failure) {
        (Some(usage), _) => Some(Size::Known(usage.clone())),
        // A user's FUSE mount is closed to everyone else.
        (None, Some(Cause::Denied)) if mount.entry.fstype.starts_with("fuse.") => Some(Size::NotGiven),
        (None, Some(_)) if !is_containers(mount) => None,
        (None, _) => Some(Size::NotGiven),
    }
}
