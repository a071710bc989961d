//! A file that has come through the door.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use jiff::Timestamp;
use rustix::fs::Stat;

use super::content::{self, MAX_TEXT_BYTES};
use super::resolve::Resolved;
use super::{Kind, Reason, Refusal, services};
use crate::host::{Host, ReadError, WatchKey};
use crate::text::{self, redact};

/// A key file that is named like a log is known by this much of its start.
const LOG_HEAD_BYTES: usize = 512;

/// The file's metadata when it was admitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileStat {
    pub device: u64,
    pub inode: u64,
    pub size_bytes: u64,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified_at: Timestamp,
    pub changed_at: Timestamp,
}

impl FileStat {
    fn of(stat: &Stat) -> Self {
        let time = |seconds, nanoseconds| Timestamp::new(seconds, nanoseconds).unwrap_or_default();
        Self {
            device: stat.st_dev,
            inode: stat.st_ino,
            size_bytes: stat.st_size as u64,
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            modified_at: time(stat.st_mtime as _, stat.st_mtime_nsec as _),
            changed_at: time(stat.st_ctime as _, stat.st_ctime_nsec as _),
        }
    }
}

pub struct ReadableFile<'h> {
    /// Absolute, with every link resolved.
    pub path: PathBuf,
    pub kind: Kind,
    pub stat: FileStat,
    host: &'h Host<'h>,
    fd: OwnedFd,
    key: WatchKey,
    /// All of a file that is no log. The bytes that were screened are the ones that are served.
    whole: Option<Vec<u8>>,
}

impl<'h> ReadableFile<'h> {
    pub(super) fn open(host: &'h Host<'h>, resolved: &Resolved, kind: Kind) -> Result<Self, Reason> {
        let (path, stat) = (resolved.path.clone(), FileStat::of(&resolved.last.stat));
        let mut file = Self { path, kind, stat, host, fd: resolved.reopen(host)?, key: resolved.key, whole: None };
        if kind.is_log() {
            content::screen_log(&file.head(LOG_HEAD_BYTES)?)?;
            return Ok(file);
        }
        if stat.size_bytes > MAX_TEXT_BYTES as u64 {
            return Err(Reason::TooLarge);
        }
        let whole = file.head(MAX_TEXT_BYTES + 1)?;
        content::screen(&whole)?;
        // An environment file may also be public, and is then admitted without a look at the units.
        if content::sets_variables(&whole) && services::is_environment_file(host, &file.path) {
            file.kind = Kind::EnvironmentFile;
        }
        file.whole = Some(whole);
        Ok(file)
    }

    /// Judges the start of a compressed log's text, which the door has seen only packed.
    pub(in crate::host) fn screen_unpacked(&self, head: &[u8]) -> Result<(), Refusal> {
        content::screen_log(head).map_err(|reason| Refusal::new(self.host, &self.path, reason))
    }

    /// Whether a run of NULs is left out of its text.
    pub fn has_nuls(&self) -> bool {
        self.whole.as_ref().is_some_and(|whole| whole.contains(&0))
    }

    /// The whole text, redacted as its kind demands. A log has none, since it is read entry by entry.
    pub fn redacted_text(&self) -> Result<String, Refusal> {
        let refused = |reason| Refusal::new(self.host, &self.path, reason);
        let whole = self.whole.as_deref().ok_or_else(|| refused(Reason::IsALog))?;
        let bytes = content::without_nul_run(whole).ok_or_else(|| refused(Reason::NotText))?;
        let text = text::decode_utf8(&bytes);
        Ok(match self.kind {
            Kind::EnvironmentFile => redact::environment_file(&text),
            _ => redact::config(&self.path, &text),
        })
    }

    /// Reads raw bytes, and returns their number, which is less than the buffer's only at the file's end. They must be
    /// redacted before they leave `host`.
    pub(in crate::host) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize, ReadError> {
        if let Some(whole) = &self.whole {
            let rest = usize::try_from(offset).ok().and_then(|offset| whole.get(offset..)).unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            return Ok(length);
        }
        let mut filled = 0;
        while filled < buffer.len() {
            let read = || rustix::io::pread(&self.fd, &mut buffer[filled..], offset.saturating_add(filled as u64));
            match self.host.watched(self.key, read).map_err(|cause| ReadError::at(&self.path, cause))? {
                0 => break,
                length => filled += length,
            }
        }
        Ok(filled)
    }

    /// The file's size now. A log may have grown, or been truncated, since it was opened.
    pub(in crate::host) fn size(&self) -> Result<u64, ReadError> {
        if let Some(whole) = &self.whole {
            return Ok(whole.len() as u64);
        }
        let stat = self.host.watched(self.key, || rustix::fs::fstat(&self.fd));
        stat.map(|stat| stat.st_size as u64).map_err(|cause| ReadError::at(&self.path, cause))
    }

    fn head(&self, max_bytes: usize) -> Result<Vec<u8>, ReadError> {
        // One byte more than the size shows whether the file has grown meanwhile.
        let mut bytes = vec![0; self.size()?.saturating_add(1).min(max_bytes as u64) as usize];
        let mut length = self.read_at(0, &mut bytes)?;
        if length == bytes.len() && length < max_bytes {
            bytes.resize(max_bytes, 0);
            length += self.read_at(length as u64, &mut bytes[length..])?;
        }
        bytes.truncate(length);
        Ok(bytes)
    }
}
