//! The kernel's figures of one TCP connection.

use crate::host::rounded;

#[derive(Debug)]
pub struct TcpInfo {
    pub rtt_seconds: Option<f64>,
    pub retransmits: u32,
    pub retransmit_percent: Option<f64>,
    pub cwnd: u32,
    pub send_window_bytes: Option<u32>,
    pub path_mtu: u32,
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
}

impl TcpInfo {
    /// The offsets are those of `struct tcp_info`, to whose end each kernel adds. The netlink crate's parser refuses the
    /// shorter struct of an older kernel.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let narrow = |at: usize| bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes);
        let wide = |at: usize| bytes.get(at..)?.first_chunk().copied().map(u64::from_ne_bytes);
        let (retransmits, segments) = (narrow(100)?, narrow(136).filter(|segments| *segments > 0));
        Some(Self {
            // It is zero until the first answer has come.
            rtt_seconds: narrow(68).filter(|rtt| *rtt > 0).map(|microseconds| f64::from(microseconds) / 1e6),
            retransmits,
            retransmit_percent: segments
                .map(|segments| rounded((f64::from(retransmits) * 100.0 / f64::from(segments)).min(100.0), 2)),
            cwnd: narrow(80)?,
            send_window_bytes: narrow(228),
            path_mtu: narrow(60)?,
            sent_bytes: wide(200),
            received_bytes: wide(128),
        })
    }
}
