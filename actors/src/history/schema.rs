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
        _ if has_own_tables(db)? => Err(StoreError::Corrupt("its header is damaged".to_owned())),
        _ => Err(StoreError::Foreign),
    }
}

/// The statements that made the tables and indexes, without their white space.
fn definitions(db: &Connection) -> Result<BTreeSet<String>, StoreError> {
    let mut select = db.prepare("SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL")?;
    let rows = select.query_map([], |row| Ok(row.get::<_, String>(0)?.split_whitespace().collect::<String>()))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn has_own_tables(db: &Connection) -> Result<bool, StoreError> {
    let sound = Connection::open_in_memory()?;
    sound.execute_batch(TABLES)?;
    Ok(definitions(db)?.is_superset(&definitions(&sound)?))
}

/// Looks for damage to the schema, the pages and the indexes. It reads the whole store.
pub(super) fn check(db: &Connection) -> Result<(), StoreError> {
    if !has_own_tables(db)? {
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
         BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; {TABLES} COMMIT;"
    ))?)
}

/// Returns the least or the greatest odometer of a tier. `aggregate` is `min` or `max`.
pub(super) fn odometer_bound(db: &Connection, tier: Tier, aggregate: &str) -> Result<Option<i64>, StoreError> {
    Ok(db.query_row(&format!("SELECT {aggregate}(odometer) FROM {}", tier.table()), [], |row| row.get(0))?)
}
