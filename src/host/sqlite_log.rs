//! SQLite's write-ahead log. The file may stay after its changes have been copied into the database, so that it has
//! bytes does not show that the database lacks any.

use std::collections::BTreeMap;
use std::path::Path;

use super::files::Records;
use super::{Host, ReadError};

const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;
/// A longer log is not compared with the database, and is taken to hold changes.
const MAX_FRAMES: u64 = 500_000;

impl Host<'_> {
    /// Whether the database's log holds committed changes that its own file lacks, or may do so.
    pub(super) fn has_changes_in_sqlite_log(&self, path: &Path) -> bool {
        match self.open_records(format!("{}-wal", path.display())) {
            Ok(log) => self.open_records(path).and_then(|database| differs(&log, &database)).unwrap_or(true),
            Err(error) => !error.is_missing(),
        }
    }
}

fn word_at(bytes: &[u8], offset: usize) -> u32 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_be_bytes(*word))
}

fn differs(log: &Records, database: &Records) -> Result<bool, ReadError> {
    let header = log.read_at(0, HEADER_BYTES)?;
    let page_bytes = word_at(&header, 8) as usize;
    // SQLite too takes a log with no valid header for an empty one.
    if header.len() < HEADER_BYTES || !(512..=65_536).contains(&page_bytes) {
        return Ok(false);
    }
    let frame_bytes = (FRAME_HEADER_BYTES + page_bytes) as u64;
    let frames = log.size_bytes.saturating_sub(HEADER_BYTES as u64) / frame_bytes;
    // These map a page's number to the offset of its latest copy in the log.
    let (mut committed, mut uncommitted) = (BTreeMap::new(), Vec::new());
    let mut database_pages = 0;
    for index in 0..frames {
        if index == MAX_FRAMES {
            return Ok(true);
        }
        let offset = HEADER_BYTES as u64 + index * frame_bytes;
        let frame = log.read_at(offset, FRAME_HEADER_BYTES)?;
        // A frame with other salts than the header's is left over from an earlier use of the file.
        if frame.get(8..16) != header.get(16..24) {
            break;
        }
        uncommitted.push((word_at(&frame, 0), offset + FRAME_HEADER_BYTES as u64));
        // The last frame of a transaction has the database's new size, and the others have 0.
        if let pages @ 1.. = word_at(&frame, 4) {
            database_pages = pages;
            committed.extend(uncommitted.drain(..));
        }
    }
    for (page, offset) in committed.into_iter().filter(|(page, _)| (1..=database_pages).contains(page)) {
        if log.read_at(offset, page_bytes)? != database.read_at(u64::from(page - 1) * page_bytes as u64, page_bytes)? {
            return Ok(true);
        }
    }
    Ok(false)
}
