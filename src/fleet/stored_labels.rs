//! The labels that this host's daemon runs with, which may come from its own flags. The config's `when` goes by them,
//! so a command on the same host must know them to run the same checks.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::config::settings::Settings;

const FILE: &str = "labels.json";

type Labels = BTreeMap<String, String>;

fn read(directory: &Path) -> Labels {
    fs::read(directory.join(FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Writes them into the node's own folder, if they have changed. This blocks.
pub fn save(directory: &Path, labels: &Labels) -> io::Result<()> {
    if read(directory) == *labels {
        return Ok(());
    }
    let mut new = tempfile::NamedTempFile::new_in(directory)?;
    new.write_all(&serde_json::to_vec(labels)?)?;
    new.persist(directory.join(FILE)).map(drop).map_err(|failure| failure.error)
}

/// The labels of a process that is no node: the daemon's, and over them its own. Where several nodes share the state
/// directory, none of them is meant.
pub fn with_daemons(settings: &Settings) -> Labels {
    let slots = settings.state_dir().ok().and_then(|state_dir| fs::read_dir(state_dir.join("nodes")).ok());
    let slots: Vec<_> = slots.into_iter().flatten().flatten().take(2).collect();
    let mut labels = if let [only] = slots.as_slice() { read(&only.path()) } else { Labels::new() };
    labels.extend(settings.fleet.label.iter().cloned());
    labels
}
