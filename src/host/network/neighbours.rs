//! The ARP and NDP tables.

use netlink_packet_core::Emitable;
use netlink_packet_route::neighbour::NeighbourHeader;
use schemars::JsonSchema;
use serde::Serialize;

use super::routes::attribute;
use super::{CappedList, Route, address, each_row, interface_name};
use crate::answer::Gap;
use crate::host::Host;
use crate::host::interface::{Interface, mac};
use crate::host::netlink::Dump;

/// The states, indexed by their bits in the kernel. A `noarp` entry, such as a multicast address, stands for no
/// machine.
const STATES: [&str; 8] = ["incomplete", "reachable", "stale", "delay", "probe", "failed", "noarp", "permanent"];

#[derive(Serialize, JsonSchema)]
pub struct Neighbour {
    pub address: String,
    pub mac: Option<String>,
    pub interface: Option<String>,
    /// The state that `ip neigh` shows. failed means no answer, and incomplete none yet.
    pub state: &'static str,
}

impl Neighbour {
    pub fn is_silent(&self) -> bool {
        matches!(self.state, "failed" | "incomplete")
    }

    pub fn is_gateway_of(&self, route: &Route) -> bool {
        route.gateway.as_ref() == Some(&self.address) && route.interface == self.interface
    }
}

/// Lists the gateways of default routes first, and then the neighbours that do not answer.
pub fn neighbours(host: &Host, interfaces: &[Interface], routes: &[Route]) -> Option<CappedList<Neighbour>> {
    let defaults: Vec<&Route> = routes.iter().filter(|route| route.is_default()).collect();
    let rank = |each: &Neighbour| (!defaults.iter().any(|route| each.is_gateway_of(route)), !each.is_silent());
    let mut found = CappedList::new();
    let mut add = |neighbour: Option<Neighbour>| {
        if let Some(neighbour) = neighbour {
            found.add(neighbour, rank);
        }
    };
    let read = if host.shares_namespace("net") {
        let request = &NeighbourHeader::default();
        Dump { name: "neighbours", protocol: None, message_type: libc::RTM_GETNEIGH, request }.run(host, |payload| {
            let header = NeighbourHeader::parse(payload).ok()?;
            add(parse_message(&header, payload, interfaces));
            Some(())
        })
    } else {
        host.note(Gap::denied(
            "IPv6 neighbours",
            "no file holds them",
            "run FleetMind in the host's network namespace",
        ));
        each_row(host, "arp", 5, |line| add(parse_line(line)))
    };
    host.known("neighbours", read).map(|()| found)
}

fn parse_message(header: &NeighbourHeader, payload: &[u8], interfaces: &[Interface]) -> Option<Neighbour> {
    let attributes = payload.get(header.buffer_len()..)?;
    Some(Neighbour {
        address: address(attribute(attributes, libc::NDA_DST)?)?.to_string(),
        mac: attribute(attributes, libc::NDA_LLADDR).map(mac),
        interface: interface_name(interfaces, header.ifindex),
        state: STATES.get(u16::from(header.state).trailing_zeros() as usize).filter(|state| **state != "noarp")?,
    })
}

/// Parses a line of /proc/net/arp, which tells only whether an entry is resolved.
fn parse_line(line: &str) -> Option<Neighbour> {
    let [address, _, flags, mac, _, interface] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let state = match i32::from_str_radix(flags.strip_prefix("0x")?, 16).ok()? {
        flags if flags & libc::ATF_PERM != 0 => "permanent",
        flags if flags & libc::ATF_COM != 0 => "resolved",
        _ => "incomplete",
    };
    let mac = (state != "incomplete").then(|| mac.to_owned());
    Some(Neighbour { address: address.to_owned(), mac, interface: Some(interface.to_owned()), state })
}
