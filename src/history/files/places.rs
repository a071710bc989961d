//! Which paths are watched, and which of them the last sweep covered.

use std::collections::BTreeSet;
use std::path::Path;

use fleetmind_actors::history::Inventory;

use crate::host::Host;
use crate::host::config_tree::{self, EntryKind, is_within};
use crate::host::readable::{self, CONFIGURATION_DIRECTORIES};
use crate::host::systemd::stale_config;

/// Where the name servers are, on a host whose /etc/resolv.conf is a link.
const RESOLVER_FILES: [&str; 3] =
    ["/run/NetworkManager/resolv.conf", "/run/resolvconf/resolv.conf", "/run/systemd/resolve/resolv.conf"];
const MAX_SERVICE_FILES: usize = 500;

const SINCE: &str = "since";
const UNREAD: &str = "unread";
const OF_SERVICE: &str = "of a service";

#[derive(Clone, Default)]
pub(super) struct Coverage {
    /// Since when every directory that is not among `unread` has been watched.
    pub since: i64,
    pub unread: Vec<String>,
    /// The files that running services name. One stays watched after its service has stopped, for as long as it exists.
    pub service_files: BTreeSet<String>,
}

impl Coverage {
    /// Returns `None` if no sweep has been made.
    pub fn parse(stored: &Inventory) -> Option<Self> {
        let marked = |mark: &'static str| {
            let with_mark = stored.iter().filter(move |(_, marks)| marks.contains(mark));
            with_mark.map(|(path, _)| path.clone())
        };
        let since = stored.get(SINCE)?.parse().ok()?;
        Some(Self { since, unread: marked(UNREAD).collect(), service_files: marked(OF_SERVICE).collect() })
    }

    pub fn to_inventory(&self) -> Inventory {
        let mut stored = Inventory::from([(SINCE.to_owned(), self.since.to_string())]);
        stored.extend(self.service_files.iter().map(|path| (path.clone(), OF_SERVICE.to_owned())));
        for path in &self.unread {
            stored.entry(path.clone()).or_default().push_str(UNREAD);
        }
        stored
    }

    /// Whether the sweep would have seen a file at this path.
    pub fn has_seen(&self, path: &str) -> bool {
        let is_watched = is_always_watched(path) || self.service_files.contains(path);
        is_watched && !self.unread.iter().any(|top| is_within(path, top))
    }

    pub fn add_service_files(&mut self, host: &Host) {
        let services = host.without_gaps(|| stale_config::running_services(host));
        let is_file = |path: &&String| matches!(config_tree::entry(host, path, true), Ok(Some(entry)) if entry.kind == EntryKind::File);
        // The units' own files are watched anyway.
        let is_new = |path: &&String| !self.service_files.contains(*path) && !path.contains("/systemd/");
        // A version is kept under the resolved path, and a deploy's `current` is often a link.
        let resolved = |path: &String| {
            let file = readable::open(host, Path::new(path)).ok();
            file.and_then(|file| file.path.into_os_string().into_string().ok()).unwrap_or_else(|| path.clone())
        };
        let named = services.iter().flat_map(|service| service.named_files()).filter(is_new).filter(is_file);
        let room = MAX_SERVICE_FILES.saturating_sub(self.service_files.len());
        let found: Vec<String> = named.map(resolved).filter(|path| !is_within(path, "/run")).take(room).collect();
        self.service_files.extend(found);
    }

    /// The paths from which a sweep starts.
    pub fn roots(&self, host: &Host) -> Vec<String> {
        // On most hosts /lib leads to /usr/lib, whose units would then be listed twice.
        let has_own_lib =
            matches!(config_tree::entry(host, "/lib", false), Ok(Some(lib)) if lib.kind == EntryKind::Directory);
        let fixed = always_watched().filter(|top| has_own_lib || !is_within(top, "/lib")).map(str::to_owned);
        fixed.chain(self.service_files.iter().filter(|path| !is_always_watched(path)).cloned()).collect()
    }
}

/// systemd's directories under /run are left out, since it fills them anew at each boot and for each login.
fn always_watched() -> impl Iterator<Item = &'static str> {
    CONFIGURATION_DIRECTORIES.into_iter().filter(|top| !is_within(top, "/run")).chain(RESOLVER_FILES)
}

pub(super) fn is_always_watched(path: &str) -> bool {
    always_watched().any(|top| is_within(path, top))
}
