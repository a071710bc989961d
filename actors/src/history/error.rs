//! Why the store cannot be written or read.

use rusqlite::ErrorCode;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("the store is corrupt: {0}")]
    Corrupt(String),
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
        let Some(failure) = error.sqlite_error() else {
            // SQLite itself found nothing wrong, but a column holds a value that FleetMind never writes there.
            return Self::Corrupt(error.to_string());
        };
        match failure.code {
            ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => Self::Corrupt(error.to_string()),
            ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked => Self::Locked,
            ErrorCode::DiskFull => Self::DiskFull,
            _ if failure.extended_code.get() == rusqlite::ffi::SQLITE_READONLY_ROLLBACK => Self::Interrupted,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> Self {
        Self::Corrupt(format!("a row cannot be decoded ({error})"))
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}
