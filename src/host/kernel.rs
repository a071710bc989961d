//! The running kernel's build, command line and taints.

use schemars::JsonSchema;
use serde::Serialize;

use super::Host;
use crate::text::redact;

/// Each taint's letter and meaning, indexed by its bit in kernel.tainted.
const TAINTS: [(&str, &str); 20] = [
    ("P", "a proprietary module was loaded"),
    ("F", "a module was loaded by force"),
    ("S", "the system is out of specification"),
    ("R", "a module was unloaded by force"),
    ("M", "a processor reported a machine check"),
    ("B", "a bad page was referenced"),
    ("U", "a program asked for the taint"),
    ("D", "the kernel had an oops or a BUG"),
    ("A", "an ACPI table was overridden"),
    ("W", "the kernel issued a warning"),
    ("C", "a staging driver was loaded"),
    ("I", "a firmware bug is being worked around"),
    ("O", "an out-of-tree module was loaded"),
    ("E", "an unsigned module was loaded"),
    ("L", "a soft lockup occurred"),
    ("K", "the kernel was live-patched"),
    ("X", "a taint that the distribution defines"),
    ("T", "built with randomised structure layouts"),
    ("N", "an in-kernel test was run"),
    ("J", "a firmware debugging operation was used"),
];

#[derive(Serialize, JsonSchema)]
pub struct Kernel {
    pub release: Option<String>,
    /// The build, as `uname -v` prints it.
    pub version: Option<String>,
    pub cmdline: Option<String>,
    /// The letters that an oops would show. Empty when the kernel is not tainted.
    pub taints: Option<Vec<String>>,
    /// What each of the taints means.
    pub taint_reasons: Option<Vec<String>>,
}

pub fn read(host: &Host) -> Kernel {
    let bits = host.known("taints", host.parsed("proc/sys/kernel/tainted", |text| text.parse::<u64>().ok()));
    let describe = |bit: usize| match TAINTS.get(bit) {
        Some((letter, reason)) => ((*letter).to_owned(), (*reason).to_owned()),
        None => (format!("bit {bit}"), "a taint that is newer than this program".to_owned()),
    };
    let (taints, reasons) = bits.map(|bits| (0..64).filter(|bit| bits >> bit & 1 == 1).map(describe).unzip()).unzip();
    Kernel {
        release: host.known("release", host.text("proc/sys/kernel/osrelease")),
        version: host.known("version", host.text("proc/sys/kernel/version")),
        cmdline: host.known("cmdline", host.text("proc/cmdline")).map(|text| redact::text(&text).into_owned()),
        taints,
        taint_reasons: reasons.filter(|reasons: &Vec<String>| !reasons.is_empty()),
    }
}
