//! Chooses the listeners that are asked for their certificate.
//!
//! A stray handshake can print a page, use up a one-shot listener or get this host blocked. So a listener is tried only
//! if something shows that it speaks TLS, and only at an address that cannot lead to another socket or machine.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use super::CertificateFile;
use super::usage::{self, Protocol, ServerName, Site, Usage};
use crate::answer::{Gap, GapKind};
use crate::host::process::Stat;
use crate::host::socket::{self, OwnedSocket};
use crate::host::{Host, interface};
use crate::text::redact;

const MAX_HANDSHAKES: usize = 64;
const LISTENERS_NAMED: usize = 12;
/// The ports on which TLS starts at once, by a standard or by Kubernetes' and Docker's custom.
const TLS_PORTS: [u16; 14] = [443, 465, 636, 853, 993, 995, 2376, 5671, 6443, 8443, 8883, 10250, 10257, 10259];
/// Programs and units that count strangers, end after one connection, pass it on, or start a service for it. They are
/// not tried on any port.
const NEVER_TRIED: [&str; 22] = [
    "dropbear",
    "gdbserver",
    "ghostunnel",
    "inetd",
    "mariadb",
    "mariadbd",
    "mysql",
    "mysqld",
    "nc",
    "ncat",
    "netcat",
    "openssl",
    "openvpn",
    "p910nd",
    "socat",
    "ssh",
    "sshd",
    "sslh",
    "stunnel",
    "stunnel4",
    "systemd",
    "xinetd",
];

/// One handshake to make. The same one gives the same certificate for a while.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Handshake {
    pub address: SocketAddr,
    pub server_name: Option<String>,
    pub protocol: Protocol,
    /// The listener's inode and the newest process that holds it. A restart changes these, and so do most reloads.
    pub generation: (Option<u64>, Option<u32>),
}

pub struct Endpoint {
    pub handshake: Handshake,
    /// The address that the service listens on.
    pub listener: SocketAddr,
    pub service: String,
    /// Its config has it present one of these files. The list is empty if that is not known.
    pub expected: Vec<PathBuf>,
    /// Any other file of the same service may answer for that name.
    pub may_present_any: bool,
}

struct Listener<'s> {
    socket: &'s OwnedSocket,
    address: SocketAddr,
    /// The name of its oldest process, or else of its unit.
    program: Option<String>,
    pids: Vec<u32>,
    /// The parent of its oldest process. A master may leave its listeners to its workers.
    parent: Option<u32>,
}

pub(super) fn endpoints(host: &Host, usages: &[Usage], files: &BTreeMap<PathBuf, CertificateFile>) -> Vec<Endpoint> {
    if let Some((why, fix)) = refusal(host) {
        host.note(Gap::new(GapKind::Forbidden, "the certificates of listeners", why, fix));
        return Vec::new();
    }
    let sockets = socket::listeners(host);
    let mut all: Vec<Listener> = sockets.iter().filter_map(|socket| Listener::of(host, socket)).collect();
    all.sort_by_key(|listener| (listener.address.port(), listener.address));
    let own_addresses = LazyCell::new(|| own_addresses(host));
    let (mut endpoints, mut seen, mut not_tried) = (Vec::new(), HashSet::new(), BTreeMap::<_, Vec<_>>::new());
    for listener in all.iter().filter(|listener| !listener.pids.contains(&std::process::id())) {
        let mut skip = |why: Option<&'static str>| not_tried.entry(why).or_default().push(listener.label());
        let sites = listener.sites(usages);
        if sites.is_empty() {
            skip(None);
        }
        let taken: HashSet<IpAddr> = sites.iter().filter_map(|(_, site)| site.address).collect();
        for (service, site) in &sites {
            let target = match site.obstacle.or(listener.obstacle()) {
                Some(why) => Err(why),
                None => listener.target(site, &taken, &all, &|address| own_addresses.contains(&address)),
            };
            match target {
                Err(why) => skip(Some(why)),
                // Sites that share their files show the same, on IPv4 and on IPv6.
                Ok(_) if !seen.insert((listener.address.port(), listener.pids.first(), site.certificates.clone())) => {}
                Ok(target) => endpoints.push(listener.endpoint(service, site, target, files)),
            }
        }
    }
    not_tried.into_iter().for_each(|(why, labels)| note_not_tried(host, why, labels));
    if endpoints.len() > MAX_HANDSHAKES {
        // Those whose file is newest are the likeliest to still present an older certificate.
        let issued = |endpoint: &Endpoint| Some(files.get(endpoint.expected.first()?)?.chain().first()?.not_before);
        endpoints.sort_by_key(|endpoint| std::cmp::Reverse(issued(endpoint).unwrap_or(jiff::Timestamp::MAX)));
        endpoints.truncate(MAX_HANDSHAKES);
        let why = format!("only the {MAX_HANDSHAKES} with the newest files are tried");
        host.note(Gap::truncated("the certificates of some sites", why, "give the others to the certs check"));
    }
    endpoints
}

fn refusal(host: &Host) -> Option<(&'static str, &'static str)> {
    if !host.machine.is_live {
        return Some(("no connection is made under --host-root", "give the listeners to the certs check"));
    }
    (!host.machine.makes_handshakes).then_some(("no_local_handshakes is set", "take that setting out"))
}

fn own_addresses(host: &Host) -> HashSet<IpAddr> {
    let addresses = interface::list(host).into_iter().filter_map(|interface| interface.addresses).flatten();
    addresses.filter_map(|address| address.split('/').next()?.parse().ok()).collect()
}

fn note_not_tried(host: &Host, why: Option<&'static str>, mut labels: Vec<String>) {
    labels.dedup();
    let more = if labels.len() > LISTENERS_NAMED {
        format!(" and {} more", labels.len() - LISTENERS_NAMED)
    } else {
        String::new()
    };
    labels.truncate(LISTENERS_NAMED);
    let (what, fix) =
        (format!("a handshake with port {}{more}", labels.join(", ")), "if one speaks TLS, give it to the certs check");
    let gap = match why {
        None => Gap::absent(what, "not tried: nothing shows that TLS starts there at once", fix),
        Some(why) => Gap::new(GapKind::Forbidden, what, format!("not tried: {why}"), fix),
    };
    host.note(gap.in_general("a handshake with some ports"));
}

impl<'s> Listener<'s> {
    fn of(host: &Host, socket: &'s OwnedSocket) -> Option<Self> {
        let (Some(socket::Endpoint::Inet(address)), "tcp") = (&socket.socket.local, socket.socket.protocol()) else {
            return None;
        };
        let owners = socket.owners(host);
        let unit = || Some(socket.unit(host)?.strip_suffix(".service")?.split('@').next()?.to_owned());
        Some(Self {
            socket,
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            program: owners
                .first()
                .map_or_else(unit, |owner| owner.name.as_deref().map(|name| redact::text(name).into_owned())),
            pids: owners.iter().map(|owner| owner.pid).collect(),
            parent: owners.first().and_then(|owner| Stat::read(host, owner.pid).ok()).map(|stat| stat.ppid),
        })
    }

    fn label(&self) -> String {
        let port = self.address.port();
        self.program.as_ref().map_or(port.to_string(), |program| format!("{port} ({program})"))
    }

    /// What shows that it speaks TLS: the config of the very service that holds it, or else its port.
    fn sites(&self, usages: &[Usage]) -> Vec<(String, Site)> {
        let holds = |usage: &&Usage| usage.pid.is_some_and(|pid| self.pids.contains(&pid));
        // Init is the parent of every service, so what it is given says nothing of their ports.
        let is_parent = |usage: &&Usage| usage.pid.is_some_and(|pid| pid != 1 && self.parent == Some(pid));
        let own: Vec<&Usage> = usages.iter().filter(|usage| holds(usage) || is_parent(usage)).collect();
        let fits = |usage: &Usage, site: &Site| {
            let (bound, is_wildcard) = (self.address.ip(), self.address.ip().is_unspecified());
            site.port.map_or(holds(&usage), |port| port == self.address.port())
                && site
                    .address
                    .is_none_or(|wanted| wanted == bound || (is_wildcard && wanted.is_ipv4() == bound.is_ipv4()))
        };
        let mut sites = Vec::new();
        for usage in &own {
            let service = usage.service.clone().unwrap_or_default();
            sites.extend(
                usage.sites.iter().filter(|site| fits(usage, site)).map(|site| (service.clone(), site.clone())),
            );
        }
        if sites.is_empty()
            && TLS_PORTS.contains(&self.address.port())
            && !own.iter().any(|usage| usage.lists_every_site)
        {
            sites.push((self.program.clone().unwrap_or_default(), Site::default()));
        }
        sites
    }

    fn obstacle(&self) -> Option<&'static str> {
        let Some(program) = &self.program else { return Some("its process cannot be seen") };
        let socket = &self.socket.socket;
        // Debian's netcats are `nc.openbsd` and `nc.traditional`.
        if program.split(['.', '-']).next().is_some_and(|stem| NEVER_TRIED.contains(&stem)) {
            Some("a stray connection can harm that program")
        } else if socket.is_from_proc_net {
            Some("its backlog and its interface cannot be read")
        } else if socket.send_queue.is_none_or(|backlog| backlog <= 1) {
            Some("it has room for one connection, and may end after it")
        } else if socket.recv_queue >= socket.send_queue {
            Some("its queue of connections is full")
        } else if socket.interface.as_deref().is_some_and(|interface| interface != "lo") {
            Some("it is bound to one interface")
        } else {
            None
        }
    }

    /// The address at which a connection reaches this very site of this very socket. `taken` has the addresses that
    /// its sites name.
    fn target(
        &self,
        site: &Site,
        taken: &HashSet<IpAddr>,
        all: &[Listener],
        is_own: &dyn Fn(IpAddr) -> bool,
    ) -> Result<IpAddr, &'static str> {
        // A socket that is bound to the address itself gets the connection in place of a wildcard.
        let is_bound = |address| all.iter().any(|other| other.address == SocketAddr::new(address, self.address.port()));
        let wanted = site.address.filter(|address| !address.is_unspecified()).unwrap_or(self.address.ip());
        let is_link_local = match wanted {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        if !wanted.is_unspecified() {
            // A standby binds the address that its primary has, and a connection would go to that machine.
            let is_here = !is_link_local && (wanted.is_loopback() || is_own(wanted));
            let is_reached = wanted == self.address.ip() || !is_bound(wanted);
            return (is_here && is_reached)
                .then_some(wanted)
                .ok_or("its address is link-local, or not this host's now");
        }
        let loopbacks = match wanted {
            IpAddr::V4(_) => vec![Ipv4Addr::LOCALHOST.into(), Ipv4Addr::new(127, 0, 0, 2).into()],
            IpAddr::V6(_) if is_own(Ipv6Addr::LOCALHOST.into()) => vec![Ipv6Addr::LOCALHOST.into()],
            // With IPv6 turned off, such a socket still takes the IPv4 connections that no other does.
            IpAddr::V6(_) if site.address.is_none() && !is_bound(Ipv4Addr::UNSPECIFIED.into()) => {
                vec![Ipv4Addr::LOCALHOST.into()]
            }
            IpAddr::V6(_) => Vec::new(),
        };
        let is_free = |address: &IpAddr| !is_bound(*address) && !taken.contains(address);
        loopbacks.into_iter().find(is_free).ok_or("no loopback address leads to it")
    }

    fn endpoint(
        &self,
        service: &str,
        site: &Site,
        target: IpAddr,
        files: &BTreeMap<PathBuf, CertificateFile>,
    ) -> Endpoint {
        let in_certificate = || {
            let leaf = files.get(site.certificates.first()?)?.chain().first()?;
            let common_name = leaf.subject.split(',').find_map(|part| part.strip_prefix("CN="));
            leaf.names.iter().map(String::as_str).chain(common_name).find_map(usage::askable_name)
        };
        let server_name = match &site.server_name {
            ServerName::None => None,
            ServerName::Given(name) => Some(name.clone()),
            ServerName::InCertificate => in_certificate(),
        };
        let port = self.address.port();
        let generation = (self.socket.socket.inode, self.pids.iter().copied().rfind(|pid| *pid != 1));
        Endpoint {
            handshake: Handshake { address: (target, port).into(), server_name, protocol: site.protocol, generation },
            listener: (site.address.filter(|address| !address.is_unspecified()).unwrap_or(self.address.ip()), port)
                .into(),
            service: service.to_owned(),
            expected: site.certificates.clone(),
            may_present_any: matches!(site.server_name, ServerName::InCertificate),
        }
    }
}
