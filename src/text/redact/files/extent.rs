//! Where a value ends. In doubt it ends later, since a password may hold any character.

use std::ops::Range;

use super::lines::Line;
use crate::text::redact::names::is_name_byte;
use crate::text::redact::{REDACTED, head};

/// A string, or several that are joined into one.
pub(super) struct Quoted {
    pub inner: Range<usize>,
    /// The offset after the closing quote.
    pub end: usize,
}

/// The length of what opens a string here, and the quote that closes it. Python, Ruby and Erlang have prefixes.
pub(super) fn opening_quote(text: &str) -> Option<(usize, &'static str)> {
    const QUOTES: [&str; 6] = ["\"\"\"", "'''", "\\\"", "\"", "'", "`"];
    ["", "<<", "b", "r", "u", "f", "$", "@"].iter().find_map(|prefix| {
        let rest = text.strip_prefix(prefix)?;
        QUOTES.into_iter().find(|quote| rest.starts_with(quote)).map(|quote| (prefix.len() + quote.len(), quote))
    })
}

/// The string that starts here. If it is never closed, it runs to the end of the text.
pub(super) fn quoted(text: &str, start: usize) -> Option<Quoted> {
    let (opening, mut quote) = opening_quote(&text[start..])?;
    let first = start + opening;
    // An earlier redaction may have hidden the closing quote too. The lines after it are no part of the value.
    let is_hidden_to_line_end = text[first..].strip_prefix(REDACTED).is_some_and(|rest| rest.starts_with('\n'));
    let text = if is_hidden_to_line_end { &text[..first + REDACTED.len()] } else { text };
    let mut from = first;
    loop {
        let Some(close) = closing_quote(text, from, quote) else {
            return Some(Quoted { inner: first..text.len(), end: text.len() });
        };
        let end = close + quote.len();
        // A doubled quote, or `'a'"b"`, `"a" + "b"` and `'a' . 'b'`, goes on with the same value.
        let after = head(&text[end..]);
        let operand = after.trim_start_matches(' ').strip_prefix(['+', '.']).map(str::trim_start);
        let next = operand.unwrap_or(after);
        let ends_outer_string = operand.is_none() && next.get(1..).is_some_and(ends_word);
        match opening_quote(next).filter(|_| !ends_outer_string && quote != "\\\"") {
            Some((opening, next_quote)) => (from, quote) = (end + after.len() - next.len() + opening, next_quote),
            None if ends_word(after) || after.starts_with(['"', '\'', '\\']) && ends_word(&after[1..]) => {
                return Some(Quoted { inner: first..close, end });
            }
            None if quote == "\\\"" => return Some(Quoted { inner: first..close, end }),
            None => {
                let end = word_end(text, end);
                return Some(Quoted { inner: first..end, end });
            }
        }
    }
}

fn ends_word(after: &str) -> bool {
    after.chars().next().is_none_or(|c| c.is_whitespace() || ",;:)]}>/=".contains(c))
}

fn closing_quote(text: &str, from: usize, quote: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = from;
    while at < bytes.len() {
        if bytes[at..].starts_with(quote.as_bytes()) {
            return Some(at);
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    None
}

/// The end of a word, in which a backslash may escape a blank.
pub(super) fn word_end(text: &str, start: usize) -> usize {
    let bytes = text.as_bytes();
    let ends = |at: &usize| bytes[*at] == b'\n' || (bytes[*at].is_ascii_whitespace() && !bytes[..*at].ends_with(b"\\"));
    (start..bytes.len()).find(ends).unwrap_or(bytes.len())
}

/// The end of an unquoted value among others on its line, as in `{password: two words, port: 1}`.
pub(super) fn item_end(line: &str, start: usize, enclosing_quote: Option<u8>) -> usize {
    let bytes = line.as_bytes();
    let ends = |at: &usize| match bytes[*at] {
        b',' | b';' => line[at + 1..].starts_with(' ') && leading_key(line[at + 1..].trim_start()).is_some(),
        b'}' | b']' => line[at + 1..].starts_with([',', '}', ']']) && !line[..=*at].ends_with(REDACTED),
        byte => Some(byte) == enclosing_quote && ends_word(&line[at + 1..]),
    };
    (start..bytes.len()).find(ends).unwrap_or(bytes.len())
}

/// The key of a text that starts as `key: `, `"key":`, `key = ` or `key {` does, and the length up to its value.
pub(super) fn leading_key(text: &str) -> Option<(&str, usize)> {
    let text = head(text);
    let (name, after) = match text.chars().next()? {
        quote @ ('"' | '\'') => text[1..].split_once(quote)?,
        _ => text.split_at(text.bytes().take_while(|byte| is_name_byte(*byte) || b"$@".contains(byte)).count()),
    };
    let sign = after.trim_start_matches([' ', '\t']);
    let is_quoted = text.starts_with(['"', '\'']);
    let value = match sign.as_bytes() {
        [b'=', b'>', ..] => &sign[2..],
        // Base64 ends in these signs.
        [b'='] | [b'=', b'=' | b'\n', ..] if sign.len() == after.len() => return None,
        [b'=', ..] | [b':'] | [b':', b' ' | b'\t' | b'\n', ..] => &sign[1..],
        [b':', ..] if is_quoted => &sign[1..],
        [b'{'] | [b'{', b' ' | b'\n', ..] => sign,
        _ => return None,
    };
    (!name.is_empty() && !name.contains('\n')).then_some((name, text.len() - value.len()))
}

/// The offset after the bracket that closes the one at `start`, or else the end of the text.
pub(super) fn bracket_end(text: &str, start: usize) -> usize {
    let bytes = text.as_bytes();
    let (mut depth, mut at) = (0usize, start);
    while at < bytes.len() {
        match bytes[at] {
            b'[' | b'{' | b'(' => depth += 1,
            b']' | b'}' | b')' if depth <= 1 => return at + 1,
            b']' | b'}' | b')' => depth -= 1,
            // An apostrophe inside a word opens no string.
            b'"' | b'\'' if !bytes[..at].last().is_some_and(u8::is_ascii_alphanumeric) => {
                at = closing_quote(text, at + 1, &text[at..=at]).unwrap_or(bytes.len());
            }
            _ => {}
        }
        at += 1;
    }
    bytes.len()
}

/// The lines after `key` that belong to it by their indentation. `column` is where the key stands in its line. The items
/// of a YAML list may stand in that same column.
pub(super) fn indented<'l>(text: &str, key: &Line, column: usize, following: &'l [Line]) -> &'l [Line] {
    let belongs = |line: &&Line| match (key.is_comment, line.is_comment) {
        (true, false) => false,
        (false, true) => true,
        _ => {
            let is_item = line.indentation() == column && line.body(text).starts_with("- ");
            line.is_blank() || line.indentation() > column || is_item
        }
    };
    let block = &following[..following.iter().take_while(belongs).count()];
    let last =
        block.iter().rposition(|line| !line.is_blank() && line.indentation() >= column + usize::from(line.is_comment));
    &block[..last.map_or(0, |last| last + 1)]
}
