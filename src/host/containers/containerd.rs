//! containerd's containers: those of Kubernetes, of nerdctl and of ctr.
//!
//! Its database has what was asked for. A task's directory under /run has the pid, and for Kubernetes a `status` file
//! has how the container ended.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bolt::{Database, Entries};
use super::container::{Container, Mount, SANDBOX, State, published_port};
use super::podman::Spec;
use super::store::{Pages, Store};
use crate::host::Cause;

const DATABASE: &str = "io.containerd.metadata.v1.bolt/meta.db";
const CRI_CONTAINERS: &str = "io.containerd.grpc.v1.cri/containers";
const TASKS: &str = "io.containerd.runtime.v2.task";
/// What every container is given, whatever was asked for.
const STANDARD_MOUNTS: [&str; 6] =
    ["/dev/shm", "/dev/termination-log", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/sys/fs/cgroup"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Versioned<T> {
    metadata: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ContainerMetadata {
    #[serde(rename = "SandboxID")]
    sandbox_id: Option<String>,
    log_path: Option<PathBuf>,
    config: Option<ContainerConfig>,
}

#[derive(Deserialize)]
struct ContainerConfig {
    metadata: Option<Attempt>,
}

/// Zero is left out.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Attempt {
    attempt: u64,
}

#[derive(Deserialize)]
struct SandboxMetadata {
    #[serde(rename = "IP")]
    address: Option<String>,
    #[serde(rename = "AdditionalIPs")]
    other_addresses: Option<Vec<String>>,
    #[serde(rename = "Config")]
    config: Option<SandboxConfig>,
}

#[derive(Deserialize)]
struct SandboxConfig {
    port_mappings: Option<Vec<PortMapping>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PortMapping {
    protocol: usize,
    container_port: u16,
    host_port: u16,
    host_ip: String,
}

/// Its times are in nanoseconds, and zero if they have not come.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Status {
    pid: u32,
    created_at: i64,
    started_at: i64,
    finished_at: i64,
    exit_code: i32,
    reason: String,
    message: String,
}

pub(super) fn read(store: &Store, root: &Path, state: &Path) {
    store.database("containerd's containers", &root.join(DATABASE), |file| from_database(store, root, state, file));
}

fn from_database(store: &Store, root: &Path, state: &Path, file: &dyn Pages) -> Result<(), Cause> {
    let database = Database::open(file)?;
    let namespaces = database.below(&database.top()?, "v1")?;
    // Docker's own files say more of the containers that it runs in containerd.
    for (namespace, bucket) in namespaces.buckets().filter(|(name, _)| !name.contains("moby")) {
        let all = database.below(&database.entries(bucket)?, "containers")?;
        for (id, bucket) in all.buckets().take(store.most_containers() + 1) {
            // The two names become parts of paths.
            if [namespace, id].iter().any(|name| name.contains('/') || name.starts_with('.')) {
                continue;
            }
            let mut container = described(&database, &database.entries(bucket)?, namespace, id)?;
            container.log_path = container.log_path.filter(|_| store.owner_uid == 0);
            if container.sandbox_id.is_some() {
                let status = store.json(&root.join(CRI_CONTAINERS).join(id).join("status"));
                if let Some(status) = store.found_of("the state", id, status) {
                    add_status(&mut container, status);
                }
            } else {
                add_task(store, &mut container, &state.join(TASKS).join(namespace).join(id));
            }
            store.add(container);
        }
    }
    Ok(())
}

fn described(database: &Database, record: &Entries, namespace: &str, id: &str) -> Result<Container, Cause> {
    let (labels, extensions) = (database.below(record, "labels")?, database.below(record, "extensions")?);
    let spec: Spec = json_in_any(record.value("spec")).unwrap_or_default();
    let mounts = spec.mounts.into_iter().flatten().map(Mount::from);
    let json_label = |name| serde_json::from_slice(labels.value(name)?).ok();
    let mut container = Container {
        full_id: id.to_owned(),
        name: labels.text("io.kubernetes.container.name").or(labels.text("nerdctl/name")).unwrap_or_default(),
        image: record.text("image"),
        runtime: Some("containerd"),
        pod: labels.text("io.kubernetes.pod.name"),
        namespace: labels.text("io.kubernetes.pod.namespace").or(Some(namespace.to_owned())),
        networks: json_label("nerdctl/networks"),
        extra_hosts: json_label("nerdctl/extraHosts"),
        mounts: mounts.filter(is_asked_for).collect(),
        ..Container::default()
    };
    if let Some(directory) = labels.text("nerdctl/state-dir") {
        container.log_driver = Some("json-file".into());
        container.log_path = Some(Path::new(&directory).join(format!("{id}-json.log")));
    }
    let of_container = json_in_any(extensions.value("io.cri-containerd.container.metadata"));
    if let Some(Versioned { metadata: ContainerMetadata { sandbox_id, log_path, config } }) = of_container {
        container.sandbox_id = sandbox_id;
        container.restarts = config.and_then(|config| config.metadata).map(|metadata| metadata.attempt);
        (container.log_driver, container.log_path) = (Some("cri".into()), log_path);
    }
    let of_sandbox = json_in_any(extensions.value("io.cri-containerd.sandbox.metadata"));
    if let Some(Versioned { metadata: SandboxMetadata { address, other_addresses, config } }) = of_sandbox {
        let addresses = address.into_iter().chain(other_addresses.into_iter().flatten());
        let mappings = config.and_then(|config| config.port_mappings).unwrap_or_default();
        container.name = SANDBOX.into();
        container.addresses = Some(addresses.filter_map(|address| address.parse().ok()).collect());
        container.ports = Some(mappings.iter().filter(|mapping| mapping.host_port != 0).map(published).collect());
    }
    Ok(container)
}

pub(super) fn is_asked_for(mount: &Mount) -> bool {
    mount.is_bind && !STANDARD_MOUNTS.contains(&mount.destination.as_str())
}

fn published(mapping: &PortMapping) -> String {
    let protocol = ["tcp", "udp", "sctp"].get(mapping.protocol).unwrap_or(&"unknown");
    published_port(&mapping.host_ip, &mapping.host_port.to_string(), &format!("{}/{protocol}", mapping.container_port))
}

fn add_status(container: &mut Container, status: Status) {
    let time = |nanoseconds: i64| Timestamp::from_nanosecond(nanoseconds.into()).ok().filter(|_| nanoseconds > 0);
    container.created_at = time(status.created_at);
    container.started_at = time(status.started_at);
    container.finished_at = time(status.finished_at);
    container.state = match (container.started_at, container.finished_at) {
        (_, Some(_)) => State::Exited,
        (Some(_), None) => State::Running,
        (None, None) => State::Created,
    };
    container.pid = Some(status.pid);
    container.exit_code = Some(status.exit_code);
    container.oom_killed = Some(status.reason == "OOMKilled");
    container.error = Some(status.message);
}

/// containerd keeps nothing of a task that has been deleted, so a container without one may also never have run.
fn add_task(store: &Store, container: &mut Container, task: &Path) {
    let pid = store.bytes(&task.join("init.pid"));
    if pid.as_ref().is_err_and(|error| error.is_missing()) {
        // A rootless containerd's /run is in a mount namespace of its own.
        container.state = if store.owner_uid == 0 { State::Exited } else { State::Unknown };
    } else if let Some(pid) = store.found_of("the state", &container.full_id, pid) {
        container.pid = str::from_utf8(&pid).ok().and_then(|pid| pid.trim().parse().ok());
        container.state = State::Running;
    }
}

/// Parses the JSON in a protobuf `Any`, whose first field is the name of a type and whose second is the value.
fn json_in_any<T: DeserializeOwned>(any: Option<&[u8]>) -> Option<T> {
    let mut rest = any?;
    loop {
        let tag = *rest.split_off_first()?;
        let length_bytes = rest.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
        let digits = rest.split_off(..length_bytes)?.iter().rev();
        let value = rest.split_off(..digits.fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f)))?;
        if tag >> 3 == 2 {
            return serde_json::from_slice(value).ok();
        }
    }
}
