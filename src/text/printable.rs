//! Keeps text from a host or a caller from acting on the terminal that shows it.

use std::borrow::Cow;

/// Control characters, and those that reorder the text around them.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars().map(|c| if is_active(c) { escape(c) } else { c.to_string() }).collect()
}

/// On one line, with `\n` and `\u{1b}` in place of what would act.
pub fn text(text: &str) -> Cow<'_, str> {
    escaped(text, |c| c.escape_default().to_string())
}

/// The same JSON. Its encoder has escaped ASCII's control characters within strings, but no others.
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
        assert!(!json(&encoded).contains(is_active));
        assert_eq!(serde_json::from_str::<String>(&json(&encoded)).unwrap(), HOSTILE);
    }
}
