//! Opening a file whose path, or whose kind, an ordinary user may have chosen. No FIFO, device or kernel file is opened.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, PROC_SUPER_MAGIC, Stat, fstat, fstatfs};
use rustix::io::Errno;

use super::{Cause, Host, ReadError, WatchKey};

/// sysfs, debugfs and tracefs. Like /proc, they have regular files whose reading can act on the kernel.
const KERNEL_FILESYSTEMS: [u32; 4] = [PROC_SUPER_MAGIC as u32, 0x6265_6572, 0x6462_6720, 0x7472_6163];

/// What a file must be, beside regular, for it to be opened.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub owner: Option<u32>,
    pub may_be_link: bool,
    /// The kind of its watch key. Files that a user can make hang have their own, so that others stay readable.
    pub kind: &'static str,
}

pub(super) struct RegularFile<'h> {
    host: &'h Host<'h>,
    fd: OwnedFd,
    key: WatchKey,
    path: PathBuf,
    pub size_bytes: u64,
    pub inode: u64,
}

impl Expected {
    fn key(self, path: &Path) -> WatchKey {
        WatchKey { max_stuck: 4, ..WatchKey::new(self.kind, path) }
    }
}

/// Turns a path on the host into one that is relative to its root.
fn below_root(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

impl Host<'_> {
    /// Finds the file without opening it for reading, and checks its type and its owner.
    fn locate(&self, path: &Path, kind: FileType, expected: Expected) -> Result<(OwnedFd, Stat), Cause> {
        let flags = if expected.may_be_link { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW };
        let (handle, stat, filesystem) = self.watched(expected.key(path), || {
            let handle = self.open_fd(path, flags)?;
            let (stat, filesystem) = (fstat(&handle)?, fstatfs(&handle)?);
            Ok((handle, stat, filesystem.f_type as u32))
        })?;
        if FileType::from_raw_mode(stat.st_mode) != kind || KERNEL_FILESYSTEMS.contains(&filesystem) {
            return Err(Cause::WrongType);
        }
        if expected.owner.is_some_and(|owner| owner != stat.st_uid) {
            return Err(Cause::WrongOwner);
        }
        Ok((handle, stat))
    }

    /// Opens the very file that was checked, whatever its path leads to by now.
    fn reopen(&self, key: WatchKey, handle: &OwnedFd) -> Result<OwnedFd, Cause> {
        let link = format!("/proc/self/fd/{}", handle.as_raw_fd());
        // Without NONBLOCK, the open would wait for the holder of a lease on the file.
        let opened = self.watched(key, || rustix::fs::open(&link, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()));
        // The file exists, so it is this process's /proc that is missing.
        opened.map_err(|cause| if cause == Cause::Missing { Cause::Failed(Errno::NOENT) } else { cause })
    }

    /// The path may be absolute. It is resolved under the host's root.
    pub(super) fn open_regular(&self, path: &Path, expected: Expected) -> Result<RegularFile<'_>, ReadError> {
        let (path, failed) = (below_root(path), |cause| ReadError::at(path, cause));
        let (handle, stat) = self.locate(path, FileType::RegularFile, expected).map_err(failed)?;
        let key = expected.key(path);
        let fd = self.reopen(key, &handle).map_err(failed)?;
        Ok(RegularFile {
            host: self,
            fd,
            key,
            path: path.to_owned(),
            size_bytes: stat.st_size as u64,
            inode: stat.st_ino,
        })
    }

    /// The sorted names in a directory, without those that are no UTF-8. It stops after `most` of them.
    pub(super) fn names_in(&self, path: &Path, expected: Expected, most: usize) -> Result<Vec<String>, ReadError> {
        let (path, failed) = (below_root(path), |cause| ReadError::at(path, cause));
        let (handle, _) = self.locate(path, FileType::Directory, expected).map_err(failed)?;
        let key = expected.key(path);
        let fd = self.reopen(key, &handle).map_err(failed)?;
        let mut entries = rustix::fs::Dir::new(fd).map_err(|errno| failed(errno.into()))?;
        let mut names = Vec::new();
        for _ in 0..most + [".", ".."].len() {
            let Some(entry) = self.watched(key, || entries.read().transpose()).map_err(failed)? else { break };
            names
                .extend(entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | "..")).map(str::to_owned));
        }
        names.sort_unstable();
        Ok(names)
    }
}

impl RegularFile<'_> {
    pub fn error(&self, cause: Cause) -> ReadError {
        ReadError::at(&self.path, cause)
    }

    /// Fewer bytes than `length` come back where the file ends before that.
    pub fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>, Cause> {
        let (mut bytes, mut filled) = (vec![0; length], 0);
        while filled < length {
            let at = offset.saturating_add(filled as u64);
            match self.host.watched(self.key, || rustix::io::pread(&self.fd, &mut bytes[filled..], at))? {
                0 => break,
                count => filled += count,
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    pub fn read_whole(&self, max_bytes: u64) -> Result<Vec<u8>, ReadError> {
        if self.size_bytes > max_bytes {
            return Err(self.error(Cause::TooLarge));
        }
        self.read_at(0, self.size_bytes as usize).map_err(|cause| self.error(cause))
    }

    /// A value that changes when the file is written.
    pub fn version(&self) -> Result<[i64; 3], Cause> {
        let stat = self.host.watched(self.key, || fstat(&self.fd))?;
        Ok([stat.st_mtime as _, stat.st_mtime_nsec as _, stat.st_size as _])
    }
}
