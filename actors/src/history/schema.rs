//! The store's tables and its version.

use std::collections::BTreeSet;

use rusqlite::Connection;

use super::StoreError;

const VERSION: i32 = 1;
/// A greater number than this is damage, and not the format of a later release.
const LAST_LIKELY_VERSION: i32 = 15;
pub(super) const PAGE_BYTES: usize = 8192;
/// The bytes of "FMHS", which mark the file as FleetMind's history store.
const APPLICATION_ID: i32 = 0x464D_4853;

/// The two tables of frames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tier {
    Samples,
    Summaries,
}

impl Tier {
    pub fn table(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Summaries => "summaries",
        }
    }
}

/// `frame.rs` defines the encoding of `steady` and `top`. A row of `names` is kept until the frames up to its
/// `in_samples` and `in_summaries` have been deleted.
const TABLES: &str = "
    CREATE TABLE samples (
        odometer INTEGER PRIMARY KEY, since_ms INTEGER NOT NULL, until_ms INTEGER NOT NULL,
        steady BLOB NOT NULL, top BLOB NOT NULL);
    CREATE INDEX samples_by_time ON samples (until_ms, since_ms);
    CREATE TABLE summaries (
        odometer INTEGER PRIMARY KEY, since_ms INTEGER NOT NULL, until_ms INTEGER NOT NULL,
        steady BLOB NOT NULL, top BLOB NOT NULL);
    CREATE INDEX summaries_by_time ON summaries (until_ms, since_ms);
    CREATE TABLE names (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL, details TEXT NOT NULL,
        in_samples INTEGER NOT NULL, in_summaries INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX names_by_name ON names (name);
    CREATE TABLE changes (
        id INTEGER PRIMARY KEY, odometer INTEGER NOT NULL, time_ms INTEGER NOT NULL, not_before_ms INTEGER,
        kind TEXT NOT NULL, subject TEXT NOT NULL, before TEXT, after TEXT);
    CREATE INDEX changes_by_time ON changes (time_ms);
    CREATE INDEX changes_by_kind ON changes (kind);
    CREATE TABLE dropped_changes (kind TEXT PRIMARY KEY, until_ms INTEGER NOT NULL);
    CREATE TABLE inventories (name TEXT PRIMARY KEY, items TEXT NOT NULL);
";

/// The first release had none of these. It passes over them, so a store that has them keeps its version, and survives
/// a downgrade. That is also why a change's author is not a column of `changes`.
const ADDED_TABLES: &str = "
    CREATE TABLE file_versions (
        id INTEGER PRIMARY KEY, odometer INTEGER NOT NULL, path TEXT NOT NULL, since_ms INTEGER NOT NULL,
        details TEXT NOT NULL, text BLOB);
    CREATE INDEX file_versions_by_path ON file_versions (path);
    CREATE TABLE change_authors (change_id INTEGER PRIMARY KEY, time_ms INTEGER NOT NULL, author TEXT NOT NULL);
";

/// Keeps SQLite's cache small. Call it only after [`is_present`] has accepted the format, because any other statement
/// might damage a store of a newer format.
pub(super) fn limit_memory(db: &Connection) -> Result<(), StoreError> {
    Ok(db.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")?)
}

/// Checks the store's format, and returns false for an empty database.
pub(super) fn is_present(db: &Connection) -> Result<bool, StoreError> {
    let header = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (header("application_id")?, header("user_version")?) {
        (APPLICATION_ID, VERSION) => Ok(true),
        (APPLICATION_ID, version) if (VERSION..=LAST_LIKELY_VERSION).contains(&version) => {
            Err(StoreError::Newer(version))
        }
        (APPLICATION_ID, version) => Err(StoreError::Corrupt(format!("there is no format {version}"))),
        (0, 0) if header("schema_version")? == 0 => Ok(false),
        _ if definitions(db)?.is_superset(&defined_by(&[TABLES])?) => {
            Err(StoreError::Corrupt("its header is damaged".to_owned()))
        }
        _ => Err(StoreError::Foreign),
    }
}

/// The statements that made the tables and indexes, without their white space.
fn definitions(db: &Connection) -> Result<BTreeSet<String>, StoreError> {
    let mut select = db.prepare("SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL")?;
    let rows = select.query_map([], |row| Ok(row.get::<_, String>(0)?.split_whitespace().collect::<String>()))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn defined_by(statements: &[&str]) -> Result<BTreeSet<String>, StoreError> {
    let sound = Connection::open_in_memory()?;
    sound.execute_batch(&statements.concat())?;
    definitions(&sound)
}

pub(super) fn has_added_tables(db: &Connection) -> Result<bool, StoreError> {
    Ok(db.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'change_authors'")?.exists([])?)
}

/// Gives a store of the first release the tables that it lacks. They get the root pages that they have in a new store,
/// which a repair relies on.
pub(super) fn add_tables(db: &Connection) -> Result<(), StoreError> {
    if !has_added_tables(db)? {
        db.execute_batch(ADDED_TABLES)?;
    }
    Ok(())
}

/// The size of the pages that these tables and their indexes take. It reads all those pages.
pub(super) fn bytes_of_tables(db: &Connection, tables: &[&str]) -> Result<u64, StoreError> {
    let sum = "SELECT total((SELECT pgsize FROM dbstat WHERE name = part.name AND aggregate = TRUE))
        FROM sqlite_schema AS part WHERE tbl_name = ?";
    let bytes = |table: &&str| Ok(db.query_row(sum, [table], |row| row.get::<_, f64>(0))? as u64);
    tables.iter().map(bytes).sum()
}

/// Looks for damage to the schema, the pages and the indexes. It reads the whole store.
pub(super) fn check(db: &Connection) -> Result<(), StoreError> {
    let found = definitions(db)?;
    if found != defined_by(&[TABLES])? && !found.is_superset(&defined_by(&[TABLES, ADDED_TABLES])?) {
        return Err(StoreError::Corrupt("its schema is damaged".to_owned()));
    }
    let verdict: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" { Ok(()) } else { Err(StoreError::Corrupt(verdict)) }
}

/// Creates the tables. The store keeps the default rollback journal, because with a write-ahead log a reader would need
/// the right to write.
pub(super) fn create(db: &Connection) -> Result<(), StoreError> {
    // A page of 8 KiB holds several frames. auto_vacuum returns freed pages to the filesystem.
    Ok(db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL;
         BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};
         {TABLES} {ADDED_TABLES} COMMIT;"
    ))?)
}

/// Returns the least or the greatest odometer of a tier. `aggregate` is `min` or `max`.
pub(super) fn odometer_bound(db: &Connection, tier: Tier, aggregate: &str) -> Result<Option<i64>, StoreError> {
    Ok(db.query_row(&format!("SELECT {aggregate}(odometer) FROM {}", tier.table()), [], |row| row.get(0))?)
}
