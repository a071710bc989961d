//! Services that have run since before their configuration changed.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::properties::Properties;
use super::{config_paths, name, units};
use crate::host::config_tree::{self, EntryKind, is_within};
use crate::host::{Host, system};
use crate::text::redact;

/// The most files that are looked at for one service.
const MAX_ENTRIES: usize = 2000;

/// A file that changed after a running service last read it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StaleConfig {
    pub unit: String,
    pub path: String,
    #[schemars(with = "String")]
    pub changed_at: Timestamp,
    /// When systemd last started the service, or reloaded it if that takes the file in.
    #[schemars(with = "String")]
    pub loaded_at: Timestamp,
    /// True if its last reload failed.
    pub reload_failed: Option<bool>,
}

impl fmt::Display for StaleConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, changed_at, reload_failed, .. } = self;
        let since =
            if reload_failed.is_some() { "its last reload failed" } else { "the service has run since before that" };
        write!(formatter, "{path} changed at {changed_at:.0}, and {since}")
    }
}

/// A running service, with the places of its configuration.
pub struct RunningService {
    unit: String,
    started_at: Timestamp,
    /// The last start or reload, whether or not that reload worked.
    reloaded_at: Timestamp,
    has_reload_failed: bool,
    /// The unit's own files, its environment files and its script, which take effect only at a start.
    read_at_start: Vec<String>,
    /// The program's files and directories, which it also reads at a reload.
    read_at_reload: Vec<String>,
}

/// Every running service. It is empty if systemd cannot be asked, which is then noted as a gap.
pub fn running_services(host: &Host) -> Vec<RunningService> {
    let units = units::list(host).unwrap_or_default().into_iter();
    let running = units.filter(|unit| unit.kind() == "service" && unit.sub_state == "running");
    read(host, running.map(|unit| unit.name).collect())
}

/// The files that one running service has not read since they changed, newest first.
pub fn of_unit(host: &Host, unit: &str) -> Vec<StaleConfig> {
    read(host, vec![unit.to_owned()]).iter().flat_map(|service| service.stale_files(host)).collect()
}

/// The services that have not read this file since it was written. `paths` are its names: with links, and resolved.
pub fn of_file(host: &Host, paths: &[&str], modified_at: Timestamp) -> Vec<StaleConfig> {
    // Most files are older than the boot, and systemd need not be asked about those.
    if system::boot_time(host).is_ok_and(|booted_at| modified_at < booted_at) {
        return Vec::new();
    }
    let stale = |service: &RunningService| paths.iter().find_map(|path| service.missed(host, path, modified_at));
    running_services(host).iter().filter_map(stale).collect()
}

fn read(host: &Host, names: Vec<String>) -> Vec<RunningService> {
    let paths: Vec<String> = names.iter().map(|unit| name::object_path(unit)).collect();
    let ask = |interface, properties: &[&str]| {
        let objects: Vec<_> = paths.iter().map(|path| (path.as_str(), interface)).collect();
        Properties::read(host, &objects, properties)
    };
    let Some(of_units) = ask("Unit", &["ActiveEnterTimestamp", "StateChangeTimestamp", "FragmentPath", "DropInPaths"])
    else {
        return Vec::new();
    };
    let of_services =
        ask("Service", &["ExecStart", "EnvironmentFiles", "ReloadResult", "WorkingDirectory"]).unwrap_or_default();
    let service = |((unit, mut all), more): ((String, Properties), Properties)| {
        all.merge(more);
        RunningService::of(host, unit, &all)
    };
    names.into_iter().zip(of_units).zip(of_services).filter_map(service).collect()
}

impl RunningService {
    fn of(host: &Host, unit: String, all: &Properties) -> Option<Self> {
        type Run = (String, Vec<String>, bool, u64, u64, u64, u64, u32, i32, i32);
        let started_at = all.time("ActiveEnterTimestamp")?;
        let commands = all.get::<Vec<Run>>("ExecStart").unwrap_or_default().into_iter();
        let commands: Vec<(String, Vec<String>)> = commands.map(|(program, words, ..)| (program, words)).collect();
        let environment = all.get::<Vec<(String, bool)>>("EnvironmentFiles").unwrap_or_default();
        let own_files = all.text("FragmentPath").into_iter().chain(all.names("DropInPaths"));
        // systemd writes what is under /run itself, and again at each `daemon-reload`.
        let own_files = own_files.filter(|path| !is_within(path, "/run"));
        let mut read_at_start: Vec<String> = own_files.chain(environment.into_iter().map(|(path, _)| path)).collect();
        read_at_start.push(format!("/etc/systemd/system/{unit}.d"));
        read_at_start.extend(config_paths::own_programs(&commands));
        let mut read_at_reload = config_paths::of(&unit, &commands);
        if let Some(directory) = all.text("WorkingDirectory") {
            read_at_reload.extend(config_paths::in_working_directory(host, &directory));
        }
        Some(Self {
            started_at,
            // A reload is the only thing that changes the state of a service which keeps running.
            reloaded_at: all.time("StateChangeTimestamp").unwrap_or(started_at).max(started_at),
            has_reload_failed: all.text("ReloadResult").is_some_and(|result| result != "success"),
            read_at_start,
            read_at_reload,
            unit,
        })
    }

    /// The paths that may be files of this service. Some do not exist, and some are directories.
    pub fn named_files(&self) -> impl Iterator<Item = &String> {
        self.read_at_start.iter().chain(&self.read_at_reload)
    }

    /// Whether the file is one of this service's, and the service has not read it since `changed_at`.
    pub fn missed(&self, host: &Host, path: &str, changed_at: Timestamp) -> Option<StaleConfig> {
        // systemd may know /usr/lib as /lib.
        let is_at =
            |top: &String| is_within(path, top) || (top.starts_with("/lib/") && path.strip_prefix("/usr") == Some(top));
        let is_among = |tops: &[String]| tops.iter().any(is_at);
        if is_among(&self.read_at_start) && config_paths::is_in_force(path) {
            return self.stale(path, changed_at, false);
        }
        let stale = self.stale(path, changed_at, true).filter(|_| is_among(&self.read_at_reload))?;
        // Such a file counts only while a link in the directory beside it turns it on.
        let link = path.replacen("-available/", "-enabled/", 1);
        let is_on = link == path || host.exists(link.trim_start_matches('/'));
        (is_on && config_paths::is_in_force(path)).then_some(stale)
    }

    fn stale(&self, path: &str, changed_at: Timestamp, is_reloadable: bool) -> Option<StaleConfig> {
        let has_failed = is_reloadable && self.has_reload_failed;
        let loaded_at = if is_reloadable && !has_failed { self.reloaded_at } else { self.started_at };
        // A file that is dated in the future would count for ever.
        (loaded_at < changed_at && changed_at <= Timestamp::now()).then(|| StaleConfig {
            unit: self.unit.clone(),
            path: redact::text(path).into_owned(),
            changed_at,
            loaded_at,
            reload_failed: has_failed.then_some(true),
        })
    }

    /// This goes by the time of the last write, since a change of mode or owner needs no reload.
    fn stale_files(&self, host: &Host) -> Vec<StaleConfig> {
        let roots: BTreeSet<&String> = self.named_files().collect();
        let roots: Vec<String> = roots.into_iter().cloned().collect();
        // Many of the places are guesses, and a file that cannot be looked at only costs a hint.
        let tree = host.without_gaps(|| config_tree::scan(host, &roots, MAX_ENTRIES));
        let stale = |(path, entry): (&String, &config_tree::Entry)| {
            let modified_ns = match &entry.kind {
                EntryKind::Directory => return None,
                // The target of a link in `sites-enabled` is listed itself.
                EntryKind::Link(target) if !target.contains("-available/") => {
                    let target = config_tree::entry(host, path, true).ok()??;
                    entry.modified_ns.max(Some(target).filter(|target| target.kind == EntryKind::File)?.modified_ns)
                }
                _ => entry.modified_ns,
            };
            self.missed(host, path, Timestamp::from_nanosecond(modified_ns.into()).ok()?)
        };
        let mut found: Vec<StaleConfig> = tree.entries.iter().filter_map(stale).collect();
        found.sort_by_key(|stale| std::cmp::Reverse(stale.changed_at));
        found
    }
}
