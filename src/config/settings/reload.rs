//! Which settings a running daemon can change.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::CommandFactory;

use super::{FileSettings, Settings};
use crate::config::{Loaded, Scope, canonical};

/// Every other key takes a restart. [`Settings::with_reloadable_of`] must copy just these.
const RELOADABLE: [&str; 9] = [
    "allow_host",
    "allow_origin",
    "allow_plain_http",
    "label",
    "log_level",
    "require_tls",
    "tls_cert",
    "tls_key",
    "tools",
];

/// The config file as it is now, for a running daemon.
pub struct Reread {
    /// The settings to go by from now on.
    pub settings: Settings,
    /// The keys that the file has changed, and that keep their value until a restart.
    pub needs_restart: Vec<String>,
    pub loaded: Loaded,
}

impl Settings {
    /// Reads the file again. `self` is what the daemon started with, and `had_content` says whether the file held
    /// anything when it was last read. This blocks.
    pub fn reread(&self, had_content: bool) -> Result<Reread> {
        let loaded = self.config_file.load(Scope::ThisHost)?;
        // Going by the defaults would drop the certificate and the patterns of redaction, because of a failed write.
        ensure!(
            !had_content || (self.config_file.path().is_some() && !loaded.is_blank),
            "{} is empty or gone; if that is meant, write `checks: {{}}` in it",
            loaded.root.place.file.display()
        );
        let FileSettings { mut flags, labels, problems, unresolved } = FileSettings::read(&loaded.root);
        if let Some(problem) = problems.into_iter().chain(unresolved).next() {
            return Err(problem.into());
        }
        flags.extend(self.config_file.overrides.clone());
        let mut written = Self::from_flags(flags.values().flatten())?;
        written.fleet.label.splice(..0, labels);
        let changed = self.values()?.into_iter().zip(written.values()?).filter(|(old, new)| old != new);
        let needs_restart =
            changed.map(|((key, _), _)| key).filter(|key| !RELOADABLE.contains(&key.as_str())).collect();
        Ok(Reread { settings: self.clone().with_reloadable_of(written), needs_restart, loaded })
    }

    fn with_reloadable_of(mut self, new: Self) -> Self {
        self.serving.allow_host = new.serving.allow_host;
        self.serving.allow_origin = new.serving.allow_origin;
        self.serving.log_level = new.serving.log_level;
        self.serving.tools = new.serving.tools;
        self.fleet.label = new.fleet.label;
        self.tls = new.tls;
        self
    }

    /// Each key with its values as text. A key that is not set has its default.
    fn values(&self) -> Result<Vec<(String, Vec<OsString>)>> {
        let command = Self::command();
        let matches = command.clone().try_get_matches_from(&self.words)?;
        let values = command.get_arguments().filter_map(|flag| {
            let values = matches.get_raw(flag.get_id().as_str()).into_iter().flatten();
            Some((canonical(flag.get_long()?), values.map(OsString::from).collect()))
        });
        Ok(values.collect())
    }

    /// The certificate and its key, by key, if they are given.
    pub fn tls_files(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let keys = [("tls_cert", &self.tls.tls_cert), ("tls_key", &self.tls.tls_key)];
        keys.into_iter().filter_map(|(key, file)| Some((key, file.as_deref()?)))
    }
}
