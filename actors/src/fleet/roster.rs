//! The nodes that this node knows of.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use jiff::{SignedDuration, Timestamp};

use super::departures::Departures;
use super::membership::milliseconds;
use super::name_index::NameIndex;
use super::{Announcement, Change, Cut, Member, Peer, Status, Timing};
use crate::orders::Retirement;

#[derive(Clone, Copy)]
pub(crate) struct Now {
    /// Milliseconds on the local monotonic clock, which alone decides who is alive.
    pub tick: i64,
    pub wall: Timestamp,
}

impl Now {
    /// Converts an age that another node reported into a local tick.
    pub fn before(self, age_seconds: f64) -> i64 {
        self.tick - (age_seconds.clamp(0.0, 1e12) * 1000.0) as i64
    }

    /// Returns how far another node's clock is ahead of this one's, in seconds.
    pub fn offset_of(self, theirs: Timestamp) -> f64 {
        theirs.duration_since(self.wall).as_millis() as f64 / 1000.0
    }
}

pub(crate) struct RosterEntry {
    /// The id and the name must change only through [`Roster::put`], which keeps the name index up to date.
    pub peer: Peer,
    pub status: Status,
    /// For a live node, the tick at which this node last heard from it. For any other, the tick at which any node did.
    pub last_seen: i64,
    pub clock_offset_seconds: Option<f64>,
    pub cut: Option<Cut>,
}

impl RosterEntry {
    pub fn is_gone(&self) -> bool {
        matches!(self.status, Status::Left | Status::Lost)
    }

    /// Returns only what another node needs to reach this one or to name it. A reply may hold thousands of these, and
    /// each node sends its other details itself.
    pub fn summary(&self, now: Now) -> Member {
        let Peer { node_id, advertise_url, name, labels, instance, ephemeral, .. } = self.peer.clone();
        let labels = labels.filter(|labels| !labels.is_empty());
        Member {
            peer: Peer { node_id, advertise_url, name, labels, instance, ephemeral, ..Peer::default() },
            status: self.status,
            last_seen_seconds: (now.tick - self.last_seen) as f64 / 1000.0,
            is_self: false,
            own_name: String::new(),
            clock_offset_seconds: None,
            is_overdue: false,
            cut: None,
        }
    }
}

pub(crate) struct Roster {
    own: Peer,
    others: BTreeMap<String, RosterEntry>,
    name_index: NameIndex,
    capacity: usize,
    timing: Timing,
    /// The ids of the nodes that standing orders have retired.
    retired: BTreeSet<String>,
    departures: Departures,
}

impl Roster {
    pub fn new(own: Peer, capacity: usize, timing: Timing) -> Self {
        let mut name_index = NameIndex::default();
        name_index.add(&own);
        let (others, retired, departures) = Default::default();
        Self { own, others, name_index, capacity, timing, retired, departures }
    }

    /// Moves the nodes into a new roster. The index of names is built again, since a panic may have left it out of step.
    pub fn take_rebuilt(&mut self) -> Self {
        let mut rebuilt = Self::new(self.own.clone(), self.capacity, self.timing);
        rebuilt.retired = std::mem::take(&mut self.retired);
        rebuilt.departures = std::mem::take(&mut self.departures);
        for entry in std::mem::take(&mut self.others).into_values() {
            rebuilt.put(entry);
        }
        rebuilt
    }

    pub fn own(&self) -> &Peer {
        &self.own
    }

    /// Makes this process's instance id the node's id, and returns the old id.
    pub fn take_new_id(&mut self) -> String {
        self.name_index.remove(&self.own);
        let new = self.own.instance.clone().unwrap_or_default();
        let old = std::mem::replace(&mut self.own.node_id, new);
        self.name_index.add(&self.own);
        old
    }

    pub fn rename(&mut self, name: String) {
        self.name_index.remove(&self.own);
        self.own.name = Some(name);
        self.name_index.add(&self.own);
    }

    pub fn relabel(&mut self, labels: BTreeMap<String, String>) {
        self.own.labels = Some(labels);
    }

    pub fn get(&self, id: &str) -> Option<&RosterEntry> {
        self.others.get(id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut RosterEntry> {
        self.others.get_mut(id)
    }

    /// Returns every node but this one, in order of id.
    pub fn others(&self) -> impl Iterator<Item = &RosterEntry> {
        self.others.values()
    }

    pub fn others_mut(&mut self) -> impl Iterator<Item = &mut RosterEntry> {
        self.others.values_mut()
    }

    pub fn others_after(&self, id: &str) -> impl Iterator<Item = &RosterEntry> {
        self.others.range::<str, _>((Bound::Excluded(id), Bound::Unbounded)).map(|(_, entry)| entry)
    }

    pub fn put(&mut self, mut entry: RosterEntry) {
        // Most nodes have the same tools, and can share one list.
        if entry.peer.tools == self.own.tools {
            entry.peer.tools.clone_from(&self.own.tools);
        }
        self.name_index.add(&entry.peer);
        if let Some(replaced) = self.others.insert(entry.peer.node_id.clone(), entry) {
            self.name_index.remove(&replaced.peer);
        }
    }

    pub fn set_retired(&mut self, ids: BTreeSet<String>) {
        self.retired = ids;
    }

    pub fn is_retired(&self, id: &str) -> bool {
        self.retired.contains(id)
    }

    /// Notes that a process has said goodbye, whether or not it is in the roster.
    pub fn note_departure(&mut self, peer: &Peer) {
        if peer.ephemeral {
            self.departures.add(peer);
        }
    }

    pub fn has_departed(&self, peer: &Peer) -> bool {
        self.departures.contains(peer)
    }

    /// Whether a node that this one does not hear itself has no place in the roster. Any other stays, however long it is
    /// gone. A lost ephemeral node stays for a second eviction time, in which a short partition can heal.
    pub fn is_unwanted(&self, peer: &Peer, status: Status, last_seen: i64, now: Now) -> bool {
        let is_long_silent = now.tick - last_seen >= 2 * milliseconds(self.timing.eviction);
        self.is_retired(&peer.node_id)
            || self.has_departed(peer)
            || (peer.ephemeral && (status == Status::Left || is_long_silent))
    }

    fn should_forget(&self, entry: &RosterEntry, now: Now) -> bool {
        entry.status != Status::Alive && self.is_unwanted(&entry.peer, entry.status, entry.last_seen, now)
    }

    /// Removes the retired nodes and the ephemeral ones that have gone, and returns whether there were any.
    pub fn forget_unwanted(&mut self, now: Now) -> bool {
        let unwanted = self.others().filter(|entry| self.should_forget(entry, now));
        let ids = Vec::from_iter(unwanted.map(|entry| entry.peer.node_id.clone()));
        ids.iter().for_each(|id| self.forget_if_unwanted(id, now));
        !ids.is_empty()
    }

    pub fn forget_if_unwanted(&mut self, id: &str, now: Now) {
        if self.get(id).is_some_and(|entry| self.should_forget(entry, now))
            && let Some(entry) = self.others.remove(id)
        {
            self.name_index.remove(&entry.peer);
            if entry.status == Status::Left {
                self.note_departure(&entry.peer);
            }
        }
    }

    pub fn is_overdue(&self, entry: &RosterEntry, now: Now) -> bool {
        entry.is_gone() && now.tick - entry.last_seen >= milliseconds(self.timing.retention)
    }

    /// Whether exactly two nodes have this name. With more, no one can tell which of them a new node replaces.
    pub fn is_name_of_two(&self, name: &str) -> bool {
        self.name_index.count(name) == 2
    }

    /// Returns the nodes that have gone, and whose name a node has taken that was made since. A namesake that ran
    /// beside one, or that has only restarted, does not replace it.
    pub fn replaced(&self, now: Now) -> Vec<Retirement> {
        let alive = self.others().filter(|entry| entry.status == Status::Alive);
        let alive = alive.map(|entry| (&entry.peer, entry.clock_offset_seconds)).chain([(&self.own, None)]);
        let new = alive.filter(|(peer, _)| peer.first_run && !peer.ephemeral && self.is_name_of_two(peer.name()));
        let new: BTreeMap<&str, _> = new.map(|(peer, clock_offset)| (peer.name(), (peer, clock_offset))).collect();
        let retirement = |old: &RosterEntry| {
            let (peer, clock_offset) = new.get(old.peer.name())?;
            let started = now.before(clock_offset.unwrap_or(0.0) - now.offset_of(peer.joined_at?));
            (old.last_seen < started).then(|| Retirement {
                node_id: old.peer.node_id.clone(),
                node: old.peer.name().to_owned(),
                replaced_by: Some(peer.node_id.clone()),
            })
        };
        self.others().filter(|entry| entry.is_gone()).filter_map(retirement).collect()
    }

    /// Removes the matching nodes, and returns whether there were any.
    pub fn forget(&mut self, is_unwanted: impl Fn(&RosterEntry) -> bool) -> bool {
        let before = self.others.len();
        self.others.retain(|_, entry| {
            let is_unwanted = is_unwanted(entry);
            if is_unwanted {
                self.name_index.remove(&entry.peer);
            }
            !is_unwanted
        });
        self.others.len() < before
    }

    pub fn is_full(&self) -> bool {
        self.others.len() >= self.capacity
    }

    /// Makes room for a node with this id. A full roster forgets the node that has been gone longest. Returns false if
    /// it is full of live nodes.
    pub fn make_room(&mut self, id: &str) -> bool {
        if !self.is_full() || self.others.contains_key(id) {
            return true;
        }
        let gone = self.others().filter(|entry| entry.status != Status::Alive);
        let oldest = gone.min_by_key(|entry| entry.last_seen).map(|entry| entry.peer.node_id.clone());
        oldest.is_some_and(|id| self.forget(|entry| entry.peer.node_id == id))
    }

    /// Returns every node, this one included, in order of name.
    pub fn members(&self, now: Now) -> Vec<Member> {
        let mut members: Vec<Member> =
            std::iter::once(None).chain(self.others().map(Some)).map(|entry| self.member(entry, now)).collect();
        members.sort_by(|a, b| a.peer.name.cmp(&b.peer.name));
        members
    }

    /// An `id` of `None` means this node.
    pub fn announcement(&self, change: Change, id: Option<&str>, now: Now) -> Box<Announcement> {
        Box::new(Announcement { change, member: self.member(id.and_then(|id| self.get(id)), now) })
    }

    fn member(&self, entry: Option<&RosterEntry>, now: Now) -> Member {
        let peer = entry.map_or(&self.own, |entry| &entry.peer);
        let age = entry.map_or(0, |entry| now.tick - entry.last_seen);
        let last_heartbeat = now.wall.checked_sub(SignedDuration::from_millis(age)).ok();
        Member {
            peer: Peer { name: Some(self.name_index.distinct_name(peer)), last_heartbeat, ..peer.clone() },
            status: entry.map_or(Status::Alive, |entry| entry.status),
            last_seen_seconds: age as f64 / 1000.0,
            is_self: entry.is_none(),
            own_name: peer.name().to_owned(),
            clock_offset_seconds: entry.map_or(Some(0.0), |entry| entry.clock_offset_seconds),
            is_overdue: entry.is_some_and(|entry| self.is_overdue(entry, now)),
            cut: entry.filter(|entry| entry.status == Status::Alive).and_then(|entry| entry.cut),
        }
    }
}
