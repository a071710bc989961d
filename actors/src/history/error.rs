//! Why the store cannot be written or read.

use std::io::ErrorKind;

use rusqlite::ErrorCode;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("the store is corrupt: {0}")]
    Corrupt(String),
    /// A reader passes over such a row, and counts it.
    #[error("the store is corrupt: a row cannot be decoded")]
    DamagedRow,
    #[error("the store's directory is gone")]
    NoDirectory,
    #[error("the store has format {0}, from a newer version, and is left untouched")]
    Newer(i32),
    #[error("the store is another program's database, and is left untouched")]
    Foreign,
    #[error("another process holds the store locked")]
    Locked,
    #[error("the disk that holds the store is nearly full")]
    DiskFull,
    #[error("the last write to the store was cut short, and only a recorder can roll it back")]
    Interrupted,
    #[error("unresponsive: a read of the store is stuck in the kernel, or the call has ended")]
    Stuck,
    #[error("the store cannot be used: {0}")]
    Other(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let failure = match &error {
            rusqlite::Error::SqliteFailure(failure, _) => failure,
            rusqlite::Error::SqlInputError { msg, .. } => return Self::Corrupt(msg.clone()),
            // SQLite itself found nothing wrong, but a column holds a value that FleetMind never writes there.
            _ => return Self::DamagedRow,
        };
        match failure.code {
            ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => Self::Corrupt(error.to_string()),
            // The statements are fixed and fit a sound store, so these come from a damaged schema or index.
            ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig => {
                Self::Corrupt(error.to_string())
            }
            _ if failure.extended_code.get() == rusqlite::ffi::SQLITE_ERROR => Self::Corrupt(error.to_string()),
            ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked => Self::Locked,
            ErrorCode::DiskFull => Self::DiskFull,
            _ if failure.extended_code.get() == rusqlite::ffi::SQLITE_READONLY_ROLLBACK => Self::Interrupted,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<postcard::Error> for StoreError {
    fn from(_: postcard::Error) -> Self {
        Self::DamagedRow
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Other(error.to_string()),
        }
    }
}
