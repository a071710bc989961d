//! Makes lines of text from records: joins their parts, bounds their length, and drops their colours.

use std::borrow::Cow;

use super::clock::{Clock, Moments};
use super::framing::{Envelope, Record};
use super::traces::Shape;
use crate::host::logs::line::Head;
use crate::host::logs::line::stamp::Stamp;
use crate::text;

/// Only this much of a line is searched and shown.
pub const MAX_LINE_BYTES: usize = 64 << 10;
/// How far back from a cut the end of a word is looked for.
const MAX_WORD_BYTES: usize = 4096;
const MAX_BLANK_LINES: usize = 2;

/// A line that is not blank. Its text is not yet redacted.
pub struct Line<'b> {
    /// Where it starts in its file.
    pub offset: u64,
    pub text: Cow<'b, str>,
    pub head: Head,
    pub shape: Shape,
    pub envelope: Option<Envelope>,
    pub moments: Option<Moments>,
    pub blank_lines_before: usize,
    pub is_cut: bool,
}

impl<'b> Line<'b> {
    pub fn new(offset: u64, text: Cow<'b, str>, envelope: Option<Envelope>, clock: &Clock) -> Self {
        let head = Head::of(&text);
        let stamp = envelope.map(|envelope| Stamp::Exact(envelope.time)).or(head.stamp);
        let (shape, moments) = (Shape::of(&text, &head), stamp.and_then(|stamp| clock.moments(stamp)));
        Self { offset, text, head, shape, envelope, moments, blank_lines_before: 0, is_cut: false }
    }

    /// The text after a leading time.
    pub fn message(&self) -> &str {
        &self.text[self.head.message_start..]
    }

    /// The text after syslog's host and program.
    pub fn body(&self) -> &str {
        &self.text[self.head.body_start..]
    }

    pub fn tag(&self) -> &str {
        &self.text[self.head.message_start..self.head.body_start]
    }

    pub fn level(&self) -> Option<u8> {
        self.head.level(&self.text)
    }
}

/// Returns the lines of the records, which start at `base` in their file.
pub fn of_records<'b>(
    records: impl Iterator<Item = Record<'b>>,
    base: u64,
    clock: &Clock,
) -> impl Iterator<Item = Line<'b>> {
    let mut blank_lines = 0;
    records.filter_map(move |Record { start, bytes, envelope, .. }| {
        let is_cut = bytes.len() > MAX_LINE_BYTES;
        let text = match bytes {
            Cow::Borrowed(bytes) => as_text(bytes),
            Cow::Owned(bytes) => as_text(&bytes).into_owned().into(),
        };
        if text.trim_ascii().is_empty() {
            blank_lines += 1;
            return None;
        }
        let blank_lines_before = std::mem::take(&mut blank_lines).min(MAX_BLANK_LINES);
        Some(Line { blank_lines_before, is_cut, ..Line::new(base + start as u64, text, envelope, clock) })
    })
}

/// Joins the parts of each line. The two streams of a container may be in the middle of a line each.
pub fn joined<'b>(parts: impl Iterator<Item = Record<'b>>) -> Vec<Record<'b>> {
    let mut whole: Vec<Record> = Vec::new();
    let mut unfinished: [Option<usize>; 2] = [None; 2];
    for part in parts {
        let Some(envelope) = part.envelope else {
            whole.push(part);
            continue;
        };
        let (slot, is_partial) = (&mut unfinished[usize::from(envelope.is_stderr)], part.is_partial);
        let index = slot.unwrap_or(whole.len());
        match whole.get_mut(index) {
            Some(line) if line.bytes.len() <= MAX_LINE_BYTES => line.bytes.to_mut().extend_from_slice(&part.bytes),
            Some(_) => {}
            None => whole.push(part),
        }
        *slot = is_partial.then_some(index);
    }
    whole
}

pub fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    let mut text = match bytes.get(..MAX_LINE_BYTES).filter(|start| start.len() < bytes.len()) {
        Some(start) => format!("{}…", text::decode_utf8(without_last_word(start))).into(),
        None => text::decode_utf8(bytes.trim_ascii_end()),
    };
    if text.contains('\x1b') {
        text = without_colours(&text).into();
    }
    if text.ends_with('}') && text.contains("\\u") {
        text = with_letters_unescaped(&text).into();
    }
    text
}

/// Half of a secret may not be recognised, so a cut takes the whole of the word that it falls in.
fn without_last_word(bytes: &[u8]) -> &[u8] {
    let end = memchr::memrchr2(b' ', b'"', bytes).filter(|end| bytes.len() - end <= MAX_WORD_BYTES);
    end.map_or(bytes, |end| &bytes[..=end])
}

/// Drops the sequences such as `ESC [ 31 m`.
fn without_colours(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        match rest.strip_prefix(['m', 'K']) {
            Some(rest) => plain.push_str(rest),
            None => plain.extend(["\x1b[", piece]),
        }
    }
    plain
}

/// Many JSON encoders write `é` as `\u00e9`, which no one would search for. The result is the same JSON.
fn with_letters_unescaped(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, escape)) = rest.split_once('\\') {
        plain.push_str(before);
        let code = escape.strip_prefix('u').and_then(|digits| u32::from_str_radix(digits.get(..4)?, 16).ok());
        rest = match code.and_then(char::from_u32).filter(|c| !c.is_ascii() && c.is_alphanumeric()) {
            Some(letter) => {
                plain.push(letter);
                &escape[5..]
            }
            None => {
                let (escaped, after) = escape.split_at(usize::from(escape.starts_with('\\')));
                plain.extend(["\\", escaped]);
                after
            }
        };
    }
    plain + rest
}
