//! Routes: of every table from rtnetlink where this process shares the host's network, else from /proc/net.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netlink_packet_core::{Emitable, NlasIterator};
use netlink_packet_route::route::{RouteFlags, RouteHeader};
use schemars::JsonSchema;
use serde::Serialize;

use super::{CappedList, address, each_row, interface_name, number};
use crate::answer::Gap;
use crate::host::interface::Interface;
use crate::host::netlink::Dump;
use crate::host::{Host, ReadError};

const DEFAULT: &str = "default";
/// This attribute holds the IPv6 gateway of an IPv4 route, after two bytes of address family.
const RTA_VIA: u16 = 18;

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Route {
    /// `default`, or a prefix.
    pub destination: String,
    /// ipv4 or ipv6.
    pub family: &'static str,
    /// A route with several next hops has an entry for each.
    pub gateway: Option<String>,
    pub interface: Option<String>,
    /// The address that the host sends from.
    pub source: Option<String>,
    pub metric: Option<u32>,
    /// Absent for the main table.
    pub table: Option<u32>,
    /// Set if the route delivers nothing: blackhole, unreachable, prohibit or throw.
    #[serde(rename = "type")]
    pub kind: Option<&'static str>,
    /// True if its interface has no carrier.
    pub link_down: Option<bool>,
}

impl Route {
    pub fn is_default(&self) -> bool {
        self.destination == DEFAULT && self.kind.is_none()
    }

    fn to(destination: IpAddr, length: u32) -> Self {
        Self {
            destination: if length == 0 { DEFAULT.to_owned() } else { format!("{destination}/{length}") },
            family: if destination.is_ipv4() { "ipv4" } else { "ipv6" },
            ..Self::default()
        }
    }

    fn rank(&self) -> impl Ord + use<> {
        let is_link_local = self.destination.starts_with("fe80:");
        (!self.is_default(), self.kind.is_none() && self.link_down.is_none(), is_link_local, self.table.is_some())
    }
}

/// Lists default routes first, and then those that deliver nothing. Routes to the host's own addresses and multicast
/// routes are left out.
pub fn routes(host: &Host, interfaces: &[Interface]) -> Option<CappedList<Route>> {
    let mut routes = CappedList::new();
    let mut add = |route| routes.add(route, Route::rank);
    let read = if host.shares_namespace("net") {
        let dump =
            Dump { name: "routes", protocol: None, message_type: libc::RTM_GETROUTE, request: &RouteHeader::default() };
        dump.run(host, |payload| {
            for route in parse_message(payload, interfaces)? {
                add(route);
            }
            Some(())
        })
    } else {
        from_files(host, add)
    };
    host.known("routes", read).map(|()| routes)
}

fn parse_message(payload: &[u8], interfaces: &[Interface]) -> Option<Vec<Route>> {
    let header = RouteHeader::parse(payload).ok()?;
    let anywhere = match i32::from(u8::from(header.address_family)) {
        libc::AF_INET => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return Some(Vec::new()),
    };
    let kind = match u8::from(header.kind) {
        // A cloned route only caches what the kernel has learnt of one destination, such as its MTU.
        _ if header.flags.contains(RouteFlags::Cloned) => return Some(Vec::new()),
        libc::RTN_UNICAST => None,
        libc::RTN_BLACKHOLE => Some("blackhole"),
        libc::RTN_UNREACHABLE => Some("unreachable"),
        libc::RTN_PROHIBIT => Some("prohibit"),
        libc::RTN_THROW => Some("throw"),
        _ => return Some(Vec::new()),
    };
    let attributes = payload.get(header.buffer_len()..)?;
    let find = |kind| attribute(attributes, kind);
    let destination = find(libc::RTA_DST).and_then(address).unwrap_or(anywhere);
    let route = Route {
        source: find(libc::RTA_PREFSRC).and_then(address).map(|source| source.to_string()),
        metric: find(libc::RTA_PRIORITY).and_then(number),
        table: find(libc::RTA_TABLE).and_then(number).filter(|table| *table != u32::from(libc::RT_TABLE_MAIN)),
        kind,
        ..Route::to(destination, header.destination_prefix_length.into())
    };
    let hop = |attributes: &[u8], index: Option<u32>, flags: u32| {
        let gateway = attribute(attributes, libc::RTA_GATEWAY).or_else(|| attribute(attributes, RTA_VIA)?.get(2..));
        Route {
            gateway: gateway.and_then(address).map(|gateway| gateway.to_string()),
            interface: index.and_then(|index| interface_name(interfaces, index)),
            link_down: (flags & RouteFlags::Linkdown.bits() != 0).then_some(true),
            ..route.clone()
        }
    };
    let Some(mut rest) = find(libc::RTA_MULTIPATH) else {
        return Some(vec![hop(attributes, find(libc::RTA_OIF).and_then(number), header.flags.bits())]);
    };
    // Each is an rtnexthop: a length, flags, a weight, an interface, and then attributes.
    let mut hops = Vec::new();
    while let Some(length) = rest.first_chunk().map(|length| usize::from(u16::from_ne_bytes(*length))) {
        hops.push(hop(rest.get(8..length)?, number(&rest[4..]), rest[2].into()));
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(hops)
}

pub(super) fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(attributes).flatten().find(|attribute| attribute.kind() == kind)?;
    let length = usize::from(found.length());
    found.into_inner().get(4..length)
}

fn from_files(host: &Host, mut add: impl FnMut(Route)) -> Result<(), ReadError> {
    each_row(host, "route", 8, |line| {
        if let Some(route) = parse_ipv4(line) {
            add(route);
        }
    })?;
    host.note(Gap::denied(
        "IPv4 routes outside the main table",
        "no file holds them",
        "run FleetMind in the host's network namespace",
    ));
    let read = each_row(host, "ipv6_route", 9, |line| {
        if let Some(route) = parse_ipv6(line) {
            add(route);
        }
    });
    match read {
        // A kernel that was booted without IPv6 has no such file.
        Err(error) if error.is_missing() => Ok(()),
        read => read,
    }
}

fn hex(word: &str) -> Option<u32> {
    u32::from_str_radix(word, 16).ok()
}

fn from_file(route: Route, gateway: IpAddr, interface: &str, metric: u32, flags: u32) -> Route {
    Route {
        gateway: (!gateway.is_unspecified()).then(|| gateway.to_string()),
        interface: (interface != "*").then(|| interface.to_owned()),
        metric: (metric > 0).then_some(metric),
        kind: match flags & u32::from(libc::RTF_REJECT) {
            0 => (interface == "*").then_some("blackhole"),
            _ => Some("unreachable"),
        },
        ..route
    }
}

fn parse_ipv4(line: &str) -> Option<Route> {
    let [interface, destination, gateway, flags, _, _, metric, mask, ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let ip = |word| Some(IpAddr::from(hex(word)?.to_ne_bytes()));
    let route = Route::to(ip(destination)?, hex(mask)?.count_ones());
    Some(from_file(route, ip(gateway)?, interface, metric.parse().ok()?, hex(flags)?))
}

fn parse_ipv6(line: &str) -> Option<Route> {
    let [destination, length, _, _, gateway, metric, _, _, flags, interface] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    const RTF_ANYCAST: u32 = 0x0010_0000;
    let ip = |word| Some(IpAddr::from(u128::from_str_radix(word, 16).ok()?.to_be_bytes()));
    let (destination, metric, flags) = (ip(destination)?, hex(metric)?, hex(flags)?);
    // Each table ends in a placeholder with the highest metric.
    if flags & (libc::RTF_LOCAL | RTF_ANYCAST) != 0 || destination.is_multicast() || metric == u32::MAX {
        return None;
    }
    Some(from_file(Route::to(destination, hex(length)?), ip(gateway)?, interface, metric, flags))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn next_hops_of_any_length_end_without_a_panic(hops in prop::collection::vec(0..14u8, 0..40)) {
            let header = [2, 0, 0, 0, 254, 0, 0, libc::RTN_UNICAST, 0, 0, 0, 0];
            let attribute = [hops.len() as u16 + 4, libc::RTA_MULTIPATH].map(u16::to_ne_bytes).concat();
            let routes = parse_message(&[&header[..], &attribute, &hops].concat(), &[]).unwrap_or_default();
            prop_assert!(routes.len() <= 1.max(hops.len() / 8) && routes.iter().all(Route::is_default));
        }
    }
}
