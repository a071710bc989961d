//! Passwords in Redis commands as MONITOR prints them, with each word in quotes: `"AUTH" "default" "SECRET"`.

use std::ops::Range;

use super::word_list::WordList;
use super::{Secrets, is_in_list, tail, values};

static SETTINGS: WordList = WordList::new(
    "requirepass masterauth primaryauth auth-pass sentinel-pass tls-key-file-pass tls-client-key-file-pass",
);
/// What may follow a login in HELLO and MIGRATE.
const AFTER_LOGIN: &str = "setname keys copy replace";
const MAX_ARGUMENTS: usize = 64;

/// Finds the secrets that follow this word, if it is a command or a setting of Redis.
pub(super) fn find(text: &str, word: Range<usize>, secrets: &mut Secrets) {
    // The line may itself be a string in JSON.
    let is_around = |quote: &&str| text[word.end..].starts_with(quote) && text[..word.start].ends_with(quote);
    let Some(quote) = ["\"", "\\\""].into_iter().find(is_around) else { return };
    let (before, name) = (&text[..word.start - quote.len()], &text[word.clone()]);
    let following = |last: &Range<usize>| {
        let rest = text[last.end..].strip_prefix(quote)?.strip_prefix(' ')?.strip_prefix(quote)?;
        Some(values::up_to_quote(text, text.len() - rest.len(), quote))
    };
    let arguments = || std::iter::successors(following(&word), following).take(MAX_ARGUMENTS);
    if is_in_list("auth auth2", name) {
        // Other programs' commands are printed so too, as in `"gcloud" "auth" "login"`.
        let follows_command = || tail(before).split(['"', '\\']).any(|word| is_in_list("hello migrate", word));
        if name.starts_with("AUTH") || !before.ends_with("\" ") || follows_command() {
            let login = arguments().take(2).take_while(|argument| !is_in_list(AFTER_LOGIN, &text[argument.clone()]));
            secrets.extend(login.last().filter(|password| &text[password.clone()] != "(redacted)"));
        }
    } else if name.eq_ignore_ascii_case("setuser") {
        // These signs add or remove a password, or its hash.
        let passwords = arguments().filter(|rule| text[rule.clone()].starts_with(['>', '<', '#', '!']));
        secrets.extend(passwords.map(|rule| rule.start + 1..rule.end));
    } else if SETTINGS.has(name) {
        secrets.extend(following(&word));
    }
}
