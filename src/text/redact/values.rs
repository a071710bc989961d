//! Where a value ends, and whether it can be a secret at all.

use std::ops::Range;

use super::names::{Secrecy, is_name_byte, is_secret_name, secrecy};
use super::{generated, head, is_in_list, prose};

const TOP_DIRECTORIES: &str = "etc var run home root usr opt srv tmp mnt media data dev proc sys boot snap app secrets";
const FILE_ENDINGS: &str =
    "pem key crt cer p12 pfx jks json yml yaml txt conf cnf ini env gpg asc pub keytab creds sql";
const MECHANISMS: &str = "basic digest ntlm negotiate kerberos gssapi ldap pam oauth oauth2 oidc saml plain login md5 \
    scram-sha-256 trust peer ident cert publickey sha1 sha256 sha512 strict auto always never";

/// A quoted value runs to its closing quote, and a bare one to white space. Commas and the like may be part of a
/// password, so they end it only before another name.
pub(super) fn at(text: &str, start: usize) -> Range<usize> {
    let rest = &text[start..];
    if let Some(quote) = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote)) {
        return up_to_quote(text, start + quote.len(), quote);
    }
    let ends_value = |(at, c): &(usize, char)| {
        let after = &rest[at + c.len_utf8()..];
        match c {
            ',' | ';' | '&' => {
                let name = after.trim_start_matches(['\\', '"']);
                let sign = name.trim_start_matches(|c: char| c.is_ascii() && is_name_byte(c as u8));
                sign.starts_with('=') || (name.len() < after.len() && sign.starts_with(['"', '\\']))
            }
            '"' | '\'' => after.chars().next().is_none_or(|c| c.is_whitespace() || ",;)]}".contains(c)),
            _ => c.is_whitespace(),
        }
    };
    start..start + rest.char_indices().find(ends_value).map_or(rest.len(), |(at, _)| at)
}

pub(super) fn up_to_quote(text: &str, start: usize, quote: &str) -> Range<usize> {
    let inner = &text[start..];
    let mut quotes = inner.match_indices(quote).map(|(at, _)| at);
    while let Some(at) = quotes.next() {
        // SQL doubles a quote that is part of the value.
        if at > 0 && inner[at + quote.len()..].starts_with(quote) && quote == "'" {
            quotes.next();
        } else if !inner[..at].ends_with('\\') {
            return start..start + at;
        }
    }
    start..text.len()
}

/// The start of the value that this text begins with: enough to judge it by, at a bounded cost.
pub(super) fn first_in(text: &str) -> &str {
    &text[at(head(text), 0)]
}

/// Whether this value, under this name, is to be hidden.
pub(super) fn is_secret(name: &str, value: &str) -> bool {
    let value = head(value);
    let is_count = |digits: usize| {
        prose::trim_punctuation(value).splitn(2, '/').all(|part| part.len() <= digits && is_number(part))
    };
    let names_stored_secret = is_in_list("secret --secret --secret-id secretid", name);
    match secrecy(name) {
        Secrecy::None => false,
        _ if name == "PWD" && value.starts_with('/') => false,
        _ if value.is_empty() || prose::is_state(value) || is_reference(value) => false,
        _ if is_choice(name, prose::trim_punctuation(value)) => false,
        // Neither `pass=2` nor Kubernetes' `secret=kube-system/registry` holds a secret.
        Secrecy::Secret => !(is_count(2) || (names_stored_secret && value.contains('/') && is_identifier(value))),
        Secrecy::Ambiguous if is_count(3) || is_in_list(MECHANISMS, prose::trim_punctuation(value)) => false,
        // An option with such a name usually takes a secret, but `key=` in a log is mostly the key of a map.
        Secrecy::Ambiguous if name.starts_with('-') || !is_in_list("key keys sig signature", name) => true,
        Secrecy::Ambiguous => !is_identifier(prose::trim_punctuation(value)),
    }
}

/// Whether the value is one of a known program's choices, under a name that elsewhere labels a secret.
fn is_choice(name: &str, value: &str) -> bool {
    let is_method =
        |word: &str| is_in_list("password md5 gss sspi scram-sha-256 oauth none", word.trim_start_matches('!'));
    // sort writes a position as `2`, `2.3` or `2nr`.
    let is_position = |text: &str| {
        let numbers = text.trim_end_matches(|letter| "bdfgiMhnRrV".contains(letter));
        numbers.splitn(2, '.').all(|number| number.len() <= 2 && is_number(number))
    };
    match name {
        // libpq's ways of logging in.
        "require_auth" | "PGREQUIREAUTH" => value.split(',').all(is_method),
        // etcd's kinds of token.
        "--auth-token" | "auth-token" | "ETCD_AUTH_TOKEN" => {
            value == "simple" || value.split(',').next() == Some("jwt")
        }
        // The fields that sort compares.
        "--key" => value.splitn(2, ',').all(is_position),
        _ => false,
    }
}

/// Whether the value only says where the secret is kept: in a file, or in a variable.
pub(super) fn is_reference(value: &str) -> bool {
    let value = head(value);
    let is_variable = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
    };
    if let Some(name) = value.strip_prefix('$') {
        let name = name.trim_end_matches(['"', '\'', ')', ';']);
        let is_braced = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).is_some_and(is_variable);
        return is_braced
            || name.starts_with("(cat")
            || (is_variable(name) && (name.contains('_') || is_secret_name(name)));
    }
    match value.split_once(':') {
        Some(("env", name)) => is_variable(name),
        Some(("fd", number)) => is_number(number),
        Some(("file", path)) => is_path(path.trim_start_matches("//")),
        _ => value == "stdin" || value == "-" || is_path(value.trim_start_matches('@')),
    }
}

pub(super) fn is_path(value: &str) -> bool {
    let value = prose::trim_punctuation(head(value));
    let is_lower_case = || !value.bytes().any(|byte| byte.is_ascii_uppercase());
    let is_rooted = match value.split_once('/') {
        Some(("", rest)) => {
            rest.split_once('/').is_some_and(|(top, _)| is_in_list(TOP_DIRECTORIES, top) || is_lower_case())
        }
        Some((start, _)) => ["~", ".", "..", "$HOME", "%d"].contains(&start),
        None => false,
    };
    let is_ending = |ending: &str| value.contains('/') && ending.len() <= 4 && prose::is_word(ending);
    let is_file =
        || value.rsplit_once('.').is_some_and(|(_, ending)| is_in_list(FILE_ENDINGS, ending) || is_ending(ending));
    value.bytes().all(|byte| is_name_byte(byte) || b"/~$%@:".contains(&byte)) && (is_rooted || is_file())
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the value is words and numbers with punctuation between them, as in `user:1234` and `default/web-0`.
fn is_identifier(value: &str) -> bool {
    let has_parts = value.contains(['/', ':']);
    let is_part = |part: &str| {
        let is_capitals = part.bytes().all(|byte| byte.is_ascii_uppercase());
        let is_suffix = has_parts && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        (part.len() < 16 && (is_capitals || is_number(part) || is_suffix)) || generated::is_words(part)
    };
    value.starts_with(|c: char| c.is_alphabetic()) && value.split(['/', ':', '.', '_', '-']).all(is_part)
}

/// Whether the value has letters with digits or signs, and is not the name of something. This is used where the name
/// before it does not decide.
pub(super) fn looks_like_password(value: &str) -> bool {
    let value = prose::trim_punctuation(head(value));
    let has = |test: fn(&u8) -> bool| value.as_bytes().iter().any(test);
    let has_sign = value.trim_end_matches(['!', '?']).contains(['!', '#', '$', '%', '^', '&', '*', '+', '?', '~']);
    let is_name =
        value.contains(['=', '(', '[', ':', '/']) || (!has(u8::is_ascii_uppercase) && value.contains(['.', '_']));
    let is_mixed = has(u8::is_ascii_alphabetic) && (has_sign || (has(u8::is_ascii_digit) && !is_name));
    (value.len() >= 6 && is_mixed && !value.contains(' ') && !value.contains("://") && !is_reference(value))
        || generated::is_key(value)
}

/// A stricter test than [`looks_like_password`], for places where the name of something is just as likely.
pub(super) fn looks_like_key(value: &str) -> bool {
    let value = prose::trim_punctuation(head(value));
    generated::is_key(value)
        || (matches!(value.len(), 32 | 48 | 64) && value.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
