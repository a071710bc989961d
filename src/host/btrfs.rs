//! The devices of each mounted btrfs filesystem, from sysfs.

use super::device::Device;
use super::{Host, optional};
use crate::answer::{Fix, Gap};

const ROOT: &str = "sys/fs/btrfs";
const PLURAL: &str = "btrfs filesystems";

pub struct Filesystem {
    pub uuid: String,
    pub label: Option<String>,
    /// It is `None` if they cannot be read.
    pub members: Option<Vec<Member>>,
}

pub struct Member {
    /// The `devid` of `btrfs filesystem show`.
    pub id: String,
    pub is_missing: bool,
    /// True while `btrfs replace` copies onto it.
    pub is_replacement: bool,
    /// The counters of `btrfs device stats` that are not zero. Linux has them here from 5.14 on.
    pub errors: Vec<(String, u64)>,
}

pub fn list(host: &Host) -> Option<Vec<Filesystem>> {
    let entries = host.known_outside_snap(PLURAL, optional(host.list(ROOT)))?.unwrap_or_default();
    let directories =
        entries.into_iter().filter(|entry| entry.is_dir && entry.name != "features" && entry.name != "debug");
    let read = |directory: Device| {
        if host.try_exists(directory.path.join("devinfo")) == Ok(false) {
            let gap = Gap::absent("the devices", "not present", Fix::None("Linux lists them from 5.6 on"));
            host.note_of(PLURAL, &directory.name, gap);
            return None;
        }
        let ids = directory.names_in(host, "devinfo", "the devices");
        let members = ids.and_then(|ids| ids.into_iter().map(|id| member(host, &directory, id)).collect());
        Some(Filesystem { label: directory.text(host, "label"), uuid: directory.name, members })
    };
    Some(
        directories
            .map(|entry| Device::at(std::path::Path::new(ROOT).join(entry.name), PLURAL))
            .filter_map(read)
            .collect(),
    )
}

fn member(host: &Host, filesystem: &Device, id: String) -> Option<Member> {
    let file = |name| format!("devinfo/{id}/{name}");
    let counter = |line: &str| {
        let (name, count) = line.split_once(' ')?;
        Some((name.to_owned(), count.parse().ok().filter(|count| *count > 0)?))
    };
    Some(Member {
        is_missing: filesystem.required(host, &file("missing"), |text| text.parse::<u8>().ok())? != 0,
        is_replacement: filesystem.flag(host, &file("replace_target")) == Some(true),
        errors: filesystem.text(host, &file("error_stats")).unwrap_or_default().lines().filter_map(counter).collect(),
        id,
    })
}
