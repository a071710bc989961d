//! Finds secrets by their keys: `key = value`, `key: value`, `key value` and their kin, wherever they stand in a line.

mod syntax;
mod value;

use super::keys::Key;
use super::lines::{self, Line};
use super::pairs;
use crate::text::redact::names::is_name_byte;
use crate::text::redact::{Secrets, head};
use syntax::{Place, Setting};

struct Scanner<'t> {
    text: &'t str,
    is_shell: bool,
    secrets: &'t mut Secrets,
    plain_values: Vec<usize>,
    /// The end of the last block whose values were all hidden. Blocks inside it need no second look.
    collection_end: usize,
}

/// Returns the offsets of the values that were judged to be plain, in order.
pub(super) fn find(text: &str, lines: &[Line], is_shell: bool, secrets: &mut Secrets) -> Vec<usize> {
    let mut scanner = Scanner { text, is_shell, secrets, plain_values: Vec::new(), collection_end: 0 };
    let mut at = 0;
    for (index, line) in lines.iter().enumerate() {
        if at < line.end {
            at = scanner.in_line(line, &lines[index + 1..], at.max(line.body));
        }
    }
    scanner.plain_values.sort_unstable();
    scanner.plain_values
}

impl Scanner<'_> {
    /// Returns the offset to go on from, which is on a later line after a value of several lines.
    fn in_line(&mut self, line: &Line, following: &[Line], mut at: usize) -> usize {
        let text = self.text;
        let bytes = text.as_bytes();
        let mut place = Place { line, following, quote: None, is_prose: line.is_prose };
        while at < line.end {
            if !is_name_byte(bytes[at]) {
                follow_punctuation(text, at, &mut place);
                at += 1;
                continue;
            }
            let word_end = (at..line.end).find(|at| !is_name_byte(bytes[*at])).unwrap_or(line.end);
            let phrase = (at == line.body).then(|| phrase_length(line.body(text))).flatten();
            let name = at..phrase.map_or(word_end, |length| at + length);
            let is_paired = pairs::is_value_key(&text[name.clone()]) && pairs::has_secret_name(text, at);
            let key = match &text[name.clone()] {
                _ if is_paired => Key::Secret,
                // OpenSSL's lists of ciphers have `:!PSK:`.
                "PSK" | "kPSK" | "aPSK" if text[..at].ends_with(['!', ':', '+']) => Key::Lookalike,
                // cloud-init has its users' passwords under this key.
                "chpasswd" if text[name.end..].starts_with(':') => Key::Secret,
                name => Key::of(name),
            };
            let setting = (key != Key::Other).then(|| Setting::parse(text, name, key, place)).flatten();
            at = match setting.and_then(|setting| Some((self.judge(&setting)?, setting.place.quote))) {
                Some((end, quote)) => {
                    place.quote = quote;
                    end.max(word_end)
                }
                None => word_end,
            };
        }
        at
    }
}

/// Keeps track of the string or the comment that the line is in.
fn follow_punctuation(text: &str, at: usize, place: &mut Place) {
    let (byte, before) = (text.as_bytes()[at], text.as_bytes()[..at].last().copied().unwrap_or(b' '));
    match byte {
        b'"' | b'\'' if before == b'\\' => {}
        b'"' | b'\'' if place.quote == Some(byte) => place.quote = None,
        // An apostrophe inside a word opens no string.
        b'"' | b'\'' if place.quote.is_none() && !before.is_ascii_alphanumeric() => place.quote = Some(byte),
        b'#' if place.quote.is_none() && before.is_ascii_whitespace() => {
            place.is_prose = lines::is_sentence(&text[at + 1..place.line.end]);
        }
        _ => {}
    }
}

/// The length of a key of several words, such as Samba's `passwd program = ...` or Netdata's `api key = ...`.
fn phrase_length(body: &str) -> Option<usize> {
    let (before, _) = head(body).split_once('=')?;
    let phrase = before.trim_end();
    let is_phrase = phrase.bytes().all(|byte| byte.is_ascii_alphabetic() || b" _".contains(&byte));
    (is_phrase && phrase.len() < before.len() && phrase.split(' ').count() <= 6).then_some(phrase.len())
}
