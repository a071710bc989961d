//! Who is in a mesh.
//!
//! A node is alive only to those who have heard from it directly. What other nodes say of it is a reason to dial it,
//! and never evicts or revives it. Of each pair, the node with the lower id dials at each beat, and that one exchange
//! tells both that the other lives.

use std::collections::{BTreeMap, BTreeSet};

use crate::fleet::membership::{self, Event, Membership, milliseconds};
use crate::fleet::roster::{Known, Now, Roster};
use crate::fleet::{Change, Doubt, Greeting, Member, Peer, Status, Timing, Welcome};
use crate::token::hex;

/// Past this, a mesh has long stopped being the right link.
const MAX_MEMBERS: usize = 1024;
const SEED_RETRY_MS: i64 = 500;
const SEEDS_DOUBTED: usize = 3;

/// To be answered by one [`Dialled`].
#[derive(Debug)]
pub(crate) struct Dial {
    pub url: String,
    pub greeting: Box<Greeting>,
}

pub(crate) struct Dialled {
    pub url: String,
    pub outcome: Result<Box<Welcome>, String>,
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
    retention: i64,
    /// By URL.
    seeds: BTreeMap<String, Seed>,
    dialling: BTreeSet<String>,
    /// The nodes whose rosters differed from this one's when they last called.
    with_news: BTreeSet<String>,
    last_beat: i64,
    last_seed_try: i64,
    /// A node that was itself stopped must hear the others out before it evicts them.
    no_eviction_before: i64,
    effects: Vec<Effect>,
}

impl Membership for Gossip {
    type News = Dialled;
    type Errand = Dial;

    fn apply(&mut self, event: Event<Dialled>, now: Now) -> Vec<Effect> {
        if now.tick - self.last_beat > 2 * self.heartbeat {
            (self.last_beat, self.no_eviction_before) = (now.tick, now.tick + self.eviction);
        }
        match event {
            Event::Beat => self.beat(now),
            Event::Alarm => {
                self.evict(now);
                self.try_seeds(now);
            }
            Event::Wanted => {}
            // Each exchange of heartbeats carries both names.
            Event::Renamed(name) => self.roster.rename(name),
            Event::Restarted => self.restart(now),
            Event::Leave => self.say_farewell(now),
            Event::News(Dialled { url, outcome }) => {
                self.note_seed(&url, outcome.as_ref().err());
                match outcome {
                    Ok(welcome) => self.welcomed(&url, *welcome, now),
                    Err(_) => self.dial_ended(&url),
                }
            }
        }
        std::mem::take(&mut self.effects)
    }

    fn next_alarm(&self) -> Option<i64> {
        let evictions = self.alive().map(|known| (known.seen + self.eviction).max(self.no_eviction_before));
        evictions.chain(self.silent_seeds().next().map(|_| self.last_seed_try + SEED_RETRY_MS)).min()
    }

    fn roster(&self) -> &Roster {
        &self.roster
    }

    /// A whole fleet may lie behind each seed that has not answered, and is no known node.
    fn doubts(&self, _: Now) -> Vec<Doubt> {
        let is_known = |url: &String| {
            self.roster
                .others()
                .map(|known| &known.peer)
                .chain([self.roster.own()])
                .any(|peer| peer.advertise_url == *url)
        };
        let doubt = |(url, seed): (&String, &Seed)| Doubt {
            what: format!("any nodes that only the seed {url} knows"),
            why: seed.failure.clone().unwrap_or("it has not answered yet".into()),
            fix: "start it, or correct --join-url or the token",
        };
        self.silent_seeds().filter(|(url, _)| !is_known(url)).take(SEEDS_DOUBTED).map(doubt).collect()
    }
}

impl Gossip {
    pub fn new(own: Peer, timing: Timing, seeds: Vec<String>, remembered: Vec<Member>, now: Now) -> Self {
        let mut gossip = Self {
            roster: Roster::new(own, MAX_MEMBERS),
            heartbeat: milliseconds(timing.heartbeat),
            eviction: milliseconds(timing.eviction),
            retention: milliseconds(timing.retention),
            seeds: seeds.into_iter().map(|url| (url, Seed::default())).collect(),
            dialling: BTreeSet::new(),
            with_news: BTreeSet::new(),
            last_beat: now.tick,
            last_seed_try: now.tick,
            no_eviction_before: now.tick,
            effects: Vec::new(),
        };
        for member in remembered.into_iter().filter(|member| !member.peer.advertise_url.is_empty()) {
            let url = member.peer.advertise_url.clone();
            gossip.hear_of(member.peer, member.status, member.last_seen_seconds, now);
            // Even one that had left: it may have come back while this node was down.
            gossip.dial(url, now);
        }
        gossip
    }

    fn restart(&mut self, now: Now) {
        *self = Self {
            roster: self.roster.take_rebuilt(),
            seeds: std::mem::take(&mut self.seeds),
            dialling: BTreeSet::new(),
            with_news: BTreeSet::new(),
            last_beat: now.tick,
            last_seed_try: now.tick,
            // This node could not hear the others while it was down, so their silence proves nothing.
            no_eviction_before: now.tick + self.eviction,
            effects: Vec::new(),
            ..*self
        };
        // The interrupted event may have changed the roster without asking for it to be saved.
        self.effects.extend(self.roster.others().next().map(|_| Effect::Save));
        for url in self.urls(|known| known.status != Status::Left) {
            self.dial(url, now);
        }
    }

    /// The error says what is wrong with the greeting.
    pub fn greeted(&mut self, greeting: Greeting, now: Now) -> (Result<Welcome, String>, Vec<Effect>) {
        let welcome = greeting.peer.dialable().and_then(|peer| match self.roster.make_room(&peer.node_id) {
            true => Ok(self.welcome(Greeting { peer, ..greeting }, now)),
            false => Err("this node's roster is full".into()),
        });
        (welcome, std::mem::take(&mut self.effects))
    }

    fn welcome(&mut self, Greeting { peer, digest, leaving }: Greeting, now: Now) -> Welcome {
        let (id, wants_tools) = (peer.node_id.clone(), peer.tools.is_some() || digest.is_none());
        // If its id was alive elsewhere, it has moved or is a clone. It is told where, to find out which.
        let elsewhere =
            |known: &&Known| known.status == Status::Alive && known.peer.advertise_url != peer.advertise_url;
        let rival = self.roster.get(&id).filter(elsewhere).map(|known| known.peer.clone());
        if leaving {
            self.hear_farewell(&peer, now)
        } else {
            self.hear_from(peer, now)
        }

        let members = if leaving || digest == Some(self.digest()) {
            Vec::new()
        } else if digest.is_none() {
            self.roster.members(now)
        } else {
            self.with_news.insert(id);
            // Hearsay is not passed on until it has been tried.
            let tried = self.roster.others().filter(|known| known.status != Status::Unconfirmed);
            tried.map(|known| known.hearsay(now)).collect()
        };
        let (alive, absent): (Vec<_>, _) = members.into_iter().partition(|member| member.status == Status::Alive);
        let peers = alive.into_iter().map(|member| member.peer).chain(rival.filter(|_| digest.is_some())).collect();
        Welcome { peer: self.introduction(wants_tools, now), peers, absent }
    }

    /// The same on all nodes that have the same nodes as alive.
    fn digest(&self) -> String {
        let fnv = |peer: &Peer| {
            (peer.node_id.bytes())
                .fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        };
        let alive = self.alive().map(|known| &known.peer).chain([self.roster.own()]);
        hex(&alive.map(fnv).fold(0, u64::wrapping_add).to_be_bytes())
    }

    fn say_farewell(&mut self, now: Now) {
        let greeting = Box::new(Greeting { peer: self.introduction(false, now), digest: None, leaving: true });
        for url in self.urls(|known| known.status == Status::Alive) {
            self.effects.push(Effect::Errand(Dial { url, greeting: greeting.clone() }));
        }
        // For when each was last seen.
        self.effects.extend(self.roster.others().next().map(|_| Effect::Save));
    }

    fn alive(&self) -> impl Iterator<Item = &Known> {
        self.roster.others().filter(|known| known.status == Status::Alive)
    }

    fn silent_seeds(&self) -> impl Iterator<Item = (&String, &Seed)> {
        self.seeds.iter().filter(|(_, seed)| seed.node_id.is_none())
    }

    /// A failure is logged once, and not at every try.
    fn note_seed(&mut self, url: &str, failure: Option<&String>) {
        if let Some(seed) = self.seeds.get_mut(url).filter(|seed| seed.failure.as_ref() != failure) {
            failure.inspect(|why| tracing::warn!(url, why, "cannot join at this seed; will keep trying"));
            seed.failure = failure.cloned();
        }
    }

    fn beat(&mut self, now: Now) {
        self.last_beat = now.tick;
        if self.roster.forget(|known| known.status != Status::Alive && now.tick - known.seen >= self.retention) {
            self.effects.push(Effect::Save);
        }
        self.with_news.retain(|id| self.roster.get(id).is_some());
        let is_due = |known: &Known| match known.status {
            // The other side dials too if it has missed a beat, as it does when only one can reach the other.
            Status::Alive => {
                self.roster.own().node_id < known.peer.node_id
                    || self.with_news.contains(&known.peer.node_id)
                    || now.tick - known.seen > self.heartbeat * 3 / 2
            }
            Status::Unconfirmed | Status::Lost => true,
            Status::Left => false,
        };
        // A seed whose node has gone may have been replaced.
        let is_alive = |id: &String| {
            *id == self.roster.own().node_id || self.roster.get(id).is_some_and(|known| known.status == Status::Alive)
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

    fn evict(&mut self, now: Now) {
        let is_silent = |known: &Known| {
            known.status == Status::Alive && now.tick >= (known.seen + self.eviction).max(self.no_eviction_before)
        };
        let silent: Vec<String> =
            self.roster.others().filter(|known| is_silent(known)).map(|known| known.peer.node_id.clone()).collect();
        for id in silent {
            self.remove(&id, Status::Lost, now);
        }
    }

    fn welcomed(&mut self, url: &str, Welcome { peer, peers, absent }: Welcome, now: Now) {
        if let Ok(peer) = peer.dialable() {
            let id = peer.node_id.clone();
            self.seeds.entry(url.to_owned()).and_modify(|seed| seed.node_id = Some(id.clone()));
            self.hear_from(peer, now);
            self.with_news.remove(&id);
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
        self.roster.others_mut().filter(is_there).for_each(|known| known.status = Status::Lost);
    }

    fn hear_from(&mut self, mut peer: Peer, now: Now) {
        if peer.node_id == self.roster.own().node_id && !self.yield_id_to(&peer, now) {
            return;
        }
        let id = peer.node_id.clone();
        if !self.roster.make_room(&id) {
            return;
        }
        let before = self.roster.get(&id);
        let is_same_process = before.is_some_and(|known| known.peer.instance == peer.instance);
        // A heartbeat that its own farewell overtook.
        if is_same_process && peer.instance.is_some() && before.is_some_and(|known| known.status == Status::Left) {
            return;
        }
        let clock_offset_seconds = peer.last_heartbeat.take().map(|theirs| now.offset_of(theirs));
        peer.tools = peer.tools.or_else(|| before?.peer.tools.clone());
        let was_alive = before.is_some_and(|known| known.status == Status::Alive);
        if !was_alive || before.is_some_and(|known| known.peer != peer) {
            self.effects.push(Effect::Save);
        }
        self.roster.put(Known { peer, status: Status::Alive, seen: now.tick, clock_offset_seconds });
        self.announce(if was_alive { Change::Heartbeat } else { Change::PeerAdded }, Some(&id), now);
    }

    /// Whether `other` is a second process with this node's id, and this one gave way.
    fn yield_id_to(&mut self, other: &Peer, now: Now) -> bool {
        let own = self.roster.own();
        // At this node's own address, it is a message from its last process, still on its way.
        if other.instance.is_none() || other.instance == own.instance || other.advertise_url == own.advertise_url {
            return false;
        }
        let yields = own.started_after(other);
        if yields {
            self.effects.extend([Effect::TookNewId { old: self.roster.take_new_id() }, Effect::Save]);
        }
        // Either way, the others may have the wrong one at this id.
        for url in self.urls(|known| known.status == Status::Alive) {
            self.dial(url, now);
        }
        yields
    }

    fn hear_farewell(&mut self, peer: &Peer, now: Now) {
        if let Some(known) = self.roster.get_mut(&peer.node_id).filter(|known| known.peer.instance == peer.instance) {
            known.seen = now.tick;
            self.remove(&peer.node_id, Status::Left, now);
        }
    }

    fn hear_of(&mut self, peer: Peer, status: Status, age_seconds: f64, now: Now) {
        // Most of what is heard is of these, and checking it would be most of the cost of forming a fleet.
        if self.roster.get(&peer.node_id).is_some_and(|known| known.status == Status::Alive) {
            return;
        }
        if status == Status::Alive
            && self.dialling.contains(&peer.advertise_url)
            && self.roster.get(&peer.node_id).is_some()
        {
            return;
        }
        let Ok(peer) = peer.dialable() else { return };
        let (url, seen) = (peer.advertise_url.clone(), now.before(age_seconds));
        let may_live = matches!(status, Status::Alive | Status::Unconfirmed);
        let has_room = !self.roster.is_full() || (may_live && self.roster.make_room(&peer.node_id));
        let is_worth_dialling = match self.roster.get(&peer.node_id) {
            _ if peer.node_id == self.roster.own().node_id => url != self.roster.own().advertise_url,
            Some(known) => {
                let is_new_process = known.peer.instance != peer.instance;
                if seen > known.seen && (is_new_process || known.status != Status::Left) {
                    let status = if may_live { Status::Lost } else { status };
                    self.roster.put(Known { peer, status, seen, clock_offset_seconds: known.clock_offset_seconds });
                }
                is_new_process
            }
            None if !has_room || now.tick - seen >= self.retention => false,
            None => {
                let status = if may_live { Status::Unconfirmed } else { status };
                self.roster.put(Known { peer, status, seen, clock_offset_seconds: None });
                self.effects.push(Effect::Save);
                true
            }
        };
        if may_live && is_worth_dialling {
            self.dial(url, now);
        }
    }

    fn remove(&mut self, id: &str, status: Status, now: Now) {
        let Some(known) = self.roster.get_mut(id) else { return };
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
            let peer = self.introduction(!self.roster.others().any(is_routine), now);
            let greeting = Box::new(Greeting { peer, digest: Some(self.digest()), leaving: false });
            self.effects.push(Effect::Errand(Dial { url, greeting }));
        }
    }

    fn introduction(&self, with_tools: bool, now: Now) -> Peer {
        let own = self.roster.own().clone();
        Peer { tools: own.tools.filter(|_| with_tools), last_heartbeat: Some(now.wall), ..own }
    }

    fn urls(&self, wanted: impl Fn(&Known) -> bool) -> Vec<String> {
        self.roster.others().filter(|known| wanted(known)).map(|known| known.peer.advertise_url.clone()).collect()
    }

    /// `None` is this node.
    fn announce(&mut self, change: Change, id: Option<&str>, now: Now) {
        self.effects.push(Effect::Announce(self.roster.announcement(change, id, now)));
    }
}
