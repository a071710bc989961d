//! The past versions of files: storing them, keeping them within their share of the store, and reading them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};

use rusqlite::{Connection, params};

use super::{Reader, StoreError, schema};

/// About what a row and its index entry take, beside their texts.
const ROW_BYTES: u64 = 48;

/// What a file was like from one moment until its next version.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileVersion {
    pub path: String,
    pub since: i64,
    /// The store does not interpret this.
    pub details: String,
    /// This is `None` for a time in which the file was gone, or its text was not kept.
    pub text: Option<String>,
}

impl FileVersion {
    pub fn bytes(&self) -> usize {
        self.path.len() + self.details.len() + self.text.as_ref().map_or(0, String::len)
    }
}

/// A version without its text, which [`Reader::version_text`] reads.
#[derive(Clone, Debug)]
pub struct VersionHead {
    pub since: i64,
    pub details: String,
    place: Place,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Row(i64),
    Backlog(usize),
}

pub(super) fn insert(db: &Connection, version: &FileVersion, odometer: i64) -> Result<(), StoreError> {
    // The text is a blob, since SQLite knows a blob's length without reading it.
    let FileVersion { path, since, details, text } = version;
    let mut insert = db.prepare_cached("INSERT INTO file_versions VALUES (NULL, ?, ?, ?, ?, ?)")?;
    Ok(insert.execute(params![odometer, path, since, details, text.as_ref().map(String::as_bytes)]).map(drop)?)
}

/// Deletes the versions that had been replaced by `odometer`. A file's newest text stays, however old it is.
pub(super) fn drop_older(db: &Connection, odometer: i64) -> Result<(), StoreError> {
    let delete = "DELETE FROM file_versions AS old WHERE odometer <= ?1 AND (text IS NULL OR EXISTS (
        SELECT 1 FROM file_versions WHERE path = old.path AND id > old.id AND odometer <= ?1))";
    Ok(db.execute(delete, [odometer]).map(drop)?)
}

/// Deletes versions until they fit in `share_bytes`. The file that takes the most room loses its oldest version first,
/// so one that is edited all the time pushes out only its own past.
pub(super) fn fit_share(db: &Connection, share_bytes: u64) -> Result<(), StoreError> {
    loop {
        let used = schema::bytes_of_tables(db, &["file_versions"])?;
        if used <= share_bytes {
            return Ok(());
        }
        let mut by_path: BTreeMap<String, VecDeque<(i64, u64)>> = BTreeMap::new();
        let sizes = "SELECT id, path, length(details) + ifnull(length(text), 0) FROM file_versions ORDER BY id";
        for row in db.prepare(sizes)?.query_map([], |row| <(i64, String, u32)>::try_from(row))? {
            let (id, path, bytes) = row?;
            let bytes = u64::from(bytes) + 2 * path.len() as u64 + ROW_BYTES;
            by_path.entry(path).or_default().push_back((id, bytes));
        }
        if by_path.is_empty() {
            return Ok(());
        }
        // A little more than the excess goes, so that the next few writes need not do this again.
        for id in evictions(by_path.into_values().collect(), used - share_bytes + share_bytes / 32) {
            db.prepare_cached("DELETE FROM file_versions WHERE id = ?")?.execute([id])?;
        }
    }
}

/// Chooses the rows whose deletion frees `bytes`. Each file has the id and size of its versions, oldest first.
fn evictions(mut files: Vec<VecDeque<(i64, u64)>>, mut bytes: u64) -> Vec<i64> {
    let total = |versions: &VecDeque<(i64, u64)>| versions.iter().map(|(_, size)| size).sum::<u64>();
    let mut largest: BinaryHeap<_> = files.iter().map(total).zip((0..files.len()).map(Reverse)).collect();
    let mut ids = Vec::new();
    while bytes > 0
        && let Some((total, Reverse(file))) = largest.pop()
    {
        let Some((id, size)) = files[file].pop_front() else { continue };
        ids.push(id);
        bytes = bytes.saturating_sub(size);
        largest.push((total - size, Reverse(file)));
    }
    ids
}

impl Reader<'_> {
    /// Returns a file's versions, in the order of recording.
    pub fn versions(&self, path: &str) -> Result<Vec<VersionHead>, StoreError> {
        let mut heads: Vec<VersionHead> = Vec::new();
        if self.has_added_tables {
            self.each_row(
                "SELECT id, since_ms, details FROM file_versions WHERE path = ? ORDER BY id",
                [path],
                |row| {
                    heads.push(VersionHead {
                        since: row.get(1)?,
                        details: row.get(2)?,
                        place: Place::Row(row.get(0)?),
                    });
                    Ok(())
                },
            )?;
        }
        let of_path = self.unwritten.versions.iter().enumerate().filter(|(_, version)| version.path == path);
        let unwritten = of_path.map(|(index, version)| VersionHead {
            since: version.since,
            details: version.details.clone(),
            place: Place::Backlog(index),
        });
        let unwritten: Vec<VersionHead> = unwritten.collect();
        // The batch that was written last may still be in the backlog.
        let is_last_stored = |head: &VersionHead| {
            heads.last().is_some_and(|last| (last.since, &last.details) == (head.since, &head.details))
        };
        let written = unwritten.iter().position(is_last_stored).map_or(0, |index| index + 1);
        heads.extend(unwritten.into_iter().skip(written));
        Ok(heads)
    }

    /// `head` must come from this reader.
    pub fn version_text(&self, head: &VersionHead) -> Result<Option<String>, StoreError> {
        let id = match head.place {
            Place::Backlog(index) => {
                return Ok(self.unwritten.versions.get(index).and_then(|found| found.text.clone()));
            }
            Place::Row(id) => id,
        };
        let mut text = None;
        self.each_row("SELECT text FROM file_versions WHERE id = ?", [id], |row| {
            let bytes: Option<Vec<u8>> = row.get(0)?;
            text = bytes.map(String::from_utf8).transpose().map_err(|_| StoreError::DamagedRow)?;
            Ok(())
        })?;
        Ok(text)
    }

    /// Returns the paths that have any version.
    pub fn versioned_paths(&self) -> Result<BTreeSet<String>, StoreError> {
        let mut paths: BTreeSet<String> = self.unwritten.versions.iter().map(|version| version.path.clone()).collect();
        if self.has_added_tables {
            self.each_row("SELECT DISTINCT path FROM file_versions", (), |row| {
                paths.insert(row.get(0)?);
                Ok(())
            })?;
        }
        Ok(paths)
    }
}
