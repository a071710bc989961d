//! One open file of a log, and what its first bytes say of it.

use std::path::Path;
use std::time::Instant;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::block::{BLOCK_BYTES, Format};
use super::clock::{Clock, shifted};
use super::cursor::{self, Fingerprint};
use super::framing::{self, Framing};
use super::unpack::{End, Packing, Unpacker};
use super::{names, writer_zone};
use crate::answer::Gap;
use crate::host::readable::{self, ReadableFile, Refusal};
use crate::host::{Host, ReadError};

const HEAD_BYTES: usize = 4096;
const TAIL_BYTES: u64 = 8192;
const FINGERPRINT_LINES: usize = 64;
/// A text file's head may have the hole that `copytruncate` left, and the run that a crash did.
const MAX_NUL_RUNS: usize = 1;
/// A copy that is being made was last written within this of its original.
const COPYING_SECONDS: i64 = 60;

pub enum Unopened {
    Refused(Refusal),
    NotText,
    OfAnotherUser,
    Empty,
    Ended(End),
}

impl From<ReadError> for Unopened {
    fn from(error: ReadError) -> Self {
        Self::Ended(End::Failed(error))
    }
}

pub struct Generation<'h> {
    pub file: ReadableFile<'h>,
    pub packing: Option<Packing>,
    pub format: Format,
    /// Where the text starts. A program that goes on writing after `copytruncate` may leave NULs before it.
    pub text_start: u64,
    /// The time of its first lines, if they have any.
    pub first_time: Option<Timestamp>,
    pub fingerprint: Fingerprint,
    head: Vec<u8>,
}

impl<'h> Generation<'h> {
    pub fn open(host: &'h Host<'h>, path: &Path, zone: Option<&TimeZone>, deadline: Instant) -> Result<Self, Unopened> {
        let file = readable::open_log(host, path).map_err(Unopened::Refused)?;
        let start = read(&file, 0, HEAD_BYTES)?;
        let packing = Packing::of(&start);
        let (text_start, head) = match packing {
            Some(packing) => packed_head(&file, packing, deadline)?,
            None if starts_with_hole(&start) => {
                let text_start = end_of_hole(&file)?;
                (text_start, read(&file, text_start, HEAD_BYTES)?)
            }
            None => (0, start),
        };
        let (framing, modified_at) = (Framing::of(&head), file.stat.modified_at);
        if head.is_empty() {
            return Err(Unopened::Empty);
        } else if framing != Framing::DockerLocal && framing::has_scattered_nuls(&head, MAX_NUL_RUNS) {
            return Err(Unopened::NotText);
        }
        if packing.is_some() {
            file.screen_unpacked(&head).map_err(Unopened::Refused)?;
        }
        let format =
            Format { framing, clock: Clock::new(zone.cloned().unwrap_or(TimeZone::UTC), modified_at), modified_at };
        let first_time = format.probe(&head, true).map(|probe| probe.earliest);
        if zone.is_none() && format.clock.has_used_zone.get() {
            let why = "/etc/localtime cannot be read, so local times are taken as UTC";
            host.note(Gap::absent("time_zone", why, "system_info says why"));
        }
        let line_count = whole_lines(&head).take(FINGERPRINT_LINES).count();
        let hash = hash_of_start(&format, &head, line_count);
        let fingerprint = Fingerprint { line_count, hash, inode: file.stat.inode };
        Ok(Self { file, packing, format, text_start, first_time, fingerprint, head })
    }

    /// The zone that its times are in, if its last write shows that to be another than `zone`.
    pub fn writer_zone(&self, zone: Option<&TimeZone>) -> Option<TimeZone> {
        if self.packing.is_some() || self.format.framing != Framing::Plain || !self.format.clock.has_used_zone.get() {
            return None;
        }
        let start = self.file.stat.size_bytes.saturating_sub(TAIL_BYTES);
        let tail = read(&self.file, start, (self.file.stat.size_bytes - start) as usize).ok()?;
        writer_zone::of(&tail, self.format.modified_at, zone.unwrap_or(&TimeZone::UTC))
    }

    /// Whether a line of this time was written while the clock was far behind, as it may be after a boot.
    pub fn is_before_its_start(&self, time: Timestamp) -> bool {
        self.first_time.is_some_and(|first| first <= self.format.modified_at && time < shifted(first, -86_400))
    }

    /// Whether its text starts as that of the generation that had this fingerprint did.
    pub fn starts_like(&self, other: &Fingerprint) -> bool {
        match other.line_count {
            0 => other.inode == self.fingerprint.inode,
            count => other.hash == hash_of_start(&self.format, &self.head, count),
        }
    }

    /// Whether it holds nothing but the start of a newer generation, as a copy that is still being made does.
    pub fn is_copy_of(&self, newer: &Self) -> bool {
        let [own, other] = [self, newer].map(|generation| generation.file.path.to_string_lossy());
        let is_fresh = self.format.modified_at > shifted(newer.format.modified_at, -COPYING_SECONDS);
        // Logs with no times may well start alike by chance.
        let is_no_chance = self.first_time.is_some()
            || (self.head.len() == HEAD_BYTES && is_fresh)
            || names::without_packed_ending(&own) == other;
        newer.head.starts_with(&self.head) && is_no_chance
    }

    /// Whether a later opening of its path has led to the same file, with the same text.
    pub fn is_still(&self, reopened: &Self) -> bool {
        self.fingerprint.inode == reopened.fingerprint.inode && reopened.head.starts_with(&self.head)
    }

    /// Whether a plain file has been emptied since it was opened. It may have grown again since.
    pub fn was_truncated(&self) -> Result<bool, ReadError> {
        Ok(read(&self.file, self.text_start, self.head.len())? != self.head)
    }
}

fn hash_of_start(format: &Format, head: &[u8], line_count: usize) -> u64 {
    let length = whole_lines(head).take(line_count).map(<[u8]>::len).sum();
    cursor::hash_of_text(&format.as_shown(&head[..length]))
}

/// The lines of a head that will not grow. One that fills the head counts too.
fn whole_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    head.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n") || line.len() == HEAD_BYTES)
}

fn read(file: &ReadableFile, offset: u64, length: usize) -> Result<Vec<u8>, ReadError> {
    let mut bytes = vec![0; length];
    let length = file.read_at(offset, &mut bytes)?;
    bytes.truncate(length);
    Ok(bytes)
}

/// The length that starts a file of Docker's local driver has NULs too.
fn starts_with_hole(start: &[u8]) -> bool {
    start.starts_with(&[0]) && Framing::of(start) != Framing::DockerLocal
}

/// The hole is as long as the log once was, so its end is found by bisection.
fn end_of_hole(file: &ReadableFile) -> Result<u64, ReadError> {
    let nuls_in = |block: u64| {
        read(file, block * BLOCK_BYTES, BLOCK_BYTES as usize).map(|bytes| framing::leading_nuls(&bytes) as u64)
    };
    let (mut low, mut high) = (0, file.stat.size_bytes / BLOCK_BYTES);
    // The first block is tried first, so that a later run of NULs is not taken for a part of a short hole.
    let mut middle = 0;
    while low < high {
        if nuls_in(middle)? == BLOCK_BYTES {
            low = middle + 1
        } else {
            high = middle
        }
        middle = low.midpoint(high);
    }
    Ok(low * BLOCK_BYTES + nuls_in(low)?)
}

fn packed_head(file: &ReadableFile, packing: Packing, deadline: Instant) -> Result<(u64, Vec<u8>), Unopened> {
    let (mut unpacker, mut head) = (Unpacker::new(file, packing, deadline), Vec::new());
    unpacker.fill(&mut head, HEAD_BYTES);
    let mut text_start = 0;
    while starts_with_hole(&head) {
        let nuls = framing::leading_nuls(&head);
        head.drain(..nuls);
        text_start += nuls as u64;
        unpacker.fill(&mut head, BLOCK_BYTES as usize);
    }
    head.truncate(HEAD_BYTES);
    match unpacker.end {
        Some(end) if head.is_empty() && end != End::Whole => Err(Unopened::Ended(end)),
        _ => Ok((text_start, head)),
    }
}
