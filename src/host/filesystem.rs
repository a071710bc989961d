//! What is known of a mounted filesystem beyond the mount table.

use std::path::Path;

use rustix::io::Errno;

use super::mount_table::MountEntry;
use super::{Cause, Host, optional};

/// XFS shuts down after an error, and then still gives its size and calls itself `rw`. Only a look at a file fails.
pub fn is_shut_down(host: &Host, entry: &MountEntry) -> bool {
    let root = || host.path_on_host(entry.path.strip_prefix("/").unwrap_or(&entry.path));
    match entry.fstype.as_str() {
        "xfs" => host.modified(root()).is_err_and(|error| error.cause == Cause::Failed(Errno::IO)),
        "ext4" => entry.has_shutdown_option(),
        _ => false,
    }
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
