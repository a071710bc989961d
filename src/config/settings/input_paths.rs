//! The paths that decide what a process reports. A daemon can answer in another process's place only if it has the same
//! ones.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Settings;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct InputPaths {
    /// The config file matters because it has the checks' targets and the site's patterns of redaction.
    config: Option<String>,
    host_root: Option<String>,
}

impl InputPaths {
    /// This blocks, since it resolves the config file's path on disk.
    pub fn of(settings: &Settings) -> Self {
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        let config = settings.config_file.path().map(|path| path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        let host_root = settings.directories.host_root.as_deref().and_then(|path| std::path::absolute(path).ok());
        Self { config: config.map(text), host_root: host_root.map(|path| text(path.components().collect())) }
    }

    /// Describes the first path that this process was given and the daemon was not.
    pub fn lacking_in(&self, daemon: &Self) -> Option<String> {
        let differs = |own: &Option<String>, other: &Option<String>| own.clone().filter(|_| own != other);
        let config = differs(&self.config, &daemon.config).map(|path| format!("the config {path}"));
        config.or_else(|| differs(&self.host_root, &daemon.host_root).map(|path| format!("the host root {path}")))
    }
}
