//! /etc/fstab, and which of its entries are not mounted.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use super::mount_table::unescape;
use super::{Host, optional};
use crate::text::redact;

/// As many links as the kernel follows in one path.
const MAX_LINKS: usize = 40;
const NETWORK_TYPES: [&str; 9] = ["nfs", "cifs", "smb", "ceph", "glusterfs", "lustre", "davfs", "sshfs", "fuse"];
/// The tags that name a device, each with its directory under /dev/disk.
const TAGS: [(&str, &str); 5] = [
    ("UUID=", "by-uuid"),
    ("LABEL=", "by-label"),
    ("PARTUUID=", "by-partuuid"),
    ("PARTLABEL=", "by-partlabel"),
    ("ID=", "by-id"),
];

/// Of several entries for one mount point, only the last is kept. Swap areas are left out.
pub struct Fstab(HashMap<PathBuf, Entry>);

pub struct Entry {
    source: String,
    pub path: PathBuf,
    pub fstype: String,
    options: String,
}

/// A host with no such file has no entries.
pub fn read(host: &Host) -> Option<Fstab> {
    Some(parse(&host.known("fstab", optional(host.text("etc/fstab")))?.unwrap_or_default()))
}

fn parse(text: &str) -> Fstab {
    let entry = |line: &str| {
        let mut fields = line.split_whitespace();
        let (source, path) = (fields.next()?, fields.next()?);
        let entry = Entry {
            source: String::from_utf8_lossy(&unescape(source.as_bytes())).into_owned(),
            path: Path::new(&OsString::from_vec(unescape(path.as_bytes()).into())).components().collect(),
            fstype: fields.next().unwrap_or("auto").to_owned(),
            options: fields.next().unwrap_or_default().to_owned(),
        };
        let is_mount = entry.path.is_absolute() && !matches!(entry.fstype.as_str(), "swap" | "ignore");
        (is_mount && !source.starts_with('#')).then(|| (entry.path.clone(), entry))
    };
    Fstab(text.trim_start_matches('\u{feff}').lines().filter_map(entry).collect())
}

impl Fstab {
    /// This is false too if fstab does not list the mount point.
    pub fn asks_to_write(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|entry| entry.last_of(["ro", "rw"]) != Some("ro"))
    }

    /// The entries that the boot should have mounted, and whose mount point is not among `mounted`.
    pub fn unmounted(&self, host: &Host, mounted: &HashSet<&Path>) -> Vec<&Entry> {
        let is_mounted = |path: &Path| mounted.contains(path) || mounted.contains(&*resolve_links(host, path));
        self.0.values().filter(|entry| entry.is_mounted_at_boot() && !is_mounted(&entry.path)).collect()
    }
}

impl Entry {
    pub fn source(&self) -> String {
        redact::text(&self.source).into_owned()
    }

    fn last_of<const N: usize>(&self, names: [&str; N]) -> Option<&str> {
        self.options.split(',').rfind(|option| names.contains(option))
    }

    fn is_mounted_at_boot(&self) -> bool {
        let on_demand =
            ["x-systemd.automount", "comment=systemd.automount", "x-systemd.wanted-by", "x-systemd.required-by"];
        self.last_of(["auto", "noauto"]) != Some("noauto")
            && !self.options.split(',').any(|option| on_demand.iter().any(|start| option.starts_with(start)))
    }

    /// Whether the host is meant to boot without it.
    pub fn is_optional(&self) -> bool {
        self.last_of(["nofail", "nobootwait", "bg"]).is_some()
    }

    pub fn needs_network(&self) -> bool {
        self.last_of(["_netdev"]).is_some() || NETWORK_TYPES.iter().any(|start| self.fstype.starts_with(start))
    }

    /// The device's path under the host root, if the source is a device.
    fn device(&self) -> Option<String> {
        let by_tag = |(tag, directory): &(&str, &str)| {
            let name = self.source.strip_prefix(tag)?.trim_matches(['"', '\'']);
            Some(format!("dev/disk/{directory}/{}", name.replace('/', "\\x2f").replace(' ', "\\x20")))
        };
        TAGS.iter().find_map(by_tag).or_else(|| Some(format!("dev/{}", self.source.strip_prefix("/dev/")?)))
    }

    pub fn is_device(&self) -> bool {
        self.device().is_some()
    }

    pub fn is_device_absent(&self, host: &Host) -> bool {
        self.device().is_some_and(|path| host.try_exists(path) == Ok(false))
    }
}

/// The mount table has the path that the links lead to, as /var/home for /home.
fn resolve_links(host: &Host, path: &Path) -> PathBuf {
    let steps = |path: &Path| Vec::from_iter(path.components().rev().map(|step| PathBuf::from(step.as_os_str())));
    let (mut resolved, mut pending, mut links) = (PathBuf::new(), steps(path), 0);
    while let Some(step) = pending.pop() {
        match step.components().next() {
            Some(Component::RootDir) => resolved.clear(),
            Some(Component::ParentDir) => drop(resolved.pop()),
            Some(Component::Normal(name)) => match host.link(resolved.join(name)) {
                Ok(target) if links < MAX_LINKS => {
                    links += 1;
                    pending.extend(steps(&target));
                }
                _ => resolved.push(name),
            },
            _ => {}
        }
    }
    Path::new("/").join(resolved)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_last_entry_and_its_last_option_decide(
            name in "[a-z #]{1,8}",
            options in prop::collection::vec(prop::sample::select(&["ro", "rw", "errors=remount-ro", "auto", "noauto"][..]), 1..5),
            (gap, end) in ("[ \t]{1,3}", "\r?\n"),
        ) {
            let path = format!("/mnt/{name}");
            let line = |options: &str| ["UUID=1", &(path.replace(' ', "\\040") + "/"), "ext4", options].join(&gap) + &end;
            let fstab = parse(&format!("\u{feff}{}{end}{}#{}", line("ro,noauto"), line(&options.join(",")), line("ro")));
            let last = |name| options.iter().rposition(|option| *option == name);
            prop_assert_eq!(fstab.asks_to_write(Path::new(&path)), last("rw") >= last("ro"));
            prop_assert_eq!(fstab.0[Path::new(&path)].is_mounted_at_boot(), last("auto") >= last("noauto"));
        }
    }
}
