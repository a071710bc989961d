//! Deleted files that a process has mapped into memory. They keep their room, though no descriptor is open.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::Holder;
use crate::host::{Host, ReadError, WatchKey};
use crate::text::redact;

const DELETED: &str = " (deleted)";
/// The most of a maps file that is read. The kernel's usual limit of 65,530 mappings fits in it.
const MAX_BYTES: usize = 16 << 20;

#[derive(Serialize, JsonSchema)]
pub struct Mapped {
    /// Its path before it was deleted.
    pub path: String,
    /// How far into the file its mappings reach. Its size on disk cannot be read.
    pub mapped_bytes: u64,
    #[serde(flatten)]
    pub holder: Holder,
}

#[derive(Debug, PartialEq)]
struct Mapping<'a> {
    device: (u32, u32),
    inode: u64,
    end_offset: u64,
    path: &'a str,
}

/// Parses a line of /proc/PID/maps. Returns `None` unless its file is deleted.
fn parse(line: &str) -> Option<Mapping<'_>> {
    let mut fields = line.strip_suffix(DELETED)?.splitn(6, ' ');
    let (range, _, offset, device) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Mapping {
        device: (hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?),
        inode: fields.next()?.parse().ok()?,
        end_offset: hex(end)?.checked_sub(hex(start)?)?.saturating_add(hex(offset)?),
        path: fields.next()?.trim_start(),
    })
}

/// Adds the deleted files that one process has mapped to `by_inode`.
pub(super) fn find(
    host: &Host,
    pid: u32,
    device: (u32, u32),
    mut holder: impl FnMut() -> Holder,
    by_inode: &mut HashMap<u64, Mapped>,
) -> Result<(), ReadError> {
    let maps = host.head(WatchKey::process_memory(pid, false), format!("proc/{pid}/maps"), MAX_BYTES)?;
    for mapping in String::from_utf8_lossy(&maps).lines().filter_map(parse).filter(|found| found.device == device) {
        // A file that still exists may have a name that ends in " (deleted)".
        if !by_inode.contains_key(&mapping.inode) && host.exists(format!("proc/{pid}/root{}{DELETED}", mapping.path)) {
            continue;
        }
        let new = || Mapped { path: redact::text(mapping.path).into_owned(), mapped_bytes: 0, holder: holder() };
        let file = by_inode.entry(mapping.inode).or_insert_with(new);
        file.mapped_bytes = file.mapped_bytes.max(mapping.end_offset);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mapping_of_a_deleted_file_is_read() {
        let line = "7f00000000-7f00003000 rw-s 00001000 103:0a 12      /srv/a b";
        let expected = Mapping { device: (259, 10), inode: 12, end_offset: 0x4000, path: "/srv/a b" };
        assert_eq!(parse(&format!("{line} (deleted)")), Some(expected));
        assert_eq!([parse(line), parse("2-1 r 0 0:0 1 /a (deleted)"), parse(" (deleted)")], [None, None, None]);
    }
}
