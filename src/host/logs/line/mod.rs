//! What one line of a log says about itself: its time, its level, and who wrote it.

mod fields;
pub mod level;
pub mod stamp;

#[cfg(test)]
mod tests;

use stamp::Stamp;

const TIME_FIELDS: [&str; 12] = [
    "time",
    "ts",
    "timestamp",
    "@timestamp",
    "t",
    "@t",
    "date",
    "datetime",
    "asctime",
    "time_iso8601",
    "time_local",
    "timemillis",
];
/// These start a record of several lines, in MySQL's slow log and in the logs of apt and its helpers.
const RECORD_LABELS: [&str; 4] = ["# Time: ", "Start-Date: ", "Log started: ", "update-alternatives "];
/// How far into a line its time is looked for.
const MAX_PREFIX_BYTES: usize = 200;

/// What the start of a line says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Head {
    pub stamp: Option<Stamp>,
    /// Where the text goes on after a leading time.
    pub message_start: usize,
    /// Where it goes on after syslog's `host program[pid]: `. Without those, it equals `message_start`.
    pub body_start: usize,
    /// The lines after this one are part of its record.
    pub starts_record: bool,
    /// The level, if the form has a place of its own for it.
    level: Option<u8>,
}

/// The level that a message states in its first line.
pub fn level_of(message: &str) -> Option<u8> {
    let line = message.lines().next()?;
    Head::of(line).level(line)
}

impl Head {
    pub fn of(line: &str) -> Self {
        if line.starts_with('{') {
            return Self { stamp: time_field(fields::json(line)), ..Self::default() };
        }
        let forms: [fn(&str) -> Option<Self>; 5] = [time_first, with_priority, kubernetes, redis, record];
        forms.iter().find_map(|form| form(line)).unwrap_or_else(|| Self { stamp: later_time(line), ..Self::default() })
    }

    /// `line` must be the one that this head is of.
    pub fn level(&self, line: &str) -> Option<u8> {
        let body = &line[self.body_start..];
        self.level.or_else(|| {
            // What a program sends to syslog may have a head of its own.
            let inner = if self.has_tag() { Self::of(body) } else { Self::default() };
            inner.level.or_else(|| level::in_text(&body[inner.body_start..]))
        })
    }

    pub fn has_tag(&self) -> bool {
        self.body_start > self.message_start
    }

    /// A head that ends at `end`. The separators after it are not part of the message.
    fn until(line: &str, stamp: Stamp, end: usize) -> Self {
        let rest = line[end..].trim_start_matches([',', ':']).trim_ascii_start();
        let rest = rest.strip_prefix("- ").or(rest.strip_prefix("| ")).unwrap_or(rest);
        let start = if rest.is_empty() { 0 } else { line.len() - rest.len() };
        Self { stamp: Some(stamp), message_start: start, body_start: start, ..Self::default() }
    }
}

fn time_first(line: &str) -> Option<Head> {
    let text = line.trim_start_matches(' ');
    let inner = text.strip_prefix('[').unwrap_or(text);
    let (stamp, length) = stamp::parse(inner)?;
    let end = line.len() - inner.len() + length;
    if inner.len() < text.len() {
        return Some(match line[end..].starts_with(']') {
            true => Head::until(line, stamp, end + 1),
            false => Head { stamp: Some(stamp), ..Head::default() },
        });
    }
    let head = Head::until(line, stamp, end);
    // Syslog writes its old form, or RFC 3339.
    let may_be_syslog = matches!(stamp, Stamp::Yearless { .. }) || inner.as_bytes().get(10) == Some(&b'T');
    let tag = may_be_syslog.then(|| length_of_tag(&line[head.message_start..])).flatten();
    Some(Head { body_start: head.message_start + tag.unwrap_or(0), ..head })
}

/// The length of the `host program[pid]: ` that the text starts with.
fn length_of_tag(text: &str) -> Option<usize> {
    let mut words = text.splitn(3, ' ');
    let (host, tag) = (words.next()?, words.next()?.strip_suffix(':')?);
    let is_host = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    let is_tag = is_host && !tag.starts_with('[') && level::named(host).is_none() && level::named(tag).is_none();
    words.next().filter(|_| is_tag).map(|body| text.len() - body.len())
}

/// Reads syslog as it is sent: `<11>Jan 31 ...`, or RFC 5424's `<11>1 2026-01-31T...`.
fn with_priority(line: &str) -> Option<Head> {
    let (number, rest) = line.strip_prefix('<')?.split_once('>')?;
    let level = Some(number.parse::<u8>().ok().filter(|number| *number < 192)? % 8);
    let rest = rest.strip_prefix("1 ").unwrap_or(rest);
    let (head, skipped) = (time_first(rest).unwrap_or_default(), line.len() - rest.len());
    Some(Head { message_start: skipped + head.message_start, body_start: skipped + head.body_start, level, ..head })
}

/// Reads `E0131 08:00:00.000000 ...`.
fn kubernetes(line: &str) -> Option<Head> {
    let level = Some(level::lettered(*line.as_bytes().first()?)?);
    let (stamp, length) = stamp::parse_month_and_day(&line[1..])?;
    Some(Head { level, ..Head::until(line, stamp, 1 + length) })
}

/// Reads `1:M 31 Jan 2026 08:00:00.000 # ...`, which has a pid, a role, and a sign for the level.
fn redis(line: &str) -> Option<Head> {
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = rest.strip_prefix(':')?.strip_prefix(['M', 'S', 'C', 'X'])?.strip_prefix(' ')?;
    let (stamp, length) = stamp::parse(rest)?;
    let level = match rest.get(length..length + 3)? {
        " # " => level::WARNING,
        " * " => level::NOTICE,
        " - " => level::INFO,
        " . " => level::DEBUG,
        _ => return None,
    };
    Some(Head { level: Some(level), ..Head::until(line, stamp, line.len() - rest.len() + length + 2) })
}

fn record(line: &str) -> Option<Head> {
    let (stamp, _) = stamp::parse(RECORD_LABELS.iter().find_map(|label| line.strip_prefix(label))?)?;
    Some(Head { stamp: Some(stamp), starts_record: true, ..Head::default() })
}

fn time_field<'t>(fields: impl Iterator<Item = (&'t str, &'t str)>) -> Option<Stamp> {
    let mut values = fields.filter(|(name, _)| TIME_FIELDS.iter().any(|known| known.eq_ignore_ascii_case(name)));
    values.find_map(|(_, value)| {
        // MongoDB writes `{"$date": "..."}`.
        let value = fields::json(value).next().map_or(value, |(_, inner)| inner);
        // Go's encoders may write the seconds since 1970 as `1.7e+09`.
        let written_out =
            value.parse::<f64>().ok().filter(|_| value.contains('e')).map(|seconds| format!("{seconds:.6}"));
        stamp::parse(written_out.as_deref().unwrap_or(value)).map(|(stamp, _)| stamp)
    })
}

/// Finds a time that does not start its line. Only a few places count, since a message may mention any time.
fn later_time(line: &str) -> Option<Stamp> {
    if line.starts_with([' ', '\t']) {
        return None;
    }
    let start = &line[..line.floor_char_boundary(MAX_PREFIX_BYTES)];
    let of_request = || {
        let mut in_brackets = memchr::memchr_iter(b'[', start.as_bytes()).map(|at| &line[at + 1..]);
        in_brackets.find_map(|text| stamp::parse(text).filter(|_| text.as_bytes().get(2) == Some(&b'/')))
    };
    // Cassandra writes `INFO [main] TIME`, Django `ERROR TIME`, and Ruby `E, [TIME #1]`.
    let after_level = || {
        let (first, rest) = start.split_once(' ')?;
        let is_letter = matches!(first.as_bytes(), [letter, b','] if level::lettered(*letter).is_some());
        level::named(first.trim_matches(['[', ']', ':'])).map(drop).or(is_letter.then_some(()))?;
        let rest = rest.trim_ascii_start();
        let after_thread = || rest.strip_prefix('[')?.split_once("] ").and_then(|(_, rest)| stamp::parse(rest));
        stamp::parse(rest.trim_start_matches('[')).or_else(after_thread)
    };
    of_request().or_else(after_level).map(|(stamp, _)| stamp).or_else(|| time_field(fields::logfmt(line)))
}
