//! Shortens an entry of several lines. A stack trace has its cause at its end, so cutting that off would lose it.

use std::collections::BTreeSet;

use crate::text::shorten_text;

const OMISSION: &str = "…";
/// The parts of a pattern's text: the line that introduces a trace, and its exception.
const GIST_BYTES: [usize; 2] = [120, 175];

fn is_frame(line: &str) -> bool {
    line.is_empty() || line.starts_with([' ', '\t'])
}

fn shortened(line: &str, bytes: usize) -> String {
    let mut line = line.to_owned();
    shorten_text(&mut line, bytes);
    line
}

/// Leaves lines out until the message fits, and returns whether it did. It keeps, in this order, the first line, one
/// that `is_sought`, the exceptions from the last back, and the frames at both ends.
pub(super) fn abridge(message: &mut String, bytes: usize, is_sought: impl Fn(&str) -> bool) -> bool {
    if message.len() <= bytes || !message.contains('\n') {
        return shorten_text(message, bytes);
    }
    let lines = Vec::from_iter(message.split('\n'));
    let sought = lines.iter().position(|line| is_sought(line));
    let exceptions = (0..lines.len()).rev().filter(|index| !is_frame(lines[*index]));
    let from_both_ends = (0..lines.len()).flat_map(|index| [index, lines.len() - 1 - index]);
    let (mut kept, mut room) = (BTreeSet::new(), bytes.saturating_sub(OMISSION.len()));
    for index in [0].into_iter().chain(sought).chain(exceptions).chain(from_both_ends) {
        let cost = lines[index].len().min(bytes / 3) + OMISSION.len() + 2;
        if !kept.contains(&index) {
            let Some(left) = room.checked_sub(cost) else { break };
            room = left;
            kept.insert(index);
        }
    }
    let shown = (0..lines.len()).filter_map(|index| match kept.contains(&index) {
        true => Some(shortened(lines[index], bytes / 3)),
        false => (index == 0 || kept.contains(&(index - 1))).then(|| OMISSION.to_owned()),
    });
    *message = Vec::from_iter(shown).join("\n");
    shorten_text(message, bytes);
    true
}

/// What tells one trace from another: its first line, and its last exception.
pub(super) fn gist(message: String) -> String {
    let Some((first, rest)) = message.split_once('\n') else { return message };
    let mut others = rest.lines().rev().filter(|line| !is_frame(line));
    let names_exception = |line: &&str| ["Error", "Exception", "Caused by"].iter().any(|word| line.contains(word));
    match others.clone().find(names_exception).or_else(|| others.next()) {
        Some(last) => format!("{}\n{}", shortened(first, GIST_BYTES[0]), shortened(last, GIST_BYTES[1])),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn trace(exception: &str) -> String {
        let frames = String::from_iter((0..50).map(|line| format!("  File \"app.py\", line {line}, in run\n")));
        format!("ERROR request failed\nTraceback (most recent call last):\n{frames}{exception}")
    }

    #[test]
    fn a_trace_keeps_its_exception_and_the_line_that_was_sought() {
        let mut message = trace("OSError: No space left");
        assert!(abridge(&mut message, 400, |line| line.contains("line 25")));
        assert!(message.starts_with("ERROR request failed\nTraceback") && message.ends_with("OSError: No space left"));
        assert!(message.contains("\n…\n  File \"app.py\", line 25, in run\n…\n"), "{message}");
        assert_eq!(gist(trace("KeyError: 'a'")), "ERROR request failed\nKeyError: 'a'");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_result_fits_and_what_fits_is_unchanged(text in "( ?[aé]{0,60}\n){0,20}", bytes in 40..600usize) {
            let mut message = text.clone();
            prop_assert_eq!(abridge(&mut message, bytes, |_| false), text.len() > bytes);
            prop_assert!(message.len() <= bytes && (text.len() > bytes || message == text));
        }
    }
}
