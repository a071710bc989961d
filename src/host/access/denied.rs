//! The paths that `files.deny` closes.

use std::path::{Path, PathBuf};

use crate::config::settings::files::PathGlobs;
use crate::host::readable;

#[derive(Default)]
pub(super) struct Denied {
    globs: PathGlobs,
    /// A glob may name its place through a link. These are such places' real paths, each with the one in the glob.
    behind_links: Vec<(PathBuf, PathBuf)>,
}

impl Denied {
    pub fn in_force(resolve: impl Fn(&Path) -> Option<PathBuf>) -> Self {
        let globs = readable::rules_in_force().map(|rules| rules.deny).unwrap_or_default();
        let behind_link = |start: &Path| Some((resolve(start).filter(|real| real != start)?, start.to_owned()));
        Self { behind_links: globs.fixed_starts().filter_map(behind_link).collect(), globs }
    }

    pub fn covers(&self, path: &Path) -> bool {
        let respelt = |(real, written): &(PathBuf, PathBuf)| -> Option<PathBuf> {
            Some(written.components().chain(path.strip_prefix(real).ok()?.components()).collect())
        };
        self.globs.matches_or_is_above(path)
            || self.behind_links.iter().filter_map(respelt).any(|path| self.globs.matches_or_is_above(&path))
    }
}
