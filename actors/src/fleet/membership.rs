//! The membership state machine: events and the time go in, effects come out.
//!
//! A node is alive only to those who have heard from it directly. What other nodes say of it is a reason to dial it,
//! and never evicts or revives it. Of each pair, the node with the lower id dials at each beat, and that one exchange
//! tells both that the other lives.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::roster::{Known, Now, Roster};
use super::{Announcement, Change, Greeting, Member, Peer, Status, Welcome};

/// Past this, a mesh has long stopped being the right link.
const MAX_MEMBERS: usize = 1024;
const SEED_RETRY_MS: i64 = 500;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub heartbeat: Duration,
    pub eviction: Duration,
    /// How long a node that left or was lost is still named.
    pub retention: Duration,
}

pub(super) enum Event {
    Beat,
    /// The time from [`Membership::next_alarm`] has come.
    Alarm,
    Welcomed {
        url: String,
        welcome: Box<Welcome>,
    },
    Unreachable {
        url: String,
    },
}

#[derive(Debug)]
pub(super) enum Effect {
    /// To be answered by one `Welcomed` or `Unreachable`.
    Dial {
        url: String,
        greeting: Box<Greeting>,
    },
    Announce(Box<Announcement>),
    Save,
    TookNewId {
        old: String,
    },
}

pub(super) struct Membership {
    pub roster: Roster,
    heartbeat: i64,
    eviction: i64,
    retention: i64,
    /// Each seed's URL, and the node that last answered there.
    seeds: BTreeMap<String, Option<String>>,
    dialling: BTreeSet<String>,
    last_beat: i64,
    last_seed_try: i64,
    /// A node that was itself stopped must hear the others out before it evicts them.
    no_eviction_before: i64,
    effects: Vec<Effect>,
}

fn milliseconds(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX / 4)
}

impl Membership {
    pub fn new(own: Peer, timing: Timing, seeds: Vec<String>, remembered: Vec<Member>, now: Now) -> Self {
        let mut membership = Self {
            roster: Roster { own, others: BTreeMap::new() },
            heartbeat: milliseconds(timing.heartbeat),
            eviction: milliseconds(timing.eviction),
            retention: milliseconds(timing.retention),
            seeds: seeds.into_iter().map(|url| (url, None)).collect(),
            dialling: BTreeSet::new(),
            last_beat: now.tick,
            last_seed_try: now.tick,
            no_eviction_before: now.tick,
            effects: Vec::new(),
        };
        for member in remembered {
            let url = member.peer.advertise_url.clone();
            membership.hear_of(member.peer, member.status, member.last_seen_seconds, now);
            // Even one that had left: it may have come back while this node was down.
            membership.dial(url, now);
        }
        membership
    }

    pub fn apply(&mut self, event: Event, now: Now) -> Vec<Effect> {
        if now.tick - self.last_beat > 2 * self.heartbeat {
            (self.last_beat, self.no_eviction_before) = (now.tick, now.tick + self.eviction);
        }
        match event {
            Event::Beat => self.beat(now),
            Event::Alarm => {
                self.evict(now);
                self.try_seeds(now);
            }
            Event::Welcomed { url, welcome } => self.welcomed(&url, *welcome, now),
            Event::Unreachable { url } => self.dial_ended(&url),
        }
        std::mem::take(&mut self.effects)
    }

    pub fn greeted(&mut self, greeting: Greeting, now: Now) -> (Welcome, Vec<Effect>) {
        let Greeting { peer, digest, leaving } = greeting;
        let (id, wants_tools) = (peer.node_id.clone(), peer.tools.is_some() || digest.is_none());
        // If its id was alive elsewhere, it has moved or is a clone. It is told where, to find out which.
        let elsewhere =
            |known: &&Known| known.status == Status::Alive && known.peer.advertise_url != peer.advertise_url;
        let rival = self.roster.others.get(&id).filter(elsewhere).map(|known| known.peer.clone());
        if leaving {
            self.hear_farewell(&peer, now)
        } else {
            self.hear_from(peer, now)
        }

        let mut welcome = Welcome { peer: self.introduction(wants_tools, now), peers: Vec::new(), absent: Vec::new() };
        if !leaving && digest != Some(self.roster.digest()) {
            self.roster.others.entry(id).and_modify(|known| known.has_news = digest.is_some());
            if digest.is_some() {
                (welcome.peers, welcome.absent) = self.roster.hearsay(now);
            } else {
                let (alive, absent) =
                    self.roster.members(now).into_iter().partition(|member| member.status == Status::Alive);
                (welcome.peers, welcome.absent) =
                    (Vec::into_iter(alive).map(|member: Member| member.peer).collect(), absent);
            }
        }
        welcome.peers.extend(rival.filter(|_| digest.is_some()));
        (welcome, std::mem::take(&mut self.effects))
    }

    /// What to tell each node that is alive, as this one stops.
    pub fn farewells(&self, now: Now) -> Vec<(String, Greeting)> {
        let greeting = Greeting { peer: self.introduction(false, now), digest: None, leaving: true };
        self.urls(|known| known.status == Status::Alive).into_iter().map(|url| (url, greeting.clone())).collect()
    }

    /// Seeds that have not answered, and are no known node: a whole fleet may lie behind each.
    pub fn unknown_seeds(&self) -> impl Iterator<Item = &String> {
        let known = self.urls(|_| true);
        let is_unknown = move |url: &String| *url != self.roster.own.advertise_url && !known.contains(url);
        self.seeds.iter().filter(move |(url, id)| id.is_none() && is_unknown(url)).map(|(url, _)| url)
    }

    pub fn next_alarm(&self) -> Option<i64> {
        let alive = self.roster.others.values().filter(|known| known.status == Status::Alive);
        let evictions = alive.map(|known| (known.seen + self.eviction).max(self.no_eviction_before));
        evictions.chain(self.seeds.values().any(Option::is_none).then_some(self.last_seed_try + SEED_RETRY_MS)).min()
    }

    fn beat(&mut self, now: Now) {
        self.last_beat = now.tick;
        let before = self.roster.others.len();
        self.roster.others.retain(|_, known| known.status == Status::Alive || now.tick - known.seen < self.retention);
        if self.roster.others.len() < before {
            self.effects.push(Effect::Save);
        }
        let is_due = |known: &Known| match known.status {
            // The other side dials too if it has missed a beat, as it does when only one can reach the other.
            Status::Alive => {
                self.roster.own.node_id < known.peer.node_id
                    || known.has_news
                    || now.tick - known.seen > self.heartbeat * 3 / 2
            }
            Status::Unconfirmed | Status::Lost => true,
            Status::Left => false,
        };
        // A seed whose node has gone may have been replaced.
        let is_alive = |id: &String| {
            *id == self.roster.own.node_id
                || self.roster.others.get(id).is_some_and(|known| known.status == Status::Alive)
        };
        let seeds = self.seeds.iter().filter(|(_, id)| !id.as_ref().is_some_and(is_alive)).map(|(url, _)| url.clone());
        for url in self.urls(is_due).into_iter().chain(seeds).collect::<Vec<_>>() {
            self.dial(url, now);
        }
        self.announce(Change::Heartbeat, None, now);
    }

    fn try_seeds(&mut self, now: Now) {
        self.last_seed_try = now.tick;
        for url in self.seeds.iter().filter(|(_, id)| id.is_none()).map(|(url, _)| url.clone()).collect::<Vec<_>>() {
            self.dial(url, now);
        }
    }

    fn evict(&mut self, now: Now) {
        let is_silent = |known: &Known| {
            known.status == Status::Alive && now.tick >= (known.seen + self.eviction).max(self.no_eviction_before)
        };
        for id in self
            .roster
            .others
            .iter()
            .filter(|(_, known)| is_silent(known))
            .map(|(id, _)| id.clone())
            .collect::<Vec<_>>()
        {
            self.remove(&id, Status::Lost, now);
        }
    }

    fn welcomed(&mut self, url: &str, Welcome { peer, peers, absent }: Welcome, now: Now) {
        if let Ok(peer) = peer.validated() {
            let id = peer.node_id.clone();
            self.seeds.entry(url.to_owned()).and_modify(|seed| *seed = Some(id.clone()));
            self.hear_from(peer, now);
            self.roster.others.entry(id).and_modify(|known| known.has_news = false);
        }
        self.dial_ended(url);
        for peer in peers {
            self.hear_of(peer, Status::Alive, 0.0, now);
        }
        for member in absent {
            self.hear_of(member.peer, member.status, member.last_seen_seconds, now);
        }
    }

    fn dial_ended(&mut self, url: &str) {
        self.dialling.remove(url);
        let is_there = |known: &&mut Known| known.status == Status::Unconfirmed && known.peer.advertise_url == url;
        self.roster.others.values_mut().filter(is_there).for_each(|known| known.status = Status::Lost);
    }

    fn hear_from(&mut self, mut peer: Peer, now: Now) {
        if peer.node_id == self.roster.own.node_id && !self.yield_id_to(&peer, now) {
            return;
        }
        let id = peer.node_id.clone();
        if !self.roster.others.contains_key(&id) && !self.make_room() {
            return;
        }
        let before = self.roster.others.get(&id);
        let is_same_process = before.is_some_and(|known| known.peer.instance == peer.instance);
        // A heartbeat that its own farewell overtook.
        if is_same_process && peer.instance.is_some() && before.is_some_and(|known| known.status == Status::Left) {
            return;
        }
        let clock_offset_seconds =
            peer.last_heartbeat.take().map(|theirs| theirs.duration_since(now.wall).as_millis() as f64 / 1000.0);
        peer.tools = peer.tools.or_else(|| before?.peer.tools.clone());
        let was_alive = before.is_some_and(|known| known.status == Status::Alive);
        if !was_alive || before.is_some_and(|known| known.peer != peer) {
            self.effects.push(Effect::Save);
        }
        let has_news = before.is_some_and(|known| known.has_news);
        self.roster
            .others
            .insert(id.clone(), Known { peer, status: Status::Alive, seen: now.tick, clock_offset_seconds, has_news });
        self.announce(if was_alive { Change::Heartbeat } else { Change::PeerAdded }, Some(&id), now);
    }

    /// Two processes have this node's id. Both see the same two start times, so both agree that the later gives way.
    fn yield_id_to(&mut self, other: &Peer, now: Now) -> bool {
        let own = &self.roster.own;
        let (Some(instance), true) = (own.instance.clone(), other.instance.is_some() && other.instance != own.instance)
        else {
            return false;
        };
        // A message from this node's last process, still on its way.
        if other.advertise_url == own.advertise_url {
            return false;
        }
        let yields = (own.joined_at, &own.instance) > (other.joined_at, &other.instance);
        if yields {
            let old = std::mem::replace(&mut self.roster.own.node_id, instance);
            self.effects.extend([Effect::TookNewId { old }, Effect::Save]);
        }
        // Either way, the others may have the wrong one at this id.
        for url in self.urls(|known| known.status == Status::Alive) {
            self.dial(url, now);
        }
        yields
    }

    fn hear_farewell(&mut self, peer: &Peer, now: Now) {
        if let Some(known) =
            self.roster.others.get_mut(&peer.node_id).filter(|known| known.peer.instance == peer.instance)
        {
            known.seen = now.tick;
            self.remove(&peer.node_id, Status::Left, now);
        }
    }

    fn hear_of(&mut self, peer: Peer, status: Status, age_seconds: f64, now: Now) {
        // Most of what is heard is of these, and checking it would be most of the cost of forming a fleet.
        if self.roster.others.get(&peer.node_id).is_some_and(|known| known.status == Status::Alive) {
            return;
        }
        if status == Status::Alive
            && self.dialling.contains(&peer.advertise_url)
            && self.roster.others.contains_key(&peer.node_id)
        {
            return;
        }
        let Ok(peer) = peer.validated() else { return };
        let (url, seen) = (peer.advertise_url.clone(), now.tick - (age_seconds.clamp(0.0, 1e12) * 1000.0) as i64);
        let may_live = matches!(status, Status::Alive | Status::Unconfirmed);
        let is_new = !self.roster.others.contains_key(&peer.node_id);
        let is_full = is_new && self.roster.others.len() >= MAX_MEMBERS && !(may_live && self.make_room());
        let is_worth_dialling = match self.roster.others.get_mut(&peer.node_id) {
            _ if peer.node_id == self.roster.own.node_id => url != self.roster.own.advertise_url,
            Some(known) => {
                let is_new_process = known.peer.instance != peer.instance;
                if seen > known.seen && (is_new_process || known.status != Status::Left) {
                    let status = if may_live { Status::Lost } else { status };
                    (known.peer, known.seen, known.status) = (peer, seen, status);
                }
                is_new_process
            }
            None if is_full || now.tick - seen >= self.retention => false,
            None => {
                let status = if may_live { Status::Unconfirmed } else { status };
                self.roster.others.insert(
                    peer.node_id.clone(),
                    Known { peer, status, seen, clock_offset_seconds: None, has_news: false },
                );
                self.effects.push(Effect::Save);
                true
            }
        };
        if may_live && is_worth_dialling {
            self.dial(url, now);
        }
    }

    /// A full roster forgets the node that has been gone longest. False if all are alive.
    pub fn make_room(&mut self) -> bool {
        if self.roster.others.len() < MAX_MEMBERS {
            return true;
        }
        let gone = self.roster.others.iter().filter(|(_, known)| known.status != Status::Alive);
        let oldest = gone.min_by_key(|(_, known)| known.seen).map(|(id, _)| id.clone());
        oldest.is_some_and(|id| self.roster.others.remove(&id).is_some())
    }

    fn remove(&mut self, id: &str, status: Status, now: Now) {
        let Some(known) = self.roster.others.get_mut(id) else { return };
        if std::mem::replace(&mut known.status, status) == Status::Alive {
            self.announce(Change::PeerRemoved, Some(id), now);
        }
        self.effects.push(Effect::Save);
    }

    fn dial(&mut self, url: String, now: Now) {
        if self.dialling.insert(url.clone()) {
            let is_routine = |known: &Known| {
                known.status == Status::Alive && known.peer.advertise_url == url && known.peer.tools.is_some()
            };
            let peer = self.introduction(!self.roster.others.values().any(is_routine), now);
            let greeting = Box::new(Greeting { peer, digest: Some(self.roster.digest()), leaving: false });
            self.effects.push(Effect::Dial { url, greeting });
        }
    }

    fn introduction(&self, with_tools: bool, now: Now) -> Peer {
        let own = self.roster.own.clone();
        Peer { tools: own.tools.filter(|_| with_tools), last_heartbeat: Some(now.wall), ..own }
    }

    fn urls(&self, wanted: impl Fn(&Known) -> bool) -> Vec<String> {
        self.roster
            .others
            .values()
            .filter(|known| wanted(known))
            .map(|known| known.peer.advertise_url.clone())
            .collect()
    }

    /// `None` is this node.
    fn announce(&mut self, change: Change, id: Option<&str>, now: Now) {
        let member = self.roster.member(id.and_then(|id| self.roster.others.get(id)), now);
        self.effects.push(Effect::Announce(Box::new(Announcement { change, member })));
    }
}
