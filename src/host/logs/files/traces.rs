//! Decides which lines form one entry, such as a message with its stack trace.
//!
//! A file is read in blocks, each with some of the text before it. Two blocks must agree on where an entry starts, or a
//! line would be lost or come twice. So no rule here looks back further than [`MEMORY_BYTES`].

use std::ops::Range;

use super::lines::Line;
use crate::host::logs::line::{Head, level};

/// Lines that go on for longer than this are split into entries at the multiples of it.
pub const SPLIT_BYTES: u64 = 32 << 10;
pub const MEMORY_BYTES: u64 = 16 << 10;
/// Where each line has a time, those of one entry are no further apart than this.
const MAX_PAUSE_SECONDS: i64 = 5;

#[rustfmt::skip]
const SEQUELS: &[&str] = &[
    // Java and .NET.
    "Caused by:", "Suppressed:", "--- End of", "at ", "...",
    // Python.
    "During handling of the above", "The above exception was",
    // Go.
    "goroutine ", "created by ", "[signal ", "exit status ", "runtime stack:",
    // Node, Rust and PHP.
    "Node.js v", "stack backtrace:", "note: run with", "note: Some details", "Stack trace:",
    // MySQL's slow log.
    "# User@Host:", "# Query_time:",
];
const CRASHES: [&str; 5] =
    ["panic: ", "fatal error: ", "Exception in thread ", "Unhandled exception", "Fatal Python error: "];
const EXCEPTION_ENDINGS: [&str; 6] = ["Error", "Exception", "Throwable", "Interrupt", "Exit", "Failure"];
/// PostgreSQL gives each of these a line of its own, after the message that it explains.
const POSTGRES_DETAILS: [&str; 6] = ["DETAIL", "HINT", "STATEMENT", "CONTEXT", "QUERY", "LOCATION"];

/// What a line looks like, whatever is around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// It has a time or a level, or is JSON.
    Headline,
    /// It starts the report of a program that is dying.
    Crash,
    /// It starts Python's trace.
    Traceback,
    /// It names an exception, as `java.io.IOException: closed` does.
    Exception,
    Indented,
    /// It only ever follows another line, as `Caused by:` does.
    Sequel,
    /// It looks like `main.run(0x1)`.
    GoFunction,
    Other,
}

impl Shape {
    pub fn of(line: &str, head: &Head) -> Self {
        let body = &line[head.body_start..];
        if head.stamp.is_some() && is_postgres_detail(body) {
            return Self::Sequel;
        } else if head.stamp.is_some() && !head.has_tag() {
            return Self::Headline;
        }
        // rsyslog writes a tab as #011.
        if body.starts_with([' ', '\t']) || body.starts_with("#011") {
            return Self::Indented;
        }
        let first_word = body.split(' ').next().unwrap_or_default();
        let is_php_frame = first_word.strip_prefix('#').is_some_and(|number| number.parse::<u16>().is_ok());
        if SEQUELS.iter().any(|start| body.starts_with(start)) || is_php_frame || body.starts_with(['}', ']', ')', '^'])
        {
            Self::Sequel
        } else if body.starts_with("Traceback (most recent call") {
            Self::Traceback
        } else if is_crash(body) {
            Self::Crash
        } else if names_exception(body, first_word) {
            Self::Exception
        } else if body.starts_with("{\"") || head.level(line).is_some() || Head::of(body).stamp.is_some() {
            Self::Headline
        } else if body.ends_with(')') && first_word.split_once('(').is_some_and(|(name, _)| !name.is_empty()) {
            Self::GoFunction
        } else {
            Self::Other
        }
    }

    fn is_of_trace(self) -> bool {
        matches!(self, Self::Crash | Self::Traceback | Self::Exception)
    }
}

fn is_postgres_detail(message: &str) -> bool {
    let start = &message[..message.floor_char_boundary(200)];
    let mut labels = memchr::memchr_iter(b':', start.as_bytes()).filter(|at| start[*at..].starts_with(":  "));
    labels.next().is_some_and(|end| POSTGRES_DETAILS.iter().any(|label| start[..end].ends_with(label)))
}

fn is_crash(body: &str) -> bool {
    // Node starts with the place, as in `/app/index.js:3` or `node:events:497`.
    let is_node_place = body.rsplit_once(':').is_some_and(|(file, number)| {
        let is_script = [".js", ".mjs", ".cjs", ".ts"].iter().any(|ending| file.ends_with(ending));
        (is_script || file.starts_with("node:")) && !file.contains(' ') && number.parse::<u32>().is_ok()
    });
    let is_rust_panic = body.starts_with("thread '") && body.contains(" panicked at ");
    is_node_place || is_rust_panic || CRASHES.iter().any(|start| body.starts_with(start))
}

fn names_exception(body: &str, first_word: &str) -> bool {
    let name = first_word.trim_end_matches(':');
    let rest = &body[name.len()..];
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._$:\\".contains(&byte));
    let is_label = rest.is_empty() || rest.starts_with(':') || rest.starts_with(" [") || rest.starts_with(" (");
    is_name && is_label && EXCEPTION_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// What is remembered of the lines so far. Each is the offset of the latest such line.
#[derive(Default)]
struct Memory {
    /// A headline, or the start of a crash. A trace that begins after it may have lines of any shape.
    headline: Option<u64>,
    /// A line after which every line is part of the entry, up to the next headline.
    open_record: Option<u64>,
    /// A `Traceback`, if only indented lines have followed it.
    traceback: Option<u64>,
}

impl Memory {
    fn continues(&self, previous: &Line, line: &Line) -> bool {
        let is_recent = |offset: Option<u64>| offset.is_some_and(|offset| line.offset - offset <= MEMORY_BYTES);
        if !is_recent(Some(previous.offset)) || !is_same_writer(previous, line) {
            return false;
        }
        let is_logged =
            previous.shape == Shape::Headline || (previous.head.has_tag() && previous.shape == Shape::Other);
        let is_text_headline = is_logged && !previous.body().starts_with('{');
        // An exception that no one caught follows whatever routine line was logged last.
        let tells_of_trouble = || is_text_headline && previous.level().is_none_or(|own| own <= level::WARNING);
        match line.shape {
            Shape::Headline | Shape::Crash => false,
            Shape::Indented | Shape::Sequel => true,
            Shape::Traceback => previous.shape == Shape::Sequel || tells_of_trouble(),
            _ if is_recent(self.traceback) || is_recent(self.open_record) => true,
            Shape::Exception => match previous.shape {
                // Node puts a caret under the place, and the exception after that.
                Shape::Indented | Shape::Sequel => previous.body().ends_with('^'),
                Shape::Crash => true,
                _ => tells_of_trouble() || (is_text_headline && is_qualified(line.body())),
            },
            Shape::GoFunction => matches!(previous.shape, Shape::Sequel | Shape::Indented),
            // Rust's message follows the place of its panic, and Node's line of source follows its place.
            Shape::Other => {
                previous.shape == Shape::Crash && previous.body().ends_with(|c| matches!(c, ':' | '0'..='9'))
            }
        }
    }

    fn add(&mut self, line: &Line) {
        if line.shape != Shape::Indented {
            self.traceback = (line.shape == Shape::Traceback).then_some(line.offset);
        }
        if line.shape == Shape::Headline {
            self.headline = Some(line.offset).filter(|_| line.head.stamp.is_some() && !line.head.has_tag());
            self.open_record = Some(line.offset).filter(|_| line.head.starts_record);
        } else if line.shape.is_of_trace() {
            self.open_record = self.headline;
        }
    }
}

/// Whether the exception's name has its package, as Java writes it.
fn is_qualified(body: &str) -> bool {
    body.split([' ', ':']).next().is_some_and(|name| name.contains('.'))
}

/// A line with no time of its own can only be from whoever wrote the line before it.
fn is_same_writer(previous: &Line, line: &Line) -> bool {
    let Some(moments) = line.moments else { return true };
    let stream = |line: &Line| line.envelope.map(|envelope| envelope.is_stderr);
    let pause = previous.moments.map_or(0, |before| moments.earlier.as_second() - before.earlier.as_second());
    stream(previous) == stream(line) && previous.tag() == line.tag() && pause.abs() <= MAX_PAUSE_SECONDS
}

/// Returns the range of each entry's lines.
pub fn entries(lines: &[Line]) -> Vec<Range<usize>> {
    let mut memory = Memory::default();
    let mut entries: Vec<Range<usize>> = Vec::new();
    let mut last_own_start = 0;
    for (index, line) in lines.iter().enumerate() {
        let previous = index.checked_sub(1).map(|index| &lines[index]);
        let split_at = line.offset / SPLIT_BYTES * SPLIT_BYTES;
        if !previous.is_some_and(|previous| memory.continues(previous, line)) {
            last_own_start = line.offset;
        }
        let is_split =
            previous.is_some_and(|previous| previous.offset < split_at) && last_own_start + SPLIT_BYTES < split_at;
        match entries.last_mut() {
            Some(entry) if last_own_start != line.offset && !is_split => entry.end += 1,
            _ => entries.push(index..index + 1),
        }
        memory.add(line);
    }
    entries
}

/// An entry has the level of its first line. One that states none is an error if it holds a trace.
pub fn level_of(entry: &[Line]) -> Option<u8> {
    let is_of_trace = |line: &Line| line.shape.is_of_trace() || line.body().starts_with("Stack trace:");
    entry.first()?.level().or_else(|| entry.iter().any(is_of_trace).then_some(level::ERR))
}

/// Joins an entry's lines. Syslog's host and program are given only once.
pub fn message_of(entry: &[Line]) -> String {
    let mut message = String::new();
    for (index, line) in entry.iter().enumerate() {
        if index > 0 {
            message.extend(std::iter::repeat_n('\n', 1 + line.blank_lines_before));
        }
        // With no pid, what passes for a program's name may be the label of a secret.
        message.push_str(if index > 0 && line.tag().ends_with("]: ") { line.body() } else { line.message() });
    }
    message
}
