//! What is behind a process's descriptors. None is opened, since opening a pipe would count as one more end of it.

use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags};

use crate::answer::Gap;
use crate::host::{Cause, Host, ReadError, WatchKey, optional};
use crate::text::redact;

const FUSE_DEVICE: (u32, u32) = (10, 229);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Behind {
    Pipe {
        is_read: bool,
        is_written: bool,
    },
    /// A regular file or a directory, either of which can be locked.
    File,
    FuseDevice,
}

#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    pub number: u32,
    pub behind: Behind,
    pub device: (u32, u32),
    pub inode: u64,
}

/// The process's pipes and FUSE devices, and those of its files whose inode `keeps_file` accepts. If they cannot be
/// read, that is noted.
pub(super) fn known(host: &Host, pid: u32, keeps_file: impl Fn(u64) -> bool) -> Vec<Descriptor> {
    if host.time_left().is_zero() {
        let why = "there are too many descriptors to read in time";
        host.note(Gap::timeout("who holds some pipes and locks", why, "give the call a longer deadline"));
        return Vec::new();
    }
    let read = optional(of_process(host, pid, keeps_file));
    host.known_of("the pipes and locks", "processes", format_args!("pid {pid}"), read).flatten().unwrap_or_default()
}

fn of_process(host: &Host, pid: u32, keeps_file: impl Fn(u64) -> bool) -> Result<Vec<Descriptor>, ReadError> {
    let mut found = Vec::new();
    // In a copy of /proc, the links would lead out of the host root.
    if !host.machine.has_kernel_proc {
        return Ok(found);
    }
    let file_key = WatchKey { max_stuck: 4, ..WatchKey::new("open file", pid) };
    host.each_entry(format!("proc/{pid}/fd"), |directory, key, name| {
        let stat =
            |flags| rustix::fs::statx(directory, name, flags, StatxFlags::TYPE | StatxFlags::MODE | StatxFlags::INO);
        let describe = || {
            let file = host.watched(file_key, || stat(AtFlags::STATX_DONT_SYNC))?;
            let behind = match FileType::from_raw_mode(file.stx_mode.into()) {
                FileType::Fifo => {
                    // The link's own permissions are those that the file was opened with.
                    let access =
                        Mode::from_raw_mode(host.watched(key, || stat(AtFlags::SYMLINK_NOFOLLOW))?.stx_mode.into());
                    Behind::Pipe { is_read: access.contains(Mode::RUSR), is_written: access.contains(Mode::WUSR) }
                }
                FileType::CharacterDevice if (file.stx_rdev_major, file.stx_rdev_minor) == FUSE_DEVICE => {
                    Behind::FuseDevice
                }
                FileType::RegularFile | FileType::Directory if keeps_file(file.stx_ino) => Behind::File,
                _ => return Ok(None),
            };
            let (device, inode) = ((file.stx_dev_major, file.stx_dev_minor), file.stx_ino);
            let number = str::from_utf8(name).ok().and_then(|name| name.parse().ok());
            Ok(number.map(|number| Descriptor { number, behind, device, inode }))
        };
        match describe() {
            Ok(descriptor) => found.extend(descriptor),
            // The descriptor was closed meanwhile, or its file's server has forgotten the file.
            Err(Cause::Missing | Cause::Failed(_)) => {}
            // A FUSE file of another user's refuses everyone else, whereas a closed process refuses its links too.
            Err(Cause::Denied) if host.watched(key, || rustix::fs::readlinkat(directory, name, Vec::new())).is_ok() => {
            }
            Err(cause) => return Err(cause),
        }
        Ok(())
    })?;
    Ok(found)
}

/// A path, or a name such as `pipe:[1234]`.
pub(super) fn name(host: &Host, pid: u32, number: u32) -> Option<String> {
    Some(redact::text(&host.link(format!("proc/{pid}/fd/{number}")).ok()?.to_string_lossy()).into_owned())
}

/// Whether the path leads to a FIFO, as the process would resolve it.
pub(super) fn is_fifo(host: &Host, pid: u32, path: &str) -> bool {
    let path = format!("proc/{pid}/{}/{path}", if path.starts_with('/') { "root" } else { "cwd" });
    let key = WatchKey { max_stuck: 4, ..WatchKey::new("open file", pid) };
    let stat = host.watched(key, || rustix::fs::fstat(host.open_fd(Path::new(&path), OFlags::PATH)?));
    stat.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
}
