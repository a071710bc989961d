//! Telling a generated key from a name, a path, an id or a hash, by its looks alone.

/// Ids and hashes that are as random as keys say so at their start. `AAAA` starts a public SSH key.
const PUBLIC_PREFIXES: [&str; 9] = ["req_", "req-", "sha1-", "sha256-", "sha384-", "sha512-", "md5-", "AAAA", "Qm"];
const SIGNS: &[u8] = b"!#$%^&*@?~";

pub(super) fn is_key(word: &str) -> bool {
    let bytes = word.trim_end_matches('=').as_bytes();
    let count = |test: fn(&u8) -> bool| bytes.iter().filter(|byte| test(byte)).count();
    let fits = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte) || SIGNS.contains(byte);
    if bytes.len() < 14
        || !bytes.iter().all(fits)
        || word.contains("---")
        || is_exim_id(word)
        || PUBLIC_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
    {
        return false;
    }
    let capitals = count(u8::is_ascii_uppercase);
    let small = count(u8::is_ascii_lowercase);
    let digits = count(u8::is_ascii_digit);
    let changes = bytes.windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    if capitals == 0 || small == 0 {
        // With letters of one case, two kinds of text are ruled out: hexadecimal, which is a hash, and ULIDs and
        // Docker's ids, which have at most 26 characters.
        let is_plain = capitals + small + digits == bytes.len();
        return is_plain && bytes.len() >= 28 && changes >= 6 && count(|byte| !byte.is_ascii_hexdigit()) > 4;
    }
    let shortest = if count(|byte| SIGNS.contains(byte)) > 0 && digits > 0 { 14 } else { 16 };
    bytes.len() >= shortest
        && capitals.min(small) * 10 >= bytes.len()
        && count(|byte| b"/-_".contains(byte)) * 6 <= bytes.len()
        // Many percent signs mean a format, such as `%Y%m%dT%H%M%SZ`.
        && count(|byte| *byte == b'%') * 5 < bytes.len()
        && changes * 4 >= bytes.len()
        && letters_in_words(bytes) * 5 < bytes.len() * 3
        && !super::values::is_path(word)
}

/// Whether the word is a message's id, as Exim writes it before 4.97 and since, or the name of one of its spool files.
fn is_exim_id(word: &str) -> bool {
    let id = ["-H", "-D", "-J"].iter().find_map(|ending| word.strip_suffix(ending)).unwrap_or(word);
    id.starts_with(|c: char| c.is_ascii_digit())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && [[6, 6, 2], [6, 11, 4]].into_iter().any(|lengths| id.split('-').map(str::len).eq(lengths))
}

/// Whether the text is one word, or several run together.
pub(super) fn is_words(text: &str) -> bool {
    let is_short = || text.split(|c: char| c.is_ascii_uppercase()).all(|word| word.len() < 16);
    text.bytes().all(|byte| byte.is_ascii_alphabetic())
        && is_short()
        && letters_in_words(text.as_bytes()) * 4 >= text.len() * 3
}

fn class(byte: u8) -> (bool, bool, bool) {
    (byte.is_ascii_uppercase(), byte.is_ascii_lowercase(), byte.is_ascii_digit())
}

/// Counts the letters that are in pronounceable runs, as nearly all of `HeapDumpOnOutOfMemoryError` are.
fn letters_in_words(bytes: &[u8]) -> usize {
    let is_vowel = |byte: &u8| b"aeiouy".contains(&byte.to_ascii_lowercase());
    let runs = bytes.chunk_by(|before, next| before.is_ascii_alphabetic() && next.is_ascii_lowercase());
    let is_word = |run: &&[u8]| run.len() >= 3 && run.iter().filter(|byte| is_vowel(byte)).count() * 6 >= run.len();
    runs.filter(is_word).map(<[u8]>::len).sum()
}
