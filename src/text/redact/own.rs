//! FleetMind's own tokens and passwords, which are hidden wherever they turn up.

use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use memchr::memmem::Finder;
use percent_encoding::percent_decode_str;

use super::Secrets;

/// A shorter secret turns up in text by chance, and hiding it there would reveal what it is.
const SHORTEST: usize = 6;
/// A secret of this length is not part of another word by chance.
const SHORTEST_INSIDE_A_WORD: usize = 10;

const CLIENT_PREFIX: &[u8] = b"fmc_";
const CLIENT_DIGITS: usize = 32;
/// The most secrets that are kept, so that passwords that change while the daemon runs cannot pile up for ever.
const MAX_SECRETS: usize = 4096;
/// When the list is full, this many of the oldest stay. They include the tokens, which are added only at start-up.
/// Passwords are added again at each run.
const NEVER_DROPPED: usize = MAX_SECRETS / 2;

static SECRETS: RwLock<Vec<Finder<'static>>> = RwLock::new(Vec::new());

/// Hides this token or password from now on. Adding one twice is harmless.
pub fn add_secret(secret: &str) {
    let secret = secret.trim();
    if secret.len() < SHORTEST || is_mere_word(secret) {
        return;
    }
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    if !secrets.iter().any(|known| known.needle() == secret.as_bytes()) {
        if secrets.len() == MAX_SECRETS {
            secrets.remove(NEVER_DROPPED);
        }
        secrets.push(Finder::new(secret).into_owned());
    }
}

/// Adds the secrets that one of FleetMind's own settings holds: the password of a URL or a DSN, or the value of a
/// secret header.
pub fn add_secrets_in(name: &str, value: &str) {
    if super::names::ends_in_secret(name) && super::values::is_secret(name, value) {
        add_secret(value);
    }
    let setting = format!("{name} = {value}");
    for found in super::recognised(&setting) {
        let Some(secret) = setting.get(found) else { continue };
        add_secret(secret);
        add_secret(&percent_decode_str(secret).decode_utf8_lossy());
        // A header's credential may turn up without its scheme, as in `Bearer VALUE`.
        if let Some((_, credential)) = secret.split_once(' ') {
            add_secret(credential);
        }
    }
}

/// Whether the secret is an ordinary word or a short number. If the password were `postgres`, hiding that word wherever
/// it belongs would give the password away.
fn is_mere_word(secret: &str) -> bool {
    let is_all = |test: fn(&u8) -> bool| secret.as_bytes().iter().all(test);
    let is_word = super::prose::is_word(secret) || is_all(u8::is_ascii_uppercase);
    (secret.len() < 16 && is_word) || (secret.len() < 8 && is_all(u8::is_ascii_digit))
}

pub(super) fn find(text: &str, secrets: &mut Secrets) {
    let bytes = text.as_bytes();
    let stands_alone = |found: &Range<usize>| {
        let neighbours = [bytes[..found.start].last(), bytes.get(found.end)];
        !neighbours.into_iter().flatten().any(u8::is_ascii_alphanumeric)
    };
    // The client token is recognised by its form, since deriving it takes a good part of a second.
    for (at, _) in text.match_indices('_').filter(|(at, _)| bytes[..=*at].ends_with(CLIENT_PREFIX)) {
        let digits = bytes[at + 1..].iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        if digits >= CLIENT_DIGITS {
            secrets.push(at + 1 - CLIENT_PREFIX.len()..at + 1 + digits);
        }
    }
    for secret in SECRETS.read().unwrap_or_else(PoisonError::into_inner).iter() {
        let found = secret.find_iter(bytes).map(|start| start..start + secret.needle().len());
        secrets.extend(found.filter(|found| found.len() >= SHORTEST_INSIDE_A_WORD || stands_alone(found)));
    }
}
