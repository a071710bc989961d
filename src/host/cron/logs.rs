//! The lines that cron has logged.

use std::ops::ControlFlow;

use jiff::Timestamp;

use crate::host::Host;
use crate::host::logs::journal::{self, Selection};
use crate::host::logs::{Entry, Window};

type OnLine<'e> = &'e mut dyn FnMut(Timestamp, &str) -> ControlFlow<()>;

/// Calls `each` with the time and the redacted message of what was logged under `name`, newest first.
pub(super) fn each_line_of_cron(host: &Host, name: &str, since: Timestamp, each: OnLine) {
    // The window is applied here, since the journal's reader would note a gap for each journal that is younger.
    let selection = Selection { identifier: Some(name.to_owned()), window: Window::default(), ..Selection::default() };
    let mut take = |entry: Entry| match entry.time.zip(entry.message) {
        Some((time, _)) if time < since => ControlFlow::Break(()),
        Some((time, message)) => each(time, &message),
        None => ControlFlow::Continue(()),
    };
    // This selection names nothing that the journal could lack.
    let _ = host.ignoring_absences(|| journal::read(host, &selection, &mut take));
}
