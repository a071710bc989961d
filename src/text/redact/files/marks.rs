//! Puts marks in the place of a file's secrets, line by line.

use std::ops::Range;

use super::lines::without_comment_mark;
use crate::text::redact::{REDACTED, Secrets};

/// A secret of several lines gets a mark on each, so that line numbers stay true.
pub(super) fn replace(text: &str, secrets: Secrets) -> String {
    let mut clean = String::with_capacity(text.len());
    let mut copied = 0;
    for secret in merged(text, secrets) {
        copy_without_padding(&text[copied..secret.start], copied > 0, &mut clean);
        let mut parts = text[secret.clone()].split('\n');
        let first = parts.next().unwrap_or_default();
        clean += if first.trim().is_empty() { first } else { REDACTED };
        let is_commented_out = secret.len() > first.len() && ends_in_comment(&clean);
        for part in parts {
            let hidden = if is_commented_out { without_comment_mark(part) } else { part.trim_start() };
            clean.extend(["\n", &part[..part.len() - hidden.len()], if hidden.is_empty() { "" } else { REDACTED }]);
        }
        copied = secret.end;
    }
    copy_without_padding(&text[copied..], copied > 0, &mut clean);
    clean
}

fn ends_in_comment(text: &str) -> bool {
    let line = text.rsplit('\n').next().unwrap_or(text);
    without_comment_mark(line).len() < line.trim_start().len()
}

/// Blanks that line up the next column would tell the length of the secret before them, so only one is kept.
fn copy_without_padding(text: &str, follows_secret: bool, clean: &mut String) {
    let padded = text.trim_start_matches(['"', '\'', ',', ';', ')', ']', '}']);
    let rest = padded.trim_start_matches([' ', '\t']);
    if follows_secret && rest.len() < padded.len() {
        clean.extend([&text[..text.len() - padded.len()], " ", rest]);
    } else {
        *clean += text;
    }
}

/// Sorts the secrets and joins those that touch. Marks from an earlier redaction count as secrets, so that no rule can
/// cut one in two.
fn merged(text: &str, mut secrets: Secrets) -> Secrets {
    secrets.retain(|secret| !secret.is_empty());
    secrets.extend(text.match_indices(REDACTED).map(|(at, mark)| at..at + mark.len()));
    secrets.sort_by_key(|secret| secret.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for secret in secrets {
        let secret = text.floor_char_boundary(secret.start)..text.ceil_char_boundary(secret.end);
        match merged.last_mut() {
            Some(last) if secret.start <= last.end => last.end = last.end.max(secret.end),
            _ => merged.push(secret),
        }
    }
    merged
}
