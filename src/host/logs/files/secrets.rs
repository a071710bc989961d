//! Redacts entries, and the secrets that span lines, which no rule for one line can see.

use std::borrow::Cow;

use super::lines::Line;
use super::traces::Shape;
use crate::text::redact::{self, REDACTED};

/// No private key goes on for longer, even with a prefix on each line.
const MAX_KEY_BYTES: u64 = 32 << 10;
/// After this many lines without a part of the key, its `BEGIN` was only mentioned, or it was cut short.
const MAX_OTHER_LINES: usize = 8;
const FULL_LINE_OF_KEY: usize = 32;
const LAST_LINE_OF_KEY: usize = 12;

/// Hides the lines of each PEM private key, whatever a logger has put around them, and makes them one entry.
pub fn hide_keys(lines: &mut [Line]) {
    for begin in 0..lines.len() {
        if begins_key(&lines[begin].text) {
            let limit = lines[begin].offset + MAX_KEY_BYTES;
            let rest = &mut lines[begin + 1..];
            let length = rest.partition_point(|line| line.offset <= limit);
            hide_key(&mut rest[..length]);
        }
    }
}

fn begins_key(text: &str) -> bool {
    let is_open_key = |label: &str| (label.contains("PRIVATE KEY") || label.contains(" key V1")) && !ends_key(label);
    text.contains("----BEGIN") && text.rsplit("----BEGIN").next().is_some_and(is_open_key)
}

fn ends_key(text: &str) -> bool {
    text.contains("----END")
}

/// Other programs' lines may come between those of the key.
fn hide_key(lines: &mut [Line]) {
    let (mut other_lines, mut has_body, mut follows_full_line) = (0, false, false);
    for index in 0..lines.len() {
        let is_before_end = lines.get(index + 1).is_some_and(|next| ends_key(&next.text));
        let line = &mut lines[index];
        if other_lines == MAX_OTHER_LINES || begins_key(&line.text) {
            return;
        }
        let is_end = ends_key(&line.text);
        let is_full = base64_runs(line.body()).any(|run| run.len() >= FULL_LINE_OF_KEY) || line.body() == REDACTED;
        has_body |= is_full;
        if has_body {
            // The last line may be too short to be told from a word.
            let is_last = !is_full && !is_end && (follows_full_line || is_before_end);
            let body = if is_last { REDACTED.to_owned() } else { without_base64(line.body()) };
            line.text = format!("{}{body}", &line.text[..line.head.body_start]).into();
            if is_full || is_last || is_end {
                line.shape = Shape::Sequel;
            }
        }
        if is_end {
            return;
        }
        (other_lines, follows_full_line) = (if is_full { 0 } else { other_lines + 1 }, is_full);
    }
}

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=' | '\\')
}

fn base64_runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_base64(c))
}

fn without_base64(text: &str) -> String {
    let hidden = |piece| -> [&str; 2] {
        let run = str::trim_end_matches(piece, |c| !is_base64(c));
        [if run.len() >= LAST_LINE_OF_KEY { REDACTED } else { run }, &piece[run.len()..]]
    };
    text.split_inclusive(|c| !is_base64(c)).flat_map(hidden).collect()
}

/// Whether a line, as it stands in its file, holds a secret or announces one on the next line.
pub fn is_in_raw_line(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let line = line.trim_ascii_end();
    begins_key(line) || opens_secret_block(line) || last_secret_name(line).is_some() || redacted_line(line) != line
}

/// Redacts an entry's message.
pub fn redacted(message: &str) -> Cow<'_, str> {
    if !message.contains('\n') {
        return redacted_line(message);
    }
    // A quoted value may span lines, and some rules go by how a line starts or ends.
    let message = without_block_values(message);
    let lines = Vec::from_iter(redact::text(&message).split('\n').map(|line| redacted_line(line).into_owned()));
    without_values_after_breaks(&lines.join("\n"), "\n").into()
}

fn redacted_line(line: &str) -> Cow<'_, str> {
    let mut clean = redact::text(line);
    // nginx writes a quote in this way, which the rules would take for a part of the name after it.
    if clean.contains("\\x22") {
        let unescaped = clean.replace("\\x22", "\"");
        if let Cow::Owned(cleaner) = redact::text(&unescaped) {
            clean = cleaner.into();
        }
    }
    // JSON and rsyslog write a line break in these ways.
    for escape in ["\\n", "#012"] {
        if clean.contains(escape) {
            clean = without_values_after_breaks(&clean, escape).into();
        }
    }
    // A key's `BEGIN` may be in an earlier file, so a last word and a JSON message are also judged as if they were lines.
    let of_json = |field| clean.split_once(field).and_then(|(_, rest)| rest.split(['"', '\\']).next());
    let words = [clean.rsplit_once(' ').map(|(_, word)| word), of_json("\"msg\":\""), of_json("\"message\":\"")];
    let word = words.into_iter().flatten().find(|word| matches!(word.len(), 64 | 70 | 76));
    let without_word = word.map(|word| clean.replace(word, &redact::text(word)));
    without_word.map_or(clean, Cow::Owned)
}

/// The name that a line ends in, if that is a secret's.
fn last_secret_name(line: &str) -> Option<&str> {
    let label = line.trim_end_matches([' ', ':', '=', '"', '\'', '>', ']']);
    let name = label.rsplit([' ', '\t', '"', '\'', '<', '[']).next()?;
    (redact::is_secret_name(name) || name.eq_ignore_ascii_case("by")).then_some(name)
}

fn without_values_after_breaks(text: &str, line_break: &str) -> String {
    let mut lines: Vec<Cow<str>> = Vec::new();
    for line in text.split(line_break) {
        let as_value = lines.last().and_then(|previous| as_value_after(previous, line));
        lines.push(as_value.map_or(line.into(), Cow::Owned));
    }
    lines.join(line_break)
}

/// If the previous line ends in a label, as in SQL's `PASSWORD`, this redacts the line as if it stood beside that.
fn as_value_after(previous: &str, line: &str) -> Option<String> {
    last_secret_name(previous)?;
    // PHP's `var_dump` has the value alone on the next line, and YAML may have a name and its value on a line each.
    let indentation = &line[..line.len() - line.trim_ascii_start().len()];
    if previous.ends_with("]=>") {
        return Some(format!("{indentation}{REDACTED}"));
    } else if previous.contains("name:") && line[indentation.len()..].starts_with("value:") {
        return Some(format!("{indentation}value: {REDACTED}"));
    }
    let label = &previous[previous.ceil_char_boundary(previous.len().saturating_sub(80))..];
    let value = line.trim_start_matches("\\t").trim_start_matches("#011").trim_ascii_start();
    let together = format!("{label} {value}");
    let hidden = redact::text(&together).strip_prefix(label)?.strip_prefix(' ')?.to_owned();
    Some(format!("{}{hidden}", &line[..line.len() - value.len()]))
}

/// Whether the line is like `password: |`, `"secrets": [` or `<password>`.
fn opens_secret_block(line: &str) -> bool {
    let before_sign = line.trim_end_matches(['-', '+']).strip_suffix(['|', '>', '[', '{']);
    let is_element = line.ends_with('>') && line.trim_ascii_start().starts_with('<') && !line.contains("</");
    before_sign.filter(|label| is_element || label.ends_with(": ")).and_then(last_secret_name).is_some()
}

/// Hides the lines that are indented under such a line.
fn without_block_values(message: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_ascii_start().len();
    let mut label_indent = None;
    let shown = |line| {
        if label_indent.is_some_and(|least| indent(line) > least) {
            return REDACTED;
        }
        label_indent = opens_secret_block(line).then(|| indent(line));
        line
    };
    Vec::from_iter(message.split('\n').map(shown)).join("\n")
}
