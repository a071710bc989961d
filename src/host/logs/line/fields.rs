//! The fields of a JSON line or a logfmt line.
//!
//! A line may have been cut, or redacted into something that is no longer JSON, so these take what they can find.

/// Returns the names and values of an object's own members. A string comes without its quotes, and keeps its escapes.
pub fn json(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = text.strip_prefix('{').unwrap_or_default();
    std::iter::from_fn(move || {
        let (name, after) = quoted(rest.trim_ascii_start())?;
        let after = after.trim_ascii_start().strip_prefix(':')?.trim_ascii_start();
        let (value, after) = quoted(after).unwrap_or_else(|| after.split_at(length_of_bare_value(after)));
        rest = after.trim_ascii_start().strip_prefix(',').unwrap_or_default();
        Some((name, value.trim_ascii_end()))
    })
}

/// Returns the `name=value` pairs that the text starts with.
pub fn logfmt(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.-@".contains(byte)).count();
        let (name, after) = rest.split_at(length);
        let after = after.strip_prefix('=')?;
        let (value, after) = quoted(after).or_else(|| after.split_once(' ')).unwrap_or((after, ""));
        rest = after.trim_ascii_start();
        Some((name, value))
    })
}

/// Splits off the string that the text starts with.
pub fn quoted(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix('"')?;
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'"', b'\\', inner.as_bytes().get(at..)?)?;
        if inner.as_bytes()[at] == b'"' {
            return Some((&inner[..at], &inner[at + 1..]));
        }
        at += 2;
    }
}

/// The length of the number, word, list or object that the text starts with.
fn length_of_bare_value(text: &str) -> usize {
    let (mut at, mut depth) = (0, 0);
    while let Some(byte) = text.as_bytes().get(at) {
        match byte {
            b'"' => match quoted(&text[at..]) {
                Some((string, _)) => at += string.len() + 1,
                None => break,
            },
            b',' | b'}' | b']' if depth == 0 => return at,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    text.len()
}
