//! The package that this process runs in, where that has a directory and settings of its own, as the snap does.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use serde_json::Value;

pub trait Package: Sync {
    /// The directory in which the package keeps the config file and the state.
    fn directory(&self) -> &Path;

    /// The values that the package's own config has for these keys. Keys that are not set are left out.
    fn settings(&self, keys: &[&str]) -> Result<HashMap<String, Value>>;

    /// What to add to an error about a file that a person named.
    fn advice_on_file(&self, path: &Path, error: &io::Error) -> Option<String>;
}

static CURRENT: OnceLock<&'static dyn Package> = OnceLock::new();

/// Start-up calls this before it reads any setting.
pub fn set_current(package: &'static dyn Package) {
    CURRENT.get_or_init(|| package);
}

pub fn current() -> Option<&'static dyn Package> {
    CURRENT.get().copied()
}

/// Advice to append to an error about a file that a person named. It is empty if there is none.
pub fn advice_on_file(path: &Path, error: &io::Error) -> String {
    let advice = current().and_then(|package| package.advice_on_file(path, error));
    advice.map(|advice| format!("; {advice}")).unwrap_or_default()
}
