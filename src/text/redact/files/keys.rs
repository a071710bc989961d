//! Which keys of a config file label a secret.
//!
//! These rules take in more than those for log lines, since a file has little prose to mistake for a setting. A key is
//! judged in small letters and mostly without its punctuation, so `PasswordFile` and `PASSWORD_FILE` are one key.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{ends_in_any, expression};
use crate::text::redact::{is_in_list, tail};

const SECRET_ENDINGS: &str = "password passwords passwd passphrase passphrases passcode passwort pswd pword pass pw pwd \
    secret secrets credential credentials creds cred token tokens authtok psk community communities authorization \
    masterauth setcookie bearer jwt mnemonic pepper keystring keydata keymaterial authstring webhook \
    md5sig authusers pkcs";
/// These may label a secret, or else a mechanism, the key of a map or the name of a cookie.
const AMBIGUOUS_ENDINGS: &str = "auth cookie salt seed crypt";
/// A key with one of these anywhere labels a secret, unless its ending says otherwise.
const SECRET_PARTS: &str = "password passwd passphrase secret credential apikey privatekey accesskey authkey sharedkey";
const SECRET_WORDS: &str = "pass pw pwd token psk";
/// Keys that only look as if they labelled a secret.
const LOOKALIKE_ENDINGS: &str = "proxypass fastcgipass uwsgipass scgipass grpcpass memcachedpass bypass compass askpass \
    firstpass nopasswd chpasswd gpasswd htpasswd mkpasswd servertokens numtokens maxtokens oldpwd useauthtok oauth \
    xauth noauth letsencrypt loadcredential loadcredentialencrypted importcredential";
/// Before `key`, these say that it is public, or is no cryptographic key.
const PLAIN_KEY_KINDS: &str = "cache sort foreign unique partition public pub host gpg hot mon idempotency shard dedup \
    index label lookup topology annotation authorized trusted managed sysrq max allow deny power suspend hibernate reboot magic";
/// A key that ends in one of these says where or how a secret is kept.
const DESCRIBING_ENDINGS: &str = "file files filename path paths dir directory name names type types mode method methods \
    authentication encryption algorithm algorithms scheme format policy provider helper plugin backend command cmd \
    program prompt dialog chat query filter attribute attr field column table header headers url uri endpoint server \
    servers socket source enabled enable disabled required length size count limit timeout interval lifetime ttl expiry \
    expires expiration seconds minutes hours days attempts retries rounds iterations cost history complexity check sync \
    change version regex namespace cache module class stdin";
/// The same, for words that are too short to be told from the end of another word.
const DESCRIBING_WORDS: &str = "user host port age len min max env fd ref arn store time level so conf log service";

/// Every word of a file is asked about, and this rules out nearly all of them in one search.
static HINT: LazyLock<Regex> = LazyLock::new(|| {
    let lists = [SECRET_ENDINGS, AMBIGUOUS_ENDINGS, SECRET_PARTS, SECRET_WORDS, "key pin"];
    expression(&Vec::from_iter(lists.iter().flat_map(|list| list.split_ascii_whitespace())).join("|"))
});

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Key {
    /// It has nothing to do with secrets.
    Other,
    /// It names a secret but holds none, as `password_encryption` and `proxy_pass` do.
    Lookalike,
    /// It often holds a secret, as `key` and `auth` do.
    Ambiguous,
    /// It names a secret before its last word, as `password_admin` does.
    MentionsSecret,
    Secret,
}

impl Key {
    pub fn of(name: &str) -> Self {
        if !HINT.is_match(tail(name).as_bytes()) {
            return Self::Other;
        }
        let name = normalised(name);
        let joined = name.replace(is_separator, "");
        let last_word = name.rsplit(is_separator).next().unwrap_or_default();
        let before_key = joined.strip_suffix("key").or_else(|| joined.strip_suffix("keys"));
        if ends_in_any(&joined, LOOKALIKE_ENDINGS) {
            Self::Lookalike
        } else if ends_in_any(&joined, SECRET_ENDINGS) {
            Self::Secret
        } else if let Some(kind) = before_key {
            match kind {
                "" => Self::Ambiguous,
                _ if kind == "re" || ends_in_any(kind, PLAIN_KEY_KINDS) => Self::Lookalike,
                _ => Self::Secret,
            }
        } else if ends_in_any(&joined, AMBIGUOUS_ENDINGS) || last_word == "pin" {
            Self::Ambiguous
        } else if !SECRET_PARTS.split(' ').any(|part| joined.contains(part))
            && !name.split(is_separator).any(|word| is_in_list(SECRET_WORDS, word))
        {
            Self::Other
        } else if describes(&name) {
            Self::Lookalike
        } else {
            Self::MentionsSecret
        }
    }

    pub fn may_hold_secret(self) -> bool {
        !matches!(self, Self::Other | Self::Lookalike)
    }

    pub fn holds_secret(self) -> bool {
        matches!(self, Self::Secret | Self::MentionsSecret)
    }
}

/// Whether the key's value describes something, as a file, a user or a timeout does. Such a value stays readable even
/// inside a block of secrets.
pub(super) fn describes(name: &str) -> bool {
    let name = normalised(name);
    let last_word = name.rsplit(is_separator).next().unwrap_or_default();
    ends_in_any(last_word, DESCRIBING_ENDINGS) || is_in_list(DESCRIBING_WORDS, last_word)
}

/// `password2` is as secret as `password`.
fn normalised(name: &str) -> String {
    tail(name).trim_end_matches(|c: char| !c.is_ascii_alphabetic()).to_ascii_lowercase()
}

fn is_separator(c: char) -> bool {
    !c.is_ascii_alphanumeric()
}
