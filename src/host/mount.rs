//! Mounted filesystems and how full they are.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::{AtFlags, OFlags, StatVfs, StatxAttributes, StatxFlags};
use rustix::io::Errno;

pub use super::mount_table::MountEntry;
use super::sandbox::Sandbox;
use super::{Cause, Host, ReadError, WatchKey, mount_table};
use crate::answer::{Fix, Gap, GapKind};

/// Filesystems that hold no data of the user's.
const PSEUDO: [&str; 26] = [
    "binder",
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "cpuset",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "fuse.gvfsd-fuse",
    "fuse.lxcfs",
    "fuse.portal",
    "fusectl",
    "hugetlbfs",
    "mqueue",
    "nfsd",
    "nsfs",
    "proc",
    "pstore",
    "rpc_pipefs",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];
const REMOTE_PREFIXES: [&str; 13] =
    ["nfs", "cifs", "smb", "fuse", "ceph", "9p", "lustre", "afs", "virtiofs", "gpfs", "beegfs", "panfs", "wekafs"];
/// Read-only images, which are always exactly full.
const IMAGES: [&str; 6] = ["squashfs", "erofs", "iso9660", "cramfs", "udf", "fuse.snapfuse"];

pub struct Mount {
    pub entry: Arc<MountEntry>,
    /// The device of the filesystem whose sizes it shows.
    pub backing_device: String,
    /// The ZFS pool of that filesystem. A dataset's size is what it holds, plus the free space that all the pool's
    /// datasets share.
    pub zfs_pool: Option<String>,
    /// It only repeats the sizes of another mount. [`mark_duplicates`] sets this.
    pub is_duplicate: bool,
    usage: OnceCell<Result<Usage, Unmeasured>>,
}

enum Unmeasured {
    Failed(Cause),
    /// The mount has no size, or its size cannot be asked for.
    NoSize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub size_bytes: u64,
    pub used_bytes: u64,
    pub available_bytes: u64,
    pub used_percent: Option<u64>,
    pub inodes: Option<u64>,
    pub free_inodes: Option<u64>,
    pub inodes_used_percent: Option<u64>,
}

pub fn list(host: &Host, with_pseudo: bool) -> Vec<Mount> {
    let entries = host.known("mounts", mount_table::read(host)).unwrap_or_default();
    // Only a table with overlays needs the index.
    let visible = OnceCell::new();
    let mount = |entry: &Arc<MountEntry>| {
        let backing = upper_layer(entry, &entries, &visible).unwrap_or(entry);
        Mount {
            entry: entry.clone(),
            backing_device: backing.device.clone(),
            zfs_pool: backing.zfs_pool(),
            is_duplicate: false,
            usage: OnceCell::new(),
        }
    };
    entries.iter().filter(|entry| with_pseudo || !is_pseudo(entry)).map(mount).collect()
}

/// The mount that an overlay writes to. The overlay gives that one's sizes as its own.
fn upper_layer<'e>(
    overlay: &MountEntry,
    entries: &'e [Arc<MountEntry>],
    visible: &OnceCell<HashMap<&'e [u8], &'e MountEntry>>,
) -> Option<&'e MountEntry> {
    let directory = overlay.upper_directory()?;
    let by_path = visible.get_or_init(|| {
        let uncovered = entries.iter().filter(|entry| !entry.is_covered);
        uncovered.map(|entry| (entry.path.as_os_str().as_bytes(), entry.as_ref())).collect()
    });
    directory.ancestors().find_map(|path| by_path.get(path.as_os_str().as_bytes()).copied())
}

/// Of the mounts of one filesystem, all but one are duplicates. So is any overlay but the root, even if the filesystem
/// that it writes to is not known.
pub fn mark_duplicates(mounts: &mut [Mount]) {
    let is_overlay = |mount: &Mount| mount.entry.fstype == "overlay" && mount.entry.path.parent().is_some();
    let mut ranked: Vec<&mut Mount> = mounts.iter_mut().collect();
    ranked.sort_by_key(|mount| (mount.entry.is_covered, is_overlay(mount), mount.preference_rank()));
    let mut seen = HashSet::new();
    for mount in ranked {
        mount.is_duplicate = is_overlay(mount) || !seen.insert(mount.backing_device.clone());
    }
}

pub fn is_pseudo(entry: &MountEntry) -> bool {
    match entry.fstype.as_str() {
        // An autofs mount point represents a real filesystem, so it counts as pseudo only once that is mounted over it,
        // or if it is under /proc.
        "autofs" => entry.is_covered || entry.path.starts_with("/proc"),
        fstype => PSEUDO.contains(&fstype),
    }
}

/// Whether a server or a FUSE program answers for the filesystem. A local disk under a FUSE driver does not count.
pub(super) fn is_remote(entry: &MountEntry) -> bool {
    entry.fstype != "fuseblk" && REMOTE_PREFIXES.iter().any(|prefix| entry.fstype.starts_with(prefix))
}

impl Mount {
    pub fn is_image(&self) -> bool {
        IMAGES.contains(&self.entry.fstype.as_str())
    }

    pub fn is_remote(&self) -> bool {
        is_remote(&self.entry)
    }

    /// A sort key for choosing one mount to stand for a filesystem that is mounted several times. The lowest is
    /// writable, and has the shortest root and path.
    pub fn preference_rank(&self) -> (bool, usize, usize) {
        (self.entry.is_read_only(), self.entry.root.len(), self.entry.path.as_os_str().len())
    }

    pub fn usage(&self, host: &Host) -> Option<&Usage> {
        self.measured(host).as_ref().ok()
    }

    pub fn is_unresponsive(&self, host: &Host) -> bool {
        self.failure(host) == Some(&Cause::Stuck)
    }

    /// Returns the cause, if asking for the mount's size failed.
    pub fn failure(&self, host: &Host) -> Option<&Cause> {
        if let Err(Unmeasured::Failed(cause)) = self.measured(host) { Some(cause) } else { None }
    }

    fn measured(&self, host: &Host) -> &Result<Usage, Unmeasured> {
        self.usage.get_or_init(|| {
            let name = self.entry.path.display();
            let skip = |kind, why, fix: Fix| {
                host.note_of("mounts", &name, Gap::new(kind, "sizes", why, fix));
                Err(Unmeasured::NoSize)
            };
            if self.entry.is_covered {
                return skip(
                    GapKind::Failed,
                    "covered by another mount",
                    Fix::None("its path now leads to the mount on top"),
                );
            }
            if self.entry.fstype == "autofs" {
                return skip(
                    GapKind::Forbidden,
                    "an autofs trigger: asking would mount it",
                    Fix::None("they appear once it is mounted"),
                );
            }
            let result = statfs(host, &self.entry);
            let cause = result.as_ref().err().map(|error| error.cause.clone());
            match host.known_of("sizes", "mounts", &name, result) {
                // FUSE answers with zeros, and no error, to anyone but the user who mounted it.
                Some(Some(figures)) if figures.f_blocks == 0 && self.entry.fstype.starts_with("fuse.") => skip(
                    GapKind::Denied,
                    "its server gives no size, or gives it only to the user who mounted it",
                    "mount it with allow_other".into(),
                ),
                Some(Some(figures)) if figures.f_blocks == 0 => Err(Unmeasured::NoSize),
                Some(Some(figures)) => Ok(Usage::of(&figures)),
                Some(None) if host.machine.is_own_root() => skip(
                    GapKind::Denied,
                    "the mount is not passed on to FleetMind's sandbox",
                    Fix::None("unless it is made a shared mount"),
                ),
                Some(None) => skip(
                    GapKind::Denied,
                    "the mount is not visible under --host-root",
                    "mount the host with rslave".into(),
                ),
                None => Err(cause.map_or(Unmeasured::NoSize, Unmeasured::Failed)),
            }
        })
    }
}

/// Returns `None` if the path leads to another filesystem than the mount table says.
fn statfs(host: &Host, entry: &MountEntry) -> Result<Option<StatVfs>, ReadError> {
    // All bind mounts of a remote filesystem hang together, so they share a key. A local mount hangs only if its path
    // lies below a remote one.
    let key = match is_remote(entry) {
        true => WatchKey::new("remote filesystem", &entry.device),
        false => WatchKey::new("local filesystem", &entry.path),
    };
    // A container or a sandbox sees only the mounts that were passed to it, so there the path may lead to another
    // filesystem.
    let is_enclosed = !host.machine.is_own_root() || !matches!(host.machine.sandbox, Sandbox::None);
    let must_verify = host.machine.has_kernel_proc && is_enclosed;
    let path = host.path_on_host(entry.path.strip_prefix("/").unwrap_or(&entry.path));
    let measure = || {
        // O_PATH opens nothing in the filesystem, and does not trigger an automount that has expired meanwhile.
        let fd = host.open_fd(&path, OFlags::PATH)?;
        if must_verify && !is_root_of(&fd, entry)? {
            return Ok(None);
        }
        rustix::fs::fstatvfs(&fd).map(Some)
    };
    host.watched(key, measure).map_err(|cause| ReadError::at(&entry.path, cause))
}

fn is_root_of(fd: &OwnedFd, entry: &MountEntry) -> Result<bool, Errno> {
    let found = rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    // Files on btrfs and overlay have other device numbers than the mount table shows.
    let magic = match entry.fstype.as_str() {
        "btrfs" => libc::BTRFS_SUPER_MAGIC,
        "overlay" => libc::OVERLAYFS_SUPER_MAGIC,
        _ => return Ok(format!("{}:{}", found.stx_dev_major, found.stx_dev_minor) == entry.device),
    };
    // Linux reports whether a path is the root of a mount only from 5.8 on.
    match found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) {
        true => Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)),
        false => Ok(rustix::fs::fstatfs(fd)?.f_type as u32 == magic as u32),
    }
}

impl Usage {
    fn of(fs: &StatVfs) -> Self {
        // Counts are in fragments. `f_bsize` is only the preferred size of a transfer.
        let unit = if fs.f_frsize > 0 { fs.f_frsize } else { fs.f_bsize };
        let used = fs.f_blocks.saturating_sub(fs.f_bfree);
        // A server whose reserve is overdrawn sends a negative number.
        let available = if fs.f_bavail > i64::MAX as u64 { 0 } else { fs.f_bavail };
        let has_inodes = fs.f_files > 0 && fs.f_ffree <= fs.f_files && fs.f_files != u64::MAX;
        Self {
            size_bytes: fs.f_blocks.saturating_mul(unit),
            used_bytes: used.saturating_mul(unit),
            available_bytes: available.saturating_mul(unit),
            used_percent: percent_as_df(used, available),
            inodes: has_inodes.then_some(fs.f_files),
            free_inodes: has_inodes.then_some(fs.f_ffree),
            inodes_used_percent: has_inodes.then(|| percent_as_df(fs.f_files - fs.f_ffree, fs.f_ffree)).flatten(),
        }
    }
}

/// Computes the percentage as df does: rounded up, and without counting root's reserve as free space.
fn percent_as_df(used: u64, available: u64) -> Option<u64> {
    let whole = Some(u128::from(used) + u128::from(available)).filter(|whole| *whole > 0)?;
    Some((u128::from(used) * 100).div_ceil(whole) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(
        f_bsize: u64,
        f_frsize: u64,
        [f_blocks, f_bfree, f_bavail]: [u64; 3],
        [f_files, f_ffree]: [u64; 2],
    ) -> Usage {
        let other = rustix::fs::statvfs("/").unwrap();
        Usage::of(&StatVfs { f_bsize, f_frsize, f_blocks, f_bfree, f_bavail, f_files, f_ffree, ..other })
    }

    #[test]
    fn blocks_are_counted_in_fragments() {
        assert_eq!(usage(1_048_576, 4096, [262_144, 0, 0], [0, 0]).size_bytes, 1_073_741_824);
        assert_eq!(usage(512, 0, [8, 0, 0], [0, 0]).size_bytes, 4096);
    }

    #[test]
    fn roots_reserve_is_not_room() {
        for available in [0, -20i64 as u64] {
            let full = usage(4096, 4096, [1000, 50, available], [200, 199]);
            assert_eq!((full.used_bytes, full.available_bytes, full.used_percent), (3_891_200, 0, Some(100)));
            assert_eq!(full.inodes_used_percent, Some(1));
        }
    }

    #[test]
    fn a_filesystem_that_counts_nothing_has_no_percentages() {
        let empty = usage(4096, 4096, [0, 0, 0], [0, 0]);
        assert_eq!((empty.used_percent, empty.inodes_used_percent), (None, None));
    }
}
