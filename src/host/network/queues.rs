//! The queueing disciplines of the interfaces, and the rates that they keep to.

use std::collections::{BTreeSet, HashMap};

use netlink_packet_route::tc::TcHeader;

use super::number;
use super::routes::attribute;
use crate::answer::Gap;
use crate::host::netlink::Dump;
use crate::host::{Host, ReadError};

/// The size of a `tcmsg`, and the parent of a queue that has none.
const HEADER_BYTES: usize = 20;
const ROOT: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Queues {
    pub root: Option<String>,
    /// The kinds of the queues below the root, and of that for incoming packets.
    pub others: BTreeSet<String>,
    /// The lowest of their limits.
    pub rate_limit_bits_per_second: Option<u64>,
    pub drops: Option<u64>,
    pub backlog_bytes: Option<u32>,
}

impl Queues {
    pub fn has(&self, kind: &str) -> bool {
        self.root.as_deref() == Some(kind) || self.others.contains(kind)
    }

    fn limit_to(&mut self, bytes_per_second: Option<u64>) {
        let bits = bytes_per_second.filter(|rate| *rate > 0).map(|rate| rate.saturating_mul(8));
        self.rate_limit_bits_per_second = bits.into_iter().chain(self.rate_limit_bits_per_second).min();
    }
}

/// By the index of each interface.
pub fn queues(host: &Host) -> HashMap<u32, Queues> {
    if !host.shares_namespace("net") {
        host.note(Gap::denied(
            "the queueing disciplines",
            "no file holds them",
            "run FleetMind in the host's network namespace",
        ));
        return HashMap::new();
    }
    host.known("the queueing disciplines", from_netlink(host)).unwrap_or_default()
}

fn from_netlink(host: &Host) -> Result<HashMap<u32, Queues>, ReadError> {
    let mut all: HashMap<u32, Queues> = HashMap::new();
    let dump = Dump { name: "qdiscs", protocol: None, message_type: libc::RTM_GETQDISC, request: &TcHeader::default() };
    dump.run(host, |payload| {
        let (index, parent, attributes) =
            (number(payload.get(4..)?)?, number(payload.get(12..)?)?, payload.get(HEADER_BYTES..)?);
        let (queues, kind) = (all.entry(index).or_default(), kind_of(attributes)?);
        queues.limit_to(rate(&kind, attributes));
        // The counts of a root include those of the queues below it. A `tc_stats` has the drops at 12, and the backlog at 32.
        let statistic = |at: usize| number(attribute(attributes, libc::TCA_STATS)?.get(at..)?);
        if parent == ROOT || matches!(kind.as_str(), "ingress" | "clsact") {
            queues.drops = statistic(12).map(|drops| u64::from(drops) + queues.drops.unwrap_or_default());
        }
        if parent == ROOT {
            (queues.root, queues.backlog_bytes) = (Some(kind), statistic(32));
        } else {
            queues.others.insert(kind);
        }
        Some(())
    })?;
    // HTB keeps its rates in its classes.
    for (index, queues) in all.iter_mut().filter(|(_, queues)| queues.has("htb")) {
        let request = &TcHeader { index: *index as i32, ..TcHeader::default() };
        Dump { name: "classes", protocol: None, message_type: libc::RTM_GETTCLASS, request }.run(host, |payload| {
            let attributes = payload.get(HEADER_BYTES..)?;
            queues.limit_to(rate(&(kind_of(attributes)? + " class"), attributes));
            Some(())
        })?;
    }
    Ok(all)
}

fn kind_of(attributes: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(attribute(attributes, libc::TCA_KIND)?).trim_end_matches('\0').to_owned())
}

/// In bytes a second. The numbers are those of linux/pkt_sched.h: a rate that does not fit 32 bits has its own attribute.
fn rate(kind: &str, attributes: &[u8]) -> Option<u64> {
    let options = attribute(attributes, libc::TCA_OPTIONS)?;
    let wide = |options, id| attribute(options, id)?.first_chunk().copied().map(u64::from_ne_bytes);
    let narrow = |options, id, at: usize| number(attribute(options, id)?.get(at..)?).map(u64::from);
    match kind {
        "tbf" => wide(options, 4).or_else(|| narrow(options, 1, 8)),
        "htb class" => wide(options, 7).or_else(|| narrow(options, 1, 20)),
        "cake" => wide(options, 2),
        // Its attributes follow a `tc_netem_qopt`.
        "netem" => wide(options.get(24..)?, 8).or_else(|| narrow(&options[24..], 6, 0)),
        _ => None,
    }
}
