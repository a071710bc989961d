//! Reading another program's SQLite database, with no lock and no write.

use std::os::fd::AsRawFd;
use std::path::Path;

use rusqlite::{Connection, OpenFlags, Row};
use rustix::fs::{OFlags, Stat, fstat, readlink, stat};

use super::{Cause, Host, WatchKey};

impl Host<'_> {
    /// Runs a query on the database's own file. [`Self::has_changes_in_sqlite_log`] tells whether that
    /// lacks the latest changes.
    pub(super) fn each_sqlite_row<T>(
        &self,
        path: &Path,
        query: &str,
        convert: fn(&Row) -> rusqlite::Result<T>,
        mut each: impl FnMut(T),
    ) -> Result<(), Cause> {
        let file = self.watched(WatchKey::of(path), || self.open_fd(path, OFlags::NOCTTY))?;
        let link = format!("/proc/self/fd/{}", file.as_raw_fd());
        // SQLite resolves the link and opens the path that it holds. If the file is in another mount namespace, that
        // path names a different file here, so this checks that the two are the same.
        let identity = |file: Stat| (file.st_dev, file.st_ino);
        let is_same_file = || rustix::io::Result::Ok(identity(stat(readlink(&link, [])?)?) == identity(fstat(&file)?));
        if !self.watched(WatchKey::of(path), || is_same_file().or(Ok(false)))? {
            return Err(Cause::OtherMountNamespace);
        }
        let uri = format!("file:{link}?immutable=1");
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = self.watched_sqlite(path, || Connection::open_with_flags(&uri, flags))?;
        let mut statement = self.watched_sqlite(path, || connection.prepare(query))?;
        let mut rows = statement.query_map([], convert).map_err(|_| Cause::Malformed)?;
        while let Some(row) = self.watched_sqlite(path, || rows.next().transpose())? {
            each(row);
        }
        Ok(())
    }

    fn watched_sqlite<T>(&self, path: &Path, mut call: impl FnMut() -> rusqlite::Result<T>) -> Result<T, Cause> {
        self.watched(WatchKey::of(path), || Ok(call()))?.map_err(|_| Cause::Malformed)
    }
}
