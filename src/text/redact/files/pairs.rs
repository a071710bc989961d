//! Settings whose name is itself a value, as in `{"name": "DB_PASSWORD", "value": "..."}`, in YAML, JSON or XML.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::expression;
use super::keys::Key;
use crate::text::redact::word_list::WordList;

/// How far from its value a name is looked for.
const REACH: usize = 400;

static VALUE_KEYS: WordList = WordList::new("value values val default param-value env-entry-value parametervalue");
static NAME: LazyLock<Regex> =
    LazyLock::new(|| expression(r#"(?:name|key|\bid|variable)["']?[ \t]*(?:=>|[:=>])\s*["']?([\w.:/-]+)"#));
/// What parts one pair from the next.
static BOUNDARY: LazyLock<Regex> =
    LazyLock::new(|| expression(r"\n[ \t#]*- |\}\s*,?\s*\{|/>|\n[ \t]*\[|</(?:property|entry|[\w-]*param(?:eter)?)>"));

pub(super) fn is_value_key(name: &str) -> bool {
    VALUE_KEYS.has(name)
}

/// Whether the name that belongs to the value's key at this offset is that of a secret. It may come before or after.
pub(super) fn has_secret_name(text: &str, at: usize) -> bool {
    let bytes = text.as_bytes();
    let before = &bytes[at.saturating_sub(REACH)..at];
    let before = &before[BOUNDARY.find_iter(before).last().map_or(0, |boundary| boundary.end())..];
    let after = &bytes[at..bytes.len().min(at + REACH)];
    let after = &after[..BOUNDARY.find(after).map_or(after.len(), |boundary| boundary.start())];
    let name = NAME.captures_iter(before).last().or_else(|| NAME.captures(after)).and_then(|found| found.get(1));
    name.is_some_and(|name| Key::of(&String::from_utf8_lossy(name.as_bytes())).may_hold_secret())
}
