//! Whether a container that is recorded as running still has its process. A crash or a reboot leaves the record behind,
//! and the pid may by now be another process's.

use super::container::{Container, State};
use crate::answer::Gap;
use crate::host::process::{self, Cgroup, Stat};
use crate::host::{Host, ReadError, optional};

enum Verdict {
    /// The process is the container's. It has this control group to itself, if any.
    Alive(Option<String>),
    Gone,
    /// Not even init can be seen, so the process may exist.
    Hidden,
}

pub(super) fn verify(host: &Host, container: &mut Container) {
    if !container.state.has_process() {
        return;
    }
    let verdict = optional(examine(host, container)).map(|verdict| {
        verdict.unwrap_or_else(|| if host.exists("proc/1/stat") { Verdict::Gone } else { Verdict::Hidden })
    });
    match host.known_of("the state", "containers", &container.id, verdict) {
        Some(Verdict::Alive(cgroup)) => return container.cgroup = cgroup,
        Some(Verdict::Gone) => (container.state, container.has_vanished) = (State::Exited, true),
        Some(Verdict::Hidden) => {
            let why = "it is recorded as running, and the host's processes cannot be seen";
            let fix = "start FleetMind as root, with the host's /proc";
            host.note_of("containers", &container.id, Gap::denied("the state", why, fix));
            container.state = State::Unknown;
        }
        None => container.state = State::Unknown,
    }
    (container.pid, container.health, container.addresses) = (None, None, None);
    // These tell of the run before the last one.
    (container.oom_killed, container.finished_at) = (None, None);
}

fn examine(host: &Host, container: &Container) -> Result<Verdict, ReadError> {
    let Some(pid) = container.pid.filter(|pid| *pid > 0) else { return Ok(Verdict::Gone) };
    let stat = Stat::read(host, pid)?;
    // A process whose first thread has ended looks like a zombie, and runs on in the others.
    if matches!(stat.state, 'Z' | 'X') && stat.threads <= 1 {
        return Ok(Verdict::Gone);
    }
    // The container's own process may have any of its user's subordinate ids. The monitor above it has the user's own.
    let is_owners = |pid| process::real_uid(host, pid).map(|uid| uid == container.owner_uid);
    if container.is_rootless() && !is_owners(pid)? && !is_owners(stat.ppid)? {
        return Ok(Verdict::Gone);
    }
    let cgroup = Cgroup::parse(&optional(host.text(format!("proc/{pid}/cgroup")))?.unwrap_or_default());
    let own_group = cgroup.path.as_deref().and_then(|path| own_group(path, &container.full_id));
    let is_alive = own_group.is_some()
        || cgroup.container.as_ref() == Some(&container.id)
        || is_monitor_of(host, stat.ppid, container)?;
    Ok(if is_alive { Verdict::Alive(own_group) } else { Verdict::Gone })
}

/// Cuts the path after the group that is named for the container, since an init in it makes groups below that.
fn own_group(path: &str, id: &str) -> Option<String> {
    let is_named = |group: &str| {
        let start = group.trim_end_matches(".scope").strip_suffix(id);
        start.is_some_and(|start| (start.is_empty() || start.ends_with(['-', ':'])) && !start.contains("conmon"))
    };
    let groups: Vec<&str> = path.split('/').collect();
    Some(groups[..=groups.iter().position(|group| is_named(group))?].join("/"))
}

/// A rootless container may have no control group. Its parent, conmon or a shim, has the id among its arguments.
fn is_monitor_of(host: &Host, pid: u32, container: &Container) -> Result<bool, ReadError> {
    let is_id = |word: &String| *word == container.full_id || Some(word) == container.sandbox_id.as_ref();
    Ok(process::arguments(host, &Stat::read(host, pid)?)?.iter().any(is_id))
}
