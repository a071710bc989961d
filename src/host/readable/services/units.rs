//! Reading every service's unit files from the disk, which needs no running systemd and shows who can write them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::super::resolve::resolve;
use super::unit::Unit;
use super::{names_in, read_if_roots};
use crate::host::Host;

/// These are in the order that systemd searches them. The first that has a name decides what it means.
const DIRECTORIES: [&str; 13] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
];
/// It has a link `invocation:NAME` for each unit that runs.
const RUNNING_UNITS: &str = "/run/systemd/units";
const MAX_UNITS: usize = 5000;

/// By name, the entries of the unit directories, in the order of [`DIRECTORIES`].
struct Index(BTreeMap<String, Vec<PathBuf>>);

/// The services of which root alone can write the unit file and every drop-in.
pub(super) fn controlled_by_root(host: &Host) -> Vec<Unit> {
    let mut index = Index(BTreeMap::new());
    for directory in DIRECTORIES.map(Path::new) {
        for name in names_in(host, directory) {
            index.0.entry(name.clone()).or_default().push(directory.join(name));
        }
    }
    // A template's instances are known from the targets that want them, and from those that run.
    let wanting = index.0.iter().filter(|(name, _)| name.ends_with(".wants") || name.ends_with(".requires"));
    let listings = wanting.flat_map(|(_, paths)| paths).map(PathBuf::as_path).chain([Path::new(RUNNING_UNITS)]);
    let others = listings.flat_map(|directory| names_in(host, directory)).map(|name| name.replace("invocation:", ""));
    let names: BTreeSet<String> = index.0.keys().cloned().chain(others).collect();
    let services = names.iter().filter(|name| name.ends_with(".service") && !name.ends_with("@.service"));
    let in_time = services.take(MAX_UNITS).take_while(|_| !host.time_left().is_zero());
    in_time.filter_map(|name| index.read(host, name)).filter(|unit| !unit.has_own_root).collect()
}

impl Index {
    fn paths(&self, name: &str) -> impl Iterator<Item = &PathBuf> + use<'_> {
        self.0.get(name).into_iter().flatten()
    }

    fn read(&self, host: &Host, name: &str) -> Option<Unit> {
        let template = name.split_once('@').map(|(prefix, _)| format!("{prefix}@.service"));
        let names = || std::iter::once(name).chain(template.as_deref());
        let file = resolve(host, names().find_map(|name| self.paths(name).next())?).ok()?;
        // An alias is read under its main name, which has the drop-ins that may change its user.
        let main_name = file.path.file_name()?.to_str()?;
        if names().all(|name| name != main_name) && self.0.contains_key(main_name) {
            return None;
        }
        let mut unit = Unit::new(name);
        unit.add_fragment(&read_if_roots(host, &file)?);

        // The drop-ins of `shop-.service` apply to `shop-web.service`, and those of `service` to all.
        let families = name.rmatch_indices('-').map(|(at, _)| format!("{}.service", &name[..=at]));
        let owners = names().map(str::to_owned).chain(families).chain(["service".to_owned()]);
        let mut drop_ins = BTreeMap::new();
        for directory in owners.flat_map(|owner| self.paths(&format!("{owner}.d"))) {
            for name in names_in(host, directory).into_iter().filter(|name| name.ends_with(".conf")) {
                drop_ins.entry(name.clone()).or_insert_with(|| directory.join(name));
            }
        }
        for path in drop_ins.values() {
            let drop_in = resolve(host, path).ok()?;
            // A link to /dev/null turns a drop-in off.
            if drop_in.path != Path::new("/dev/null") {
                unit.add_fragment(&read_if_roots(host, &drop_in)?);
            }
        }
        Some(unit)
    }
}
