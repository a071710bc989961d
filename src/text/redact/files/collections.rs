//! Hides the values in a list, a map or a section that is secret as a whole, such as `passwords:`. Keys stay.

use std::ops::Range;

use super::keys::{self, Key};
use super::{extent, lines, plain_values};
use crate::text::redact::{REDACTED, Secrets};

pub(super) fn find(text: &str, collection: Range<usize>, secrets: &mut Secrets) {
    let text = &text[..collection.end];
    let mut at = collection.start;
    while at < text.len() {
        let end = text[at..].find('\n').map_or(text.len(), |length| at + length);
        let body = lines::without_comment_mark(&text[at..end]);
        let is_comment = body.len() < text[at..end].trim_start().len();
        if !(is_comment && lines::is_sentence(body)) {
            in_line(&text[..end], end - body.len(), secrets);
        }
        at = end + 1;
    }
}

fn in_line(line: &str, mut at: usize, secrets: &mut Secrets) {
    let mut name = "";
    // After a bracket on the same line, commas part the values. Otherwise a value runs to the end of the line.
    let mut is_in_brackets = false;
    while let Some(c) = line[at..].chars().next() {
        let rest = &line[at..];
        if rest.starts_with(REDACTED) {
            at += REDACTED.len();
        } else if c.is_whitespace() || ",;)]}".contains(c) || rest.starts_with("- ") || rest == "---" {
            at += if rest == "---" { rest.len() } else { c.len_utf8() };
        } else if "[{(".contains(c) {
            (name, is_in_brackets) = ("", true);
            at += 1;
        } else if let Some((key, length)) = extent::leading_key(rest).filter(|_| name.is_empty()) {
            name = key;
            at += length;
        } else {
            let (value, end) = match extent::quoted(line, at) {
                Some(string) => (string.inner, string.end),
                None => {
                    let ends: &[char] = if is_in_brackets { &[',', ']', '}'] } else { &[] };
                    let value = &rest[..rest.find(ends).unwrap_or(rest.len())];
                    (at..at + value.trim_end().trim_end_matches([',', ';']).len(), at + value.len())
                }
            };
            let is_description = keys::describes(name) && !Key::of(name).may_hold_secret();
            if !is_description && !plain_values::is_plain(name, Key::MentionsSecret, &line[value.clone()]) {
                secrets.push(value);
            }
            (name, at) = ("", end);
        }
    }
}
