//! The text of XML elements that hold secrets. OpenVPN's inline files are written in the same way.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::keys::{self, Key};
use super::{expression, pairs, plain_values};
use crate::text::redact::{Secrets, head};

/// A tag, or else a CDATA section, in which there are no tags.
static TAG: LazyLock<Regex> =
    LazyLock::new(|| expression(r"<!\[CDATA\[(?s:.*?)(?:\]\]>|\z)|<(/?)([a-z_][\w.:-]*)((?:\s[^<>]*)?/?)>"));
static NAME_ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| expression(r#"\b(?:name|key|id)\s*=\s*["']([^"']*)"#));
static VALUE_ATTRIBUTE: LazyLock<Regex> =
    LazyLock::new(|| expression(r#"\b(?:value|val|data|text)\s*=\s*(?:"([^"]*)"|'([^']*)')"#));

static NAMES_NEXT_VALUE: LazyLock<Regex> = LazyLock::new(|| expression(r"^[\w.-]+</key>\s*<(?:value|string)>"));

struct Tag<'t> {
    whole: Range<usize>,
    name: &'t str,
    attributes: Range<usize>,
    is_closing: bool,
}

fn tags(text: &str) -> impl Iterator<Item = Tag<'_>> {
    TAG.captures_iter(text.as_bytes()).filter_map(|found| {
        let (name, attributes) = (&text[found.get(2)?.range()], found.get(3)?.range());
        Some(Tag { whole: found.get(0)?.range(), name, attributes, is_closing: !found.get(1)?.is_empty() })
    })
}

pub(super) fn find(text: &str, secrets: &mut Secrets) {
    // A `<password>` that is never closed is a placeholder in a comment.
    let closing = tags(text).filter(|tag| tag.is_closing);
    let last_closed: HashMap<_, _> = closing.map(|tag| (tag.name.to_ascii_lowercase(), tag.whole.start)).collect();
    let is_closed_after = |tag: &Tag| last_closed.get(&tag.name.to_ascii_lowercase()) > Some(&tag.whole.start);
    let mut secret_element: Option<(&str, Key)> = None;
    let mut hidden_from = None;
    for tag in tags(text) {
        // A password may hold what looks like a tag.
        if hidden_from.is_some() && !tag.is_closing && !is_closed_after(&tag) {
            continue;
        }
        if let Some((start, (_, key))) = hidden_from.take().zip(secret_element) {
            let content: &str = &text[start..tag.whole.start];
            let is_leaf = tag.is_closing || key != Key::Ambiguous;
            if is_leaf && !plain_values::is_plain("", key, content.trim()) {
                secrets.push(tag.whole.start - content.trim_start().len()..start + content.trim_end().len());
            }
        }
        if tag.is_closing {
            secret_element = secret_element.filter(|(name, _)| !name.eq_ignore_ascii_case(tag.name));
            continue;
        }
        let key = key_of(text, &tag);
        if key.may_hold_secret() {
            secrets
                .extend(value_attribute(text, &tag).filter(|at| !plain_values::is_plain("", key, &text[at.clone()])));
        }
        // What `<auth>` holds is judged by its own names.
        secret_element = secret_element.filter(|(_, key)| *key != Key::Ambiguous);
        if text[tag.attributes.clone()].ends_with('/') {
            continue;
        }
        if secret_element.is_none() && key.may_hold_secret() && is_closed_after(&tag) {
            secret_element = Some((tag.name, key));
        }
        if secret_element.is_some() && (key.may_hold_secret() || !keys::describes(tag.name)) {
            hidden_from = Some(tag.whole.end);
        }
    }
}

/// What the element's name says, or the name that it is given, as in `<entry key="db.password">`.
fn key_of(text: &str, tag: &Tag) -> Key {
    let given = NAME_ATTRIBUTE.captures(text[tag.attributes.clone()].as_bytes()).and_then(|found| found.get(1));
    let by_given_name = given.map(|name| Key::of(&String::from_utf8_lossy(name.as_bytes())));
    let is_value = pairs::is_value_key(tag.name)
        || (tag.name == "string" && text[..tag.whole.start].trim_end().ends_with("</key>"));
    if tag.name == "pkcs12" || (is_value && pairs::has_secret_name(text, tag.whole.start)) {
        return Key::Secret;
    }
    if tag.name == "key" && NAMES_NEXT_VALUE.is_match(head(&text[tag.whole.end..]).as_bytes()) {
        return Key::Other;
    }
    by_given_name.filter(|key| key.may_hold_secret()).unwrap_or_else(|| Key::of(tag.name))
}

fn value_attribute(text: &str, tag: &Tag) -> Option<Range<usize>> {
    let found = VALUE_ATTRIBUTE.captures(text[tag.attributes.clone()].as_bytes())?;
    let value = found.get(1).or(found.get(2))?;
    Some(tag.attributes.start + value.start()..tag.attributes.start + value.end())
}
