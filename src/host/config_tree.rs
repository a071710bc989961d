//! What lies in the directories of configuration: names, modes, owners and times, and never any contents.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, OFlags, Stat};

use super::{Cause, Host, ReadError, WatchKey};
use crate::answer::Gap;
use crate::text::redact;

/// What a scan is called in a gap.
const WHAT: &str = "changes to the files";

#[derive(Clone, Debug, PartialEq)]
pub enum EntryKind {
    File,
    Directory,
    /// The target is as the link has it, and is redacted.
    Link(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub kind: EntryKind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified_ns: i64,
    /// The kernel sets this at every write, rename, and change of mode, owner or ACL. No program can choose it.
    pub changed_ns: i64,
}

#[derive(Default)]
pub struct ConfigTree {
    /// The keys are absolute paths.
    pub entries: BTreeMap<String, Entry>,
    /// The paths that could not be looked at or into. Each has been noted as a gap.
    pub unread: Vec<String>,
}

impl Entry {
    fn of(kind: EntryKind, stat: &Stat) -> Self {
        let nanoseconds = |seconds: i64, fraction: i64| seconds.saturating_mul(1_000_000_000).saturating_add(fraction);
        Self {
            kind,
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            modified_ns: nanoseconds(stat.st_mtime as _, stat.st_mtime_nsec as _),
            changed_ns: nanoseconds(stat.st_ctime as _, stat.st_ctime_nsec as _),
        }
    }
}

/// Whether this is a working file of an editor or a package manager, or a cache or a backup that the system keeps.
fn is_scratch(path: &str, name: &str) -> bool {
    const ENDINGS: [&str; 7] = [".dpkg-new", ".dpkg-tmp", ".lock", ".swp", ".swo", ".swx", ".tmp"];
    const PATHS: [&str; 11] = [
        "/etc/.etckeeper",
        "/etc/.updated",
        "/etc/group-",
        "/etc/gshadow-",
        "/etc/ld.so.cache",
        "/etc/lvm/archive",
        "/etc/lvm/cache",
        "/etc/passwd-",
        "/etc/shadow-",
        "/etc/subgid-",
        "/etc/subuid-",
    ];
    name == ".git" || name.starts_with(".#") || ENDINGS.iter().any(|end| name.ends_with(end)) || PATHS.contains(&path)
}

fn relative(path: &str) -> &Path {
    Path::new(path.trim_start_matches('/'))
}

/// Looks at one path. With `follows_link` the entry is that of the link's target. Other kinds of file are `None`.
pub fn entry(host: &Host, path: &str, follows_link: bool) -> Result<Option<Entry>, ReadError> {
    let flags = if follows_link { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW };
    let look = || look_at(&host.open_fd(relative(path), flags)?, b"");
    match host.watched(WatchKey::of(relative(path)), look) {
        Err(Cause::Missing) => Ok(None),
        found => found.map_err(|cause| ReadError::at(path, cause)),
    }
}

fn look_at(directory: &std::os::fd::OwnedFd, name: &[u8]) -> rustix::io::Result<Option<Entry>> {
    let stat = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH)?;
    let kind = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => EntryKind::File,
        FileType::Directory => EntryKind::Directory,
        FileType::Symlink => {
            let target = rustix::fs::readlinkat(directory, name, Vec::new())?;
            EntryKind::Link(redact::text(&target.to_string_lossy()).into_owned())
        }
        _ => return Ok(None),
    };
    Ok(Some(Entry::of(kind, &stat)))
}

/// Lists these absolute paths and all below them, following no link. It goes level by level, so that one huge directory
/// cannot use up `max_entries` before the files beside it are listed.
pub fn scan(host: &Host, roots: &[String], max_entries: usize) -> ConfigTree {
    let (mut tree, mut directories) = (ConfigTree::default(), VecDeque::new());
    for root in roots {
        match host.known_of(WHAT, "directories", root, entry(host, root, false)) {
            Some(Some(found)) => tree.add(root.clone(), found, &mut directories),
            Some(None) => {}
            None => tree.unread.push(root.clone()),
        }
    }
    while let Some(directory) = directories.pop_front() {
        match list(host, &directory, max_entries.saturating_sub(tree.entries.len())) {
            Ok(found) => found.into_iter().for_each(|(path, entry)| tree.add(path, entry, &mut directories)),
            Err(error) if error.is_missing() => {}
            Err(error) => {
                if error.cause == Cause::TooLarge {
                    let why = format!("at most {max_entries} files are watched");
                    host.note_of("directories", &directory, Gap::truncated(WHAT, why, "look at them with list_files"));
                } else {
                    host.note_error_of(WHAT, "directories", &directory, &error);
                }
                tree.unread.push(directory);
            }
        }
    }
    tree
}

impl ConfigTree {
    fn add(&mut self, path: String, entry: Entry, directories: &mut VecDeque<String>) {
        if entry.kind == EntryKind::Directory && !self.entries.contains_key(&path) {
            directories.push_back(path.clone());
        }
        self.entries.insert(path, entry);
    }
}

fn list(host: &Host, directory: &str, room: usize) -> Result<Vec<(String, Entry)>, ReadError> {
    let mut found = Vec::new();
    host.each_entry(relative(directory), |fd, key, name| {
        let text = String::from_utf8_lossy(name);
        let path = [directory, "/", &text].concat();
        if is_scratch(&path, &text) {
            return Ok(());
        }
        match host.watched(key, || look_at(fd, name)) {
            Ok(entry) => found.extend(entry.map(|entry| (path, entry))),
            Err(Cause::Missing) => {}
            Err(cause) => return Err(cause),
        }
        if found.len() > room { Err(Cause::TooLarge) } else { Ok(()) }
    })?;
    Ok(found)
}

/// Whether `path` is `top`, or lies below it.
pub fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
