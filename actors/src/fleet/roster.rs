//! The nodes that one node knows of, and the views of them that it gives out.

use std::collections::BTreeMap;
use std::ops::Bound;

use jiff::{SignedDuration, Timestamp};

use super::namesakes::Namesakes;
use super::{Announcement, Change, Member, Peer, Status};

#[derive(Clone, Copy)]
pub(crate) struct Now {
    /// Milliseconds on the local monotonic clock, which alone decides who is alive.
    pub tick: i64,
    pub wall: Timestamp,
}

impl Now {
    /// The tick of a moment that another node gave as an age.
    pub fn before(self, age_seconds: f64) -> i64 {
        self.tick - (age_seconds.clamp(0.0, 1e12) * 1000.0) as i64
    }

    /// How far another clock is ahead, in seconds.
    pub fn offset_of(self, theirs: Timestamp) -> f64 {
        theirs.duration_since(self.wall).as_millis() as f64 / 1000.0
    }
}

pub(crate) struct Known {
    /// Its id and name change only through [`Roster::put`].
    pub peer: Peer,
    pub status: Status,
    /// While it is alive, when this node last heard from it. Otherwise, when any node did.
    pub seen: i64,
    pub clock_offset_seconds: Option<f64>,
}

impl Known {
    /// What another node needs to reach it or to name it. There may be thousands to read, so it is short, and a node
    /// tells the rest itself.
    pub fn hearsay(&self, now: Now) -> Member {
        let Peer { node_id, advertise_url, name, labels, instance, .. } = self.peer.clone();
        let labels = labels.filter(|labels| !labels.is_empty());
        Member {
            peer: Peer { node_id, advertise_url, name, labels, instance, ..Peer::default() },
            status: self.status,
            last_seen_seconds: (now.tick - self.seen) as f64 / 1000.0,
            is_self: false,
            own_name: String::new(),
            clock_offset_seconds: None,
        }
    }
}

pub(crate) struct Roster {
    own: Peer,
    others: BTreeMap<String, Known>,
    namesakes: Namesakes,
    capacity: usize,
}

impl Roster {
    pub fn new(own: Peer, capacity: usize) -> Self {
        let mut namesakes = Namesakes::default();
        namesakes.add(&own);
        Self { own, others: BTreeMap::new(), namesakes, capacity }
    }

    /// Moves the nodes into a new roster. The index of names is built again, since a panic may have left it out of step.
    pub fn take_rebuilt(&mut self) -> Self {
        let mut rebuilt = Self::new(self.own.clone(), self.capacity);
        for known in std::mem::take(&mut self.others).into_values() {
            rebuilt.put(known);
        }
        rebuilt
    }

    pub fn own(&self) -> &Peer {
        &self.own
    }

    /// This node's instance becomes its id. Returns the old one.
    pub fn take_new_id(&mut self) -> String {
        self.namesakes.remove(&self.own);
        let new = self.own.instance.clone().unwrap_or_default();
        let old = std::mem::replace(&mut self.own.node_id, new);
        self.namesakes.add(&self.own);
        old
    }

    pub fn rename(&mut self, name: String) {
        self.namesakes.remove(&self.own);
        self.own.name = Some(name);
        self.namesakes.add(&self.own);
    }

    pub fn get(&self, id: &str) -> Option<&Known> {
        self.others.get(id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Known> {
        self.others.get_mut(id)
    }

    /// In order of id.
    pub fn others(&self) -> impl Iterator<Item = &Known> {
        self.others.values()
    }

    pub fn others_mut(&mut self) -> impl Iterator<Item = &mut Known> {
        self.others.values_mut()
    }

    pub fn others_after(&self, id: &str) -> impl Iterator<Item = &Known> {
        self.others.range::<str, _>((Bound::Excluded(id), Bound::Unbounded)).map(|(_, known)| known)
    }

    pub fn put(&mut self, mut known: Known) {
        // Most nodes have the same tools, and can share one list.
        if known.peer.tools == self.own.tools {
            known.peer.tools.clone_from(&self.own.tools);
        }
        self.namesakes.add(&known.peer);
        if let Some(replaced) = self.others.insert(known.peer.node_id.clone(), known) {
            self.namesakes.remove(&replaced.peer);
        }
    }

    /// Whether any were forgotten.
    pub fn forget(&mut self, is_unwanted: impl Fn(&Known) -> bool) -> bool {
        let before = self.others.len();
        self.others.retain(|_, known| {
            let is_unwanted = is_unwanted(known);
            if is_unwanted {
                self.namesakes.remove(&known.peer);
            }
            !is_unwanted
        });
        self.others.len() < before
    }

    pub fn is_full(&self) -> bool {
        self.others.len() >= self.capacity
    }

    /// For this id. A full roster forgets the node that has been gone longest. False if all are alive.
    pub fn make_room(&mut self, id: &str) -> bool {
        if !self.is_full() || self.others.contains_key(id) {
            return true;
        }
        let gone = self.others().filter(|known| known.status != Status::Alive);
        let oldest = gone.min_by_key(|known| known.seen).map(|known| known.peer.node_id.clone());
        oldest.is_some_and(|id| self.forget(|known| known.peer.node_id == id))
    }

    /// Every node, this one included, in order of name.
    pub fn members(&self, now: Now) -> Vec<Member> {
        let mut members: Vec<Member> =
            std::iter::once(None).chain(self.others().map(Some)).map(|known| self.member(known, now)).collect();
        members.sort_by(|a, b| a.peer.name.cmp(&b.peer.name));
        members
    }

    /// `None` is this node.
    pub fn announcement(&self, change: Change, id: Option<&str>, now: Now) -> Box<Announcement> {
        Box::new(Announcement { change, member: self.member(id.and_then(|id| self.get(id)), now) })
    }

    fn member(&self, known: Option<&Known>, now: Now) -> Member {
        let peer = known.map_or(&self.own, |known| &known.peer);
        let age = known.map_or(0, |known| now.tick - known.seen);
        let last_heartbeat = now.wall.checked_sub(SignedDuration::from_millis(age)).ok();
        Member {
            peer: Peer { name: Some(self.namesakes.distinct_name(peer)), last_heartbeat, ..peer.clone() },
            status: known.map_or(Status::Alive, |known| known.status),
            last_seen_seconds: age as f64 / 1000.0,
            is_self: known.is_none(),
            own_name: peer.name().to_owned(),
            clock_offset_seconds: known.map_or(Some(0.0), |known| known.clock_offset_seconds),
        }
    }
}
