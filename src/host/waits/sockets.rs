//! Whom a thread waits for when it cannot send.

use std::collections::{HashMap, HashSet};

use super::Blockers;
use crate::host::Host;
use crate::host::socket::{self, Endpoint, OwnedSocket, Socket};

/// The host's sockets, which are listed once for all the waits of a call.
pub(super) struct Connections {
    all: Vec<OwnedSocket>,
    by_inode: HashMap<u64, usize>,
    by_ends: HashMap<[(String, Option<u16>); 2], usize>,
}

fn ends(socket: &Socket) -> Option<[(String, Option<u16>); 2]> {
    let end = |end: &Option<Endpoint>| end.as_ref().map(|end| (end.address(), end.port()));
    Some([end(&socket.local)?, end(&socket.remote)?]).filter(|_| socket.protocol() == "tcp")
}

pub(super) fn has_any(host: &Host, pid: u32) -> bool {
    let mut has_any = false;
    socket::each_inode(host, pid, |_| has_any = true).is_ok() && has_any
}

impl Connections {
    pub fn read(host: &Host) -> Self {
        let all = socket::list(host).found;
        let numbered = || all.iter().map(|each| &each.socket).enumerate();
        let by_inode = numbered().filter_map(|(at, socket)| Some((socket.inode?, at))).collect();
        let by_ends = numbered().filter_map(|(at, socket)| Some((ends(socket)?, at))).collect();
        Self { all, by_inode, by_ends }
    }

    /// `inode` is that of the socket which the thread sends on, if that is known. Otherwise it is any of the process's
    /// with this much unsent, and there may be none.
    pub fn blockers(&self, host: &Host, pid: u32, inode: Option<u64>, least_unsent: u32) -> Option<Blockers> {
        let mut inodes = HashSet::<u64>::from_iter(inode);
        if inodes.is_empty() {
            // A process whose descriptors cannot be read has a gap already.
            let _ = socket::each_inode(host, pid, |inode| _ = inodes.insert(inode));
        }
        let own = inodes.iter().filter_map(|inode| Some(&self.all[*self.by_inode.get(inode)?].socket));
        let has_unsent = |socket: &&Socket| socket.send_queue >= Some(least_unsent) && socket.state != Some("listen");
        let full: Vec<&Socket> = own.filter(|socket| inode.is_some() || has_unsent(socket)).collect();
        let receiver = |socket: &&Socket| {
            let by_ends = || ends(socket).and_then(|[local, remote]| self.by_ends.get(&[remote, local]));
            let peer = socket.peer_inode.and_then(|inode| self.by_inode.get(&inode)).or_else(by_ends)?;
            Some(self.all[*peer].owners(host).iter().map(|owner| owner.pid))
        };
        let mut pids: Vec<u32> = full.iter().filter_map(receiver).flatten().collect();
        pids.sort_unstable();
        pids.dedup();
        let object = match full.as_slice() {
            [Socket { remote: Some(Endpoint::Inet(address)), .. }] => format!("sending to {address}"),
            [Socket { remote: Some(path), .. }] => format!("sending to {}", path.address()),
            _ => "sending on a socket".to_owned(),
        };
        (!full.is_empty()).then_some(Blockers {
            object: Some(object),
            is_certain: full.len() == 1 && pids.len() == 1,
            pids,
        })
    }
}
