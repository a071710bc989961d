//! Copies what can still be read of a damaged store into a new one.

use std::cmp::Ordering;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OpenFlags, Row, params, params_from_iter};

use super::schema::{self, PAGE_BYTES};
use super::store::create_private;
use super::{StoreError, frame, retention};

/// Each table, with the type of each column: an integer, a text or a blob, in upper case if it may be null.
const TABLES: [(&str, &str); 8] = [
    ("samples", "iiibb"),
    ("summaries", "iiibb"),
    ("names", "ittii"),
    ("changes", "iiiIttTT"),
    ("dropped_changes", "ti"),
    ("inventories", "tt"),
    ("file_versions", "iititB"),
    ("change_authors", "iit"),
];
/// Where SQLite's header has the versions for writing and reading the file, which are 1 or 2.
const FORMAT_VERSIONS: std::ops::Range<usize> = 18..20;
/// Where it has the number of pages.
const PAGE_COUNT: u64 = 28;

/// Closing the file drops this process's locks on it, so this is only for a store that could not be written.
pub(super) fn has_odd_header(store: &Path) -> bool {
    let mut header = [0; FORMAT_VERSIONS.end];
    let is_read = File::open(store).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    is_read && header[FORMAT_VERSIONS] != [1, 1]
}

/// Makes the store `repaired`, and returns the number of rows in it. `damaged` is only read, and `scratch` gets a copy.
pub(super) fn copy_rows(damaged: &Path, repaired: &Path, scratch: &Path) -> Result<usize, StoreError> {
    create_private(repaired)?;
    schema::create(&Connection::open(repaired)?)?;
    copy_with_first_page(damaged, &fs::read(repaired)?, scratch)?;

    let source = Connection::open_with_flags(scratch, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut target = Connection::open(repaired)?;
    [&source, &target].into_iter().try_for_each(schema::limit_memory)?;
    let transaction = target.transaction()?;
    let (mut rows_kept, mut last_name) = (0, 0);
    for (table, types) in TABLES {
        let marks = vec!["?"; types.len()].join(", ");
        let mut insert = transaction.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({marks})"))?;
        let decode = |row: &Row| Some((values(row, types)?, last_name_in(table, row).ok()?));
        each_readable_row(&source, table, &decode, &mut |(values, name)| {
            rows_kept += insert.execute(params_from_iter(values))?;
            last_name = last_name.max(name);
            Ok(())
        })?;
    }
    // If the newest names were lost, their ids must not go to new ones, or old values would appear under those.
    let odometer = retention::resume(&transaction)?;
    let reserve =
        "INSERT INTO names SELECT ?1 + 1, '', 'lost', ?2, ?2 WHERE ?1 > (SELECT ifnull(max(id), 0) FROM names)";
    transaction.execute(reserve, params![last_name, odometer])?;
    transaction.commit()?;
    Ok(rows_kept)
}

/// The first page holds the header and the whole schema. It is the same in every store, but for the number of pages,
/// so that of an empty store replaces whatever was damaged there.
fn copy_with_first_page(damaged: &Path, empty_store: &[u8], copy: &Path) -> io::Result<()> {
    let mut copy = create_private(copy)?;
    let length = io::copy(&mut File::open(damaged)?, &mut copy)?;
    // A file that was cut short is filled up, since SQLite refuses a schema that names pages beyond the end.
    let pages = length.max(empty_store.len() as u64).div_ceil(PAGE_BYTES as u64);
    copy.set_len(pages * PAGE_BYTES as u64)?;
    copy.write_all_at(empty_store.get(..PAGE_BYTES).ok_or(io::ErrorKind::UnexpectedEof)?, 0)?;
    copy.write_all_at(&(pages as u32).to_be_bytes(), PAGE_COUNT)
}

/// The row's columns, if each has its type. The row's id follows them.
fn values(row: &Row, types: &str) -> Option<Vec<Value>> {
    let value = |(column, wanted): (usize, char)| match (row.get_ref(column).ok()?, wanted) {
        (ValueRef::Null, 'I' | 'T' | 'B') => Some(Value::Null),
        (ValueRef::Integer(number), 'i' | 'I') => Some(Value::Integer(number)),
        (ValueRef::Text(text), 't' | 'T') => String::from_utf8(text.to_vec()).ok().map(Value::Text),
        (ValueRef::Blob(bytes), 'b' | 'B') => Some(Value::Blob(bytes.to_vec())),
        _ => None,
    };
    types.chars().enumerate().map(value).collect()
}

/// The greatest id of a name that the row uses. It fails for a frame that cannot be decoded.
fn last_name_in(table: &str, row: &Row) -> Result<u32, StoreError> {
    let mut keys = Vec::new();
    for column in [3, 4] {
        match table {
            "samples" => keys.extend(frame::readings(row, column)?.into_iter().map(|(key, _)| key)),
            "summaries" => keys.extend(frame::summaries(row, column)?.into_iter().map(|summary| summary.key)),
            _ => return Ok(0),
        }
    }
    frame::span(row, 1)?;
    // A damaged id may be so great that none would be left after it.
    Ok(keys.into_iter().flat_map(<[u32; 2]>::from).filter(|id| *id < u32::MAX / 2).max().unwrap_or(0))
}

/// A scan ends at the first damaged page. So this goes on from ever farther beyond that, and once it has found a sound
/// row, scans back from there to the other side of the damage.
fn each_readable_row<T>(
    db: &Connection,
    table: &str,
    decode: &dyn Fn(&Row) -> Option<T>,
    keep: &mut dyn FnMut(T) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut scan = |ids, direction| scan(db, table, ids, direction, decode, keep);
    let (mut done, mut step) = (-1i64, 1i64);
    while let Some(start) = done.checked_add(step).filter(|_| step < i64::MAX) {
        let (last, has_ended) = scan([start, i64::MAX], Direction::Up)?;
        if last.is_none() && !has_ended {
            step = step.saturating_mul(2);
            continue;
        }
        if step > 1 {
            scan([done + 1, start - 1], Direction::Down)?;
        }
        match last {
            Some(last) if !has_ended => (done, step) = (last.max(start), 1),
            _ => break,
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Direction {
    Up,
    Down,
}

/// Keeps the sound rows with ids in this range. Returns the last id, and whether the scan came to its end.
fn scan<T>(
    db: &Connection,
    table: &str,
    ids: [i64; 2],
    direction: Direction,
    decode: &dyn Fn(&Row) -> Option<T>,
    keep: &mut dyn FnMut(T) -> Result<(), StoreError>,
) -> Result<(Option<i64>, bool), StoreError> {
    // Only the start is given to SQLite, which would stop at a damaged id that seems to lie beyond the end.
    let (start, side, order, onward) = match direction {
        Direction::Up => (ids[0], ">=", "ASC", Ordering::Greater),
        Direction::Down => (ids[1], "<=", "DESC", Ordering::Less),
    };
    let sql = format!("SELECT *, rowid FROM {table} NOT INDEXED WHERE rowid {side} ? ORDER BY rowid {order}");
    let mut select = db.prepare_cached(&sql)?;
    let id_column = select.column_count() - 1;
    let mut rows = select.query([start])?;
    // A row is held back until the next one shows that its id is in order. One that is not has a damaged id.
    let (mut last, mut held): (Option<i64>, Option<(i64, Option<T>)>) = (None, None);
    let has_ended = loop {
        let row = match rows.next() {
            Ok(Some(row)) => row,
            ending => break ending.is_ok(),
        };
        let id: i64 = row.get(id_column)?;
        if last.is_some_and(|last| id.cmp(&last) != onward) {
            continue;
        }
        if let Some((earlier, decoded)) =
            held.replace((id, decode(row))).filter(|(earlier, _)| id.cmp(earlier) == onward)
        {
            if matches!(direction, Direction::Down) && earlier < ids[0] {
                return Ok((last, true));
            }
            last = Some(earlier);
            decoded.map(&mut *keep).transpose()?;
        }
    };
    if let Some((id, decoded)) = held.filter(|(id, _)| (ids[0]..=ids[1]).contains(id)) {
        last = Some(id);
        decoded.map(keep).transpose()?;
    }
    Ok((last, has_ended))
}
