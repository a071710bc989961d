//! Seeing through bind mounts: where else a file is, and where it is from.

use std::cell::RefCell;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, StatxFlags};
use rustix::io::Errno;

use super::places;
use super::resolve::Resolved;
use crate::host::mount_table::{self, MountEntry};
use crate::host::{Cause, Host, WatchKey, field_value};

const MAX_TABLE_BYTES: u64 = 16 << 20;
/// A mount on one of these is how the host is laid out, as under OSTree or with logs on a data disk.
const LAYOUT: &str = "/etc /opt /run /srv /usr /usr/local /usr/local/etc /var /var/lib /var/log";

#[derive(Debug, PartialEq)]
pub(super) enum Source {
    Here,
    At(PathBuf),
    /// It may be from elsewhere, and that place cannot be looked at.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub(super) struct Mounting {
    pub other_paths: Vec<PathBuf>,
    pub source: Source,
}

/// The mount table that this call last needed.
#[derive(Default)]
pub(super) struct Tables(RefCell<Rc<Vec<MountEntry>>>);

fn mount_id(fd: &OwnedFd) -> Result<u64, Errno> {
    let stat = rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID);
    if let Some(stat) = stat.ok().filter(|stat| stat.stx_mask & StatxFlags::MNT_ID.bits() != 0) {
        return Ok(stat.stx_mnt_id);
    }
    // Before Linux 5.8, only /proc tells.
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd())).map_err(|_| Errno::NOSYS)?;
    field_value(&info, "mnt_id").and_then(|id| id.parse().ok()).ok_or(Errno::NOSYS)
}

pub(super) fn of(host: &Host, resolved: &Resolved) -> Result<Mounting, Cause> {
    let ids: Vec<u64> = host.watched(resolved.key, || resolved.steps().map(|step| mount_id(&step.fd)).collect())?;
    let id = ids.last().copied().unwrap_or_default();
    // This many names of the path lead to the mount point.
    let depth = ids.iter().position(|each| *each == id).unwrap_or_default();
    if depth == 0 {
        return Ok(Mounting { other_paths: Vec::new(), source: Source::Here });
    }
    let point: PathBuf = resolved.path.components().take(depth + 1).collect();
    let below: PathBuf = resolved.path.components().skip(depth + 1).collect();
    Ok(locate(&table_with(host, id), id, &point, &below))
}

/// The table of the namespace that has this mount. A mount's id is unique among all namespaces.
fn table_with(host: &Host, id: u64) -> Rc<Vec<MountEntry>> {
    let has_mount = |table: &[MountEntry]| table.iter().any(|mount| mount.id == id);
    let last = host.readable.mount_tables.0.borrow().clone();
    if has_mount(&last) {
        return last;
    }
    let read_own = |path: &Path| {
        let mut bytes = Vec::new();
        let mut read = || std::fs::File::open(path)?.take(MAX_TABLE_BYTES).read_to_end(&mut bytes);
        host.watched(WatchKey::new("procfs", path), || read().map_err(|_| Errno::IO)).ok()?;
        Some(bytes)
    };
    let own = || read_own(Path::new("/proc/self/mountinfo"));
    let beside_root = || {
        let root = host.machine.foreign_root.as_ref().filter(|root| root.starts_with("/proc"))?;
        read_own(&root.with_file_name("mountinfo"))
    };
    // A copy of /proc has ids that mean nothing here.
    let hosts = || host.machine.has_kernel_proc.then(|| host.mountinfo().ok()).flatten().map(|(bytes, _)| bytes);
    let candidates: [&dyn Fn() -> Option<Vec<u8>>; 3] = [&own, &beside_root, &hosts];
    let mut tables = candidates.into_iter().filter_map(|read| read()).map(|bytes| mount_table::parse_lines(&bytes));
    let table = Rc::new(tables.find(|table| has_mount(table)).unwrap_or_default());
    host.readable.mount_tables.0.replace(table.clone());
    table
}

fn joined(directory: &Path, below: &Path) -> PathBuf {
    directory.components().chain(below.components()).collect()
}

/// The file is at `below` under the mount `id`, which is mounted at `point` on the host.
fn locate(table: &[MountEntry], id: u64, point: &Path, below: &Path) -> Mounting {
    let is_layout = places::is_listed(LAYOUT, &point.to_string_lossy());
    let Some(own) = table.iter().find(|mount| mount.id == id) else {
        return Mounting { other_paths: Vec::new(), source: if is_layout { Source::Here } else { Source::Unknown } };
    };
    // The table's paths start with that of the host root, if that is a directory in this namespace.
    let host_root = own.path.ancestors().nth(point.components().count() - 1).unwrap_or(Path::new("/"));
    let on_host = |path: &Path| Some(joined(Path::new("/"), path.strip_prefix(host_root).ok()?));
    let in_filesystem = joined(Path::new(own.root.trim_end_matches("//deleted")), below);
    let views: Vec<(&MountEntry, PathBuf)> = table
        .iter()
        .filter(|mount| mount.device == own.device)
        .filter_map(|mount| Some((mount, joined(&mount.path, in_filesystem.strip_prefix(&mount.root).ok()?))))
        .collect();

    let mut other_paths: Vec<PathBuf> = views.iter().filter_map(|(_, path)| on_host(path)).collect();
    // What is mounted into a host root from outside it may be FleetMind's own, or this machine's secret. A mount that
    // only brings a part of the host in is left alone, since its source may have any name.
    if !is_layout {
        other_paths.extend(views.iter().map(|(_, path)| path.clone()).filter(|path| on_host(path).is_none()));
    }
    // The source is the view that shows most of the filesystem. Of equals, it is the oldest on the host.
    let widest = views.iter().min_by_key(|(mount, path)| (mount.root.len(), on_host(path).is_none()));
    if own.root != "/" && widest.is_none_or(|(mount, _)| mount.root == own.root) {
        // No mount shows where this one is from, and so its path within the filesystem is all there is to go by.
        other_paths.push(in_filesystem);
    }
    let source = match widest.map(|(_, path)| on_host(path)) {
        Some(Some(path)) if path == joined(point, below) => Source::Here,
        Some(Some(path)) if places::is_personal(&path) || path.starts_with("/etc") => Source::At(path),
        _ if is_layout => Source::Here,
        Some(Some(path)) => Source::At(path),
        _ => Source::Unknown,
    };
    Mounting { other_paths, source }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each mount is written as its device, root and path. The file is under the last.
    fn located(mounts: &[&str], point: &str, below: &str) -> Mounting {
        let lines = mounts.iter().zip(1..).map(|(mount, id)| format!("{id} 0 {mount} rw - ext4 none rw\n"));
        let table = mount_table::parse_lines(lines.collect::<String>().as_bytes());
        locate(&table, mounts.len() as u64, Path::new(point), Path::new(below))
    }

    #[test]
    fn a_disk_or_a_subvolume_is_its_own_source() {
        assert_eq!(located(&["8:1 / /", "8:2 / /var/log/db"], "/var/log/db", "a.log").source, Source::Here);
        assert_eq!(located(&["0:9 /@ /", "0:9 /@db /var/log/db"], "/var/log/db", "a.log").source, Source::Here);
    }

    #[test]
    fn a_bind_mount_is_traced_to_the_widest_view() {
        let at = |path: &str| Source::At(path.into());
        assert_eq!(located(&["8:1 / /", "8:1 /root/a /etc/b"], "/etc/b", "").source, at("/root/a"));
        assert_eq!(located(&["8:2 / /home", "8:2 / /etc/b"], "/etc/b", "ann/c").source, at("/home/ann/c"));
        assert_eq!(located(&["8:1 / /", "8:1 /mnt/host/srv /mnt/host/etc/b"], "/etc/b", "c").source, at("/srv/c"));
        assert_eq!(located(&["8:1 / /", "8:1 /srv /mnt/host/etc/b"], "/etc/b", "c").source, Source::Unknown);
    }

    #[test]
    fn the_hosts_layout_is_taken_as_it_is_but_its_other_names_still_count() {
        let mounting = located(&["8:2 / /data", "8:2 /log /var/log"], "/var/log", "messages");
        assert_eq!(mounting.source, Source::Here);
        assert!(mounting.other_paths.contains(&"/data/log/messages".into()));
        assert_eq!(located(&["8:1 / /", "8:1 /root /var/log"], "/var/log", "a").source, Source::At("/root/a".into()));
    }

    #[test]
    fn a_mount_that_no_table_has_is_of_unknown_source() {
        assert_eq!(locate(&[], 1, Path::new("/etc/b"), Path::new("c")).source, Source::Unknown);
    }
}
