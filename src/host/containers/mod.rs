//! The containers of Docker, Podman, containerd and CRI-O. They are read from the runtimes' files, since a runtime's
//! socket is as good as root.

mod bolt;
mod container;
mod containerd;
mod crio;
mod discovery;
mod docker;
mod kubelet_logs;
mod liveness;
mod names;
mod podman;
mod sqlite_table;
mod store;

use std::collections::HashSet;

pub use container::{Container, HEALTHS, RUNTIMES, STATES, State};
pub(super) use names::Index;
pub use names::{Names, RememberedNames, names_if_readable, names_of};

use super::Host;
use crate::answer::{Gap, ToolError};
use crate::text::suggest;
use discovery::Location;
use store::Store;

/// The fewest characters of an id by which a container is found.
const SHORTEST_ID: usize = 4;
const CANDIDATES_NAMED: usize = 5;

pub struct Listing {
    pub containers: Vec<Container>,
    /// False if no runtime's state was found, or none could be read.
    pub has_runtime: bool,
}

/// Every container, exited ones included. Root's come first.
pub fn list(host: &Host) -> Vec<Container> {
    read(host).containers
}

pub fn read(host: &Host) -> Listing {
    let (mut containers, mut has_runtime) = (Vec::<Container>::new(), false);
    let mut seen = HashSet::new();
    let mut add = |found: Vec<Container>| {
        for mut container in found {
            // One store may be reached by several paths.
            if seen.insert((container.owner_uid, container.namespace.clone(), container.full_id.clone())) {
                liveness::verify(host, &mut container);
                containers.push(container);
            }
        }
    };
    for (owner_uid, location) in discovery::locations(host) {
        let store = Store::new(host, owner_uid);
        match &location {
            Location::Docker { data_root, is_running } => docker::read(&store, data_root, *is_running),
            Location::Podman { directory } => podman::read(&store, directory),
            Location::Containerd { root, state } => containerd::read(&store, root, state),
            Location::Crio { graph_root } => crio::read(&store, graph_root),
        }
        has_runtime |= store.exists();
        add(store.into_containers());
    }
    let only_logged = kubelet_logs::others(host, &containers);
    has_runtime |= !only_logged.is_empty();
    containers.extend(only_logged);
    drop_impostors(host, &mut containers);
    Listing { containers, has_runtime }
}

/// A user writes their own runtime's files, and so can claim any id. One that root's runtime has is not theirs.
fn drop_impostors(host: &Host, containers: &mut Vec<Container>) {
    let of_root: HashSet<String> = containers.iter().filter(|c| !c.is_rootless()).map(|c| c.id.clone()).collect();
    containers.retain(|container| {
        let is_impostor = container.is_rootless() && of_root.contains(&container.id);
        if is_impostor {
            let why = "it claims the id of one of root's containers";
            let gap = Gap::malformed("a container", why, "look at that user's container storage");
            host.note_of("users", host.user_name(container.owner_uid), gap);
        }
        !is_impostor
    });
    containers.sort_by_key(Container::is_rootless);
}

/// Says why containers that ended behind their runtime's back have no exit code.
pub fn note_vanished(host: &Host, containers: &[Container]) {
    for container in containers.iter().filter(|container| container.has_vanished) {
        let why =
            "its process is gone, and its runtime has not recorded that: the runtime is down, or the host rebooted";
        host.note_of("containers", &container.name, Gap::absent("exit_code", why, "check that the runtime is running"));
    }
}

pub fn note_without_group(host: &Host, container: &Container) {
    let fix = "ask list_processes for its pid and that process's children";
    host.note_of("containers", &container.name, Gap::absent("CPU and memory", "it has no control group", fix));
}

/// Finds a container by its name, by `POD/NAME` or `USER/NAME`, or by the start of its id. Of the runs of one container
/// in a pod, it gives the latest.
pub fn find(host: &Host, name_or_id: &str) -> Result<Container, ToolError> {
    let all = list(host);
    let wanted = name_or_id.trim().trim_start_matches('/');
    let qualified = |container: &Container| {
        let owner = container.pod.clone().unwrap_or_else(|| host.user_name(container.owner_uid));
        format!("{owner}/{}", container.name)
    };
    // A user may give a container another's id for its name, so an id that is written out is tried first.
    let ways: [&dyn Fn(&Container) -> bool; 3] = [
        &|container| container.id == wanted || container.full_id == wanted,
        &|container| container.name == wanted || qualified(container) == wanted,
        &|container| wanted.len() >= SHORTEST_ID && container.full_id.starts_with(wanted),
    ];
    let mut matches = ways.iter().map(|fits| all.iter().filter(|container| fits(container)).collect::<Vec<_>>());
    let Some(found) = matches.find(|found| !found.is_empty()) else {
        let unread = host.gaps().into_iter().filter(Gap::is_failure);
        let unread: String = unread.map(|gap| format!(" Unavailable: {} ({}).", gap.what, gap.why)).collect();
        let unknown = match all.is_empty() {
            true => "no container was found on this host.".to_owned(),
            false => suggest::unknown("container", wanted, all.iter().map(|container| container.name.as_str())),
        };
        return Err(ToolError(unknown + &unread));
    };
    let latest = found.iter().max_by_key(|container| container.created_at);
    match latest.filter(|latest| found.len() == 1 || found.iter().all(|other| other.is_run_of_same(latest))) {
        Some(container) => Ok((*container).clone()),
        None => {
            let named = found.iter().take(CANDIDATES_NAMED).map(|each| format!("{} ({})", qualified(each), each.id));
            let named = named.collect::<Vec<_>>().join(", ");
            Err(ToolError(format!("{} containers fit `{wanted}`; name one, such as {named}", found.len())))
        }
    }
}

/// Tries the bytes as each kind of database. Root's own files take root to stage, and the fuzzer may lack that.
#[cfg(any(test, fuzzing))]
pub fn fuzz_databases(bytes: &[u8]) {
    for table in ["ContainerConfig", "PodConfig"] {
        let _ = sqlite_table::each_row(&bytes, table, &mut |_| ());
    }
    if let Ok(database) = bolt::Database::open(&bytes)
        && let Ok(top) = database.top()
    {
        top.buckets().for_each(|(_, bucket)| _ = database.entries(bucket));
    }
}
