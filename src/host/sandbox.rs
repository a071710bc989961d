//! Reaches the host's files and mounts from inside a snap or a hardened service, which has mounts of its own.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{Host, ReadError, WatchKey};
use crate::platform::snap::Snap;

const HOSTFS: &str = "var/lib/snapd/hostfs";
const MOUNTS_OF_INIT: &str = "proc/1/mountinfo";
/// snapd takes these out of hostfs, and shares the host's own with the snap.
const SHARED_WITH_SNAP: [&str; 3] = ["dev", "proc", "sys"];
/// These are the host's own directories too, and a snap may read them only at these paths.
const BOUND_INTO_SNAP: [&str; 8] =
    ["etc", "run", "snap", "var/lib/snapd", "var/log", "var/run", "var/snap", "usr/lib/modules"];

/// snap-confine mounts the base snap's own over these parts of the host's /etc.
const FROM_BASE_SNAP: [&str; 5] =
    ["/etc/alternatives", "/etc/apparmor", "/etc/apparmor.d", "/etc/nsswitch.conf", "/etc/ssl"];

pub(super) enum Sandbox {
    None,
    /// Started by systemd, which may have hidden some mounts and made the rest look read-only.
    Service,
    /// Holds init's mount table open, since snapd lets only root open it.
    Snap(Option<Mutex<File>>),
}

impl Sandbox {
    pub fn detect() -> Self {
        if Snap::current().is_some() {
            return Self::Snap(File::open(Path::new("/").join(MOUNTS_OF_INIT)).ok().map(Mutex::new));
        }
        let is_service = std::os::unix::process::parent_id() == 1 && std::env::var_os("INVOCATION_ID").is_some();
        if is_service { Self::Service } else { Self::None }
    }

    /// The host's root directory, if it is not this process's and can be had. That needs CAP_SYS_PTRACE.
    pub fn hosts_root(&self) -> Option<OwnedFd> {
        let open =
            || rustix::fs::open("/proc/1/root", OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        matches!(self, Self::Service).then(open)?.ok()
    }

    /// Whether a walk from this process's root may step on this absolute path and still be among the host's files. In a
    /// snap, most paths lead into the base snap.
    pub fn shows_hosts_file_at(&self, path: &Path) -> bool {
        let is_toward = |top: &str| path.starts_with(top) || Path::new(top).starts_with(path);
        let is_shared = ["/etc", "/run", "/var/log", "/var/run"].into_iter().any(is_toward);
        !matches!(self, Self::Snap(_)) || (is_shared && !FROM_BASE_SNAP.iter().any(|top| path.starts_with(top)))
    }

    /// In a snap, redirects a path to the host's file. A file of the snap's base image must never be taken for the
    /// host's, even if the host's cannot be read.
    pub fn redirect_to_host<'p>(&self, path: &'p Path) -> Cow<'p, Path> {
        let is_hosts = || SHARED_WITH_SNAP.iter().chain(&BOUND_INTO_SNAP).any(|top| path.starts_with(top));
        if matches!(self, Self::Snap(_)) && !is_hosts() { Path::new(HOSTFS).join(path).into() } else { path.into() }
    }
}

impl Host<'_> {
    /// The path by which this process reaches what the host has at `path`. Both are relative to the root.
    pub(super) fn path_on_host(&self, path: &Path) -> PathBuf {
        match self.machine.sandbox {
            Sandbox::Snap(_) if !SHARED_WITH_SNAP.iter().any(|top| path.starts_with(top)) => {
                Path::new(HOSTFS).join(path)
            }
            Sandbox::Snap(_) => path.to_owned(),
            _ => Path::new(".").join(path),
        }
    }

    /// The root directory from which to walk to an absolute path. A snap may list the logs only where they are bound in.
    pub(super) fn open_root_toward(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        match self.machine.sandbox {
            Sandbox::Snap(_) if path.starts_with("/var/log") => rustix::fs::open("/", flags, Mode::empty()),
            _ => self.open_fd(Path::new("."), flags),
        }
    }

    /// Like [`Self::text`], for a file that a snap's base image has too.
    pub(super) fn text_on_host(&self, path: &str) -> Result<String, ReadError> {
        if !matches!(self.machine.sandbox, Sandbox::Snap(_)) {
            return self.text(path);
        }
        let path = self.path_on_host(Path::new(path));
        // An absolute link would lead back into the base.
        let target = self.link(&path).ok().and_then(|target| Some(self.path_on_host(target.strip_prefix("/").ok()?)));
        self.text(target.unwrap_or(path))
    }

    /// The host's mount table, and the file that it came from.
    pub(super) fn mountinfo(&self) -> Result<(Vec<u8>, String), ReadError> {
        let read = |path: String| Ok((self.bytes(&path)?, path));
        match &self.machine.sandbox {
            Sandbox::None => read(self.host_view("mountinfo")),
            Sandbox::Service => read(MOUNTS_OF_INIT.to_owned()),
            Sandbox::Snap(of_init) => match of_init.as_ref().and_then(|file| self.read_again(file)) {
                Some(table) => Ok((table, MOUNTS_OF_INIT.to_owned())),
                None => read(self.host_view("mountinfo")).map(|(own, path)| (host_mounts_in(&own), path)),
            },
        }
    }

    fn read_again(&self, file: &Mutex<File>) -> Option<Vec<u8>> {
        let read = || {
            let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes).map_err(|_| Errno::ACCESS)
        };
        self.watched(WatchKey::of(Path::new(MOUNTS_OF_INIT)), read).ok()
    }
}

/// Keeps the lines of a snap's own mount table that are copies of the host's mounts, and gives them the host's paths.
fn host_mounts_in(table: &[u8]) -> Vec<u8> {
    let rebased = |line: &[u8]| {
        let mut fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
        let path = fields.get(4)?.strip_prefix(b"/")?;
        let below = |top: &str| path.strip_prefix(top.as_bytes()).filter(|rest| matches!(rest, [] | [b'/', ..]));
        // A copy of a host's mount is a slave of the original. What snapd mounted for the snap alone is not.
        if !fields.iter().any(|field| field.starts_with(b"master:")) {
            return None;
        }
        match below(HOSTFS) {
            Some([]) => fields[4] = b"/",
            Some(rest) => fields[4] = rest,
            None if SHARED_WITH_SNAP.into_iter().any(|top| below(top).is_some()) => {}
            None => return None,
        }
        Some(fields.join(&b' '))
    };
    table.split_inclusive(|byte| *byte == b'\n').filter_map(rebased).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snaps_own_table_holds_the_hosts() {
        let own = "\
            1 0 254:0 / /var/lib/snapd/hostfs rw master:1 - ext4 /dev/vda rw\n\
            2 1 259:0 / /var/lib/snapd/hostfs/srv/a\\040b ro master:2 - ext4 /dev/nvme0n1 rw\n\
            3 0 7:1 / / ro master:3 - squashfs /dev/loop1 ro\n\
            4 3 0:5 / /dev/shm rw master:4 - tmpfs tmpfs rw\n\
            5 3 0:6 / /dev/pts rw - devpts devpts rw\n\
            6 3 254:0 /etc /etc rw master:1 - ext4 /dev/vda rw\n\
            7 3 254:0 /x /system rw master:1 - ext4 /dev/vda rw\n";
        let table = String::from_utf8(host_mounts_in(own.as_bytes())).unwrap();
        let paths: Vec<&str> = table.lines().map(|line| line.split(' ').nth(4).unwrap()).collect();
        assert_eq!(paths, ["/", "/srv/a\\040b", "/dev/shm"]);
    }
}
