//! Sockets from the kernel's sock_diag interface, which is what ss reads.

use std::collections::HashMap;
use std::net::SocketAddr;

use netlink_packet_core::{Emitable, NlasIterator, Parseable};
use netlink_packet_sock_diag::constants::{
    AF_INET, AF_INET6, INET_DIAG_INFO, IPPROTO_TCP, IPPROTO_UDP, SOCK_DIAG_BY_FAMILY, UNIX_DIAG_NAME, UNIX_DIAG_PEER,
    UNIX_DIAG_RQLEN,
};
use netlink_packet_sock_diag::inet::{self, ExtensionFlags, InetRequest, InetResponseHeader, SocketId};
use netlink_packet_sock_diag::unix::{self, ShowFlags, UnixRequest, UnixResponseHeader};
use rustix::net::netlink::SOCK_DIAG;

use super::{Endpoint, Socket, SocketFilter, Table, TcpInfo, state_name};
use crate::host::netlink::Dump;
use crate::host::{Host, ReadError, interface};

// These exist from Linux 5.3 on, and the crate has no names for them.
const UDIAG_SHOW_UID: u32 = 0x40;
const UNIX_DIAG_UID: u16 = 7;
const INET_DIAG_CGROUP_ID: u16 = 21;

pub(super) fn dump(
    host: &Host,
    table: &'static Table,
    which: SocketFilter,
    sockets: &mut Vec<Socket>,
) -> Result<(), ReadError> {
    if table.protocol == "unix" {
        dump_unix(host, table, which, sockets)
    } else {
        dump_inet(host, table, which, sockets)
    }
}

fn request<'r, R>(table: &Table, request: &'r R) -> Dump<'r, R> {
    Dump { name: table.file, protocol: Some(SOCK_DIAG), message_type: SOCK_DIAG_BY_FAMILY, request }
}

fn dump_inet(
    host: &Host,
    table: &'static Table,
    which: SocketFilter,
    sockets: &mut Vec<Socket>,
) -> Result<(), ReadError> {
    let (family, socket_id) =
        if table.family == "ipv4" { (AF_INET, SocketId::new_v4()) } else { (AF_INET6, SocketId::new_v6()) };
    let protocol = if table.protocol == "tcp" { IPPROTO_TCP } else { IPPROTO_UDP };
    let everything = InetRequest {
        family,
        protocol,
        extensions: if which == SocketFilter::AllWithTcpInfo && protocol == IPPROTO_TCP {
            ExtensionFlags::INFO
        } else {
            ExtensionFlags::empty()
        },
        states: match (which, protocol) {
            (SocketFilter::All | SocketFilter::AllWithTcpInfo, _) => inet::StateFlags::all(),
            (_, IPPROTO_TCP) => inet::StateFlags::LISTEN,
            _ => inet::StateFlags::CLOSE,
        },
        socket_id,
    };
    let mut bound = Vec::new();
    request(table, &everything).run(host, |payload| {
        let header = InetResponseHeader::parse(payload).ok()?;
        let (state, mut cgroup_id, mut tcp) = (state_name(header.state), None, None);
        for attribute in NlasIterator::new(payload.get(header.buffer_len()..)?).flatten() {
            match attribute.kind() {
                INET_DIAG_CGROUP_ID => cgroup_id = attribute.value().first_chunk().copied().map(u64::from_ne_bytes),
                INET_DIAG_INFO if state != Some("listen") => tcp = TcpInfo::parse(attribute.value()).map(Box::new),
                _ => {}
            }
        }
        let id = header.socket_id;
        let inode = Some(header.inode.into()).filter(|inode| *inode != 0);
        if id.interface_id != 0 {
            bound.push((sockets.len(), id.interface_id));
        }
        sockets.push(Socket {
            local: Some(Endpoint::Inet(SocketAddr::new(id.source_address, id.source_port))),
            remote: Endpoint::peer(SocketAddr::new(id.destination_address, id.destination_port)),
            recv_queue: Some(header.recv_queue),
            send_queue: Some(header.send_queue),
            // The kernel reports uid 0 for a socket with no inode. That means unknown, and not root.
            uid: inode.and(Some(header.uid)),
            cgroup_id,
            tcp,
            ..Socket::new(table, state, inode)
        });
        Some(())
    })?;
    let interfaces = if bound.is_empty() { Vec::new() } else { host.without_gaps(|| interface::list(host)) };
    let names: HashMap<_, _> = interfaces.into_iter().map(|each| (each.index, each.name)).collect();
    for (socket, index) in bound {
        // A socket stays bound to an interface that is gone.
        sockets[socket].interface = Some(names.get(&Some(index)).cloned().unwrap_or_else(|| format!("if{index}")));
    }
    Ok(())
}

fn dump_unix(
    host: &Host,
    table: &'static Table,
    which: SocketFilter,
    sockets: &mut Vec<Socket>,
) -> Result<(), ReadError> {
    let show_flags = ShowFlags::NAME | ShowFlags::PEER | ShowFlags::RQLEN | ShowFlags::from_bits_retain(UDIAG_SHOW_UID);
    let state_flags = if matches!(which, SocketFilter::All | SocketFilter::AllWithTcpInfo) {
        unix::StateFlags::from_bits_retain(u32::MAX)
    } else {
        unix::StateFlags::LISTEN
    };
    let (mut names, mut peers) = (HashMap::new(), Vec::new());
    request(table, &UnixRequest { state_flags, inode: 0, show_flags, cookie: [0xff; 8] }).run(host, |payload| {
        let header = UnixResponseHeader::parse(payload).ok()?;
        let (state, inode) = (state_name(header.state), Some(header.inode.into()).filter(|inode| *inode != 0));
        let mut socket = Socket::new(table, state, inode);
        // The attributes are parsed here, since the crate's accessor gives a send queue only to listeners.
        for attribute in NlasIterator::new(payload.get(header.buffer_len()..)?).flatten() {
            let word = |at: usize| attribute.value().as_chunks().0.get(at).copied().map(u32::from_ne_bytes);
            match attribute.kind() {
                UNIX_DIAG_NAME => socket.local = Some(unix_name(attribute.value())),
                UNIX_DIAG_PEER => peers.push((sockets.len(), word(0)?)),
                UNIX_DIAG_RQLEN => (socket.recv_queue, socket.send_queue) = (word(0), word(1)),
                UNIX_DIAG_UID => socket.uid = word(0),
                _ => {}
            }
        }
        if let Some(name) = &socket.local {
            names.insert(header.inode, name.clone());
        }
        sockets.push(socket);
        Some(())
    })?;
    for (index, peer) in peers {
        sockets[index].remote = names.get(&peer).cloned();
        sockets[index].peer_inode = Some(peer.into());
    }
    Ok(())
}

fn unix_name(bytes: &[u8]) -> Endpoint {
    let text = String::from_utf8_lossy(bytes);
    Endpoint::Unix(if text.starts_with('\0') {
        text.replace('\0', "@").into()
    } else {
        text.trim_end_matches('\0').into()
    })
}
