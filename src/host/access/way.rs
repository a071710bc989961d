//! Follows a path one name at a time, and keeps each directory and link that it passes.
//!
//! Links are resolved here and not by the kernel, so none leads out of the host root, into /proc or to an automount.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use rustix::fs::Mode;

use super::denied::Denied;
use super::step::{Inode, Step, WITHOUT_OPENING, watch_key_of};
use crate::answer::{Fix, Gap, GapKind};
use crate::host::mount::{self, MountEntry};
use crate::host::{Cause, Host, ReadError, mount_table};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// Each name on a way holds a descriptor.
const MAX_PASSAGES: usize = 256;
/// These hold no data either, but who may open a device is a common question.
const DEVICE_FILESYSTEMS: [&str; 4] = ["devtmpfs", "devpts", "hugetlbfs", "mqueue"];

/// Why a way ends before its path does.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Missing(PathBuf),
    NotDirectory(PathBuf),
    TooManyLinks(PathBuf),
    /// `files.deny` names it, whether or not it exists.
    Forbidden,
    /// It is on a filesystem of this type, which is not looked into.
    NotEntered(PathBuf, String),
    Unreadable(ReadError),
}

impl Stop {
    /// True if the path is known to lead to no file.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::NotDirectory(_) | Self::TooManyLinks(_))
    }

    /// Notes that `what` of a path is unavailable for this reason.
    pub fn note(&self, host: &Host, what: &str, path: &Path) {
        let absent = |why: String| Gap::absent(what, why, "list the directory above it");
        let gap = match self {
            Self::Unreadable(error) => return host.note_error_of(what, "paths", path.display(), error),
            // The path is left out, since it may be a name that the caller must not learn.
            Self::Forbidden => {
                let what = format!("{what} of some paths");
                return host.note(Gap::new(GapKind::Forbidden, what, "files.deny names them", "change files.deny"));
            }
            Self::NotEntered(_, fstype) if fstype == "autofs" => Gap::new(
                GapKind::Forbidden,
                what,
                "looking into an autofs trigger would mount it",
                "look at it on the host",
            ),
            Self::NotEntered(_, fstype) => {
                Gap::new(GapKind::Forbidden, what, format!("a {fstype} filesystem is not looked into"), Fix::NONE)
            }
            Self::Missing(at) => absent(format!("not present: {} does not exist", at.display())),
            Self::NotDirectory(at) => absent(format!("not present: {} is not a directory", at.display())),
            Self::TooManyLinks(at) => absent(format!("not present: {} is in a loop of links", at.display())),
        };
        host.note_of("paths", path.display(), gap);
    }
}

#[derive(Clone)]
pub(super) enum Passage {
    /// A name was looked up in this directory.
    Search(Rc<Step>),
    /// `is_last` is true if nothing follows the link in the path.
    Follow { directory: Rc<Step>, link: Rc<Step>, is_last: bool },
}

pub struct Way {
    pub(super) passages: Vec<Passage>,
    pub end: Result<Rc<Step>, Stop>,
}

impl Way {
    /// True if the modes let anyone pass each directory on it, and read the file at its end.
    pub fn is_public(&self) -> bool {
        let is_open = |passage: &Passage| match passage {
            Passage::Search(directory) => directory.inode.mode & 0o001 != 0,
            Passage::Follow { .. } => true,
        };
        self.end.as_ref().is_ok_and(|end| end.inode.mode & 0o004 != 0) && self.passages.iter().all(is_open)
    }

    /// True if no user but root can change the file at the end, or make the way lead elsewhere.
    pub fn is_root_controlled(&self) -> bool {
        let is_roots = |step: &Step| step.inode.uid == 0 && (step.inode.is_link() || step.inode.mode & 0o022 == 0);
        let is_passage_roots = |passage: &Passage| match passage {
            Passage::Search(step) | Passage::Follow { link: step, .. } => is_roots(step),
        };
        self.end.as_ref().is_ok_and(|end| is_roots(end)) && self.passages.iter().all(is_passage_roots)
    }
}

#[derive(Clone)]
pub struct Walker<'h> {
    host: &'h Host<'h>,
    /// The mounts that no other covers, by their paths.
    mounts: Rc<Result<HashMap<PathBuf, Arc<MountEntry>>, ReadError>>,
    denied: Rc<Denied>,
    stays_local: bool,
}

/// The names of a path, the last one first. Unlike `Path::components`, it keeps `.`, whose lookup can be denied.
fn names_reversed(path: &Path) -> impl Iterator<Item = OsString> {
    let names = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
    names.filter(|name| !name.is_empty()).map(|name| OsStr::from_bytes(name).to_owned())
}

impl<'h> Walker<'h> {
    pub fn new(host: &'h Host<'h>) -> Self {
        let by_path = |mounts: Vec<Arc<MountEntry>>| {
            mounts.into_iter().filter(|mount| !mount.is_covered).map(|mount| (mount.path.clone(), mount)).collect()
        };
        let mounts = Rc::new(mount_table::read(host).map(by_path));
        let unrestricted = Self { host, mounts, denied: Rc::default(), stays_local: false };
        let denied = Denied::in_force(|path| unrestricted.follow(path).end.ok().map(|step| step.path.clone()));
        Self { denied: Rc::new(denied), ..unrestricted }
    }

    /// A walker that touches no filesystem that a server or a FUSE program answers for, and so cannot be made to hang.
    pub fn staying_local(&self) -> Self {
        Self { stays_local: true, ..self.clone() }
    }

    pub fn note_if_mounts_are_unknown(&self, what: &str) {
        if let Err(error) = &*self.mounts {
            self.host.note_error(what, error);
        }
    }

    fn mount_at(&self, path: &Path) -> Option<&Arc<MountEntry>> {
        self.mounts.as_ref().as_ref().ok()?.get(path)
    }

    fn root_toward(&self, path: &Path) -> Result<Rc<Step>, Stop> {
        let root = Path::new("/");
        let open = || {
            let fd = self.host.open_root_toward(path, WITHOUT_OPENING)?;
            Ok(Step { path: root.into(), inode: Inode::of(&fd)?, mount: self.mount_at(root).cloned(), fd })
        };
        let opened = self.host.watched(watch_key_of(root), open);
        opened.map(Rc::new).map_err(|cause| Stop::Unreadable(ReadError::at(root, cause)))
    }

    /// Refuses a directory whose names are the kernel's view of processes and devices, or whose lookups would mount.
    pub fn may_enter(&self, directory: &Step) -> Result<(), Stop> {
        let is_closed = |mount: &&Arc<MountEntry>| {
            mount.fstype == "autofs" || (mount::is_pseudo(mount) && !DEVICE_FILESYSTEMS.contains(&&*mount.fstype))
        };
        let by_table = directory.mount.as_ref().filter(is_closed).map(|mount| mount.fstype.as_str());
        let by_name =
            [("/proc", "proc"), ("/sys", "sysfs")].into_iter().find(|(top, _)| directory.path.starts_with(top));
        match by_table.or(by_name.map(|(_, fstype)| fstype)) {
            Some(fstype) => Err(Stop::NotEntered(directory.path.clone(), fstype.to_owned())),
            None if !directory.inode.is_directory() => Err(Stop::NotDirectory(directory.path.clone())),
            None => Ok(()),
        }
    }

    /// Looks up one name, and does not follow it if it is a link.
    pub fn child(&self, directory: &Step, name: &OsStr) -> Result<Rc<Step>, Stop> {
        self.may_enter(directory)?;
        let path = directory.path.join(name);
        if self.denied.covers(&path) {
            return Err(Stop::Forbidden);
        }
        let own_mount = self.mount_at(&path);
        if let Some(mount) = own_mount.filter(|mount| self.stays_local && mount::is_remote(mount)) {
            return Err(Stop::NotEntered(path, mount.fstype.clone()));
        }
        // A mount point has a key of its own, so that a dead one does not cost its neighbours.
        let key = watch_key_of(if own_mount.is_some() { &path } else { &directory.path });
        let open = || {
            let fd = rustix::fs::openat(&directory.fd, name, WITHOUT_OPENING, Mode::empty())?;
            Ok((Inode::of(&fd)?, fd))
        };
        match self.host.watched(key, open) {
            Ok((inode, fd)) => {
                Ok(Rc::new(Step { path, inode, fd, mount: own_mount.or(directory.mount.as_ref()).cloned() }))
            }
            Err(Cause::Missing) => Err(Stop::Missing(path)),
            Err(cause) => Err(Stop::Unreadable(ReadError::at(path, cause))),
        }
    }

    /// Follows every link, as an open does. A relative path starts at the root.
    pub fn follow(&self, path: impl AsRef<Path>) -> Way {
        self.walk(path.as_ref(), true)
    }

    /// Follows every link but one at the path's end.
    pub fn reach(&self, path: impl AsRef<Path>) -> Way {
        self.walk(path.as_ref(), false)
    }

    fn walk(&self, path: &Path, follows_last: bool) -> Way {
        let mut passages = Vec::new();
        let end = self.walk_noting(path, follows_last, &mut passages);
        Way { passages, end }
    }

    fn walk_noting(&self, path: &Path, follows_last: bool, passages: &mut Vec<Passage>) -> Result<Rc<Step>, Stop> {
        if self.denied.covers(path) {
            return Err(Stop::Forbidden);
        }
        let mut current = self.root_toward(path)?;
        let mut above = Vec::new();
        let mut pending: Vec<OsString> = names_reversed(path).collect();
        let mut links = 0;
        // The links whose targets are being followed, each with the number of names that come after it.
        let mut unfinished: Vec<(PathBuf, usize)> = Vec::new();
        while let Some(name) = pending.pop() {
            unfinished.retain(|(_, names_after)| *names_after <= pending.len());
            if !current.inode.is_directory() {
                return Err(Stop::NotDirectory(current.path.clone()));
            }
            if passages.len() >= MAX_PASSAGES {
                return Err(Stop::Unreadable(ReadError::at(path, Cause::Failed(rustix::io::Errno::NAMETOOLONG))));
            }
            passages.push(Passage::Search(current.clone()));
            if name == ".." {
                current = above.pop().unwrap_or(current);
            } else if name != "." {
                let next = self.child(&current, &name)?;
                let is_last = pending.is_empty();
                if !next.inode.is_link() || (is_last && !follows_last) {
                    above.push(std::mem::replace(&mut current, next));
                    continue;
                }
                links += 1;
                if links > MAX_LINKS || unfinished.iter().any(|(link, _)| *link == next.path) {
                    return Err(Stop::TooManyLinks(next.path.clone()));
                }
                unfinished.push((next.path.clone(), pending.len()));
                let target = next.link_target(self.host).map_err(Stop::Unreadable)?;
                passages.push(Passage::Follow { directory: current.clone(), link: next, is_last });
                pending.extend(names_reversed(&target));
                if target.is_absolute() {
                    above.clear();
                    current = self.root_toward(&target)?;
                }
            }
        }
        Ok(current)
    }
}
