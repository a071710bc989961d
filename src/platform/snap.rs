//! The snap that this process runs in, if it does.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::package::Package;

pub struct Snap {
    /// What the `snap` command calls it, which is not `fleetmind` for a second copy.
    pub name: String,
    /// `$SNAP_COMMON`, which every revision shares.
    pub common: PathBuf,
}

impl Snap {
    pub fn current() -> Option<&'static Self> {
        static CURRENT: LazyLock<Option<Snap>> = LazyLock::new(|| {
            // A terminal in another snap, such as an editor, passes on that snap's variables.
            let name = std::env::var("SNAP_NAME").ok().filter(|name| name == "fleetmind")?;
            let common = std::env::var_os("SNAP_COMMON")?.into();
            Some(Snap { name: std::env::var("SNAP_INSTANCE_NAME").unwrap_or(name), common })
        });
        CURRENT.as_ref()
    }

    /// Runs snapctl. It blocks, so it is for start-up and hooks.
    pub fn control(&self, arguments: &[&str]) -> Result<String> {
        let output = Command::new("snapctl").args(arguments).output().context("cannot run snapctl")?;
        ensure!(output.status.success(), "snapctl failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The values of these keys in the snap's config. Keys that are not set are left out.
    pub fn get<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<HashMap<String, T>> {
        Ok(serde_json::from_str(&self.control(&[&["get", "-d"], keys].concat())?)?)
    }
}

impl Package for Snap {
    fn directory(&self) -> &Path {
        &self.common
    }

    fn settings(&self, keys: &[&str]) -> Result<HashMap<String, Value>> {
        self.get(keys)
    }

    fn advice_on_file(&self, path: &Path, error: &io::Error) -> Option<String> {
        if path.starts_with(&self.common) {
            return (error.kind() == io::ErrorKind::PermissionDenied).then(|| "use sudo".to_owned());
        }
        let (name, common) = (&self.name, self.common.display());
        Some(format!("a snap reads only its own files, so copy it to {common} or, for a command, ~/snap/{name}/common"))
    }
}
