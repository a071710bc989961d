//! How the host reaches others, and what runs short on the way.

mod counters;
mod neighbours;
mod ports;
mod resolvers;
mod routes;

use std::net::IpAddr;
use std::ops::ControlFlow;

pub use counters::{Conntrack, Counters, conntrack, counters};
pub use neighbours::{Neighbour, neighbours};
pub use ports::{EphemeralPorts, ephemeral_ports};
pub use resolvers::{Resolvers, resolvers};
pub use routes::{Route, routes};

use super::interface::Interface;
use super::{Host, ReadError};

/// The most telling of a table that may have a million entries.
pub struct Foremost<T> {
    pub first: Vec<T>,
    pub count: usize,
}

const KEPT: usize = 200;

impl<T> Foremost<T> {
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

/// The rows of a table in /proc/net. With fewer than `columns` words in any line, it is not that table.
fn each_row(host: &Host, file: &str, columns: usize, mut each: impl FnMut(&str)) -> Result<(), ReadError> {
    let path = format!("{}/{file}", host.host_view("net"));
    let damage = host.lines(&path, |line| match line.split_whitespace().count() {
        count if (1..columns).contains(&count) => ControlFlow::Break(()),
        _ => {
            each(line);
            ControlFlow::Continue(())
        }
    })?;
    damage.map_or(Ok(()), |()| Err(ReadError::malformed(path)))
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn name_of(interfaces: &[Interface], index: u32) -> Option<String> {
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
            let mut kept = Foremost::new();
            all.iter().for_each(|entry| kept.add(*entry, |entry| entry.0));
            all.sort_by_key(|entry| entry.0);
            prop_assert_eq!((kept.count, &kept.first[..]), (all.len(), &all[..all.len().min(KEPT)]));
        }
    }
}
