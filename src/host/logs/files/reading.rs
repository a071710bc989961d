//! A read of one log that is under way: where its entries go, and how it says what it leaves out.

use std::path::Path;
use std::time::Instant;

use jiff::Timestamp;

use super::block::{Finding, Place, Probe};
use super::cursor::Position;
use super::filter::Filter;
use super::generation::Generation;
use super::lines::MAX_LINE_BYTES;
use super::unpack::{self, End};
use super::{Log, OnEntry};
use crate::answer::Gap;
use crate::host::logs::Entry;
use crate::host::{Host, ReadError};
use crate::text::readable;

const ON_THE_HOST: &str = "read it on the host";

/// Why the read of a generation ended before its start.
pub enum Stop {
    /// The caller wants no more.
    Enough,
    WindowStart,
    OutOfTime,
    Truncated,
    Failed(ReadError),
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Self {
        Self::Failed(error)
    }
}

pub struct Reading<'r> {
    pub host: &'r Host<'r>,
    pub log: &'r Log,
    pub filter: &'r Filter<'r>,
    pub deadline: Instant,
    pub each: OnEntry<'r>,
    /// Everything of the current generation from here on has been handed over.
    pub done_from: Place,
    /// The time of the last entry that was handed over in order.
    pub reached: Option<Timestamp>,
}

impl Reading<'_> {
    pub fn check_time(&self) -> Result<(), Stop> {
        if Instant::now() < self.deadline && !self.host.is_cancelled() { Ok(()) } else { Err(Stop::OutOfTime) }
    }

    /// Whether a block ends before the window. It takes the times at both of its ends, so that a few lines from a
    /// wrong clock hide nothing.
    pub fn is_before_window(&self, ends: [Option<Probe>; 2]) -> bool {
        ends.iter().all(|probe| probe.is_some_and(|probe| self.filter.is_well_before(probe.latest)))
    }

    pub fn is_after_window(&self, ends: [Option<Probe>; 2]) -> bool {
        ends.iter().all(|probe| probe.is_some_and(|probe| self.filter.is_well_after(probe.earliest)))
    }

    pub fn deliver(&mut self, generation: &Generation, finding: Finding) -> Result<(), Stop> {
        let gap = match finding {
            Finding::Entry(place, entry) => {
                let position = Position { generation: generation.fingerprint, place };
                let cursor = if self.filter.search.is_census { String::new() } else { position.to_string() };
                let identifier = entry.message.is_some().then(|| self.log.source.clone());
                self.reached = entry.time.or(self.reached);
                return (self.each)(Entry { cursor, identifier, ..entry }).continue_value().ok_or(Stop::Enough);
            }
            Finding::LongLine => {
                let why = format!("only the first {} of a line are searched", readable::bytes(MAX_LINE_BYTES as f64));
                Gap::truncated("the ends of long lines", why, ON_THE_HOST)
            }
            Finding::NotText => not_text("a part"),
        };
        self.note(&generation.file.path, gap);
        Ok(())
    }

    pub fn note(&self, file: &Path, gap: Gap) {
        self.host.note_of("files", file.display(), gap);
    }

    /// Says why a compressed file gave no more text. The read goes on with older files, unless time is up.
    pub fn note_end(&self, file: &Path, end: End) -> Result<(), Stop> {
        let size = |bytes: u64| readable::bytes(bytes as f64);
        let gap = match end {
            End::Whole => return Ok(()),
            End::OutOfTime => return Err(Stop::OutOfTime),
            End::Failed(error) => {
                self.host.note_error_of("entries", "files", file.display(), &error);
                return Ok(());
            }
            End::Swollen => {
                let (free, ratio, most) = (size(unpack::FREE_BYTES), unpack::MAX_RATIO, size(unpack::MAX_BYTES));
                let why =
                    format!("it was cut as it swelled past the limit: {free} and {ratio} times its size, or {most}");
                Gap::truncated("the later entries", why, ON_THE_HOST)
            }
            End::Damaged => {
                let why = "its compressed data is damaged, or is still being written";
                Gap::malformed("the later entries", why, "call again, or test the file on the host")
            }
            End::WindowTooLarge => {
                let why = format!("it takes more than {} of memory to unpack", size(unpack::MAX_WINDOW_BYTES));
                Gap::failed("entries", why, ON_THE_HOST)
            }
            End::Unsupported(name) => {
                Gap::failed("entries", format!("it is in {name}, and only gzip, xz and zstd are read"), ON_THE_HOST)
            }
        };
        self.note(file, gap);
        Ok(())
    }
}

pub fn not_text(what: &str) -> Gap {
    Gap::malformed(what, "it is not text: it has scattered NULs, as binary data and UTF-16 do", ON_THE_HOST)
}

pub fn crowded_out() -> Gap {
    let why = "they count as the oldest of a merge, so the page has no room for them";
    Gap::truncated("entries with no time", why, "pass that log as path")
}
