//! A site's own patterns, from the config key `redact.patterns`.

use std::ops::Range;
use std::str::FromStr;
use std::sync::{PoisonError, RwLock};

use regex::{Regex, RegexBuilder};

use super::Secrets;

/// The name of the ready-made pattern for e-mail addresses.
const EMAIL: &str = "email";
const EMAIL_EXPRESSION: &str = r"(?x) [A-Za-z0-9\x{C0}-\x{1FFF}_] [A-Za-z0-9\x{C0}-\x{1FFF}_.+%'-]* (@|%40)
    ([A-Za-z0-9\x{C0}-\x{1FFF}-]+ \.)+ (xn--[a-z0-9]+ | [A-Za-z\x{C0}-\x{1FFF}]{2,})";
/// Instances of systemd units and the names of SSH algorithms are written like addresses.
const NOT_MAIL_DOMAINS: [&str; 11] = [
    ".service",
    ".socket",
    ".timer",
    ".target",
    ".mount",
    ".slice",
    ".scope",
    ".path",
    ".journal",
    "@openssh.com",
    "@libssh.org",
];
/// If a pattern has a group of this name, only what that group matches is hidden.
const SECRET_GROUP: &str = "secret";
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// Each search may read to the end of the text, so only a bound on their number keeps the cost linear. If there are
/// more matches, the rest of the text is hidden.
const MAX_MATCHES: usize = 100;

static PATTERNS: RwLock<Vec<Pattern>> = RwLock::new(Vec::new());

/// A regular expression whose matches are hidden, or the word `email`.
#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    is_email: bool,
}

impl FromStr for Pattern {
    type Err = String;

    /// The error does not quote the pattern, which may spell out a secret.
    fn from_str(text: &str) -> Result<Self, String> {
        let is_email = text == EMAIL;
        let expression = if is_email { EMAIL_EXPRESSION } else { text };
        let parsed = regex_syntax::parse(expression).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => format!("not a regular expression: {}", error.kind()),
            regex_syntax::Error::Translate(error) => format!("not a regular expression: {}", error.kind()),
            _ => "not a regular expression".to_owned(),
        })?;
        if parsed.properties().minimum_len() == Some(0) {
            return Err("the pattern matches empty text; make it need at least one character".into());
        }
        let regex = RegexBuilder::new(expression).size_limit(MAX_COMPILED_BYTES).build();
        let regex = regex.map_err(|_| "the pattern is too large; write [0-9] for \\d and [A-Za-z0-9_] for \\w")?;
        Ok(Self { regex, is_email })
    }
}

impl Pattern {
    pub(super) fn find(&self, text: &str, secrets: &mut Secrets) {
        let has_group = self.regex.capture_names().any(|name| name == Some(SECRET_GROUP));
        let mut at = 0;
        for _ in 0..MAX_MATCHES {
            let Some(whole) = self.regex.find_at(text, at) else { return };
            // One branch of an alternation may have no such group. Then all of its match is hidden.
            let group = || self.regex.captures_at(text, whole.start())?.name(SECRET_GROUP);
            let found = has_group.then(group).flatten().unwrap_or(whole).range();
            if !self.is_email || is_mail_address(text, found.clone()) {
                secrets.push(found);
            }
            at = whole.end();
        }
        if let Some(next) = self.regex.find_at(text, at) {
            secrets.push(next.start()..text.len());
        }
    }
}

fn is_mail_address(text: &str, found: Range<usize>) -> bool {
    /// How far back the start of a URL is looked for.
    const LONGEST_LOGIN: usize = 256;
    // In `scheme://user:password@host`, the host must stay.
    let before = &text.as_bytes()[found.start.saturating_sub(LONGEST_LOGIN)..found.start];
    let login_start = before.iter().rposition(|byte| *byte == b'/' || byte.is_ascii_whitespace());
    let is_login = login_start.is_some_and(|at| before[..=at].ends_with(b"://"));
    let address = &text[found];
    !(is_login && address.contains('@') || NOT_MAIL_DOMAINS.iter().any(|ending| address.ends_with(ending)))
}

/// Replaces the patterns that this process applies.
pub fn set_patterns(patterns: Vec<Pattern>) {
    *PATTERNS.write().unwrap_or_else(PoisonError::into_inner) = patterns;
}

pub(super) fn find(text: &str, secrets: &mut Secrets) {
    for pattern in PATTERNS.read().unwrap_or_else(PoisonError::into_inner).iter() {
        pattern.find(text, secrets);
    }
}
