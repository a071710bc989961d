//! Tells whether files have changed, without reading them.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Each file with its device, inode and time of change, or with why those are unknown.
#[derive(Clone, PartialEq)]
pub struct Stamps(Vec<(PathBuf, Stamp)>);

type Stamp = Result<(u64, u64, [i64; 2]), ErrorKind>;

impl Stamps {
    pub fn of(files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let stamp = |file: PathBuf| {
            let found = file.metadata().map(|found| (found.dev(), found.ino(), [found.ctime(), found.ctime_nsec()]));
            (file, found.map_err(|error| error.kind()))
        };
        Self(files.into_iter().map(Into::into).map(stamp).collect())
    }
}
