//! What a process holds open. Nothing is opened: each descriptor's link is read, and its file is asked for its size.

use std::collections::BTreeMap;

use rustix::fs::{AtFlags, FileType, Mode, StatxFlags};
use schemars::JsonSchema;
use serde::Serialize;

use super::Process;
use crate::host::{Cause, Host, ReadError, WatchKey};
use crate::text::redact;

const DELETED: &[u8] = b" (deleted)";
const FILES_SHOWN: usize = 8;
const MAX_FILES_COUNTED: usize = 10_000;

/// A regular file behind one descriptor.
pub(in crate::host) struct OpenFile<'a> {
    raw_path: &'a [u8],
    pub device: (u32, u32),
    pub inode: u64,
    /// The space that the file takes on disk.
    pub size_bytes: u64,
    pub length_bytes: u64,
    pub is_deleted: bool,
    pub is_writable: bool,
}

impl OpenFile<'_> {
    /// The path is the one in the process's own mount namespace.
    pub fn path(&self) -> String {
        let path = self.raw_path.strip_suffix(DELETED).filter(|_| self.is_deleted).unwrap_or(self.raw_path);
        redact::text(&String::from_utf8_lossy(path)).into_owned()
    }
}

/// `each` is given the kind of every descriptor, such as `socket` or `eventfd`, and its file if it is of kind `file`.
pub(in crate::host) fn each_descriptor(
    host: &Host,
    pid: u32,
    mut each: impl FnMut(&str, Option<OpenFile>),
) -> Result<(), ReadError> {
    let mut target = [0; 4096];
    let file_key = WatchKey { max_stuck: 4, ..WatchKey::new("open file", pid) };
    host.each_entry(format!("proc/{pid}/fd"), |directory, key, name| {
        let mut describe = || {
            let length = host.watched(key, || rustix::fs::readlinkat_raw(directory, name, &mut target[..]))?;
            let raw_path = &target[..length];
            // In a copy of /proc, the link would lead out of the host root.
            if !raw_path.starts_with(b"/") || !host.machine.has_kernel_proc {
                each(kind_of(&String::from_utf8_lossy(raw_path)), None);
                return Ok(());
            }
            let stat = |flags| rustix::fs::statx(directory, name, flags, StatxFlags::BASIC_STATS);
            let found = host.watched(file_key, || stat(AtFlags::STATX_DONT_SYNC))?;
            match FileType::from_raw_mode(found.stx_mode.into()) {
                FileType::RegularFile => {
                    // The link's own permissions are those that the file was opened with.
                    let link = host.watched(key, || stat(AtFlags::SYMLINK_NOFOLLOW))?;
                    let file = OpenFile {
                        raw_path,
                        device: (found.stx_dev_major, found.stx_dev_minor),
                        inode: found.stx_ino,
                        size_bytes: found.stx_blocks.saturating_mul(512),
                        length_bytes: found.stx_size,
                        is_deleted: found.stx_nlink == 0,
                        is_writable: Mode::from_raw_mode(link.stx_mode.into()).contains(Mode::WUSR),
                    };
                    each("file", Some(file));
                }
                FileType::Directory => each("directory", None),
                FileType::Fifo => each("pipe", None),
                _ => each("device", None),
            }
            Ok(())
        };
        match describe() {
            // The descriptor was closed meanwhile, or its file's server has forgotten the file.
            Err(Cause::Missing | Cause::Failed(_)) => Ok(()),
            result => result,
        }
    })
}

/// Takes the kind from a link's target, such as `socket:[1]`, `anon_inode:[eventfd]` or `anon_inode:inotify`.
fn kind_of(target: &str) -> &str {
    match target.split_once(':') {
        _ if target.starts_with('/') => "file",
        Some(("anon_inode", kind)) => kind.trim_start_matches('[').split([']', ':']).next().unwrap_or(kind),
        Some((kind, _)) => kind,
        None => "other",
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Descriptors {
    /// How many are open of each kind: file, socket, pipe, eventfd and so on.
    descriptors: BTreeMap<String, usize>,
    /// Up to 8 regular files: those opened most often, then those open for writing, then the largest.
    files: Vec<HeldFile>,
}

#[derive(Serialize, JsonSchema)]
struct HeldFile {
    path: String,
    descriptors: usize,
    writing: bool,
    /// Its length, as ls gives it.
    size_bytes: u64,
    /// The space that it takes, as du gives it.
    on_disk_bytes: Option<u64>,
    deleted: Option<bool>,
}

impl Process {
    pub fn descriptors(&self, host: &Host) -> Option<Descriptors> {
        let (mut descriptors, mut files) = (BTreeMap::<String, usize>::new(), BTreeMap::new());
        let read = each_descriptor(host, self.stat().pid, |kind, file| {
            *descriptors.entry(kind.to_owned()).or_default() += 1;
            let has_room =
                |file: &OpenFile| files.len() < MAX_FILES_COUNTED || files.contains_key(&(file.device, file.inode));
            let Some(file) = file.filter(has_room) else { return };
            let held = files.entry((file.device, file.inode)).or_insert_with(|| HeldFile {
                path: file.path(),
                descriptors: 0,
                writing: false,
                size_bytes: file.length_bytes,
                on_disk_bytes: Some(file.size_bytes),
                deleted: file.is_deleted.then_some(true),
            });
            held.descriptors += 1;
            held.writing |= file.is_writable;
        });
        self.known(host, "descriptors", read)?;
        let mut files: Vec<HeldFile> = files.into_values().collect();
        files.sort_by_key(|file| std::cmp::Reverse((file.descriptors, file.writing, file.on_disk_bytes)));
        files.truncate(FILES_SHOWN);
        Some(Descriptors { descriptors, files })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptor_without_a_path_is_named_by_its_kind() {
        let targets = ["socket:[7]", "anon_inode:[eventfd]", "anon_inode:inotify", "anon_inode:[pidfd:3]", "/a:b"];
        assert_eq!(targets.map(kind_of), ["socket", "eventfd", "inotify", "pidfd", "file"]);
    }
}
