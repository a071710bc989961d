//! Reads a service's config with the files that it includes, within limits. Only what names a certificate or a port is
//! kept of their text.

use std::cell::{Cell, RefCell};
use std::path::{Component, Path, PathBuf};

use super::{ANY_FILE, is_denied, shown_path};
use crate::answer::Gap;
use crate::host::{Cause, Host, ReadError};
use crate::text::{self, glob::Glob};

const MAX_READS: usize = 10_000;
const MAX_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 16;
const MAX_NAMES_IN_A_DIRECTORY: usize = 10_000;

pub(super) struct ConfigFiles<'h> {
    host: &'h Host<'h>,
    reads: Cell<usize>,
    bytes: Cell<u64>,
    /// The files that are being read, each included by the one before it.
    open: RefCell<Vec<PathBuf>>,
    has_failed: Cell<bool>,
}

/// Says where in a config something is written.
pub(super) fn place(path: &Path, line: usize) -> String {
    format!("{}:{line}", shown_path(path))
}

impl<'h> ConfigFiles<'h> {
    pub fn new(host: &'h Host<'h>) -> Self {
        Self { host, reads: 0.into(), bytes: 0.into(), open: RefCell::default(), has_failed: false.into() }
    }

    /// Whether something was read, and nothing that exists was left unread.
    pub fn is_whole(&self) -> bool {
        self.bytes.get() > 0 && !self.has_failed.get()
    }

    /// Calls `parse` with the file's text, unless the file is absent or includes itself.
    pub fn read(&self, path: &Path, parse: impl FnOnce(&str)) {
        let is_loop = self.open.borrow().iter().any(|open| open == path) || self.open.borrow().len() >= MAX_DEPTH;
        if is_loop || !self.may_go_on(path) {
            return;
        }
        if is_denied(self.host, path) {
            return self.has_failed.set(true);
        }
        let bytes = self.host.open_regular(path, ANY_FILE).and_then(|file| file.read_whole(MAX_BYTES));
        let Some(bytes) = self.found(path, bytes) else { return };
        self.bytes.set(self.bytes.get() + bytes.len() as u64);
        self.open.borrow_mut().push(path.to_owned());
        parse(&text::decode_utf8(&bytes));
        self.open.borrow_mut().pop();
    }

    fn may_go_on(&self, path: &Path) -> bool {
        self.reads.set(self.reads.get() + 1);
        let may_go_on =
            self.reads.get() <= MAX_READS && self.bytes.get() <= MAX_BYTES && !self.host.time_left().is_zero();
        if !may_go_on && !self.has_failed.replace(true) {
            let why = format!("a config may have {MAX_READS} files and 16 MiB, and must be read in time");
            let first = self.open.borrow().first().map_or_else(|| shown_path(path), |first| shown_path(first));
            self.host.note_of("configs", first, Gap::truncated("some certificates", why, "look at it on the host"));
        }
        may_go_on
    }

    fn found<T>(&self, path: &Path, result: Result<T, ReadError>) -> Option<T> {
        match result {
            Err(ReadError { cause: Cause::Missing | Cause::WrongType, .. }) => None,
            result => {
                self.has_failed.set(self.has_failed.get() || result.is_err());
                self.host.known_of("the certificates", "configs and directories", shown_path(path), result)
            }
        }
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.may_go_on(path) && self.host.exists(path.strip_prefix("/").unwrap_or(path))
    }

    /// The paths in a directory, without hidden ones. It gives `None` for anything but a directory.
    pub fn in_directory(&self, directory: &Path) -> Option<Vec<PathBuf>> {
        let names =
            self.may_go_on(directory).then(|| self.host.names_in(directory, ANY_FILE, MAX_NAMES_IN_A_DIRECTORY));
        let names = self.found(directory, names?)?;
        Some(names.iter().filter(|name| !name.starts_with('.')).map(|name| directory.join(name)).collect())
    }

    /// The paths that fit a pattern of the shell, in order. A path without wildcards need not exist.
    pub fn matching(&self, pattern: &Path) -> Vec<PathBuf> {
        let mut paths = vec![PathBuf::new()];
        for part in pattern.components() {
            let wildcard = if let Component::Normal(name) = part { name.to_str() } else { None };
            let Some(wildcard) = wildcard.filter(|name| name.contains(['*', '?', '['])) else {
                paths.iter_mut().for_each(|path| path.push(part));
                continue;
            };
            let entries = paths.iter().flat_map(|directory| self.in_directory(directory).unwrap_or_default());
            paths = entries.filter(|path| fits(wildcard, path)).take(MAX_READS).collect();
        }
        paths
    }

    pub fn all_matching(&self, patterns: &[&str]) -> Vec<PathBuf> {
        patterns.iter().flat_map(|pattern| self.matching(Path::new(pattern))).collect()
    }
}

/// A class such as `[a-z]` is taken for any one character.
fn fits(wildcard: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut parts = wildcard.split('[');
    let first = parts.next().unwrap_or_default().to_owned();
    let plain = parts.fold(first, |plain, part| plain + "?" + part.split_once(']').map_or(part, |(_, rest)| rest));
    // A glob ignores case, and servers do not: `old.CONF` is how some switch a file off.
    let end = plain.rsplit(['*', '?']).next().unwrap_or_default();
    name.ends_with(end) && Glob::new(&plain).is_ok_and(|glob| glob.fits(&name))
}

/// Splits a line at white space, as Apache and HAProxy do. Quotes hold a word together, and `#` starts a comment.
pub(super) fn words(line: &str) -> Vec<String> {
    let line = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
    shlex::split(line).unwrap_or_else(|| line.split_whitespace().map(str::to_owned).collect())
}
