//! Reads a file that is not compressed, from its end back.

use std::collections::HashMap;
use std::ops::Range;

use jiff::Timestamp;

use super::block::{self, BLOCK_BYTES, Block, Place, Probe};
use super::filter::OVERLAP_BYTES;
use super::generation::Generation;
use super::reading::{Reading, Stop};

/// Enough to get past one line of the greatest length, and to find a few after it.
const PROBE_BYTES: u64 = BLOCK_BYTES / 3;

struct Blocks<'g> {
    generation: &'g Generation<'g>,
    /// The blocks that have text. What is written after the file was opened is not read.
    all: Range<u64>,
    buffer: Vec<u8>,
    /// The time of the last line of each block that has been needed for the one after it.
    last_times: HashMap<u64, Option<Timestamp>>,
}

pub fn read(reading: &mut Reading, generation: &Generation) -> Result<(), Stop> {
    let (filter, format, before) = (reading.filter, &generation.format, reading.done_from);
    let all = generation.text_start / BLOCK_BYTES..generation.file.stat.size_bytes.div_ceil(BLOCK_BYTES);
    let mut blocks = Blocks { generation, all: all.clone(), buffer: Vec::new(), last_times: HashMap::new() };
    let end = blocks.first_after_window(reading, all.end.min(before.block.saturating_add(1)))?;
    // An entry may go on in the next block, and match only there.
    let (mut next_probe, mut next_may_match) = (None, true);
    for number in (all.start..end).rev() {
        reading.check_time()?;
        let bytes = blocks.onward(number)?;
        let probe = filter.since().and_then(|_| format.probe(bytes, number == 0));
        let lacks_times = probe.is_none() && generation.first_time.is_none() && filter.floor.get().is_some();
        let is_clock_wrong =
            [probe, next_probe].iter().flatten().any(|probe| generation.is_before_its_start(probe.latest));
        if (reading.is_before_window([probe, next_probe]) && !is_clock_wrong) || lacks_times {
            blocks.verify()?;
            return if lacks_times { Ok(()) } else { Err(Stop::WindowStart) };
        }
        let may_match = filter.may_want_block(bytes, BLOCK_BYTES as usize, format.framing);
        if may_match || next_may_match {
            let previous_time = blocks.time_before(reading, number)?;
            let block = blocks.whole(number, previous_time)?;
            format.each_finding(block, before, filter, |finding| reading.deliver(generation, finding))?;
            reading.done_from = Place::start_of(number);
        }
        (next_probe, next_may_match) = (probe, may_match);
    }
    blocks.verify()
}

impl Blocks<'_> {
    /// Reads the range into the buffer, and returns its length.
    fn load(&mut self, range: Range<u64>) -> Result<usize, Stop> {
        let file = &self.generation.file;
        let length = range.end.min(file.stat.size_bytes).saturating_sub(range.start) as usize;
        if self.buffer.len() < length {
            self.buffer = vec![0; length];
        }
        if file.read_at(range.start, &mut self.buffer[..length])? < length { Err(Stop::Truncated) } else { Ok(length) }
    }

    /// Makes sure that what was read so far is from the text that the file had when it was opened.
    fn verify(&self) -> Result<(), Stop> {
        if self.generation.was_truncated()? { Err(Stop::Truncated) } else { Ok(()) }
    }

    /// The block's own bytes, and a little of the next one's.
    fn onward(&mut self, number: u64) -> Result<&mut [u8], Stop> {
        let length = self.load(number * BLOCK_BYTES..(number + 1) * BLOCK_BYTES + OVERLAP_BYTES as u64)?;
        Ok(&mut self.buffer[..length])
    }

    fn whole(&mut self, number: u64, previous_time: Option<Timestamp>) -> Result<Block<'_>, Stop> {
        let length = self.load(block::extent(number))?;
        self.verify()?;
        Ok(Block { number, bytes: &self.buffer[..length], previous_time })
    }

    fn probe(&mut self, number: u64) -> Result<Option<Probe>, Stop> {
        let length = self.load(number * BLOCK_BYTES..number * BLOCK_BYTES + PROBE_BYTES)?;
        Ok(self.generation.format.probe(&self.buffer[..length], number == 0))
    }

    /// Finds, by bisection, the first block that is all later than the window. It returns `end` if none before that is.
    fn first_after_window(&mut self, reading: &Reading, end: u64) -> Result<u64, Stop> {
        let (mut low, mut high) = (self.all.start, end);
        while low < high && reading.filter.search.until.is_some() {
            let middle = low.midpoint(high);
            let ends = [self.probe(middle)?, self.probe(middle + 1)?];
            if reading.is_after_window(ends) { high = middle } else { low = middle + 1 }
        }
        Ok(high)
    }

    /// In the hour that the local clock shows twice, only the order of the lines tells which time is meant. So the
    /// blocks are gone through from where that hour starts.
    fn time_before(&mut self, reading: &Reading, number: u64) -> Result<Option<Timestamp>, Stop> {
        let mut first = number;
        while first > self.all.start
            && !self.last_times.contains_key(&(first - 1))
            && self.probe(first)?.is_some_and(|probe| probe.is_ambiguous)
        {
            reading.check_time()?;
            first -= 1;
        }
        let mut time = first.checked_sub(1).and_then(|previous| *self.last_times.get(&previous)?);
        for earlier in first..number {
            reading.check_time()?;
            let format = &self.generation.format;
            time = format.last_time(self.whole(earlier, time)?);
            self.last_times.insert(earlier, time);
        }
        Ok(time)
    }
}
