//! The package that each entry is from, and whether the entry is still as the package shipped it.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Entry;
use super::contents::has_time;
use crate::answer::{Gap, GapKind};
use crate::host::access::Walker;
use crate::host::package::files::{self, Content, Hasher, ShippedFile};
use crate::host::{Cause, Host, ReadError, readable};

const WHAT: &str = "differs_from_package";
const MAX_COMPARED_BYTES: u64 = 1 << 30;

/// The packages' records of some entries, by the entries' resolved paths.
#[derive(Default)]
pub struct Records(HashMap<PathBuf, Vec<ShippedFile>>);

impl Records {
    pub fn of(host: &Host, entries: &[Entry]) -> Self {
        if entries.is_empty() {
            return Self::default();
        }
        let paths: HashSet<&Path> = entries.iter().map(|entry| entry.resolved_path.as_path()).collect();
        let names: HashSet<&[u8]> = paths.iter().filter_map(|path| path.file_name()).map(OsStrExt::as_bytes).collect();
        let walker = Walker::new(host).staying_local();
        let mut directories: HashMap<PathBuf, Option<PathBuf>> = HashMap::new();
        let mut records = Self::default();
        for file in files::named(host, &|name| names.contains(name)) {
            let Some((directory, name)) = file.path.parent().zip(file.path.file_name()) else { continue };
            // A package may know /usr/bin/ls as /bin/ls.
            let resolve = || walker.follow(directory).end.ok().map(|step| step.path.clone());
            let resolved = match paths.contains(file.path.as_path()) {
                true => Some(file.path.clone()),
                false => directories
                    .entry(directory.to_owned())
                    .or_insert_with(resolve)
                    .as_ref()
                    .map(|above| above.join(name)),
            };
            if let Some(resolved) = resolved.filter(|resolved| paths.contains(resolved.as_path())) {
                records.0.entry(resolved).or_default().push(file);
            }
        }
        records
    }

    /// A directory that several packages share has none.
    pub fn package(&self, entry: &Entry) -> Option<&str> {
        let mut names = self.0.get(&entry.resolved_path)?.iter().map(|file| file.package.as_str());
        let first = names.clone().min()?;
        let is_shared = names.any(|name| name != first);
        (!is_shared || entry.inode.is_file()).then_some(first)
    }

    pub fn differs(&self, host: &Host, entry: &Entry) -> Option<bool> {
        let records = self.0.get(&entry.resolved_path)?;
        let mut verdict = None;
        // A file that two packages ship is unchanged if it is as either has it.
        for file in records.iter().filter(|file| file.content.is_some()) {
            let differs = match file.content.as_ref()? {
                Content::Link(target) => entry.link_target.as_ref() != Some(target),
                Content::Digest(..) if !entry.inode.is_file() => true,
                Content::Digest(algorithm, digest) => {
                    let is_configuration = records.iter().any(|file| file.is_configuration);
                    !digest_of(host, entry, is_configuration, Hasher::new(*algorithm))?.eq_ignore_ascii_case(digest)
                }
            };
            verdict = Some(verdict.unwrap_or(true) && differs);
        }
        verdict
    }
}

/// To say that a file is unchanged is to tell its content. So a file that may hold a site's secrets, or still holds a
/// default password, is read only if it is in the readable set.
fn digest_of(host: &Host, entry: &Entry, is_configuration: bool, mut hasher: Hasher) -> Option<String> {
    has_time(host, WHAT, entry)?;
    let path = &entry.resolved_path;
    let way = Walker::new(host).reach(path);
    let is_public_program =
        !is_configuration && !path.starts_with("/etc") && way.is_public() && !readable::is_never_read(path);
    let file = way.end.inspect_err(|stop| stop.note(host, WHAT, &entry.path)).ok()?;
    if !is_public_program && readable::open(host, path).is_err() {
        let why = "it is configuration or is private, and is outside the readable set";
        let gap = Gap::new(GapKind::Forbidden, WHAT, why, "run `dpkg --verify` or `rpm -V` on the host");
        host.note_of("files", entry.path.display(), gap);
        return None;
    }
    let read = match file.inode.size_bytes {
        ..=MAX_COMPARED_BYTES => file.read(host, MAX_COMPARED_BYTES, |piece| hasher.update(piece)),
        _ => Err(ReadError::at(path, Cause::TooLarge)),
    };
    host.known_of(WHAT, "files", entry.path.display(), read).map(|()| hasher.hexadecimal())
}
