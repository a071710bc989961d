//! The lines of a text that `match`, `offset` and `lines` choose. The text is redacted already, so nothing here,
//! not even a count, can tell of a hidden value.

use regex::bytes::Regex;
use ring::digest;
use schemars::JsonSchema;
use serde::Serialize;

use crate::answer::budget::{self, json_bytes};
use crate::answer::{Gap, ToolError};
use crate::host::Host;
use crate::host::file_listing::contents::line_ends_of;
use crate::query::pattern;
use crate::text::shorten_text;

/// The room that one line's number takes in the result.
const NUMBER_BYTES: usize = 8;

pub struct Selection {
    pattern: Option<(String, Regex)>,
    lines: Option<usize>,
    offset: usize,
    pub has_fingerprint: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Excerpt {
    /// In the whole file, or the whole diff.
    total_lines: Option<usize>,
    matched_lines: Option<usize>,
    /// `crlf`, `cr` or `mixed`, unless it is `lf`. `text` does not show it.
    line_ends: Option<&'static str>,
    /// In a merge: a hash of all the chosen lines as redacted, those past the end of `text` included.
    fingerprint: Option<String>,
    /// With `match`: the number of each line of `text`, from 1.
    line_numbers: Option<Vec<usize>>,
    /// Redacted.
    text: Option<String>,
    truncated: Option<bool>,
    /// The `offset` of the lines that follow.
    next_offset: Option<usize>,
}

impl Excerpt {
    pub fn take_text(&mut self) -> Option<String> {
        self.text.take()
    }
}

impl Selection {
    pub fn new(pattern: Option<&str>, lines: Option<usize>, offset: Option<usize>) -> Result<Self, ToolError> {
        let compile = |text: &str| match pattern::compile(text, !pattern::has_capital(text)) {
            Ok(regex) => Ok((text.to_owned(), regex)),
            Err(why) => Err(ToolError(format!("argument `match`: {why}"))),
        };
        let pattern = pattern.map(compile).transpose()?;
        Ok(Self { pattern, lines, offset: offset.unwrap_or_default(), has_fingerprint: false })
    }

    pub fn pattern(&self) -> Option<&str> {
        self.pattern.as_ref().map(|(text, _)| text.as_str())
    }

    /// `rest` is what else the result holds, which leaves less room for the text.
    pub fn excerpt(&self, host: &Host, redacted: &str, rest: &impl Serialize) -> Excerpt {
        let mut room = budget::bytes_left_after(rest, self.lines.is_some());
        let is_chosen = |line: &str| self.pattern.as_ref().is_none_or(|(_, regex)| regex.is_match(line.as_bytes()));
        let wanted = self.offset..self.offset.saturating_add(self.lines.unwrap_or(usize::MAX));
        let (mut text, mut numbers, mut hash) = (String::new(), Vec::new(), digest::Context::new(&digest::SHA256));
        let (mut chosen_count, mut is_full) = (0, false);
        for (line, number) in redacted.lines().zip(1..).filter(|(line, _)| is_chosen(line)) {
            chosen_count += 1;
            if !wanted.contains(&(chosen_count - 1)) {
                continue;
            }
            let mut line = format!("{line}\n");
            hash.update(line.as_bytes());
            let bytes = json_bytes(&line) - 2 + if self.pattern.is_some() { NUMBER_BYTES } else { 0 };
            is_full |= bytes > room;
            // The first line is always given, so that paging always advances.
            if is_full && numbers.is_empty() {
                while json_bytes(&line) > room.max(64) {
                    let shorter = room.min(line.len() * 7 / 8);
                    shorten_text(&mut line, shorter);
                }
                let fix = if self.lines.is_some() { "look at it on the host" } else { "pass lines" };
                host.note(Gap::for_size(format!("the end of line {number}"), fix));
            } else if is_full {
                continue;
            }
            room = room.saturating_sub(bytes);
            text.push_str(&line);
            numbers.push(number);
        }
        let total_lines = redacted.lines().count();
        if numbers.last() == Some(&total_lines) && !redacted.ends_with('\n') && text.ends_with('\n') {
            text.pop();
        }
        let next_offset = Some(self.offset.saturating_add(numbers.len())).filter(|next| *next < chosen_count);
        if self.has_fingerprint && is_full && next_offset.is_some() {
            host.note(Gap::for_size("the end of text, which fingerprint covers too", "pass match or lines"));
        }
        let fingerprint = || hash.finish().as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        Excerpt {
            total_lines: Some(total_lines),
            matched_lines: self.pattern.is_some().then_some(chosen_count),
            line_ends: Some(line_ends_of(redacted.as_bytes())).filter(|_| redacted.contains('\r')),
            fingerprint: self.has_fingerprint.then(fingerprint),
            line_numbers: self.pattern.is_some().then_some(numbers),
            text: Some(text),
            truncated: next_offset.map(|_| true),
            next_offset,
        }
    }
}
