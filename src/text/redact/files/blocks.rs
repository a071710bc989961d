//! Secrets that fill whole lines between two markers: PEM blocks and here-documents.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::expression;
use super::keys::Key;
use super::lines::Line;
use crate::text::redact::{Secrets, is_in_list};

static BEGIN: LazyLock<Regex> =
    LazyLock::new(|| expression(r"-{4,5} ?BEGIN [\w .]{1,60}-{4,5}|PuTTY-User-Key-File-\d:"));
static END: LazyLock<Regex> = LazyLock::new(|| expression(r"-{4,5} ?END "));
static HERE_DOCUMENT: LazyLock<Regex> =
    LazyLock::new(|| expression(r#"(?:^|[^<])<<<?[-~]? ?(?:\\?([a-z_]\w*)|"(\w+)"|'(\w+)')(?:[\s;.,)]|$)"#));
const READ_PASSWORDS: &str = "chpasswd newusers kinit cryptsetup saslpasswd2 htpasswd password-stdin";

pub(super) fn find(text: &str, lines: &[Line], secrets: &mut Secrets) {
    pem_blocks(text, lines, secrets);
    here_documents(text, lines, secrets);
}

/// Every kind of block is hidden. A certificate's base64 tells a reader nothing, and a label may be wrong.
fn pem_blocks(text: &str, lines: &[Line], secrets: &mut Secrets) {
    let mut at = 0;
    while let Some(begin) = BEGIN.find_at(text.as_bytes(), at) {
        let line = &lines[lines.partition_point(|line| line.end < begin.start())];
        let reach = &text.as_bytes()[..line.reach];
        // A comment may show only the first line of a block.
        let end = if line.is_comment && line.end == line.reach { None } else { END.find_at(reach, begin.end()) };
        at = end.map_or(line.reach, |end| end.start());
        secrets.push(begin.end()..at);
    }
}

/// Hides a here-document if the line that opens it names a secret, or a program that reads passwords.
fn here_documents(text: &str, lines: &[Line], secrets: &mut Secrets) {
    let mut lines = lines.iter();
    while let Some(opening) = lines.next() {
        let body = opening.body(text);
        let found = HERE_DOCUMENT.captures(body.as_bytes());
        let Some(marker) = found.and_then(|found| found.iter().skip(1).flatten().next()) else { continue };
        // An option or a variable, as in `mysql -p$DB_PASSWORD <<EOF`, says nothing of the document.
        let mut words = body.split(|c: char| !c.is_ascii_alphanumeric() && !"_-$".contains(c));
        let is_assigned =
            body[..marker.start()].trim_end_matches(['<', '-', '~', ' ', '"', '\'']).ends_with(['=', '>']);
        let names_secret = |word: &str| {
            is_in_list(READ_PASSWORDS, word.trim_start_matches('-'))
                || ((is_assigned || !word.contains('$') && !word.starts_with('-')) && Key::of(word).holds_secret())
        };
        if !words.any(names_secret) {
            continue;
        }
        let marker = &body[marker.range()];
        let is_inside = |line: &&Line| {
            line.end <= opening.reach && line.body(text).trim_end_matches([' ', ';', ',', ')']) != marker
        };
        if let Some(last) = lines.by_ref().take_while(is_inside).last() {
            secrets.push(opening.end..last.end);
        }
    }
}
