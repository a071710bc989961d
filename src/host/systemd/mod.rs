//! systemd's units, timers and boot timings.

pub mod alias;
pub mod boot;
pub mod chain;
pub mod dialer;
pub mod enablement;
pub mod restarts;
pub mod stale_config;
pub mod status;
pub mod timers;
pub mod unit_files;
pub mod units;

mod bus;
mod config_paths;
mod explain;
mod name;
mod properties;
mod startup;

use super::Host;

pub(super) use bus::Bus;
pub use name::{TYPES, UnitName, nearest_units};
pub use startup::{Startup, startups};

const MANAGER: &str = "/org/freedesktop/systemd1";

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}

/// Whether the host runs systemd. This is true also when /run/systemd/system cannot be checked, so that systemd is
/// still asked.
pub fn is_booted(host: &Host) -> bool {
    host.try_exists("run/systemd/system") != Ok(false)
}
