//! Routes, neighbours, resolvers, and the limits and counters of the network stack.

mod counters;
mod neighbours;
mod ports;
mod queues;
mod resolvers;
mod routes;
mod rules;

use std::net::IpAddr;
use std::ops::ControlFlow;

pub use counters::{Conntrack, Counters, conntrack, counters};
pub use neighbours::{Neighbour, neighbours};
pub use ports::{EphemeralPorts, ephemeral_ports};
pub use queues::{Queues, queues};
pub use resolvers::{Resolvers, resolvers};
pub use routes::{Route, routes};
pub use rules::{PolicyRule, policy_rules};

use super::interface::Interface;
use super::{Host, ReadError};

/// The best-ranked entries of a table that may have a million, and how many it has in all.
pub struct CappedList<T> {
    pub first: Vec<T>,
    pub count: usize,
}

const KEPT: usize = 200;

impl<T> CappedList<T> {
    fn new() -> Self {
        Self { first: Vec::new(), count: 0 }
    }

    /// Lower ranks come first, and equal ones stay in the kernel's order.
    fn add<R: Ord>(&mut self, entry: T, rank: impl Fn(&T) -> R) {
        self.count += 1;
        let place = self.first.partition_point(|other| rank(other) <= rank(&entry));
        if place < KEPT {
            self.first.insert(place, entry);
            self.first.truncate(KEPT);
        }
    }
}

/// Calls `each` with every line of a table in /proc/net. A line with fewer than `columns` words makes the file
/// malformed.
fn each_row(host: &Host, file: &str, columns: usize, mut each: impl FnMut(&str)) -> Result<(), ReadError> {
    let path = format!("{}/{file}", host.host_view("net"));
    let short_line = host.lines(&path, |line| match line.split_whitespace().count() {
        count if (1..columns).contains(&count) => ControlFlow::Break(()),
        _ => {
            each(line);
            ControlFlow::Continue(())
        }
    })?;
    if short_line.is_some() { Err(ReadError::malformed(path)) } else { Ok(()) }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn interface_name(interfaces: &[Interface], index: u32) -> Option<String> {
    interfaces.iter().find(|interface| interface.index == Some(index)).map(|interface| interface.name.clone())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_kept_is_the_start_of_a_stable_sort(mut all in prop::collection::vec((0..4u8, any::<u8>()), 0..3 * KEPT)) {
            let mut kept = CappedList::new();
            all.iter().for_each(|entry| kept.add(*entry, |entry| entry.0));
            all.sort_by_key(|entry| entry.0);
            prop_assert_eq!((kept.count, &kept.first[..]), (all.len(), &all[..all.len().min(KEPT)]));
        }
    }
}
