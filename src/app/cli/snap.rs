//! `fleetmind snap`: what the snap's service and its configure hook run.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::serve;
use crate::config::settings::Settings;
use crate::host::Machine;
use crate::platform::confine::Account;
use crate::platform::snap::Snap;
use crate::platform::snap_token::SnapTokens;
use crate::platform::token::check_tokens;

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    Daemon,
    Configure,
}

pub fn run(settings: &Settings, role: Role) -> Result<()> {
    let tokens = SnapTokens::read(Snap::current().context("this command is for the snap's own use")?)?;
    match role {
        // On install the daemon starts before the configure hook has run, so it saves the tokens too.
        Role::Daemon => tokens.save(settings).and_then(|()| serve::run(settings)),
        Role::Configure => check(settings, &tokens).and_then(|()| tokens.save(settings)),
    }
}

/// Rejects the settings that the daemon would refuse to start with, while snapd can still undo the change. The port is
/// not tested, since the running daemon may hold it.
fn check(settings: &Settings, tokens: &SnapTokens) -> Result<()> {
    let (current, previous) = tokens.in_force(settings)?;
    settings.check_for_daemon()?;
    check_tokens(previous.iter().chain([&current]), settings.is_token_exposed())?;
    serve::bind(SocketAddr::new(settings.listen.bind, 0), "port")?;
    Account::of_server(settings)?;
    Machine::open(settings.directories.host_root.as_deref()).context("cannot use the host-root")?;
    Ok(())
}
