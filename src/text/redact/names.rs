//! Which names label a secret.

use super::word_list::WordList;

/// A name is secret if it has one of these anywhere, as `PGPASSWORD` and `SECRET_KEY_BASE` do.
const SECRET_PARTS: [&str; 6] = ["password", "passwd", "passphrase", "secret", "credential", "authorization"];
/// A name is secret if it ends in one of these, as `authToken`, `SSHPASS` and `--bindpw` do.
const SECRET_ENDINGS: [&str; 24] = [
    "pass",
    "pw",
    "pwd",
    "token",
    "authtok",
    "masterauth",
    "accesskey",
    "accountkey",
    "activationkey",
    "apikey",
    "appkey",
    "authkey",
    "encryptionkey",
    "licensekey",
    "masterkey",
    "privatekey",
    "privkey",
    "sharedkey",
    "signingkey",
    "setcookie",
    "passcode",
    "community",
    "sessid",
    "jsessionid",
];
/// A name is secret if its whole last word is one of these: `api_key` is, and `hotkey` is not.
static SECRET_WORDS: WordList =
    WordList::new("key psk passin passout pswd pword creds jwt bearer otp totp cvv cvc mnemonic");
/// These last words may label a secret, but often label something else, as in `sig=11` and `auth=ldap`.
static AMBIGUOUS_WORDS: WordList = WordList::new("keys auth cookie encrypt sig signature pin pat");
/// Whatever comes before, a name that ends in one of these words says where or how a secret is kept.
static HARMLESS_LAST_WORDS: WordList = WordList::new(
    "file files path dir directory name names stdin env fd store policy interval timeout \
    authentication encryption bypass compass askpass multipass secretsmanager oldpwd length len size count type url uri endpoint ttl \
    expiry expires expired expiration age lifetime method mode provider helper command cmd source version enabled \
    required attempts retries errors failures total changed format algorithm plugin backend manager namespace ref \
    arn prompt check server host port user username config status service socket mount timer target py sh rb js go \
    php txt json yml yaml conf log pem so",
);
/// These options take the id of a GnuPG key, or the name of an etcd cluster.
static HARMLESS_NAMES: WordList = WordList::new("--encrypt-key --sign-key --initial-cluster-token");
/// After one of these words, `key` is no secret, as in `cache_key`.
static HARMLESS_KEYS: WordList = WordList::new(
    "cache sort primary foreign unique partition routing public pub host object idempotency \
    shard lock row dedup group index label tag map message record range hash search lookup item queue metric s3 \
    topology annotation config default recv send apt",
);
/// A name with one of these words labels an id, a hash or an amount.
static ID_WORDS: WordList = WordList::new(
    "id ids uid uuid guid request req trace span correlation hash digest checksum sum sha sha1 \
    sha256 md5 etag fingerprint commit rev revision version name peer pubkey public cursor serial inode ino offset \
    size bytes count total seq sequence sector block ns nanos time timestamp ts duration order txn xid lsn handle \
    job run build tag host hostname cluster container volume snapshot",
);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Secrecy {
    None,
    /// The name may label a secret or something else, so the value decides.
    Ambiguous,
    Secret,
}

pub fn is_secret_name(name: &str) -> bool {
    secrecy(name) != Secrecy::None
}

pub(super) fn secrecy(name: &str) -> Secrecy {
    // `password2` is as secret as `password`.
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let (before, last) = split_last_word(name);
    if HARMLESS_NAMES.has(name) {
        return Secrecy::None;
    }
    let lower = name.to_ascii_lowercase();
    let is_key = matches!(&lower[name.len() - last.len()..], "key" | "keys");
    let secrecy = if SECRET_PARTS.iter().any(|part| lower.len() >= part.len() && lower.contains(part)) {
        Secrecy::Secret
    } else if is_key && HARMLESS_KEYS.has(split_last_word(before).1) {
        Secrecy::None
    } else if (is_key && before.is_empty()) || AMBIGUOUS_WORDS.has(last) {
        Secrecy::Ambiguous
    } else if SECRET_WORDS.has(last) || SECRET_ENDINGS.iter().any(|end| lower.ends_with(end)) {
        Secrecy::Secret
    } else {
        Secrecy::None
    };
    if secrecy == Secrecy::None || HARMLESS_LAST_WORDS.has(last) { Secrecy::None } else { secrecy }
}

/// `db_password` is a password. `password-reset-worker` and `secrets.example.org` only mention one.
pub(super) fn ends_in_secret(name: &str) -> bool {
    let last = split_last_word(name).1;
    is_secret_name(name) && is_secret_name(last)
}

pub(super) fn is_id_name(name: &str) -> bool {
    ID_WORDS.has(split_last_word(name).1)
}

/// Splits a name before its last word. Words are parted by punctuation or by a capital.
pub(super) fn split_last_word(name: &str) -> (&str, &str) {
    let bytes = name.as_bytes();
    let starts_word = |at: &usize| match (bytes[at - 1], bytes[*at]) {
        (b'a'..=b'z', b'A'..=b'Z') => true,
        (before, _) => before.is_ascii_punctuation(),
    };
    let (before, last) = name.split_at((1..bytes.len()).rfind(starts_word).unwrap_or(0));
    (before.trim_end_matches(['-', '_', '.']), last)
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// Whether the word is an option whose secret value may be the next word.
pub(super) fn is_secret_option(word: &str) -> bool {
    const SWITCHES: [&str; 11] = [
        "--no-",
        "--skip-",
        "--ask-",
        "--use-",
        "--with-",
        "--enable-",
        "--disable-",
        "--allow-",
        "--show-",
        "--list-",
        "--prompt-",
    ];
    let is_switch = || SWITCHES.iter().any(|prefix| word.starts_with(prefix));
    word.starts_with('-') && word.len() > 2 && word.bytes().all(is_name_byte) && !is_switch() && is_secret_name(word)
}

/// Whether the word after a secret option is another option, and not the secret.
pub(super) fn is_plainly_an_option(word: &str) -> bool {
    word.starts_with("--") || (word.starts_with('-') && word.len() <= 2)
}
