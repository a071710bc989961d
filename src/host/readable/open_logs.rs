//! The `*.log` files that processes have open for writing.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, FileType, Mode, StatxFlags};

use super::permissions::Identity;
use super::resolve::{FileId, resolve};
use crate::answer::Gap;
use crate::host::{Cause, Host, ReadError, WatchKey, field_value, process};

const WHAT: &str = "the open logs";
const MAX_LOGS: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct OpenLog {
    pub path: PathBuf,
    /// The lowest pid that writes it.
    pub pid: u32,
}

struct Held {
    /// The path is the one in the process's own mount namespace.
    log: OpenLog,
    writers: Vec<Identity>,
}

#[derive(Default)]
pub(super) struct Scan {
    held: HashMap<FileId, Held>,
    failures: Vec<(u32, ReadError)>,
    gaps: Vec<Gap>,
}

fn scan<'h>(host: &'h Host) -> &'h Scan {
    host.readable.open_logs.get_or_init(|| Scan::take(host))
}

pub(super) fn writers_of(host: &Host, file: FileId) -> Vec<Identity> {
    scan(host).held.get(&file).map(|held| held.writers.clone()).unwrap_or_default()
}

/// Those whose path leads to the same file on the host, which one inside a container's image does not.
pub(super) fn list(host: &Host) -> Vec<OpenLog> {
    let scan = scan(host);
    scan.gaps.iter().for_each(|gap| host.note(gap.clone()));
    for (pid, error) in &scan.failures {
        host.note_error_of(WHAT, "processes", format_args!("pid {pid}"), error);
    }
    let is_on_host = |(id, held): &(&FileId, &Held)| resolve(host, &held.log.path).is_ok_and(|file| file.id() == **id);
    let by_path: BTreeMap<_, _> = scan.held.iter().filter(is_on_host).map(|(_, held)| (&held.log.path, held)).collect();
    by_path.into_values().map(|held| held.log.clone()).collect()
}

impl Scan {
    fn take(host: &Host) -> Self {
        let mut scan = Self::default();
        // In a copy of /proc, a descriptor's link proves nothing.
        if !host.machine.has_kernel_proc {
            let why = "not present: /proc is not the running kernel's";
            scan.gaps.push(Gap::absent(WHAT, why, "mount the host's /proc under --host-root"));
            return scan;
        }
        let pids = process::pids(host).inspect_err(|error| scan.gaps.push(host.gap_for(WHAT, error)));
        let left_for_reading = host.time_left() / 2;
        for pid in pids.unwrap_or_default() {
            if host.time_left() < left_for_reading || scan.held.len() >= MAX_LOGS {
                let gap = Gap::truncated(format!("{WHAT} from pid {pid} on"), "too many files are open", "name a path");
                scan.gaps.push(gap.in_general(WHAT));
                break;
            }
            if let Some(error) = scan.add_process(host, pid).err().filter(|error| !error.is_missing()) {
                scan.failures.push((pid, error));
            }
        }
        scan
    }

    fn add_process(&mut self, host: &Host, pid: u32) -> Result<(), ReadError> {
        let logs = written_by(host, pid)?;
        if logs.is_empty() {
            return Ok(());
        }
        let writer = host.parsed(format!("proc/{pid}/status"), parse_identity)?;
        for (id, path) in logs {
            let held = self.held.entry(id).or_insert_with(|| Held { log: OpenLog { path, pid }, writers: Vec::new() });
            if !held.writers.contains(&writer) {
                held.writers.push(writer.clone());
            }
        }
        Ok(())
    }
}

fn written_by(host: &Host, pid: u32) -> Result<HashMap<FileId, PathBuf>, ReadError> {
    let (mut logs, mut target) = (HashMap::new(), [0; 4096]);
    let file_key = WatchKey { max_stuck: 4, ..WatchKey::new("open file", pid) };
    host.each_entry(format!("proc/{pid}/fd"), |directory, key, name| {
        let mut add = || {
            let length = host.watched(key, || rustix::fs::readlinkat_raw(directory, name, &mut target[..]))?;
            let path = &target[..length];
            if !path.starts_with(b"/") || !path.ends_with(b".log") || logs.len() == MAX_LOGS {
                return Ok(());
            }
            let stat = |flags| rustix::fs::statx(directory, name, flags, StatxFlags::BASIC_STATS);
            // The link's own permissions are those that the file was opened with. A process could put another file at
            // this number between two looks, so the file is looked at on both sides of that.
            let before = host.watched(file_key, || stat(AtFlags::STATX_DONT_SYNC))?;
            let link = host.watched(key, || stat(AtFlags::SYMLINK_NOFOLLOW))?;
            let file = host.watched(file_key, || stat(AtFlags::STATX_DONT_SYNC))?;
            if Mode::from_raw_mode(link.stx_mode.into()).contains(Mode::WUSR)
                && FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile
                && before.stx_ino == file.stx_ino
            {
                let id = (rustix::fs::makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino);
                logs.insert(id, OsStr::from_bytes(path).into());
            }
            Ok(())
        };
        match add() {
            // The descriptor was closed meanwhile, or its file's server has forgotten the file.
            Err(Cause::Missing | Cause::Failed(_)) => Ok(()),
            result => result,
        }
    })?;
    Ok(logs)
}

/// The real ids are taken, so that running a setuid program lends a user nothing.
fn parse_identity(status: &str) -> Option<Identity> {
    let ids = |name| Some(field_value(status, name)?.split_whitespace().filter_map(|id| id.parse::<u32>().ok()));
    let uids: Vec<u32> = ids("Uid")?.collect();
    // A daemon that keeps root as its real user acts as its effective one.
    let uid = uids.iter().copied().find(|uid| *uid != 0).or(uids.first().copied())?;
    Some(Identity { uid, gids: ids("Gid")?.take(1).chain(ids("Groups")?).collect() })
}
