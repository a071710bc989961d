//! Reads one runtime's files on behalf of the user whose runtime it is.
//!
//! A rootless runtime's files are that user's to write, link and replace. So only regular files that belong to that user
//! are read, and only so much of them.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::container::{Container, is_full_id, share_networks};
use crate::answer::Gap;
use crate::host::regular_file::{Expected, RegularFile};
use crate::host::{Cause, Host, ReadError, optional};
use crate::text;

/// The limit of one JSON file, and of one record of a database.
pub(super) const MAX_RECORD_BYTES: u64 = 4 << 20;
const MAX_CONFIG_BYTES: u64 = 1 << 20;
const READS_OF_A_CHANGING_DATABASE: usize = 3;

struct Limits {
    containers: usize,
    bytes: u64,
}

const OF_ROOT: Limits = Limits { containers: 10_000, bytes: 512 << 20 };
const OF_A_USER: Limits = Limits { containers: 1000, bytes: 32 << 20 };

/// A database's file.
pub(super) trait Pages {
    /// Fails unless the file has all of these bytes.
    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, Cause>;
}

#[cfg(any(test, fuzzing))]
impl Pages for &[u8] {
    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, Cause> {
        self.get(offset as usize..).and_then(|rest| rest.get(..length)).map(<[u8]>::to_vec).ok_or(Cause::Malformed)
    }
}

pub(super) struct Store<'h> {
    host: &'h Host<'h>,
    pub owner_uid: u32,
    limits: &'static Limits,
    bytes_read: Cell<u64>,
    exists: Cell<bool>,
    containers: RefCell<Vec<Container>>,
}

struct DatabaseFile<'s> {
    store: &'s Store<'s>,
    file: RegularFile<'s>,
}

impl Pages for DatabaseFile<'_> {
    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, Cause> {
        self.store.spend(length as u64)?;
        Some(self.file.read_at(offset, length)?).filter(|bytes| bytes.len() == length).ok_or(Cause::Malformed)
    }
}

impl<'h> Store<'h> {
    pub fn new(host: &'h Host<'h>, owner_uid: u32) -> Self {
        let limits = if owner_uid == 0 { &OF_ROOT } else { &OF_A_USER };
        Self { host, owner_uid, limits, bytes_read: 0.into(), exists: false.into(), containers: RefCell::default() }
    }

    /// Whether a runtime's list of containers was read, though it may be empty.
    pub fn exists(&self) -> bool {
        self.exists.get()
    }

    pub fn into_containers(self) -> Vec<Container> {
        let mut containers = self.containers.into_inner();
        share_networks(&mut containers);
        containers
    }

    fn expected(&self) -> Expected {
        let kind = if self.owner_uid == 0 { "container state" } else { "a user's container state" };
        Expected { owner: Some(self.owner_uid), may_be_link: false, kind }
    }

    fn spend(&self, bytes: u64) -> Result<(), Cause> {
        self.bytes_read.set(self.bytes_read.get().saturating_add(bytes));
        match bytes > MAX_RECORD_BYTES || self.bytes_read.get() > self.limits.bytes {
            true => Err(Cause::TooLarge),
            false if self.host.time_left().is_zero() => Err(Cause::Cancelled),
            false => Ok(()),
        }
    }

    pub fn most_containers(&self) -> usize {
        self.limits.containers
    }

    pub fn add(&self, mut container: Container) {
        let is_own = |path: &PathBuf| optional(self.host.open_regular(path, self.expected())).is_ok();
        container.log_path = container.log_path.filter(|path| self.owner_uid == 0 || is_own(path));
        let mut containers = self.containers.borrow_mut();
        if containers.len() < self.limits.containers {
            containers.push(Container { owner_uid: self.owner_uid, ..container }.cleaned());
        } else {
            self.note_too_many();
        }
    }

    fn note_too_many(&self) {
        let why = format!("a runtime has more than {}", self.limits.containers);
        self.note(Gap::truncated("some containers", why, "remove the exited ones"));
    }

    pub fn note(&self, gap: Gap) {
        self.host.note_of("users", self.owner(), gap);
    }

    fn owner(&self) -> String {
        self.host.without_gaps(|| self.host.user_name(self.owner_uid))
    }

    /// Returns the value. A file that is not there is no gap, since most hosts lack most runtimes, and containers come
    /// and go.
    pub fn found<T>(&self, what: &str, result: Result<T, ReadError>) -> Option<T> {
        optional(result).inspect_err(|error| self.host.note_error_of(what, "users", self.owner(), error)).ok()?
    }

    /// Like [`Self::found`], for a file of one container.
    pub fn found_of<T>(&self, what: &str, id: &str, result: Result<T, ReadError>) -> Option<T> {
        self.host.known_of(what, "containers", id.get(..12).unwrap_or(id), optional(result))?
    }

    /// The names in a directory of the runtime.
    pub fn names_in(&self, directory: &Path) -> Result<Vec<String>, ReadError> {
        // With userns-remap, root's Docker gives its directories to another user.
        let owner = Some(self.owner_uid).filter(|uid| *uid != 0);
        // The margin is for the lock files and indexes beside the containers.
        let most = self.limits.containers + 16;
        let names = self.host.names_in(directory, Expected { owner, may_be_link: true, ..self.expected() }, most)?;
        if names.len() >= most {
            self.note_too_many();
        }
        Ok(names)
    }

    /// The ids in a directory that has an entry for each container.
    pub fn ids_in(&self, what: &str, directory: &Path) -> Vec<String> {
        let Some(mut names) = self.found(what, self.names_in(directory)) else { return Vec::new() };
        self.exists.set(true);
        names.retain(|name| is_full_id(name));
        names
    }

    pub fn bytes(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        let file = self.host.open_regular(path, self.expected())?;
        self.spend(file.size_bytes.min(MAX_RECORD_BYTES)).map_err(|cause| file.error(cause))?;
        file.read_whole(MAX_RECORD_BYTES)
    }

    /// The parser's own error is dropped, since it may quote a secret.
    pub fn json<T: DeserializeOwned>(&self, path: &Path) -> Result<T, ReadError> {
        serde_json::from_slice(&self.bytes(path)?).map_err(|_| ReadError::malformed(path))
    }

    /// The text of a runtime's config, which may be a link.
    pub fn config(&self, path: &Path) -> Option<String> {
        let owner = Some(self.owner_uid).filter(|uid| *uid != 0);
        let file = self.host.open_regular(path, Expected { owner, may_be_link: true, ..self.expected() });
        let bytes = file.and_then(|file| file.read_whole(MAX_CONFIG_BYTES));
        // The runtime's usual directory is looked at anyway, and gives the gap for a user whose home is closed.
        let bytes = if self.owner_uid == 0 { self.found("a container runtime's config", bytes) } else { bytes.ok() };
        Some(text::decode_utf8(&bytes?).into_owned())
    }

    /// False only if the directory is known to be missing, or to be another user's.
    pub fn may_be_own(&self, directory: &Path) -> bool {
        let names = self.host.names_in(directory, Expected { may_be_link: true, ..self.expected() }, 0);
        !names.is_err_and(|error| matches!(error.cause, Cause::Missing | Cause::WrongOwner | Cause::WrongType))
    }

    pub fn has_content(&self, path: &Path) -> bool {
        self.host.open_regular(path, self.expected()).is_ok_and(|file| file.size_bytes > 0)
    }

    /// Runs `read`, which adds the containers of a database. No lock is taken, since that would hold up the runtime. If
    /// the runtime wrote meanwhile, the database is read again.
    pub fn database(&self, what: &str, path: &Path, read: impl Fn(&dyn Pages) -> Result<(), Cause>) {
        let Some(file) = self.found(what, self.host.open_regular(path, self.expected())) else { return };
        // A runtime creates the file before it writes to it.
        if file.size_bytes == 0 {
            return;
        }
        let database = DatabaseFile { store: self, file };
        let before = self.containers.borrow().len();
        for _ in 0..READS_OF_A_CHANGING_DATABASE {
            self.containers.borrow_mut().truncate(before);
            let version = database.file.version();
            let result = read(&database);
            if version == database.file.version() {
                self.exists.set(self.exists.get() || result.is_ok());
                self.found(what, result.map_err(|cause| database.file.error(cause)));
                return;
            }
        }
        self.note(Gap::failed(format!("some {what}"), "the database changed during every read", "call again"));
    }
}
