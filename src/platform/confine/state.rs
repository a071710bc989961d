//! Handing the state to the account that will serve.
//!
//! That is `nodes/`, where each node has a slot. The state directory itself and the token stay root's. The account may
//! have had all this before, so nothing in it is trusted: each file is opened without following a link, and is judged
//! and changed through that descriptor.

use std::fs::DirBuilder;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, fchown, fstat};
use rustix::io::Errno;

use super::Account;

const NODES: &str = "nodes";
/// The key and the certificate that a node makes for itself.
pub const CERTIFICATE_FILE: &str = "tls.pem";

/// Whether FleetMind makes a file of this name. The history has several: a store for each host root, their journals,
/// and stores that were set aside.
fn belongs_in_slot(name: &str) -> bool {
    matches!(name, "lock" | "node.json" | "node.json.damaged" | "identity.json" | CERTIFICATE_FILE)
        || (name.starts_with("history") && name.contains(".db"))
}

/// Makes the account the owner of `nodes/`. It does nothing unless root is about to become someone else.
pub fn hand_over(state_dir: &Path, account: &Account) -> Result<()> {
    if account.uid.is_root() || !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let nodes = state_dir.join(NODES);
    let outcome = match open(CWD, &nodes, OFlags::DIRECTORY) {
        Err(Errno::NOENT) => create(state_dir, account),
        opened => opened.map_err(Into::into).and_then(|nodes| hand_over_slots(&nodes, account)),
    };
    outcome.with_context(|| format!("cannot hand {} to {account}", nodes.display()))
}

fn open(parent: impl rustix::fd::AsFd, name: impl AsRef<Path>, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name.as_ref(), flags, Mode::empty())
}

fn change_owner(file: &OwnedFd, account: &Account) -> Result<(), Errno> {
    if fstat(file)?.st_uid == account.uid.as_raw() {
        Ok(())
    } else {
        fchown(file, Some(account.uid), Some(account.gid))
    }
}

/// Creates `nodes/` under another name and then renames it, so that a node which starts at the same moment never finds
/// it owned by root.
fn create(state_dir: &Path, account: &Account) -> Result<()> {
    make_state_dir(state_dir)?;
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let new = tempfile::Builder::new().permissions(private).tempdir_in(state_dir)?;
    change_owner(&open(CWD, new.path(), OFlags::DIRECTORY)?, account)?;
    match rustix::fs::rename(new.path(), state_dir.join(NODES)) {
        Ok(()) | Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn names(directory: &OwnedFd) -> Result<Vec<String>, Errno> {
    let names = Dir::read_from(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.filter(|name| !matches!(name.as_deref(), Ok("." | ".."))).collect()
}

/// Opens the directory if it is a node's slot and holds only FleetMind's files.
fn slot(nodes: &OwnedFd, name: &str) -> Option<OwnedFd> {
    let directory = name.parse::<u32>().ok().and_then(|_| open(nodes, name, OFlags::DIRECTORY).ok())?;
    let mut files = names(&directory).ok()?;
    // A save that was cut short leaves a temporary file.
    files.retain(|file| !file.starts_with(".tmp"));
    (!files.is_empty() && files.iter().all(|file| belongs_in_slot(file))).then_some(directory)
}

fn hand_over_slots(nodes: &OwnedFd, account: &Account) -> Result<()> {
    let names = names(nodes)?;
    let is_theirs = fstat(nodes)?.st_uid == account.uid.as_raw();
    let is_all_slots = || !names.is_empty() && names.iter().all(|name| slot(nodes, name).is_some());
    ensure!(is_theirs || is_all_slots(), "FleetMind did not make it, or not all that is in it");
    for slot in names.iter().filter_map(|name| slot(nodes, name)) {
        let own = self::names(&slot)?.into_iter().filter(|name| belongs_in_slot(name));
        for file in own.filter_map(|name| open(&slot, name, OFlags::empty()).ok()) {
            let found = fstat(&file)?;
            // A file with a second hard link could be any file on the disk, so it is not handed over.
            if FileType::from_raw_mode(found.st_mode) == FileType::RegularFile && found.st_nlink == 1 {
                change_owner(&file, account)?;
            }
        }
        change_owner(&slot, account)?;
    }
    Ok(change_owner(nodes, account)?)
}

pub fn make_state_dir(path: &Path) -> io::Result<()> {
    // The account that root becomes must be able to pass through this directory to reach `nodes/`.
    let mode = if rustix::process::geteuid().is_root() { 0o711 } else { 0o700 };
    DirBuilder::new().recursive(true).mode(mode).create(path)
}
