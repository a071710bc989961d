//! rpm's database. Each of its three formats holds the same thing, a header for each package.

mod berkeley;
mod header;
mod ndb;
mod sqlite;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::files::{IsWanted, ShippedFile};
use super::{Package, RPM_KEY};
use crate::host::{Cause, Host, ReadError, WatchKey};

const DIRECTORIES: [&str; 3] = ["usr/lib/sysimage/rpm", "var/lib/rpm", "usr/share/rpm"];
/// The newest format comes first, since a conversion may leave the old file behind.
const FORMATS: [(&str, EachHeader); 3] =
    [("rpmdb.sqlite", sqlite::each_header), ("Packages.db", ndb::each_header), ("Packages", berkeley::each_header)];
const MAX_HEADER_BYTES: usize = 64 << 20;

type EachHeader = fn(&Database, &mut dyn FnMut(&[u8])) -> Result<(), Cause>;

struct Database<'a> {
    host: &'a Host<'a>,
    path: &'a Path,
    file: OwnedFd,
}

pub(super) fn paths() -> impl Iterator<Item = PathBuf> {
    databases().map(|(path, _)| path)
}

fn databases() -> impl Iterator<Item = (PathBuf, EachHeader)> {
    FORMATS.into_iter().flat_map(|(name, read)| DIRECTORIES.map(|directory| (Path::new(directory).join(name), read)))
}

pub(super) fn list(host: &Host) -> Result<Vec<Package>, ReadError> {
    let mut packages = read_headers(host, header::parse)?;
    packages.retain(|package| package.name != RPM_KEY);
    Ok(packages)
}

pub(super) fn shipped_files(host: &Host, is_wanted: IsWanted) -> Result<Vec<ShippedFile>, ReadError> {
    Ok(read_headers(host, |header| header::shipped_files(header, is_wanted))?.into_iter().flatten().collect())
}

fn read_headers<T>(host: &Host, parse: impl Fn(&[u8]) -> Option<T>) -> Result<Vec<T>, ReadError> {
    for (path, each_header) in databases() {
        let failed = |cause| ReadError::at(&path, cause);
        let file = match host.watched(WatchKey::of(&path), || host.open_fd(&path, OFlags::NOCTTY)) {
            Err(Cause::Missing) => continue,
            opened => opened.map_err(failed)?,
        };
        let mut all_parsed = Vec::new();
        let mut add = |bytes: &[u8]| match parse(bytes) {
            Some(parsed) => all_parsed.push(parsed),
            None => host.note_error("rpm packages with damaged headers", &failed(Cause::Malformed)),
        };
        each_header(&Database { host, path: &path, file }, &mut add).map_err(failed)?;
        return Ok(all_parsed);
    }
    Err(ReadError::at(DIRECTORIES[1], Cause::Missing))
}

impl Database<'_> {
    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, Cause> {
        if length > MAX_HEADER_BYTES {
            return Err(Cause::TooLarge);
        }
        let mut bytes = vec![0; length];
        let read =
            self.host.watched(WatchKey::of(self.path), || rustix::io::pread(&self.file, &mut bytes[..], offset))?;
        if read == length { Ok(bytes) } else { Err(Cause::Malformed) }
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Cause> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Cause::Malformed)
}
