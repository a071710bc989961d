//! Netlink dumps. Messages are handed over one by one, so that one the parser rejects does not lose the rest.

use netlink_packet_core::{Emitable, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader};
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::{Cause, Host, ReadError, WatchKey};

/// The most that the kernel puts in one datagram of a dump.
const DATAGRAM_BYTES: usize = 32 * 1024;

pub(super) struct Dump<'r, R> {
    pub name: &'static str,
    /// `None` selects rtnetlink.
    pub protocol: Option<Protocol>,
    pub message_type: u16,
    pub request: &'r R,
}

impl<R: Emitable> Dump<'_, R> {
    /// Calls `each` with every message's payload. It returns `None` for one that it cannot parse, which is noted as a
    /// gap.
    pub fn run(&self, host: &Host, mut each: impl FnMut(&[u8]) -> Option<()>) -> Result<(), ReadError> {
        let failed = |cause| ReadError { source: format!("netlink {}", self.name), cause };
        let source = WatchKey::new("netlink", self.name);
        let packet = self.packet();
        let send = || {
            let socket =
                rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, self.protocol)?;
            rustix::net::send(&socket, &packet, SendFlags::empty()).map(|_| socket)
        };
        let socket = host.watched(source, send).map_err(failed)?;
        let mut buffer = vec![0; DATAGRAM_BYTES];
        loop {
            let receive = || rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty());
            let (length, _) = host.watched(source, receive).map_err(failed)?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new_checked(rest).map_err(|_| failed(Cause::Malformed))?;
                if matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    return match message.payload().first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
                        code @ -4095..0 => Err(failed(Errno::from_raw_os_error(-code).into())),
                        _ => Ok(()),
                    };
                }
                if each(message.payload()).is_none() {
                    host.note_error("some entries", &failed(Cause::Malformed));
                }
                rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }

    fn packet(&self) -> Vec<u8> {
        let mut header = NetlinkHeader::default();
        let mut packet = vec![0; header.buffer_len() + self.request.buffer_len()];
        header.length = packet.len() as u32;
        header.message_type = self.message_type;
        header.flags = NLM_F_REQUEST | NLM_F_DUMP;
        header.emit(&mut packet);
        self.request.emit(&mut packet[header.buffer_len()..]);
        packet
    }
}
