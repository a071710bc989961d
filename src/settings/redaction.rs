//! What this process hides beyond the built-in rules: the site's patterns, and FleetMind's own secrets.

use super::{Settings, token};
use crate::config::{Content, Node, Problem, canonical, read_limited};
use crate::redact::{self, Pattern};

pub(super) const KEY: &str = "redact";
/// Each is tried on every line of a log.
const MAX_PATTERNS: usize = 64;

/// From the value of `redact`.
pub(super) fn patterns(section: &Node) -> Result<Vec<Pattern>, Problem> {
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

impl Settings {
    /// It needs the rights that the process started with. After an error, the site's patterns are not in force.
    pub fn start_redaction(&self) -> Result<(), Problem> {
        // A process that serves no HTTP needs no token, but can still come across that of a daemon.
        let tokens = [token::find(self), token::previous(self), token::from_variable("CHECKFLEET_MCP_TOKEN")];
        tokens.into_iter().flatten().flatten().for_each(|found| redact::add_secret(found.token.expose()));

        let root = match self.config_file.read() {
            Ok(root) => root,
            Err(problem) => {
                let file = self.config_file.path().filter(|path| path.is_file());
                let text = file.and_then(|path| read_limited(path).ok()).unwrap_or_default();
                let may_lead_to_patterns = |line: String| line.starts_with(KEY) || line.starts_with("include");
                return if text.lines().map(canonical).any(may_lead_to_patterns) { Err(problem) } else { Ok(()) };
            }
        };
        root.get("checks").inspect(|checks| checks.hide_secrets("checks"));
        root.get(KEY).map_or(Ok(Vec::new()), patterns).map(redact::set_patterns)
    }
}
