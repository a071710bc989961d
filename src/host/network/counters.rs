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
    /// Retransmitted segments as a share of those sent.
    tcp_retransmit_percent: Option<f64>,
    tcp_timeouts: Option<u64>,
    /// Connections that a listener dropped, for any reason.
    tcp_listen_drops: Option<u64>,
    /// The drops that a full queue caused.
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
        let if_parsable = |text: &str| (!parse(text).is_empty()).then(|| text.to_owned());
        host.known("counters", host.parsed(format!("{}/{name}", host.host_view("net")), if_parsable))
    };
    let text = ["snmp", "netstat"].into_iter().filter_map(read).reduce(|first, second| first + "\n" + &second)?;
    let all = parse(&text);
    let counter = |group, name| all.get(&(group, name)).copied();
    let (sent, retransmitted) = (counter("Tcp", "OutSegs"), counter("Tcp", "RetransSegs"));
    Some(Counters {
        tcp_sent_segments: sent,
        tcp_retransmitted_segments: retransmitted,
        tcp_retransmit_percent: retransmitted.zip(sent).and_then(|(retransmitted, sent)| percent(retransmitted, sent)),
        tcp_timeouts: counter("TcpExt", "TCPTimeouts"),
        tcp_listen_drops: counter("TcpExt", "ListenDrops"),
        tcp_listen_overflows: counter("TcpExt", "ListenOverflows"),
        tcp_syn_cookies_sent: counter("TcpExt", "SyncookiesSent"),
        tcp_failed_connects: counter("Tcp", "AttemptFails"),
        tcp_resets: counter("Tcp", "EstabResets"),
        udp_receive_buffer_errors: counter("Udp", "RcvbufErrors"),
        ip_no_routes: counter("Ip", "OutNoRoutes"),
    })
}

pub fn conntrack(host: &Host) -> Option<Conntrack> {
    let number = |name| Parameter::named(name).numbers(host).map(|[number]| number);
    let (count, max) = (number("net.netfilter.nf_conntrack_count")?, number("net.netfilter.nf_conntrack_max")?);
    Some(Conntrack { count, max, used_percent: percent(count, max) })
}

pub(super) fn percent(part: u64, whole: u64) -> Option<f64> {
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
