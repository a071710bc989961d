//! Makes node names unique. When several nodes share a name, each gets the start of its id as a suffix, so every node
//! arrives at the same names without asking the others.

use std::collections::HashMap;

use super::Peer;

const SHORT_ID_BYTES: usize = 6;

#[derive(Default)]
struct NodesWithName {
    count: usize,
    by_short_id: HashMap<String, usize>,
}

#[derive(Default)]
pub(super) struct NameIndex(HashMap<String, NodesWithName>);

fn start_of(node_id: &str, bytes: usize) -> &str {
    node_id.get(..bytes).unwrap_or(node_id)
}

/// Returns the peer's name, followed by this many bytes of its id.
pub fn with_suffix(peer: &Peer, bytes: usize) -> String {
    format!("{}-{}", peer.name(), start_of(&peer.node_id, bytes))
}

impl NameIndex {
    pub fn add(&mut self, peer: &Peer) {
        let nodes = self.0.entry(peer.name().to_owned()).or_default();
        nodes.count += 1;
        *nodes.by_short_id.entry(start_of(&peer.node_id, SHORT_ID_BYTES).to_owned()).or_default() += 1;
    }

    pub fn remove(&mut self, peer: &Peer) {
        let Some(nodes) = self.0.get_mut(peer.name()) else { return };
        let short = start_of(&peer.node_id, SHORT_ID_BYTES);
        if let Some(others) = nodes.by_short_id.remove(short).map(|count| count - 1).filter(|count| *count > 0) {
            nodes.by_short_id.insert(short.to_owned(), others);
        }
        nodes.count -= 1;
        if nodes.count == 0 {
            self.0.remove(peer.name());
        }
    }

    pub fn count(&self, name: &str) -> usize {
        self.0.get(name).map_or(0, |nodes| nodes.count)
    }

    pub fn distinct_name(&self, peer: &Peer) -> String {
        match self.0.get(peer.name()).filter(|nodes| nodes.count > 1) {
            None => peer.name().to_owned(),
            Some(nodes) if nodes.by_short_id.len() == nodes.count => with_suffix(peer, SHORT_ID_BYTES),
            Some(_) => with_suffix(peer, usize::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_is_as_long_as_it_must_be_and_goes_once_the_name_is_unique() {
        let web = |id: &str| Peer { node_id: id.into(), name: Some("web".into()), ..Peer::default() };
        let (one, unlike, alike) = (web("aaaaaa11"), web("bbbbbb22"), web("aaaaaa33"));
        let mut names = NameIndex::default();
        let mut after = |change: fn(&mut NameIndex, &Peer), peer| {
            change(&mut names, peer);
            names.distinct_name(&one)
        };
        assert_eq!(after(NameIndex::add, &one), "web");
        assert_eq!(after(NameIndex::add, &unlike), "web-aaaaaa");
        assert_eq!(after(NameIndex::add, &alike), "web-aaaaaa11");
        assert_eq!(after(NameIndex::remove, &alike), "web-aaaaaa");
        assert_eq!(after(NameIndex::remove, &unlike), "web");
    }
}
