//! Walks a directory tree. Each step is relative to an open directory, so a link that is swapped in meanwhile is never
//! followed.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, Statx, StatxFlags};
use rustix::io::Errno;

use super::largest::Largest;
use super::start::Start;
use super::{Entry, KINDS, Totals};
use crate::answer::Gap;
use crate::host::mount::MountEntry;
use crate::host::{Cause, Host, ReadError, WatchKey};

/// The deepest level that is entered. It is limited because each level holds a descriptor.
const MAX_LEVELS: usize = 200;
const MAX_HARD_LINKS: usize = 900_000;
const MAX_SKIPPED: usize = 100;
const GO_DEEPER: &str = "ask for a deeper path";

pub(super) struct Walked {
    pub largest: Largest,
    pub is_complete: bool,
    pub skipped: Vec<PathBuf>,
}

struct Walk<'a> {
    host: &'a Host<'a>,
    device: (u32, u32),
    listed_depth: usize,
    /// Each mount point, as its parent directory and its name. They are skipped by name, since even a `stat` of one may
    /// hang.
    mount_points: HashSet<(&'a Path, &'a OsStr)>,
    above_mount_points: HashSet<&'a Path>,
    hard_links: HashSet<u64>,
    buffer: Vec<MaybeUninit<u8>>,
    seen: usize,

    is_out_of_time: bool,
    found: Walked,
}

/// The directory entries that one system call returned.
#[derive(Default)]
struct Batch {
    /// The names, each followed by a NUL.
    names: Vec<u8>,
    /// Each entry's inode, and the offset of its name in `names`.
    entries: Vec<(u64, usize)>,
}

pub(super) fn watch_key_of(directory: &Path) -> WatchKey {
    WatchKey { max_stuck: 8, ..WatchKey::new("directory", directory.as_os_str()) }
}

pub(super) fn stat(directory: &OwnedFd, name: &CStr, flags: AtFlags) -> Result<Statx, Errno> {
    let flags = flags | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(directory, name, flags, StatxFlags::BASIC_STATS)
}

pub(super) fn run(host: &Host, path: &Path, start: &Start, listed_depth: usize, mounts: &[Arc<MountEntry>]) -> Walked {
    let visible = mounts.iter().filter(|mount| !mount.is_covered);
    let mount_points: HashSet<_> =
        visible.filter_map(|mount| mount.path.parent().zip(mount.path.file_name())).collect();
    let mut walk = Walk {
        host,
        device: start.device(),
        listed_depth,
        above_mount_points: mount_points.iter().map(|(directory, _)| *directory).collect(),
        mount_points,
        hard_links: HashSet::new(),
        buffer: vec![MaybeUninit::uninit(); 64 * 1024],
        seen: 0,

        is_out_of_time: false,
        found: Walked { largest: Largest::default(), is_complete: true, skipped: Vec::new() },
    };
    walk.count(&start.fd, c".", &start.stat, 0, &|| path.to_owned());
    walk.found
}

impl Walk<'_> {
    /// Counts one entry and everything below it. `path` is a closure, since most files are too small to be listed and
    /// never need theirs.
    fn count(
        &mut self,
        parent: &OwnedFd,
        name: &CStr,
        stat: &Statx,
        depth: usize,
        path: &dyn Fn() -> PathBuf,
    ) -> Totals {
        let file_type = FileType::from_raw_mode(stat.stx_mode.into());
        let is_directory = file_type == FileType::Directory;
        // Only directories are compared, since an overlay gives its files the devices of its layers.
        if is_directory && (stat.stx_dev_major, stat.stx_dev_minor) != self.device {
            self.skip(path());
            return Totals::default();
        }
        if !is_directory && stat.stx_nlink > 1 && !self.is_first_link(stat.stx_ino) {
            return Totals::default();
        }
        let mut totals = Totals {
            size_bytes: stat.stx_blocks.saturating_mul(512),
            apparent_bytes: stat.stx_size,
            files: u64::from(!is_directory),
            inodes: 1,
            modified_second: stat.stx_mtime.tv_sec,
        };
        if is_directory {
            let path = path();
            match self.enter(parent, name, &path, depth, &mut totals) {
                // The directory was removed or replaced meanwhile.
                Ok(()) | Err(Cause::Missing | Cause::Failed(Errno::LOOP)) => {}
                Err(cause) => {
                    self.note_unreadable(&path, cause);
                    // A directory that could not be read at all gets no row, which would show it as empty.
                    if totals.inodes == 1 {
                        return totals;
                    }
                }
            }
        }
        if depth <= self.listed_depth && self.found.largest.wants(&totals) {
            let kinds = [FileType::Directory, FileType::RegularFile, FileType::Symlink];
            let kind = KINDS[kinds.iter().position(|kind| *kind == file_type).unwrap_or(kinds.len())];
            self.found.largest.add(Entry { path: path(), kind, depth, inode: stat.stx_ino, uid: stat.stx_uid, totals });
        }
        totals
    }

    fn enter(
        &mut self,
        parent: &OwnedFd,
        name: &CStr,
        path: &Path,
        depth: usize,
        totals: &mut Totals,
    ) -> Result<(), Cause> {
        if depth >= MAX_LEVELS {
            self.note_truncated("the deepest directories", format!("they are over {MAX_LEVELS} levels down"));
            return Ok(());
        }
        let host = self.host;
        let key = watch_key_of(path);
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let directory = host.watched(key, || rustix::fs::openat(parent, name, flags, Mode::empty()))?;
        let has_mount_points = self.above_mount_points.contains(path);
        while let Some(batch) = host.watched(key, || Batch::read(&directory, &mut self.buffer))? {
            for name in batch.names() {
                let own_name = OsStr::from_bytes(name.to_bytes());
                if !self.has_time() {
                    return Ok(());
                }
                if has_mount_points && self.mount_points.contains(&(path, own_name)) {
                    self.skip(path.join(own_name));
                    continue;
                }
                match host.watched(key, || stat(&directory, name, AtFlags::empty())) {
                    Ok(stat) => totals.add(self.count(&directory, name, &stat, depth + 1, &|| path.join(own_name))),
                    Err(Cause::Missing) => {}
                    Err(cause @ (Cause::Denied | Cause::Failed(_))) => self.note_unreadable(path, cause),
                    Err(cause) => return Err(cause),
                }
            }
        }
        Ok(())
    }

    fn has_time(&mut self) -> bool {
        self.seen += 1;
        if !self.is_out_of_time && self.host.time_left().is_zero() {
            self.is_out_of_time = true;
            self.found.is_complete = false;
            let what = "the rest of the tree";
            let gap = Gap::timeout(what, "time ran out, so sizes are lower bounds", GO_DEEPER).in_general(what);
            let why = format!("time ran out after {} entries, so sizes are lower bounds", self.seen);
            self.host.note(Gap { why, ..gap });
        }
        !self.is_out_of_time
    }

    fn is_first_link(&mut self, inode: u64) -> bool {
        if self.hard_links.len() < MAX_HARD_LINKS {
            return self.hard_links.insert(inode);
        }
        if self.found.is_complete {
            self.note_truncated(
                "exact sizes",
                format!("past {MAX_HARD_LINKS} hard-linked files, each link is counted"),
            );
        }
        !self.hard_links.contains(&inode)
    }

    fn skip(&mut self, path: PathBuf) {
        if self.found.skipped.len() < MAX_SKIPPED {
            self.found.skipped.push(path);
        }
    }

    fn note_unreadable(&mut self, directory: &Path, cause: Cause) {
        self.found.is_complete = false;
        let error = ReadError::at(directory, cause);
        self.host.note_error_of("the contents", "directories", directory.display(), &error);
    }

    fn note_truncated(&mut self, what: &str, why: String) {
        self.found.is_complete = false;
        self.host.note(Gap::truncated(what, why, GO_DEEPER));
    }
}

impl Batch {
    /// Returns `None` at the end of the directory.
    fn read(directory: &OwnedFd, buffer: &mut [MaybeUninit<u8>]) -> Result<Option<Self>, Errno> {
        let mut raw = RawDir::new(directory, buffer);
        let mut batch = Self::default();
        while let Some(entry) = raw.next().transpose()? {
            if entry.file_name() != c"." && entry.file_name() != c".." {
                batch.entries.push((entry.ino(), batch.names.len()));
                batch.names.extend_from_slice(entry.file_name().to_bytes_with_nul());
            }
            if raw.is_buffer_empty() {
                // Reading inodes in their order on disk saves seeks.
                batch.entries.sort_unstable();
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn names(&self) -> impl Iterator<Item = &CStr> {
        self.entries.iter().filter_map(|(_, start)| CStr::from_bytes_until_nul(&self.names[*start..]).ok())
    }
}
