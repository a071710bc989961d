//! Where this process finds the history, and what it says when it cannot.

use std::cmp::Reverse;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use fleetmind_actors::history::{Access, Guard, Reader, StoreError};

use super::orphaned_store::{self, OrphanedStore};
use crate::answer::{Fix, Gap, GapKind};
use crate::config::settings::Settings;
use crate::host::Host;

const WHAT: &str = "the history";
/// A store that was written within this time has a daemon behind it.
const LIVE: Duration = Duration::from_secs(300);

/// Each host root has a store of its own, so that one host's history never passes for another's.
pub(super) fn file_name(settings: &Settings) -> String {
    let root = settings.directories.host_root.as_ref().and_then(|root| crate::host::foreign_root(root).ok()?);
    let Some(root) = root else { return "history.db".to_owned() };
    let digest = ring::digest::digest(&ring::digest::SHA256, root.as_os_str().as_bytes());
    format!("history-{}.db", digest.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// Returns the access of a process that records nothing itself, and reads a daemon's store.
pub fn access_to_daemons(settings: &Settings) -> Access {
    let state_dir = settings.state_dir().ok().filter(|_| !settings.history.no_history);
    state_dir
        .map_or(Access::Off, |state_dir| Access::Daemons { nodes: state_dir.join("nodes"), file: file_name(settings) })
}

/// Finds the store of the lowest slot whose daemon is running, or else the store that was written last.
fn find_store(nodes: &Path, file: &str) -> io::Result<PathBuf> {
    let store = |slot: fs::DirEntry| {
        let (number, path) = (slot.file_name().to_str()?.parse::<u32>().ok()?, slot.path().join(file));
        let written_at = path.metadata().and_then(|found| found.modified()).ok()?;
        Some((written_at, Reverse(number), path))
    };
    let live_since = SystemTime::now() - LIVE;
    let best =
        fs::read_dir(nodes)?.flatten().filter_map(store).max_by_key(|(at, number, _)| (live_since.min(*at), *number));
    best.map(|(_, _, path)| path).ok_or(io::ErrorKind::NotFound.into())
}

/// Whether there is a history. Unlike [`read`], this notes no gap if there is none.
pub(super) fn is_available(host: &Host) -> bool {
    match host.history() {
        Access::Off => false,
        Access::Own { .. } => true,
        // The state directory counts as stuck while another read waits for the store's lock.
        Access::Daemons { nodes, file } => {
            watched_search(host, nodes, file).err().is_none_or(|error| error.kind() == io::ErrorKind::TimedOut)
        }
    }
}

fn watched_search(host: &Host, nodes: &Path, file: &str) -> io::Result<PathBuf> {
    let mut found = Err(io::ErrorKind::TimedOut.into());
    host.watch_own_state(&mut || found = find_store(nodes, file));
    found
}

/// Notes a gap if another slot has a store that may be this node's, and that was written after `since`.
pub fn note_orphaned_store(host: &Host, since: i64) {
    let own_store = match host.history() {
        Access::Off => None,
        Access::Own { path, .. } => path.clone().ok(),
        Access::Daemons { nodes, file } => watched_search(host, nodes, file).ok(),
    };
    let mut found = None;
    host.watch_own_state(&mut || found = own_store.as_deref().and_then(orphaned_store::find));
    if let Some(OrphanedStore { gap, .. }) = found.filter(|found| found.written_at.as_millisecond() >= since) {
        host.note(gap);
    }
}

fn gap_for(what: &str, error: &StoreError) -> Gap {
    let check_directory = "check the state directory, its permissions and its disk";
    let (kind, fix): (GapKind, Fix) = match error {
        StoreError::Corrupt(_) | StoreError::DamagedRow => (
            GapKind::Malformed,
            "call the daemon again in a minute, with --url: once it has met the damage, it saves what can be read"
                .into(),
        ),
        StoreError::NoDirectory => (GapKind::Failed, "the daemon makes it again if it may; if not, restart it".into()),
        StoreError::Newer(_) => (GapKind::Malformed, "run the newer FleetMind, or move the file away".into()),
        StoreError::Foreign => (GapKind::Malformed, "move the file away".into()),
        StoreError::Locked => (GapKind::Failed, "call again, or end the process that has the file open".into()),
        StoreError::DiskFull => (GapKind::Failed, "free some space in the state directory's filesystem".into()),
        StoreError::Interrupted => (GapKind::Failed, "start the daemon".into()),
        StoreError::Stuck => (GapKind::Stuck, check_directory.into()),
        StoreError::Other(_) => (GapKind::Failed, check_directory.into()),
    };
    Gap::new(kind, what, error.to_string(), fix)
}

/// Runs `query` on the history. If the history cannot be read, or only its newest part can, a gap is noted on the host.
pub fn read<T>(host: &Host, query: impl Fn(&Reader) -> Result<T, StoreError>) -> Option<T> {
    let guard: Guard = &|step| host.watch_own_state(step);
    let attempt = |path: Option<&Path>, backlog| -> Result<T, StoreError> {
        let reader = Reader::open(path, backlog, guard)?;
        let found = query(&reader)?;
        if reader.has_met_damage() {
            let (what, why) = ("some rows of the history", "they are damaged, and were left out");
            host.note(Gap::new(GapKind::Malformed, what, why, Fix::None("the other rows are not affected")));
        }
        Ok(found)
    };
    let absent = |why: &str, fix: &str| host.note(Gap::absent(WHAT, format!("not present: {why}"), fix));
    match host.history() {
        Access::Off => {
            absent("it is turned off", "start `fleetmind serve` without --no-history");
            None
        }
        Access::Own { path, backlog } => {
            let stored = attempt(path.as_deref().ok(), Some(backlog));
            let what = "all but the last 180 samples that are not yet stored";
            match (&stored, backlog.write_error()) {
                (Err(error), _) => host.note(gap_for("the stored history", error)),
                (Ok(_), Some(error)) => {
                    host.note(Gap { why: format!("writing has stopped: {error}"), ..gap_for(what, &error) })
                }
                (Ok(_), None) => {}
            }
            if let Err(why) = path {
                host.note(Gap::failed("all but the last 180 samples", why, "put that right, and restart the daemon"));
            }
            if matches!(stored, Err(StoreError::Corrupt(_) | StoreError::DamagedRow)) {
                backlog.request_integrity_check();
            }
            stored.or_else(|_| attempt(None, Some(backlog))).ok()
        }
        Access::Daemons { nodes, file } => {
            let ask_daemon =
                "ask a running daemon, as `fleetmind call --url` does, or run this as its user or with sudo";
            match watched_search(host, nodes, file) {
                Ok(path) => {
                    return attempt(Some(&path), None).map_err(|error| host.note(gap_for(WHAT, &error))).ok();
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => absent(
                    &format!("no daemon has recorded any in {}", nodes.display()),
                    "start `fleetmind serve`; in its first minute, or if another user runs it, ask it with `fleetmind call --url`",
                ),
                Err(error) => {
                    let kind = match error.kind() {
                        io::ErrorKind::PermissionDenied => GapKind::Denied,
                        io::ErrorKind::TimedOut => GapKind::Stuck,
                        _ => GapKind::Failed,
                    };
                    host.note(Gap::new(kind, WHAT, format!("{error} ({})", nodes.display()), ask_daemon));
                }
            }
            None
        }
    }
}
