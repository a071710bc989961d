//! What a listing tells of a file's content. All of it comes through the door, so it is only of the readable set.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use fleetmind_actors::token::DigestKey;

use super::Entry;
use crate::answer::{Gap, GapKind};
use crate::host::readable::{self, Refusal};
use crate::host::{Cause, Host, ReadError};

pub const LINE_ENDS: [&str; 5] = ["lf", "crlf", "cr", "mixed", "none"];
const MAX_DIGESTED_BYTES: u64 = 16 << 20;
const BYTES_FOR_LINE_ENDS: u64 = 1 << 20;

/// Notes a refusal, unless it only says that the file is outside the set or is no text. `readable` shows that.
fn note(host: &Host, what: &str, entry: &Entry, refusal: &Refusal) {
    if !is_verdict(refusal) {
        host.note_of("files", entry.path.display(), Gap { what: what.to_owned(), ..refusal.gap() });
    }
}

fn is_verdict(refusal: &Refusal) -> bool {
    matches!(refusal.kind(), GapKind::Forbidden | GapKind::Malformed | GapKind::Absent)
}

pub(super) fn has_time(host: &Host, what: &str, entry: &Entry) -> Option<()> {
    let time = if host.time_left().is_zero() { Err(ReadError::at(&entry.path, Cause::Cancelled)) } else { Ok(()) };
    host.known_of(what, "files", entry.path.display(), time)
}

/// Whether `read_file` or `read_log` would give it.
pub fn is_readable(host: &Host, entry: &Entry) -> Option<bool> {
    if !entry.inode.is_file() && !entry.inode.is_link() {
        return None;
    }
    has_time(host, "readable", entry)?;
    match readable::open(host, &entry.path) {
        Ok(_) => Some(true),
        Err(refusal) => {
            note(host, "readable", entry, &refusal);
            is_verdict(&refusal).then_some(false)
        }
    }
}

/// The resolved path of a file of the set, and at most its first `max_bytes`.
fn head(host: &Host, what: &str, entry: &Entry, max_bytes: u64) -> Option<(PathBuf, Vec<u8>)> {
    if !entry.inode.is_file() && !entry.inode.is_link() {
        return None;
    }
    has_time(host, what, entry)?;
    let file = readable::open(host, &entry.path).inspect_err(|refusal| note(host, what, entry, refusal)).ok()?;
    let read = file.size().and_then(|size| {
        let mut bytes = vec![0; size.min(max_bytes) as usize];
        let length = file.read_at(0, &mut bytes)?;
        bytes.truncate(length);
        Ok(bytes)
    });
    host.known_of(what, "files", entry.path.display(), read).map(|bytes| (file.path, bytes))
}

pub fn line_ends(host: &Host, entry: &Entry) -> Option<&'static str> {
    let (_, bytes) = head(host, "line_ends", entry, BYTES_FOR_LINE_ENDS)?;
    // The cut may fall between the two bytes of a line end.
    let is_cut = bytes.len() as u64 == BYTES_FOR_LINE_ENDS;
    Some(line_ends_of(bytes.strip_suffix(b"\r").filter(|_| is_cut).unwrap_or(&bytes)))
}

pub fn line_ends_of(bytes: &[u8]) -> &'static str {
    let both = memchr::memmem::find_iter(bytes, b"\r\n").count();
    let has_lone = |byte| memchr::memchr_iter(byte, bytes).count() > both;
    match (has_lone(b'\n'), both > 0, has_lone(b'\r')) {
        (true, false, false) => "lf",
        (false, true, false) => "crlf",
        (false, false, true) => "cr",
        (false, false, false) => "none",
        _ => "mixed",
    }
}

pub fn digest(host: &Host, entry: &Entry, key: &DigestKey) -> Option<String> {
    let is_too_large = |size: u64| size > MAX_DIGESTED_BYTES;
    // Of a file that is known to be too large, only the door's verdict is needed.
    let max_bytes = if is_too_large(entry.inode.size_bytes) { 0 } else { MAX_DIGESTED_BYTES + 1 };
    let (path, bytes) = head(host, "digest", entry, max_bytes)?;
    if max_bytes == 0 || is_too_large(bytes.len() as u64) {
        host.note_error_of("digest", "files", entry.path.display(), &ReadError::at(path, Cause::TooLarge));
        return None;
    }
    Some(key.digest(path.as_os_str().as_bytes(), &bytes))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn line_ends_are_named_by_the_kinds_that_a_text_has(kinds in prop::collection::vec(0..3usize, 0..4)) {
            let text: String = kinds.iter().flat_map(|kind| ["line", ["\n", "\r\n", "\r"][*kind]]).collect();
            let expected = match kinds.first() {
                None => "none",
                Some(first) if kinds.iter().all(|kind| kind == first) => LINE_ENDS[*first],
                Some(_) => "mixed",
            };
            prop_assert_eq!(line_ends_of(text.as_bytes()), expected);
        }
    }
}
