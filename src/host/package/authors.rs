//! Which package put a file's present contents there.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};

use super::files::{self, Content, Hasher, ShippedFile};
use crate::host::{Host, readable};

/// dpkg puts a package's config files in place when it configures it, which in a large upgrade is long after unpacking.
const LONGEST_UPGRADE: SignedDuration = SignedDuration::from_hours(1);

/// Whether dpkg is at work, or was interrupted. Its database then lags behind the files.
pub fn is_busy(host: &Host) -> bool {
    host.list("var/lib/dpkg/updates").is_ok_and(|entries| !entries.is_empty())
}

/// For files that have changed after `since`: the package of each that is now exactly as a newly installed package ships
/// it. A file that a package's script wrote has none, since nothing records that.
pub fn of(host: &Host, paths: &[&str], since: Timestamp) -> BTreeMap<String, String> {
    // The kernel's clock for files is a little behind.
    let since = since - SignedDuration::from_millis(20);
    if paths.is_empty() || super::written_at(host).iter().all(|written_at| *written_at < since) {
        return BTreeMap::new();
    }
    let is_new = |package: &super::Package| package.installed_at(host).is_some_and(|at| at >= since - LONGEST_UPGRADE);
    let new: HashSet<String> = super::list(host).into_iter().filter(is_new).map(|package| package.name).collect();
    let names: HashSet<&[u8]> = paths.iter().filter_map(|path| path.rsplit('/').next()).map(str::as_bytes).collect();
    let author = |shipped: ShippedFile| {
        // A package may know /usr/lib as /lib.
        let own = shipped.path.to_str()?;
        let path = paths.iter().find(|path| **path == own || path.strip_prefix("/usr") == Some(own))?;
        (new.contains(&shipped.package) && is_as_shipped(host, path, &shipped)?)
            .then(|| ((*path).to_owned(), shipped.package))
    };
    files::named(host, &|name| names.contains(name)).into_iter().filter_map(author).collect()
}

/// To say that a file is as it was shipped is to tell its contents, so only a file of the readable set is compared.
fn is_as_shipped(host: &Host, path: &str, shipped: &ShippedFile) -> Option<bool> {
    let Some(Content::Digest(algorithm, digest)) = &shipped.content else { return None };
    let file = readable::open_configuration(host, Path::new(path)).ok()?;
    let mut bytes = vec![0; usize::try_from(file.size().ok()?).ok()?];
    file.read_at(0, &mut bytes).ok()?;
    let mut hasher = Hasher::new(*algorithm);
    hasher.update(&bytes);
    Some(hasher.hexadecimal().eq_ignore_ascii_case(digest))
}
