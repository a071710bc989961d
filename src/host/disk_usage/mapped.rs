//! Deleted files that a process has mapped into memory. They keep their room, though no descriptor is open.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::Holder;
use crate::host::process::maps::{self, Mapping};
use crate::host::{Host, ReadError};
use crate::text::redact;

#[derive(Serialize, JsonSchema)]
pub struct Mapped {
    /// Its path before it was deleted.
    pub path: String,
    /// How far into the file its mappings reach. Its size on disk cannot be read.
    pub mapped_bytes: u64,
    #[serde(flatten)]
    pub holder: Holder,
}

/// Adds the deleted files that one process has mapped to `by_inode`.
pub(super) fn find(
    host: &Host,
    pid: u32,
    device: (u32, u32),
    mut holder: impl FnMut() -> Holder,
    by_inode: &mut HashMap<u64, Mapped>,
) -> Result<(), ReadError> {
    let maps = maps::read(host, pid, false)?;
    for mapping in maps.lines().filter_map(Mapping::parse).filter(|found| found.seems_deleted && found.device == device)
    {
        if !by_inode.contains_key(&mapping.inode) && !mapping.is_deleted(host, pid) {
            continue;
        }
        let new = || Mapped { path: redact::text(mapping.path).into_owned(), mapped_bytes: 0, holder: holder() };
        let file = by_inode.entry(mapping.inode).or_insert_with(new);
        let end_offset = (mapping.addresses.end - mapping.addresses.start).saturating_add(mapping.offset);
        file.mapped_bytes = file.mapped_bytes.max(end_offset);
    }
    Ok(())
}
