//! Where threads are in the kernel. The kernel prints the names of its functions there, and no address or argument.

use std::collections::BTreeMap;

/// The text of /proc/TID/stack for each thread that still exists, or else why it cannot be read.
pub type KernelStacks = BTreeMap<u32, Result<String, String>>;

pub(super) fn read(threads: &[u32]) -> KernelStacks {
    let read_one = |tid: &u32| match std::fs::read_to_string(format!("/proc/{tid}/stack")) {
        Err(_) if !std::fs::exists(format!("/proc/{tid}")).unwrap_or(true) => None,
        read => Some((*tid, read.map_err(|error| error.to_string()))),
    };
    threads.iter().filter_map(read_one).collect()
}
