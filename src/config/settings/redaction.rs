//! The site's own patterns of redaction, from the config file.

use crate::config::{Content, Problem, YamlNode, canonical};
use crate::text::redact::Pattern;

pub const KEY: &str = "redact";
/// The number is limited because each pattern is tried on every line of a log.
const MAX_PATTERNS: usize = 64;

/// Reads the patterns from the value of the `redact` key.
pub fn patterns(section: &YamlNode) -> Result<Vec<Pattern>, Problem> {
    if matches!(section.content, Content::Text(_) | Content::List(_)) {
        return Err(section.place.problem("`redact` takes the key `patterns`, with a list"));
    }
    let mut patterns = Vec::new();
    for (key, list) in section.entries() {
        if canonical(key) != "patterns" {
            return Err(list.place.unknown("key", key, ["patterns"]));
        }
        for (index, item) in list.items().iter().enumerate().filter(|(_, item)| item.content != Content::Unknown) {
            let wrong = |why: &str| item.place.problem(format!("`redact.patterns`, item {}: {why}", index + 1));
            if patterns.len() == MAX_PATTERNS {
                return Err(wrong(&format!("there may be at most {MAX_PATTERNS}; join some with |")));
            }
            let text = item.text()?.ok_or_else(|| wrong("write a regular expression in single quotes, or `email`"))?;
            patterns.push(text.parse().map_err(|why: String| wrong(&why))?);
        }
    }
    Ok(patterns)
}
