//! Log files, with their rotated and compressed generations. Entries are handed over newest first, already redacted.
//!
//! ```text
//! rotation    goes through a log's generations, and follows them if they are renamed meanwhile
//! plain       goes through a file's blocks from its end; packed does so for a compressed file
//! block       makes entries of one block: framing splits it, lines decodes, traces groups, secrets redacts
//! merge       keeps the newest entries of many logs
//! ```

mod block;
mod clock;
mod cursor;
mod filter;
mod framing;
mod generation;
mod journaled;
mod known;
mod lines;
mod matcher;
mod merge;
mod names;
mod packed;
mod plain;
mod reading;
mod rotation;
mod secrets;
mod traces;
mod unpack;
mod writer_zone;

#[cfg(test)]
mod tests;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Entry, ReadStatus};
use crate::answer::Gap;
use crate::host::{Host, readable, time_zone};
use crate::text::redact;
use block::Place;
use cursor::Position;
use filter::Filter;
use reading::Reading;

pub use cursor::Cursor;
pub use filter::Search;
pub use known::{Target, find};
pub use matcher::Matcher;

const MAX_SOURCE_BYTES: usize = 256;

type OnEntry<'e> = &'e mut dyn FnMut(Entry) -> ControlFlow<()>;

/// A log, and the files that it had when its directory was listed.
pub struct Log {
    path: PathBuf,
    /// What its entries give as their `identifier`: the path, or a container's name.
    source: String,
    /// Newest first.
    files: Vec<PathBuf>,
    /// It is `None` if the directory was not listed.
    listed_at: Option<Timestamp>,
    /// The caller asked for this very log, and so is told if it is none.
    is_named: bool,
    /// Its files must be this user's. A rootless container's user could otherwise pass any log off as its own.
    owner: Option<u32>,
}

impl Log {
    /// The log at an absolute path. The file itself need not exist, if older generations do.
    pub fn at(host: &Host, path: &Path) -> Self {
        let source = source_name(&path.to_string_lossy());
        // The generations lie beside the file that a link leads to. No directory is listed for a file outside the set.
        let (path, has_generations) = match readable::open_log(host, path) {
            Ok(file) => (file.path, true),
            Err(refusal) => (path.to_owned(), refusal.is_missing()),
        };
        let listed_at = has_generations.then(Timestamp::now);
        let path = has_generations.then(|| names::log_written_as(host, &path)).flatten().unwrap_or(path);
        let files = has_generations.then(|| names::generations(host, &path)).and_then(|files| match files {
            Err(error) if error.is_missing() => None,
            files => host.known("its rotated generations", files),
        });
        Self {
            files: files.unwrap_or_else(|| vec![path.clone()]),
            path,
            source,
            listed_at,
            is_named: true,
            owner: None,
        }
    }
}

fn source_name(name: &str) -> String {
    redact::shortened(name, MAX_SOURCE_BYTES)
}

/// How far a read of one log got.
pub struct Extent {
    pub status: ReadStatus,
    /// The time of the log's first entry, if the read went back that far.
    pub begins_at: Option<Timestamp>,
}

pub struct Reader<'h> {
    host: &'h Host<'h>,
    zone: Option<TimeZone>,
}

impl<'h> Reader<'h> {
    pub fn new(host: &'h Host<'h>) -> Self {
        // Most logs state their zone, so an unknown one is noted only for those that do not.
        Self { host, zone: host.without_gaps(|| time_zone::rules(host)).map(|(_, zone)| zone) }
    }

    /// Hands over the log's entries from the cursor back, in the reverse of the order that they were written in.
    pub fn read(&self, log: &Log, search: Search, cursor: Option<Cursor>, each: OnEntry) -> Extent {
        let (deadline, from) = (Instant::now() + self.host.time_left(), cursor.map(|cursor| cursor.position));
        self.read_until(deadline, log, &Filter::new(search), from, each)
    }

    fn read_until(
        &self,
        deadline: Instant,
        log: &Log,
        filter: &Filter,
        from: Option<Position>,
        each: OnEntry,
    ) -> Extent {
        let each = &mut |entry| each(entry);
        let mut reading =
            Reading { host: self.host, log, filter, deadline, each, done_from: Place::END, reached: None };
        rotation::read(&mut reading, self.zone.as_ref(), from)
    }

    /// Notes a gap if a window was asked for, and the entry has no time to be held against it.
    pub fn note_if_undated(&self, search: &Search, entry: &Entry) {
        if let (Some(source), None, Some(_)) = (&entry.identifier, entry.time, search.since.or(search.until)) {
            let why = "they have no time in a known form, so they are given though they may be outside the window";
            self.host.note_of("logs", source, Gap::malformed("the times of some entries", why, "narrow it with match"));
        }
    }
}
