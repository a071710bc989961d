//! The state machine that decides who is in a mesh.
//!
//! A node counts another as alive only if it has heard from it directly. What other nodes report is a reason to dial
//! it, but never evicts or revives it. In each pair, the node with the lower id dials at each heartbeat, and that one
//! exchange tells both that the other is alive.

use std::collections::{BTreeMap, BTreeSet};

use crate::fleet::membership::{self, Event, Membership, milliseconds};
use crate::fleet::roster::{Now, Roster, RosterEntry};
use crate::fleet::{Change, Cut, JoinRequest, JoinResponse, Member, Peer, RosterGap, Status, Timing};
use crate::token::hex;

/// A fleet should move to NATS long before it has this many nodes.
const MAX_MEMBERS: usize = 1024;
const SEED_RETRY_MS: i64 = 500;
const MAX_SEEDS_REPORTED: usize = 3;
/// While a fleet forms, a dial that cannot wait for a heartbeat waits this long, so that one serves many changes.
const DIAL_SOON_MS: i64 = 500;
/// Once in this many heartbeats a node dials all the others. That shows a link which works only one way, and finds an
/// overdue node that is back.
const FULL_ROUND_HEARTBEATS: u64 = 30;

/// A command to send a join request. The link must answer it with one [`DialResult`].
#[derive(Debug)]
pub(crate) struct Dial {
    pub url: String,
    pub request: Box<JoinRequest>,
}

pub(crate) struct DialResult {
    pub url: String,
    pub outcome: Result<Box<JoinResponse>, String>,
}

type Effect = membership::Effect<Dial>;

#[derive(Default)]
struct Seed {
    /// The node that last answered there.
    node_id: Option<String>,
    failure: Option<String>,
}

pub(crate) struct Gossip {
    roster: Roster,
    heartbeat: i64,
    eviction: i64,
    /// The seeds, by URL.
    seeds: BTreeMap<String, Seed>,
    dialling: BTreeSet<String>,
    /// The nodes whose rosters differed from this one's when they last called.
    with_different_roster: BTreeSet<String>,
    /// The nodes that this one failed to reach at its last try.
    undialable: BTreeSet<String>,
    /// The nodes to dial before the next heartbeat, and when.
    dial_soon: BTreeSet<String>,
    dial_soon_at: Option<i64>,
    heartbeats: u64,
    last_heartbeat: i64,
    last_seed_try: i64,
    /// After this node was itself stopped, the others get time to answer before any is evicted.
    no_eviction_before: i64,
    effects: Vec<Effect>,
}

impl Membership for Gossip {
    type LinkEvent = DialResult;
    type Command = Dial;

    fn apply(&mut self, event: Event<DialResult>, now: Now) -> Vec<Effect> {
        if now.tick - self.last_heartbeat > 2 * self.heartbeat {
            (self.last_heartbeat, self.no_eviction_before) = (now.tick, now.tick + self.eviction);
        }
        match event {
            Event::Heartbeat => self.on_heartbeat(now),
            Event::Timer => {
                self.evict(now);
                self.try_seeds(now);
                self.dial_those_due(now);
            }
            Event::RosterUsed => {}
            // Nothing needs sending, because each exchange of heartbeats carries both names.
            Event::Renamed(name) => self.roster.rename(name),
            Event::Relabelled(labels) => self.roster.relabel(labels),
            Event::Restarted => self.restart(now),
            Event::Leave => self.send_leave(now),
            Event::Link(DialResult { url, outcome }) => {
                self.note_seed(&url, outcome.as_ref().err());
                match outcome {
                    Ok(response) => self.handle_join_response(&url, *response, now),
                    Err(_) => self.dial_failed(&url, now),
                }
            }
        }
        std::mem::take(&mut self.effects)
    }

    fn next_timer(&self) -> Option<i64> {
        let evictions = self.alive().map(|entry| (entry.last_seen + self.eviction).max(self.no_eviction_before));
        let seed_try = self.silent_seeds().next().map(|_| self.last_seed_try + SEED_RETRY_MS);
        evictions.chain(seed_try).chain(self.dial_soon_at).min()
    }

    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn roster_mut(&mut self) -> &mut Roster {
        &mut self.roster
    }

    /// Reports each seed that has not answered and is not a known node, since it may lead to any number of other nodes.
    fn gaps(&self, _: Now) -> Vec<RosterGap> {
        let is_known = |url: &String| {
            self.roster
                .others()
                .map(|entry| &entry.peer)
                .chain([self.roster.own()])
                .any(|peer| peer.advertise_url == *url)
        };
        let gap = |(url, seed): (&String, &Seed)| RosterGap {
            what: format!("any nodes that only the seed {url} knows"),
            why: seed.failure.clone().unwrap_or("it has not answered yet".into()),
            fix: "start it, or correct --join-url or the token",
        };
        self.silent_seeds().filter(|(url, _)| !is_known(url)).take(MAX_SEEDS_REPORTED).map(gap).collect()
    }
}

impl Gossip {
    pub fn new(own: Peer, timing: Timing, seeds: Vec<String>, stored_members: Vec<Member>, now: Now) -> Self {
        let mut gossip = Self {
            roster: Roster::new(own, MAX_MEMBERS, timing),
            heartbeat: milliseconds(timing.heartbeat),
            eviction: milliseconds(timing.eviction),
            seeds: seeds.into_iter().map(|url| (url, Seed::default())).collect(),
            dialling: BTreeSet::new(),
            with_different_roster: BTreeSet::new(),
            undialable: BTreeSet::new(),
            dial_soon: BTreeSet::new(),
            dial_soon_at: None,
            heartbeats: 0,
            last_heartbeat: now.tick,
            last_seed_try: now.tick,
            no_eviction_before: now.tick,
            effects: Vec::new(),
        };
        for member in stored_members.into_iter().filter(|member| !member.peer.advertise_url.is_empty()) {
            let url = member.peer.advertise_url.clone();
            gossip.record_second_hand(member.peer, member.status, member.last_seen_seconds, now);
            // Even a node that had left is dialled, since it may have come back while this node was down.
            gossip.dial(url, now);
        }
        gossip
    }

    fn restart(&mut self, now: Now) {
        *self = Self {
            roster: self.roster.take_rebuilt(),
            seeds: std::mem::take(&mut self.seeds),
            dialling: BTreeSet::new(),
            with_different_roster: BTreeSet::new(),
            undialable: BTreeSet::new(),
            dial_soon: BTreeSet::new(),
            dial_soon_at: None,
            last_heartbeat: now.tick,
            last_seed_try: now.tick,
            // This node could not hear the others while it was down, so their silence proves nothing.
            no_eviction_before: now.tick + self.eviction,
            effects: Vec::new(),
            ..*self
        };
        // The interrupted event may have changed the roster without asking for it to be saved.
        self.effects.extend(self.roster.others().next().map(|_| Effect::Save));
        for url in self.urls(|entry| entry.status != Status::Left) {
            self.dial(url, now);
        }
    }

    /// Answers another node's join request. The error says why the request is refused.
    pub fn handle_join_request(
        &mut self,
        request: JoinRequest,
        now: Now,
    ) -> (Result<JoinResponse, String>, Vec<Effect>) {
        let response = request.peer.dialable().and_then(|peer| match self.roster.make_room(&peer.node_id) {
            true => Ok(self.respond(JoinRequest { peer, ..request }, now)),
            false => Err("this node's roster is full".into()),
        });
        (response, std::mem::take(&mut self.effects))
    }

    fn respond(&mut self, JoinRequest { peer, digest, leaving }: JoinRequest, now: Now) -> JoinResponse {
        let (id, wants_tools) = (peer.node_id.clone(), peer.tools.is_some() || digest.is_none());
        // If this id was alive at another address, the sender has moved or is a clone. The reply gives it that address,
        // so that it can dial it and find out which.
        let elsewhere =
            |entry: &&RosterEntry| entry.status == Status::Alive && entry.peer.advertise_url != peer.advertise_url;
        let same_id_elsewhere = self.roster.get(&id).filter(elsewhere).map(|entry| entry.peer.clone());
        let before = self.roster.get(&id).filter(|entry| entry.peer.instance == peer.instance);
        let is_first_contact = before.is_none_or(|entry| entry.status != Status::Alive);
        if before.is_none() {
            self.undialable.remove(&id);
        }
        let cannot_dial_back = self.undialable.contains(&id);
        if leaving {
            self.record_leave(&peer, now)
        } else {
            self.record_direct_contact(peer, cannot_dial_back.then_some(Cut::Outbound), now)
        }

        let members = if leaving || digest == Some(self.digest()) {
            Vec::new()
        } else if digest.is_none() {
            self.roster.members(now)
        } else {
            self.with_different_roster.insert(id.clone());
            // A node that this one knows only from another's report is not passed on until it has been dialled.
            let tried = self.roster.others().filter(|entry| entry.status != Status::Unconfirmed);
            tried.map(|entry| entry.summary(now)).collect()
        };
        // A newcomer may know nodes that this one does not. Only a first contact is followed up so soon, since two nodes
        // whose rosters differ for good would otherwise dial each other without end.
        if is_first_contact && (cannot_dial_back || self.with_different_roster.contains(&id)) {
            self.dial_soon(id, now);
        }
        let (alive, absent): (Vec<_>, _) = members.into_iter().partition(|member| member.status == Status::Alive);
        let peers =
            alive.into_iter().map(|member| member.peer).chain(same_id_elsewhere.filter(|_| digest.is_some())).collect();
        JoinResponse { peer: self.introduction(wants_tools, now), peers, absent, cannot_dial_back, orders: None }
    }

    /// Returns a digest of the live nodes' ids. It does not depend on their order, so nodes that agree have the same
    /// one.
    fn digest(&self) -> String {
        let fnv = |peer: &Peer| {
            (peer.node_id.bytes())
                .fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        };
        let alive = self.alive().map(|entry| &entry.peer).chain([self.roster.own()]);
        hex(&alive.map(fnv).fold(0, u64::wrapping_add).to_be_bytes())
    }

    fn send_leave(&mut self, now: Now) {
        let request = Box::new(JoinRequest { peer: self.introduction(false, now), digest: None, leaving: true });
        // A node that is being dialled may already list this one.
        let mut urls = self.dialling.clone();
        urls.extend(self.urls(|entry| entry.status == Status::Alive));
        for url in urls {
            self.effects.push(Effect::Command(Dial { url, request: request.clone() }));
        }
        // The roster is saved so that the store has the time at which each node was last seen.
        self.effects.extend(self.roster.others().next().map(|_| Effect::Save));
    }

    fn alive(&self) -> impl Iterator<Item = &RosterEntry> {
        self.roster.others().filter(|entry| entry.status == Status::Alive)
    }

    fn silent_seeds(&self) -> impl Iterator<Item = (&String, &Seed)> {
        self.seeds.iter().filter(|(_, seed)| seed.node_id.is_none())
    }

    /// Records the outcome of dialling a seed. A failure is logged once, and not at every try.
    fn note_seed(&mut self, url: &str, failure: Option<&String>) {
        if let Some(seed) = self.seeds.get_mut(url).filter(|seed| seed.failure.as_ref() != failure) {
            failure.inspect(|why| tracing::warn!(url, why, "cannot join at this seed; will keep trying"));
            seed.failure = failure.cloned();
        }
    }

    fn on_heartbeat(&mut self, now: Now) {
        self.last_heartbeat = now.tick;
        self.heartbeats += 1;
        if self.roster.forget_unwanted(now) {
            self.effects.push(Effect::Save);
        }
        self.with_different_roster.retain(|id| self.roster.get(id).is_some());
        self.undialable.retain(|id| self.roster.get(id).is_some());
        let is_full_round = self.heartbeats.is_multiple_of(FULL_ROUND_HEARTBEATS);
        let is_due = |entry: &RosterEntry| match entry.status {
            Status::Left => false,
            _ if is_full_round => true,
            // The node with the higher id dials too if it has missed a heartbeat, which happens when only it can open a
            // connection.
            Status::Alive => {
                self.roster.own().node_id < entry.peer.node_id
                    || self.with_different_roster.contains(&entry.peer.node_id)
                    || self.undialable.contains(&entry.peer.node_id)
                    || now.tick - entry.last_seen > self.heartbeat * 3 / 2
            }
            Status::Unconfirmed | Status::Lost => !self.roster.is_overdue(entry, now),
        };
        // A seed is dialled again once its node has gone, since a new node may have taken the address.
        let is_alive = |id: &String| {
            *id == self.roster.own().node_id || self.roster.get(id).is_some_and(|entry| entry.status == Status::Alive)
        };
        let seeds = self.seeds.iter().filter(|(_, seed)| !seed.node_id.as_ref().is_some_and(is_alive));
        for url in self.urls(is_due).into_iter().chain(seeds.map(|(url, _)| url.clone())).collect::<Vec<_>>() {
            self.dial(url, now);
        }
        self.announce(Change::Heartbeat, None, now);
    }

    fn try_seeds(&mut self, now: Now) {
        self.last_seed_try = now.tick;
        for url in self.silent_seeds().map(|(url, _)| url.clone()).collect::<Vec<_>>() {
            self.dial(url, now);
        }
    }

    fn dial_soon(&mut self, id: String, now: Now) {
        self.dial_soon.insert(id);
        self.dial_soon_at.get_or_insert(now.tick + DIAL_SOON_MS);
    }

    fn dial_those_due(&mut self, now: Now) {
        if self.dial_soon_at.take_if(|due| now.tick >= *due).is_some() {
            let mut ids = std::mem::take(&mut self.dial_soon);
            ids.retain(|id| self.with_different_roster.contains(id) || self.undialable.contains(id));
            for url in self.urls(|entry| entry.status != Status::Left && ids.contains(&entry.peer.node_id)) {
                self.dial(url, now);
            }
        }
    }

    /// Dials a node that a call did not reach, to learn whether the way to it is cut.
    pub fn check_link(&mut self, url: String, now: Now) -> Vec<Effect> {
        self.dial(url, now);
        std::mem::take(&mut self.effects)
    }

    fn evict(&mut self, now: Now) {
        let is_silent = |entry: &RosterEntry| {
            entry.status == Status::Alive && now.tick >= (entry.last_seen + self.eviction).max(self.no_eviction_before)
        };
        let silent: Vec<String> =
            self.roster.others().filter(|entry| is_silent(entry)).map(|entry| entry.peer.node_id.clone()).collect();
        for id in silent {
            self.remove(&id, Status::Lost, now);
        }
    }

    fn handle_join_response(&mut self, url: &str, response: JoinResponse, now: Now) {
        let JoinResponse { peer, peers, absent, cannot_dial_back, .. } = response;
        if let Ok(peer) = peer.dialable() {
            let id = peer.node_id.clone();
            self.seeds.entry(url.to_owned()).and_modify(|seed| seed.node_id = Some(id.clone()));
            self.record_direct_contact(peer, cannot_dial_back.then_some(Cut::Inbound), now);
            self.with_different_roster.remove(&id);
            self.undialable.remove(&id);
        }
        self.dial_ended(url);
        for peer in peers {
            self.record_second_hand(peer, Status::Alive, 0.0, now);
        }
        for member in absent {
            self.record_second_hand(member.peer, member.status, member.last_seen_seconds, now);
        }
    }

    fn dial_failed(&mut self, url: &str, now: Now) {
        let there = self.roster.others().filter(|entry| entry.peer.advertise_url == url);
        for (id, status) in Vec::from_iter(there.map(|entry| (entry.peer.node_id.clone(), entry.status))) {
            self.undialable.insert(id.clone());
            // A node that has just started may have been too busy to answer.
            if status == Status::Unconfirmed {
                self.dial_soon(id, now);
            }
        }
        self.dial_ended(url);
    }

    fn dial_ended(&mut self, url: &str) {
        self.dialling.remove(url);
        // An ephemeral node that never answered here has most likely left, and could not know to tell this one.
        let is_unmet = |entry: &RosterEntry| entry.status == Status::Unconfirmed && entry.peer.advertise_url == url;
        if self.roster.forget(|entry| is_unmet(entry) && entry.peer.ephemeral) {
            self.effects.push(Effect::Save);
        }
        self.roster.others_mut().filter(|entry| is_unmet(entry)).for_each(|entry| entry.status = Status::Lost);
    }

    fn record_direct_contact(&mut self, mut peer: Peer, cut: Option<Cut>, now: Now) {
        if peer.node_id == self.roster.own().node_id && !self.yield_id_to(&peer, now) {
            return;
        }
        let id = peer.node_id.clone();
        if self.roster.has_departed(&peer) || !self.roster.make_room(&id) {
            return;
        }
        let before = self.roster.get(&id);
        let is_same_process = before.is_some_and(|entry| entry.peer.instance == peer.instance);
        // This heartbeat was sent before the node left, but arrived later, so it must not revive the node.
        if is_same_process && peer.instance.is_some() && before.is_some_and(|entry| entry.status == Status::Left) {
            return;
        }
        let clock_offset_seconds = peer.last_heartbeat.take().map(|theirs| now.offset_of(theirs));
        peer.tools = peer.tools.or_else(|| before?.peer.tools.clone());
        let was_alive = before.is_some_and(|entry| entry.status == Status::Alive);
        if !was_alive || before.is_some_and(|entry| entry.peer != peer) {
            self.effects.push(Effect::Save);
        }
        self.roster.put(RosterEntry { peer, status: Status::Alive, last_seen: now.tick, clock_offset_seconds, cut });
        self.announce(if was_alive { Change::Heartbeat } else { Change::PeerAdded }, Some(&id), now);
    }

    /// Handles a peer that has this node's id. Returns true if it is a second process, and this one has taken a new id.
    fn yield_id_to(&mut self, other: &Peer, now: Now) -> bool {
        let own = self.roster.own();
        // A message with this node's own address is a late one from its previous process, and not from a clone.
        if other.instance.is_none() || other.instance == own.instance || other.advertise_url == own.advertise_url {
            return false;
        }
        let yields = own.started_after(other);
        if yields {
            self.effects.extend([Effect::TookNewId { old: self.roster.take_new_id() }, Effect::Save]);
        }
        // Whichever process keeps the id, the other nodes may list the wrong one under it, so all are dialled.
        for url in self.urls(|entry| entry.status == Status::Alive) {
            self.dial(url, now);
        }
        yields
    }

    fn record_leave(&mut self, peer: &Peer, now: Now) {
        self.roster.note_departure(peer);
        if let Some(entry) = self.roster.get_mut(&peer.node_id).filter(|entry| entry.peer.instance == peer.instance) {
            entry.last_seen = now.tick;
            self.remove(&peer.node_id, Status::Left, now);
        }
    }

    fn record_second_hand(&mut self, peer: Peer, status: Status, age_seconds: f64, now: Now) {
        // Most reports are of nodes that are already alive here. Validating them would be most of the cost of forming a
        // fleet.
        if self.roster.get(&peer.node_id).is_some_and(|entry| entry.status == Status::Alive) {
            return;
        }
        if status == Status::Alive
            && self.dialling.contains(&peer.advertise_url)
            && self.roster.get(&peer.node_id).is_some()
        {
            return;
        }
        let Ok(peer) = peer.dialable() else { return };
        let (url, last_seen) = (peer.advertise_url.clone(), now.before(age_seconds));
        if self.roster.is_unwanted(&peer, status, last_seen, now) {
            return;
        }
        let may_live = matches!(status, Status::Alive | Status::Unconfirmed);
        let has_room = !self.roster.is_full() || (may_live && self.roster.make_room(&peer.node_id));
        let is_worth_dialling = match self.roster.get(&peer.node_id) {
            _ if peer.node_id == self.roster.own().node_id => url != self.roster.own().advertise_url,
            Some(entry) => {
                let is_new_process = entry.peer.instance != peer.instance;
                if last_seen > entry.last_seen && (is_new_process || entry.status != Status::Left) {
                    let status = if may_live { Status::Lost } else { status };
                    self.roster.put(RosterEntry {
                        peer,
                        status,
                        last_seen,
                        clock_offset_seconds: entry.clock_offset_seconds,
                        cut: None,
                    });
                }
                is_new_process
            }
            None if !has_room => false,
            None => {
                let status = if may_live { Status::Unconfirmed } else { status };
                self.roster.put(RosterEntry { peer, status, last_seen, clock_offset_seconds: None, cut: None });
                self.effects.push(Effect::Save);
                true
            }
        };
        if may_live && is_worth_dialling {
            self.dial(url, now);
        }
    }

    fn remove(&mut self, id: &str, status: Status, now: Now) {
        let Some(entry) = self.roster.get_mut(id) else { return };
        if std::mem::replace(&mut entry.status, status) == Status::Alive {
            self.announce(Change::PeerRemoved, Some(id), now);
        }
        self.roster.forget_if_unwanted(id, now);
        self.effects.push(Effect::Save);
    }

    fn dial(&mut self, url: String, now: Now) {
        if self.dialling.insert(url.clone()) {
            let is_routine = |entry: &RosterEntry| {
                entry.status == Status::Alive && entry.peer.advertise_url == url && entry.peer.tools.is_some()
            };
            let peer = self.introduction(!self.roster.others().any(is_routine), now);
            let request = Box::new(JoinRequest { peer, digest: Some(self.digest()), leaving: false });
            self.effects.push(Effect::Command(Dial { url, request }));
        }
    }

    fn introduction(&self, with_tools: bool, now: Now) -> Peer {
        let own = self.roster.own().clone();
        Peer { tools: own.tools.filter(|_| with_tools), last_heartbeat: Some(now.wall), ..own }
    }

    fn urls(&self, wanted: impl Fn(&RosterEntry) -> bool) -> Vec<String> {
        self.roster.others().filter(|entry| wanted(entry)).map(|entry| entry.peer.advertise_url.clone()).collect()
    }

    /// An `id` of `None` means this node.
    fn announce(&mut self, change: Change, id: Option<&str>, now: Now) {
        self.effects.push(Effect::Announce(self.roster.announcement(change, id, now)));
    }
}
