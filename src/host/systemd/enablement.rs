//! Which units are enabled or masked, by the links that `systemctl` makes. systemd itself is not asked, since it forgets
//! a unit that is both stopped and disabled.

use std::collections::BTreeMap;
use std::path::Path;

use crate::host::{Host, ReadError, optional};

pub const ENABLED: &str = "enabled";
pub const MASKED: &str = "masked";

const DIRECTORIES: [&str; 2] = ["etc/systemd/system", "run/systemd/system"];
const DEPENDENCY_ENDINGS: [&str; 3] = [".wants", ".requires", ".upholds"];

/// Each unit that is [`ENABLED`] or [`MASKED`], with that word.
pub fn list(host: &Host) -> Result<BTreeMap<String, &'static str>, ReadError> {
    let mut states = BTreeMap::new();
    for directory in DIRECTORIES.map(Path::new) {
        for entry in optional(host.list(directory))?.unwrap_or_default() {
            let (name, path) = (entry.name.to_string_lossy().into_owned(), directory.join(&entry.name));
            if DEPENDENCY_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
                for wanted in optional(host.list(&path))?.unwrap_or_default() {
                    states.entry(wanted.name.to_string_lossy().into_owned()).or_insert(ENABLED);
                }
            } else if !entry.is_dir && host.link(&path).is_ok_and(|target| target == Path::new("/dev/null")) {
                states.insert(name, MASKED);
            }
        }
    }
    Ok(states)
}

/// Whether a path is one of the links that enable units, or a directory of such links.
pub fn is_dependency_link(path: &str) -> bool {
    let mut names = path.split('/');
    path.contains("/systemd/") && names.any(|name| DEPENDENCY_ENDINGS.iter().any(|ending| name.ends_with(ending)))
}
