//! Keeps text from a host or a caller from acting on the terminal that shows it.

use std::borrow::Cow;

/// Whether a terminal acts on the character: it is a control character, or it reorders the text around it.
fn acts_on_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(acts_on_terminal) {
        return text.into();
    }
    text.chars().map(|c| if acts_on_terminal(c) { escape(c) } else { c.to_string() }).collect()
}

/// The text on one line, with escapes such as `\n` and `\u{1b}` for the characters that a terminal acts on.
pub fn text(text: &str) -> Cow<'_, str> {
    escaped(text, |c| c.escape_default().to_string())
}

/// Equivalent JSON that is safe to print. The encoder has escaped ASCII's control characters within strings, but no
/// others.
pub fn json(json: &str) -> Cow<'_, str> {
    escaped(json, |c| if c < ' ' { c.to_string() } else { format!("\\u{:04x}", u32::from(c)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{9b}\u{202e}\né";

    #[test]
    fn nothing_active_is_left_in_text() {
        assert_eq!(text(HOSTILE), r"a\u{1b}[2J\u{9b}\u{202e}\né");
    }

    #[test]
    fn json_keeps_its_value() {
        let encoded = serde_json::to_string(HOSTILE).unwrap();
        assert!(!json(&encoded).contains(acts_on_terminal));
        assert_eq!(serde_json::from_str::<String>(&json(&encoded)).unwrap(), HOSTILE);
    }
}
