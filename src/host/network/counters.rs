//! The counters of the network stack that show loss, and the table of tracked connections.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::host::sysctl::Parameter;
use crate::host::{Host, rounded};

#[derive(Serialize, JsonSchema)]
pub struct Counters {
    tcp_sent_segments: Option<u64>,
    tcp_retransmitted_segments: Option<u64>,
    /// Retransmitted over sent.
    tcp_retransmit_percent: Option<f64>,
    tcp_timeouts: Option<u64>,
    /// Connections that a listener dropped, for any reason.
    tcp_listen_drops: Option<u64>,
    /// Those of them for which its queue was full.
    tcp_listen_overflows: Option<u64>,
    tcp_syn_cookies_sent: Option<u64>,
    tcp_failed_connects: Option<u64>,
    /// Established connections that were reset.
    tcp_resets: Option<u64>,
    /// IPv4 datagrams dropped for a full socket.
    udp_receive_buffer_errors: Option<u64>,
    /// IPv4 packets that had no route out.
    ip_no_routes: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Conntrack {
    pub count: u64,
    pub max: u64,
    used_percent: Option<f64>,
}

pub fn counters(host: &Host) -> Option<Counters> {
    let read = |name| {
        let sound = |text: &str| (!parse(text).is_empty()).then(|| text.to_owned());
        host.known("counters", host.parsed(format!("{}/{name}", host.host_view("net")), sound))
    };
    let text = ["snmp", "netstat"].into_iter().filter_map(read).reduce(|first, second| first + "\n" + &second)?;
    let all = parse(&text);
    let of = |group, name| all.get(&(group, name)).copied();
    let (sent, again) = (of("Tcp", "OutSegs"), of("Tcp", "RetransSegs"));
    Some(Counters {
        tcp_sent_segments: sent,
        tcp_retransmitted_segments: again,
        tcp_retransmit_percent: again.zip(sent).and_then(|(again, sent)| share(again, sent)),
        tcp_timeouts: of("TcpExt", "TCPTimeouts"),
        tcp_listen_drops: of("TcpExt", "ListenDrops"),
        tcp_listen_overflows: of("TcpExt", "ListenOverflows"),
        tcp_syn_cookies_sent: of("TcpExt", "SyncookiesSent"),
        tcp_failed_connects: of("Tcp", "AttemptFails"),
        tcp_resets: of("Tcp", "EstabResets"),
        udp_receive_buffer_errors: of("Udp", "RcvbufErrors"),
        ip_no_routes: of("Ip", "OutNoRoutes"),
    })
}

pub fn conntrack(host: &Host) -> Option<Conntrack> {
    let number = |name| Parameter::named(name).numbers(host).map(|[number]| number);
    let (count, max) = (number("net.netfilter.nf_conntrack_count")?, number("net.netfilter.nf_conntrack_max")?);
    Some(Conntrack { count, max, used_percent: share(count, max) })
}

pub(super) fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| rounded(part as f64 * 100.0 / whole as f64, 2))
}

/// Each group is a line of names and a line of values.
fn parse(text: &str) -> HashMap<(&str, &str), u64> {
    let lines: Vec<_> = text.lines().filter_map(|line| line.split_once(':')).collect();
    let mut all = HashMap::new();
    for [(group, names), (_, values)] in lines.as_chunks().0 {
        let pairs = names.split_whitespace().zip(values.split_whitespace());
        all.extend(pairs.filter_map(|(name, value)| Some(((*group, name), value.parse::<u64>().ok()?))));
    }
    all
}
