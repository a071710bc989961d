//! The size budget: how much JSON a result may be, and how it is made to fit.

use std::collections::BTreeSet;
use std::io;

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Fix, Outcome, Record};
use crate::answer::Gap;
use crate::text::shorten_text;

pub const BYTES_WITHOUT_LIMIT: usize = 10_000;
pub const BYTES_WITH_LIMIT: usize = 512 * 1024;
pub const ROWS_WITHOUT_LIMIT: usize = 500;

/// The bytes that a page needs apart from its rows and `unavailable`, when its counts are at their longest.
const ENVELOPE_BYTES: usize = 200;
/// The part of the budget that gaps may take.
const UNAVAILABLE_BYTES: usize = 3000;
const GAP_TEXT_BYTES: usize = 400;
/// Without `limit`, one long command line must not push the other rows off the page.
const CELL_BYTES_WITHOUT_LIMIT: usize = 1024;

/// The length of the value as JSON. It is counted without building the text.
pub fn json_bytes(value: &impl Serialize) -> usize {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(usize::MAX, |()| counter.0)
}

/// The most bytes that a result may have. A caller that passes `limit` has asked for a large one.
pub fn allowance(has_limit: bool) -> usize {
    if has_limit { BYTES_WITH_LIMIT } else { BYTES_WITHOUT_LIMIT }
}

/// Adds rows to a page until the page is full. The first row is always taken, so paging always advances.
pub struct PageBuilder {
    has_limit: bool,
    /// Each row with its size in bytes.
    rows: Vec<(Value, usize)>,
    envelope: usize,
    used: usize,
    /// The index of each row that had values shortened, with the names of those fields.
    shortened: Vec<(usize, BTreeSet<String>)>,
}

impl PageBuilder {
    pub fn new(has_limit: bool) -> Self {
        Self::reserving(has_limit, 0)
    }

    /// Keeps `reserved` bytes of the budget free for the result's other fields.
    pub fn reserving(has_limit: bool, reserved: usize) -> Self {
        let envelope = ENVELOPE_BYTES + reserved;
        Self { has_limit, rows: Vec::new(), envelope, used: envelope, shortened: Vec::new() }
    }

    /// Returns false, and adds nothing, if the row does not fit.
    pub fn push(&mut self, mut row: Map<String, Value>) -> bool {
        let allowance = allowance(self.has_limit);
        let cell_bytes = if self.has_limit { allowance } else { CELL_BYTES_WITHOUT_LIMIT };
        let shortened = fit(&mut row, cell_bytes, allowance.saturating_sub(self.envelope + UNAVAILABLE_BYTES + 1));
        let bytes = json_bytes(&row) + 1;
        if self.used + bytes > allowance && !self.rows.is_empty() {
            return false;
        }
        if !shortened.is_empty() {
            self.shortened.push((self.rows.len(), shortened));
        }
        self.used += bytes;
        self.rows.push((row.into(), bytes));
        true
    }

    /// Takes rows until the page is full. Later rows are never produced, so their cells are not read.
    pub fn extend(&mut self, rows: impl Iterator<Item = Map<String, Value>>) {
        for row in rows {
            if !self.push(row) {
                break;
            }
        }
    }

    /// Returns the rows and the gaps. Rows are dropped from the end until the gaps fit too.
    pub fn finish(mut self, unavailable: Vec<Gap>) -> (Vec<Value>, Vec<Gap>) {
        loop {
            let kept = self.shortened.iter().filter(|(row, _)| *row < self.rows.len());
            let names = kept.flat_map(|(_, names)| names.iter().cloned()).collect();
            let fix = if self.has_limit { "ask for fewer fields" } else { "pass limit to get them whole" };
            let gaps = bound_gaps(shortening_gap(&names, fix).into_iter().chain(unavailable.iter().cloned()));
            if self.used + json_bytes(&gaps) <= allowance(self.has_limit) || self.rows.len() <= 1 {
                return (self.rows.into_iter().map(|(row, _)| row).collect(), gaps);
            }
            self.used -= self.rows.pop().map_or(0, |(_, bytes)| bytes);
        }
    }
}

/// Finishes a result that is not a table, and shortens its longest values if it is too large.
pub fn fit_record(mut head: Record, gaps: Vec<Gap>, has_limit: bool) -> Outcome {
    let allowance = allowance(has_limit) - r#","unavailable":"#.len();
    let mut kept = bound_gaps(gaps.iter().cloned());
    if json_bytes(&head) + json_bytes(&kept) > allowance {
        let names = fit(&mut head, allowance, allowance - UNAVAILABLE_BYTES);
        let shortened = shortening_gap(&names, "use a table tool with limit, or read it on the host");
        kept = bound_gaps(shortened.into_iter().chain(gaps));
    }
    Outcome { head, table: None, gaps: kept }
}

/// Shortens the fields beside a table, so that they leave room for its rows. Returns a gap if any was cut.
pub fn fit_head(head: &mut Record, has_limit: bool) -> Option<Gap> {
    let room = allowance(has_limit) * 3 / 10;
    let was_shortened = !fit(head, room, room).is_empty();
    was_shortened.then(|| Gap::for_size("the end of the longest field beside the rows", "pass limit"))
}

/// Makes a result fit in `bytes`. It takes JSON, since the result may be from a peer of another release. A table loses
/// rows from its end, and says where to go on from.
pub fn cut_result(result: Value, bytes: usize, offset: u64) -> Value {
    let Value::Object(mut record) = result else { return result };
    let room = bytes.saturating_sub(ENVELOPE_BYTES + 300);
    let mut gaps: Vec<Value> =
        record.shift_remove("unavailable").and_then(|gaps| serde_json::from_value(gaps).ok()).unwrap_or_default();
    let room = room.saturating_sub(json_bytes(&gaps));
    let rows_field = ["findings", "targets"]
        .into_iter()
        .find(|rows_field| record.contains_key(*rows_field) && record.contains_key("count"));
    let mut excess = json_bytes(&record).saturating_sub(room);
    let is_table = rows_field.is_some() || record.contains_key("total");
    let is_log = !is_table && record.contains_key("truncated");
    // Both fields point past rows that are about to be dropped, so a caller who followed them would skip those rows.
    record.retain(|name, _| !matches!(name.as_str(), "cursor" | "next_offset"));
    record.insert("truncated".into(), true.into());
    if let Some(rows) = record.get_mut(rows_field.unwrap_or("rows")).and_then(Value::as_array_mut) {
        // A log keeps its newest rows, which are its last.
        if is_log {
            rows.reverse();
        }
        while excess > 0
            && rows.len() > 1
            && let Some(row) = rows.pop()
        {
            excess = excess.saturating_sub(json_bytes(&row) + 1);
        }
        if is_log {
            rows.reverse();
        }
        let next_offset = offset.saturating_add(rows.len() as u64);
        if is_table {
            record.insert("next_offset".into(), next_offset.into());
        }
    }
    let was_shortened = !fit(&mut record, bytes, room + 50).is_empty();
    if was_shortened || !is_table {
        let gap = Gap::for_size("the rest of this node's result", "pass limit to fleet_query");
        gaps.insert(0, serde_json::json!(gap));
    }
    if !gaps.is_empty() {
        record.insert("unavailable".into(), gaps.into());
    }
    record.into()
}

/// How many bytes of a record are left for its own paged content, once `rest` and its gaps are in.
pub fn bytes_left_after(rest: &impl Serialize, has_limit: bool) -> usize {
    (allowance(has_limit) - ENVELOPE_BYTES - UNAVAILABLE_BYTES).saturating_sub(json_bytes(rest))
}

fn shortening_gap(names: &BTreeSet<String>, fix: &str) -> Option<Gap> {
    let list = names.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    (!names.is_empty()).then(|| Gap::for_size(format!("the ends of long values in {list}"), fix))
}

/// Keeps as many gaps as fit their share of the budget, and adds one that counts the rest.
pub fn bound_gaps(gaps: impl Iterator<Item = Gap>) -> Vec<Gap> {
    let mut kept = Vec::new();
    let mut used = 0;
    let mut dropped = 0;
    for mut gap in gaps {
        shorten_text(&mut gap.what, GAP_TEXT_BYTES);
        shorten_text(&mut gap.why, GAP_TEXT_BYTES);
        if let Fix::Step(step) = &mut gap.fix {
            shorten_text(step, GAP_TEXT_BYTES);
        }
        let bytes = json_bytes(&gap) + 1;
        if used + bytes <= UNAVAILABLE_BYTES - 200 {
            used += bytes;
            kept.push(gap);
        } else {
            dropped += 1;
        }
    }
    if dropped > 0 {
        let what = format!("{dropped} more things that could not be read");
        let gap = Gap::for_size(what, "narrow the query, or run `fleetmind doctor` on the host");
        kept.push(gap.in_general("more things that could not be read"));
    }
    kept
}

/// Shortens values to `cell_bytes`, and further until the whole is within `bytes`. Returns the names of those cut.
pub fn fit(record: &mut Map<String, Value>, mut cell_bytes: usize, bytes: usize) -> BTreeSet<String> {
    let mut shortened = BTreeSet::new();
    loop {
        for (name, value) in record.iter_mut() {
            if shorten(value, cell_bytes) {
                shortened.insert(name.clone());
            }
        }
        if cell_bytes == 0 || json_bytes(record) <= bytes {
            return shortened;
        }
        cell_bytes = cell_bytes * 3 / 4;
    }
}

/// Shortens each text, list and large map in the value to about `bytes`. Returns whether anything was cut.
fn shorten(value: &mut Value, bytes: usize) -> bool {
    /// An object with more keys than this must be a map, since no struct has so many. A map can lose entries and still
    /// fit its schema.
    const STRUCTURE_KEYS: usize = 64;
    let mut used = 0;
    let mut cut = false;
    match value {
        Value::String(text) => cut = shorten_text(text, bytes),
        Value::Array(items) => items.retain_mut(|item| {
            let keep = used <= bytes;
            cut |= !keep || shorten(item, bytes);
            used += json_bytes(item) + 1;
            keep
        }),
        Value::Object(entries) => {
            let is_map = entries.len() > STRUCTURE_KEYS;
            entries.retain(|name, item| {
                let keep = !is_map || used <= bytes;
                cut |= !keep || shorten(item, bytes);
                used += name.len() + json_bytes(item) + 4;
                keep
            });
        }
        _ => {}
    }
    cut
}
