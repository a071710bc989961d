//! What the packaged systemd unit keeps from the daemon, as its files on this host say.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// This link is there while the service is enabled.
const UNIT: &str = "/etc/systemd/system/multi-user.target.wants/fleetmind.service";
const DROP_INS: [&str; 2] = ["/etc/systemd/system/fleetmind.service.d", "/run/systemd/system/fleetmind.service.d"];
const CONFIG: &str = "/etc/fleetmind/config.yml";
const STATE: &str = "/var/lib/fleetmind";
/// systemd reads the service's variables from this file, and only when it starts the service.
pub const ENVIRONMENT_FILE: &str = "/etc/fleetmind/environment";

/// Each directive that hides directories from the service, with those directories.
const HIDING: [(&str, &[&str]); 2] =
    [("ProtectHome", &["/home", "/root", "/run/user"]), ("PrivateTmp", &["/tmp", "/var/tmp"])];

pub struct ServiceUnit {
    /// By directive, its values in the order in which they apply.
    directives: HashMap<String, Vec<String>>,
}

impl ServiceUnit {
    /// The enabled unit, if `config` is the file that it reads.
    pub fn reading(config: &Path) -> Option<Self> {
        if config.canonicalize().ok()? != Path::new(CONFIG).canonicalize().ok()? {
            return None;
        }
        let entries = DROP_INS.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let mut drop_ins: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        drop_ins.retain(|path| path.extension().is_some_and(|kind| kind == "conf"));
        drop_ins.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
        let texts: Vec<String> =
            [fs::read_to_string(UNIT).ok()?].into_iter().chain(drop_ins.iter().flat_map(fs::read_to_string)).collect();
        let mut directives = HashMap::<_, Vec<_>>::new();
        for (name, value) in texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once('=')) {
            directives.entry(name.trim().to_owned()).or_default().push(value.trim().to_owned());
        }
        Some(Self { directives })
    }

    fn last(&self, directive: &str) -> Option<&str> {
        self.directives.get(directive)?.last().map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn user(&self) -> Option<&str> {
        self.last("User")
    }

    /// The hidden directory that `path` is in, or leads to. A unit with mounts of its own gets the benefit of the doubt.
    pub fn hides(&self, path: &Path) -> Option<&'static str> {
        if self.last("BindPaths").or(self.last("BindReadOnlyPaths")).is_some() {
            return None;
        }
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let in_force = HIDING.into_iter().filter(|(directive, _)| matches!(self.last(directive), Some("yes" | "true")));
        let mut hidden = in_force.flat_map(|(_, directories)| directories.iter().copied());
        hidden.find(|directory| path.starts_with(directory) || target.starts_with(directory))
    }

    /// It is false only if the unit has opened nothing for writing but its usual state directory.
    pub fn may_write_in(&self, directory: &Path) -> bool {
        directory.starts_with(STATE)
            || self.last("ProtectSystem") != Some("strict")
            || self.last("StateDirectory") != Some("fleetmind")
            || self.last("ReadWritePaths").or(self.last("BindPaths")).is_some()
    }

    pub fn has_variable(&self, name: &str) -> bool {
        let values = |directive: &str| self.directives.get(directive).into_iter().flatten();
        let files = values("EnvironmentFile").flat_map(|file| fs::read_to_string(file.trim_start_matches('-')));
        let assignment = format!("{name}=");
        values("Environment").cloned().chain(files).any(|text| text.contains(&assignment))
    }
}
