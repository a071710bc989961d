//! Network interfaces: from rtnetlink where this process shares the host's network, else from sysfs.

use std::collections::HashMap;
use std::net::Ipv6Addr;

use netlink_packet_core::{Emitable, NlasIterator, Parseable};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::LinkHeader;

use super::device::Device;
use super::netlink::Dump;
use super::network::{self, Queues};
use super::{Host, ReadError, bonding, optional};
use crate::answer::Gap;

const CLASS: &str = "sys/class/net";
const PLURAL: &str = "network interfaces";
/// The operational states, indexed by the kernel's numbers from RFC 2863.
pub const STATES: [&str; 7] = ["unknown", "notpresent", "down", "lowerlayerdown", "testing", "dormant", "up"];
/// The counters, in the order of the kernel's `rtnl_link_stats64`.
pub const COUNTERS: [&str; 8] =
    ["rx_packets", "tx_packets", "rx_bytes", "tx_bytes", "rx_errors", "tx_errors", "rx_dropped", "tx_dropped"];

#[derive(Default)]
pub struct Interface {
    pub name: String,
    pub index: Option<u32>,
    pub state: Option<String>,
    pub admin_up: Option<bool>,
    pub mac: Option<String>,
    pub mtu: Option<u32>,
    /// `physical`, `loopback`, or the type of a virtual interface: veth, bridge, bond, vlan.
    pub kind: Option<String>,
    pub master: Option<String>,
    pub addresses: Option<Vec<String>>,
    pub counters: [Option<u64>; COUNTERS.len()],
    /// Only [`add_queues`] fills it.
    pub queues: Option<Queues>,
    device: Option<Device>,
}

impl Interface {
    /// A driver that does not know writes -1, which older kernels print as an unsigned number.
    pub fn speed_mbps(&self, host: &Host) -> Option<u32> {
        let speed = self.own_device(host)?.number(host, "speed")?;
        Some(speed).filter(|speed| ![0, u16::MAX.into(), u32::MAX].contains(speed))
    }

    pub fn driver(&self, host: &Host) -> Option<String> {
        let own_kind = || self.kind.clone().filter(|kind| !matches!(kind.as_str(), "physical" | "loopback"));
        self.own_device(host).and_then(|device| device.link_name(host, "device/driver")).or_else(own_kind)
    }

    /// The names of a bond's members that are up, or else of those that are down.
    pub fn bond_members(&self, host: &Host, are_up: bool) -> Option<Vec<String>> {
        let bond = self.own_device(host).filter(|_| self.kind.as_deref() == Some("bond"))?;
        Some(
            bonding::members(host, bond)?
                .into_iter()
                .filter(|member| member.is_up == are_up)
                .map(|member| member.name)
                .collect(),
        )
    }

    /// sysfs shows the namespace that mounted it, which need not be the one that this interface is in.
    fn own_device(&self, host: &Host) -> Option<&Device> {
        self.device.as_ref().filter(|device| device.text(host, "address") == self.mac)
    }
}

pub fn list(host: &Host) -> Vec<Interface> {
    if host.shares_namespace("net")
        && let Some(interfaces) = host.known("IPv4 addresses", from_netlink(host))
    {
        return interfaces;
    }
    from_files(host)
}

pub fn add_queues(host: &Host, interfaces: &mut [Interface]) {
    let mut queues = network::queues(host);
    interfaces
        .iter_mut()
        .for_each(|interface| interface.queues = interface.index.and_then(|index| queues.remove(&index)));
}

fn from_netlink(host: &Host) -> Result<Vec<Interface>, ReadError> {
    let mut links = Vec::new();
    let dump = Dump { name: "links", protocol: None, message_type: libc::RTM_GETLINK, request: &LinkHeader::default() };
    dump.run(host, |payload| parse_link(payload).map(|link| links.push(link)))?;
    let names: HashMap<_, _> = links.iter().map(|(link, _)| (link.index, link.name.clone())).collect();
    let mut addresses = addresses(host)?;
    let complete = |(mut link, master): (Interface, Option<u32>)| {
        link.master = master.and_then(|index| names.get(&Some(index)).cloned());
        link.addresses = Some(link.index.and_then(|index| addresses.remove(&index)).unwrap_or_default());
        link.device = Some(Device::at(format!("{CLASS}/{}", link.name).into(), PLURAL));
        link
    };
    Ok(links.into_iter().map(complete).collect())
}

/// Takes only the attributes it needs: the crate's own parser fails a whole link over any that a new kernel extends.
fn parse_link(payload: &[u8]) -> Option<(Interface, Option<u32>)> {
    const IFLA_INFO_KIND: u16 = 1;
    let header = LinkHeader::parse(payload).ok()?;
    let admin_up = Some(header.flags.bits() & libc::IFF_UP as u32 != 0);
    let mut link = Interface { index: Some(header.index), admin_up, ..Interface::default() };
    let mut master = None;
    let text = |value: &[u8]| String::from_utf8_lossy(value).trim_end_matches('\0').to_owned();
    for attribute in NlasIterator::new(payload.get(header.buffer_len()..)?).flatten() {
        let value = attribute.value();
        let number = || value.first_chunk().map(|bytes| u32::from_ne_bytes(*bytes));
        match attribute.kind() {
            libc::IFLA_IFNAME => link.name = text(value),
            libc::IFLA_MTU => link.mtu = number(),
            libc::IFLA_MASTER => master = number(),
            libc::IFLA_OPERSTATE => link.state = STATES.get(usize::from(*value.first()?)).map(|state| (*state).into()),
            libc::IFLA_ADDRESS => link.mac = Some(mac(value)),
            libc::IFLA_STATS64 => {
                let counters = value.as_chunks().0;
                link.counters = std::array::from_fn(|at| counters.get(at).copied().map(u64::from_ne_bytes));
            }
            libc::IFLA_LINKINFO => {
                let kind = NlasIterator::new(value).flatten().find(|info| info.kind() == IFLA_INFO_KIND);
                link.kind = kind.map(|kind| text(kind.value()));
            }
            _ => {}
        }
    }
    let is_loopback = header.flags.bits() & libc::IFF_LOOPBACK as u32 != 0;
    link.kind.get_or_insert_with(|| if is_loopback { "loopback" } else { "physical" }.to_owned());
    Some((link, master))
}

pub(super) fn mac(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}

fn addresses(host: &Host) -> Result<HashMap<u32, Vec<String>>, ReadError> {
    let mut by_index: HashMap<u32, Vec<String>> = HashMap::new();
    let request = &AddressMessage::default();
    Dump { name: "addresses", protocol: None, message_type: libc::RTM_GETADDR, request }.run(host, |payload| {
        let message = AddressMessage::parse(payload).ok()?;
        // On a point-to-point link, `Address` is the far end's.
        let own = message.attributes.iter().fold(None, |found, attribute| match attribute {
            AddressAttribute::Local(address) => Some(address),
            AddressAttribute::Address(address) => found.or(Some(address)),
            _ => found,
        });
        by_index.entry(message.header.index).or_default().push(format!("{}/{}", own?, message.header.prefix_len));
        Some(())
    })?;
    Ok(by_index)
}

fn from_files(host: &Host) -> Vec<Interface> {
    let mut devices = Device::all(host, CLASS, PLURAL);
    // The bonding driver keeps a plain file, `bonding_masters`, among the interfaces.
    devices.retain(|device| host.try_exists(device.path.join("")) != Ok(false));
    if !devices.is_empty() && !host.shares_namespace("net") {
        host.note(Gap::denied("IPv4 addresses", "no file holds them", "run FleetMind in the host's network namespace"));
    }
    // A kernel booted without IPv6 has no such file.
    let inet6 = optional(host.text(format!("{}/if_inet6", host.host_view("net"))));
    let inet6 = host.known("IPv6 addresses", inet6).flatten().unwrap_or_default();
    let mut addresses: HashMap<&str, Vec<String>> = HashMap::new();
    for (name, address) in inet6.lines().filter_map(parse_inet6) {
        addresses.entry(name).or_default().push(address);
    }
    let read = |device: Device| Interface {
        index: device.number(host, "ifindex"),
        state: device.required(host, "operstate", |state| Some(state.to_owned())),
        admin_up: device
            .text(host, "flags")
            .and_then(|flags| Some(i32::from_str_radix(flags.trim_start_matches("0x"), 16).ok()? & libc::IFF_UP != 0)),
        mac: device.text(host, "address"),
        mtu: device.required(host, "mtu", |mtu| mtu.parse().ok()),
        kind: kind_in_sysfs(host, &device),
        master: device.link_name(host, "master"),
        addresses: addresses.remove(device.name.as_str()),
        counters: COUNTERS.map(|counter| device.number(host, &format!("statistics/{counter}"))),
        name: device.name.clone(),
        queues: None,
        device: Some(device),
    };
    devices.into_iter().map(read).collect()
}

/// Returns `None` for a virtual driver that does not name itself in sysfs, such as veth.
fn kind_in_sysfs(host: &Host, device: &Device) -> Option<String> {
    if host.exists(device.path.join("device")) {
        return Some("physical".to_owned());
    }
    if device.number(host, "type") == Some(libc::ARPHRD_LOOPBACK) {
        return Some("loopback".to_owned());
    }
    device.text(host, "uevent")?.lines().find_map(|line| line.strip_prefix("DEVTYPE=")).map(str::to_owned)
}

fn parse_inet6(line: &str) -> Option<(&str, String)> {
    let [address, _, prefix, _, _, name] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let address = Ipv6Addr::from(u128::from_str_radix(address, 16).ok()?);
    Some((name, format!("{address}/{}", u8::from_str_radix(prefix, 16).ok()?)))
}
