//! Puts the config's `files` in force. Whenever it is in doubt what the config asks for, no file is read.

use crate::config::settings::files::{FileRules, KEY};
use crate::config::settings::{FileSettings, Settings};
use crate::config::{Problem, YamlNode};
use crate::host::readable::{self, OwnFiles};

pub fn rules(root: &YamlNode) -> Result<FileRules, Problem> {
    root.get(KEY).map_or(Ok(FileRules::default()), FileRules::read)
}

/// Some commands go on despite a bad key. Files then stay closed, since that key may be a misspelt `files`. This blocks.
pub fn start(settings: &Settings) {
    if let Ok(root) = settings.config_file.read()
        && FileSettings::read(&root).problems.is_empty()
        && let Ok(rules) = rules(&root)
    {
        adopt(settings, rules);
    }
}

pub fn adopt(settings: &Settings, rules: FileRules) {
    let secret_files = settings.tls_files().chain(settings.fleet.nats.files());
    let secret_files = secret_files.filter(|(key, _)| ["tls_key", "nats_key", "nats_creds"].contains(key));
    let others = secret_files.map(|(_, file)| file.to_owned()).chain(settings.state_dir()).collect();
    readable::set_rules(rules, OwnFiles { config: settings.config_file.clone(), others });
}

/// The earlier rules must not outlive an edit that may have narrowed them. `written` is `None` if the config could
/// not be read.
pub fn after_failed_reload(written: Option<&FileRules>) {
    let in_force = readable::rules_in_force();
    if in_force.as_ref().is_some_and(|rules| rules.is_enabled) && in_force.as_ref() != written {
        readable::close();
        tracing::error!("no file's contents are given out until a reload succeeds, since `files` may have changed");
    }
}
