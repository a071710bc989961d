//! Whether an update waits for a reboot.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Package;
use crate::host::process::Stat;
use crate::host::{Host, system};

/// The files that ask for a reboot: the first on Debian and Ubuntu, the second on SUSE.
const FLAGS: [&str; 2] = ["run/reboot-required", "run/reboot-needed"];
/// The packages whose update takes full effect only after a reboot, beside those that hold a kernel.
const CORE: [&str; 17] = [
    "amd-ucode-firmware",
    "amd64-microcode",
    "dbus",
    "dbus-broker",
    "glibc",
    "intel-microcode",
    "kernel",
    "kernel-core",
    "kernel-default",
    "kernel-rt",
    "kernel-uek",
    "libc6",
    "linux-firmware",
    "microcode_ctl",
    "systemd",
    "ucode-amd",
    "ucode-intel",
];

pub struct Reboot {
    /// This is `None` if nothing asks for a reboot, but it is not known what was installed since the host started.
    pub is_required: Option<bool>,
    /// The packages that ask for it.
    pub packages: BTreeSet<String>,
}

impl Reboot {
    pub fn find(host: &Host, installed: &[Package]) -> Self {
        let named = host.text("run/reboot-required.pkgs").unwrap_or_default();
        let started = started_at(host).filter(|_| !installed.is_empty());
        let is_newer = |package: &Package| started.is_some() && package.installed_at(host) > started;
        let waits = |package: &&Package| match CORE.contains(&package.name.as_str()) {
            true => is_newer(package),
            // A package that is half installed may have no list of files yet, which is no gap here.
            false => {
                package.may_hold_kernel() && host.ignoring_absences(|| is_newer(package) && package.holds_kernel(host))
            }
        };
        let newer = installed.iter().filter(waits).map(|package| package.name.as_str());
        let packages: BTreeSet<String> = named.lines().chain(newer).map(str::to_owned).collect();
        let is_asked_for = !packages.is_empty() || FLAGS.iter().any(|flag| host.exists(flag));
        Self { is_required: (is_asked_for || started.is_some()).then_some(is_asked_for), packages }
    }
}

/// When init started, which in a container is later than the kernel did.
fn started_at(host: &Host) -> Option<Timestamp> {
    let boot = host.known("whether updates wait for a reboot", system::boot_time(host))?;
    Stat::read(host, 1).map_or(Some(boot), |init| init.started_at(boot))
}
