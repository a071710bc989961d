//! Shortening text to a number of bytes.

/// Cuts the text to at most `bytes`, ending in an ellipsis, and returns whether it did. Short texts (times, states,
/// ids) are never cut.
pub fn shorten_text(text: &mut String, bytes: usize) -> bool {
    let bytes = bytes.max(40);
    if text.len() <= bytes {
        return false;
    }
    let end = (0..=bytes - '…'.len_utf8()).rev().find(|end| text.is_char_boundary(*end)).unwrap_or(0);
    text.truncate(end);
    text.push('…');
    true
}
