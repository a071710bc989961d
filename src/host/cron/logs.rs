//! The lines that cron has logged.

use std::ops::ControlFlow;
use std::path::Path;

use jiff::Timestamp;

use crate::host::logs::files::{Log, Matcher, Reader, Search};
use crate::host::logs::journal::{self, Selection};
use crate::host::logs::{Entry, Window};
use crate::host::{Host, readable};
use crate::query::pattern;

/// Those that hold only cron's lines come first, since they are the quickest to search.
const SYSLOG_FILES: [&str; 4] = ["/var/log/cron", "/var/log/cron.log", "/var/log/syslog", "/var/log/messages"];

type OnLine<'e> = &'e mut dyn FnMut(Timestamp, &str) -> ControlFlow<()>;

/// Calls `each` with the time and the redacted message of what was logged under `name`, newest first.
pub(super) fn each_line_of_cron(host: &Host, name: &str, since: Timestamp, each: OnLine) {
    // The window is applied here, since the journal's reader would note a gap for each journal that is younger.
    let selection = Selection { identifier: Some(name.to_owned()), window: Window::default(), ..Selection::default() };
    let (mut oldest, mut is_enough) = (None, false);
    let mut take = |entry: Entry| {
        let Some((time, message)) = entry.time.zip(entry.message) else { return ControlFlow::Continue(()) };
        oldest = Some(time);
        is_enough = time < since || each(time, &message).is_break();
        if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    // This selection names nothing that the journal could lack.
    let _ = host.ignoring_absences(|| journal::read(host, &selection, &mut take));
    // A journal that is kept in memory ends at the boot, and syslog's files go back further.
    if !is_enough {
        from_syslog(host, name, Search { since: Some(since), until: oldest, ..Search::default() }, each);
    }
}

fn from_syslog(host: &Host, name: &str, window: Search, each: OnLine) {
    let tag = format!(" {name}[");
    let Ok(regex) = pattern::compile(&regex::escape(&tag), false) else { return };
    let matcher = Matcher::new(regex, false);
    let search = Search { matcher: Some(&matcher), ..window };
    let reader = Reader::new(host);
    for path in SYSLOG_FILES.map(Path::new).into_iter().filter(|path| readable::open_log(host, path).is_ok()) {
        let mut has_lines = false;
        reader.read(&Log::at(host, path), search, None, &mut |entry| {
            let message = entry.message.as_deref().and_then(|line| message_after(line, &tag));
            let Some((time, message)) = entry.time.zip(message) else { return ControlFlow::Continue(()) };
            has_lines = true;
            each(time, message)
        });
        if has_lines {
            return;
        }
    }
}

/// The line is `HOST NAME[PID]: MESSAGE`. The tag counts only in its place, since another program may quote it.
fn message_after<'l>(line: &'l str, tag: &str) -> Option<&'l str> {
    let (_, message) = line[line.find(' ')?..].strip_prefix(tag)?.split_once("]: ")?;
    message.lines().next()
}
