//! Which names label a secret.

/// A name with one of these anywhere: `PGPASSWORD`, `SECRET_KEY_BASE`.
const SECRET_PARTS: [&str; 6] = ["password", "passwd", "passphrase", "secret", "credential", "authorization"];
/// A name that ends in one of these: `authToken`, `SSHPASS`, `--bindpw`.
const SECRET_ENDINGS: [&str; 12] = [
    "pass",
    "pw",
    "token",
    "masterauth",
    "accesskey",
    "apikey",
    "authkey",
    "encryptionkey",
    "licensekey",
    "masterkey",
    "privatekey",
    "setcookie",
];
/// A name whose whole last word is one of these: `api_key`, but not `hotkey`.
const SECRET_WORDS: [&str; 11] =
    ["key", "keys", "pwd", "auth", "psk", "cookie", "encrypt", "passin", "passout", "sig", "signature"];
/// Whatever comes before, a name that ends in one of these words says where or how a secret is kept.
const HARMLESS_LAST_WORDS: [&str; 18] = [
    "file",
    "path",
    "dir",
    "directory",
    "name",
    "stdin",
    "env",
    "fd",
    "store",
    "policy",
    "interval",
    "timeout",
    "authentication",
    "encryption",
    "bypass",
    "compass",
    "askpass",
    "multipass",
];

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

/// Prose has "host key: ..." and "first pass: ...", so such a word before a colon is no label.
pub(super) fn is_everyday_word(name: &str) -> bool {
    SECRET_WORDS.iter().chain(&["pass"]).any(|word| word.eq_ignore_ascii_case(name))
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// An option whose secret may be the next word.
pub(super) fn is_secret_option(word: &str) -> bool {
    let is_switch = ["--no-", "--skip-", "--ask-"].iter().any(|prefix| word.starts_with(prefix));
    word.starts_with('-') && word.bytes().all(is_name_byte) && !is_switch && is_secret_name(word)
}

/// Whether the word after such an option is another option, and not its value.
pub(super) fn is_plainly_an_option(word: &str) -> bool {
    word.starts_with("--")
        || (word.starts_with('-') && word.split_whitespace().next().is_some_and(|word| word.len() <= 2))
}
