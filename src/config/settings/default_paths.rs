//! Where the state and the config file are by default.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::config::package;

pub(super) const ROOTS_STATE_DIR: &str = "/var/lib/fleetmind";

pub(super) fn state_dir() -> Option<PathBuf> {
    if let Some(package) = package::current() {
        return Some(package.directory().to_owned());
    }
    if rustix::process::geteuid().is_root() {
        return Some(ROOTS_STATE_DIR.into());
    }
    Some(Xdg::new().ok()?.state_dir()?.join("fleetmind"))
}

pub(super) fn config_file() -> Option<PathBuf> {
    if let Some(package) = package::current() {
        return Some(package.directory().join("config.yml"));
    }
    let directory = if rustix::process::geteuid().is_root() { "/etc".into() } else { Xdg::new().ok()?.config_dir() };
    Some(directory.join("fleetmind/config.yml"))
}
