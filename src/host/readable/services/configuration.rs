//! The files that a service's own configuration names, such as a site that nginx includes from /srv.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::super::resolve::resolve;
use super::super::{never, places};
use super::unit::Unit;
use super::{Leads, command, names_in, read_if_roots};
use crate::host::Host;

const MAX_ENTRIES: usize = 4000;
/// This reaches /etc/postgresql/17/main/conf.d/a.conf.
const MAX_DEPTH: usize = 4;
const CONFIG_ENDINGS: &str = "cfg cnf conf config ini json properties toml xml yaml yml";

/// A service's configuration is what its arguments name, and what is named after it or its program in /etc.
pub(super) fn leads(host: &Host, units: &[Unit]) -> Leads {
    let mut seen = HashSet::new();
    let starts = units.iter().flat_map(places_of).filter(|path| seen.insert(path.clone()));
    let mut queue: VecDeque<(PathBuf, usize)> = starts.map(|path| (path, 0)).collect();
    let (mut leads, mut named, mut entry_count) = (Leads::default(), HashSet::new(), 0);
    while let Some((path, depth)) = queue.pop_front().filter(|_| !host.time_left().is_zero()) {
        let Some(found) = resolve(host, &path).ok().filter(|found| never::by_name(&found.path).is_none()) else {
            continue;
        };
        // A link in a directory such as sites-enabled is how root names a part of the configuration.
        let is_enabled = path.parent().is_some_and(|directory| places::file_name(directory).ends_with("-enabled"));
        if is_enabled && found.links.iter().all(|link| link.is_roots) {
            leads.files.insert(found.path.clone());
        }
        if found.last.file_type().is_dir() && depth < MAX_DEPTH && places::is_configuration(&found.path) {
            let names = names_in(host, &path).into_iter().take(MAX_ENTRIES.saturating_sub(entry_count));
            queue.extend(names.inspect(|_| entry_count += 1).map(|name| (path.join(name), depth + 1)));
        } else if let Some(text) = read_if_roots(host, &found).filter(|text| !text.contains('\0')) {
            for path in paths_in(&text).filter(|path| named.insert(path.to_path_buf())) {
                leads.add_files(host, path);
            }
        }
    }
    leads
}

fn places_of(unit: &Unit) -> Vec<PathBuf> {
    let is_config = |path: &PathBuf| {
        let ending = path.extension().unwrap_or_default().to_string_lossy();
        places::is_listed(CONFIG_ENDINGS, &ending) || (path.starts_with("/etc") && path != Path::new("/etc"))
    };
    let mut paths: Vec<PathBuf> = unit.named_paths().into_iter().filter(is_config).collect();
    let programs = unit.commands.iter().filter_map(|words| words.first()?.rsplit('/').next());
    for name in programs.chain([unit.prefix()]).filter(|name| !name.is_empty() && !name.starts_with('.')) {
        let spellings = [format!("/etc/{name}"), format!("/etc/{name}.conf"), format!("/usr/local/etc/{name}")];
        paths.extend(spellings.map(PathBuf::from));
    }
    paths
}

/// The absolute paths in a config's settings, but for those in a setting that speaks of a secret.
pub(super) fn paths_in(text: &str) -> impl Iterator<Item = &Path> {
    let settings =
        text.lines().map(str::trim_start).filter(|line| !line.starts_with(['#', ';']) && !line.starts_with("//"));
    let settings = settings.filter_map(|line| line.split(" #").next());
    let harmless = settings.filter(|line| !command::speaks_of_secret(line.split('/').next().unwrap_or_default()));
    let words = harmless.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'=,;:<>()[]".contains(c)));
    words.filter(|word| word.len() > 1 && word.starts_with('/') && !word.starts_with("//")).map(Path::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_name_paths_and_comments_urls_and_secrets_do_not() {
        let text = "include /srv/a/*.conf; # or /srv/b\n# root /srv/c;\nurl: http://h/d\nscript=\"/opt/e.lua\"\r\n\
            auth_basic_user_file /srv/f;\n";
        assert_eq!(Vec::from_iter(paths_in(text)), ["/srv/a/*.conf", "/opt/e.lua"].map(Path::new));
    }
}
