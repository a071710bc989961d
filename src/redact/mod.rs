//! The one place where passwords, tokens and keys are taken out of text from the host.
//!
//! Readers call it before they hand text on, so no filter or sort can probe a secret.

mod labels;
mod names;
mod programs;
mod urls;

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

pub use names::is_secret_name;
use names::{is_name_byte, is_plainly_an_option, is_secret_option};
use programs::OptionScan;

pub const REDACTED: &str = "[redacted]";

/// Values that show a setting to be a switch, and not a secret.
const SWITCH_VALUES: [&str; 7] = ["", "true", "false", "yes", "no", "on", "off"];

/// Free text: a log line, a kernel command line, a unit's property.
pub fn text(text: &str) -> Cow<'_, str> {
    let mut secrets = Vec::new();
    labels::find(text, &mut secrets);
    urls::find(text, &mut secrets);
    secrets.extend(private_key(text));
    replace(text, secrets)
}

/// One `name=value` whose end is known, such as a mount option: a secret value is taken out whole, spaces and all.
pub fn setting(setting: &str) -> Cow<'_, str> {
    // The name may itself be an option's value: `--env=PASSWORD=...`.
    let names = setting.split_inclusive('=').take(2).map_while(|name| name.strip_suffix('='));
    let mut value_start = 0;
    for name in names.take_while(|name| name.bytes().all(is_name_byte)) {
        value_start += name.len() + 1;
        if is_secret_name(name) {
            return replace_from(setting, value_start);
        }
    }
    text(setting)
}

/// A command's arguments, joined by spaces.
pub fn command<'a>(arguments: impl IntoIterator<Item = &'a str>) -> String {
    let mut words: Vec<Cow<str>> = Vec::new();
    let mut scan = OptionScan::default();
    let mut value_is_next = false;
    for argument in arguments {
        let by_label = (value_is_next && !is_plainly_an_option(argument)).then_some(0);
        let start = by_label.or(scan.secret_in(argument));
        words.push(start.map_or_else(|| setting(argument), |start| replace_from(argument, start)));
        // As in `configure set aws_secret_access_key VALUE`.
        let is_setting = words.len() > 1 && argument.contains('_') && argument.bytes().all(is_name_byte);
        value_is_next = start.is_none() && (is_secret_option(argument) || (is_setting && is_secret_name(argument)));
    }
    words.join(" ")
}

fn private_key(text: &str) -> Option<Range<usize>> {
    const MARK: &str = "PRIVATE KEY-----";
    // A log keeps each line of a key as an entry of its own.
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
    let is_mixed =
        || [u8::is_ascii_uppercase, u8::is_ascii_lowercase].iter().all(|case| text.bytes().filter(case).count() > 4);
    if (matches!(text.len(), 64 | 70 | 76) || text.ends_with('=')) && text.bytes().all(is_base64) && is_mixed() {
        return Some(0..text.len());
    }
    let start = text.find(MARK)? + MARK.len();
    Some(start..text[start..].rfind("-----END").map_or(text.len(), |end| start + end))
}

fn replace_from(text: &str, start: usize) -> Cow<'_, str> {
    replace(text, Vec::from_iter(Some(start..text.len())))
}

fn replace(text: &str, mut secrets: Vec<Range<usize>>) -> Cow<'_, str> {
    secrets.retain(|secret| text.get(secret.clone()).is_some_and(|value| !SWITCH_VALUES.contains(&value)));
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
