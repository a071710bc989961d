//! Bonded network interfaces and their members, from sysfs.

use super::device::Device;
use super::{Host, optional};

const CLASS: &str = "sys/class/net";

pub struct Bond {
    pub name: String,
    /// False if the bond has no carrier, as when fewer than its `min_links` are up.
    pub has_carrier: bool,
    /// It is `None` if they cannot be read.
    pub members: Option<Vec<Member>>,
}

pub struct Member {
    pub name: String,
    /// A backup that stands ready is up too.
    pub is_up: bool,
}

/// Bonds that are switched off are left out. The driver makes such a `bond0` when it is loaded.
pub fn list(host: &Host) -> Option<Vec<Bond>> {
    let names = host.known("bonds", optional(host.text(format!("{CLASS}/bonding_masters"))))?.unwrap_or_default();
    Some(names.split_whitespace().filter_map(|name| read_bond(host, interface(name))).collect())
}

fn interface(name: &str) -> Device {
    Device::at(format!("{CLASS}/{name}").into(), "network interfaces")
}

fn read_bond(host: &Host, bond: Device) -> Option<Bond> {
    let flags = bond.text(host, "flags").and_then(|flags| i32::from_str_radix(flags.trim_start_matches("0x"), 16).ok());
    if flags.is_some_and(|flags| flags & libc::IFF_UP == 0) {
        return None;
    }
    Some(Bond { has_carrier: !is_down(host, &bond), members: members(host, &bond), name: bond.name })
}

pub(super) fn members(host: &Host, bond: &Device) -> Option<Vec<Member>> {
    let member = |name: &str| {
        let member = interface(name);
        // A bond with no link monitoring calls every member up, so the member's own state counts too.
        let is_up = member.required(host, "bonding_slave/mii_status", |status| Some(status == "up"))?;
        Some(Member { is_up: is_up && !is_down(host, &member), name: member.name })
    };
    let names = bond.required(host, "bonding/slaves", |names| Some(names.to_owned()));
    names?.split_whitespace().map(member).collect()
}

fn is_down(host: &Host, interface: &Device) -> bool {
    matches!(interface.text(host, "operstate").as_deref(), Some("down" | "lowerlayerdown" | "notpresent"))
}
