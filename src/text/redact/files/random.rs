//! Values that are hidden whatever their key: those that look generated, marked tokens, and the hashes of passwords.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::lines::Line;
use super::{ends_in_any, expression, in_part, spelling};
use crate::text::redact::generated;
use crate::text::redact::names::is_name_byte;
use crate::text::redact::{Secrets, tail, tokens};

/// A password behind the name of its scheme, as crypt(3), LDAP, Dovecot, PostgreSQL, Django and Jetty write it.
static SCHEME: LazyLock<Regex> = LazyLock::new(|| {
    expression(concat!(
        r"(?:^|[^$%\w])(\{(?:s?sha\d*|s?md5|[\w-]*crypt|plain[\w.-]*|clear|cleartext|pbkdf2[\w-]*|argon2\w*|[\w-]*-md5|scram-[\w-]+",
        r#"|cipher|enc|aes|xor|noop)\}[^\s"'<]*[^\s"'<;]"#,
        r"|\$(?:[1-9]|2[abxy]|g?y|[PHS]|apr1|sha1|md5|argon2\w*|scrypt|pbkdf2[\w-]*)\$[\w./+=,$-]{8,}",
        r#"|(?:scram-sha-\d+|pbkdf2_sha\d+|bcrypt_sha\d+)\$[^\s"'<;]+|(?:obf:|enc\(|grub\.pbkdf2\.)[^\s"'<;]+)"#,
    ))
});
static UUID: LazyLock<Regex> = LazyLock::new(|| expression(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
/// The forms that people choose to meet a policy: `Summer2024`, `summer24!` and `P@ssw0rd`.
static CHOSEN: LazyLock<Regex> = LazyLock::new(|| {
    expression(
        r"^(?:(?-i:[A-Z][a-z]{4,})\d{2,4}[!@#$%&*?]*|[a-z]{4,}(?:\d+[!@#%&*]+|[!#%&*]\d+)|p[a@4][s$5]{2}w[o0]rd\d+!?|p[@4]ssw[o0]rd|passw0rd)$",
    )
});
static NEXT_SETTING: LazyLock<Regex> =
    LazyLock::new(|| expression(r"[;,&](?-i:[A-Za-z][a-z_]{2,})=|</?[a-z][\w:.-]{2,}>"));
/// A shorter word cannot be told from a name.
const SHORTEST: usize = 10;
/// After one of these, hexadecimal names a disk, an image or a certificate, and a reader needs it.
const ID_LABELS: &str = "uuid guid fsid luks wwid wwn sha256 sha512 checksum fingerprint commit";

pub(super) fn find(text: &str, lines: &[Line], secrets: &mut Secrets) {
    for line in lines {
        in_part(text, line.start..line.end, secrets, in_line);
    }
}

pub(super) fn in_line(line: &str, secrets: &mut Secrets) {
    secrets.extend(SCHEME.captures_iter(line.as_bytes()).filter_map(|found| Some(found.get(1)?.range())));
    let uuids = UUID.find_iter(line.as_bytes()).map(|uuid| uuid.range());
    secrets.extend(uuids.filter(|uuid| !is_labelled_as_id(&line[..uuid.start])));
    let mut hidden_until = 0;
    for name in runs(line, 0..line.len(), is_name_byte) {
        if let Some(token) = (name.start >= hidden_until).then(|| tokens::at(line, name)).flatten() {
            hidden_until = token.end;
            secrets.push(token);
        }
    }
    let is_in_word = |byte: u8| !byte.is_ascii_whitespace() && !matches!(byte, b'"' | b'\'' | b'`');
    for word in runs(line, 0..line.len(), is_in_word).filter(|word| is_worth_a_look(&line[word.clone()])) {
        // A word may be a list of settings, as a connection string is, or of XML elements.
        let mut start = word.start;
        for next in NEXT_SETTING.find_iter(line[word.clone()].as_bytes()) {
            in_word(line, start..word.start + next.start(), secrets);
            start = word.start + if next.as_bytes().starts_with(b"<") { next.end() } else { next.start() + 1 };
        }
        in_word(line, start..word.end, secrets);
    }
}

fn is_worth_a_look(word: &str) -> bool {
    word.len() >= SHORTEST || (word.len() >= 7 && word.bytes().any(|byte| byte.is_ascii_digit()))
}

fn is_chosen(word: &str) -> bool {
    CHOSEN.is_match(word.as_bytes())
}

fn in_word(line: &str, word: Range<usize>, secrets: &mut Secrets) {
    let value = value_in(line, word.clone());
    let written = &line[value.clone()];
    // Of a path or an address, only the generated part is hidden. Any other word may be one password, signs and all.
    let is_place = written.contains("://") || super::plain_values::is_path(written);
    if written.starts_with("AAAA") && tail(&line[..value.start]).contains("ssh-") {
        return;
    }
    let is_generated = |part: &Range<usize>| match &line[part.clone()] {
        hex if is_long_hex(hex) => !is_labelled_as_id(&line[..part.start]),
        other => has_scattered_digits(other) || spelling::is_random(other) || is_key(other),
    };
    let is_in_segment = |byte: u8| byte.is_ascii_alphanumeric() || b"+_-".contains(&byte);
    let has_generated_run = |segment: &Range<usize>| {
        is_key(&line[segment.clone()])
            || runs(line, segment.clone(), |byte| byte.is_ascii_alphanumeric()).any(|run| is_generated(&run))
    };
    let segments = Vec::from_iter(runs(line, word.clone(), is_in_segment).filter(has_generated_run));
    if !is_place && (!segments.is_empty() || is_key(written) || spelling::is_random(written) || is_chosen(written)) {
        secrets.push(value);
    }
    secrets.extend(segments);
}

/// The word without a `key=` or a `<tag>` before it, and without the punctuation that ends a statement.
fn value_in(line: &str, word: Range<usize>) -> Range<usize> {
    let written = line[word.clone()].trim_end_matches([',', ';', '}', ']', '\\']);
    let is_key = |name: &str| {
        let name = name.trim_start_matches(['<', '$']);
        name.len() >= 2 && name.split(['_', '-', '.']).all(|part| is_plain_word(part) || generated::is_words(part))
    };
    let mut value = written.trim_start_matches('>');
    // The value may itself be a setting, as in `Environment=TOKEN=...`.
    for _ in 0..2 {
        if let Some((_, rest)) =
            value.split_once(['=', '>', ':']).filter(|(name, rest)| is_key(name) && !rest.starts_with("//"))
        {
            value = rest;
        }
    }
    let start = word.start + written.len() - value.len();
    start..start + value.rfind("</").filter(|_| value.ends_with('>')).unwrap_or(value.len())
}

/// Leaves out names such as `+ExportCertData`, `GPRS/EDGE/UMTS/etc` and `apache2$DIR_SUFFIX`.
fn is_key(word: &str) -> bool {
    let parts = || word.split(|c: char| !c.is_ascii_alphanumeric());
    generated::is_key(word)
        && !(parts().count() > 1
            && parts().all(|part| is_plain_word(part) || generated::is_words(part) || part.starts_with("IPv")))
}

fn is_plain_word(text: &str) -> bool {
    let letters = text.trim_end_matches(|c: char| c.is_ascii_digit());
    letters.bytes().all(|byte| byte.is_ascii_lowercase()) || letters.bytes().all(|byte| byte.is_ascii_uppercase())
}

fn runs(line: &str, part: Range<usize>, belongs: impl Fn(u8) -> bool) -> impl Iterator<Item = Range<usize>> {
    let bytes = &line.as_bytes()[..part.end];
    let mut at = part.start;
    std::iter::from_fn(move || {
        let start = (at..bytes.len()).find(|at| belongs(bytes[*at]))?;
        at = (start..bytes.len()).find(|at| !belongs(bytes[*at])).unwrap_or(bytes.len());
        Some(start..at)
    })
}

fn is_labelled_as_id(before: &str) -> bool {
    let before = tail(before).to_ascii_lowercase();
    let label = before.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
    ends_in_any(label, ID_LABELS) || before.rsplit(' ').next().is_some_and(|word| word.contains("/dev/"))
}

fn is_long_hex(run: &str) -> bool {
    let digits = run.strip_prefix("0x").or_else(|| run.strip_prefix("md5")).unwrap_or(run).as_bytes();
    // A mask such as `ffffffff00000000` has few different digits.
    let different = (b'0'..=b'f').filter(|digit| digits.contains(digit)).count();
    digits.len() >= 16
        && digits.iter().all(u8::is_ascii_hexdigit)
        && digits.iter().any(u8::is_ascii_alphabetic)
        && different > 5
}

/// Whether numbers are scattered through the letters, as they are in no name.
fn has_scattered_digits(run: &str) -> bool {
    let parts = run.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    run.len() >= 16 && parts.filter(|part| part[0].is_ascii_digit()).count() >= 3
}
