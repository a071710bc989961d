//! Sockets from the tables in /proc/net.

use std::net::{IpAddr, SocketAddr};

use super::{Endpoint, Socket, Table, state_name};
use crate::host::{Host, ReadError};

pub(super) fn read(
    host: &Host,
    directory: &str,
    table: &'static Table,
    sockets: &mut Vec<Socket>,
) -> Result<(), ReadError> {
    let path = format!("{directory}/{}", table.file);
    let parse = if table.protocol == "unix" { parse_unix } else { parse_inet };
    host.each_line(&path, |line| match (line.split_whitespace().next(), parse(table, line)) {
        (_, Some(socket)) => sockets.push(socket),
        (None | Some("sl" | "Num"), _) => {}
        _ => host.note_error("some sockets", &ReadError::malformed(&path)),
    })
}

fn parse_inet(table: &'static Table, line: &str) -> Option<Socket> {
    let mut words = line.split_whitespace().skip(1);
    let (local, remote) = (parse_address(words.next()?)?, parse_address(words.next()?)?);
    let state = state_name(u8::from_str_radix(words.next()?, 16).ok()?);
    let (send_queue, recv_queue) = words.next()?.split_once(':')?;
    let uid = words.nth(2)?.parse().ok()?;
    let inode = Some(words.nth(1)?.parse().ok()?).filter(|inode| *inode != 0);
    Some(Socket {
        local: Some(Endpoint::Inet(local)),
        remote: Endpoint::peer(remote),
        recv_queue: u32::from_str_radix(recv_queue, 16).ok(),
        // For a listener this would be its backlog limit, which the table does not have.
        send_queue: u32::from_str_radix(send_queue, 16).ok().filter(|_| state != Some("listen")),
        uid: inode.and(Some(uid)),
        is_from_proc_net: true,
        ..Socket::new(table, state, inode)
    })
}

/// The address is printed as 32-bit words in the host's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(address.get(at * 8..at * 8 + 8)?, 16).ok()?.to_ne_bytes());
    let address = match address.len() {
        8 => IpAddr::from(word(0)?),
        32 => IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].as_flattened()).ok()?),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

fn parse_unix(table: &'static Table, line: &str) -> Option<Socket> {
    const ACCEPTS_CONNECTIONS: u32 = 0x1_0000;
    // The path may hold spaces, so it is whatever follows the seventh column.
    let mut rest = line;
    let [_, _, _, flags, _, state, inode] = std::array::from_fn(|_| {
        let column;
        (column, rest) = rest.trim_start().split_once(' ').unwrap_or((rest.trim_start(), ""));
        column
    });
    let state = match (u32::from_str_radix(flags, 16).ok()? & ACCEPTS_CONNECTIONS, state) {
        (ACCEPTS_CONNECTIONS, _) => "listen",
        // 02 is a connection that waits to be accepted.
        (_, "02" | "03") => "established",
        _ => "unconnected",
    };
    let local = (!rest.is_empty()).then(|| Endpoint::Unix(rest.into()));
    let inode = Some(inode.parse().ok()?).filter(|inode| *inode != 0);
    Some(Socket { local, is_from_proc_net: true, ..Socket::new(table, Some(state), inode) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_address_survives_the_kernels_formatting(address: IpAddr, port: u16) {
            let bytes = match address {
                IpAddr::V4(address) => address.octets().to_vec(),
                IpAddr::V6(address) => address.octets().to_vec(),
            };
            let words: String = bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word))).collect();
            prop_assert_eq!(parse_address(&format!("{words}:{port:04X}")), Some(SocketAddr::new(address, port)));
        }
    }
}
