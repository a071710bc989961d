//! A quick search for the places that may hold a secret, for a reader that cannot afford to redact all that it scans.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

/// Nearly every secret has one of these before it on its line. With more than 32, the search would be several times
/// slower.
#[rustfmt::skip]
const SIGNS: [&str; 32] = [
    "pass", "pwd", "pw=", "pw:", "pw ", "pswd", "secret", "cred", "auth", "token", "key", "cookie", "sessid",
    "community", "psk", "jwt", "bearer", "identified", "sig=", "signature", "otp", " -p", " -u ", " -a ", "eyj",
    "ghp_", "github_pat", "glpat-", "xox", "_live_", "akia", "hvs.",
];
/// Setting this bit turns an ASCII capital into its small letter.
pub const CASE_BIT: u8 = 0x20;
/// A login's password is no further than this before its `@`.
const LOGIN_BYTES: usize = 200;

static ANY_SIGN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let folded = SIGNS.map(|sign| String::from_iter(sign.bytes().map(|byte| format!("\\x{:02x}", byte | CASE_BIT))));
    RegexBuilder::new(&folded.join("|")).unicode(false).build().ok()
});

/// Sets [`CASE_BIT`] in each byte. A search for one spelling is several times faster than one that ignores case.
pub fn fold_case(bytes: &mut [u8]) {
    let (words, rest) = bytes.as_chunks_mut::<16>();
    let bits = u128::from_ne_bytes([CASE_BIT; 16]);
    words.iter_mut().for_each(|word| *word = (u128::from_ne_bytes(*word) | bits).to_ne_bytes());
    rest.iter_mut().for_each(|byte| *byte |= CASE_BIT);
}

/// Whether `is_secret` holds for any line that has a sign of a secret. `scratch` only saves an allocation.
pub fn any_line_with_sign(bytes: &[u8], scratch: &mut Vec<u8>, is_secret: impl Fn(&[u8]) -> bool) -> bool {
    let Some(any_sign) = &*ANY_SIGN else { return true };
    bytes.clone_into(scratch);
    fold_case(scratch);
    let is_login = |at: &usize| {
        let mut word = bytes[..*at].iter().rev().take(LOGIN_BYTES).take_while(|byte| !byte.is_ascii_whitespace());
        word.any(|byte| *byte == b':')
    };
    let finders: [&dyn Fn(usize) -> Option<usize>; 2] =
        [&|from| any_sign.find_at(scratch, from).map(|sign| sign.start()), &|from| {
            memchr::memchr_iter(b'@', &bytes[from..]).map(|at| from + at).find(is_login)
        }];
    finders.iter().any(|find| {
        let mut from = 0;
        while let Some(at) = find(from) {
            let start = memchr::memrchr(b'\n', &bytes[..at]).map_or(0, |before| before + 1);
            from = memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |length| at + length + 1);
            if is_secret(&bytes[start..from]) {
                return true;
            }
        }
        false
    })
}
