//! Podman's containers. Its database, in SQLite or in the older BoltDB, has a config and a state in JSON for each.
//!
//! The structures name only the fields that may be shown.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::container::{Container, MAX_LIST_ITEMS, Mount, State, go_time, health_named, is_full_id, published_port};
use super::docker::Health;
use super::store::{Pages, Store};
use super::{bolt, sqlite_table};
use crate::answer::Gap;
use crate::host::Cause;

const WHAT: &str = "Podman's containers";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    id: String,
    name: String,
    pod: Option<String>,
    rootfs_image_name: Option<String>,
    created_time: Option<String>,
    spec: Option<Spec>,
    /// The destinations of the mounts that the user asked for.
    user_volumes: Option<Vec<String>>,
    named_volumes: Option<Vec<NamedVolume>>,
    new_port_mappings: Option<Vec<PortMapping>>,
    /// This is the list of Podman 3.
    port_mappings: Option<Vec<PortMapping>>,
    hosts_add: Option<Vec<String>>,
    new_networks: Option<Networks>,
    network_mode: Option<String>,
    /// The container whose network it has joined.
    net_ns_ctr: Option<String>,
    log_driver: Option<String>,
    log_path: Option<PathBuf>,
    healthcheck: Option<IgnoredAny>,
}

/// The part of an OCI runtime spec that may be shown.
#[derive(Default, Deserialize)]
pub(super) struct Spec {
    pub mounts: Option<Vec<SpecMount>>,
}

#[derive(Deserialize)]
pub(super) struct SpecMount {
    destination: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    source: Option<String>,
    options: Option<Vec<String>>,
}

impl From<SpecMount> for Mount {
    fn from(SpecMount { destination, kind, source, options }: SpecMount) -> Self {
        let has = |wanted: &str| options.iter().flatten().any(|option| option == wanted);
        let is_bind = kind.as_deref() == Some("bind") || has("bind") || has("rbind");
        let source = if is_bind { source } else { kind }.unwrap_or_default().into();
        Self { source, destination, is_bind, is_read_only: has("ro") }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamedVolume {
    volume_name: String,
    dest: String,
    options: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PortMapping {
    #[serde(alias = "hostIP")]
    host_ip: String,
    #[serde(alias = "hostPort")]
    host_port: u32,
    #[serde(alias = "containerPort")]
    container_port: u32,
    /// How many ports in a row are published.
    range: u16,
    protocol: String,
}

type Networks = BTreeMap<String, NetworkOptions>;

#[derive(Default, Deserialize)]
struct NetworkOptions {
    aliases: Option<Vec<String>>,
}

/// Podman leaves out a field that is zero or false.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    state: u8,
    pid: Option<u32>,
    exit_code: i32,
    oom_killed: bool,
    restart_count: u64,
    error: Option<String>,
    started_time: Option<String>,
    finished_time: Option<String>,
    run_dir: Option<PathBuf>,
    network_status: Option<BTreeMap<String, NetworkStatus>>,
}

#[derive(Deserialize)]
struct NetworkStatus {
    interfaces: Option<BTreeMap<String, Interface>>,
}

#[derive(Deserialize)]
struct Interface {
    subnets: Option<Vec<Subnet>>,
}

#[derive(Deserialize)]
struct Subnet {
    ipnet: String,
}

#[derive(Deserialize)]
struct Pod {
    name: String,
}

/// What a database has of one container.
struct Stored<'d> {
    id: &'d str,
    config: &'d [u8],
    status: &'d [u8],
    /// BoltDB keeps these apart from the config.
    networks: Option<Networks>,
}

/// `directory` is a graph root, or a run root with a transient store.
pub(super) fn read(store: &Store, directory: &Path) {
    // Which of the two directories has a database depends on the version, and on `static_dir`.
    for place in [directory.to_owned(), directory.join("libpod")] {
        store.database(WHAT, &place.join("db.sql"), |file| from_sqlite(store, directory, file));
        store.database(WHAT, &place.join("bolt_state.db"), |file| from_bolt(store, directory, file));
        if store.has_content(&place.join("db.sql-wal")) {
            let why = "they are still in its database's write-ahead log";
            store.note(Gap::truncated("the latest changes to Podman's containers", why, "call again once it is idle"));
        }
    }
}

fn from_sqlite(store: &Store, directory: &Path, file: &dyn Pages) -> Result<(), Cause> {
    // Each table has the id first. The fourth column of a container's is its JSON, and the second of a pod's its name.
    let by_id = |table: &str, column: usize| {
        let mut found = HashMap::new();
        sqlite_table::each_row(file, table, &mut |row| {
            if let (Some(Ok(id)), Some(value)) = (row.first().map(|id| str::from_utf8(id)), row.get(column))
                && is_full_id(id)
            {
                found.insert(id.to_owned(), value.to_vec());
            }
        })?;
        Ok::<_, Cause>(found)
    };
    let (pods, statuses) = (by_id("PodConfig", 1)?, by_id("ContainerState", 3)?);
    let pod_name = |id: &str| Some(String::from_utf8_lossy(pods.get(id)?).into_owned());
    sqlite_table::each_row(file, "ContainerConfig", &mut |row| {
        if let [id, _, _, config, ..] = row
            && let Ok(id) = str::from_utf8(id)
            && let Some(status) = statuses.get(id)
        {
            add(store, directory, Stored { id, config, status, networks: None }, &pod_name);
        }
    })
}

fn from_bolt(store: &Store, directory: &Path, file: &dyn Pages) -> Result<(), Cause> {
    let database = bolt::Database::open(file)?;
    let top = database.top()?;
    let mut pods = HashMap::new();
    for (id, bucket) in database.below(&top, "pod")?.buckets() {
        let pod = serde_json::from_slice::<Pod>(database.entries(bucket)?.value("config").unwrap_or_default());
        pods.extend(pod.ok().map(|pod| (id.to_owned(), pod.name)));
    }
    for (id, bucket) in database.below(&top, "ctr")?.buckets().take(store.most_containers() + 1) {
        let entries = database.entries(bucket)?;
        let networks = database.below(&entries, "networks")?;
        let options = |(name, json): (&str, &[u8])| (name.to_owned(), serde_json::from_slice(json).unwrap_or_default());
        let networks = Some(networks.values().map(options).collect::<Networks>()).filter(|all| !all.is_empty());
        let [config, status] = ["config", "state"].map(|key| entries.value(key).unwrap_or_default());
        add(store, directory, Stored { id, config, status, networks }, &|id| pods.get(id).cloned());
    }
    Ok(())
}

fn add(store: &Store, directory: &Path, stored: Stored, pod_name: &dyn Fn(&str) -> Option<String>) {
    let config = serde_json::from_slice::<Config>(stored.config).ok();
    let config = config.filter(|config| config.id == stored.id && is_full_id(stored.id));
    let Some((config, status)) = config.zip(serde_json::from_slice::<Status>(stored.status).ok()) else {
        let gap = Gap::malformed("some of Podman's containers", "not in the expected format", "run `podman ps -a`");
        return store.note(gap);
    };
    let networks = stored.networks.or(config.new_networks).unwrap_or_default();
    let aliases = networks.values().flat_map(|options| options.aliases.iter().flatten());
    let mappings = config.new_port_mappings.or(config.port_mappings).unwrap_or_default();
    let is_in_file = matches!(config.log_driver.as_deref(), None | Some("" | "k8s-file" | "json-file"));
    let (id, state) = (config.id, state(status.state));
    store.add(Container {
        name: config.name,
        image: config.rootfs_image_name,
        runtime: Some("podman"),
        state,
        pid: status.pid,
        exit_code: Some(status.exit_code),
        oom_killed: Some(status.oom_killed),
        restarts: Some(status.restart_count),
        health: config.healthcheck.filter(|_| state.has_process()).and_then(|_| health(store, &id, &status)),
        created_at: go_time(config.created_time.as_deref()),
        started_at: go_time(status.started_time.as_deref()),
        finished_at: go_time(status.finished_time.as_deref()),
        pod: config.pod.as_deref().and_then(pod_name),
        sandbox_id: config.net_ns_ctr.filter(|id| is_full_id(id)),
        ports: Some(mappings.iter().take(MAX_LIST_ITEMS).map(published).collect()),
        addresses: Some(addresses(&status)),
        // Podman adds the short id to the aliases.
        aliases: Some(aliases.filter(|alias| **alias != id[..12]).cloned().collect()),
        networks: Some(match networks.is_empty() {
            true => config.network_mode.into_iter().filter(|mode| !mode.is_empty()).collect(),
            false => networks.keys().cloned().collect(),
        }),
        extra_hosts: Some(config.hosts_add.unwrap_or_default()),
        mounts: mounts(config.spec, config.user_volumes, config.named_volumes),
        log_path: match config.log_path.filter(|_| is_in_file) {
            Some(named) if store.owner_uid != 0 => log_in_own_storage(&named, directory, &id),
            named => named,
        },
        log_driver: config.log_driver,
        error: status.error,
        full_id: id,
        ..Container::default()
    });
}

fn state(number: u8) -> State {
    match number {
        1 | 2 => State::Created,
        3 => State::Running,
        4 | 6 => State::Exited,
        5 => State::Paused,
        7 => State::Dead,
        8 => State::Stopping,
        _ => State::Unknown,
    }
}

fn health(store: &Store, id: &str, status: &Status) -> Option<&'static str> {
    let path = status.run_dir.as_deref()?.parent()?.join("healthcheck.log");
    health_named(&store.found_of::<Health>("health", id, store.json(&path))?.status)
}

/// A user may name any file as a container's log. Only the place that Podman itself would choose is believed.
fn log_in_own_storage(named: &Path, graph_root: &Path, id: &str) -> Option<PathBuf> {
    let below_driver = format!("{id}/userdata/ctr.log");
    let driver = named.ancestors().nth(3)?.file_name().filter(|_| named.ends_with(&below_driver))?;
    Some(graph_root.join(driver).join(below_driver))
}

fn published(mapping: &PortMapping) -> String {
    let ports = |first: u32| match mapping.range {
        0 | 1 => first.to_string(),
        count => format!("{first}-{}", first.saturating_add(u32::from(count) - 1)),
    };
    let inside = format!("{}/{}", ports(mapping.container_port), mapping.protocol);
    published_port(&mapping.host_ip, &ports(mapping.host_port), &inside)
}

fn addresses(status: &Status) -> Vec<IpAddr> {
    let networks = status.network_status.iter().flat_map(BTreeMap::values);
    let interfaces = networks.flat_map(|network| network.interfaces.iter().flat_map(BTreeMap::values));
    let subnets = interfaces.flat_map(|interface| interface.subnets.iter().flatten());
    subnets.filter_map(|subnet| Some(subnet.ipnet.parse::<IpNet>().ok()?.addr())).collect()
}

fn mounts(spec: Option<Spec>, asked_for: Option<Vec<String>>, volumes: Option<Vec<NamedVolume>>) -> Vec<Mount> {
    let is_asked_for =
        |mount: &Mount| asked_for.iter().flatten().take(MAX_LIST_ITEMS).any(|to| *to == mount.destination);
    let of_volume = |volume: NamedVolume| Mount {
        source: volume.volume_name.into(),
        destination: volume.dest,
        is_bind: false,
        is_read_only: volume.options.iter().flatten().any(|option| option == "ro"),
    };
    let of_spec = spec.and_then(|spec| spec.mounts).into_iter().flatten().map(Mount::from).filter(is_asked_for);
    of_spec.chain(volumes.into_iter().flatten().map(of_volume)).collect()
}
