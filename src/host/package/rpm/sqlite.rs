//! The SQLite format, from rpm 4.16 on.

use std::os::fd::AsRawFd;

use rusqlite::{Connection, OpenFlags};
use rustix::fs::{Stat, fstat, readlink, stat};

use super::Database;
use crate::answer::Gap;
use crate::host::{Cause, WatchKey};

pub(super) fn each_header(database: &Database, each: &mut dyn FnMut(&[u8])) -> Result<(), Cause> {
    let link = format!("/proc/self/fd/{}", database.file.as_raw_fd());
    // SQLite opens the name that the link holds. For a file in another mount namespace, that is some other file's.
    let identity = |file: Stat| (file.st_dev, file.st_ino);
    let is_same_file =
        || rustix::io::Result::Ok(identity(stat(readlink(&link, [])?)?) == identity(fstat(&database.file)?));
    if !database.host.watched(WatchKey::of(database.path), || is_same_file().or(Ok(false)))? {
        return Err(Cause::OtherMountNamespace);
    }
    // An immutable file is read with no lock and no write. Its log is not read, but rpm empties that when it is done.
    let uri = format!("file:{link}?immutable=1");
    let log = database.host.head(WatchKey::of(database.path), database.path.with_extension("sqlite-wal"), 1);
    if log.is_ok_and(|log| !log.is_empty()) {
        database.host.note(Gap::failed(
            "rpm's latest changes",
            "rpm is running, or was interrupted",
            "call again when it has finished",
        ));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = watched(database, || Connection::open_with_flags(&uri, flags))?;
    let mut statement = watched(database, || connection.prepare("SELECT blob FROM Packages"))?;
    let mut headers = statement.query_map([], |row| row.get::<_, Vec<u8>>(0)).map_err(|_| Cause::Malformed)?;
    while let Some(header) = watched(database, || headers.next().transpose())? {
        each(&header);
    }
    Ok(())
}

fn watched<T>(database: &Database, mut call: impl FnMut() -> rusqlite::Result<T>) -> Result<T, Cause> {
    database.host.watched(WatchKey::of(database.path), || Ok(call()))?.map_err(|_| Cause::Malformed)
}
