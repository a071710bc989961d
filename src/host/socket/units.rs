//! The unit of a socket whose process is not known, from the id of the control group that it was made in.

use std::collections::HashMap;
use std::path::Path;

use rustix::fs::OFlags;

use crate::host::process::{self, Cgroup};
use crate::host::{Host, WatchKey};

/// Where cgroup v2 is: alone, or beside v1.
const HIERARCHIES: [&str; 2] = ["sys/fs/cgroup/unified", "sys/fs/cgroup"];

pub(super) fn of_process(host: &Host, pid: u32) -> Option<Cgroup> {
    let read = host.text(format!("proc/{pid}/cgroup"));
    if read.as_ref().is_err_and(|error| error.is_missing()) {
        return None;
    }
    host.known_of("the unit", "processes", format_args!("pid {pid}"), read).map(|text| Cgroup::parse(&text))
}

/// Maps cgroup ids to units. An id is the inode number of the group's directory. A snap may not list those directories,
/// so their paths are taken from the processes.
pub(super) fn by_cgroup_id(host: &Host) -> HashMap<u64, String> {
    let Some(top) = HIERARCHIES.into_iter().find(|top| host.exists(format!("{top}/cgroup.controllers"))) else {
        return HashMap::new();
    };
    let groups = process::pids(host).unwrap_or_default().into_iter().filter_map(|pid| of_process(host, pid));
    let units: HashMap<String, String> = groups.filter_map(|group| group.path.zip(group.unit)).collect();
    let id = |path: &str| {
        let path = Path::new(top).join(path.trim_start_matches('/'));
        host.watched(WatchKey::of(&path), || rustix::fs::fstat(host.open_fd(&path, OFlags::PATH)?)).ok()
    };
    units.into_iter().filter_map(|(path, unit)| Some((id(&path)?.st_ino, unit))).collect()
}
