//! Reads the rows of one table from a SQLite file's pages.
//!
//! SQLite itself opens a database by its path, and runs the views and computed columns that the file defines. A user
//! writes Podman's database, so it is read from the descriptor that was checked, and nothing in it is run.

use std::collections::HashSet;

use super::store::{MAX_RECORD_BYTES, Pages};
use crate::host::Cause;

const MAGIC: &[u8] = b"SQLite format 3\0";
const FILE_HEADER_BYTES: usize = 100;
const INTERIOR_PAGE: u8 = 5;
const LEAF_PAGE: u8 = 13;
const SCHEMA_PAGE: u64 = 1;
/// Podman's tables have fewer columns, and any after these are not read.
const MAX_COLUMNS: usize = 16;
const MAX_PAGES_WAITING: usize = 100_000;

/// A row's columns as they are stored: the bytes of a text or a blob, or those of an integer with the highest first.
pub(super) type Row<'r> = [&'r [u8]];

struct Database<'f> {
    file: &'f dyn Pages,
    page_bytes: usize,
    /// A page's size without the bytes that are reserved at its end.
    usable_bytes: usize,
}

/// A table that does not exist is an error.
pub(super) fn each_row(file: &dyn Pages, table: &str, each: &mut dyn FnMut(&Row)) -> Result<(), Cause> {
    let header = file.read(0, FILE_HEADER_BYTES)?;
    let page_bytes = match number_at(&header, 16, 2)? {
        1 => 65_536,
        bytes => bytes as usize,
    };
    if !header.starts_with(MAGIC) || page_bytes < 512 {
        return Err(Cause::Malformed);
    }
    let database = Database { file, page_bytes, usable_bytes: page_bytes - usize::from(header[20]) };
    let mut root_page = None;
    database.scan(SCHEMA_PAGE, &mut |row| {
        if let [b"table", name, _, root, ..] = row
            && *name == table.as_bytes()
        {
            root_page = number_at(root, 0, root.len()).ok();
        }
    })?;
    database.scan(root_page.ok_or(Cause::Malformed)?, each)
}

fn number_at(bytes: &[u8], offset: usize, length: usize) -> Result<u64, Cause> {
    let digits = bytes.get(offset..offset + length).ok_or(Cause::Malformed)?;
    Ok(digits.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

/// Takes a number of variable length off the front.
fn varint(bytes: &mut &[u8]) -> Result<u64, Cause> {
    let mut number = 0;
    for _ in 0..8 {
        let byte = bytes.split_off_first().ok_or(Cause::Malformed)?;
        number = number << 7 | u64::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Ok(number << 8 | u64::from(*bytes.split_off_first().ok_or(Cause::Malformed)?))
}

fn columns(record: &[u8]) -> Result<Vec<&[u8]>, Cause> {
    let mut rest = record;
    let header_bytes = varint(&mut rest)? as usize;
    let mut types = record.get(record.len() - rest.len()..header_bytes).ok_or(Cause::Malformed)?;
    let (mut values, mut columns) = (&record[header_bytes..], Vec::new());
    while !types.is_empty() && columns.len() < MAX_COLUMNS {
        let length = match varint(&mut types)? {
            0 | 8..=11 => 0,
            length @ 1..=4 => length,
            5 => 6,
            6 | 7 => 8,
            text_or_blob => (text_or_blob - 12) / 2,
        };
        columns.push(values.split_off(..length as usize).ok_or(Cause::Malformed)?);
    }
    Ok(columns)
}

impl Database<'_> {
    /// No page belongs to a table twice, so one that was `seen` before shows a loop.
    fn page(&self, number: u64, seen: &mut HashSet<u64>) -> Result<Vec<u8>, Cause> {
        if !(1..=u64::from(u32::MAX)).contains(&number) || !seen.insert(number) {
            return Err(Cause::Malformed);
        }
        self.file.read((number - 1) * self.page_bytes as u64, self.usable_bytes)
    }

    fn scan(&self, root_page: u64, each: &mut dyn FnMut(&Row)) -> Result<(), Cause> {
        let (mut waiting, mut seen) = (vec![root_page], HashSet::new());
        while let Some(number) = waiting.pop() {
            let page = self.page(number, &mut seen)?;
            let header = if number == SCHEMA_PAGE { FILE_HEADER_BYTES } else { 0 };
            let cells = 0..number_at(&page, header + 3, 2)? as usize;
            let cell = |header_bytes: usize, index: usize| {
                page.get(number_at(&page, header + header_bytes + 2 * index, 2)? as usize..).ok_or(Cause::Malformed)
            };
            match page[header] {
                INTERIOR_PAGE if waiting.len() < MAX_PAGES_WAITING => {
                    waiting.push(number_at(&page, header + 8, 4)?);
                    for index in cells.rev() {
                        waiting.push(number_at(cell(12, index)?, 0, 4)?);
                    }
                }
                LEAF_PAGE => {
                    // Cells that overlap could make one page yield its bytes thousands of times.
                    let mut bytes_left = page.len();
                    for index in cells {
                        each(&columns(&self.record(cell(8, index)?, &mut bytes_left, &mut seen)?)?);
                    }
                }
                _ => return Err(Cause::Malformed),
            }
        }
        Ok(())
    }

    /// Joins the part of a record that lies in its cell with the parts in its overflow pages.
    fn record(&self, mut cell: &[u8], bytes_left: &mut usize, seen: &mut HashSet<u64>) -> Result<Vec<u8>, Cause> {
        let (length, _row_id) = (varint(&mut cell)?, varint(&mut cell)?);
        if length > MAX_RECORD_BYTES {
            return Err(Cause::TooLarge);
        }
        let length = length as usize;
        let in_cell = self.bytes_in_cell(length);
        *bytes_left = bytes_left.checked_sub(in_cell).ok_or(Cause::Malformed)?;
        let mut record = cell.get(..in_cell).ok_or(Cause::Malformed)?.to_vec();
        let mut next = number_at(cell, in_cell, 4);
        while record.len() < length {
            let page = self.page(next?, seen)?;
            next = number_at(&page, 0, 4);
            record.extend(page[4..].iter().take(length - record.len()));
        }
        Ok(record)
    }

    /// This is the rule of the file format's section "B-tree Pages".
    fn bytes_in_cell(&self, length: usize) -> usize {
        let (most, least) = (self.usable_bytes - 35, (self.usable_bytes - 12) * 32 / 255 - 23);
        if length <= most {
            return length;
        }
        let filling_last_page = least + (length - least) % (self.usable_bytes - 4);
        if filling_last_page <= most { filling_last_page } else { least }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// A file that SQLite wrote, from which every third row has been deleted.
    fn written(page_bytes: usize, texts: &[String]) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let database = rusqlite::Connection::open(file.path()).unwrap();
        let tables = "CREATE TABLE other(a); CREATE TABLE t(id TEXT PRIMARY KEY, n INTEGER, json TEXT);
            CREATE VIEW v AS SELECT * FROM t";
        let settings = format!("PRAGMA page_size = {page_bytes}; PRAGMA synchronous = OFF");
        database.execute_batch(&format!("{settings}; {tables}; BEGIN")).unwrap();
        for (index, text) in texts.iter().enumerate() {
            database.execute("INSERT INTO t VALUES (?, ?, ?)", (format!("id{index}"), index as i64, text)).unwrap();
        }
        database.execute_batch("DELETE FROM t WHERE n % 3 = 2; COMMIT").unwrap();
        std::fs::read(file.path()).unwrap()
    }

    fn last_columns(file: &[u8], table: &str) -> Result<Vec<Vec<u8>>, Cause> {
        let mut found = Vec::new();
        each_row(&file, table, &mut |row| found.extend(row.last().map(|column| column.to_vec())))?;
        Ok(found)
    }

    #[test]
    fn a_view_is_not_run() {
        assert_eq!(last_columns(&written(512, &["a".into()]), "v"), Err(Cause::Malformed));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..seeded() })]

        #[test]
        fn it_reads_what_sqlite_wrote(
            page_bytes in prop::sample::select(&[512usize, 4096, 65_536][..]),
            lengths in prop::collection::vec(prop_oneof![0..40usize, 440..520usize, 4000..9000usize], 0..90),
        ) {
            let texts: Vec<String> = lengths.iter().map(|length| "abcdefg".chars().cycle().take(*length).collect()).collect();
            let kept = texts.iter().enumerate().filter(|(index, _)| index % 3 != 2).map(|(_, text)| text.clone().into_bytes());
            prop_assert_eq!(last_columns(&written(page_bytes, &texts), "t"), Ok(kept.collect()));
        }

        #[test]
        fn damage_yields_no_more_bytes_than_the_file_has(
            damage in prop::collection::vec((any::<prop::sample::Index>(), 0..24usize, any::<u8>()), 1..12),
        ) {
            let mut file = written(512, &vec!["x".repeat(700); 9]);
            let pages = file.len() / 512;
            damage.into_iter().for_each(|(page, offset, byte)| file[page.index(pages) * 512 + offset] = byte);
            prop_assert!(last_columns(&file, "t").unwrap_or_default().concat().len() <= file.len());
        }
    }
}
