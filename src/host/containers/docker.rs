//! Docker's containers. Each has a directory with `config.v2.json` and `hostconfig.json`.
//!
//! The structures name only the fields that may be shown. The environment, the command and the output of health checks
//! are never parsed. Go writes an empty list or map as null, so each is an `Option`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::container::{Container, Mount, State, go_time, health_named, is_full_id, published_port};
use super::store::Store;

const WHAT: &str = "Docker's containers";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Record {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    created: Option<String>,
    state: Status,
    config: Option<Config>,
    network_settings: Option<NetworkSettings>,
    restart_count: Option<u64>,
    mount_points: Option<BTreeMap<String, MountPoint>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Status {
    running: bool,
    paused: bool,
    restarting: bool,
    dead: bool,
    #[serde(rename = "OOMKilled")]
    oom_killed: Option<bool>,
    pid: Option<u32>,
    exit_code: Option<i32>,
    error: Option<String>,
    started_at: Option<String>,
    finished_at: Option<String>,
    health: Option<Health>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Health {
    pub status: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    image: Option<String>,
    labels: Option<KubernetesLabels>,
}

/// The labels of a container that Kubernetes runs through cri-dockerd.
#[derive(Default, Deserialize)]
struct KubernetesLabels {
    #[serde(rename = "io.kubernetes.container.name")]
    name: Option<String>,
    #[serde(rename = "io.kubernetes.pod.name")]
    pod: Option<String>,
    #[serde(rename = "io.kubernetes.pod.namespace")]
    namespace: Option<String>,
    #[serde(rename = "annotation.io.kubernetes.container.restartCount")]
    restarts: Option<String>,
}

type Ports = BTreeMap<String, Option<Vec<Binding>>>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSettings {
    networks: Option<BTreeMap<String, Option<Endpoint>>>,
    ports: Option<Ports>,
}

#[derive(Deserialize)]
struct Endpoint {
    #[serde(rename = "IPAddress")]
    ipv4: Option<String>,
    #[serde(rename = "GlobalIPv6Address")]
    ipv6: Option<String>,
    #[serde(rename = "Aliases")]
    aliases: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Binding {
    host_ip: String,
    host_port: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct MountPoint {
    #[serde(rename = "Type")]
    kind: String,
    source: String,
    name: String,
    #[serde(rename = "RW")]
    is_writable: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    extra_hosts: Option<Vec<String>>,
    log_config: Option<LogConfig>,
    port_bindings: Option<Ports>,
    network_mode: Option<String>,
}

#[derive(Deserialize)]
struct LogConfig {
    #[serde(rename = "Type")]
    driver: String,
}

pub(super) fn read(store: &Store, data_root: &Path, is_running: bool) {
    // With userns-remap, all is one level down, in a directory that is named `UID.GID`.
    let is_remapped = |name: &String| name.split_once('.').is_some_and(|(uid, _)| uid.parse::<u32>().is_ok());
    let names = if store.owner_uid == 0 { store.names_in(data_root).unwrap_or_default() } else { Vec::new() };
    let remapped = names.into_iter().filter(is_remapped).map(|name| data_root.join(name));
    for root in [data_root.to_owned()].into_iter().chain(remapped) {
        for id in store.ids_in(WHAT, &root.join("containers")) {
            let directory = root.join("containers").join(&id);
            let record = store.found_of::<Record>("every field", &id, store.json(&directory.join("config.v2.json")));
            // Docker too passes over a record that lies in another id's directory.
            let Some(record) = record.filter(|record| record.id == id) else { continue };
            let host_config = store.json(&directory.join("hostconfig.json"));
            let host_config = store.found_of("extra_hosts and the log", &id, host_config);
            store.add(container(record, host_config, &directory, is_running));
        }
    }
}

fn container(record: Record, host_config: Option<HostConfig>, directory: &Path, is_running: bool) -> Container {
    let Record { id, name, created, state: status, config, network_settings, restart_count, mount_points } = record;
    let Config { image, labels } = config.unwrap_or_default();
    let labels = labels.unwrap_or_default();
    let NetworkSettings { networks, ports } = network_settings.unwrap_or_default();
    let networks = networks.unwrap_or_default();
    let endpoints = || networks.values().flatten();
    let addresses = endpoints().flat_map(|endpoint| [&endpoint.ipv4, &endpoint.ipv6]).flatten();
    let aliases = endpoints().flat_map(|endpoint| endpoint.aliases.iter().flatten());
    let log_driver = host_config.as_ref().and_then(|config| Some(config.log_config.as_ref()?.driver.clone()));
    let joined = host_config.as_ref().and_then(|config| config.network_mode.as_deref()?.strip_prefix("container:"));
    // One that does not run has no ports yet, so it is shown with those that it asks for.
    let asked_ports = || host_config.as_ref().map(|config| published(config.port_bindings.as_ref()));
    Container {
        name: labels.name.unwrap_or_else(|| name.trim_start_matches('/').to_owned()),
        image,
        runtime: Some("docker"),
        state: state(&status, is_running),
        pid: status.pid,
        exit_code: status.exit_code,
        oom_killed: status.oom_killed,
        restarts: labels.restarts.and_then(|count| count.parse().ok()).or(restart_count),
        health: status.health.and_then(|health| health_named(&health.status)),
        error: status.error,
        created_at: go_time(created.as_deref()),
        started_at: go_time(status.started_at.as_deref()),
        finished_at: go_time(status.finished_at.as_deref()),
        pod: labels.pod,
        namespace: labels.namespace,
        sandbox_id: joined.filter(|id| is_full_id(id)).map(str::to_owned),
        ports: if status.running && !status.restarting { Some(published(ports.as_ref())) } else { asked_ports() },
        addresses: Some(addresses.filter_map(|address| address.parse().ok()).collect()),
        // Before version 25, Docker adds the short id to the aliases.
        aliases: Some(aliases.filter(|alias| id.get(..12) != Some(alias.as_str())).cloned().collect()),
        networks: Some(networks.keys().cloned().collect()),
        extra_hosts: host_config.map(|config| config.extra_hosts.unwrap_or_default()),
        mounts: mount_points.into_iter().flatten().map(mount).collect(),
        log_path: log_path(directory, &id, log_driver.as_deref()),
        log_driver,
        full_id: id,
        ..Container::default()
    }
}

fn state(status: &Status, is_daemon_running: bool) -> State {
    match status {
        // It is the daemon that would start it again.
        Status { running: true, restarting: true, .. } if !is_daemon_running => State::Exited,
        Status { running: true, restarting: true, .. } => State::Restarting,
        Status { running: true, paused: true, .. } => State::Paused,
        Status { running: true, .. } => State::Running,
        Status { dead: true, .. } => State::Dead,
        _ if go_time(status.started_at.as_deref()).is_none() => State::Created,
        _ => State::Exited,
    }
}

fn published(ports: Option<&Ports>) -> Vec<String> {
    let each = ports.into_iter().flatten().flat_map(|(port, all)| all.iter().flatten().map(move |one| (port, one)));
    each.map(|(port, binding)| published_port(&binding.host_ip, &binding.host_port, port)).collect()
}

fn mount((destination, point): (String, MountPoint)) -> Mount {
    let is_bind = point.kind == "bind";
    let source =
        if is_bind { point.source } else { Some(point.name).filter(|name| !name.is_empty()).unwrap_or(point.kind) };
    Mount { source: source.into(), destination, is_bind, is_read_only: !point.is_writable }
}

/// The record has a `LogPath` too, which is not believed: a user could name any file there.
fn log_path(directory: &Path, id: &str, driver: Option<&str>) -> Option<PathBuf> {
    match driver? {
        "json-file" => Some(directory.join(format!("{id}-json.log"))),
        "local" => Some(directory.join("local-logs/container.log")),
        _ => None,
    }
}
