//! The globs of `maintenance` and `depends_on`, which are checkfleet's.

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

const MAX_BYTES: usize = 1024;

/// `*` and `?` stand for any text and any character but `/`, and `[a-c]` for one of those. An empty glob fits all.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct PathGlob {
    pub text: String,
    /// This is `None` if the text has no wildcard.
    expression: Option<Regex>,
}

impl PathGlob {
    pub fn fits(&self, name: &str) -> bool {
        // The text itself always fits, since the brackets of an IPv6 address are not meant as a class.
        self.text.is_empty()
            || self.text.eq_ignore_ascii_case(name)
            || self.expression.as_ref().is_some_and(|expression| expression.is_match(name))
    }
}

impl TryFrom<String> for PathGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().to_owned();
        if text.len() > MAX_BYTES {
            return Err(format!("a glob may be at most {MAX_BYTES} bytes long"));
        }
        if !text.contains(['*', '?', '[', '\\']) {
            return Ok(Self { text, expression: None });
        }
        let (mut expression, mut characters, mut is_in_class) = (String::from("^"), text.chars(), false);
        let literal = |character: char| regex::escape(character.encode_utf8(&mut [0; 4]));
        while let Some(character) = characters.next() {
            match (character, is_in_class) {
                ('\\', _) => expression.push_str(&literal(characters.next().unwrap_or('\\'))),
                ('*', false) => expression.push_str("[^/]*"),
                ('?', false) => expression.push_str("[^/]"),
                ('[', false) | (']', true) => {
                    is_in_class = !is_in_class;
                    expression.push(character);
                }
                ('^' | '-', true) => expression.push(character),
                // A colon is spelt out, since `[:alpha:]` means something else in a regular expression.
                (':', true) => expression.push_str(r"\x3a"),
                _ => expression.push_str(&literal(character)),
            }
        }
        let expression = RegexBuilder::new(&format!("{expression}$")).case_insensitive(true).build();
        let expression = expression.map_err(|_| "a `[` of this glob has no `]`, or a range in it runs backwards")?;
        Ok(Self { text, expression: Some(expression) })
    }
}
