//! Secrets in free text that a name, an option or their own prefix gives away.

use std::ops::Range;

use super::names::{is_everyday_word, is_name_byte, is_plainly_an_option, is_secret_name, is_secret_option};
use super::programs::OptionScan;

/// Issuers that mark their tokens, and the fewest characters that follow the mark.
const TOKEN_PREFIXES: [(&str, usize); 17] = [
    ("ghp_", 20),
    ("gho_", 20),
    ("ghs_", 20),
    ("ghu_", 20),
    ("github_pat_", 20),
    ("glpat-", 20),
    ("xoxb-", 10),
    ("xoxp-", 10),
    ("sk-", 20),
    ("sk_live_", 16),
    ("AKIA", 16),
    ("ASIA", 16),
    ("AIza", 30),
    ("hvs.", 20),
    ("hf_", 30),
    ("npm_", 30),
    ("eyJ", 30),
];

/// Each byte is looked at a bounded number of times: a value that was searched is then skipped.
pub(super) fn find(text: &str, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let mut scan = OptionScan::default();
    let mut at = 0;
    while let Some(start) = (at..bytes.len()).find(|at| is_name_byte(bytes[*at])) {
        let end = (start..bytes.len()).find(|at| !is_name_byte(bytes[*at])).unwrap_or(bytes.len());
        let name = &text[start..end];
        let is_option = name.starts_with('-') && (start == 0 || bytes[start - 1].is_ascii_whitespace());
        let word = if is_option { &text[value_at(text, start)] } else { name.trim_start_matches('-') };
        at = end;
        let secret = if is_marked_token(name) {
            Some(start..end)
        } else if let Some(offset) = scan.secret_in(word) {
            Some(value_at(text, start + offset))
        } else if scan.expects_value() {
            let value = value_at(text, text.len() - text[end..].trim_start().len());
            at = at.max(value.end);
            scan.secret_in(&text[value.clone()]).map(|offset| value.start + offset..value.end)
        } else {
            // A value that is skipped must still count as the option's.
            labelled_value(text, start..end).inspect(|_| _ = scan.secret_in(""))
        };
        at = secret.as_ref().map_or(at, |secret| secret.end.max(at));
        secrets.extend(secret);
    }
}

fn is_marked_token(word: &str) -> bool {
    let is_random = |rest: &str| rest.bytes().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
    let fits = |(prefix, least): &(&str, usize)| {
        word.strip_prefix(prefix).is_some_and(|rest| rest.len() >= *least && is_random(rest))
    };
    word.len() >= 15 && TOKEN_PREFIXES.iter().any(fits)
}

/// `name=value`, `name: value`, `"name": "value"`, `--name value`, `Bearer value` and SQL's `PASSWORD 'value'`.
fn labelled_value(text: &str, label: Range<usize>) -> Option<Range<usize>> {
    let (before, name, after) = (&text[..label.start], &text[label.clone()], &text[label.end..]);
    let offset = |rest: &str| text.len() - rest.len();
    let rest = after.trim_start_matches(['\\', '"', '\'']).trim_start_matches([' ', '\t']);
    let Some(value) = ["=>", "=", ":"].iter().find_map(|sign| rest.strip_prefix(sign)) else {
        let value = after.strip_prefix([' ', '\t'])?.trim_start_matches([' ', '\t']);
        let follows_identified =
            || before.split_whitespace().next_back().is_some_and(|word| word.eq_ignore_ascii_case("identified"));
        let is_sql = value.starts_with('\'')
            && (name.eq_ignore_ascii_case("password") || (name.eq_ignore_ascii_case("by") && follows_identified()));
        // `aws_secret_access_key VALUE`, but not "db_password is missing".
        let looks_random = || {
            value.bytes().take_while(u8::is_ascii_graphic).take(12).filter(|byte| !byte.is_ascii_lowercase()).count()
                > 2
        };
        let is_setting = name.contains('_') && looks_random() && is_secret_name(name);
        let follows =
            name == "Bearer" || is_sql || is_setting || (is_secret_option(name) && !is_plainly_an_option(value));
        return follows.then(|| value_at(text, offset(value)));
    };
    let is_header = ["authorization", "proxy-authorization", "cookie", "set-cookie"]
        .iter()
        .any(|header| header.eq_ignore_ascii_case(name));
    if !is_header && (!is_secret_name(name) || (after.starts_with(':') && is_everyday_word(name))) {
        return None;
    }
    // `password= next` has no value, but `password = value` has.
    let value = if after.starts_with("= ") { value } else { value.trim_start_matches([' ', '\t']) };
    let until = |ends: &[char]| offset(value)..offset(value) + value.find(ends).unwrap_or(value.len());
    Some(match () {
        () if value.starts_with(['"', '\'', '\\']) => value_at(text, offset(value)),
        // A scheme and its credential, or a list of cookies.
        () if is_header => until(&['"', '\'', '\n']),
        // The quotes are around the name and the value together.
        () if after.starts_with('=') && before.ends_with(['"', '\'']) => until(&['"', '\'', '\n']),
        // In a connection string, spaces are part of the value.
        () if before.ends_with(';') => until(&[';', '"', '\n']),
        () => value_at(text, offset(value)),
    })
}

/// A quoted value runs to its closing quote, and a bare one to white space. Commas and the like may be part of a
/// password, so they end it only before another `name=`.
fn value_at(text: &str, start: usize) -> Range<usize> {
    let rest = &text[start..];
    if let Some(quote) = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote)) {
        let inner = &rest[quote.len()..];
        let close = inner.match_indices(quote).find(|(at, _)| !inner[..*at].ends_with('\\'));
        return start + quote.len()..start + quote.len() + close.map_or(inner.len(), |(at, _)| at);
    }
    let ends_value = |(at, c): &(usize, char)| match c {
        ',' | ';' | '&' => rest[at + 1..].bytes().find(|byte| !is_name_byte(*byte)) == Some(b'='),
        '"' | '\'' => rest[at + 1..].chars().next().is_none_or(char::is_whitespace),
        _ => c.is_whitespace(),
    };
    start..start + rest.char_indices().find(ends_value).map_or(rest.len(), |(at, _)| at)
}
