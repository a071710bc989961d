//! A container, in the terms that all runtimes share.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::text::redact;

pub const RUNTIMES: [&str; 4] = ["docker", "podman", "containerd", "cri-o"];
pub const STATES: [&str; 8] = ["created", "running", "paused", "restarting", "stopping", "exited", "dead", "unknown"];
pub const HEALTHS: [&str; 3] = ["starting", "healthy", "unhealthy"];
/// The name of the container that holds a Kubernetes pod's namespaces.
pub(super) const SANDBOX: &str = "POD";

const SHORT_ID: usize = 12;
const MAX_TEXT_BYTES: usize = 300;
const MAX_SHARED_BYTES: usize = 8192;
const MAX_PATH_BYTES: usize = 4096;
pub(super) const MAX_LIST_ITEMS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    Created,
    Running,
    Paused,
    Restarting,
    Stopping,
    Exited,
    /// The runtime is removing it, or has failed to.
    Dead,
    #[default]
    Unknown,
}

impl State {
    pub fn name(self) -> &'static str {
        STATES[self as usize]
    }

    pub fn has_process(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Stopping)
    }
}

/// All its text is redacted. Its paths are not, and are absolute paths on the host.
#[derive(Clone, Debug, Default)]
pub struct Container {
    /// The id as other tools show it: the first 12 digits, or all of an id that is not hexadecimal.
    pub id: String,
    pub full_id: String,
    pub name: String,
    pub image: Option<String>,
    pub runtime: Option<&'static str>,
    /// Whose runtime it is. Unless that is root, this user has written every field, and may have lied.
    pub owner_uid: u32,
    pub state: State,
    /// The runtime's files say that it runs, and its process is gone.
    pub has_vanished: bool,
    pub pid: Option<u32>,
    /// Its own control group, if it runs and has one.
    pub cgroup: Option<String>,
    pub exit_code: Option<i32>,
    pub oom_killed: Option<bool>,
    pub restarts: Option<u64>,
    pub health: Option<&'static str>,
    /// Why the runtime could not start or stop it.
    pub error: Option<String>,
    pub created_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub pod: Option<String>,
    pub namespace: Option<String>,
    /// The full id of the container whose network it shares, such as its pod's sandbox.
    pub sandbox_id: Option<String>,
    pub ports: Option<Vec<String>>,
    pub addresses: Option<Vec<IpAddr>>,
    pub networks: Option<Vec<String>>,
    pub aliases: Option<Vec<String>>,
    pub extra_hosts: Option<Vec<String>>,
    pub mounts: Vec<Mount>,
    /// The runtime's own name for it, such as json-file, local, journald or k8s-file; `cri` for Kubernetes.
    pub log_driver: Option<String>,
    /// Where its log is, if that is a file. A rootless container's lies in its user's storage, where that user can put a
    /// link: read it only if it belongs to `owner_uid`.
    pub log_path: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// A path on the host for a bind mount, and otherwise a volume's name or a filesystem's type.
    pub source: PathBuf,
    pub destination: String,
    pub is_bind: bool,
    pub is_read_only: bool,
}

impl Mount {
    /// Writes it as `-v` takes it, redacted.
    pub fn describe(&self) -> String {
        let source = redact::text(&self.source.to_string_lossy()).into_owned();
        format!("{source}:{}{}", self.destination, if self.is_read_only { ":ro" } else { "" })
    }
}

/// Whether this has the form of the ids that runtimes make up.
pub(super) fn is_full_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Writes a published port as `docker ps` does.
pub(super) fn published_port(host_address: &str, host_port: &str, port_and_protocol: &str) -> String {
    let address = match host_address {
        "" => "0.0.0.0".to_owned(),
        address if address.contains(':') => format!("[{address}]"),
        address => address.to_owned(),
    };
    format!("{address}:{host_port}->{port_and_protocol}")
}

/// Parses a time of Go's, which writes one that never came as the year 1.
pub(super) fn go_time(text: Option<&str>) -> Option<Timestamp> {
    text?.parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH)
}

pub(super) fn health_named(name: &str) -> Option<&'static str> {
    HEALTHS.into_iter().find(|health| *health == name)
}

/// A pod's addresses and ports are its sandbox's, and hold for each of its containers.
pub(super) fn share_networks(containers: &mut [Container]) {
    let places: HashMap<String, usize> = containers.iter().map(|each| each.full_id.clone()).zip(0..).collect();
    for index in 0..containers.len() {
        let Some(sandbox) = containers[index].sandbox_id.as_ref().and_then(|id| places.get(id)) else { continue };
        let Container { addresses, ports, networks, .. } = &containers[*sandbox];
        // Only a list of a real size is copied, or a user could make one large record cost a thousand times as much.
        let copy =
            |list: &Option<Vec<String>>| list.as_ref().filter(|all| all.concat().len() <= MAX_SHARED_BYTES).cloned();
        let shared = (addresses.clone(), copy(ports), copy(networks));
        let container = &mut containers[index];
        (container.addresses, container.ports, container.networks) = shared;
    }
}

fn redacted(text: &str) -> String {
    redact::shortened(text, MAX_TEXT_BYTES)
}

impl Container {
    pub fn is_rootless(&self) -> bool {
        self.owner_uid != 0
    }

    /// Kubernetes makes a new container for each restart.
    pub(super) fn is_run_of_same(&self, other: &Self) -> bool {
        self.pod.is_some()
            && (self.owner_uid, &self.namespace, &self.pod, &self.name)
                == (other.owner_uid, &other.namespace, &other.pod, &other.name)
    }

    /// Redacts and bounds what a runtime's files gave, and drops what its state makes meaningless.
    pub(super) fn cleaned(mut self) -> Self {
        if is_full_id(&self.full_id) {
            self.id = self.full_id[..SHORT_ID].to_owned();
        } else {
            self.full_id = redacted(&self.full_id);
            self.id = self.full_id.clone();
        }
        self.name = if self.name.is_empty() { self.id.clone() } else { redacted(&self.name) };
        for text in [&mut self.image, &mut self.error, &mut self.pod, &mut self.namespace, &mut self.log_driver] {
            *text = text.as_deref().filter(|text| !text.is_empty()).map(redacted);
        }
        let lists = [&mut self.ports, &mut self.networks, &mut self.aliases, &mut self.extra_hosts];
        for list in lists.into_iter().flatten() {
            *list = list.iter().take(MAX_LIST_ITEMS).map(|item| redacted(item)).collect();
            list.sort();
            list.dedup();
        }
        self.addresses = self.addresses.map(|all| all.into_iter().take(MAX_LIST_ITEMS).collect());
        let mounts = self.mounts.iter().filter(|mount| mount.source.as_os_str().len() <= MAX_PATH_BYTES);
        let cleaned = |mount: &Mount| Mount { destination: redacted(&mount.destination), ..mount.clone() };
        self.mounts = mounts.take(MAX_LIST_ITEMS).map(cleaned).collect();
        self.mounts.sort_by(|a, b| a.destination.cmp(&b.destination));
        self.log_path = self.log_path.filter(|path| path.is_absolute());
        if self.state.has_process() || self.state == State::Created {
            // A start that failed leaves a code, and an error beside it.
            self.exit_code = self.exit_code.filter(|_| self.state == State::Created && self.error.is_some());
        }
        if !self.state.has_process() {
            (self.pid, self.health) = (None, None);
        }
        self
    }
}
