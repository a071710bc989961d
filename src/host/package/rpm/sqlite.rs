//! The SQLite format, from rpm 4.16 on.

use super::Database;
use crate::answer::Gap;
use crate::host::Cause;

pub(super) fn each_header(Database { host, path, .. }: &Database, each: &mut dyn FnMut(&[u8])) -> Result<(), Cause> {
    if host.has_changes_in_sqlite_log(path) {
        host.note(Gap::failed(
            "rpm's latest changes",
            "rpm is running, or was interrupted",
            "call again when it has finished",
        ));
    }
    host.each_sqlite_row(path, "SELECT blob FROM Packages", |row| row.get::<_, Vec<u8>>(0), |header| each(&header))
}
