//! What the log tools share: their arguments, and collecting entries into rows or patterns.

mod causes;
mod request;
mod rows;
mod summary;

use std::ops::ControlFlow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

pub use causes::cause_in;
pub use request::{Arguments, Request};
pub use rows::{Page, Row};

use crate::answer::budget;
use crate::host::Host;
use crate::host::logs::{Entry, PRIORITIES, Reading, Window};
use crate::query::{Kind, Order, when};
use crate::tools::kit::{Merging, Types};

const DEFAULT_ROWS: usize = 50;
const DEFAULT_PATTERNS: usize = 30;

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    /// The time that was asked for, as it was understood.
    window: Option<Bounds>,
    /// The newest entries, oldest first.
    rows: Option<Vec<Row>>,
    /// With summarize, in place of rows: most severe first.
    patterns: Option<Vec<summary::Pattern>>,
    /// There is more: older entries, or more patterns.
    truncated: Option<bool>,
    /// Pass it back, with the same other arguments, for older entries.
    cursor: Option<String>,
    #[serde(flatten)]
    scan: Option<summary::Scan>,
}

/// An end that was left open is absent.
#[derive(Serialize, JsonSchema)]
struct Bounds {
    since: Option<String>,
    until: Option<String>,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.rows.as_ref().is_none_or(Vec::is_empty) && self.patterns.as_ref().is_none_or(Vec::is_empty)
    }

    /// The reading went to the start of its window. A summary does even if it shows only some of its patterns.
    pub fn has_reached_start(&self) -> bool {
        self.patterns.is_some() || self.truncated == Some(false)
    }
}

/// Hands the entries of a window to a closure, newest first.
pub type Reader<'r, E> = &'r dyn Fn(&Window, &mut dyn FnMut(Entry) -> ControlFlow<()>) -> Result<Reading, E>;

pub fn collect<E>(host: &Host, request: &Request, read: Reader<E>) -> Result<Output, E> {
    let [since, until] = [request.window.since, request.window.until].map(|time| Some(time?.to_string()));
    let window = request.window.earliest_bound().map(|_| Bounds { since, until });
    let room = budget::room_beside(&window, request.lines.is_some());
    let output = match request.summarize {
        true => summary::collect(host, request, request.lines.unwrap_or(DEFAULT_PATTERNS), room, read)?,
        false => collect_page(host, request, room, read)?,
    };
    if let Some(note) = request.window.since.and_then(|since| when::note_if_future(since, Timestamp::now())) {
        host.note(note.what, note.why, note.fix);
    }
    Ok(Output { window, ..output })
}

fn collect_page<E>(host: &Host, request: &Request, room: usize, read: Reader<E>) -> Result<Output, E> {
    let mut page = Page::new(request.lines.unwrap_or(DEFAULT_ROWS), room);
    let mut offer =
        |entry: Entry| if request.matches(&entry) { page.push(host, entry) } else { ControlFlow::Continue(()) };
    let reading = read(&request.window, &mut offer)?;
    if reading == Reading::OutOfTime {
        note_out_of_time(host);
    }
    let truncated = page.is_full || reading == Reading::OutOfTime;
    // Only an entry that was returned gives the cursor: where a search stopped could hint at redacted text.
    let cursor = page.oldest_cursor.take().filter(|_| truncated);
    Ok(Output { rows: Some(page.into_rows()), truncated: Some(truncated), cursor, ..Output::default() })
}

pub const TYPES: Types =
    &[("priority", Kind::Scale(&PRIORITIES)), ("time", Kind::Time), ("first", Kind::Time), ("last", Kind::Time)];

/// Newest first, so that a page that is cut keeps the newest; or the most severe patterns first.
pub fn merging(arguments: &Map<String, Value>) -> Merging {
    match arguments.get("summarize").and_then(Value::as_bool) {
        Some(true) => Merging::Each("patterns", &[Order::Ranked("priority", &PRIORITIES), Order::Descending("count")]),
        _ => Merging::Each("rows", &[Order::Descending("time")]),
    }
}

fn note_out_of_time(host: &Host) {
    host.note("older entries", "the search was cut at its deadline", "narrow it with since, until, unit or priority");
}
