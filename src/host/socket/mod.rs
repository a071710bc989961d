//! TCP, UDP and Unix sockets, and the processes that hold them.

mod diag;
mod namespaces;
mod owners;
mod tables;
mod tcp_info;
mod units;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::rc::Rc;

pub use namespaces::Namespace;
pub use owners::Owner;
use owners::Owners;
pub(super) use owners::each_inode;
pub use tcp_info::TcpInfo;

use super::process::Cgroup;
use super::sysctl::Parameter;
use super::{Host, ReadError};
use crate::answer::Gap;
use crate::text::redact;

/// The kernel's TCP states by number, which UDP and Unix sockets borrow. Its `close` is ss's `UNCONN`.
pub const STATES: [&str; 11] = [
    "established",
    "syn_sent",
    "syn_recv",
    "fin_wait1",
    "fin_wait2",
    "time_wait",
    "unconnected",
    "close_wait",
    "last_ack",
    "listen",
    "closing",
];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Table {
    /// The name of the table's file in /proc/net.
    file: &'static str,
    protocol: &'static str,
    family: &'static str,
}

const TABLES: [Table; 5] = [
    Table { file: "tcp", protocol: "tcp", family: "ipv4" },
    Table { file: "tcp6", protocol: "tcp", family: "ipv6" },
    Table { file: "udp", protocol: "udp", family: "ipv4" },
    Table { file: "udp6", protocol: "udp", family: "ipv6" },
    Table { file: "unix", protocol: "unix", family: "unix" },
];

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Inet(SocketAddr),
    /// A path, or `@` and an abstract name.
    Unix(Box<str>),
}

impl Endpoint {
    /// Returns `None` for an address of all zeros, which is what a socket with no peer has.
    fn peer(address: SocketAddr) -> Option<Self> {
        (address.port() != 0 || !address.ip().is_unspecified()).then_some(Self::Inet(address))
    }

    /// An IPv4 peer of an IPv6 socket is given as IPv4, so that one condition finds all of its connections.
    pub fn address(&self) -> String {
        match self {
            Self::Inet(address) => address.ip().to_canonical().to_string(),
            Self::Unix(path) => redact::text(path).into_owned(),
        }
    }

    pub fn port(&self) -> Option<u16> {
        if let Self::Inet(address) = self { Some(address.port()) } else { None }
    }
}

#[derive(Debug)]
pub struct Socket {
    table: &'static Table,
    pub state: Option<&'static str>,
    pub local: Option<Endpoint>,
    pub remote: Option<Endpoint>,
    pub recv_queue: Option<u32>,
    pub send_queue: Option<u32>,
    pub uid: Option<u32>,
    /// A connection that no process has accepted yet, or that was closed, has none.
    pub inode: Option<u64>,
    /// The interface that the socket is bound to.
    pub interface: Option<String>,
    /// The socket was read from /proc/net, which does not give the interface.
    pub is_from_proc_net: bool,
    /// Only TCP and UDP sockets have this, from Linux 5.9 on.
    cgroup_id: Option<u64>,
    /// The other end of a Unix socket.
    pub(super) peer_inode: Option<u64>,
    pub tcp: Option<Box<TcpInfo>>,
    /// It is `None` for the host's own.
    pub namespace: Option<Rc<Namespace>>,
}

pub const SCOPES: [&str; 5] = ["any", "public", "private", "link", "loopback"];

impl Socket {
    fn new(table: &'static Table, state: Option<&'static str>, inode: Option<u64>) -> Self {
        let (local, remote, recv_queue, send_queue, uid, interface) = Default::default();
        let (is_from_proc_net, cgroup_id, peer_inode, tcp, namespace) = Default::default();
        Self {
            table,
            state,
            local,
            remote,
            recv_queue,
            send_queue,
            uid,
            inode,
            interface,
            is_from_proc_net,
            cgroup_id,
            peer_inode,
            tcp,
            namespace,
        }
    }

    /// From where its local address can be reached, as far as the address tells.
    pub fn scope(&self) -> Option<&'static str> {
        let Some(Endpoint::Inet(address)) = &self.local else { return None };
        let is_carriers =
            |address: std::net::Ipv4Addr| address.to_bits() >> 22 == u32::from_be_bytes([100, 64, 0, 0]) >> 22;
        Some(match address.ip().to_canonical() {
            address if address.is_loopback() || self.interface.as_deref() == Some("lo") => "loopback",
            address if address.is_unspecified() => "any",
            IpAddr::V4(address) if address.is_link_local() => "link",
            IpAddr::V6(address) if address.is_unicast_link_local() => "link",
            IpAddr::V4(address) if address.is_private() || is_carriers(address) => "private",
            IpAddr::V6(address) if address.is_unique_local() => "private",
            _ => "public",
        })
    }

    pub fn protocol(&self) -> &'static str {
        self.table.protocol
    }

    pub fn family(&self) -> &'static str {
        self.table.family
    }

    fn takes_any_address(&self) -> bool {
        matches!(&self.local, Some(Endpoint::Inet(address)) if address.ip().is_unspecified())
    }

    /// A wildcard address that is bound to one interface is written as `0.0.0.0%lo`, as ss does. A bare wildcard would
    /// claim every interface.
    pub fn local_address(&self) -> Option<String> {
        let local = self.local.as_ref()?;
        Some(self.with_interface(local).filter(|_| self.takes_any_address()).unwrap_or_else(|| local.address()))
    }

    /// Writes one end of the socket as `127.0.0.53%lo`, if the socket is bound to an interface.
    pub fn with_interface(&self, end: &Endpoint) -> Option<String> {
        self.interface.as_ref().map(|interface| format!("{}%{interface}", end.address()))
    }
}

fn state_name(number: u8) -> Option<&'static str> {
    STATES.get(usize::from(number).checked_sub(1)?).copied()
}

/// A socket, with the one search for owners that all the sockets of a call share.
pub struct OwnedSocket {
    pub socket: Socket,
    searches: Rc<Searches>,
}

#[derive(Default)]
struct Searches {
    owners: OnceCell<Owners>,
    units: OnceCell<HashMap<u64, String>>,
}

impl OwnedSocket {
    /// Returns the processes that hold the socket, the likeliest owner first.
    pub fn owners(&self, host: &Host) -> &[Rc<Owner>] {
        self.socket.inode.map_or(&[], |inode| self.searches.owners.get_or_init(|| Owners::find(host)).of(inode))
    }

    /// Returns the unit of the socket's process, or else the unit that the socket was created in.
    pub fn unit(&self, host: &Host) -> Option<String> {
        match self.owners(host).first() {
            Some(owner) => owner.cgroup(host)?.unit.clone(),
            None => {
                let id = self.socket.cgroup_id?;
                self.searches.units.get_or_init(|| units::by_cgroup_id(host)).get(&id).cloned()
            }
        }
    }

    /// The control group of the socket's process, or else of the first process in its network namespace.
    pub fn cgroup(&self, host: &Host) -> Option<Cgroup> {
        match self.owners(host).first() {
            Some(owner) => owner.cgroup(host).cloned(),
            None => units::of_process(host, self.socket.namespace.as_ref()?.pid),
        }
    }
}

pub struct Sockets {
    pub found: Vec<OwnedSocket>,
    /// True if every table of TCP and UDP sockets could be read.
    pub has_all_ports: bool,
}

pub fn list(host: &Host) -> Sockets {
    let (sockets, unread) = all(host, None, SocketFilter::All);
    Sockets { found: with_owners(sockets), has_all_ports: unread.iter().all(|table| table.protocol == "unix") }
}

/// The host's own sockets if `is_wanted` accepts `None`, and those of each other network namespace whose name it accepts.
pub fn of_every_namespace(
    host: &Host,
    with_tcp_info: bool,
    is_wanted: impl Fn(Option<&str>) -> bool,
) -> Vec<OwnedSocket> {
    let which = if with_tcp_info { SocketFilter::AllWithTcpInfo } else { SocketFilter::All };
    let mut sockets = if is_wanted(None) { all(host, None, which).0 } else { Vec::new() };
    sockets.extend(namespaces::sockets(host, |name| is_wanted(Some(name))));
    with_owners(sockets)
}

/// Notes a gap if the connection has figures that were not read.
pub fn tcp_info<'a>(host: &Host, socket: &'a Socket) -> Option<&'a TcpInfo> {
    // The kernel keeps no figures for a connection in time_wait, so none are missed there.
    let has_figures = socket.protocol() == "tcp" && socket.remote.is_some() && socket.state != Some("time_wait");
    if has_figures && socket.is_from_proc_net {
        let what = "the TCP figures of other network namespaces, and under a host root";
        host.note(Gap::denied(what, "they were read from /proc/net, which has none", "run ss -ti in that namespace"));
    }
    socket.tcp.as_deref()
}

/// Notes a gap if a wildcard address may really be bound to one interface. Call it for a result that shows local
/// addresses.
pub fn note_unknown_interfaces(host: &Host, sockets: &[OwnedSocket]) {
    // Nearly every container listens on such an address, so for those the field's description says it instead.
    let is_unsure =
        |socket: &Socket| socket.is_from_proc_net && socket.takes_any_address() && socket.namespace.is_none();
    if sockets.iter().any(|each| is_unsure(&each.socket)) {
        host.note(Gap::denied(
            "whether a socket on 0.0.0.0 or :: is bound to one interface",
            "it was read from /proc/net, which does not tell",
            "run ss -lntu in its network namespace",
        ));
    }
}

/// The ports that outgoing connections are given.
pub fn ephemeral_range(host: &Host) -> Option<RangeInclusive<u16>> {
    Parameter::named("net.ipv4.ip_local_port_range").numbers(host).map(|[first, last]| first..=last)
}

#[derive(Clone, Copy, PartialEq)]
enum SocketFilter {
    All,
    AllWithTcpInfo,
    /// Only TCP and UDP sockets with no peer. The kernel finds them without going through all connections.
    Listening,
    /// Only TCP and Unix sockets that accept connections.
    Accepting,
}

impl SocketFilter {
    fn takes(self, table: &Table) -> bool {
        !matches!((self, table.protocol), (Self::Listening, "unix") | (Self::Accepting, "udp"))
    }
}

/// The TCP and Unix sockets that accept connections, if any table of them can be read.
pub fn accepting(host: &Host) -> Option<Vec<Socket>> {
    let (mut sockets, unread) = all(host, None, SocketFilter::Accepting);
    sockets.retain(|socket| socket.state == Some("listen"));
    (!sockets.is_empty() || unread.is_empty()).then_some(sockets)
}

/// An upper bound on the TCP sockets of this network namespace. The kernel's `alloc` counts those of every namespace.
pub fn tcp_count(host: &Host) -> Option<u64> {
    let text = host.known("the count of sockets", host.text(format!("{}/sockstat", host.host_view("net"))))?;
    let words: Vec<&str> = text.lines().find_map(|line| line.strip_prefix("TCP:"))?.split_whitespace().collect();
    let count = |name| words.chunks(2).find(|pair| pair[0] == name)?.get(1)?.parse::<u64>().ok();
    count("alloc")?.checked_add(count("tw")?)
}

/// The TCP and UDP sockets that wait for callers. A UDP socket on an ephemeral port is taken for a client's.
pub fn listeners(host: &Host) -> Vec<OwnedSocket> {
    let ephemeral = host.without_gaps(|| ephemeral_range(host)).unwrap_or(32768..=60999);
    let (mut sockets, _) = all(host, None, SocketFilter::Listening);
    sockets.retain(|socket| match (socket.protocol(), socket.state, socket.local.as_ref().and_then(Endpoint::port)) {
        ("udp", Some("unconnected"), Some(port)) => !ephemeral.contains(&port),
        (_, state, _) => state == Some("listen"),
    });
    with_owners(sockets)
}

fn with_owners(sockets: Vec<Socket>) -> Vec<OwnedSocket> {
    let searches = Rc::new(Searches::default());
    sockets.into_iter().map(|socket| OwnedSocket { socket, searches: searches.clone() }).collect()
}

/// The sockets that one process holds, looked up in its own network namespace.
pub fn of_process(host: &Host, pid: u32) -> Result<Vec<OwnedSocket>, ReadError> {
    let mut inodes = HashSet::new();
    owners::each_inode(host, pid, |inode| {
        inodes.insert(inode);
    })?;
    if inodes.is_empty() {
        return Ok(Vec::new());
    }
    let namespace = |process: &str| host.link(format!("proc/{process}/ns/net")).ok();
    let is_elsewhere = namespace(&pid.to_string()).is_some_and(|theirs| namespace("self") != Some(theirs));
    let (mut sockets, _) = all(host, is_elsewhere.then(|| format!("proc/{pid}/net")), SocketFilter::AllWithTcpInfo);
    sockets.retain(|socket| socket.inode.is_some_and(|inode| inodes.contains(&inode)));
    Ok(with_owners(sockets))
}

/// Returns the sockets, and the tables that could not be read. Those are also noted as gaps.
fn all(host: &Host, directory: Option<String>, which: SocketFilter) -> (Vec<Socket>, Vec<&'static Table>) {
    let has_netlink = host.machine.is_live && directory.is_none();
    let directory = directory.unwrap_or_else(|| host.host_view("net"));
    let (mut sockets, mut unread) = (Vec::new(), Vec::new());
    for table in TABLES.iter().filter(|table| which.takes(table)) {
        let before = sockets.len();
        // Each protocol's part of sock_diag is a kernel option of its own.
        if has_netlink && diag::dump(host, table, which, &mut sockets).is_ok() {
            continue;
        }
        sockets.truncate(before);
        match tables::read(host, &directory, table, &mut sockets) {
            // A kernel booted without IPv6 has no such sockets.
            Err(error) if error.is_missing() && table.family == "ipv6" => {}
            Err(error) => {
                host.note_error(&format!("{} sockets", table.file), &error);
                unread.push(table);
            }
            Ok(()) => {}
        }
    }
    (sockets, unread)
}
