//! The rules of policy routing, which choose the table that a packet is routed by.

use netlink_packet_route::rule::RuleHeader;
use schemars::JsonSchema;
use serde::Serialize;

use super::routes::attribute;
use super::{CappedList, address, number};
use crate::host::Host;
use crate::host::netlink::Dump;

/// The size of a `fib_rule_hdr`. The other numbers here are from linux/fib_rules.h too.
const HEADER_BYTES: usize = 12;
const INVERT: u32 = 2;

#[derive(Serialize, JsonSchema)]
pub struct PolicyRule {
    /// The lowest is tried first.
    priority: u32,
    family: &'static str,
    /// As `ip rule` has it, such as `from 10.0.0.0/8 fwmark 0x5`.
    selector: String,
    /// Such as `lookup 7` or `prohibit`.
    action: String,
}

impl PolicyRule {
    fn is_stock(&self) -> bool {
        let place = (self.priority, self.action.as_str());
        self.selector == "from all"
            && matches!(place, (0, "lookup local") | (32766, "lookup main") | (32767, "lookup default"))
    }
}

/// The rules that every host has are left out. Under a host root with a network of its own, the gap of the routes says
/// that the other tables are hidden.
pub fn policy_rules(host: &Host) -> Option<CappedList<PolicyRule>> {
    let mut rules = Some(CappedList::new()).filter(|_| host.shares_namespace("net"))?;
    let dump = Dump { name: "rules", protocol: None, message_type: libc::RTM_GETRULE, request: &RuleHeader::default() };
    let read = dump.run(host, |payload| {
        let family = match i32::from(*payload.first()?) {
            libc::AF_INET => "ipv4",
            libc::AF_INET6 => "ipv6",
            _ => return Some(()),
        };
        let rule = parse(payload, family)?;
        if !rule.is_stock() {
            rules.add(rule, |rule| rule.priority);
        }
        Some(())
    });
    match read {
        // The kernel was built without policy routing.
        Err(error) if error.cause == rustix::io::Errno::OPNOTSUPP.into() => Some(rules),
        read => host.known("policy_rules", read).map(|()| rules),
    }
}

fn parse(payload: &[u8], family: &'static str) -> Option<PolicyRule> {
    let (&[_, destination_bits, source_bits, tos, table, _, _, action, ref flags @ ..], attributes) =
        payload.split_first_chunk::<HEADER_BYTES>()?;
    let find = |kind| attribute(attributes, kind);
    let integer = |kind| find(kind).and_then(number);
    let network = |kind, bits| Some(format!("{}/{bits}", address(find(kind)?)?));
    let name = |kind| Some(String::from_utf8_lossy(find(kind)?).trim_end_matches('\0').to_owned());
    let ports = |kind| {
        let [first, last] = *find(kind)?.as_chunks().0 else { return None };
        Some(format!("{}-{}", u16::from_ne_bytes(first), u16::from_ne_bytes(last)))
    };
    let mask = integer(16).filter(|mask| *mask != u32::MAX).map(|mask| format!("/{mask:#x}"));
    let mark = (integer(10).is_some() || integer(16).is_some())
        .then(|| format!("{:#x}{}", integer(10).unwrap_or(0), mask.unwrap_or_default()));
    let parts = [
        ("from", network(2, source_bits).or(Some("all".to_owned()))),
        ("to", network(1, destination_bits)),
        ("tos", (tos != 0).then(|| format!("{tos:#x}"))),
        ("fwmark", mark),
        ("iif", name(3)),
        ("oif", name(17)),
        ("uidrange", find(20).and_then(|range| Some(format!("{}-{}", number(range)?, number(range.get(4..)?)?)))),
        ("ipproto", find(22).and_then(<[u8]>::first).map(u8::to_string)),
        ("sport", ports(23)),
        ("dport", ports(24)),
    ];
    let words = parts.into_iter().filter_map(|(word, value)| Some(format!("{word} {}", value?)));
    let not = (number(flags)? & INVERT != 0).then(|| "not".to_owned());
    let suppressed =
        integer(14).filter(|length| *length != u32::MAX).map(|length| format!(" suppress_prefixlength {length}"));
    let action = match (action, integer(15).unwrap_or(table.into())) {
        (1, _) if find(19).is_some_and(|is_on| is_on != [0]) => "lookup the table of its VRF".to_owned(),
        (1, 255) => "lookup local".to_owned(),
        (1, 254) => "lookup main".to_owned(),
        (1, 253) => "lookup default".to_owned(),
        (1, table) => format!("lookup {table}"),
        (2, _) => format!("goto {}", integer(4)?),
        (6, _) => "blackhole".to_owned(),
        (7, _) => "unreachable".to_owned(),
        (8, _) => "prohibit".to_owned(),
        _ => "nop".to_owned(),
    };
    let selector = Vec::from_iter(not.into_iter().chain(words)).join(" ");
    Some(PolicyRule {
        priority: integer(6).unwrap_or(0),
        family,
        selector,
        action: action + &suppressed.unwrap_or_default(),
    })
}
