//! `fleetmind dial-bus`, which a server starts for itself.

use anyhow::Result;
use clap::Args;

use crate::app::runtime;
use crate::host::systemd::dialer;
use crate::platform::confine;

#[derive(Args)]
pub struct Arguments {
    #[arg(long)]
    own_root: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    rustix::thread::set_name(c"fleetmind-dial")?;
    // A SIGHUP for the server may be sent to its whole group or service.
    runtime::survive_hangup()?;
    confine::enter_powerless(dialer::NOBODY)?;
    Ok(dialer::serve(arguments.own_root)?)
}
