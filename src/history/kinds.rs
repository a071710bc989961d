//! The kinds of change, and the source that each belongs to.

use fleetmind_actors::history::CLOCK_STEP;

use crate::platform::source::Source;
use crate::platform::sources;

pub const REBOOT: &str = "reboot";
pub const FILE: &str = "file";
pub const FIREWALL: &str = "firewall";
pub(super) const UNIT: &str = "unit";
pub(super) const LISTENER: &str = "listener";
pub(super) const OOM_KILL: &str = "oom_kill";
pub(super) const LOGIN: &str = "login";
pub(super) const SUDO: &str = "sudo";
pub(super) const CONTAINER: &str = "container";
pub(super) const CRON: &str = "cron";

pub const KINDS: [&str; 21] = [
    REBOOT,
    "kernel",
    "package",
    UNIT,
    "restart",
    LISTENER,
    "mount",
    "address",
    "device",
    "module",
    "sysctl",
    OOM_KILL,
    CLOCK_STEP,
    super::findings::FINDING,
    super::retirements::NODE,
    FILE,
    LOGIN,
    SUDO,
    CONTAINER,
    CRON,
    FIREWALL,
];

/// The rows of one list are of different groups of data, so each kind names its own source.
pub fn source_of(kind: &str) -> &'static Source {
    match kind {
        FILE => &sources::FILE_HISTORY,
        FIREWALL => &sources::FIREWALL,
        LOGIN | SUDO => &sources::LOGIN_HISTORY,
        CONTAINER | CRON => &sources::PROCESS_HISTORY,
        _ => &sources::HISTORY,
    }
}
