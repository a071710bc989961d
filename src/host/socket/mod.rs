//! TCP, UDP and Unix sockets, and the processes that hold them.

mod diag;
mod owners;
mod tables;
mod units;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;

pub use owners::Owner;
use owners::Owners;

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
    /// Its file in /proc/net.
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
    /// A socket with no peer has zeros there.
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
    /// The one that it is bound to.
    pub interface: Option<String>,
    /// It is from /proc/net, which does not tell the interface.
    pub is_from_table: bool,
    /// Of TCP and UDP sockets, from Linux 5.9 on.
    cgroup_id: Option<u64>,
}

impl Socket {
    pub fn protocol(&self) -> &'static str {
        self.table.protocol
    }

    pub fn family(&self) -> &'static str {
        self.table.family
    }

    fn takes_any_address(&self) -> bool {
        matches!(&self.local, Some(Endpoint::Inet(address)) if address.ip().is_unspecified())
    }

    /// A bare wildcard would say that it is open on every interface, so one that is not is written as ss does.
    pub fn local_address(&self) -> Option<String> {
        let local = self.local.as_ref()?;
        Some(self.with_interface(local).filter(|_| self.takes_any_address()).unwrap_or_else(|| local.address()))
    }

    /// One of its ends, as in `127.0.0.53%lo`, if it is bound to an interface.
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
    /// The processes that hold it, the one it most belongs to first.
    pub fn owners(&self, host: &Host) -> &[Rc<Owner>] {
        self.socket.inode.map_or(&[], |inode| self.searches.owners.get_or_init(|| Owners::find(host)).of(inode))
    }

    /// That of its process, or else the one that it was made in.
    pub fn unit(&self, host: &Host) -> Option<String> {
        match self.owners(host).first() {
            Some(owner) => owner.unit.get_or_init(|| units::of_process(host, owner.pid)?.unit).clone(),
            None => {
                let id = self.socket.cgroup_id?;
                self.searches.units.get_or_init(|| units::by_cgroup_id(host)).get(&id).cloned()
            }
        }
    }
}

pub struct Sockets {
    pub found: Vec<OwnedSocket>,
    /// No table of TCP or UDP sockets went unread.
    pub has_all_ports: bool,
}

pub fn list(host: &Host) -> Sockets {
    let (sockets, unread) = all(host, None, Which::All);
    Sockets { found: with_owners(sockets), has_all_ports: unread.iter().all(|table| table.protocol == "unix") }
}

/// For a result that shows local addresses.
pub fn note_unknown_interfaces(host: &Host, sockets: &[OwnedSocket]) {
    if sockets.iter().any(|each| each.socket.is_from_table && each.socket.takes_any_address()) {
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
enum Which {
    All,
    /// TCP and UDP ones with no peer. The kernel finds them without going through the connections.
    Waiting,
}

/// The TCP and UDP sockets that wait for callers. A UDP socket on an ephemeral port is taken for a client's.
pub fn listeners(host: &Host) -> Vec<OwnedSocket> {
    let ephemeral = host.unnoted(|| ephemeral_range(host)).unwrap_or(32768..=60999);
    let (mut sockets, _) = all(host, None, Which::Waiting);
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
    owners::each_inode(host, pid, |inode| inodes.extend([inode]))?;
    if inodes.is_empty() {
        return Ok(Vec::new());
    }
    let namespace = |process: &str| host.link(format!("proc/{process}/ns/net")).ok();
    let is_elsewhere = namespace(&pid.to_string()).is_some_and(|theirs| namespace("self") != Some(theirs));
    let (mut sockets, _) = all(host, is_elsewhere.then(|| format!("proc/{pid}/net")), Which::All);
    sockets.retain(|socket| socket.inode.is_some_and(|inode| inodes.contains(&inode)));
    Ok(with_owners(sockets))
}

/// With the tables that could not be read, which are noted.
fn all(host: &Host, directory: Option<String>, which: Which) -> (Vec<Socket>, Vec<&'static Table>) {
    let has_netlink = host.machine.is_live && directory.is_none();
    let directory = directory.unwrap_or_else(|| host.host_view("net"));
    let (mut sockets, mut unread) = (Vec::new(), Vec::new());
    for table in TABLES.iter().filter(|table| which == Which::All || table.protocol != "unix") {
        let before = sockets.len();
        // Each protocol's part of sock_diag is a kernel option of its own.
        if has_netlink && diag::dump(host, table, which, &mut sockets).is_ok() {
            continue;
        }
        sockets.truncate(before);
        match tables::read(host, &directory, table, &mut sockets) {
            // A kernel booted without IPv6 has no such sockets.
            Err(error) if error.is_missing() && table.family == "ipv6" => {}
            result => unread.extend(host.known(&format!("{} sockets", table.file), result).is_none().then_some(table)),
        }
    }
    (sockets, unread)
}
