//! Detects a `checkfleet.yml` in the working directory. checkfleet, the health-check program whose config format
//! FleetMind accepts, reads that file by default, and FleetMind does not.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::config::ConfigFile;

const NAMES: [&str; 4] = ["checkfleet.yml", "checkfleet.yaml", "fleetmind.yml", "fleetmind.yaml"];

/// Fails where going on would give a clean result with none of the checks that the user meant. The file is not
/// simply read, since whoever can write to the directory could then choose where this user's passwords are sent.
pub fn refuse(file: &ConfigFile) -> Result<()> {
    let Some(stray) = NAMES.into_iter().find(|name| !file.is_named() && Path::new(name).is_file()) else {
        return Ok(());
    };
    // If the default file is broken, that is reported when it is read.
    if file.read().is_ok_and(|root| root.get("checks").is_none_or(|checks| checks.entries().is_empty())) {
        let is_default =
            file.path().is_some_and(|path| path.canonicalize().ok() == Path::new(stray).canonicalize().ok());
        ensure!(
            is_default,
            "./{stray} is not read unless it is named: pass --config {stray}, or --config /dev/null for none"
        );
    } else if let Some(path) = file.path() {
        super::complain(&format!("going by {}; for ./{stray}, pass --config {stray}", path.display()));
    }
    Ok(())
}
