//! Installed packages, from each manager's own files. No manager is run, so none can lock or change its database.

pub mod authors;
pub(super) mod files;

mod dpkg;
mod dpkg_files;
mod kernel;
mod reboot;
mod rpm;
mod snap;

use std::path::PathBuf;

use jiff::Timestamp;

pub use reboot::Reboot;

use super::Host;
use crate::answer::Gap;

pub const MANAGERS: [&str; 3] = ["dpkg", "rpm", "snap"];
/// rpm keeps each signing key that it trusts in its database, under this name.
pub const RPM_KEY: &str = "gpg-pubkey";
pub const INSTALLED: &str = "installed";
const UNSUPPORTED: [(&str, &str); 3] =
    [("apk", "lib/apk/db/installed"), ("pacman", "var/lib/pacman/local"), ("Nix", "nix/var/nix/db")];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Package {
    pub name: String,
    pub version: Option<String>,
    pub architecture: Option<String>,
    pub manager: &'static str,
    /// [`INSTALLED`], or how far dpkg got.
    pub status: String,
    pub is_held: Option<bool>,
    pub size_bytes: Option<u64>,
    /// The source package.
    pub source: Option<String>,
    /// Only a snap has a revision.
    pub revision: Option<String>,
    pub summary: Option<String>,
    installed: InstallTime,
    /// This is known only for rpm, whose database has the names of the files.
    has_kernel_image: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum InstallTime {
    #[default]
    Unknown,
    At(Timestamp),
    /// The package was installed when this file was last written.
    ModifiedTimeOf(PathBuf),
}

/// What could not be read is noted, and left out.
pub fn list(host: &Host) -> Vec<Package> {
    let mut packages = Vec::new();
    let mut has_manager = false;
    let gaps_before = host.gaps().len();
    for (manager, found) in MANAGERS.into_iter().zip([dpkg::list(host), rpm::list(host), snap::list(host)]) {
        if !found.as_ref().is_err_and(|error| error.is_missing()) {
            has_manager = true;
            packages.extend(host.known(&format!("{manager} packages"), found).into_iter().flatten());
        }
    }
    for (manager, _) in UNSUPPORTED.iter().filter(|(_, path)| host.exists(path)) {
        has_manager = true;
        host.note(Gap::truncated(
            format!("{manager} packages"),
            "only dpkg, rpm and snaps are read",
            "list them on the host",
        ));
    }
    if !has_manager {
        host.note(Gap::absent(
            "packages",
            "not present: no database of dpkg, rpm or snapd",
            host.fix(&super::Cause::Missing),
        ));
    }
    // Every host has packages, so an empty list must come with a gap.
    if packages.is_empty() && host.gaps().len() == gaps_before {
        let fix = "look at /var/lib/dpkg/status or rpm's database on the host";
        host.note(Gap::malformed("packages", "the package databases that were found are empty", fix));
    }
    packages
}

/// When each manager last wrote its database. While this stays the same, so does [`list`].
pub fn written_at(host: &Host) -> Vec<Timestamp> {
    let files = rpm::paths().chain([dpkg::STATUS.into(), snap::STATE.into()]);
    files.filter_map(|path| host.modified(path).ok()).collect()
}

impl Package {
    fn of(manager: &'static str, name: String) -> Self {
        Self { name, manager, status: INSTALLED.to_owned(), ..Self::default() }
    }

    /// Returns when this version of the package was installed.
    pub fn installed_at(&self, host: &Host) -> Option<Timestamp> {
        match &self.installed {
            InstallTime::Unknown => None,
            InstallTime::At(time) => Some(*time),
            InstallTime::ModifiedTimeOf(file) => {
                let time = host.known_of("installed_at", "packages", &self.name, host.modified(file))?;
                Timestamp::from_second(time.as_second()).ok()
            }
        }
    }
}
