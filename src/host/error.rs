//! Why a source could not be read.

use std::path::Path;
use std::{fmt, io};

use rustix::io::Errno;

use crate::answer::GapKind;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("not present")]
    Missing,
    #[error("permission denied")]
    Denied,
    #[error("unresponsive: the read is stuck in the kernel")]
    Stuck,
    #[error("not tried: too many reads of its kind are stuck in the kernel")]
    TooManyStuck,
    #[error("the call was cancelled")]
    Cancelled,
    #[error("not in the expected format")]
    Malformed,
    #[error("larger than the limit for one file")]
    TooLarge,
    #[error("not read: it is a link, a pipe, a device or another kind of file than is expected there")]
    WrongType,
    #[error("not read: it belongs to another user than is expected there")]
    WrongOwner,
    #[error("it is in another mount namespace, where SQLite cannot open it")]
    OtherMountNamespace,
    #[error("{}", io::Error::from(*.0))]
    Failed(Errno),
}

impl Cause {
    pub fn kind(&self) -> GapKind {
        match self {
            Self::Missing => GapKind::Absent,
            Self::Denied => GapKind::Denied,
            Self::Stuck | Self::TooManyStuck => GapKind::Stuck,
            Self::Cancelled => GapKind::Timeout,
            Self::Malformed => GapKind::Malformed,
            Self::WrongType | Self::WrongOwner => GapKind::Forbidden,
            Self::TooLarge | Self::OtherMountNamespace | Self::Failed(_) => GapKind::Failed,
        }
    }
}

impl From<Errno> for Cause {
    fn from(errno: Errno) -> Self {
        match errno {
            // ESRCH: the process exited between the open and the read.
            Errno::NOENT | Errno::NOTDIR | Errno::SRCH => Self::Missing,
            Errno::ACCESS | Errno::PERM => Self::Denied,
            _ => Self::Failed(errno),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReadError {
    /// A path on the observed host, or the name of an interface to its kernel.
    pub source: String,
    pub cause: Cause,
}

impl ReadError {
    pub(super) fn at(path: impl AsRef<Path>, cause: Cause) -> Self {
        Self { source: Path::new("/").join(path).to_string_lossy().into_owned(), cause }
    }

    pub(super) fn malformed(path: impl AsRef<Path>) -> Self {
        Self::at(path, Cause::Malformed)
    }

    pub fn is_missing(&self) -> bool {
        self.cause == Cause::Missing
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cause, self.source)
    }
}

/// Turns "not present" into `Ok(None)`, for a file that many hosts rightly lack.
pub(super) fn optional<T>(result: Result<T, ReadError>) -> Result<Option<T>, ReadError> {
    match result {
        Err(error) if error.is_missing() => Ok(None),
        result => result.map(Some),
    }
}
