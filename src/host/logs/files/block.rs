//! The entries of one block of a log.
//!
//! Blocks lie at fixed offsets of the text, and an entry belongs to the one that it starts in. So the same entries come
//! out however the file is approached, and after it has been compressed.

use std::ops::Range;

use jiff::Timestamp;

use super::clock::Clock;
use super::filter::{Bounds, Filter};
use super::framing::{self, Framing};
use super::lines::{self, Line, MAX_LINE_BYTES};
use super::secrets;
use super::traces::{self, SPLIT_BYTES, Shape};
use crate::host::logs::Entry;

/// A block fits in a core's cache, where it can be searched several times at little cost.
pub const BLOCK_BYTES: u64 = 256 << 10;
/// With this much of the text before a block, it is certain which of its lines start entries.
const BEFORE_BYTES: u64 = 2 * SPLIT_BYTES;
/// The last entry of a block ends within this.
const AFTER_BYTES: u64 = 2 * SPLIT_BYTES + MAX_LINE_BYTES as u64 + 4096;
/// Each crash may leave a run of NULs. A block with more than this many is no text.
const MAX_NUL_RUNS: usize = 8;
const PROBED_TIMES: usize = 8;
const MAX_PROBED_LINES: usize = 500;

/// The part of the text that is needed to parse a block.
pub fn extent(block: u64) -> Range<u64> {
    (block * BLOCK_BYTES).saturating_sub(BEFORE_BYTES)..(block + 1) * BLOCK_BYTES + AFTER_BYTES
}

/// A place in a file. It counts lines, since a difference of offsets would give a secret's length away.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Place {
    pub block: u64,
    /// How many lines start in the block before this place.
    pub line: u32,
}

impl Place {
    pub const END: Self = Self { block: u64::MAX, line: 0 };

    pub fn start_of(block: u64) -> Self {
        Self { block, line: 0 }
    }
}

pub enum Finding {
    Entry(Place, Entry),
    LongLine,
    NotText,
}

/// The times of a block's first few lines.
#[derive(Clone, Copy)]
pub struct Probe {
    pub earliest: Timestamp,
    pub latest: Timestamp,
    /// Some are in an hour that the local clock showed twice.
    pub is_ambiguous: bool,
}

/// How to read one file's text.
pub struct Format {
    pub framing: Framing,
    pub clock: Clock,
    pub modified_at: Timestamp,
}

/// A block, with the bytes of its [`extent`].
#[derive(Clone, Copy)]
pub struct Block<'b> {
    pub number: u64,
    pub bytes: &'b [u8],
    /// The time of the line before the block. It is needed only if the block's first times are ambiguous.
    pub previous_time: Option<Timestamp>,
}

impl<'b> Block<'b> {
    fn own_offsets(&self) -> Range<u64> {
        self.number * BLOCK_BYTES..(self.number + 1) * BLOCK_BYTES
    }

    /// The bytes from the block's own start on.
    pub fn onward(&self) -> &'b [u8] {
        self.bytes.get((self.own_offsets().start - extent(self.number).start) as usize..).unwrap_or_default()
    }
}

impl Format {
    /// `bytes` are those from a block's start on.
    pub fn probe(&self, bytes: &[u8], starts_file: bool) -> Option<Probe> {
        let lines = lines::of_records(self.framing.records(bytes, starts_file).take(MAX_PROBED_LINES), 0, &self.clock);
        let probes = lines.filter_map(|line| line.moments).take(PROBED_TIMES).map(|moments| Probe {
            earliest: moments.earlier,
            latest: moments.later,
            is_ambiguous: moments.is_ambiguous(),
        });
        probes.reduce(|all, one| Probe {
            earliest: all.earliest.min(one.earliest),
            latest: all.latest.max(one.latest),
            is_ambiguous: all.is_ambiguous || one.is_ambiguous,
        })
    }

    fn lines<'b>(&self, block: Block<'b>) -> Vec<Line<'b>> {
        let (base, end) = (extent(block.number).start, block.own_offsets().end);
        let records = self.framing.records(block.bytes, base == 0);
        let records: Box<dyn Iterator<Item = _>> = match self.framing {
            Framing::Plain => Box::new(records),
            _ => Box::new(lines::joined(records).into_iter()),
        };
        // A headline past the block ends its last entry, unless it turns out to be the line of a key.
        let mut headlines_past_end = 0;
        let is_needed = |line: &Line| {
            headlines_past_end += usize::from(line.offset >= end && line.shape == Shape::Headline);
            headlines_past_end <= 256
        };
        let mut lines = Vec::from_iter(lines::of_records(records, base, &self.clock).take_while(is_needed));
        secrets::hide_keys(&mut lines);
        lines
    }

    /// Returns each line's time, or that of the last line before it that has one.
    fn times(lines: &[Line], block: Block) -> Vec<Option<Timestamp>> {
        let first_own = lines.partition_point(|line| line.offset < block.own_offsets().start);
        let mut previous = None;
        let time = |(index, line): (usize, &Line)| {
            if index == first_own {
                previous = block.previous_time.or(previous);
            }
            previous = line.moments.map(|moments| moments.after(previous)).or(previous);
            previous
        };
        lines.iter().enumerate().map(time).collect()
    }

    /// The times and the messages that a caller would be given of a file that had just these bytes.
    pub fn as_shown(&self, bytes: &[u8]) -> String {
        let lines = self.lines(Block { number: 0, bytes, previous_time: None });
        let entry = |range: Range<usize>| {
            let (first, message) = (&lines[range.start], traces::message_of(&lines[range]));
            let received_at = first.envelope.map_or(0, |envelope| envelope.time.as_nanosecond());
            format!("{received_at}{}{}\n", &first.text[..first.head.message_start], secrets::redacted(&message))
        };
        traces::entries(&lines).into_iter().map(entry).collect()
    }

    /// The time of the block's last line.
    pub fn last_time(&self, block: Block) -> Option<Timestamp> {
        let lines = self.lines(block);
        let own_count = lines.partition_point(|line| line.offset < block.own_offsets().end);
        Self::times(&lines[..own_count], block).pop().flatten()
    }

    /// Hands over what the filter wants of the block's entries before `before`, newest first.
    pub fn each_finding<E>(
        &self,
        block: Block,
        before: Place,
        filter: &Filter,
        mut each: impl FnMut(Finding) -> Result<(), E>,
    ) -> Result<(), E> {
        let own_bytes = &block.onward()[..block.onward().len().min(BLOCK_BYTES as usize)];
        if self.framing != Framing::DockerLocal && framing::has_scattered_nuls(own_bytes, MAX_NUL_RUNS) {
            return each(Finding::NotText);
        }
        let mut lines = self.lines(block);
        let [first_own, past_own] = [block.own_offsets().start, block.own_offsets().end]
            .map(|offset| lines.partition_point(|line| line.offset < offset));
        let times = Self::times(&lines, block);
        let mut latest = vec![self.modified_at; lines.len() + 1];
        for (index, line) in lines.iter().enumerate().rev() {
            latest[index] = times[index].filter(|_| line.moments.is_some()).unwrap_or(latest[index + 1]);
        }
        // No line comes twice even if the file has grown in a way that would join it to an older entry.
        if before.block == block.number {
            lines.truncate(first_own + before.line as usize);
        }
        let entries = traces::entries(&lines).into_iter().rev();
        for Range { start, end } in entries.filter(|entry| (first_own..past_own).contains(&entry.start)) {
            let (time, lines) = (times[start], &lines[start..end]);
            if !filter.holds(Bounds { earliest: time, latest: latest[start].max(time.unwrap_or(Timestamp::MIN)) }) {
                continue;
            }
            if filter.search.matcher.is_some() && lines.iter().any(|line| line.is_cut) {
                each(Finding::LongLine)?;
            }
            if let Some(entry) = filter.entry(lines).or_else(|| filter.search.is_census.then(Entry::default)) {
                let place = Place { block: block.number, line: (start - first_own) as u32 };
                let is_time_inferred = time.is_some() && lines[0].moments.is_none();
                each(Finding::Entry(place, Entry { time, is_time_inferred, ..entry }))?;
            }
        }
        Ok(())
    }
}
