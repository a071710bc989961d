//! dpkg's records of files: each package's list and md5sums, the conffiles in the status file, and the diversions.

use std::collections::HashMap;
use std::path::Path;

use super::dpkg::{INFO, STATUS};
use super::files::{Algorithm, Content, IsWanted, ShippedFile};
use crate::host::{Cause, Host, ReadError, optional};

const DIVERSIONS: &str = "var/lib/dpkg/diversions";
const WHAT: &str = "the files' packages";

/// Every package but `by` has its file of that name put at `to`.
struct Diversion {
    to: String,
    by: String,
}

struct Diversions(HashMap<String, Diversion>);

impl Diversions {
    fn read(host: &Host) -> Result<Self, ReadError> {
        let text = optional(host.text(DIVERSIONS))?.unwrap_or_default();
        let lines: Vec<&str> = text.lines().collect();
        let diversion =
            |[from, to, by]: &[&str; 3]| ((*from).to_owned(), Diversion { to: (*to).to_owned(), by: (*by).to_owned() });
        Ok(Self(lines.as_chunks().0.iter().map(diversion).collect()))
    }

    fn place_of<'p>(&'p self, path: &'p str, package: &str) -> &'p str {
        self.0.get(path).filter(|diversion| diversion.by != package).map_or(path, |diversion| &diversion.to)
    }
}

fn name_of(path: &str) -> &[u8] {
    path.rsplit('/').next().unwrap_or(path).as_bytes()
}

fn is_md5(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The path and the digest in a line under `Conffiles:`. One that was never installed has a word in the digest's place.
fn conffile(line: &str) -> Option<(&str, &str)> {
    let line = line.strip_prefix(' ')?;
    let line = line.strip_suffix(" remove-on-upgrade").unwrap_or(line);
    line.strip_suffix(" obsolete").unwrap_or(line).rsplit_once(' ')
}

/// The digests of the conffiles, by package and path.
fn conffiles(host: &Host) -> Result<HashMap<(String, String), String>, ReadError> {
    let (mut digests, mut package, mut is_in_field) = (HashMap::new(), String::new(), false);
    host.each_line(STATUS, |line| {
        if let Some(name) = line.strip_prefix("Package:") {
            name.trim().clone_into(&mut package);
        }
        if !line.starts_with(' ') {
            is_in_field = line.starts_with("Conffiles:");
        } else if let Some((path, digest)) = conffile(line).filter(|_| is_in_field) {
            digests.insert((package.clone(), path.to_owned()), digest.to_owned());
        }
    })?;
    Ok(digests)
}

pub(super) fn shipped_files(host: &Host, is_wanted: IsWanted) -> Result<Vec<ShippedFile>, ReadError> {
    let (conffiles, diversions) = (conffiles(host)?, Diversions::read(host)?);
    let mut files = Vec::new();
    for entry in host.list(INFO)? {
        let Some(stem) = entry.name.to_str().and_then(|name| name.strip_suffix(".list")) else { continue };
        if host.time_left().is_zero() {
            return Err(ReadError::at(INFO, Cause::Cancelled));
        }
        // The name may be followed by a colon and an architecture.
        let package = stem.split(':').next().unwrap_or(stem);
        // The paths as the package has them, each with its digest once that is found.
        let mut wanted: HashMap<String, Option<String>> = HashMap::new();
        let listed = host.each_line(format!("{INFO}/{stem}.list"), |path| {
            if is_wanted(name_of(diversions.place_of(path, package))) {
                wanted.insert(path.to_owned(), None);
            }
        });
        if host.known_of(WHAT, "packages", package, optional(listed)).is_none() || wanted.is_empty() {
            continue;
        }
        let summed = host.each_line(format!("{INFO}/{stem}.md5sums"), |line| {
            let Some((digest, path)) = line.split_once("  ") else { return };
            if let Some(found) = wanted.get_mut(&format!("/{}", path.trim_start_matches("./").trim_start_matches('/')))
            {
                *found = Some(digest.to_owned());
            }
        });
        host.known_of("the packages' digests", "packages", package, optional(summed));
        files.extend(wanted.into_iter().map(|(path, digest)| {
            let of_conffile = conffiles.get(&(package.to_owned(), path.clone()));
            let digest = digest.or(of_conffile.cloned()).filter(|digest| is_md5(digest));
            ShippedFile {
                package: package.to_owned(),
                path: Path::new(diversions.place_of(&path, package)).to_owned(),
                is_configuration: of_conffile.is_some(),
                content: digest.map(|digest| Content::Digest(Algorithm::Md5, digest)),
            }
        }));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_conffile_may_have_spaces_in_its_path_and_flags_after_its_digest(
            path in "/etc/[a-z ]{0,12}",
            digest in "[0-9a-f]{32}|newconffile",
            flags in "( obsolete)?( remove-on-upgrade)?",
        ) {
            let line = format!(" {path} {digest}{flags}");
            prop_assert_eq!(conffile(&line), Some((path.as_str(), digest.as_str())));
        }
    }
}
