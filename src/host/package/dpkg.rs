//! dpkg's status file.

use std::collections::BTreeMap;

use super::{InstallTime, Package};
use crate::answer::Gap;
use crate::host::{Host, ReadError};

pub(super) const STATUS: &str = "var/lib/dpkg/status";
pub(super) const INFO: &str = "var/lib/dpkg/info";
const FIELDS: [&str; 8] =
    ["Package", "Status", "Version", "Architecture", "Multi-Arch", "Installed-Size", "Source", "Description"];

pub(super) fn list(host: &Host) -> Result<Vec<Package>, ReadError> {
    let mut stanzas = Stanzas::default();
    host.each_line(STATUS, |line| stanzas.feed(line))?;
    let ends_within_entry = stanzas.finish();
    // dpkg keeps a journal while it works, and folds it into the status file when it is done.
    let is_dpkg_running = host.list("var/lib/dpkg/updates").is_ok_and(|entries| !entries.is_empty());
    let last_listed = last_with_file_list(host);
    // dpkg sorts the file by name, so one that is cut between two entries lacks the last names.
    let lacks_last_names = !is_dpkg_running && last_listed > stanzas.last_name;
    let fix = "compare it with /var/lib/dpkg/status-old and /var/backups/dpkg.status.0, and restore a whole one";
    if stanzas.is_damaged || (stanzas.packages.is_empty() && (ends_within_entry || last_listed.is_some())) {
        let what = if stanzas.packages.is_empty() { "dpkg packages" } else { "dpkg packages in damaged entries" };
        host.note(Gap::malformed(what, format!("/{STATUS} is empty or damaged"), fix));
    } else if ends_within_entry {
        host.note(Gap::malformed(
            "dpkg packages at the end of the list",
            format!("/{STATUS} is cut short, within an entry"),
            fix,
        ));
    } else if let Some(name) = last_listed.filter(|_| lacks_last_names) {
        let why = format!("/{STATUS} is cut short: it ends before {name}, whose files /{INFO} lists");
        host.note(Gap::malformed("dpkg packages at the end of the list", why, fix));
    }
    if is_dpkg_running {
        let fix = "call again; if it was interrupted, run dpkg --configure -a";
        host.note(Gap::failed("dpkg's latest changes", "dpkg is running, or was interrupted", fix));
    }
    Ok(stanzas.packages)
}

/// Returns the alphabetically last package that has a `.list` file. There is none where dpkg is installed but does not
/// manage the host.
fn last_with_file_list(host: &Host) -> Option<String> {
    let mut last = None;
    let each = |file: &[u8]| {
        let name = file.strip_suffix(b".list").and_then(|name| name.split(|byte| *byte == b':').next());
        last = last.take().max(name.map(|name| String::from_utf8_lossy(name).into_owned()));
    };
    host.each_name(INFO, each).ok().and(last)
}

#[derive(Default)]
struct Stanzas {
    is_damaged: bool,
    is_within_entry: bool,
    /// The alphabetically last name so far, counting removed packages too.
    last_name: Option<String>,
    fields: BTreeMap<&'static str, String>,
    packages: Vec<Package>,
}

impl Stanzas {
    /// Takes the next line. One that continues a field starts with white space, so it matches no field's name.
    fn feed(&mut self, line: &str) {
        self.is_within_entry = !line.is_empty();
        // A crash can leave NULs in place of whole blocks. The fields before them belong to another entry than those
        // after.
        if let Some((_, rest)) = line.rsplit_once('\0') {
            self.is_damaged = true;
            self.fields.clear();
            self.feed(rest);
        } else if line.is_empty() {
            let is_whole = self.fields.contains_key("Package")
                && self.fields.get("Status").is_some_and(|status| status.split_whitespace().count() == 3);
            self.is_damaged |= !is_whole && !self.fields.is_empty();
            self.last_name = self.last_name.take().max(self.fields.get("Package").cloned());
            self.packages.extend(package(std::mem::take(&mut self.fields)));
        } else if let Some((name, value)) = line.split_once(':')
            && let Some(field) = FIELDS.iter().find(|field| field.eq_ignore_ascii_case(name))
        {
            self.fields.insert(field, value.trim().to_owned());
        }
    }

    /// Whether the file ends within an entry. dpkg writes an empty line after each, the last too.
    fn finish(&mut self) -> bool {
        let is_cut = self.is_within_entry;
        // The description is the last field that is used. An entry that is cut before it is dropped, since its version
        // may be cut too.
        if self.fields.contains_key("Description") {
            self.feed("");
        }
        is_cut
    }
}

fn package(mut fields: BTreeMap<&str, String>) -> Option<Package> {
    let mut take = |field: &str| fields.remove(field);
    let (name, status, architecture) = (take("Package")?, take("Status")?, take("Architecture"));
    let [wanted, _, state] = status.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    if matches!(state, "not-installed" | "config-files") {
        return None;
    }
    let qualifier = architecture.as_ref().filter(|_| take("Multi-Arch").as_deref() == Some("same"));
    let qualifier = qualifier.map(|architecture| format!(":{architecture}")).unwrap_or_default();
    Some(Package {
        version: take("Version"),
        architecture,
        status: state.to_owned(),
        is_held: Some(wanted == "hold"),
        size_bytes: take("Installed-Size").and_then(|kibibytes| kibibytes.parse::<u64>().ok()?.checked_mul(1024)),
        // The source's name is followed by its version, if that differs from the package's.
        source: take("Source").as_ref().unwrap_or(&name).split(' ').next().map(str::to_owned),
        summary: take("Description"),
        installed: InstallTime::ModifiedTimeOf(format!("{INFO}/{name}{qualifier}.list").into()),
        ..Package::of("dpkg", name)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_description_cannot_forge_a_field_and_removed_packages_are_left_out(
            packages in prop::collection::vec(("[a-z][a-z0-9+.-]{1,9}", "([0-9]:)?[0-9][a-z0-9.~+-]{0,9}", any::<bool>()), 0..6),
        ) {
            let mut stanzas = Stanzas::default();
            for (name, version, is_there) in &packages {
                let status = if *is_there { "install ok installed" } else { "deinstall ok config-files" };
                let text = format!("Package: {name}\nStatus: {status}\nVersion: {version}\nDescription: a\n Version: 0\n .\n");
                text.split('\n').for_each(|line| stanzas.feed(line));
            }
            let found: Vec<_> = stanzas.packages.into_iter().map(|each| (each.name, each.version.unwrap(), true)).collect();
            prop_assert_eq!(found, packages.into_iter().filter(|package| package.2).collect::<Vec<_>>());
        }
    }
}
