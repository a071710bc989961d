//! Tells random characters from a name by their spelling, whatever the alphabet that they were drawn from.

/// For each letter, the letters that commonly follow it. These 270 pairs are 94% of those in the words of Debian's
/// config files, and 40% of those in random text.
#[rustfmt::skip]
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvy", "aeilorsu", "acehiklmoprstu", "abdeilmnoprsu", "abcdefgilmnopqrstvwxy", "aefilortu", "aehinorsu",
    "aeiortu", "abcdefglmnoprstvxz", "eo", "eis", "adeilostuy", "abeilmopsu", "acdefgiklnostuv", "abcdfgiklmnoprstuvwx",
    "adehiloprstu", "u", "acdegiklmnoprstuvy", "acdehiklmopstuy", "acdefhilmoprstuy", "abcdeilmnprst", "aeio", "aehinor",
    "eipt", "nps", "e",
];
/// These part the words of a name, a path or a list.
const SEPARATORS: [char; 7] = ['-', '_', '.', '/', ':', ',', '='];
/// Regular expressions, formats and variables are spelt oddly too.
const SIGNS_OF_CODE: [&str; 6] = ["a-z", "A-Z", "0-9", "a-f", "\\", "${"];

pub(super) fn is_random(word: &str) -> bool {
    let parts = || word.split(SEPARATORS).filter(|part| part.len() < 8 || !is_hexadecimal(part));
    // Short parts with only separators between them are abbreviations, as in a list of ciphers.
    let is_abbreviated = || {
        parts().all(|part| {
            part.len() < 9
                && part
                    .trim_start_matches('!')
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"[]".contains(&byte))
        })
    };
    if word.len() < 10 || !word.is_ascii() || is_abbreviated() || is_interface(word) {
        return false;
    }
    let is_code = || SIGNS_OF_CODE.iter().any(|sign| word.contains(sign)) || word.matches('%').count() > 2;
    let (pairs, odd) = parts().map(count_pairs).fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
    odd >= 5 && odd * 3 >= pairs + 7 && !is_code()
}

/// Hexadecimal is judged by its length and its label, since addresses and ids are written in it.
fn is_hexadecimal(part: &str) -> bool {
    part.trim_start_matches("0x").bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether the word is a network interface's name, such as `enp0s20f0u1u2`.
fn is_interface(word: &str) -> bool {
    word.len() <= 15 && ["enp", "enx", "wlp", "wlx", "wwp", "veth"].iter().any(|prefix| word.starts_with(prefix))
}

/// Counts the pairs of neighbouring letters and digits, and those of them that are rare in names.
fn count_pairs(part: &str) -> (usize, usize) {
    let mut characters = part.bytes().filter(u8::is_ascii_alphanumeric);
    let Some(mut before) = characters.next() else { return (0, 0) };
    let (mut pairs, mut odd, mut small_letters) = (0, 0, 0);
    for next in characters {
        small_letters = if before.is_ascii_lowercase() { small_letters + 1 } else { 0 };
        let is_odd = match (before.to_ascii_lowercase(), next) {
            (b'0'..=b'9', b'0'..=b'9') => None,
            (b'0'..=b'9', _) | (_, b'0'..=b'9') => Some(true),
            // A capital may start the next word, once there has been one.
            (_, b'A'..=b'Z') if small_letters > 0 => Some(small_letters < 3),
            (letter, _) => Some(!FOLLOWERS[usize::from(letter - b'a')].as_bytes().contains(&next.to_ascii_lowercase())),
        };
        pairs += usize::from(is_odd.is_some());
        odd += usize::from(is_odd == Some(true));
        before = next;
    }
    (pairs, odd)
}
