//! Decides how much of a setting's value is hidden.

use std::ops::Range;

use super::Scanner;
use super::syntax::{Setting, Sign};
use crate::text::redact::files::keys::Key;
use crate::text::redact::files::lines::{self, Line};
use crate::text::redact::files::plain_values::is_plain;
use crate::text::redact::files::{collections, extent, pairs};
use crate::text::redact::{REDACTED, head, is_in_list, names, prose, values};

/// These may stand between a key and its secret, as in `password 7 SECRET` and `Authorization Bearer SECRET`.
const QUALIFIERS: &str = "is md5 sha sha1 sha256 hmac-sha-256 ascii hex plain clear cleartext encrypted simple text basic \
    bearer token password string <<<";

impl Scanner<'_> {
    /// Hides the value if it may be a secret. Returns its end, if there is no need to look inside it.
    pub(super) fn judge(&mut self, setting: &Setting) -> Option<usize> {
        let line = setting.place.line;
        let rest = &self.text[setting.value..line.end];
        if setting.key == Key::Lookalike || is_name_of_xml_entry(setting, line.body(self.text), head(rest)) {
            self.keep(setting.value);
            return (setting.sign == Sign::Equals).then_some(setting.value);
        }
        if setting.sign == Sign::Blank && !is_directive(setting, head(rest)) {
            return None;
        }
        if setting.sign == Sign::Colon && setting.place.is_prose && setting.column.is_none() {
            return None;
        }
        let written = lines::before_comment(head(rest));
        if written.is_empty() || (written.starts_with("# ") && !setting.is_tight && setting.column.is_some()) {
            self.on_next_lines(setting);
            return None;
        }
        let ends_line = setting.column.is_some() || written.len() == rest.trim_end().len();
        if setting.sign == Sign::Colon && ends_line && is_block_scalar_header(written) {
            let column = setting.column.unwrap_or(line.indentation());
            let last = extent::indented(self.text, line, column, setting.place.following).last()?;
            self.secrets.push(line.end..last.end);
            self.keep(setting.value);
            return Some(last.end);
        }
        if opens_collection(written) {
            self.in_brackets(setting, setting.value);
            return None;
        }
        if let Some(quote) = setting.place.quote.filter(|quote| rest.as_bytes()[0] == *quote) {
            return self.after_end_of_string(setting, char::from(quote));
        }
        let reach = if setting.place.quote.is_some() || setting.place.is_prose { line.end } else { line.reach };
        let (value, end) = match extent::quoted(&self.text[..reach], setting.value) {
            Some(string) if !self.has_more_arguments(setting, string.end) => (string.inner, string.end),
            _ => {
                let value = self.unquoted(setting);
                (value.clone(), value.end)
            }
        };
        let written = &self.text[value.clone()];
        let judged = if value.start == setting.value && setting.column.is_some() {
            lines::before_comment(written)
        } else {
            written
        };
        if is_plain(setting.name, setting.key, judged.trim_end_matches(';')) {
            self.keep(setting.value);
            return None;
        }
        self.secrets.push(value);
        Some(end.max(self.continuation(setting, end)))
    }

    fn keep(&mut self, value: usize) {
        let opening = extent::opening_quote(&self.text[value..]).map_or(0, |(length, _)| length);
        self.plain_values.extend([value, value + opening]);
    }

    /// A key with nothing after it may have its value, or a whole block of them, on the next lines.
    fn on_next_lines(&mut self, setting: &Setting) {
        let (line, following) = (setting.place.line, setting.place.following);
        let Some(next) = following.first().filter(|next| next.end <= line.reach) else { return };
        let body = next.body(self.text);
        if setting.sign == Sign::Blank {
            // In a YAML list of arguments, the item after `- --password` is its value.
            if setting.name.starts_with("--") && body.starts_with("- ") && !body.starts_with("- -") {
                self.in_collection(next.body..next.end);
            } else if setting.column.is_some() && body.starts_with('{') {
                self.in_brackets(setting, next.body);
            }
            return;
        }
        if next.end <= self.collection_end || setting.place.quote.is_some() {
            return;
        }
        let is_map =
            extent::leading_key(body.trim_start_matches("- ")).is_some_and(|(key, _)| !pairs::is_value_key(key));
        if setting.key == Key::Ambiguous && (is_map || next.is_comment != line.is_comment) {
            return;
        }
        let column = setting.column.unwrap_or(line.indentation());
        if let Some(last) = extent::indented(self.text, line, column, following).last() {
            self.in_collection(next.start..last.end);
        } else if body.starts_with('{') {
            self.in_brackets(setting, next.body);
        } else if body.starts_with(['"', '\'']) && !is_map {
            self.in_collection(next.body..next.end);
        }
    }

    fn in_brackets(&mut self, setting: &Setting, start: usize) {
        let line = setting.place.line;
        // What `auth: {` holds is judged by its own keys.
        let inside = head(&self.text[start..]).trim_start_matches(['[', '{', '(', ' ', '\t', '\n']);
        let is_map = self.text[start..].starts_with('{') || extent::leading_key(inside).is_some();
        self.plain_values.extend([start, start + 1]);
        if start >= self.collection_end && !(setting.key == Key::Ambiguous && is_map) {
            let reach = if setting.place.quote.is_some() { line.end } else { line.reach };
            self.in_collection(start..extent::bracket_end(&self.text[..reach], start));
        }
    }

    fn in_collection(&mut self, collection: Range<usize>) {
        if collection.end > self.collection_end {
            self.collection_end = collection.end;
            collections::find(self.text, collection, self.secrets);
        }
    }

    /// The string ends after the key, as in `echo "Password: "`, unless its quote is doubled to start an inner one.
    fn after_end_of_string(&mut self, setting: &Setting, quote: char) -> Option<usize> {
        let line = &self.text[..setting.place.line.end];
        let doubled = String::from_iter([quote, quote]);
        let Some(inner) = line[setting.value..].strip_prefix(&doubled) else {
            let is_joined =
                line[setting.value + 1..].starts_with(|c: char| c.is_alphanumeric() || c == '"' || c == '\'');
            if !is_joined {
                self.keep(setting.value);
                return None;
            }
            let end = extent::word_end(line, setting.value);
            self.secrets.push(setting.value + 1..end);
            return Some(end);
        };
        let start = line.len() - inner.len();
        let end = inner.find(&doubled).map_or(line.len(), |length| start + length);
        self.secrets.push(start..end);
        Some(line.len().min(end + doubled.len()))
    }

    /// Whether the secret may be a later word of the line, as in `password "user" "secret"`.
    fn has_more_arguments(&self, setting: &Setting, string_end: usize) -> bool {
        let rest = self.text.get(string_end..setting.place.line.end).unwrap_or_default().trim_start();
        let is_list = setting.sign == Sign::Equals
            && rest.strip_prefix(',').is_some_and(|next| {
                next.trim_start().starts_with(['"', '\'']) && extent::leading_key(next.trim_start()).is_none()
            });
        let has_more = !rest.is_empty() && !rest.starts_with([';', ',', '#', '{', '}', ')', '/']);
        setting.column.is_some() && (is_list || (has_more && !(setting.sign == Sign::Equals && setting.is_tight)))
    }

    fn unquoted(&self, setting: &Setting) -> Range<usize> {
        let (line, start) = (&self.text[..setting.place.line.end], setting.value);
        let is_shell_word = self.is_shell && setting.sign == Sign::Equals && setting.is_tight;
        let end = if line[start..].starts_with("$(") {
            extent::word_end(line, extent::bracket_end(line, start + 1))
        } else if setting.column.is_some() {
            if is_shell_word { extent::word_end(line, start) } else { line.len() }
        } else if line[start..].starts_with(['[', '{', '(']) && !line[start..].starts_with(REDACTED) {
            let end = extent::bracket_end(line, start);
            if line[end..].starts_with([',', '}', ']']) { end } else { values::at(line, end).end }
        } else if setting.sign == Sign::Blank {
            end_of_argument(line, start)
        } else if setting.is_tight && !setting.fills_string {
            let end = values::at(line, start).end;
            if line[..end].ends_with('\\') { extent::word_end(line, start) } else { end }
        } else {
            extent::item_end(line, start, setting.place.quote)
        };
        // What ends the statement stays, so that the file does not look broken.
        let closers: &[char] = if setting.column.is_some() { &[';', ',', ' '] } else { &[';', ',', ' ', '}', ')'] };
        let value = &line[start..end];
        let trimmed = value.trim_end().trim_end_matches(closers);
        let is_balanced = !trimmed.contains(['{', '(']);
        start..start + if is_balanced { trimmed.len() } else { value.trim_end().trim_end_matches([';', ',']).len() }
    }

    /// Hides the more indented lines that go on with a value in YAML, INI or LDIF. Returns their end.
    fn continuation(&mut self, setting: &Setting, value_end: usize) -> usize {
        let line = setting.place.line;
        let is_continued = setting.sign != Sign::Blank && !line.is_comment && !self.is_shell && value_end <= line.end;
        let Some(column) = setting.column.filter(|_| is_continued) else { return value_end };
        let goes_on = |next: &&Line| {
            let body = next.body(self.text);
            let is_own_setting = extent::leading_key(body).is_some() || body.starts_with(['}', ']', ')', '<']);
            let is_hidden = body.starts_with(REDACTED);
            !next.is_comment && (next.is_blank() || (next.indentation() > column && !is_own_setting && !is_hidden))
        };
        let Some(last) = setting.place.following.iter().take_while(goes_on).filter(|next| !next.is_blank()).last()
        else {
            return value_end;
        };
        self.secrets.push(line.end..last.end);
        last.end
    }
}

/// In `<entry key="db.host">` and `<add key="host" value="db"/>`, `key` holds the name of a setting.
fn is_name_of_xml_entry(setting: &Setting, line: &str, rest: &str) -> bool {
    let tag = rest.split_inclusive('>').next().unwrap_or_default();
    let has_value = tag.contains(" value=") || tag.ends_with("\">");
    setting.name.eq_ignore_ascii_case("key") && setting.sign == Sign::Equals && line.starts_with('<') && has_value
}

/// Whether a key that only a blank parts from the rest of the line is a directive, and not a word of a sentence.
fn is_directive(setting: &Setting, rest: &str) -> bool {
    let statement = lines::before_comment(rest);
    let first = statement.split_whitespace().next().unwrap_or_default();
    let is_quoted = first.starts_with(['"', '\'']);
    let is_operator = first.len() <= 2 && first.bytes().all(|byte| b"|&;<>)]}=!-*$".contains(&byte));
    // In `key "name" {`, the key is a kind of block.
    let names_block = statement.ends_with('{') && first != "{";
    if first.is_empty() {
        return true;
    }
    if is_operator || names_block || (setting.column.is_none() && names::is_plainly_an_option(first)) {
        return false;
    }
    let is_everyday_word =
        is_in_list("password passwords passphrase secret secrets token tokens credentials pass", setting.name);
    let starts_line = setting.column.is_some();
    match setting.key {
        Key::Ambiguous => {
            let is_only_value = starts_line && first == statement && !setting.place.is_prose;
            let is_of_form = values::looks_like_password(first) && !is_quoted && !setting.place.is_prose;
            is_only_value || is_of_form
        }
        Key::MentionsSecret if !starts_line => false,
        _ if setting.place.is_prose => {
            is_quoted || (starts_line && !is_everyday_word && !prose::continues_sentence(rest))
        }
        _ if setting.place.quote.is_some() || setting.place.line.is_comment => {
            first == statement || !prose::continues_sentence(rest) || first.eq_ignore_ascii_case("is")
        }
        _ => true,
    }
}

/// The end of the word after a key in the middle of a directive. A qualifier is hidden with the word after it, since it
/// could itself be the password.
fn end_of_argument(line: &str, start: usize) -> usize {
    let mut word = start..values::at(line, start).end;
    for _ in 0..3 {
        let written = &line[word.clone()];
        let is_qualifier = is_in_list(QUALIFIERS, written) || written.parse::<u8>().is_ok();
        let next = line.len() - line[word.end..].trim_start().len();
        if !is_qualifier || next == word.end || next == line.len() {
            break;
        }
        word = next..extent::quoted(line, next).map_or_else(|| values::at(line, next).end, |string| string.end);
    }
    if line[..word.end].ends_with('\\') { extent::word_end(line, word.start) } else { word.end }
}

/// Whether the value is YAML's `|` or `>-`, perhaps after a tag or an anchor.
fn is_block_scalar_header(value: &str) -> bool {
    let mut words = value.split_whitespace().rev();
    let modifiers = words.next().and_then(|last| last.strip_prefix(['|', '>']));
    modifiers.is_some_and(|signs| signs.len() <= 2 && signs.bytes().all(|byte| b"+-123456789".contains(&byte)))
        && words.all(|word| word.starts_with(['!', '&']))
}

/// A password may start with a bracket too, but then no quote, blank or end of line follows it.
fn opens_collection(value: &str) -> bool {
    let inside = value.trim_start_matches(['[', '{', '(']);
    let is_template = value.starts_with("{{");
    inside.len() < value.len() && !is_template && (inside.is_empty() || inside.starts_with([' ', '"', '\'']))
}
