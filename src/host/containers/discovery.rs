//! Where the runtimes keep their state: in the usual places, where their configs say, and where their processes'
//! arguments say.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::store::Store;
use crate::answer::Gap;
use crate::host::process::{self, Stat, flag_value};
use crate::host::users::{self, User};
use crate::host::{Host, mount_table};

/// Each data root, with the config that can move it.
const DOCKER: [(&str, &str); 2] = [
    ("/var/lib/docker", "/etc/docker/daemon.json"),
    ("/var/snap/docker/common/var-lib-docker", "/var/snap/docker/current/config/daemon.json"),
];
/// The root and the state directory of containerd itself, and of the copies in k3s, RKE2, k0s and MicroK8s.
const CONTAINERD: [(&str, &str); 5] = [
    ("/var/lib/containerd", "/run/containerd"),
    ("/var/lib/rancher/k3s/agent/containerd", "/run/k3s/containerd"),
    ("/var/lib/rancher/rke2/agent/containerd", "/run/k3s/containerd"),
    ("/var/lib/k0s/containerd", "/run/k0s/containerd"),
    ("/var/snap/microk8s/common/var/lib/containerd", "/var/snap/microk8s/common/run/containerd"),
];
const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
const STORAGE_CONFIG: &str = "/etc/containers/storage.conf";
/// Looking into a home on one of these would mount it, or wait for its server.
const REMOTE_FILESYSTEMS: [&str; 7] = ["autofs", "nfs", "nfs4", "cifs", "smb3", "ceph", "afs"];
/// Each location has its own limits, so a user must not have any number of them.
const MAX_LOCATIONS_OF_A_USER: usize = 12;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Location {
    Docker { data_root: PathBuf, is_running: bool },
    Podman { directory: PathBuf },
    Containerd { root: PathBuf, state: PathBuf },
    Crio { graph_root: PathBuf },
}

/// A process of a runtime. Any user can start one that looks so, which makes it that user's.
struct RuntimeProcess {
    name: Box<str>,
    uid: u32,
    arguments: Vec<String>,
}

/// Every place that may hold containers, with the user whose place it is. Root's come first.
pub(super) fn locations(host: &Host) -> Vec<(u32, Location)> {
    let processes = runtime_processes(host);
    let has_dockerd = |uid| processes.iter().any(|process| &*process.name == "dockerd" && process.uid == uid);
    let storage_config = Store::new(host, 0).config(Path::new(STORAGE_CONFIG)).unwrap_or_default();
    let mut all: Vec<(u32, Location)> = Vec::new();
    for process in &processes {
        all.extend(of_process(host, process).map(|location| (process.uid, location)));
    }
    all.extend(of_root(host, &storage_config, has_dockerd(0)).into_iter().map(|location| (0, location)));
    for user in users_with_local_homes(host) {
        let locations = of_user(host, &user, &storage_config, has_dockerd(user.uid));
        all.extend(locations.into_iter().map(|location| (user.uid, location)));
    }
    let mut seen = HashSet::new();
    all.retain(|each| seen.insert(each.clone()));
    all.sort_by_key(|(uid, _)| *uid);
    let mut bounded = Vec::new();
    for of_one in all.chunk_by(|a, b| a.0 == b.0) {
        let most = if of_one[0].0 == 0 { of_one.len() } else { MAX_LOCATIONS_OF_A_USER };
        if of_one.len() > most {
            let why = format!("they are in more than {most} places");
            Store::new(host, of_one[0].0).note(Gap::truncated("some containers", why, "ask that user's runtime"));
        }
        bounded.extend(of_one.iter().take(most).cloned());
    }
    bounded
}

fn runtime_processes(host: &Host) -> Vec<RuntimeProcess> {
    let is_runtime = |stat: &Stat| matches!(&*stat.name, "dockerd" | "containerd" | "conmon" | "crio");
    let describe = |stat: Stat| {
        let (uid, arguments) = (process::real_uid(host, stat.pid).ok()?, process::arguments(host, &stat).ok()?);
        Some(RuntimeProcess { name: stat.name, uid, arguments })
    };
    let stats = process::pids(host).unwrap_or_default().into_iter().filter_map(|pid| Stat::read(host, pid).ok());
    // The paths of a runtime that runs in a container are not the host's.
    stats.filter(is_runtime).filter(|stat| !process::is_in_container(host, stat.pid)).filter_map(describe).collect()
}

fn of_process(host: &Host, RuntimeProcess { name, uid, arguments }: &RuntimeProcess) -> Option<Location> {
    let store = Store::new(host, *uid);
    let path = |flags: &[&str]| flag_value(arguments, flags).and_then(absolute);
    match &**name {
        "dockerd" => {
            let in_config = || docker_data_root(&store, &path(&["--config-file"])?);
            Some(Location::Docker {
                data_root: path(&["--data-root", "--graph", "-g"]).or_else(in_config)?,
                is_running: true,
            })
        }
        "containerd" => {
            let config = path(&["--config", "-c"]).unwrap_or(CONTAINERD_CONFIG.into());
            (*uid == 0).then(|| containerd(&store, &config, path(&["--root"]), path(&["--state"])))
        }
        "crio" => Some(Location::Crio { graph_root: path(&["--root", "-r"]).filter(|_| *uid == 0)? }),
        // Podman's conmon has the bundle at ROOT/overlay-containers/ID/userdata.
        _ => Some(Location::Podman { directory: path(&["-b", "--bundle"])?.ancestors().nth(3)?.to_owned() }),
    }
}

fn of_root(host: &Host, storage_config: &str, is_running: bool) -> Vec<Location> {
    let store = Store::new(host, 0);
    let mut all = Vec::new();
    for (usual, config) in DOCKER {
        // Once the data root has been moved, what is left in the usual place is no longer Docker's.
        let data_root = docker_data_root(&store, Path::new(config)).unwrap_or(usual.into());
        all.push(Location::Docker { data_root, is_running });
    }
    all.push(containerd(&store, Path::new(CONTAINERD_CONFIG), None, None));
    all.extend(
        CONTAINERD[1..].iter().map(|(root, state)| Location::Containerd { root: root.into(), state: state.into() }),
    );
    let setting =
        |key, usual: &str| toml_text(storage_config, "storage", key).and_then(absolute).unwrap_or(usual.into());
    let graph_root = setting("graphroot", "/var/lib/containers/storage");
    let engine = store.config(Path::new("/etc/containers/containers.conf")).unwrap_or_default();
    let static_directory = toml_text(&engine, "engine", "static_dir").and_then(absolute);
    let directories = [graph_root.clone(), setting("runroot", "/run/containers/storage")];
    all.extend(directories.into_iter().chain(static_directory).map(|directory| Location::Podman { directory }));
    let of_crio = store.config(Path::new("/etc/crio/crio.conf")).unwrap_or_default();
    all.push(Location::Crio {
        graph_root: toml_text(&of_crio, "crio", "root").and_then(absolute).unwrap_or(graph_root),
    });
    all
}

fn of_user(host: &Host, user: &User, storage_config: &str, is_running: bool) -> Vec<Location> {
    let (store, home) = (Store::new(host, user.uid), Path::new(&user.home));
    let own_config = store.config(&home.join(".config/containers/storage.conf")).unwrap_or_default();
    let expanded = |path: &str| {
        let variables = [("HOME", user.home.clone()), ("USER", user.name.clone()), ("UID", user.uid.to_string())];
        let replace = |path: String, (name, value): &(&str, String)| {
            path.replacen(&format!("${{{name}}}"), value, 2).replacen(&format!("${name}"), value, 2)
        };
        absolute(&variables.iter().fold(path.to_owned(), replace))
    };
    let configured = toml_text(&own_config, "storage", "graphroot")
        .or_else(|| toml_text(storage_config, "storage", "rootless_storage_path"));
    let data_root = docker_data_root(&store, &home.join(".config/docker/daemon.json"));
    vec![
        Location::Docker { data_root: data_root.unwrap_or(home.join(".local/share/docker")), is_running },
        Location::Podman {
            directory: configured.and_then(expanded).unwrap_or(home.join(".local/share/containers/storage")),
        },
        Location::Containerd {
            root: home.join(".local/share/containerd"),
            state: format!("/run/user/{}/containerd", user.uid).into(),
        },
    ]
}

/// The local accounts that could run a runtime. That of any other user is found only by its processes.
fn users_with_local_homes(host: &Host) -> Vec<User> {
    let mounts = mount_table::read(host).unwrap_or_default();
    let is_remote = |home: &str| {
        let above = mounts.iter().filter(|mount| Path::new(home).starts_with(&mount.path));
        let nearest = above.max_by_key(|mount| mount.path.components().count());
        nearest.is_some_and(|mount| REMOTE_FILESYSTEMS.contains(&mount.fstype.as_str()))
    };
    let mut users = host.without_gaps(|| users::list(host));
    users.retain(|user| user.uid != 0 && user.home.starts_with('/') && user.home != "/" && !is_remote(&user.home));
    // Accounts of services often share a home, and what is in it is its owner's alone.
    users.retain(|user| Store::new(host, user.uid).may_be_own(Path::new(&user.home)));
    users
}

fn docker_data_root(store: &Store, config: &Path) -> Option<PathBuf> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "data-root", alias = "graph")]
        data_root: String,
    }
    absolute(&serde_json::from_str::<Config>(&store.config(config)?).ok()?.data_root)
}

fn containerd(store: &Store, config: &Path, root: Option<PathBuf>, state: Option<PathBuf>) -> Location {
    let config = store.config(config).unwrap_or_default();
    let setting = |key, usual: &str| toml_text(&config, "", key).and_then(absolute).unwrap_or(usual.into());
    let (usual_root, usual_state) = CONTAINERD[0];
    Location::Containerd {
        root: root.unwrap_or_else(|| setting("root", usual_root)),
        state: state.unwrap_or_else(|| setting("state", usual_state)),
    }
}

fn absolute(path: &str) -> Option<PathBuf> {
    (path.starts_with('/') && path.len() < 4096).then(|| Path::new(path).components().collect())
}

/// The value of `key = "text"` in a section of a TOML file. The keys before any section are in the section "".
fn toml_text<'t>(text: &'t str, section: &str, key: &str) -> Option<&'t str> {
    let mut current = "";
    for line in text.lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            current = header.split(']').next().unwrap_or_default().trim();
        } else if let Some((name, value)) = line.split_once('=')
            && current == section
            && name.trim().eq_ignore_ascii_case(key)
        {
            let quote = value.trim().chars().next().filter(|first| matches!(first, '"' | '\''))?;
            return value.split(quote).nth(1);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_counts_only_in_its_own_section() {
        let text = "# root = \"/no\"\r\nroot='/a b' # moved\r\n[plugins.x]\r\n  state = \"/b\"\r\n[ storage ]\r\nroot = \"/c\"";
        assert_eq!(toml_text(text, "", "root"), Some("/a b"));
        assert_eq!(toml_text(text, "", "state"), None);
        assert_eq!(toml_text(text, "storage", "root"), Some("/c"));
    }
}
