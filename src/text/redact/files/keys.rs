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
    stringdata md5sig authusers mkacak";
/// These may label a secret, or else a mechanism, the key of a map or the name of a cookie.
const AMBIGUOUS_ENDINGS: &str = "auth cookie salt seed crypt";
/// A key with one of these anywhere labels a secret, unless its ending says otherwise.
const SECRET_PARTS: &str = "password passwd passphrase secret credential apikey privatekey accesskey authkey sharedkey \
    encryptionkey signingkey masterkey";
const SECRET_WORDS: &str = "pass pw pwd token psk";
/// Keys, and last words of keys, that only look as if they labelled a secret. They must match whole, or `standby_pass`
/// would be taken for a bypass.
const LOOKALIKES: &str = "bypass compass askpass tryfirstpass usefirstpass useauthtok nopasswd chpasswd gpasswd htpasswd \
    mkpasswd servertokens numtokens maxtokens oauth noauth letsencrypt loadcredential loadcredentialencrypted \
    importcredential";
/// As directives of nginx and Apache, these name a server. Assigned a value elsewhere, they are passwords.
const UPSTREAM_DIRECTIVES: &str = "proxy_pass proxypass fastcgi_pass uwsgi_pass scgi_pass grpc_pass memcached_pass";
/// Before `key`, these say that it is public, or is no cryptographic key.
const PLAIN_KEY_ENDINGS: &str = "foreign unique partition public idempotency lookup topology annotation authorized \
    trusted sysrq handlepower suspend hibernate reboot";
const PLAIN_KEY_WORDS: &str = "cache sort pub host gpg hot re shard dedup index label managed max allow deny";
/// A key that ends in one of these says where or how a secret is kept.
const DESCRIBING_ENDINGS: &str = "file files path paths directory name names type types mode method methods \
    authentication encryption algorithm algorithms scheme format policy helper plugin command cmd program prompt dialog \
    query filter attribute field column header headers url endpoint socket enabled enable disabled required length size \
    limit timeout interval lifetime ttl expiry expires expiration seconds minutes hours days attempts retries rounds \
    iterations history complexity regex namespace stdin charset maxlen minlen";
/// The same, for words that may be the end of another word, as `sync` is of `rsync`.
const DESCRIBING_WORDS: &str = "dir uri port age len min max env fd ref arn store time level so conf log count change \
    sync cost source check chat attr table version cache module class provider";
/// In a block of credentials these keys hold no secret. After the word `password`, they may say whose it is.
const OWNER_WORDS: &str = "user host server service backend";

/// Every word of a file is asked about, and this rules out nearly all of them in one search.
static HINT: LazyLock<Regex> = LazyLock::new(|| {
    let lists = [SECRET_ENDINGS, AMBIGUOUS_ENDINGS, SECRET_PARTS, SECRET_WORDS, "key pin cak"];
    expression(&Vec::from_iter(lists.iter().flat_map(|list| list.split_ascii_whitespace())).join("|"))
});

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Key {
    /// It has nothing to do with secrets.
    Other,
    /// It names a secret but holds none, as `password_encryption` does.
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
        let before_key = name.strip_suffix("key").or_else(|| name.strip_suffix("keys"));
        if is_in_list(LOOKALIKES, &joined) || is_in_list(LOOKALIKES, last_word) {
            Self::Lookalike
        } else if ends_in_any(&joined, SECRET_ENDINGS) {
            Self::Secret
        } else if let Some(before) = before_key {
            match before.trim_end_matches(is_separator).rsplit(is_separator).next().unwrap_or_default() {
                "" => Self::Ambiguous,
                kind if is_in_list(PLAIN_KEY_WORDS, kind) || ends_in_any(kind, PLAIN_KEY_ENDINGS) => Self::Lookalike,
                _ => Self::Secret,
            }
        } else if ends_in_any(&joined, AMBIGUOUS_ENDINGS) || last_word == "pin" {
            Self::Ambiguous
        } else if !SECRET_PARTS.split(' ').any(|part| joined.contains(part))
            && !name.split(is_separator).any(|word| is_in_list(SECRET_WORDS, word))
        {
            Self::Other
        } else if is_describing_word(last_word) || name.rsplit_once('.').is_some_and(|(_, last)| describes(last)) {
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
    is_in_list(OWNER_WORDS, &name) || is_describing_word(name.rsplit(is_separator).next().unwrap_or_default())
}

fn is_describing_word(word: &str) -> bool {
    let after_secret = SECRET_PARTS.split(' ').find_map(|part| Some(word.rsplit_once(part)?.1));
    ends_in_any(word, DESCRIBING_ENDINGS) || is_in_list(DESCRIBING_WORDS, after_secret.unwrap_or(word))
}

pub(super) fn names_upstream(name: &str) -> bool {
    is_in_list(UPSTREAM_DIRECTIVES, name)
}

/// `password2` is as secret as `password`.
fn normalised(name: &str) -> String {
    tail(name).trim_end_matches(|c: char| !c.is_ascii_alphabetic()).to_ascii_lowercase()
}

fn is_separator(c: char) -> bool {
    !c.is_ascii_alphanumeric()
}
