//! The size budget: how much JSON a result may be, and how it is made to fit.

use std::collections::BTreeSet;
use std::io;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::unavailable::Unavailable;

pub const BYTES_WITHOUT_LIMIT: usize = 10_000;
pub const BYTES_WITH_LIMIT: usize = 512 * 1024;
pub const ROWS_WITHOUT_LIMIT: usize = 500;

/// Everything in a page but its rows and `unavailable`, with the longest counts.
const ENVELOPE_BYTES: usize = 200;
const UNAVAILABLE_BYTES: usize = 3000;
/// Without `limit`, one long command line must not push the other rows off the page.
const CELL_BYTES_WITHOUT_LIMIT: usize = 1024;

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

pub fn allowance(has_limit: bool) -> usize {
    if has_limit { BYTES_WITH_LIMIT } else { BYTES_WITHOUT_LIMIT }
}

/// Rows being added to a page until it is full. The first row is always taken, so paging always advances.
pub struct Filling {
    has_limit: bool,
    rows: Vec<(Value, usize)>,
    used: usize,
    /// Each row that had values shortened, and their names.
    shortened: Vec<(usize, BTreeSet<String>)>,
}

impl Filling {
    pub fn new(has_limit: bool) -> Self {
        Self { has_limit, rows: Vec::new(), used: ENVELOPE_BYTES, shortened: Vec::new() }
    }

    /// Stops drawing from `rows` once the page is full.
    pub fn extend(&mut self, rows: impl Iterator<Item = Map<String, Value>>) {
        let allowance = allowance(self.has_limit);
        let cell_bytes = if self.has_limit { allowance } else { CELL_BYTES_WITHOUT_LIMIT };
        for mut row in rows {
            let shortened = fit(&mut row, cell_bytes, allowance - ENVELOPE_BYTES - UNAVAILABLE_BYTES - 1);
            let bytes = json_bytes(&row) + 1;
            if self.used + bytes > allowance {
                return;
            }
            if !shortened.is_empty() {
                self.shortened.push((self.rows.len(), shortened));
            }
            self.used += bytes;
            self.rows.push((row.into(), bytes));
        }
    }

    /// Gives up rows from the end to make room for `unavailable`.
    pub fn finish(mut self, unavailable: Vec<Unavailable>) -> (Vec<Value>, Vec<Unavailable>) {
        loop {
            let kept = self.shortened.iter().filter(|(row, _)| *row < self.rows.len());
            let names = kept.flat_map(|(_, names)| names.iter().cloned()).collect();
            let fix = if self.has_limit { "ask for fewer fields" } else { "pass limit to get them whole" };
            let notes = bound_notes(shortening_note(&names, fix).into_iter().chain(unavailable.iter().cloned()));
            if self.used + json_bytes(&notes) <= allowance(self.has_limit) || self.rows.len() <= 1 {
                return (self.rows.into_iter().map(|(row, _)| row).collect(), notes);
            }
            self.used -= self.rows.pop().map_or(0, |(_, bytes)| bytes);
        }
    }
}

/// Finishes a result that is not a table: adds `unavailable`, and shortens its longest values if it is too large.
pub fn fit_record(
    mut record: Map<String, Value>,
    unavailable: Vec<Unavailable>,
    has_limit: bool,
) -> Map<String, Value> {
    let allowance = allowance(has_limit) - r#","unavailable":"#.len();
    let mut notes = bound_notes(unavailable.iter().cloned());
    if json_bytes(&record) + json_bytes(&notes) > allowance {
        let names = fit(&mut record, allowance, allowance - UNAVAILABLE_BYTES);
        let note = shortening_note(&names, "use a table tool with limit, or read it on the host");
        notes = bound_notes(note.into_iter().chain(unavailable));
    }
    if !notes.is_empty() {
        record.insert("unavailable".into(), serde_json::json!(notes));
    }
    record
}

/// How many bytes of a record are left for its own paged content, once `rest` and its notes are in.
pub fn room_beside(rest: &impl Serialize, has_limit: bool) -> usize {
    (allowance(has_limit) - ENVELOPE_BYTES - UNAVAILABLE_BYTES).saturating_sub(json_bytes(rest))
}

fn shortening_note(names: &BTreeSet<String>, fix: &str) -> Option<Unavailable> {
    let list = names.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    (!names.is_empty())
        .then(|| Unavailable::new(format!("the ends of long values in {list}"), Unavailable::SIZE_BUDGET, fix))
}

/// As many notes as fit their share of the budget, then one that counts the rest.
fn bound_notes(notes: impl Iterator<Item = Unavailable>) -> Vec<Unavailable> {
    let (mut kept, mut used, mut dropped) = (Vec::new(), 0, 0);
    for mut note in notes {
        for text in [&mut note.what, &mut note.why, &mut note.fix] {
            shorten_text(text, 400);
        }
        let bytes = json_bytes(&note) + 1;
        if used + bytes <= UNAVAILABLE_BYTES - 200 {
            used += bytes;
            kept.push(note);
        } else {
            dropped += 1;
        }
    }
    if dropped > 0 {
        let what = format!("{dropped} more things that could not be read");
        kept.push(Unavailable::new(
            what,
            Unavailable::SIZE_BUDGET,
            "narrow the query, or run `fleetmind doctor` on the host",
        ));
    }
    kept
}

/// Shortens values to `cell_bytes`, and further until the whole is within `bytes`. Returns the names of those cut.
fn fit(record: &mut Map<String, Value>, mut cell_bytes: usize, bytes: usize) -> BTreeSet<String> {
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

fn shorten(value: &mut Value, bytes: usize) -> bool {
    /// An object with more keys than any structure has is a map, and can lose entries and keep its schema.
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

/// Cuts to at most `bytes`, ending in an ellipsis. Short texts (times, states, ids) are never cut.
pub fn shorten_text(text: &mut String, bytes: usize) -> bool {
    let bytes = bytes.max(40);
    if text.len() <= bytes {
        return false;
    }
    let end = (0..=bytes - '…'.len_utf8()).rev().find(|end| text.is_char_boundary(*end)).unwrap_or(0);
    text.truncate(end);
    text.push('…');
    true
}
