//! CRI-O's containers. Each has `state.json` and `config.json` in the storage that CRI-O shares with Podman.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::container::{Container, Mount, SANDBOX, State, go_time, published_port, share_networks};
use super::containerd::is_asked_for;
use super::podman::SpecMount;
use super::store::Store;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    status: Option<String>,
    pid: Option<u32>,
    created: Option<String>,
    started: Option<String>,
    finished: Option<String>,
    exit_code: Option<i32>,
    #[serde(default)]
    oom_killed: bool,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Config {
    annotations: Annotations,
    mounts: Option<Vec<SpecMount>>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "io.kubernetes.container.name")]
    name: Option<String>,
    #[serde(rename = "io.kubernetes.pod.name")]
    pod: Option<String>,
    #[serde(rename = "io.kubernetes.pod.namespace")]
    namespace: Option<String>,
    #[serde(rename = "io.kubernetes.container.restartCount")]
    restarts: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.ContainerType")]
    kind: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.ImageName")]
    image_name: Option<String>,
    /// The image as the kubelet asked for it, which is often its id.
    #[serde(rename = "io.kubernetes.cri-o.Image")]
    image: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.SandboxID")]
    sandbox_id: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.LogPath")]
    log_path: Option<PathBuf>,
    #[serde(rename = "io.kubernetes.cri-o.IP.0")]
    address: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.IP.1")]
    second_address: Option<String>,
    /// A list of [`PortMapping`] in JSON.
    #[serde(rename = "io.kubernetes.cri-o.PortMappings")]
    ports: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct PortMapping {
    host_port: u16,
    container_port: u16,
    protocol: String,
    #[serde(rename = "HostIP")]
    host_ip: String,
}

pub(super) fn read(store: &Store, graph_root: &Path) {
    let names = store.found("CRI-O's containers", store.names_in(graph_root)).unwrap_or_default();
    let mut found = Vec::new();
    // The directory is named after the storage driver, as in `overlay-containers`.
    for directory in names.iter().filter(|name| name.ends_with("-containers")).map(|name| graph_root.join(name)) {
        for id in store.ids_in("CRI-O's containers", &directory) {
            let files = directory.join(&id).join("userdata");
            // Podman's containers lie here too, and have no such file.
            let Some(status) = store.found_of("every field", &id, store.json(&files.join("state.json"))) else {
                continue;
            };
            let config = store.found_of("every field", &id, store.json(&files.join("config.json")));
            found.extend(config.map(|config| container(id, status, config)));
        }
    }
    share_networks(&mut found);
    // By default CRI-O starts no process for a sandbox, and only pretends that it is a container.
    found.retain(|container| container.name != SANDBOX || container.pid.is_some_and(|pid| pid > 0));
    found.into_iter().for_each(|container| store.add(container));
}

fn container(full_id: String, status: Status, Config { annotations, mounts }: Config) -> Container {
    let is_sandbox = annotations.kind.as_deref() == Some("sandbox");
    let addresses = [annotations.address, annotations.second_address].into_iter().flatten();
    let mappings = annotations.ports.and_then(|json| serde_json::from_str::<Vec<PortMapping>>(&json).ok());
    let published = |mapping: &PortMapping| {
        let inside = format!("{}/{}", mapping.container_port, mapping.protocol.to_lowercase());
        published_port(&mapping.host_ip, &mapping.host_port.to_string(), &inside)
    };
    Container {
        full_id,
        name: if is_sandbox { SANDBOX.into() } else { annotations.name.unwrap_or_default() },
        image: annotations.image_name.filter(|name| !name.is_empty()).or(annotations.image),
        runtime: Some("cri-o"),
        state: match status.status.as_deref() {
            Some("creating" | "created") => State::Created,
            Some("running") => State::Running,
            Some("paused") => State::Paused,
            Some("stopped") => State::Exited,
            _ => State::Unknown,
        },
        pid: status.pid,
        exit_code: status.exit_code,
        oom_killed: Some(status.oom_killed),
        restarts: annotations.restarts.and_then(|count| count.parse().ok()),
        error: status.error,
        created_at: go_time(status.created.as_deref()),
        started_at: go_time(status.started.as_deref()),
        finished_at: go_time(status.finished.as_deref()),
        pod: annotations.pod,
        namespace: annotations.namespace,
        sandbox_id: annotations.sandbox_id,
        ports: mappings.map(|all| all.iter().filter(|mapping| mapping.host_port != 0).map(published).collect()),
        addresses: Some(addresses.filter_map(|address| address.parse().ok()).collect()),
        mounts: mounts.into_iter().flatten().map(Mount::from).filter(is_asked_for).collect(),
        log_driver: Some("cri".into()),
        log_path: annotations.log_path,
        ..Container::default()
    }
}
