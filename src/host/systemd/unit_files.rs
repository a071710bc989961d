//! The names of the installed units. They are read from the directories, since a snap may not ask systemd for them.

use std::collections::BTreeSet;

use super::{TYPES, UnitName, alias, name};
use crate::host::{Host, optional};

/// These are in the order that systemd searches them. The first directory that has a name decides what it means.
pub(super) const DIRECTORIES: [&str; 8] = [
    "run/systemd/generator.early",
    "etc/systemd/system",
    "run/systemd/system",
    "run/systemd/generator",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
    "run/systemd/generator.late",
];

/// Every name that has a file or a link, aliases and templates included.
pub(super) fn all_names(host: &Host) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for directory in DIRECTORIES {
        let listed = optional(host.list(directory));
        let entries = host.known_of("the stopped units", "directories", format_args!("/{directory}"), listed).flatten();
        let files = entries.into_iter().flatten().filter(|entry| !entry.is_dir);
        names.extend(files.filter_map(|entry| entry.name.into_string().ok()).filter(|name| is_unit_name(name)));
    }
    names
}

/// Backups such as `a.service.dpkg-old` lie beside the unit files, and systemd passes over hidden files.
fn is_unit_name(name: &str) -> bool {
    !name.starts_with('.')
        && TYPES.contains(&name::kind(name))
        && UnitName::parse(name).is_ok_and(|unit| unit.as_str() == name)
}

/// The names that can be asked about, for suggestions. A template is not among them, since only its instances run.
pub fn installed_names(host: &Host) -> impl Iterator<Item = String> + use<> {
    host.without_gaps(|| all_names(host)).into_iter().filter(|name| !name::is_template(name))
}

/// The main names of the installed units that are not among `in_memory`.
pub(super) fn others(host: &Host, in_memory: &BTreeSet<&str>) -> Vec<String> {
    let is_alias = |name: &str| UnitName::parse(name).is_ok_and(|unit| alias::main_name(host, &unit).is_some());
    let is_other = |name: &String| !in_memory.contains(name.as_str()) && !name::is_template(name) && !is_alias(name);
    all_names(host).into_iter().filter(is_other).collect()
}
