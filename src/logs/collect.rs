//! Collecting the entries of a log into rows or patterns.

use std::ops::ControlFlow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::request::Request;
use super::rows::{LogRow, Page, Row};
use super::summary;
use crate::answer::{Gap, TimeWindow, budget};
use crate::host::Host;
use crate::host::logs::{Entry, ReadStatus, Window};
use crate::query::when;

const DEFAULT_PATTERNS: usize = 30;

#[derive(Serialize, JsonSchema)]
pub struct Output<R = Row, P = summary::Pattern> {
    /// The time that was asked for, as it was understood.
    pub window: Option<TimeWindow>,
    /// The newest entries, oldest first.
    pub rows: Option<Vec<R>>,
    /// With summarize, in place of rows: most severe first.
    pub(super) patterns: Option<Vec<P>>,
    /// There is more: older entries, or more patterns.
    pub truncated: Option<bool>,
    /// Pass it back, with the same other arguments, for older entries.
    pub(super) cursor: Option<String>,
    #[serde(flatten)]
    pub(super) scan: Option<summary::Scan>,
}

impl<R, P> Default for Output<R, P> {
    fn default() -> Self {
        Self { window: None, rows: None, patterns: None, truncated: None, cursor: None, scan: None }
    }
}

pub(super) type OutputOf<R> = Output<R, <R as LogRow>::Pattern>;

impl<R, P> Output<R, P> {
    pub fn is_empty(&self) -> bool {
        self.rows.as_ref().is_none_or(Vec::is_empty) && self.patterns.as_ref().is_none_or(Vec::is_empty)
    }

    /// Whether the read went back to the start of its window. A summary's does even if only some of its patterns are
    /// shown.
    pub fn has_reached_start(&self) -> bool {
        self.patterns.is_some() || self.truncated == Some(false)
    }
}

/// Hands the entries of a window to a closure, newest first.
pub type Reader<'r, E> = &'r dyn Fn(&Window, &mut dyn FnMut(Entry) -> ControlFlow<()>) -> Result<ReadStatus, E>;

pub fn collect<R: LogRow, E>(host: &Host, request: &Request, read: Reader<E>) -> Result<OutputOf<R>, E> {
    let Window { since, until, .. } = request.window;
    let window = request.window.earliest_bound().map(|_| TimeWindow { since, until });
    let room = budget::bytes_left_after(&window, request.lines.is_some());
    let output = match request.summarize {
        true => summary::collect(host, request, request.lines.unwrap_or(DEFAULT_PATTERNS), room, read)?,
        false => collect_page(host, request, room, read)?,
    };
    if let Some(gap) = request.window.since.and_then(|since| when::note_if_future(since, Timestamp::now())) {
        host.note(gap);
    }
    Ok(Output { window, ..output })
}

fn collect_page<R: LogRow, E>(host: &Host, request: &Request, room: usize, read: Reader<E>) -> Result<OutputOf<R>, E> {
    let mut page = Page::new(request.most_rows(), room);
    page.sought.clone_from(&request.regex);
    let mut offer =
        |entry: Entry| if request.matches(&entry) { page.push(host, entry) } else { ControlFlow::Continue(()) };
    let status = read(&request.window, &mut offer)?;
    if status == ReadStatus::OutOfTime {
        note_out_of_time::<R>(host);
    }
    let truncated = page.is_full || status == ReadStatus::OutOfTime;
    // The cursor always comes from an entry that was returned. The place where a search stopped could reveal something
    // about redacted text.
    let cursor = page.oldest_cursor.take().filter(|_| truncated);
    Ok(Output { rows: Some(page.into_rows()), truncated: Some(truncated), cursor, ..Output::default() })
}

/// The reader of log files notes this itself, since it knows which logs were cut.
pub(super) fn note_out_of_time<R: LogRow>(host: &Host) {
    if R::HAS_PRIORITIES {
        let why = "the search was cut at its deadline";
        host.note(Gap::timeout("older entries", why, "narrow it with since, until, unit or priority"));
    }
}
