//! Reading files under the host root. Paths are relative to it, and every system call is watched.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Read};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::{FileType, Mode, OFlags, RawDir, ResolveFlags};
use rustix::io::Errno;

use super::{Cause, Host, ReadError, WatchKey};
use crate::text;

const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Under a host root, `..` and absolute links resolve inside it.
pub(super) fn open_under(root: &OwnedFd, is_own_root: bool, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::CLOEXEC;
    if is_own_root {
        return rustix::fs::openat(root, path, flags, Mode::empty());
    }
    let open = || rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
    // The kernel asks for another try when a rename or a mount anywhere raced with a `..`.
    (0..16).map(|_| open()).find(|result| !matches!(result, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}

pub(super) struct Entry {
    pub name: OsString,
    pub is_dir: bool,
}

struct File<'h> {
    host: &'h Host<'h>,
    fd: OwnedFd,
    key: WatchKey,
}

impl Read for File<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.host.watched(self.key, || rustix::io::read(&self.fd, &mut *buffer)).map_err(io::Error::other)
    }
}

/// An open file that is read by offset.
pub(super) struct Records<'h> {
    file: File<'h>,
    path: PathBuf,
    pub size_bytes: u64,
}

impl Records<'_> {
    /// Fewer bytes than `length` come back where the file ends before that.
    pub fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>, ReadError> {
        let File { host, fd, key } = &self.file;
        let mut bytes = vec![0; length];
        let read = host.watched(*key, || rustix::io::pread(fd, &mut bytes[..], offset));
        bytes.truncate(read.map_err(|cause| ReadError::at(&self.path, cause))?);
        Ok(bytes)
    }
}

fn cause_of(error: io::Error) -> Cause {
    error.downcast().unwrap_or(Cause::Failed(Errno::NOMEM))
}

impl Host<'_> {
    /// Runs system calls that might never return.
    pub(super) fn watched<T>(&self, key: WatchKey, mut call: impl FnMut() -> Result<T, Errno>) -> Result<T, Cause> {
        let mut result = Err(Errno::CANCELED);
        self.watchdog.watch(key, &mut || result = rustix::io::retry_on_intr(&mut call))?;
        Ok(result?)
    }

    /// Call this only inside [`Self::watched`], since an open can hang.
    pub(super) fn open_fd(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        open_under(&self.machine.root, self.machine.is_own_root(), &self.machine.sandbox.redirect_to_host(path), flags)
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<File<'_>, Cause> {
        self.open_as(WatchKey::of(path), path, flags)
    }

    fn open_as(&self, key: WatchKey, path: &Path, flags: OFlags) -> Result<File<'_>, Cause> {
        Ok(File { host: self, fd: self.watched(key, || self.open_fd(path, flags))?, key })
    }

    pub(super) fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.open(path.as_ref(), OFlags::PATH).is_ok()
    }

    /// Like [`Self::exists`], but a path that cannot be reached is an error, and not `false`.
    pub(super) fn try_exists(&self, path: impl AsRef<Path>) -> Result<bool, ReadError> {
        match self.open(path.as_ref(), OFlags::PATH) {
            Ok(_) => Ok(true),
            Err(Cause::Missing) => Ok(false),
            Err(cause) => Err(ReadError::at(path, cause)),
        }
    }

    /// Reads with a single `read`, for a kernel file that always arrives whole. This saves a quarter of a process
    /// scan's system calls.
    pub(super) fn read_into<'b>(&self, path: &str, buffer: &'b mut [u8]) -> Result<&'b [u8], Cause> {
        let path = Path::new(path);
        let read = || rustix::io::read(self.open_fd(path, OFlags::NOCTTY)?, &mut *buffer);
        self.watched(WatchKey::of(path), read).map(|length| &buffer[..length])
    }

    /// Reads at most the first `max_bytes` of a file.
    pub(super) fn head(&self, key: WatchKey, path: impl AsRef<Path>, max_bytes: usize) -> Result<Vec<u8>, ReadError> {
        // Many sysctl files give their value only to the first read, so that one must be large.
        let mut bytes = Vec::with_capacity(max_bytes.min(4096));
        let file = self.open_as(key, path.as_ref(), OFlags::NOCTTY);
        let read = file.and_then(|file| file.take(max_bytes as u64).read_to_end(&mut bytes).map_err(cause_of));
        read.map(|_| bytes).map_err(|cause| ReadError::at(path, cause))
    }

    pub(super) fn bytes(&self, path: impl AsRef<Path>) -> Result<Vec<u8>, ReadError> {
        let bytes = self.head(WatchKey::of(path.as_ref()), &path, MAX_FILE_BYTES + 1)?;
        if bytes.len() > MAX_FILE_BYTES { Err(ReadError::at(path, Cause::TooLarge)) } else { Ok(bytes) }
    }

    /// For a file of records that is too large, or too sparse, to read from its start.
    pub(super) fn open_records(&self, path: impl AsRef<Path>) -> Result<Records<'_>, ReadError> {
        let failed = |cause| ReadError::at(&path, cause);
        let file = self.open(path.as_ref(), OFlags::NOCTTY).map_err(failed)?;
        let stat = self.watched(file.key, || rustix::fs::fstat(&file.fd)).map_err(failed)?;
        Ok(Records { file, path: path.as_ref().to_owned(), size_bytes: stat.st_size as u64 })
    }

    /// The file as text, without the white space or NULs around it.
    pub(super) fn text(&self, path: impl AsRef<Path>) -> Result<String, ReadError> {
        let padding = |c: char| c.is_whitespace() || c == '\0';
        Ok(text::decode_utf8(&self.bytes(path)?).trim_matches(padding).to_owned())
    }

    pub(super) fn parsed<T>(
        &self,
        path: impl AsRef<Path>,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, ReadError> {
        parse(&self.text(&path)?).ok_or_else(|| ReadError::malformed(path))
    }

    /// Streams a file of any size, until `each` breaks with what it was looking for.
    pub(super) fn lines<T>(
        &self,
        path: impl AsRef<Path>,
        mut each: impl FnMut(&str) -> ControlFlow<T>,
    ) -> Result<Option<T>, ReadError> {
        let failed = |cause| ReadError::at(&path, cause);
        let mut reader = BufReader::new(self.open(path.as_ref(), OFlags::NOCTTY).map_err(failed)?);
        let mut line = Vec::new();
        loop {
            line.clear();
            if (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(cause_of).map_err(failed)? == 0 {
                return Ok(None);
            }
            if let ControlFlow::Break(found) = each(text::decode_utf8(&line).trim_end_matches(['\r', '\n'])) {
                return Ok(Some(found));
            }
        }
    }

    pub(super) fn each_line(&self, path: impl AsRef<Path>, mut each: impl FnMut(&str)) -> Result<(), ReadError> {
        let to_the_end = |line: &str| {
            each(line);
            ControlFlow::<()>::Continue(())
        };
        self.lines(path, to_the_end).map(drop)
    }

    /// Where a symbolic link points, as written.
    pub(super) fn link(&self, path: impl AsRef<Path>) -> Result<PathBuf, ReadError> {
        let path = path.as_ref();
        let read = || rustix::fs::readlinkat(self.open_fd(path, OFlags::PATH | OFlags::NOFOLLOW)?, "", Vec::new());
        let target = self.watched(WatchKey::of(path), read).map_err(|cause| ReadError::at(path, cause))?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// When the file, or the symbolic link itself, was last written.
    pub(super) fn modified(&self, path: impl AsRef<Path>) -> Result<Timestamp, ReadError> {
        let path = path.as_ref();
        let stat = || rustix::fs::fstat(self.open_fd(path, OFlags::PATH | OFlags::NOFOLLOW)?);
        let stat = self.watched(WatchKey::of(path), stat).map_err(|cause| ReadError::at(path, cause))?;
        Timestamp::new(stat.st_mtime as _, stat.st_mtime_nsec as _).map_err(|_| ReadError::malformed(path))
    }

    /// A directory's entries, sorted by name.
    pub(super) fn list(&self, path: impl AsRef<Path>) -> Result<Vec<Entry>, ReadError> {
        let mut entries = Vec::new();
        self.walk(path.as_ref(), |_, name, kind| {
            entries.push(Entry { name: OsStr::from_bytes(name).to_owned(), is_dir: kind == FileType::Directory });
            Ok(())
        })?;
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub(super) fn each_name(&self, path: impl AsRef<Path>, mut each: impl FnMut(&[u8])) -> Result<(), ReadError> {
        self.walk(path.as_ref(), |_, name, _| {
            each(name);
            Ok(())
        })
    }

    pub(super) fn each_directory(&self, path: impl AsRef<Path>, mut each: impl FnMut(&OsStr)) -> Result<(), ReadError> {
        self.walk(path.as_ref(), |_, name, kind| {
            if kind == FileType::Directory {
                each(OsStr::from_bytes(name));
            }
            Ok(())
        })
    }

    /// Calls `each` with the first 64 bytes of the target of each link in a directory. A link that vanishes meanwhile
    /// is skipped.
    pub(super) fn each_link(&self, path: impl AsRef<Path>, mut each: impl FnMut(&[u8])) -> Result<(), ReadError> {
        let mut target = [0; 64];
        self.walk(path.as_ref(), |dir, name, _| {
            match self.watched(dir.key, || rustix::fs::readlinkat_raw(&dir.fd, name, &mut target[..])) {
                Ok(length) => each(&target[..length]),
                Err(Cause::Missing | Cause::Failed(_)) => {}
                Err(cause) => return Err(cause),
            }
            Ok(())
        })
    }

    /// Calls `each` with the open directory and each name in it, for system calls that are relative to the directory.
    pub(super) fn each_entry(
        &self,
        path: impl AsRef<Path>,
        mut each: impl FnMut(&OwnedFd, WatchKey, &[u8]) -> Result<(), Cause>,
    ) -> Result<(), ReadError> {
        self.walk(path.as_ref(), |dir, name, _| each(&dir.fd, dir.key, name))
    }

    fn walk(
        &self,
        path: &Path,
        mut each: impl FnMut(&File, &[u8], FileType) -> Result<(), Cause>,
    ) -> Result<(), ReadError> {
        let failed = |cause| ReadError::at(path, cause);
        let dir = self.open(path, OFlags::DIRECTORY).map_err(failed)?;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(&dir.fd, &mut buffer);
        let mut name = Vec::new();
        loop {
            let next = || {
                let Some(entry) = entries.next().transpose()? else { return Ok(None) };
                entry.file_name().to_bytes().clone_into(&mut name);
                Ok(Some(entry.file_type()))
            };
            match self.watched(dir.key, next).map_err(failed)? {
                None => return Ok(()),
                Some(_) if name == b"." || name == b".." => {}
                Some(kind) => each(&dir, &name, kind).map_err(failed)?,
            }
        }
    }
}
