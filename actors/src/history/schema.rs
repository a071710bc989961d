//! The store's tables and its version.

use rusqlite::Connection;

use super::StoreError;

const VERSION: i32 = 1;
/// "FMHS".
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

/// `steady` and `top` are encoded as `frame.rs` has it. A name is kept until the odometers in its row are pruned.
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

/// For a connection whose format [`is_present`] has passed: a newer one might not survive any other statement.
pub(super) fn keep_small(db: &Connection) -> Result<(), StoreError> {
    Ok(db.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")?)
}

/// False for an empty database.
pub(super) fn is_present(db: &Connection) -> Result<bool, StoreError> {
    let header = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (header("application_id")?, header("user_version")?) {
        (APPLICATION_ID, VERSION) => Ok(true),
        (APPLICATION_ID, version) if version > VERSION => Err(StoreError::Newer(version)),
        (APPLICATION_ID, version) => Err(StoreError::Corrupt(format!("there is no format {version}"))),
        (0, 0) if header("schema_version")? == 0 => Ok(false),
        _ => Err(StoreError::Foreign),
    }
}

/// The journal stays the default rollback one. With a write-ahead log, a reader would need the right to write.
pub(super) fn create(db: &Connection) -> Result<(), StoreError> {
    // Pages of 8 KiB hold several frames each. auto_vacuum gives pruned ones back to the disk.
    Ok(db.execute_batch(&format!(
        "PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL;
         BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; {TABLES} COMMIT;"
    ))?)
}

/// The least or the greatest odometer of a tier.
pub(super) fn edge(db: &Connection, tier: Tier, aggregate: &str) -> Result<Option<i64>, StoreError> {
    Ok(db.query_row(&format!("SELECT {aggregate}(odometer) FROM {}", tier.table()), [], |row| row.get(0))?)
}
