//! The config's `files`, as it is in force in this process. Until it has been set, no file is read.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use super::Reason;
use crate::config::ConfigFile;
use crate::config::settings::files::FileRules;

static IN_FORCE: RwLock<Option<Arc<InForce>>> = RwLock::new(None);

/// FleetMind's own files, wherever its settings have put them. The paths are this process's, not the host root's.
#[derive(Default)]
pub struct OwnFiles {
    /// It knows which files it includes.
    pub config: ConfigFile,
    /// The state directory, and the files that hold keys and passwords.
    pub others: Vec<PathBuf>,
}

pub(super) struct InForce {
    pub rules: FileRules,
    pub own: OwnFiles,
}

fn replace(in_force: Option<Arc<InForce>>) {
    *IN_FORCE.write().unwrap_or_else(PoisonError::into_inner) = in_force;
}

fn get() -> Option<Arc<InForce>> {
    IN_FORCE.read().unwrap_or_else(PoisonError::into_inner).clone()
}

pub fn set_rules(rules: FileRules, own: OwnFiles) {
    replace(Some(Arc::new(InForce { rules, own })));
}

/// Refuses every file until rules are set again.
pub fn close() {
    replace(None);
}

pub fn rules_in_force() -> Option<FileRules> {
    get().map(|in_force| in_force.rules.clone())
}

pub(super) fn current() -> Result<Arc<InForce>, Reason> {
    let in_force = get().ok_or(Reason::ConfigUnread)?;
    if in_force.rules.is_enabled { Ok(in_force) } else { Err(Reason::Disabled) }
}
