//! Goes through a log's generations, newest first, while they may be renamed, copied and truncated.
//!
//! Whenever a file is not what it was a moment ago, the directory is listed again, and the read goes on from the same
//! text, under whichever name that has by then. A cursor from an earlier call is found in the same way.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::block::Place;
use super::clock::shifted;
use super::cursor::{Fingerprint, Position};
use super::generation::{Generation, Unopened};
use super::reading::{self, Reading, Stop};
use super::{Extent, names, packed, plain};
use crate::answer::{Fix, Gap, GapKind};
use crate::host::logs::ReadStatus;
use crate::host::readable::{Reason, Refusal};

/// The most times that one read follows a rotation.
const MAX_RELISTINGS: usize = 16;

struct Walk<'w, 'r> {
    reading: &'w mut Reading<'r>,
    /// It is the host's, unless the log's own file has shown another.
    zone: RefCell<Option<TimeZone>>,
    files: Vec<PathBuf>,
    /// Where to go on from, once the files have been listed again.
    position: Option<Position>,
    /// The directory has just been listed again, with the same result. So a file that is missing has not been renamed.
    is_settled: bool,
    extent: Extent,
}

/// How a walk over one listing ended.
enum Halt {
    Done,
    OutOfTime,
    Rotated,
}

pub fn read(reading: &mut Reading, zone: Option<&TimeZone>, cursor: Option<Position>) -> Extent {
    let extent = Extent { status: ReadStatus::Unreadable, begins_at: None };
    let (host, log) = (reading.host, reading.log);
    let zone = RefCell::new(zone.cloned());
    let mut walk = Walk { files: log.files.clone(), reading, zone, position: cursor, is_settled: false, extent };
    for _ in 0..MAX_RELISTINGS {
        match walk.through_listing(cursor) {
            Halt::Done => return walk.extent,
            Halt::OutOfTime => {
                let older = walk.reading.reached.map_or("entries".into(), |time| format!("entries before {time:.0}"));
                let why = "the search was cut at its deadline";
                let gap = Gap::timeout(older, why, "narrow it with path, since or until, or put plain text in match");
                host.note_of("logs", &log.source, gap);
                return Extent { status: ReadStatus::OutOfTime, begins_at: None };
            }
            Halt::Rotated => {
                let files = names::generations(host, &log.path).unwrap_or_else(|_| walk.files.clone());
                (walk.is_settled, walk.files) = (files == walk.files, files);
            }
        }
    }
    walk.reading.note(&log.path, Gap::failed("older entries", "it was rotated again and again", "call again"));
    walk.extent
}

impl<'r> Walk<'_, 'r> {
    fn open(&self, path: &Path) -> Result<Generation<'r>, Unopened> {
        let open = || Generation::open(self.reading.host, path, self.zone.borrow().as_ref(), self.reading.deadline);
        let mut generation = open()?;
        // A rotated file may be a copy, whose age says nothing of its last line.
        let zone =
            (path == self.reading.log.path).then(|| generation.writer_zone(self.zone.borrow().as_ref())).flatten();
        if let Some(zone) = zone {
            let offset = zone.to_offset(generation.format.modified_at);
            let why = format!("its times state none, and are taken as UTC{offset}, which fits its last write");
            self.reading.host.note_of("logs", &self.reading.log.source, Gap::absent("the time zone", why, Fix::NONE));
            self.zone.replace(Some(zone));
            generation = open()?;
        }
        match self.reading.log.owner {
            Some(uid) if uid != generation.file.stat.uid => Err(Unopened::OfAnotherUser),
            _ => Ok(generation),
        }
    }

    /// A file's times come from a coarse clock, so this allows a second.
    fn is_listing_stale(&self) -> bool {
        let log = self.reading.log;
        let directory = names::under_root(log.path.parent().unwrap_or(&log.path));
        log.listed_at.is_some_and(|at| self.reading.host.modified(directory).is_ok_and(|time| time > shifted(at, -1)))
    }

    /// Returns the index of the file that has the generation now.
    fn find(&self, wanted: &Fingerprint) -> Option<usize> {
        let mut first_alike = None;
        for (index, path) in self.files.iter().enumerate().take_while(|_| self.reading.check_time().is_ok()) {
            match self.open(path).ok().filter(|generation| generation.starts_like(wanted)) {
                // Lines with times are not written twice, so no later file is a better fit.
                Some(found) if found.fingerprint.inode == wanted.inode || found.first_time.is_some() => {
                    return Some(index);
                }
                Some(_) => first_alike = first_alike.or(Some(index)),
                None => {}
            }
        }
        first_alike
    }

    fn through_listing(&mut self, cursor: Option<Position>) -> Halt {
        let mut resume = self.position;
        let start = match resume.map(|position| self.find(&position.generation)) {
            None => 0,
            Some(Some(index)) => index,
            Some(None) if self.reading.check_time().is_err() => return Halt::OutOfTime,
            Some(None) if !self.is_settled => return Halt::Rotated,
            Some(None) => return self.note_lost(self.position == cursor),
        };
        let mut newer: Option<(PathBuf, Generation)> = None;
        let mut has_window_start = false;
        for (index, path) in self.files.clone().into_iter().enumerate().skip(start) {
            if self.reading.check_time().is_err() {
                return Halt::OutOfTime;
            }
            // A program may go on writing to a file that has been renamed, or name its files by its pid.
            let is_old = |time| self.reading.filter.is_well_before(time);
            if has_window_start && self.reading.host.modified(names::under_root(&path)).is_ok_and(is_old) {
                continue;
            }
            let opened = self.open(&path);
            if self.position.is_none() && !self.is_settled && self.is_listing_stale() {
                return Halt::Rotated;
            }
            // If the newer file is still in its place, this one was not shifted before it was opened.
            if let Some((newer_path, generation)) = &mut newer {
                match self.open(newer_path) {
                    Ok(reopened) if generation.is_still(&reopened) => *generation = reopened,
                    _ if self.reading.check_time().is_err() => return Halt::OutOfTime,
                    _ => return Halt::Rotated,
                }
            }
            let before = match (resume.take(), &opened) {
                (None, _) => Place::END,
                (Some(position), Ok(generation)) if generation.starts_like(&position.generation) => position.place,
                (Some(_), _) => return Halt::Rotated,
            };
            let generation = match opened {
                Ok(generation) => generation,
                // Only the log's own name may be in a listing without a file.
                Err(Unopened::Refused(refusal)) if refusal.is_missing() && index > 0 && !self.is_settled => {
                    return Halt::Rotated;
                }
                Err(unopened) => match self.note_unopened(&path, unopened) {
                    Ok(()) => continue,
                    Err(_) => return Halt::OutOfTime,
                },
            };
            if newer.as_ref().is_some_and(|(_, newer)| generation.is_copy_of(newer)) {
                continue;
            }
            match self.through_generation(&generation, before) {
                Ok(()) => self.extent.begins_at = generation.first_time.filter(|_| !has_window_start),
                Err(Stop::WindowStart) => (self.extent.begins_at, has_window_start) = (None, true),
                Err(Stop::Enough) => {
                    self.extent.begins_at = None;
                    return Halt::Done;
                }
                Err(Stop::OutOfTime) => return Halt::OutOfTime,
                Err(Stop::Truncated) => return Halt::Rotated,
                Err(Stop::Failed(error)) => self.reading.host.note_error_of("entries", "files", path.display(), &error),
            }
            (newer, self.is_settled) = (Some((path, generation)), false);
        }
        Halt::Done
    }

    fn through_generation(&mut self, generation: &Generation, before: Place) -> Result<(), Stop> {
        let (filter, modified_at) = (self.reading.filter, generation.format.modified_at);
        self.extent.status = ReadStatus::Done;
        self.reading.done_from = before;
        // Its age spares unpacking a file, and reading one that has no times. A first line from after the last write
        // shows that the age is wrong.
        let is_costly = generation.packing.is_some() || generation.first_time.is_none();
        let is_after_last_write = |time: Timestamp| time > modified_at;
        let is_fresh = filter.search.since.is_some_and(|since| modified_at >= since);
        if generation.first_time.is_none() && filter.floor.get().is_some() && is_fresh {
            self.reading.host.note_of("logs", &self.reading.log.source, reading::crowded_out());
        }
        let result = match generation.packing {
            _ if is_costly
                && filter.is_well_before(modified_at)
                && !generation.first_time.is_some_and(is_after_last_write) =>
            {
                Err(Stop::WindowStart)
            }
            Some(_) if generation.first_time.is_none() && filter.floor.get().is_some() => Ok(()),
            Some(packing) => packed::read(self.reading, generation, packing),
            None => plain::read(self.reading, generation),
        };
        let place = if result.is_ok() { Place::start_of(0) } else { self.reading.done_from };
        self.position = Some(Position { generation: generation.fingerprint, place });
        result
    }

    fn note_lost(&mut self, is_cursor: bool) -> Halt {
        let gap = match is_cursor {
            true => Gap::absent(
                "entries at the cursor",
                "they have been rotated out, or the other arguments changed",
                Fix::NONE,
            ),
            false => Gap::truncated("older entries", "it was emptied or removed while it was read", "call again"),
        };
        self.reading.note(&self.reading.log.path, gap);
        Halt::Done
    }

    fn note_unopened(&mut self, path: &Path, unopened: Unopened) -> Result<(), Stop> {
        match unopened {
            Unopened::Empty => self.extent.status = ReadStatus::Done,
            Unopened::Ended(end) => return self.reading.note_end(path, end),
            // Files such as wtmp lie among the logs, and no one expects their text.
            Unopened::NotText if self.reading.log.is_named || self.reading.log.source.ends_with(".log") => {
                self.reading.note(path, reading::not_text("entries"))
            }
            Unopened::NotText => {}
            Unopened::OfAnotherUser => {
                let why = "it does not belong to the user whose container it is said to be of";
                self.reading.note(path, Gap::new(GapKind::Forbidden, "entries", why, "pass it as path"));
            }
            Unopened::Refused(refusal) => self.note_refusal(path, &refusal),
        }
        Ok(())
    }

    fn note_refusal(&self, path: &Path, refusal: &Refusal) {
        let (log, gap) = (self.reading.log, refusal.gap());
        let is_no_log = matches!(refusal.reason, Reason::Never(_) | Reason::NotRegular(_) | Reason::NotALog);
        if refusal.is_missing() && self.files.len() > 1 {
            // Between two rotations, a log may have only its older generations.
        } else if log.is_named && path == log.path {
            self.reading.host.note(gap);
        } else if log.is_named || !(is_no_log || refusal.is_missing()) {
            // A fix that names the file would keep the gaps of many files from being folded.
            let allow = "the operator can add them to `files.allow` in this node's config";
            let fix = if refusal.reason.is_of_place_or_mode() { allow.into() } else { gap.fix };
            self.reading.note(path, Gap::new(gap.kind, "entries", gap.why, fix));
        }
    }
}
