//! What this process hides beyond the built-in rules: the site's patterns, and FleetMind's own secrets.

use crate::config::settings::Settings;
use crate::config::settings::redaction::{KEY, patterns};
use crate::config::{Problem, YamlNode, canonical, read_limited};
use crate::platform::token;
use crate::text::redact;

/// Registers the secrets and the patterns. Call it before privileges are dropped, since it reads the token's file.
/// After an error, the site's patterns are not in force.
pub fn start(settings: &Settings) -> Result<(), Problem> {
    // A process that serves no HTTP needs no token, but can still come across that of a daemon.
    let tokens = [token::find(settings), token::previous(settings), token::from_variable("CHECKFLEET_MCP_TOKEN")];
    tokens.into_iter().flatten().flatten().for_each(|found| redact::add_secret(found.token.expose()));

    let root = match settings.config_file.read() {
        Ok(root) => root,
        Err(problem) => {
            // A config that cannot be read is an error here only if it may hold patterns.
            let file = settings.config_file.path().filter(|path| path.is_file());
            let text = file.and_then(|path| read_limited(path).ok()).unwrap_or_default();
            let may_lead_to_patterns = |line: String| line.starts_with(KEY) || line.starts_with("include");
            return if text.lines().map(canonical).any(may_lead_to_patterns) { Err(problem) } else { Ok(()) };
        }
    };
    adopt(&root)
}

/// Puts the config's patterns in force, in the place of any earlier ones. This blocks.
pub fn adopt(root: &YamlNode) -> Result<(), Problem> {
    if let Some(checks) = root.get("checks") {
        checks.hide_secrets("checks");
    }
    redact::set_patterns(root.get(KEY).map_or(Ok(Vec::new()), patterns)?);
    Ok(())
}
