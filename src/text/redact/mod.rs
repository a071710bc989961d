//! The one place where passwords, tokens and keys are taken out of text from the host.
//!
//! Readers call it before they hand text on, so no filter or sort can probe a secret. Every log line passes through,
//! so each rule looks at a byte a bounded number of times.

mod cards;
mod commands;
mod files;
mod generated;
mod iscsi;
mod labels;
mod logins;
mod names;
mod own;
mod programs;
mod prose;
mod redis;
pub mod signs;
mod site;
mod tokens;
mod urls;
mod values;
mod word_list;

#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use serde_json::Value;

pub use files::{config, environment_file};
use names::is_name_byte;
pub use names::is_secret_name;
pub use own::{add_secret, add_secrets_in};
pub use site::{Pattern, set_patterns};

pub const REDACTED: &str = "[redacted]";

/// Where in a text its secrets are. They may overlap.
type Secrets = Vec<Range<usize>>;

/// Redacts free text, such as a log line, a kernel command line or a unit's property.
pub fn text(text: &str) -> Cow<'_, str> {
    replace(text, recognised(text))
}

/// Redacts free text, and only then shortens it, since a secret that was cut might no longer be known for one.
pub fn shortened(whole: &str, max_bytes: usize) -> String {
    let mut shown = text(whole).into_owned();
    super::shorten_text(&mut shown, max_bytes);
    shown
}

/// Whether the built-in rules find a secret. The site's patterns and FleetMind's own secrets do not count.
pub fn holds_secret(text: &str) -> bool {
    !recognised(text).is_empty()
}

/// Redacts one `name=value` whose end is known, such as a mount option. A secret value is taken out whole, spaces and
/// all.
pub fn setting(setting: &str) -> Cow<'_, str> {
    let mut secrets = recognised(setting);
    secrets.extend(value_of_setting(setting));
    replace(setting, secrets)
}

/// Redacts a command's arguments, and joins them with spaces.
pub fn command<'a>(arguments: impl IntoIterator<Item = &'a str>) -> String {
    let arguments = Vec::from_iter(arguments);
    replace(&arguments.join(" "), commands::in_arguments(&arguments)).into_owned()
}

/// Redacts a command line that the history stored, perhaps under older rules or before a pattern was added.
pub fn stored_command(line: &str) -> String {
    command([line])
}

/// Redacts every string in the value, and hides the whole of any value whose key names a secret.
pub fn json(value: &Value) -> Value {
    let entry = |(name, value): (&String, &Value)| {
        (text(name).into_owned(), if is_secret_name(name) { REDACTED.into() } else { json(value) })
    };
    match value {
        Value::String(string) => text(string).into(),
        Value::Array(items) => items.iter().map(json).collect(),
        Value::Object(entries) => entries.iter().map(entry).collect(),
        other => other.clone(),
    }
}

/// Whether two texts differ only in what is hidden, as when one was stored under other rules.
pub fn differ_only_in_marks(one: &str, other: &str) -> bool {
    let covers = |marked: &str, word: &str| {
        let ends = marked.split_once(REDACTED).zip(marked.rsplit_once(REDACTED));
        ends.is_some_and(|((start, _), (_, end))| {
            !word.contains(REDACTED) && word.starts_with(start) && word.ends_with(end)
        })
    };
    let mut pairs = one.split(' ').zip(other.split(' '));
    one.split(' ').count() == other.split(' ').count() && pairs.all(|(a, b)| a == b || covers(a, b) || covers(b, a))
}

fn recognised(text: &str) -> Secrets {
    let mut secrets = by_form(text);
    commands::find(text, false, &mut secrets);
    if tokens::is_line_of_key(text) {
        secrets.push(0..text.len());
    }
    secrets
}

/// The secrets that can be found without knowing which program a word belongs to.
fn by_form(text: &str) -> Secrets {
    let mut secrets = Vec::new();
    labels::find(text, &mut secrets);
    urls::find(text, &mut secrets);
    cards::find(text, &mut secrets);
    secrets.extend(tokens::private_key(text));
    secrets.retain(|secret| !secret.is_empty());
    secrets
}

fn value_of_setting(setting: &str) -> Option<Range<usize>> {
    // The name may itself be an option's value: `--env=PASSWORD=...`.
    let names = setting.split_inclusive('=').take(2).map_while(|name| name.strip_suffix('='));
    let mut start = 0;
    for name in names.take_while(|name| name.bytes().all(is_name_byte)) {
        start += name.len() + 1;
        if is_secret_name(name) {
            return Some(start..setting.len()).filter(|_| values::is_secret(name, &setting[start..]));
        }
    }
    None
}

/// Hides these secrets, and also FleetMind's own and the matches of the site's patterns.
fn replace(text: &str, mut secrets: Secrets) -> Cow<'_, str> {
    own::find(text, &mut secrets);
    site::find(text, &mut secrets);
    secrets.retain(|secret| text.get(secret.clone()).is_some_and(|value| !value.is_empty()));
    if secrets.is_empty() {
        return text.into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let mut clean = String::new();
    let mut copied = 0;
    for secret in secrets {
        if secret.start >= copied {
            clean.extend([&text[copied..secret.start], REDACTED]);
        }
        copied = copied.max(secret.end);
    }
    (clean + &text[copied..]).into()
}

/// Whether a list, written with spaces between its words, has this one in any letter case.
fn is_in_list(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// As much of a text's start as any rule judges it by.
fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(160)]
}

/// As much of a text's end as any rule looks back at.
fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(80))..]
}
