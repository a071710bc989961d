//! Which names label a secret.

/// A name that ends in one of these holds a secret: `authToken`, `AWS_ACCESSKEY`.
const SECRET_ENDINGS: [&str; 14] = [
    "passphrase",
    "requirepass",
    "masterauth",
    "storepass",
    "keypass",
    "token",
    "credential",
    "credentials",
    "apikey",
    "authkey",
    "secretkey",
    "accesskey",
    "privatekey",
    "authorization",
];
/// These count only as a name's whole last word: `db_pass`, but not `bypass`.
pub(super) const SECRET_WORDS: [&str; 12] =
    ["pass", "pw", "pwd", "key", "auth", "psk", "cookie", "setcookie", "passin", "passout", "sig", "signature"];
/// A name with one of these anywhere is a secret (`PGPASSWORD`, `SECRET_KEY_BASE`), unless it ends in a harmless word.
const SECRET_PARTS: [&str; 3] = ["password", "passwd", "secret"];
const HARMLESS_LAST_WORDS: [&str; 11] =
    ["file", "path", "dir", "name", "stdin", "env", "fd", "store", "policy", "authentication", "encryption"];

pub fn is_secret_name(name: &str) -> bool {
    // `password2` is as secret as `password`. `PWD` is the working directory.
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let bytes = name.as_bytes();
    let starts_word = |at: &usize| match (bytes[at - 1], bytes[*at]) {
        (b'a'..=b'z', b'A'..=b'Z') => true,
        (before, _) => before.is_ascii_punctuation(),
    };
    let lower = name.to_ascii_lowercase();
    let last_word = &lower[(1..bytes.len()).rfind(starts_word).unwrap_or(0)..];
    if HARMLESS_LAST_WORDS.contains(&last_word) || name == "PWD" {
        return false;
    }
    SECRET_WORDS.contains(&last_word)
        || SECRET_PARTS.iter().any(|part| lower.contains(part))
        || SECRET_ENDINGS.iter().any(|ending| lower.ends_with(ending))
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

pub(super) fn is_secret_option(word: &str) -> bool {
    let negated = ["--no-", "--skip-", "--ask-"].iter().any(|prefix| word.starts_with(prefix));
    word.starts_with('-') && word.bytes().all(is_name_byte) && !negated && is_secret_name(word)
}
