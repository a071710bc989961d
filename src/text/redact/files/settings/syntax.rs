//! Reads what stands between a key and its value.

use std::ops::Range;

use crate::text::redact::files::extent::opening_quote;
use crate::text::redact::files::keys::{self, Key};
use crate::text::redact::files::lines::Line;
use crate::text::redact::{head, is_in_list, names, tail};

const ASSIGNMENTS: [&str; 11] = ["===", "!==", "||=", "==", "!=", ":=", "=>", "?=", "+=", ".=", "="];
/// These may come before the key of a setting that has the line to itself.
const DECLARATIONS: &str = "- export local readonly declare my our let var const set setenv env define default option";

/// What surrounds a word.
#[derive(Clone, Copy)]
pub(super) struct Place<'t> {
    pub line: &'t Line,
    pub following: &'t [Line],
    /// The quote of the string that the word is in.
    pub quote: Option<u8>,
    pub is_prose: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sign {
    Equals,
    Colon,
    /// The value is the next argument, as in `define('KEY', 'value')`, `{key, "value"}` and `setKey("value")`.
    Argument,
    Blank,
}

pub(super) struct Setting<'t> {
    pub name: &'t str,
    pub key: Key,
    pub sign: Sign,
    /// No blank follows the sign, as in a shell's `KEY=value`.
    pub is_tight: bool,
    /// The key's column, if it starts its line. The value is then all the rest.
    pub column: Option<usize>,
    /// The string that the value is in starts with the key, as in `"KEY=two words"`.
    pub fills_string: bool,
    pub value: usize,
    pub place: Place<'t>,
}

impl<'t> Setting<'t> {
    pub fn parse(text: &'t str, name: Range<usize>, mut key: Key, mut place: Place<'t>) -> Option<Self> {
        let line = place.line;
        let (before, after) = (&text[line.body..name.start], &text[name.end..line.end]);
        let name = &text[name];
        // A subscript may follow the key, as in `passwords['ann'] = ...`.
        let subscript = head(after).strip_prefix('[').and_then(|inside| inside.find(']'));
        let after = subscript.filter(|_| key == Key::Secret).map_or(after, |length| &after[length + 1..]);
        let closed = after.trim_start_matches(['\\', '"', '\'', ']', '}']);
        let closers = &after[..after.len() - closed.len()];
        let is_quoted = closers.contains(['"', '\'']);
        if place.quote.is_some_and(|quote| after.as_bytes().first() == Some(&quote)) {
            place.quote = None;
        }
        // Erlang closes a binary with `>>`.
        let closed = closed.strip_prefix(">>").filter(|_| is_quoted).unwrap_or(closed);
        let rest = closed.trim_start();
        let starts_line =
            before.len() <= 32 && place.quote.is_none() && is_declaration(before) && !name.starts_with('-');
        let (sign, value) = if let Some(value) = ASSIGNMENTS.iter().find_map(|sign| rest.strip_prefix(sign)) {
            (Sign::Equals, value)
        } else if before.ends_with('/') {
            return None;
        } else if let Some(value) = rest.strip_prefix(':') {
            // LDIF has two colons before base64. A module's path and a URL are no settings.
            let value = value.strip_prefix(": ").unwrap_or(value);
            (Sign::Colon, Some(value).filter(|value| !value.starts_with(':') && !value.starts_with("//"))?)
        } else if let Some(value) = rest.strip_prefix(',').filter(|_| is_quoted || before.ends_with('{')) {
            let is_last_in_line =
                value.trim().is_empty() && (name.starts_with('-') || tail(before).contains(['(', '{']));
            (Sign::Argument, Some(value).filter(|_| is_last_in_line || is_string_or_list(value.trim_start()))?)
        } else if let Some(value) = closed.strip_prefix('(') {
            (Sign::Argument, Some(value).filter(|value| opening_quote(value.trim_start()).is_some())?)
        } else {
            let is_variable = before.ends_with(['$', '%']) || before.ends_with("${");
            let is_switch = name.starts_with('-') && key != Key::Lookalike && !names::is_secret_option(name);
            let has_blank = rest.len() < closed.len() || rest.is_empty();
            // The word is one of a list, ends a sentence, or is a file's name.
            let is_mention = before.ends_with(',') || name.ends_with('.') || (name.ends_with(".key") && !starts_line);
            // After an XML tag or an attribute comes another attribute, and not its value.
            let next_word = head(rest).split(' ').next().unwrap_or_default();
            if next_word.contains("=\"") && text[line.body..].starts_with('<') || keys::names_upstream(name) {
                key = Key::Lookalike;
            }
            if !has_blank || is_switch || is_mention || closers.contains(['}', ']']) || (is_variable && !starts_line) {
                return None;
            }
            (Sign::Blank, closed)
        };
        let column = || line.indentation() + before.len() - before.trim_start_matches(['-', ' ']).len();
        Some(Self {
            name,
            key,
            sign,
            is_tight: !value.starts_with(char::is_whitespace),
            column: starts_line.then(column),
            fills_string: place.quote.is_some_and(|quote| before.as_bytes().last() == Some(&quote)),
            value: line.end - value.trim_start().len(),
            place,
        })
    }
}

fn is_declaration(before: &str) -> bool {
    let words = before.trim_end_matches(['"', '\'', '$', '@', ':']);
    (words.is_empty() || words.ends_with([' ', '\t']))
        && words.split_whitespace().all(|word| is_in_list(DECLARATIONS, word))
}

fn is_string_or_list(text: &str) -> bool {
    opening_quote(text).is_some() || text.starts_with('[')
}
