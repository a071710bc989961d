//! The ports that outgoing connections are given.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Serialize;

use super::counters::percent;
use crate::host::Host;
use crate::host::socket::{Endpoint, OwnedSocket, Sockets, ephemeral_range};

#[derive(Serialize, JsonSchema)]
pub struct EphemeralPorts {
    pub first: u16,
    pub last: u16,
    /// Ports of the range that some TCP or UDP socket has.
    pub used: usize,
    /// The share of the range taken by TCP connections from one address to busiest_destination. Ports run out per
    /// destination.
    pub used_percent: Option<f64>,
    #[schemars(with = "Option<String>")]
    pub busiest_destination: Option<SocketAddr>,
}

/// Returns `None` if some TCP or UDP sockets could not be read.
pub fn ephemeral_ports(host: &Host, sockets: &Sockets) -> Option<EphemeralPorts> {
    if !sockets.has_all_ports {
        return None;
    }
    let range = ephemeral_range(host)?;
    let (mut used, mut connections) = (BTreeSet::new(), BTreeMap::<_, u64>::new());
    for OwnedSocket { socket, .. } in &sockets.found {
        let Some(Endpoint::Inet(local)) = &socket.local else { continue };
        if range.contains(&local.port()) {
            used.insert(local.port());
            if let (Some(Endpoint::Inet(remote)), "tcp") = (&socket.remote, socket.protocol()) {
                let remote = SocketAddr::new(remote.ip().to_canonical(), remote.port());
                *connections.entry((local.ip().to_canonical(), remote)).or_default() += 1;
            }
        }
    }
    let busiest = connections.into_iter().max_by_key(|(_, count)| *count);
    Some(EphemeralPorts {
        first: *range.start(),
        last: *range.end(),
        used: used.len(),
        used_percent: percent(busiest.map_or(0, |(_, count)| count), range.len() as u64),
        busiest_destination: busiest.map(|((_, remote), _)| remote),
    })
}
