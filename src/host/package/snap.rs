//! Snaps, as they are mounted. snapd's own state holds credentials, and is never read.

use std::path::Path;

use serde::Deserialize;

use super::{InstallTime, Package};
use crate::host::{Host, ReadError, optional};

pub(super) const STATE: &str = "var/lib/snapd/state.json";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    version: Option<String>,
    summary: Option<String>,
    architectures: Vec<String>,
}

pub(super) fn list(host: &Host) -> Result<Vec<Package>, ReadError> {
    // Fedora and Arch mount snaps under /var/lib/snapd/snap, and not under /snap.
    let root = Path::new(if host.exists("var/lib/snapd/snap") { "var/lib/snapd/snap" } else { "snap" });
    let package = |name: String| {
        let current = root.join(&name).join("current");
        // A disabled snap has no such link, and neither has `bin`.
        let revision = optional(host.link(&current));
        let revision = host.known_of("every field", "snaps", &name, revision)??;
        let manifest = host.parsed(current.join("meta/snap.yaml"), |text| serde_saphyr::from_str(text).ok());
        let manifest: Manifest = host.known_of("version", "snaps", &name, manifest).unwrap_or_default();
        Some(Package {
            version: manifest.version,
            architecture: manifest.architectures.into_iter().next(),
            revision: Some(revision.to_string_lossy().into_owned()),
            summary: manifest.summary,
            installed: InstallTime::ModifiedTimeOf(current),
            ..Package::of("snap", name)
        })
    };
    Ok(host.list(root)?.into_iter().filter_map(|entry| package(entry.name.into_string().ok()?)).collect())
}
