//! Walking to a file without opening it.
//!
//! Each name is looked up with `O_PATH | O_NOFOLLOW` in the directory before it, and links and `..` are resolved here
//! and not by the kernel. So the walk cannot leave the host's root, every fact is of a descriptor that is held, and
//! `openat2` is not needed.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, RawDir, Stat};
use rustix::io::Errno;

use super::Reason;
use super::permissions::{Access, AclEntry, Permissions, parse_acl};
use crate::host::{Host, ReadError, WatchKey};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// Each level holds a descriptor.
const MAX_DEPTH: usize = 64;
/// This has room for 511 entries. A longer ACL is an error.
const MAX_ACL_BYTES: usize = 4096;

/// A device and an inode.
pub(super) type FileId = (u64, u64);

pub(super) struct Step {
    pub fd: OwnedFd,
    pub stat: Stat,
    pub permissions: Permissions,
}

/// A symbolic link that was followed.
pub(super) struct Link {
    /// The link's path, with the names that were still to be walked.
    pub spelling: PathBuf,
    pub owner: u32,
    /// Only root can make it lead elsewhere.
    pub is_roots: bool,
    /// It stood for the file itself, and not for a directory above it.
    pub is_last: bool,
}

pub(super) struct Resolved {
    pub path: PathBuf,
    /// The directories above `last`, from the host's root on.
    pub above: Vec<Step>,
    pub last: Step,
    pub links: Vec<Link>,
    pub key: WatchKey,
}

/// Why a walk ended early.
enum Stop {
    Failed(Errno),
    Refused(Reason),
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

/// Runs system calls under the watchdog.
fn watched<T>(host: &Host, key: WatchKey, path: &Path, call: impl Fn() -> Result<T, Stop>) -> Result<T, Reason> {
    let outcome = host.watched(key, || match call() {
        Ok(value) => Ok(Ok(value)),
        Err(Stop::Refused(reason)) => Ok(Err(reason)),
        Err(Stop::Failed(errno)) => Err(errno),
    });
    outcome.map_err(|cause| ReadError::at(path, cause))?
}

/// `path` is absolute.
pub(super) fn resolve(host: &Host, path: &Path) -> Result<Resolved, Reason> {
    let key = WatchKey::of(path.strip_prefix("/").unwrap_or(path));
    watched(host, key, path, || walk(host, path, key))
}

/// The names of a path, last first.
fn names_reversed(path: &Path) -> impl Iterator<Item = OsString> {
    let is_name = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(is_name).map(|part| part.as_os_str().to_owned())
}

fn walk(host: &Host, asked: &Path, key: WatchKey) -> Result<Resolved, Stop> {
    let root = || Step::open(&host.machine.root, OsStr::new("."));
    let (mut path, mut above, mut last, mut links) = (PathBuf::from("/"), Vec::new(), root()?, Vec::new());
    let mut to_walk: Vec<OsString> = names_reversed(asked).collect();
    while let Some(name) = to_walk.pop() {
        if last.file_type() != FileType::Directory {
            return Err(Errno::NOTDIR.into());
        }
        if name == ".." {
            last = above.pop().unwrap_or(last);
            path.pop();
            continue;
        }
        let next_path = path.join(&name);
        if !host.machine.sandbox.shows_hosts_file_at(&next_path) {
            return Err(Stop::Refused(Reason::HiddenInSnap));
        }
        let next = Step::open(&last.fd, &name)?;
        if next.file_type() != FileType::Symlink {
            if above.len() == MAX_DEPTH {
                return Err(Errno::NAMETOOLONG.into());
            }
            above.push(std::mem::replace(&mut last, next));
            path = next_path;
            continue;
        }
        if links.len() == MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        let owner = next.stat.st_uid;
        let is_roots = owner == 0 && above.iter().chain([&last]).all(|step| step.permissions.keeps_roots_entries());
        let spelling = to_walk.iter().rev().fold(next_path, |path, name| path.join(name));
        links.push(Link { spelling, owner, is_roots, is_last: to_walk.is_empty() });
        let target = rustix::fs::readlinkat(&next.fd, "", Vec::new())?;
        let target = Path::new(OsStr::from_bytes(target.as_bytes()));
        to_walk.extend(names_reversed(target));
        if target.is_absolute() {
            (path, above, last) = (PathBuf::from("/"), Vec::new(), root()?);
        }
    }
    Ok(Resolved { path, above, last, links, key })
}

/// The path by which the kernel reaches the very inode of a descriptor.
fn through_proc(fd: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

fn stop_in_proc(errno: Errno) -> Stop {
    if errno == Errno::NOENT { Stop::Refused(Reason::NoProc) } else { errno.into() }
}

fn read_acl(fd: &OwnedFd) -> Result<Vec<AclEntry>, Stop> {
    let mut bytes = [0; MAX_ACL_BYTES];
    // `fgetxattr` does not take an `O_PATH` descriptor.
    match rustix::fs::getxattr(through_proc(fd), "system.posix_acl_access", &mut bytes[..]) {
        Ok(length) => Ok(parse_acl(&bytes[..length]).ok_or(Errno::INVAL)?),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(Vec::new()),
        Err(errno) => Err(stop_in_proc(errno)),
    }
}

impl Step {
    fn open(directory: &OwnedFd, name: &OsStr) -> Result<Self, Stop> {
        let fd = rustix::fs::openat(directory, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let stat = rustix::fs::fstat(&fd)?;
        let acl = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory | FileType::RegularFile => read_acl(&fd)?,
            _ => Vec::new(),
        };
        let permissions = Permissions { uid: stat.st_uid, gid: stat.st_gid, mode: stat.st_mode & 0o7777, acl };
        Ok(Self { fd, stat, permissions })
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub fn id(&self) -> FileId {
        (self.stat.st_dev, self.stat.st_ino)
    }
}

impl Resolved {
    pub fn id(&self) -> FileId {
        self.last.id()
    }

    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.above.iter().chain([&self.last])
    }

    /// The root is left out, since under `--host-root` its mode is that of a mount point or of a copy.
    pub fn access(&self) -> Access {
        let directories = self.above.iter().skip(1).map(|step| step.permissions.clone()).collect();
        Access { directories, file: self.last.permissions.clone() }
    }

    /// Whether only root can change the file, or make its path lead to another.
    pub fn is_controlled_by_root(&self) -> bool {
        self.last.permissions.is_roots()
            && self.above.iter().all(|step| step.permissions.keeps_roots_entries())
            && self.links.iter().all(|link| link.is_roots)
    }

    /// Opens the inode that was judged, and no other, for reading.
    pub fn reopen(&self, host: &Host) -> Result<OwnedFd, Reason> {
        watched(host, self.key, &self.path, || {
            if self.last.file_type() != FileType::RegularFile || !self.has_kept_its_name()? {
                return Err(Stop::Refused(Reason::Changing));
            }
            // With `NONBLOCK`, a lease on the file is an error and not a wait.
            let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let fd = rustix::fs::open(through_proc(&self.last.fd), flags, Mode::empty()).map_err(stop_in_proc)?;
            let stat = rustix::fs::fstat(&fd)?;
            if (stat.st_dev, stat.st_ino) == self.id() { Ok(fd) } else { Err(Stop::Refused(Reason::Changing)) }
        })
    }

    /// A hard link to a secret that is removed between the lookup and the `fstat` leaves a count of one link. The
    /// descriptor's own name gives that away, since the kernel then adds " (deleted)" to it.
    fn has_kept_its_name(&self) -> Result<bool, Stop> {
        let (Some(parent), Some(name)) = (self.above.last(), self.path.file_name()) else { return Ok(false) };
        // An unlink lowers the count before it marks the name. Listing the directory waits for one that is under way.
        if let Ok(listing) = rustix::fs::openat(&parent.fd, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
            RawDir::new(listing, &mut [MaybeUninit::uninit(); 512]).next();
        }
        let path_of = |step: &Step| {
            let path = rustix::fs::readlink(through_proc(&step.fd), Vec::new()).map_err(stop_in_proc)?;
            Ok::<_, Stop>(PathBuf::from(OsStr::from_bytes(path.as_bytes())))
        };
        Ok(!name.as_bytes().ends_with(b" (deleted)") && path_of(&self.last)? == path_of(parent)?.join(name))
    }

    /// The start of a file that defines a service. It is parsed for paths, and never given out.
    pub fn read_definition(&self, host: &Host, max_bytes: u64) -> Option<String> {
        let (file, mut bytes) = (std::fs::File::from(self.reopen(host).ok()?), Vec::new());
        let read = || (&file).take(max_bytes).read_to_end(&mut bytes).map_err(|_| Errno::IO);
        host.watched(self.key, read).ok()?;
        Some(crate::text::decode_utf8(&bytes).into_owned())
    }
}
