//! The states of ZFS pools, from the module's statistics.

use super::{Host, optional};

const KSTATS: &str = "proc/spl/kstat/zfs";

pub struct Pool {
    pub name: String,
    /// As `zpool list` gives it, such as ONLINE or DEGRADED. It is `None` if it cannot be read.
    pub state: Option<String>,
}

/// A host without ZFS has no pools.
pub fn pools(host: &Host) -> Option<Vec<Pool>> {
    let entries = host.known_outside_snap("ZFS pools", optional(host.list(KSTATS)))?.unwrap_or_default();
    let names = entries.into_iter().filter(|entry| entry.is_dir).map(|entry| entry.name.to_string_lossy().into_owned());
    let read = |name: String| {
        let state = host.text(format!("{KSTATS}/{name}/state"));
        // The file is missing if the pool has just been exported, and before OpenZFS 0.8.
        let is_missing = state.as_ref().is_err_and(|error| error.is_missing());
        let state = host.known_of("the state", "ZFS pools", &name, state);
        (!is_missing).then_some(Pool { name, state })
    };
    // `zpool import` looks at each candidate under a name such as `$import`.
    Some(names.filter(|name| !name.starts_with('$')).filter_map(read).collect())
}
