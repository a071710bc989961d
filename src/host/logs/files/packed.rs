//! Reads a compressed file. It can only be unpacked from its start, yet its newest entries are wanted first.
//!
//! The first pass parses next to nothing, and keeps the last few blocks that may match. Those usually fill the page. If
//! they do not, a further pass goes through the earlier blocks, and keeps the newest entries that do match.

use std::collections::VecDeque;

use jiff::Timestamp;

use super::block::{self, BLOCK_BYTES, Block, Finding, Place, Probe};
use super::generation::Generation;
use super::reading::{Reading, Stop};
use super::unpack::{Packing, Unpacker};

const KEPT_BLOCKS: usize = 8;
const KEPT_ENTRY_BYTES: usize = 4 << 20;

/// A block that is within the window, as a pass meets it.
struct Visit<'b> {
    block: Block<'b>,
    ends: [Option<Probe>; 2],
}

struct KeptBlock {
    number: u64,
    bytes: Vec<u8>,
    previous_time: Option<Timestamp>,
    ends: [Option<Probe>; 2],
}

pub fn read(reading: &mut Reading, generation: &Generation, packing: Packing) -> Result<(), Stop> {
    let (filter, format, before) = (reading.filter, &generation.format, reading.done_from);
    let (mut kept, mut is_all_kept) = (VecDeque::new(), true);
    let has_window_start = pass(reading, generation, packing, |_, Visit { block, ends }| {
        if kept.len() == KEPT_BLOCKS {
            (_, is_all_kept) = (kept.pop_front(), false);
        }
        let Block { number, bytes, previous_time } = block;
        kept.push_back(KeptBlock { number, bytes: bytes.to_vec(), previous_time, ends });
        Ok(())
    })?;
    for KeptBlock { number, bytes, previous_time, ends } in kept.into_iter().rev() {
        reading.check_time()?;
        // In a merge of logs, the window shrinks as the page fills.
        if reading.is_before_window(ends) {
            return Err(Stop::WindowStart);
        }
        let block = Block { number, bytes: &bytes, previous_time };
        format.each_finding(block, before, filter, |finding| reading.deliver(generation, finding))?;
        reading.done_from = Place::start_of(number);
    }
    while !is_all_kept {
        is_all_kept = match filter.search.is_census {
            true => deliver_in_any_order(reading, generation, packing).map(|()| true)?,
            false => deliver_newest(reading, generation, packing)?,
        };
    }
    if has_window_start { Err(Stop::WindowStart) } else { Ok(()) }
}

fn deliver_in_any_order(reading: &mut Reading, generation: &Generation, packing: Packing) -> Result<(), Stop> {
    let (filter, before, reached) = (reading.filter, reading.done_from, reading.reached);
    let done = pass(reading, generation, packing, |reading, visit| {
        generation.format.each_finding(visit.block, before, filter, |finding| reading.deliver(generation, finding))
    });
    reading.reached = reached;
    done.map(drop)
}

/// Returns whether those were all.
fn deliver_newest(reading: &mut Reading, generation: &Generation, packing: Packing) -> Result<bool, Stop> {
    let (filter, before) = (reading.filter, reading.done_from);
    let weight = |finding: &Finding| match finding {
        Finding::Entry(_, entry) => size_of::<Finding>() + entry.message.as_ref().map_or(0, String::len),
        _ => size_of::<Finding>(),
    };
    let (mut kept, mut kept_bytes, mut is_all_kept) = (VecDeque::new(), 0, true);
    pass(reading, generation, packing, |_, Visit { block, .. }| {
        let mut findings = Vec::new();
        generation.format.each_finding(block, before, filter, |finding| {
            findings.push(finding);
            Ok::<(), Stop>(())
        })?;
        let bytes: usize = findings.iter().map(weight).sum();
        kept_bytes += bytes;
        while kept_bytes > KEPT_ENTRY_BYTES
            && let Some((_, _, dropped_bytes)) = kept.pop_front()
        {
            (kept_bytes, is_all_kept) = (kept_bytes - dropped_bytes, false);
        }
        kept.push_back((block.number, findings, bytes));
        Ok(())
    })?;
    for (number, findings, _) in kept.into_iter().rev() {
        findings.into_iter().try_for_each(|finding| reading.deliver(generation, finding))?;
        reading.done_from = Place::start_of(number);
    }
    Ok(is_all_kept)
}

/// Visits each block before `done_from` that is within the window and may match, oldest first. It returns whether the
/// window starts in this file.
fn pass(
    reading: &mut Reading,
    generation: &Generation,
    packing: Packing,
    mut visit: impl FnMut(&mut Reading, Visit) -> Result<(), Stop>,
) -> Result<bool, Stop> {
    let (format, before) = (&generation.format, reading.done_from);
    let mut unpacker = Unpacker::new(&generation.file, packing, reading.deadline);
    let (mut bytes, mut scratch) = (Vec::new(), Vec::new());
    let (mut previous_time, mut has_window_start) = (None, false);
    for number in (0..).take_while(|number| Place::start_of(*number) < before) {
        reading.check_time()?;
        let extent = block::extent(number);
        unpacker.fill(&mut bytes, (extent.end - extent.start) as usize);
        let block = Block { number, bytes: &bytes, previous_time };
        let onward = block.onward();
        let next = onward.get(BLOCK_BYTES as usize..).unwrap_or_default();
        let ends = [format.probe(onward, number == 0), format.probe(next, false)];
        if reading.is_after_window(ends) {
            return Ok(has_window_start);
        }
        if reading.is_before_window(ends) {
            has_window_start = true;
        } else {
            onward.clone_into(&mut scratch);
            if reading.filter.may_want_block(&mut scratch, onward.len(), format.framing) {
                visit(reading, Visit { block, ends })?;
            }
        }
        if let Some(end) = unpacker.end.clone().filter(|_| next.is_empty()) {
            return reading.note_end(&generation.file.path, end).map(|()| has_window_start);
        }
        previous_time = ends[1].filter(|probe| probe.is_ambiguous).and_then(|_| format.last_time(block));
        bytes.drain(..((block::extent(number + 1).start - extent.start) as usize).min(bytes.len()));
    }
    Ok(has_window_start)
}
