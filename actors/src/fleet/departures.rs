//! The ephemeral nodes that have left. They are out of the roster, and a late message must not bring them back.

use std::collections::{HashSet, VecDeque};

use super::Peer;

/// A message is late by seconds at most, so only the latest departures matter.
const MAX_DEPARTURES: usize = 2048;

/// A node's id and its instance. The node may come back, but as another process.
type Process = (String, Option<String>);

#[derive(Default)]
pub(super) struct Departures {
    processes: HashSet<Process>,
    oldest_first: VecDeque<Process>,
}

fn process_of(peer: &Peer) -> Process {
    (peer.node_id.clone(), peer.instance.clone())
}

impl Departures {
    pub fn add(&mut self, peer: &Peer) {
        if self.processes.insert(process_of(peer)) {
            self.oldest_first.push_back(process_of(peer));
        }
        if self.oldest_first.len() > MAX_DEPARTURES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.processes.remove(&oldest);
        }
    }

    pub fn contains(&self, peer: &Peer) -> bool {
        !self.processes.is_empty() && self.processes.contains(&process_of(peer))
    }
}
