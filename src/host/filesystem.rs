//! What is known of a mounted filesystem beyond the mount table.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::mount_table::{MountEntry, unescape};
use super::{Host, optional};

/// Whether fstab mounts it read-write. This is false too if fstab does not list the mount point.
pub fn fstab_asks_to_write(host: &Host, entry: &MountEntry) -> Option<bool> {
    let options = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [source, path, _, options, ..] = fields[..] else { return None };
        let is_this_mount = Path::new(std::ffi::OsStr::from_bytes(&unescape(path.as_bytes()))) == entry.path;
        (is_this_mount && !source.starts_with('#')).then(|| options.to_owned())
    };
    let last =
        host.known("fstab", optional(host.text("etc/fstab")))?.and_then(|text| text.lines().rev().find_map(options));
    Some(last.is_some_and(|options| options.split(',').rfind(|option| matches!(*option, "ro" | "rw")) != Some("ro")))
}

/// ext4 counts errors in its superblock until the next fsck. From Linux 6.6 to 6.14 only this count shows that an error
/// has stopped a filesystem, since the mount table still says `rw`.
pub fn recorded_errors(host: &Host, entry: &MountEntry) -> Option<u64> {
    let read = || {
        let device = host.link(format!("sys/dev/block/{}", entry.device))?;
        let file = Path::new("sys/fs/ext4").join(device.file_name().unwrap_or_default()).join("errors_count");
        host.parsed(file, |text| text.parse().ok())
    };
    let count = entry.fstype.starts_with("ext").then(read)?;
    host.known_of("the recorded errors", "filesystems", entry.path.display(), optional(count))?
}
