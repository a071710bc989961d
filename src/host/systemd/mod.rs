//! systemd's units, timers and account of the boot.

pub mod alias;
pub mod boot;
pub mod chain;
pub mod dialer;
pub mod status;
pub mod timers;
pub mod units;

mod bus;
mod name;
mod properties;
mod startup;
mod why;

use super::Host;

pub(super) use bus::Bus;
pub use name::{TYPES, UnitName};
pub use startup::{Startup, startups};

const MANAGER: &str = "/org/freedesktop/systemd1";

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}

/// False only if it is known not to be. Where the mark cannot be seen, systemd must be asked.
pub fn is_booted(host: &Host) -> bool {
    host.presence("run/systemd/system") != Ok(false)
}
