//! Telling the rest of a sentence from a secret, as in `cannot read password: Permission denied`.

use super::word_list::WordList;
use super::{head, is_in_list, tail};

/// Words that continue a sentence or begin an error's cause, and that nobody chooses as a password.
static SENTENCE_WORDS: WordList = WordList::new(
    "a an the this that these it its is are was were be been being has have had do does did \
    can cannot can't could couldn't will won't would should must may not no nor and or but if when while because as at \
    by for from in into of on to via with without too only already still all any one both either some you your we \
    please use using see try option options flag argument arguments parameter value field header requires needs given \
    provided specified supplied instead permission access operation connection resource device input read-only \
    read write open stat lstat dial lookup get post put parse decode unmarshal exec executable exit context deadline timeout \
    timed request response status code error errors err failed failure fail fails fatal warning unable unexpected \
    unknown unsupported unrecognized unauthorized unauthenticated unavailable unreachable forbidden denied refused \
    rejected bad wrong incorrect illegal malformed mismatch insufficient internal temporary broken file directory name \
    network host server service client certificate signature authentication authorization verification validation \
    eof end out nothing ok success successful successfully succeeded accepted updated changed unchanged created \
    deleted removed loaded saved stored rotated renewed refreshed revoked found exists expires expiring expiry \
    started starting stopped stopping finished done skipped skipping retrying waiting loading reading checking \
    deactivated locked unlocked length contains got expected rpc http tls ssl realm scheme auth based",
);
/// These words can continue a sentence too, but are also the laziest passwords. So the words after them decide.
const AMBIGUOUS_WORDS: &str = "password token secret secrets key user account credentials login session";
/// What follows a secret's name in a message about its state, or about a package or a PAM service of that name.
static STATES: WordList = WordList::new(
    "true false yes no on off null nil none undefined unset empty missing required optional invalid \
    valid expired present absent enabled disabled always on_create not_logging_parameter chauthtok amd64 arm64 armhf i386 ppc64el riscv64 s390x",
);

pub(super) fn is_state(value: &str) -> bool {
    STATES.has(trim_punctuation(value))
}

/// Whether the text starts with a word that no password would be.
pub(super) fn continues_sentence(text: &str) -> bool {
    let mut words = head(text).split_whitespace().map(trim_punctuation);
    let is_listed = |word: &str| SENTENCE_WORDS.has(word) || STATES.has(word);
    words.next().is_some_and(|first| {
        is_listed(first)
            || first.ends_with("Error")
            || first.ends_with("Exception")
            || (is_in_list(AMBIGUOUS_WORDS, first)
                && words.take(2).any(|word| is_listed(word) && !is_in_list("for from", word)))
    })
}

/// Whether `after` is the cause in a chain such as `failed to renew token: lease is gone`.
pub(super) fn is_cause(before: &str, after: &str) -> bool {
    let mut words = head(after).split_whitespace();
    let (Some(first), Some(_)) = (words.next(), words.next()) else { return false };
    // A name and a colon begin a cause, as in `oauth2: cannot fetch` and `AccessDenied: not allowed`.
    if first.strip_suffix(':').is_some_and(|source| source.bytes().all(super::is_name_byte)) {
        return true;
    }
    // So does an error's code, as in `401 Unauthorized` and `[Errno 13]`.
    if (first.len() == 3 && first.parse::<u16>().is_ok()) || first == "[Errno" {
        return true;
    }
    let mut clause = tail(before).rsplit([',', ':', ';']).next().unwrap_or_default().split_whitespace().rev().take(5);
    let introduces_value = |word: &&str| is_in_list("with using and new generated", word);
    let tells_of_attempt = |word: &str| is_in_list("to cannot not can't couldn't", word) || word.ends_with("ing");
    is_word(trim_punctuation(first)) && clause.by_ref().take_while(|word| !introduces_value(word)).any(tells_of_attempt)
}

/// Whether the text is letters, of which only the first may be a capital.
pub(super) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic()) && text.chars().skip(1).all(char::is_lowercase)
}

/// A word without the punctuation of its sentence.
pub(super) fn trim_punctuation(word: &str) -> &str {
    word.trim_start_matches(['(', '<', '[', '"', '\'', '`', '\\'])
        .trim_end_matches([')', '>', ']', '}', '"', '\'', '`', '\\', ',', '.', ';', ':'])
}
