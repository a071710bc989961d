//! Splits a log message into the words that folding compares, and masks those that are surely variable.
//!
//! Some logs separate their fields with punctuation, as in `guest|12|Started`. Each field is then a word, and so is each
//! separator, which is marked so that the pattern can be written as the log writes it.

pub(super) const VARIABLE: &str = "<*>";
pub(super) const MAX_WORDS: usize = 40;
/// A separator begins with this. It is white space, so no word of a message holds it.
const SEPARATOR_MARK: char = '\t';

/// Returns the message's words with a space between them, and their number.
pub(super) fn masked(message: &str) -> (String, usize) {
    let mut text = String::with_capacity(message.len());
    let mut count = 0;
    let mut push = |pieces: [&str; 2]| {
        if count > 0 {
            text.push(' ');
        }
        text.extend(pieces);
        count += 1;
    };
    let mut mark = [0; 1];
    let mark = &*SEPARATOR_MARK.encode_utf8(&mut mark);
    // Compact JSON has no spaces.
    let json: &[char] = if message.starts_with('{') { &['{', '}', '[', ']', '"', ','] } else { &[] };
    let words = message.split(|c: char| c.is_whitespace() || json.contains(&c));
    let mut fields_left = MAX_WORDS;
    for word in words.filter(|word| !matches!(*word, "" | ":")) {
        let has_digit = word.bytes().any(|byte| byte.is_ascii_digit());
        let (mut before, mut rest, mut was_variable) = ("", word, false);
        while !rest.is_empty() && fields_left > 0 {
            let (field, after, next) = split_field(rest);
            let is_in_address = has_digit && (before.contains(':') || after.contains(':')) && is_address_part(field);
            let pieces = if is_in_address { [VARIABLE, ""] } else { mask(field) };
            // Variables that follow each other are one, as the parts of a time or of an address are.
            let is_variable = pieces[0] == VARIABLE;
            if !(is_variable && was_variable) {
                if !before.is_empty() {
                    push([mark, before]);
                }
                push(pieces);
                fields_left -= 1;
            }
            (before, rest, was_variable) = (after, next, is_variable);
        }
    }
    (text, count)
}

pub(super) fn is_separator(word: &str) -> bool {
    word.starts_with(SEPARATOR_MARK)
}

/// Takes the spaces from around the separators in a text from [`masked`].
pub(super) fn as_written(text: &str) -> String {
    let mut written = String::with_capacity(text.len());
    let mut needs_space = false;
    for word in text.split(' ') {
        if needs_space && !is_separator(word) {
            written.push(' ');
        }
        written.push_str(word.trim_start_matches(SEPARATOR_MARK));
        needs_space = !is_separator(word);
    }
    written
}

/// Returns the first field, the separator after it, and the rest. Punctuation at either end of a word separates
/// nothing, and stays with its field.
fn split_field(word: &str) -> (&str, &str, &str) {
    // The parameters of a URL are not the log's fields.
    let is_url = word.contains('?') && word.contains('/');
    let separates =
        |c: char| c == '|' || c.is_ascii_control() || (!is_url && matches!(c, ',' | ';' | ':' | '&' | '[' | ']'));
    let inner = word.trim_start_matches(separates);
    let Some(length) = inner.trim_end_matches(separates).find(separates) else { return (word, "", "") };
    let (field, from_separator) = word.split_at(word.len() - inner.len() + length);
    let rest = from_separator.trim_start_matches(separates);
    (field, &from_separator[..from_separator.len() - rest.len()], rest)
}

/// A group of a MAC or IPv6 address may happen to have no digit.
fn is_address_part(field: &str) -> bool {
    let group = field.trim_matches(|c: char| !c.is_alphanumeric());
    group.len() <= 4 && group.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Replaces a variable word with `<*>`, and keeps the name in a word such as `user=7`. The result comes in two pieces,
/// to save an allocation.
fn mask(word: &str) -> [&str; 2] {
    let is_variable = |text: &str| text.bytes().any(|byte| byte.is_ascii_digit() || byte == b'/');
    match word.find('=').map(|at| word.split_at(at + 1)) {
        _ if !is_variable(word) => [word, ""],
        Some((name, _)) if !is_variable(name) => [name, VARIABLE],
        _ => [VARIABLE, ""],
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn pattern(message: &str) -> String {
        as_written(&masked(message).0)
    }

    #[test]
    fn a_time_an_address_or_a_url_is_one_variable_whatever_its_parts() {
        for word in [
            "12:03:04,567",
            "aa:1b:cc:dd:ee:ff",
            "fe80::ab:1",
            "[2001:db8::abcd]:80",
            "10.0.0.1:22",
            "1,2,3",
            "/find?q&in=a,b",
        ] {
            assert_eq!(pattern(&format!("from {word} on")), "from <*> on");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_message_with_no_variable_is_its_own_pattern(message in "[xé|,;\\[\\]&\x01]{1,9}( [x|,:]{2,5}){0,3}") {
            prop_assert_eq!(pattern(&message), message.as_str());
            let (text, count) = masked(&message);
            prop_assert_eq!(text.split(' ').count(), count);
        }
    }
}
