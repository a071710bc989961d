//! Who is in a fleet on a broker.
//!
//! Every node sends a pulse at each beat, and an idle one does no more. A node that is serving a client watches: it
//! hails all the others once, and then follows their pulses. It evicts a node only as its own pulses come back, so a
//! broker that is away or frozen costs no node its place.

use std::collections::HashMap;

use ring::digest::{SHA256, digest};

use super::listing::{self, Listing};
use super::message::{Page, Presence, To};
use super::roll_call::{QUIET_MS, RollCall};
use crate::fleet::membership::{self, Event, Membership, milliseconds};
use crate::fleet::roster::{Known, Now, Roster};
use crate::fleet::{Change, Doubt, Member, Peer, Status, Timing};
use crate::token::hex;

const MAX_MEMBERS: usize = 200_000;
/// How long a node goes on watching after a client's last use of the roster.
const LINGER_BEATS: i64 = 30;

pub(crate) enum News {
    Connected,
    Disconnected,
    /// Messages were lost on the way in.
    Overrun,
    /// This node's own pulse has come back.
    Echo,
    /// A process that has not yet echoed this node's challenge has said something.
    Stranger(String),
    Said {
        from: String,
        challenge: Option<String>,
        presence: Presence,
    },
}

#[derive(Debug)]
pub(crate) enum Errand {
    Watch(bool),
    Say { to: To, echo: Option<String>, presence: Presence },
}

type Effect = membership::Effect<Errand>;

#[derive(PartialEq)]
enum Connection {
    Starting,
    Up,
    Down,
}

struct Watch {
    /// From when on it knows of every death: by itself, or through a gateway.
    knows_since: i64,
    /// When the oldest process that has introduced itself started.
    fleet_since: i64,
    wanted_until: i64,
    /// When every living node will have sent a pulse since the last hail to all. `None` before that hail.
    full_at: Option<i64>,
    roll_call: RollCall,
    /// How many nodes of a gateway's whole roster have not answered yet.
    unconfirmed: Option<usize>,
    last_echo: i64,
    /// The others need time to come back after an outage, and this node to hear them.
    no_eviction_before: i64,
    /// What is only hearsay until then is lost.
    confirm_by: i64,
    listing: Listing,
    /// By instance, for the nodes that have introduced themselves.
    ids: HashMap<String, String>,
    /// By id, the process that another has just replaced, and when. If it speaks again, there are two.
    replaced: HashMap<String, (Option<String>, i64)>,
}

pub(crate) struct Attendance {
    roster: Roster,
    heartbeat: i64,
    eviction: i64,
    retention: i64,
    is_gateway: bool,
    was_renamed: bool,
    tools_digest: String,
    connection: Connection,
    watch: Option<Watch>,
    effects: Vec<Effect>,
}

impl Membership for Attendance {
    type News = News;
    type Errand = Errand;

    fn apply(&mut self, event: Event<News>, now: Now) -> Vec<Effect> {
        match event {
            Event::Beat => self.beat(now),
            Event::Alarm => self.watch.iter_mut().for_each(|watch| watch.roll_call.pass(now.tick)),
            Event::Wanted => self.want(now),
            Event::Renamed(name) => {
                self.roster.rename(name);
                self.was_renamed = true;
                self.pulse(now);
            }
            Event::Restarted => self.restart(now),
            Event::Leave => {
                self.say(To::Watchers, Presence::Leave {});
                self.save();
            }
            Event::News(News::Connected) => {
                self.connection = Connection::Up;
                self.hail_all(now);
            }
            Event::News(News::Disconnected) => self.connection = Connection::Down,
            Event::News(News::Overrun) => self.hold_evictions(now),
            Event::News(News::Echo) => self.review(now),
            Event::News(News::Stranger(instance)) => self.hail(To::Instance(instance)),
            Event::News(News::Said { from, challenge, presence }) => self.hear(from, challenge, presence, now),
        }
        std::mem::take(&mut self.effects)
    }

    fn next_alarm(&self) -> Option<i64> {
        self.watch.as_ref()?.roll_call.ends_at()
    }

    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn doubts(&self, now: Now) -> Vec<Doubt> {
        let Some(watch) = &self.watch else {
            let why = "on a broker, only a gateway or a node that is serving a client keeps the roster".into();
            return vec![Doubt { what: "the other nodes".into(), why, fix: "call list_fleet directly" }];
        };
        let filling = self.is_filling(now).then(|| Doubt {
            what: "any nodes that have not been heard from yet".into(),
            why: "this node's roster is still filling".into(),
            fix: "ask again after one heartbeat, or ask a gateway",
        });
        let age = now.tick - watch.knows_since;
        let forgetful = if !self.is_gateway && !watch.listing.has_history {
            Some((
                "this node has kept the roster only since then, and no gateway has answered",
                "run one or two nodes with --gateway",
            ))
        } else {
            // Of a fleet that is no older than its gateway, there is nothing earlier to know.
            (watch.fleet_since < watch.knows_since - self.eviction).then_some((
                "no gateway has kept the roster for longer, and the fleet is older",
                "compare list_fleet with your own list of hosts",
            ))
        };
        let forgetful = forgetful.filter(|_| age < self.retention).map(|(why, fix)| Doubt {
            what: format!("any nodes that died over {} s ago", age / 1000),
            why: why.into(),
            fix,
        });
        filling.into_iter().chain(forgetful).filter(|_| self.connection == Connection::Up).collect()
    }

    fn keeps_roster(&self) -> bool {
        self.watch.is_some()
    }

    fn is_gathering(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| match self.connection {
            Connection::Starting => true,
            Connection::Up => watch.roll_call.ends_at().is_some() && watch.unconfirmed != Some(0),
            Connection::Down => false,
        })
    }
}

impl Attendance {
    /// Only a gateway goes by what it remembers.
    pub fn new(own: Peer, timing: Timing, is_gateway: bool, remembered: Vec<Member>, now: Now) -> Self {
        let tools = own.tools.as_deref().unwrap_or_default().join(",");
        let mut attendance = Self {
            roster: Roster::new(own, MAX_MEMBERS),
            heartbeat: milliseconds(timing.heartbeat),
            eviction: milliseconds(timing.eviction),
            retention: milliseconds(timing.retention),
            is_gateway,
            was_renamed: false,
            tools_digest: hex(&digest(&SHA256, tools.as_bytes()).as_ref()[..8]),
            connection: Connection::Starting,
            watch: None,
            effects: Vec::new(),
        };
        if is_gateway {
            attendance.want(now);
            if let Some(watch) = attendance.watch.as_mut().filter(|_| !remembered.is_empty()) {
                watch.knows_since -= attendance.retention;
            }
            remembered.into_iter().for_each(|member| attendance.hear_of(member, now));
        }
        attendance
    }

    /// Messages were lost while the registry was down, so it recovers as it does after an outage of the broker.
    fn restart(&mut self, now: Now) {
        self.effects.clear();
        self.roster = self.roster.take_rebuilt();
        match &mut self.watch {
            Some(watch) => {
                watch.ids.clear();
                watch.replaced.clear();
            }
            None => {
                self.roster.forget(|_| true);
                self.effects.push(Effect::Errand(Errand::Watch(false)));
            }
        }
        self.save();
        if self.connection == Connection::Up {
            self.hail_all(now);
        }
    }

    fn is_filling(&self, now: Now) -> bool {
        self.watch
            .as_ref()
            .is_none_or(|watch| !watch.listing.is_whole && watch.full_at.is_none_or(|due| now.tick < due))
    }

    /// A beat, and time for it to travel.
    fn round_of_pulses(&self) -> i64 {
        self.heartbeat + self.heartbeat / 10 + QUIET_MS
    }

    fn want(&mut self, now: Now) {
        let wanted_until = now.tick + LINGER_BEATS * self.heartbeat;
        if let Some(watch) = &mut self.watch {
            watch.wanted_until = wanted_until;
            return;
        }
        let (full_at, roll_call, unconfirmed, listing, ids, replaced) = Default::default();
        let [knows_since, fleet_since, last_echo, no_eviction_before, confirm_by] = [now.tick; 5];
        self.watch = Some(Watch {
            knows_since,
            fleet_since,
            wanted_until,
            full_at,
            roll_call,
            unconfirmed,
            last_echo,
            no_eviction_before,
            confirm_by,
            listing,
            ids,
            replaced,
        });
        if self.connection == Connection::Up {
            self.hail_all(now);
        }
    }

    /// A node that does not watch only says that it is back.
    fn hail_all(&mut self, now: Now) {
        let full_at = now.tick + self.round_of_pulses();
        if let Some(watch) = &mut self.watch {
            (watch.full_at, watch.roll_call, watch.unconfirmed) =
                (Some(full_at), RollCall::begin(now.tick, full_at), None);
            (watch.last_echo, watch.confirm_by) = (now.tick, full_at);
            watch.listing.start_over();
            self.hold_evictions(now);
            self.effects.push(Effect::Errand(Errand::Watch(true)));
            self.hail(To::All);
        }
        self.pulse(now);
    }

    /// A new name is in every pulse from then on, since a watcher may miss any one of them.
    fn pulse(&mut self, now: Now) {
        let name = self.roster.own().name.clone().filter(|_| self.was_renamed);
        self.say(To::Watchers, Presence::Pulse { clock: now.wall, name });
    }

    fn hold_evictions(&mut self, now: Now) {
        self.watch.iter_mut().for_each(|watch| watch.no_eviction_before = now.tick + self.eviction);
    }

    fn beat(&mut self, now: Now) {
        if self.watch.take_if(|watch| !self.is_gateway && now.tick > watch.wanted_until).is_some() {
            self.roster.forget(|_| true);
            self.effects.push(Effect::Errand(Errand::Watch(false)));
        }
        self.pulse(now);
        if self.watch.is_some() {
            self.announce(Change::Heartbeat, None, now);
        }
    }

    /// The broker has just shown that it works, so whoever is silent is silent on its own account.
    fn review(&mut self, now: Now) {
        let longest_gap = self.round_of_pulses() + self.heartbeat / 2;
        let Some(watch) = &mut self.watch else { return };
        watch.roll_call.echoed(now.tick);
        if now.tick - std::mem::replace(&mut watch.last_echo, now.tick) > longest_gap {
            watch.no_eviction_before = now.tick + self.eviction;
            watch.confirm_by = watch.confirm_by.max(watch.no_eviction_before);
        }
        let is_lost = |known: &&Known| match known.status {
            Status::Alive => now.tick >= watch.no_eviction_before.max(known.seen + self.eviction),
            Status::Unconfirmed => now.tick >= watch.confirm_by,
            Status::Left | Status::Lost => false,
        };
        let lost: Vec<String> = self.roster.others().filter(is_lost).map(|known| known.peer.node_id.clone()).collect();
        let is_gone = |known: &Known| matches!(known.status, Status::Left | Status::Lost);
        let has_forgotten = self.roster.forget(|known| is_gone(known) && now.tick - known.seen >= self.retention);
        let roster = &self.roster;
        watch
            .ids
            .retain(|instance, id| roster.get(id).is_some_and(|known| known.peer.instance.as_ref() == Some(instance)));
        watch.replaced.retain(|_, (_, when)| now.tick - *when < self.eviction);
        if has_forgotten {
            self.save();
        }
        lost.iter().for_each(|id| self.remove(id, Status::Lost, now));
        self.ask_a_gateway();
    }

    fn hear(&mut self, from: String, challenge: Option<String>, presence: Presence, now: Now) {
        let sender = To::Instance(from.clone());
        match presence {
            Presence::Hail { tools } => self.introduce(sender, challenge, tools != self.tools_digest, now),
            Presence::Here { peer, gateway } => {
                self.effects.push(Effect::Errand(Errand::Say {
                    to: sender,
                    echo: challenge,
                    presence: Presence::Welcome {},
                }));
                if let Ok(peer) = (Peer { instance: Some(from), ..*peer }).validated() {
                    self.hear_from(peer, gateway, now);
                }
            }
            Presence::Pulse { clock, name } if self.watch.is_some() => match self.introduced(&from) {
                Some(known) if known.status == Status::Left => {}
                Some(known) => {
                    (known.seen, known.clock_offset_seconds) = (now.tick, Some(now.offset_of(clock)));
                    let has_new_name = name.is_some() && name != known.peer.name;
                    let (id, before) =
                        (known.peer.node_id.clone(), std::mem::replace(&mut known.status, Status::Alive));
                    self.announce_life(&id, before == Status::Alive, now);
                    if has_new_name {
                        self.hail(sender);
                    }
                }
                None => self.hail(sender),
            },
            Presence::Leave {} => {
                if let Some(known) = self.introduced(&from) {
                    known.seen = now.tick;
                    let id = known.peer.node_id.clone();
                    self.remove(&id, Status::Left, now);
                }
            }
            Presence::List { after } if self.is_gateway => {
                let kept = self.watch.as_ref().map_or(0, |watch| now.tick - watch.knows_since);
                let page = listing::page(&self.roster, after, self.is_filling(now), kept as f64 / 1e3, now);
                self.say(sender, Presence::Page(page));
            }
            Presence::Page(page) => self.read_page(sender, page, now),
            Presence::Yield { node_id } => {
                if node_id == self.roster.own().node_id {
                    self.take_new_id();
                }
                self.introduce(sender, None, true, now);
            }
            Presence::Pulse { .. } | Presence::List { .. } | Presence::Welcome {} => {}
        }
    }

    fn introduced(&mut self, instance: &str) -> Option<&mut Known> {
        let known = self.roster.get_mut(self.watch.as_ref()?.ids.get(instance)?)?;
        (known.peer.instance.as_deref() == Some(instance)).then_some(known)
    }

    fn hear_from(&mut self, mut peer: Peer, is_gateway: bool, now: Now) {
        if self.watch.is_none() || !self.settle_claim(&peer, now) || !self.roster.make_room(&peer.node_id) {
            return;
        }
        let (id, Some(watch)) = (peer.node_id.clone(), &mut self.watch) else { return };
        if let Some((said_at, started)) = peer.last_heartbeat.zip(peer.joined_at) {
            watch.fleet_since = watch.fleet_since.min(now.before(said_at.duration_since(started).as_secs_f64()));
        }
        let clock_offset_seconds = peer.last_heartbeat.take().map(|theirs| now.offset_of(theirs));
        peer.tools = peer.tools.or_else(|| self.roster.own().tools.clone());
        let before = self.roster.get(&id).map(|known| (known.status, known.peer == peer));
        watch.ids.extend(peer.instance.clone().map(|instance| (instance, id.clone())));
        watch.roll_call.answered(now.tick);
        if matches!(before, Some((Status::Unconfirmed, _))) {
            watch.unconfirmed = watch.unconfirmed.map(|count| count.saturating_sub(1));
        }
        let is_to_be_asked = is_gateway && watch.listing.add_gateway(&id);
        self.roster.put(Known { peer, status: Status::Alive, seen: now.tick, clock_offset_seconds });
        self.announce_life(&id, matches!(before, Some((Status::Alive, _))), now);
        if before != Some((Status::Alive, true)) {
            self.save();
        }
        if is_to_be_asked {
            self.ask_a_gateway();
        }
    }

    /// Whether this process may have the id that it gives. A new one is taken for a restart, until the old one speaks.
    fn settle_claim(&mut self, peer: &Peer, now: Now) -> bool {
        let (id, own) = (&peer.node_id, self.roster.own());
        let holder = self.roster.get(id).filter(|known| known.status == Status::Alive).map(|known| &known.peer);
        let holder =
            if *id == own.node_id { Some(own) } else { holder.filter(|holder| holder.instance != peer.instance) };
        let (Some(holder), Some(watch)) = (holder.cloned(), &mut self.watch) else { return true };
        let to = |process: &Peer| To::Instance(process.instance.clone().unwrap_or_default());
        let is_own = holder.instance == own.instance;
        if !is_own && watch.replaced.get(id).is_none_or(|(instance, _)| *instance != peer.instance) {
            watch.replaced.insert(id.clone(), (holder.instance.clone(), now.tick));
            self.hail(to(&holder));
            return true;
        }
        let is_later = peer.started_after(&holder);
        if is_own && !is_later {
            self.take_new_id();
        } else {
            self.say(to(if is_later { peer } else { &holder }), Presence::Yield { node_id: id.clone() });
        }
        !is_later
    }

    fn take_new_id(&mut self) {
        self.effects.extend([Effect::TookNewId { old: self.roster.take_new_id() }, Effect::Save]);
    }

    fn ask_a_gateway(&mut self) {
        let alive = |id: &str| self.roster.get(id).filter(|known| known.status == Status::Alive);
        let request = self.watch.as_mut().and_then(|watch| watch.listing.ask_next(|id| alive(id).is_some()));
        if let Some((instance, list)) = request.and_then(|(id, list)| Some((alive(&id)?.peer.instance.clone()?, list)))
        {
            self.say(To::Instance(instance), list);
        }
    }

    fn read_page(&mut self, gateway: To, Page { after, members, more, filling, kept_seconds }: Page, now: Now) {
        let confirm_by = now.tick + self.round_of_pulses();
        let Some(watch) = self.watch.as_mut().filter(|watch| watch.listing.expects(&after)) else { return };
        let next = members.last().filter(|_| more).map(|member| member.peer.node_id.clone());
        if next.is_none() {
            watch.knows_since = watch.knows_since.min(now.before(kept_seconds));
        }
        let request = watch.listing.advance(next, filling);
        watch.roll_call.answered(now.tick);
        members.into_iter().for_each(|member| self.hear_of(member, now));
        request.into_iter().for_each(|list| self.say(gateway.clone(), list));
        if let Some(watch) = &mut self.watch {
            let unconfirmed = || self.roster.others().filter(|known| known.status == Status::Unconfirmed).count();
            watch.unconfirmed = watch.listing.is_whole.then(unconfirmed);
            watch.confirm_by = watch.confirm_by.max(confirm_by);
            if watch.listing.is_idle() {
                self.ask_a_gateway();
            }
        }
    }

    /// What a gateway, or this node's last process, knew. It never overrules what this node has heard itself.
    fn hear_of(&mut self, Member { peer, status, last_seen_seconds, .. }: Member, now: Now) {
        let seen = now.before(last_seen_seconds);
        let is_news = peer.node_id != self.roster.own().node_id && self.roster.get(&peer.node_id).is_none();
        if !is_news || self.roster.is_full() || now.tick - seen >= self.retention {
            return;
        }
        if let Ok(peer) = peer.validated() {
            let status = if status == Status::Alive { Status::Unconfirmed } else { status };
            self.roster.put(Known { peer, status, seen, clock_offset_seconds: None });
            self.save();
        }
    }

    fn remove(&mut self, id: &str, status: Status, now: Now) {
        let Some(known) = self.roster.get_mut(id) else { return };
        if std::mem::replace(&mut known.status, status) == Status::Alive {
            self.announce(Change::PeerRemoved, Some(id), now);
        }
        self.save();
    }

    fn introduce(&mut self, to: To, echo: Option<String>, with_tools: bool, now: Now) {
        let own = self.roster.own().clone();
        let peer =
            Peer { tools: own.tools.filter(|_| with_tools), last_heartbeat: Some(now.wall), instance: None, ..own };
        let presence = Presence::Here { peer: Box::new(peer), gateway: self.is_gateway };
        self.effects.push(Effect::Errand(Errand::Say { to, echo, presence }));
    }

    fn hail(&mut self, to: To) {
        self.say(to, Presence::Hail { tools: self.tools_digest.clone() });
    }

    fn say(&mut self, to: To, presence: Presence) {
        self.effects.push(Effect::Errand(Errand::Say { to, echo: None, presence }));
    }

    fn save(&mut self) {
        if self.is_gateway {
            self.effects.push(Effect::Save);
        }
    }

    fn announce_life(&mut self, id: &str, was_alive: bool, now: Now) {
        if !was_alive {
            self.save();
        }
        self.announce(if was_alive { Change::Heartbeat } else { Change::PeerAdded }, Some(id), now);
    }

    /// `None` is this node.
    fn announce(&mut self, change: Change, id: Option<&str>, now: Now) {
        self.effects.push(Effect::Announce(self.roster.announcement(change, id, now)));
    }
}
