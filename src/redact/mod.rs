//! The one place where passwords, tokens and keys are taken out of text from the host.
//!
//! Readers call it before they hand text on, so no filter or sort can probe a secret.

mod names;
mod programs;

use std::borrow::Cow;
use std::ops::Range;

pub use names::is_secret_name;
use names::{SECRET_WORDS, is_name_byte, is_secret_option};
use programs::OptionScan;

pub const REDACTED: &str = "[redacted]";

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

/// Free text: a log line, a kernel command line, a unit's property.
pub fn text(text: &str) -> Cow<'_, str> {
    let mut secrets = Vec::new();
    find_named(text, &mut secrets);
    find_in_urls(text, &mut secrets);
    find_private_keys(text, &mut secrets);
    replace(text, secrets)
}

/// One `name=value` whose end is known, such as a mount option: a secret value is taken out whole, spaces and all.
pub fn setting(setting: &str) -> Cow<'_, str> {
    match setting.split_once('=') {
        Some((name, value)) if !value.is_empty() && name.bytes().all(is_name_byte) && is_secret_name(name) => {
            format!("{name}={REDACTED}").into()
        }
        _ => text(setting),
    }
}

/// A command's arguments, joined by spaces.
pub fn command<'a>(arguments: impl IntoIterator<Item = &'a str>) -> String {
    let mut words: Vec<Cow<str>> = Vec::new();
    let mut scan = OptionScan::default();
    let mut value_is_next = false;
    for argument in arguments {
        let by_option = scan.secret_in(argument).map(|start| start..argument.len());
        words.push(match by_option {
            _ if value_is_next && !argument.starts_with("--") => REDACTED.into(),
            Some(secret) => replace(argument, vec![secret]),
            None => setting(argument),
        });
        value_is_next = is_secret_option(argument);
    }
    words.join(" ")
}

/// `name=value`, `name: value`, `"name": "value"`, `--name value`, `Bearer value`, and tokens known by their prefix.
fn find_named(text: &str, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let mut scan = OptionScan::default();
    let mut at = 0;
    while let Some(start) = (at..bytes.len()).find(|at| is_name_byte(bytes[*at])) {
        let end = (start..bytes.len()).find(|at| !is_name_byte(bytes[*at])).unwrap_or(bytes.len());
        let name = &text[start..end];
        let is_option = name.starts_with('-') && (start == 0 || bytes[start - 1].is_ascii_whitespace());
        let secret = if TOKEN_PREFIXES.iter().any(|(prefix, least)| is_marked_token(name, prefix, *least)) {
            Some(start..end)
        } else if let Some(offset) = scan.secret_in(if is_option { &text[value_at(text, start)] } else { name }) {
            Some(value_at(text, start + offset))
        } else if scan.expects_value() {
            let value = value_at(text, text.len() - text[end..].trim_start().len());
            scan.secret_in(&text[value.clone()]).map(|offset| value.start + offset..value.end)
        } else {
            value_start(text, name, end).map(|start| value_at(text, start))
        };
        at = secret.as_ref().map_or(end, |secret| secret.end.max(end));
        secrets.extend(secret.filter(|secret| !secret.is_empty()));
    }
}

fn is_marked_token(word: &str, prefix: &str, least: usize) -> bool {
    word.len() >= prefix.len() + least && word.starts_with(prefix)
}

/// Where the value of `name`, which ends at `end`, starts, if it is a secret.
fn value_start(text: &str, name: &str, end: usize) -> Option<usize> {
    let offset = |rest: &str| text.len() - rest.len();
    let after = &text[end..];
    let rest = after.trim_start_matches(['\\', '"', '\'']).trim_start_matches(' ');
    if let Some(value) = rest.strip_prefix("=>").or(rest.strip_prefix('=')) {
        // `password= next` has no value, but `password = value` has.
        let value = if after.starts_with("= ") { value } else { value.trim_start_matches(' ') };
        return is_secret_name(name).then(|| offset(value));
    }
    if let Some(value) = rest.strip_prefix(':') {
        // Prose says "host key: ..."; there only a quoted or a compound name is a label.
        let is_label = rest.len() < after.len() || !SECRET_WORDS.contains(&name.to_ascii_lowercase().as_str());
        let value = value.trim_start_matches(' ');
        let scheme = ["Bearer ", "Basic ", "Token ", "bearer ", "token "].iter().find_map(|s| value.strip_prefix(s));
        let is_cookie = name.eq_ignore_ascii_case("cookie");
        return ((is_label || is_cookie) && is_secret_name(name)).then(|| offset(scheme.unwrap_or(value)));
    }
    let value = after.strip_prefix(' ')?.trim_start_matches(' ');
    let sql_password =
        (name == "PASSWORD" || name == "BY" && text[..end].ends_with("IDENTIFIED BY")) && value.starts_with('\'');
    let follows = name == "Bearer" || sql_password || (is_secret_option(name) && !value.starts_with("--"));
    follows.then(|| offset(value))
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

/// `scheme://user:password@host`, and the Go drivers' `user:password@tcp(host)`.
fn find_in_urls(text: &str, secrets: &mut Vec<Range<usize>>) {
    if !text.contains('@') {
        return;
    }
    let mut start = 0;
    for word in text.split_inclusive(char::is_whitespace) {
        let mut parts = word.split("://");
        let bare = parts.next().unwrap_or(word);
        let mut offset = start + bare.len();
        if let Some(at) = bare.rfind("@tcp(").or(bare.rfind("@unix(")) {
            secrets.extend(bare[..at].find(':').map(|colon| start + colon + 1..start + at));
        }
        for part in parts {
            offset += "://".len();
            secrets.extend(url_password(part).map(|found| offset + found.start..offset + found.end));
            offset += part.len();
        }
        start += word.len();
    }
}

fn url_password(after_scheme: &str) -> Option<Range<usize>> {
    let user_info = &after_scheme[..after_scheme.rfind('@')?];
    match user_info.split_once(':') {
        Some((user, _)) if user.contains('/') => None,
        // `host:8080/path/@name` has a port there, not a password.
        Some((_, rest)) if rest.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok()) => None,
        Some((user, _)) => Some(user.len() + 1..user_info.len()),
        // A long user name with no password is a token.
        None => Some(0..user_info.len()).filter(|_| user_info.len() >= 20 && !user_info.contains('/')),
    }
}

fn find_private_keys(text: &str, secrets: &mut Vec<Range<usize>>) {
    const MARK: &str = "PRIVATE KEY-----";
    if let Some(start) = text.find(MARK).map(|at| at + MARK.len()) {
        secrets.push(start..text[start..].rfind("-----END").map_or(text.len(), |end| start + end));
    }
}

fn replace(text: &str, mut secrets: Vec<Range<usize>>) -> Cow<'_, str> {
    secrets.retain(|secret| !secret.is_empty());
    if secrets.is_empty() {
        return text.into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let (mut clean, mut copied) = (String::new(), 0);
    for secret in secrets {
        if secret.start >= copied {
            clean.extend([&text[copied..secret.start], REDACTED]);
        }
        copied = copied.max(secret.end);
    }
    (clean + &text[copied..]).into()
}

#[cfg(test)]
mod tests;
