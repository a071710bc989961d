//! One file or directory that has been reached, held by a descriptor that does not open it.

use std::ffi::{OsStr, OsString};
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, StatxAttributes, StatxFlags, StatxTimestamp};
use rustix::io::Errno;

use super::Acl;
use crate::host::mount::MountEntry;
use crate::host::{Cause, Host, ReadError, WatchKey};

/// Without `O_DIRECTORY`, such an open mounts nothing.
pub(super) const WITHOUT_OPENING: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// No extended attribute is larger.
const MAX_ACL_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Inode {
    pub kind: FileType,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    pub size_bytes: u64,
    pub modified_at: Option<Timestamp>,
    pub changed_at: Option<Timestamp>,
    pub is_immutable: bool,
    pub is_append_only: bool,
}

impl Inode {
    /// A remote filesystem is not asked for fresh values, since its server may be gone.
    pub(super) fn of(fd: &OwnedFd) -> Result<Self, Errno> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
        let stat = rustix::fs::statx(fd, c"", flags, StatxFlags::BASIC_STATS)?;
        let time = |time: StatxTimestamp| Timestamp::from_second(time.tv_sec).ok();
        Ok(Self {
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            mode: u32::from(stat.stx_mode) & 0o7777,
            uid: stat.stx_uid,
            gid: stat.stx_gid,
            links: stat.stx_nlink,
            size_bytes: stat.stx_size,
            modified_at: time(stat.stx_mtime),
            changed_at: time(stat.stx_ctime),
            is_immutable: stat.stx_attributes.contains(StatxAttributes::IMMUTABLE),
            is_append_only: stat.stx_attributes.contains(StatxAttributes::APPEND),
        })
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub fn is_file(&self) -> bool {
        self.kind == FileType::RegularFile
    }

    pub fn is_link(&self) -> bool {
        self.kind == FileType::Symlink
    }
}

pub struct Step {
    /// It is absolute, and leads through no link.
    pub path: PathBuf,
    pub inode: Inode,
    /// This is absent if the mount table could not be read.
    pub mount: Option<Arc<MountEntry>>,
    pub(super) fd: OwnedFd,
}

/// The key of the reads in a directory, or of one file.
pub(super) fn watch_key_of(path: &Path) -> WatchKey {
    WatchKey { max_stuck: 8, ..WatchKey::new("directory", path.as_os_str()) }
}

impl Step {
    fn watched<T>(&self, host: &Host, call: impl FnMut() -> Result<T, Errno>) -> Result<T, ReadError> {
        host.watched(watch_key_of(&self.path), call).map_err(|cause| ReadError::at(&self.path, cause))
    }

    /// A name for this very inode, for the calls that do not take an `O_PATH` descriptor.
    fn own_name(&self) -> String {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd())
    }

    pub fn link_target(&self, host: &Host) -> Result<PathBuf, ReadError> {
        let target = self.watched(host, || rustix::fs::readlinkat(&self.fd, c"", Vec::new()))?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    pub fn acl(&self, host: &Host) -> Result<Option<Acl>, ReadError> {
        if self.inode.is_link() {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(MAX_ACL_BYTES);
        let read = || {
            let space = rustix::buffer::spare_capacity(&mut bytes);
            match rustix::fs::getxattr(self.own_name(), "system.posix_acl_access", space) {
                Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(false),
                read => read.map(|_| true),
            }
        };
        if !self.watched(host, read)? {
            return Ok(None);
        }
        Acl::parse(&bytes).map(Some).ok_or_else(|| ReadError::malformed(&self.path))
    }

    /// Calls `each` with the names in this directory, in no order, until it breaks.
    pub fn each_name(&self, host: &Host, mut each: impl FnMut(&OsStr) -> ControlFlow<()>) -> Result<(), ReadError> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut entries = self.watched(host, || Dir::new(rustix::fs::openat(&self.fd, c".", flags, Mode::empty())?))?;
        while let Some(entry) = self.watched(host, || entries.read().transpose())? {
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." && each(OsStr::from_bytes(name)).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Hands over at most the first `max_bytes` of a regular file, in pieces. Anything else is never opened.
    pub(in crate::host) fn read(
        &self,
        host: &Host,
        max_bytes: u64,
        mut each: impl FnMut(&[u8]),
    ) -> Result<(), ReadError> {
        if !self.inode.is_file() {
            return Err(ReadError::malformed(&self.path));
        }
        // Without `O_NONBLOCK`, the file's owner could hold up the open with a lease.
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = self.watched(host, || rustix::fs::open(self.own_name(), flags, Mode::empty()))?;
        let (mut buffer, mut left) = (vec![0; READ_BYTES], max_bytes);
        while left > 0 {
            if host.time_left().is_zero() {
                return Err(ReadError::at(&self.path, Cause::Cancelled));
            }
            let space = &mut buffer[..left.min(READ_BYTES as u64) as usize];
            let length = self.watched(host, || rustix::io::read(&file, &mut *space))?;
            if length == 0 {
                break;
            }
            each(&space[..length]);
            left -= length as u64;
        }
        Ok(())
    }

    pub(in crate::host) fn head(&self, host: &Host, max_bytes: u64) -> Result<Vec<u8>, ReadError> {
        let mut bytes = Vec::new();
        self.read(host, max_bytes, |piece| bytes.extend_from_slice(piece)).map(|()| bytes)
    }

    /// The whole of a regular file, unless it has more than `max_bytes`.
    pub(in crate::host) fn bytes(&self, host: &Host, max_bytes: u64) -> Result<Vec<u8>, ReadError> {
        let too_large = || ReadError::at(&self.path, Cause::TooLarge);
        if self.inode.size_bytes > max_bytes {
            return Err(too_large());
        }
        let bytes = self.head(host, max_bytes + 1)?;
        if bytes.len() as u64 > max_bytes { Err(too_large()) } else { Ok(bytes) }
    }
}
