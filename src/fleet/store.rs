//! A node's identity and known peers, in `nodes/N/node.json` under the state directory.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use fleetmind_actors::fleet::{Member, Status, Store};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::owner::{Owner, StartingNode};
use crate::text;

const FORMAT: u32 = 1;
const MAX_SLOTS: u32 = 4096;
const NODE_FILE: &str = "node.json";
/// This file repeats the node's id and owner. It is seldom written, so a crash that damages `node.json` spares it.
const IDENTITY_FILE: &str = "identity.json";
const LOCK_FILE: &str = "lock";
const DAMAGED_FILE: &str = "node.json.damaged";

#[derive(Serialize, Deserialize)]
struct NodeFile {
    format: u32,
    node_id: String,
    advertise_url: String,
    /// The name that `--node-name` gave.
    node_name: Option<String>,
    saved_at: Timestamp,
    members: Vec<Member>,
}

impl NodeFile {
    fn owner(&self) -> Owner {
        Owner { advertise_url: self.advertise_url.clone(), node_name: self.node_name.clone() }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct IdentityFile {
    node_id: String,
    #[serde(flatten)]
    owner: Owner,
}

enum Contents {
    Absent,
    Damaged(Vec<u8>),
    Valid(NodeFile),
}

/// A numbered folder under `nodes/`. Nodes that share a state directory each lock a slot of their own, for as long as
/// they run.
pub struct Slot {
    directory: PathBuf,
    owner: Owner,
    state: Mutex<SlotState>,
}

#[derive(Default)]
struct SlotState {
    /// This is `None` while there is no room to make the folder.
    lock: Option<File>,
    /// The node's id and its peers, as they were last given to be saved.
    latest: (String, Vec<Member>),
    is_saved: bool,
}

/// A slot, and what was in it.
pub(super) struct Claim {
    pub slot: Slot,
    pub node_id: String,
    pub members: Vec<Member>,
    /// What was done about a damaged file.
    pub repair_note: Option<String>,
    /// Why a new id could not be stored.
    pub storage_error: Option<String>,
}

impl Slot {
    /// Locks the slot that was this node's, or else a new one. If the slot holds no id, `fresh_id` is used, or
    /// `steady_id` if that cannot be stored.
    pub(super) fn claim(state_dir: &Path, starting: &StartingNode, fresh_id: &str, steady_id: &str) -> Result<Claim> {
        let nodes = state_dir.join("nodes");
        let directory = |number: u32| nodes.join(number.to_string());
        // If the directory cannot be listed, the first attempt to lock a slot fails and says why.
        let entries = fs::read_dir(&nodes).into_iter().flatten().flatten();
        let used: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let rank = |number: u32| {
            let (owner, saved_at) = last_owner(&directory(number));
            Some((starting.match_slot(owner.as_ref(), used == [number])?, Reverse(saved_at), number))
        };
        let mut candidates: Vec<_> = used.iter().copied().filter_map(rank).collect();
        candidates.sort();
        let unused = (0..MAX_SLOTS).filter(|number| !used.contains(number));
        for number in candidates.into_iter().map(|(.., number)| number).chain(unused) {
            let directory = directory(number);
            let lock = match lock(&directory) {
                // Another node may have come and gone before the lock was taken.
                Ok(Some(lock)) if rank(number).is_some() => Some(lock),
                Ok(_) => continue,
                Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => None,
                Err(error) => return Err(error).with_context(|| format!("cannot use {}", directory.display())),
            };
            let state = Mutex::new(SlotState { lock, ..SlotState::default() });
            return Self { directory, owner: starting.owner.clone(), state }.take_over(fresh_id, steady_id);
        }
        bail!("all {MAX_SLOTS} slots in {} are in use", state_dir.display())
    }

    fn take_over(self, fresh_id: &str, steady_id: &str) -> Result<Claim> {
        let file = self.directory.join(NODE_FILE);
        let (stored_id, members, repair_note) = match read(&file)? {
            Contents::Absent => (None, Vec::new(), None),
            Contents::Valid(stored) => (Some(stored.node_id.clone()), members_now(stored), None),
            Contents::Damaged(bytes) => {
                let id =
                    read_identity(&self.directory).map(|identity| identity.node_id).or_else(|| id_at_start(&bytes));
                // An error is ignored, since this copy only helps someone who investigates the damage.
                let _ = self.replace(DAMAGED_FILE, &bytes);
                let kept = if id.is_some() { "its id and its history" } else { "its history, under a new id" };
                let repair_note =
                    format!("{} was damaged; this node keeps {kept}, and learns its peers anew", file.display());
                (id, Vec::new(), Some(repair_note))
            }
        };
        let is_new = stored_id.is_none();
        let mut node_id = stored_id.unwrap_or_else(|| fresh_id.to_owned());
        // The name or the address may have changed. On a full or read-only disk, what is stored can still be used.
        let failure = self.save(&node_id, &members).err().filter(|_| is_new);
        // An id that is stored nowhere would be another at each start, and each would stay in the fleet's roster.
        if failure.is_some() && !matches!(read(&file), Ok(Contents::Valid(_))) {
            node_id = steady_id.to_owned();
            self.state().latest.0.clone_from(&node_id);
        }
        let storage_error = failure.map(|error| format!("cannot write {}: {error}", file.display()));
        Ok(Claim { slot: self, node_id, members, repair_note, storage_error })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    fn state(&self) -> MutexGuard<'_, SlotState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the folder that is there now is the one that this process has locked.
    fn is_held(&self, state: &SlotState) -> bool {
        let file = |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        let held = state.lock.as_ref().and_then(|lock| file(lock.metadata()));
        held.is_some() && held == file(self.directory.join(LOCK_FILE).metadata())
    }

    /// Stores the node again if its folder was deleted, or could not be written. Returns whether it had to. This blocks.
    pub fn restore(&self) -> io::Result<bool> {
        let mut state = self.state();
        let file = self.directory.join(NODE_FILE);
        if !self.is_held(&state) {
            let lock = lock(&self.directory)?;
            let is_anothers = matches!(read(&file), Ok(Contents::Valid(stored)) if stored.node_id != state.latest.0);
            if lock.is_none() || is_anothers {
                return Err(io::Error::other("another node has taken this one's folder"));
            }
            state.lock = lock;
        } else if state.is_saved {
            return Ok(false);
        }
        self.write(&mut state).map(|()| true)
    }

    fn write(&self, state: &mut SlotState) -> io::Result<()> {
        state.is_saved = false;
        // The folder is not made again here. A node saves as it stops, which would undo a reset that deletes its state
        // and then restarts it.
        if !self.is_held(state) {
            return Err(if state.lock.is_some() { io::ErrorKind::NotFound } else { io::ErrorKind::StorageFull }.into());
        }
        let (Owner { advertise_url, node_name }, (node_id, members)) = (self.owner.clone(), state.latest.clone());
        let stored =
            NodeFile { format: FORMAT, node_id, advertise_url, node_name, saved_at: Timestamp::now(), members };
        self.replace(NODE_FILE, &serde_json::to_vec(&stored)?)?;
        let identity = IdentityFile { node_id: stored.node_id, owner: self.owner.clone() };
        if read_identity(&self.directory).as_ref() != Some(&identity) {
            self.replace(IDENTITY_FILE, &serde_json::to_vec(&identity)?)?;
        }
        state.is_saved = true;
        Ok(())
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(&self.directory)?;
        new.write_all(bytes)?;
        new.as_file().sync_data()?;
        new.persist(self.directory.join(name)).map(drop).map_err(|failure| failure.error)
    }
}

/// The stored members, with this node's downtime added to the silence of those that were already gone.
fn members_now(NodeFile { mut members, saved_at, .. }: NodeFile) -> Vec<Member> {
    let downtime = Timestamp::now().duration_since(saved_at).as_secs_f64().max(0.0);
    for member in members.iter_mut().filter(|member| member.status != Status::Alive) {
        member.last_seen_seconds += downtime;
    }
    members
}

/// Who had the slot, and when they last saved it.
fn last_owner(directory: &Path) -> (Option<Owner>, Option<Timestamp>) {
    match read(&directory.join(NODE_FILE)) {
        Ok(Contents::Valid(stored)) => (Some(stored.owner()), Some(stored.saved_at)),
        _ => (read_identity(directory).map(|identity| identity.owner), None),
    }
}

fn lock(directory: &Path) -> io::Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let path = directory.join(LOCK_FILE);
    // An existing file is opened for reading only, so that a node keeps its identity on a read-only disk.
    let lock = File::open(&path).or_else(|_| File::create(&path))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// A file that cannot be read, or is from a newer version, is an error, and so is never overwritten.
fn read(file: &Path) -> Result<Contents> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Contents::Absent),
        bytes => bytes.with_context(|| format!("cannot read {}", file.display()))?,
    };
    let json = text::decode(&bytes).into_owned();
    let is_newer = serde_json::from_str(&json).is_ok_and(|head: Head| head.format > FORMAT);
    ensure!(!is_newer, "{} is from a newer version", file.display());
    Ok(serde_json::from_str(&json).map_or(Contents::Damaged(bytes), Contents::Valid))
}

fn read_identity(directory: &Path) -> Option<IdentityFile> {
    serde_json::from_slice(&fs::read(directory.join(IDENTITY_FILE)).ok()?).ok()
}

/// The id comes first in the file, so most damage leaves it whole.
fn id_at_start(bytes: &[u8]) -> Option<String> {
    let rest = bytes.strip_prefix(format!(r#"{{"format":{FORMAT},"node_id":""#).as_bytes())?;
    let id = &rest[..rest.iter().position(|byte| *byte == b'"')?];
    (!id.is_empty() && id.iter().all(u8::is_ascii_hexdigit)).then(|| String::from_utf8_lossy(id).into_owned())
}

impl Store for Slot {
    fn save(&self, node_id: &str, members: &[Member]) -> io::Result<()> {
        let mut state = self.state();
        state.latest = (node_id.to_owned(), members.to_vec());
        self.write(&mut state)
    }
}
