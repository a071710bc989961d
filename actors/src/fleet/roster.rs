//! The nodes that one node knows of, and the views of them that it gives out.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Member, Peer, Status};
use crate::token::hex;

#[derive(Clone, Copy)]
pub(super) struct Now {
    /// Milliseconds on the local monotonic clock, which alone decides who is alive.
    pub tick: i64,
    pub wall: Timestamp,
}

pub(super) struct Known {
    pub peer: Peer,
    pub status: Status,
    /// While it is alive, when this node last heard from it. Otherwise, when any node did.
    pub seen: i64,
    pub clock_offset_seconds: Option<f64>,
    /// Its roster differed from this one's when it last called.
    pub has_news: bool,
}

pub(super) struct Roster {
    pub own: Peer,
    pub others: BTreeMap<String, Known>,
}

impl Roster {
    /// The same on all nodes that have the same nodes as alive.
    pub fn digest(&self) -> String {
        let alive = self.others.iter().filter(|(_, known)| known.status == Status::Alive).map(|(id, _)| id);
        let fnv = |id: &String| {
            id.bytes()
                .fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        };
        hex(&alive.chain([&self.own.node_id]).map(fnv).fold(0, u64::wrapping_add).to_be_bytes())
    }

    /// What another node needs to dial those that are alive, and to name the others. It may have a hundred of these
    /// to read as it joins, so they are short, and a node tells the rest itself.
    pub fn hearsay(&self, now: Now) -> (Vec<Peer>, Vec<Member>) {
        let (mut alive, mut absent) = (Vec::new(), Vec::new());
        for known in self.others.values() {
            let Peer { node_id, advertise_url, name, labels, instance, .. } = &known.peer;
            let (node_id, advertise_url, name, instance) =
                (node_id.clone(), advertise_url.clone(), name.clone(), instance.clone());
            let labels = labels.clone().filter(|labels| !labels.is_empty());
            let peer = Peer { node_id, advertise_url, name, labels, instance, ..Peer::default() };
            match known.status {
                Status::Alive => alive.push(peer),
                // Hearsay is not passed on until it has been tried.
                Status::Unconfirmed => {}
                status => absent.push(Member {
                    peer,
                    status,
                    last_seen_seconds: (now.tick - known.seen) as f64 / 1000.0,
                    is_self: false,
                    own_name: String::new(),
                    clock_offset_seconds: None,
                }),
            }
        }
        (alive, absent)
    }

    /// Every node, this one included, in order of name.
    pub fn members(&self, now: Now) -> Vec<Member> {
        let mut members: Vec<Member> =
            std::iter::once(None).chain(self.others.values().map(Some)).map(|known| self.member(known, now)).collect();
        members.sort_by(|a, b| a.peer.name.cmp(&b.peer.name));
        members
    }

    /// `None` is this node.
    pub fn member(&self, known: Option<&Known>, now: Now) -> Member {
        let peer = known.map_or(&self.own, |known| &known.peer);
        let age = known.map_or(0, |known| now.tick - known.seen);
        let last_heartbeat = now.wall.checked_sub(SignedDuration::from_millis(age)).ok();
        Member {
            peer: Peer { name: Some(self.distinct_name(peer)), last_heartbeat, ..peer.clone() },
            status: known.map_or(Status::Alive, |known| known.status),
            last_seen_seconds: age as f64 / 1000.0,
            is_self: known.is_none(),
            own_name: peer.name().to_owned(),
            clock_offset_seconds: known.map_or(Some(0.0), |known| known.clock_offset_seconds),
        }
    }

    /// All who share a name get the start of their id added, so that every node comes to the same names.
    fn distinct_name(&self, peer: &Peer) -> String {
        let all = std::iter::once(&self.own).chain(self.others.values().map(|known| &known.peer));
        let mut namesakes = all.filter(|other| other.name() == peer.name() && other.node_id != peer.node_id).peekable();
        let short = peer.node_id.get(..6).unwrap_or(&peer.node_id);
        match namesakes.peek().map(drop) {
            None => peer.name().to_owned(),
            Some(_) if namesakes.any(|other| other.node_id.starts_with(short)) => {
                format!("{}-{}", peer.name(), peer.node_id)
            }
            Some(_) => format!("{}-{short}", peer.name()),
        }
    }
}
