//! The passwords that the config holds or names are hidden wherever they turn up on the host.

use super::{Content, Node, canonical};
use crate::text::redact;

impl Node {
    /// `key` is the one that this is the value of.
    pub fn hide_secrets(&self, key: &str) {
        match &self.content {
            Content::Map(entries) => entries.iter().for_each(|(key, node)| node.hide_secrets(&canonical(key))),
            Content::List(items) => items.iter().for_each(|item| item.hide_secrets(key)),
            _ => match (self.text().ok().flatten(), key.strip_suffix("_env")) {
                (Some(variable), Some(name)) if redact::is_secret_name(name) => {
                    std::env::var(variable).iter().for_each(|secret| redact::add_secret(secret));
                }
                (text, _) => text.iter().for_each(|text| redact::add_secrets_in(key, text)),
            },
        }
    }
}
