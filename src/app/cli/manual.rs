//! `fleetmind manual DIR`, which the packages are built with.

use std::path::Path;

use anyhow::{Context, Result};

/// Writes one man page for the program, and one for each subcommand.
pub fn run(command: clap::Command, directory: &Path) -> Result<()> {
    clap_mangen::generate_to(command, directory).with_context(|| format!("cannot write to {}", directory.display()))
}
