//! The files that units, cron jobs and containers lead to. Only definitions that root controls are followed.

mod command;
mod configuration;
mod unit;
mod units;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::permissions::Identity;
use super::places;
use super::policy::Facts;
use super::resolve::{Resolved, resolve};
use crate::host::{Host, containers, cron, users};
use crate::text::glob::Glob;
use unit::Unit;

/// The most paths that are looked up for one call.
const MAX_LEADS: usize = 20_000;

#[derive(Default)]
pub(super) struct Cache {
    units: OnceCell<Vec<Unit>>,
    environment_files: OnceCell<HashSet<PathBuf>>,
    of_units: OnceCell<Leads>,
    of_jobs_and_containers: OnceCell<Leads>,
    of_configuration: OnceCell<Leads>,
}

/// Where definitions lead. Every path in it has its links resolved.
#[derive(Default)]
struct Leads {
    files: HashSet<PathBuf>,
    /// The files at the top of these count.
    directories: HashSet<PathBuf>,
    /// All the files below these count.
    trees: HashSet<PathBuf>,
    /// Each file, with the `User=` and the groups of the units that it is for.
    environment_files: HashMap<PathBuf, Vec<unit::Account>>,
    lookup_count: usize,
}

/// Adds what the host's definitions say of a file. The cheapest are read first, and the rest only if they are needed.
pub(super) fn add_uses(host: &Host, file: &Resolved, facts: &mut Facts) {
    let cache = &host.readable.services;
    host.without_gaps(|| {
        let units = cache.units.get_or_init(|| units::controlled_by_root(host));
        let of_units = cache.of_units.get_or_init(|| Leads::of_units(host, units));
        if let Some(accounts) = of_units.environment_files.get(&file.path) {
            facts.environment_users = identities(host, accounts);
        }
        let of_others = || cache.of_jobs_and_containers.get_or_init(|| Leads::of_jobs_and_containers(host));
        let of_configuration = || cache.of_configuration.get_or_init(|| configuration::leads(host, units));
        facts.is_of_service = of_units.has(&file.path)
            || (facts.access.is_public() && (of_others().has(&file.path) || of_configuration().has(&file.path)));
    })
}

/// Whether a unit takes its environment from this file, or the file is a copy of one that a unit does. It is also true
/// if time has run out, since the units may then not all have been read.
pub(super) fn is_environment_file(host: &Host, path: &Path) -> bool {
    let cache = &host.readable.services;
    let find_all = || {
        let units = cache.units.get_or_init(|| units::controlled_by_root(host));
        let named = units.iter().flat_map(|unit| &unit.environment_files).flat_map(|path| expand(host, path));
        named.map(|path| resolve(host, &path).map_or(path, |file| file.path)).collect()
    };
    let all = cache.environment_files.get_or_init(|| host.without_gaps(find_all));
    let path = path.to_string_lossy();
    let is_it_or_its_copy =
        |file: &PathBuf| path.strip_prefix(&*file.to_string_lossy()).is_some_and(places::marks_a_copy);
    all.iter().any(is_it_or_its_copy) || host.time_left().is_zero()
}

/// An account that the host's files do not have, such as a dynamic one, may read only what anyone may.
fn identities(host: &Host, accounts: &[unit::Account]) -> Vec<Identity> {
    let identity = |account: &unit::Account| {
        let user = account.user.as_deref().unwrap_or(if account.is_dynamic { "" } else { "0" });
        let (uid, gids) = users::ids_of(host, user, &account.groups).unwrap_or((u32::MAX, Vec::new()));
        Identity { uid, gids }
    };
    accounts.iter().map(identity).collect()
}

impl Leads {
    fn has(&self, path: &Path) -> bool {
        self.files.contains(path)
            || path.parent().is_some_and(|directory| self.directories.contains(directory))
            || path.ancestors().any(|directory| self.trees.contains(directory))
    }

    fn of_units(host: &Host, units: &[Unit]) -> Self {
        let mut leads = Self::default();
        for unit in units {
            let directory = unit.working_directory.as_deref();
            let mut homes = Vec::from_iter(directory.and_then(|directory| leads.add_directory(host, directory)));
            for words in &unit.commands {
                for script in command::scripts(words, directory) {
                    homes.extend(leads.add_script(host, &script));
                }
            }
            for path in unit.named_paths() {
                leads.add_files(host, &path);
            }
            let named: Vec<PathBuf> = unit.environment_files.iter().flat_map(|path| expand(host, path)).collect();
            for path in named.into_iter().chain(homes.iter().map(|home| home.join(".env"))) {
                if let Some(file) = leads.follow(host, &path).filter(|file| !file.links.iter().any(|link| link.is_last))
                {
                    leads.environment_files.entry(file.path).or_default().push(unit.account.clone());
                }
            }
        }
        leads
    }

    fn of_jobs_and_containers(host: &Host) -> Self {
        let mut leads = Self::default();
        for job in cron::jobs(host).into_iter().filter(|job| job.is_root_controlled) {
            if let Some(script) = job.script {
                leads.add_script(host, &script);
            }
            // Its wildcards are not expanded, since they stand for the job's data.
            for path in command::paths(&command::words(&job.command.unwrap_or_default()), None) {
                let file = leads.follow(host, &path);
                leads.files.extend(file.map(|file| file.path));
            }
        }
        let of_root = containers::list(host).into_iter().filter(|container| !container.is_rootless());
        for mount in of_root.flat_map(|container| container.mounts) {
            if mount.is_bind && !command::speaks_of_secret(&mount.destination) {
                leads.add_mount(host, &mount.source, Path::new(&mount.destination));
            }
        }
        leads
    }

    /// A directory may hold a database or users' uploads, so only one that is the container's configuration counts whole.
    fn add_mount(&mut self, host: &Host, source: &Path, destination: &Path) {
        let Some(source) = self.follow(host, source) else { return };
        if !source.last.file_type().is_dir() {
            self.files.insert(source.path);
        } else if let Some(directory) = self.add_resolved_directory(source.path)
            && places::is_configuration(destination)
        {
            self.trees.insert(directory);
        }
    }

    /// Resolves a path that a definition names. A link that a user can change counts only if it leads to that user's
    /// own file, as `current` does in a deployment. Otherwise the user, and not root, would choose what is read.
    fn follow(&mut self, host: &Host, path: &Path) -> Option<Resolved> {
        self.lookup_count += 1;
        if self.lookup_count > MAX_LEADS || !path.is_absolute() || host.time_left().is_zero() {
            return None;
        }
        let found = resolve(host, path).ok()?;
        found.links.iter().all(|link| link.is_roots || link.owner == found.last.stat.st_uid).then_some(found)
    }

    /// The file's name may have wildcards.
    fn add_files(&mut self, host: &Host, path: &Path) {
        for path in expand(host, path) {
            let file = self.follow(host, &path);
            self.files.extend(file.map(|file| file.path));
        }
    }

    /// Returns the directory, if it is the service's own.
    fn add_directory(&mut self, host: &Host, path: &Path) -> Option<PathBuf> {
        let directory = self.follow(host, path)?.path;
        self.add_resolved_directory(directory)
    }

    fn add_resolved_directory(&mut self, directory: PathBuf) -> Option<PathBuf> {
        (!places::is_system_directory(&directory)).then(|| {
            self.directories.insert(directory.clone());
            directory
        })
    }

    /// Returns the script's directory, if it is the service's own.
    fn add_script(&mut self, host: &Host, path: &Path) -> Option<PathBuf> {
        let script = self.follow(host, path).filter(|script| script.last.file_type().is_file())?.path;
        let directory = script.parent()?.to_owned();
        self.files.insert(script);
        self.add_resolved_directory(directory)
    }
}

/// The paths that a path stands for, if its file name has wildcards. Otherwise it is just that path.
fn expand(host: &Host, path: &Path) -> Vec<PathBuf> {
    let name = places::file_name(path);
    let Some(directory) = path.parent().filter(|_| name.contains(['*', '?'])) else { return vec![path.to_owned()] };
    let Some(glob) = Glob::new(&name).ok().filter(|_| name != "*" || !places::is_system_directory(directory)) else {
        return Vec::new();
    };
    let names = names_in(host, directory).into_iter().filter(|name| !name.starts_with('.') && glob.fits(name));
    names.map(|name| directory.join(name)).collect()
}

/// A directory that cannot be listed leads to nothing.
fn names_in(host: &Host, directory: &Path) -> Vec<String> {
    let entries = directory.strip_prefix("/").ok().and_then(|directory| host.list(directory).ok());
    entries.into_iter().flatten().filter_map(|entry| entry.name.into_string().ok()).collect()
}

/// The text of a unit or a config, if only root can have written it.
fn read_if_roots(host: &Host, file: &Resolved) -> Option<String> {
    const MAX_BYTES: u64 = 256 << 10;
    let is_trusted = file.last.file_type().is_file() && file.is_controlled_by_root();
    is_trusted.then(|| file.read_definition(host, MAX_BYTES)).flatten()
}

/// Runs the door's parsers on any bytes.
#[cfg(any(test, fuzzing))]
pub fn parse_for_fuzzing(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let mut unit = Unit::new("shop@a-b.service");
    unit.add_fragment(&text);
    unit.named_paths();
    unit.commands.iter().for_each(|words| _ = command::scripts(words, None));
    configuration::paths_in(&text).count();
    let _ = (super::content::screen(bytes), super::permissions::parse_acl(bytes));
    super::never::by_name(Path::new(&*text));
}
