//! Which packages hold a kernel. Vendors name them as they like, so a package's files decide where its name does not.

use std::ops::ControlFlow;

use super::{InstallTime, Package};
use crate::host::Host;

/// A package that is smaller than this holds no kernel, so its list of files is not read.
const SMALLEST_BYTES: u64 = 1 << 20;
/// The starts of the names that a bootable kernel has, on x86, ARM, POWER and s390.
const IMAGE_NAMES: [&str; 7] = ["vmlinuz", "vmlinux", "Image", "image-", "zImage", "uImage", "kernel"];

impl Package {
    /// Whether it may hold a kernel, by what is known without reading anything.
    pub(super) fn may_hold_kernel(&self) -> bool {
        self.has_kernel_image
            || has_kernel_name(&self.name)
            || (self.manager == "dpkg" && self.size_bytes.is_none_or(|bytes| bytes >= SMALLEST_BYTES))
    }

    pub(super) fn holds_kernel(&self, host: &Host) -> bool {
        if self.has_kernel_image || has_kernel_name(&self.name) {
            return true;
        }
        // The file that dates a package of dpkg is the list of its files.
        let InstallTime::ModifiedTimeOf(list) = &self.installed else { return false };
        let find = |path: &str| match path.rsplit_once('/') {
            Some((directory, name)) if is_image_directory(directory) && is_image_name(name) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        host.known_of("whether there is a kernel", "packages", &self.name, host.lines(list, find)).flatten().is_some()
    }
}

/// Debian's `linux-image-*`, or a name such as `pve-kernel-5.15.30-2-pve`, in which a release follows `kernel`.
fn has_kernel_name(name: &str) -> bool {
    let is_release = |text: &str| text.split_once('.').is_some_and(|(major, _)| major.parse::<u8>().is_ok());
    let is_kernel =
        name.starts_with("linux-image-") || name.split_once("kernel-").is_some_and(|(_, rest)| is_release(rest));
    is_kernel && !name.split('-').any(|word| matches!(word, "dbg" | "dbgsym" | "headers"))
}

/// `/boot`, `/boot/firmware`, or the directory of one release's modules.
pub(super) fn is_image_directory(directory: &str) -> bool {
    let directory = directory.trim_end_matches('/');
    let release = directory.strip_prefix("/usr").unwrap_or(directory).strip_prefix("/lib/modules/");
    matches!(directory, "/boot" | "/boot/firmware") || release.is_some_and(|release| !release.contains('/'))
}

pub(super) fn is_image_name(name: &str) -> bool {
    // A Raspberry Pi boots `kernel8.img`, but `kernel` alone is the directory that holds the modules.
    IMAGE_NAMES.iter().any(|start| name.starts_with(start) && (*start != "kernel" || name.ends_with(".img")))
}
