//! The passwords that the config holds or names are hidden wherever they turn up on the host.

use super::{Content, YamlNode, canonical};
use crate::text::redact;

impl YamlNode {
    /// Registers every secret in this value for redaction. `key` is the key that the value stands under.
    pub fn hide_secrets(&self, key: &str) {
        match &self.content {
            Content::Map(entries) => entries.iter().for_each(|(key, node)| node.hide_secrets(&canonical(key))),
            Content::List(items) => items.iter().for_each(|item| item.hide_secrets(key)),
            _ => {
                let Ok(Some(text)) = self.text() else { return };
                // A key such as `password_env` holds the name of the variable that has the secret.
                if !key.strip_suffix("_env").is_some_and(redact::is_secret_name) {
                    redact::add_secrets_in(key, &text);
                } else if let Ok(secret) = std::env::var(text) {
                    redact::add_secret(&secret);
                }
            }
        }
    }
}
