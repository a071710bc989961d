//! The state machine that decides who is in a fleet on a broker.
//!
//! Every node sends heartbeats, and an idle node does nothing else. A gateway, or a node that is serving a client, also
//! watches: it asks all the others to introduce themselves once, and then follows their heartbeats. It evicts nodes
//! only when its own heartbeat comes back, so that a broker that is away or frozen gets no node evicted.

use std::collections::HashMap;

use ring::digest::{SHA256, digest};

use super::discovery::{Discovery, QUIET_MS};
use super::message::{Destination, Page, Presence};
use super::roster_copy::{self, RosterCopy};
use crate::fleet::membership::{self, Event, Membership, milliseconds};
use crate::fleet::roster::{Now, Roster, RosterEntry};
use crate::fleet::{Change, Member, Peer, RosterGap, Status, Timing};
use crate::token::hex;

const MAX_MEMBERS: usize = 200_000;
/// A node goes on watching for this many heartbeats after a client last used the roster.
const WATCH_HEARTBEATS: i64 = 30;

pub(crate) enum BrokerEvent {
    Connected,
    Disconnected,
    /// Messages were lost on the way in.
    MessagesDropped,
    /// This node's own heartbeat has come back from the broker.
    OwnHeartbeat,
    /// A message came from a process that has not yet echoed this node's challenge.
    UnknownSender(String),
    Received {
        from: String,
        challenge: Option<String>,
        presence: Presence,
    },
}

#[derive(Debug)]
pub(crate) enum Command {
    Watch(bool),
    Send { to: Destination, echo: Option<String>, presence: Presence },
}

type Effect = membership::Effect<Command>;

#[derive(PartialEq)]
enum ConnectionState {
    Starting,
    Up,
    Down,
}

struct Watch {
    /// The tick from which this node knows of every death, by itself or through a gateway.
    knows_since: i64,
    /// The tick at which the oldest process that has introduced itself started.
    fleet_since: i64,
    watch_until: i64,
    /// The tick by which every live node will have sent a heartbeat since the last discovery. It is `None` before the
    /// first discovery.
    full_at: Option<i64>,
    discovery: Discovery,
    /// How many nodes of a gateway's complete roster have not answered yet.
    unconfirmed: Option<usize>,
    last_own_heartbeat: i64,
    /// After an outage, no node is evicted before this tick, so that the others have time to come back and be heard.
    no_eviction_before: i64,
    /// A node that is still unconfirmed at this tick counts as lost.
    confirm_by: i64,
    roster_copy: RosterCopy,
    /// The node id of each process that has introduced itself, by instance.
    ids: HashMap<String, String>,
    /// For each id that a new process has just taken, the old process's instance and the tick. If the old one speaks
    /// again, the new one is a clone.
    replaced: HashMap<String, (Option<String>, i64)>,
}

pub(crate) struct BrokerMembership {
    roster: Roster,
    heartbeat: i64,
    eviction: i64,
    retention: i64,
    is_gateway: bool,
    was_renamed: bool,
    was_relabelled: bool,
    tools_digest: String,
    connection: ConnectionState,
    watch: Option<Watch>,
    effects: Vec<Effect>,
}

fn labels_digest(peer: &Peer) -> String {
    let labels = serde_json::to_vec(&peer.labels).unwrap_or_default();
    crate::token::hex(&ring::digest::digest(&ring::digest::SHA256, &labels).as_ref()[..8])
}

impl Membership for BrokerMembership {
    type LinkEvent = BrokerEvent;
    type Command = Command;

    fn apply(&mut self, event: Event<BrokerEvent>, now: Now) -> Vec<Effect> {
        match event {
            Event::Heartbeat => self.on_heartbeat(now),
            Event::Timer => self.watch.iter_mut().for_each(|watch| watch.discovery.end_if_due(now.tick)),
            Event::RosterUsed => self.keep_watching(now),
            Event::Renamed(name) => {
                self.roster.rename(name);
                self.was_renamed = true;
                self.send_heartbeat(now);
            }
            Event::Relabelled(labels) => {
                self.roster.relabel(labels);
                self.was_relabelled = true;
                self.send_heartbeat(now);
            }
            Event::Restarted => self.restart(now),
            Event::Leave => {
                self.send(Destination::Watchers, Presence::Leave {});
                self.save();
            }
            Event::Link(BrokerEvent::Connected) => {
                self.connection = ConnectionState::Up;
                self.discover_all(now);
            }
            Event::Link(BrokerEvent::Disconnected) => self.connection = ConnectionState::Down,
            Event::Link(BrokerEvent::MessagesDropped) => self.hold_evictions(now),
            Event::Link(BrokerEvent::OwnHeartbeat) => self.evict_silent_nodes(now),
            Event::Link(BrokerEvent::UnknownSender(instance)) => self.discover(Destination::Instance(instance)),
            Event::Link(BrokerEvent::Received { from, challenge, presence }) => {
                self.handle_presence(from, challenge, presence, now)
            }
        }
        std::mem::take(&mut self.effects)
    }

    fn next_timer(&self) -> Option<i64> {
        self.watch.as_ref()?.discovery.ends_at()
    }

    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn roster_mut(&mut self) -> &mut Roster {
        &mut self.roster
    }

    fn gaps(&self, now: Now) -> Vec<RosterGap> {
        let Some(watch) = &self.watch else {
            let why = "on a broker, only a gateway or a node that is serving a client keeps the roster".into();
            return vec![RosterGap { what: "the other nodes".into(), why, fix: "call list_fleet directly" }];
        };
        let filling = self.is_filling(now).then(|| RosterGap {
            what: "any nodes that have not been heard from yet".into(),
            why: "this node's roster is still filling".into(),
            fix: "ask again after one heartbeat, or ask a gateway",
        });
        let age = now.tick - watch.knows_since;
        let history_gap = if !self.is_gateway && !watch.roster_copy.has_history {
            Some((
                "this node has kept the roster only since then, and no gateway has answered",
                "run one or two nodes with --gateway",
            ))
        } else {
            // If the fleet is no older than its gateway, no node can have died before the gateway began to watch.
            (watch.fleet_since < watch.knows_since - self.eviction).then_some((
                "no gateway has kept the roster for longer, and the fleet is older",
                "compare list_fleet with your own list of hosts",
            ))
        };
        let history_gap = history_gap.filter(|_| age < self.retention).map(|(why, fix)| RosterGap {
            what: format!("any nodes that died over {} s ago", age / 1000),
            why: why.into(),
            fix,
        });
        filling.into_iter().chain(history_gap).filter(|_| self.connection == ConnectionState::Up).collect()
    }

    fn keeps_roster(&self) -> bool {
        self.watch.is_some()
    }

    fn is_filling(&self, now: Now) -> bool {
        self.watch
            .as_ref()
            .is_none_or(|watch| !watch.roster_copy.is_whole && watch.full_at.is_none_or(|due| now.tick < due))
    }

    fn stores_roster(&self) -> bool {
        self.is_gateway
    }

    fn is_gathering(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| match self.connection {
            ConnectionState::Starting => true,
            ConnectionState::Up => watch.discovery.ends_at().is_some() && watch.unconfirmed != Some(0),
            ConnectionState::Down => false,
        })
    }
}

impl BrokerMembership {
    /// Only a gateway uses `stored_members`. Any other node starts with an empty roster.
    pub fn new(own: Peer, timing: Timing, is_gateway: bool, stored_members: Vec<Member>, now: Now) -> Self {
        let tools = own.tools.as_deref().unwrap_or_default().join(",");
        let mut membership = Self {
            roster: Roster::new(own, MAX_MEMBERS, timing),
            heartbeat: milliseconds(timing.heartbeat),
            eviction: milliseconds(timing.eviction),
            retention: milliseconds(timing.retention),
            is_gateway,
            was_renamed: false,
            was_relabelled: false,
            tools_digest: hex(&digest(&SHA256, tools.as_bytes()).as_ref()[..8]),
            connection: ConnectionState::Starting,
            watch: None,
            effects: Vec::new(),
        };
        if is_gateway {
            membership.keep_watching(now);
            if let Some(watch) = membership.watch.as_mut().filter(|_| !stored_members.is_empty()) {
                watch.knows_since -= membership.retention;
            }
            stored_members.into_iter().for_each(|member| membership.record_second_hand(member, now));
        }
        membership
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
                self.effects.push(Effect::Command(Command::Watch(false)));
            }
        }
        self.save();
        if self.connection == ConnectionState::Up {
            self.discover_all(now);
        }
    }

    /// Returns the time in which every live node is heard: one heartbeat period, plus time for the message to travel.
    fn heartbeat_round(&self) -> i64 {
        self.heartbeat + self.heartbeat / 10 + QUIET_MS
    }

    fn keep_watching(&mut self, now: Now) {
        let watch_until = now.tick + WATCH_HEARTBEATS * self.heartbeat;
        if let Some(watch) = &mut self.watch {
            watch.watch_until = watch_until;
            return;
        }
        let (full_at, discovery, unconfirmed, roster_copy, ids, replaced) = Default::default();
        let [knows_since, fleet_since, last_own_heartbeat, no_eviction_before, confirm_by] = [now.tick; 5];
        self.watch = Some(Watch {
            knows_since,
            fleet_since,
            watch_until,
            full_at,
            discovery,
            unconfirmed,
            last_own_heartbeat,
            no_eviction_before,
            confirm_by,
            roster_copy,
            ids,
            replaced,
        });
        if self.connection == ConnectionState::Up {
            self.discover_all(now);
        }
    }

    /// Asks every node to introduce itself. A node that is not watching only sends a heartbeat, to say that it is back.
    fn discover_all(&mut self, now: Now) {
        let full_at = now.tick + self.heartbeat_round();
        if let Some(watch) = &mut self.watch {
            (watch.full_at, watch.discovery, watch.unconfirmed) =
                (Some(full_at), Discovery::begin(now.tick, full_at), None);
            (watch.last_own_heartbeat, watch.confirm_by) = (now.tick, full_at);
            watch.roster_copy.start_over();
            self.hold_evictions(now);
            self.effects.push(Effect::Command(Command::Watch(true)));
            self.discover(Destination::All);
        }
        self.send_heartbeat(now);
    }

    /// After a rename, every heartbeat carries the new name, since a watcher may miss any one of them. So it is with labels.
    fn send_heartbeat(&mut self, now: Now) {
        let name = self.roster.own().name.clone().filter(|_| self.was_renamed);
        let labels = self.was_relabelled.then(|| labels_digest(self.roster.own()));
        self.send(Destination::Watchers, Presence::Heartbeat { clock: now.wall, name, labels });
    }

    fn hold_evictions(&mut self, now: Now) {
        self.watch.iter_mut().for_each(|watch| watch.no_eviction_before = now.tick + self.eviction);
    }

    fn on_heartbeat(&mut self, now: Now) {
        if self.watch.take_if(|watch| !self.is_gateway && now.tick > watch.watch_until).is_some() {
            self.roster.forget(|_| true);
            self.effects.push(Effect::Command(Command::Watch(false)));
        }
        self.send_heartbeat(now);
        if self.watch.is_some() {
            self.announce(Change::Heartbeat, None, now);
        }
    }

    /// This runs when this node's own heartbeat has come back. The broker is then known to work, so it is not why a
    /// node is silent.
    fn evict_silent_nodes(&mut self, now: Now) {
        let longest_gap = self.heartbeat_round() + self.heartbeat / 2;
        let Some(watch) = &mut self.watch else { return };
        watch.discovery.note_own_heartbeat(now.tick);
        if now.tick - std::mem::replace(&mut watch.last_own_heartbeat, now.tick) > longest_gap {
            watch.no_eviction_before = now.tick + self.eviction;
            watch.confirm_by = watch.confirm_by.max(watch.no_eviction_before);
        }
        let is_lost = |entry: &&RosterEntry| match entry.status {
            Status::Alive => now.tick >= watch.no_eviction_before.max(entry.last_seen + self.eviction),
            Status::Unconfirmed => now.tick >= watch.confirm_by,
            Status::Left | Status::Lost => false,
        };
        let lost: Vec<String> = self.roster.others().filter(is_lost).map(|entry| entry.peer.node_id.clone()).collect();
        let has_forgotten = self.roster.forget_unwanted(now);
        let roster = &self.roster;
        watch
            .ids
            .retain(|instance, id| roster.get(id).is_some_and(|entry| entry.peer.instance.as_ref() == Some(instance)));
        watch.replaced.retain(|_, (_, when)| now.tick - *when < self.eviction);
        if has_forgotten {
            self.save();
        }
        lost.iter().for_each(|id| self.remove(id, Status::Lost, now));
        self.ask_a_gateway();
    }

    fn handle_presence(&mut self, from: String, challenge: Option<String>, presence: Presence, now: Now) {
        let sender = Destination::Instance(from.clone());
        match presence {
            Presence::Discover { tools } => self.introduce(sender, challenge, tools != self.tools_digest, now),
            Presence::Introduce { peer, gateway } => {
                self.effects.push(Effect::Command(Command::Send {
                    to: sender,
                    echo: challenge,
                    presence: Presence::HandshakeDone {},
                }));
                if let Ok(peer) = (Peer { instance: Some(from), ..*peer }).validated() {
                    self.record_direct_contact(peer, gateway, now);
                }
            }
            Presence::Heartbeat { clock, name, labels } if self.watch.is_some() => match self.introduced(&from) {
                Some(entry) if entry.status == Status::Left => {}
                Some(entry) => {
                    (entry.last_seen, entry.clock_offset_seconds) = (now.tick, Some(now.offset_of(clock)));
                    let has_new_name = name.is_some() && name != entry.peer.name;
                    let has_new_labels = labels.is_some_and(|digest| digest != labels_digest(&entry.peer));
                    let (id, before) =
                        (entry.peer.node_id.clone(), std::mem::replace(&mut entry.status, Status::Alive));
                    self.announce_alive(&id, before == Status::Alive, now);
                    if has_new_name || has_new_labels {
                        self.discover(sender);
                    }
                }
                None => self.discover(sender),
            },
            Presence::Leave {} => {
                if let Some(entry) = self.introduced(&from) {
                    entry.last_seen = now.tick;
                    let id = entry.peer.node_id.clone();
                    self.remove(&id, Status::Left, now);
                }
            }
            Presence::List { after } if self.is_gateway => {
                let kept = self.watch.as_ref().map_or(0, |watch| now.tick - watch.knows_since);
                let page = roster_copy::page(&self.roster, after, self.is_filling(now), kept as f64 / 1e3, now);
                self.send(sender, Presence::Page(page));
            }
            Presence::Page(page) => self.read_page(sender, page, now),
            Presence::GiveUpId { node_id } => {
                if node_id == self.roster.own().node_id {
                    self.take_new_id();
                }
                self.introduce(sender, None, true, now);
            }
            Presence::Heartbeat { .. } | Presence::List { .. } | Presence::HandshakeDone {} => {}
        }
    }

    fn introduced(&mut self, instance: &str) -> Option<&mut RosterEntry> {
        let entry = self.roster.get_mut(self.watch.as_ref()?.ids.get(instance)?)?;
        (entry.peer.instance.as_deref() == Some(instance)).then_some(entry)
    }

    fn record_direct_contact(&mut self, mut peer: Peer, is_gateway: bool, now: Now) {
        let is_wanted = self.watch.is_some() && !self.roster.has_departed(&peer);
        if !is_wanted || !self.resolve_id_conflict(&peer, now) || !self.roster.make_room(&peer.node_id) {
            return;
        }
        let (id, Some(watch)) = (peer.node_id.clone(), &mut self.watch) else { return };
        if let Some((said_at, started)) = peer.last_heartbeat.zip(peer.joined_at) {
            watch.fleet_since = watch.fleet_since.min(now.before(said_at.duration_since(started).as_secs_f64()));
        }
        let clock_offset_seconds = peer.last_heartbeat.take().map(|theirs| now.offset_of(theirs));
        peer.tools = peer.tools.or_else(|| self.roster.own().tools.clone());
        let before = self.roster.get(&id).map(|entry| (entry.status, entry.peer == peer));
        watch.ids.extend(peer.instance.clone().map(|instance| (instance, id.clone())));
        watch.discovery.answered(now.tick);
        if matches!(before, Some((Status::Unconfirmed, _))) {
            watch.unconfirmed = watch.unconfirmed.map(|count| count.saturating_sub(1));
        }
        let is_to_be_asked = is_gateway && watch.roster_copy.add_gateway(&id);
        self.roster.put(RosterEntry {
            peer,
            status: Status::Alive,
            last_seen: now.tick,
            clock_offset_seconds,
            cut: None,
        });
        self.announce_alive(&id, matches!(before, Some((Status::Alive, _))), now);
        if before != Some((Status::Alive, true)) {
            self.save();
        }
        if is_to_be_asked {
            self.ask_a_gateway();
        }
    }

    /// Returns whether `peer` may have the id that it claims. A new process with a known id counts as a restart, unless
    /// the old process speaks again.
    fn resolve_id_conflict(&mut self, peer: &Peer, now: Now) -> bool {
        let (id, own) = (&peer.node_id, self.roster.own());
        let holder = self.roster.get(id).filter(|entry| entry.status == Status::Alive).map(|entry| &entry.peer);
        let holder =
            if *id == own.node_id { Some(own) } else { holder.filter(|holder| holder.instance != peer.instance) };
        let (Some(holder), Some(watch)) = (holder.cloned(), &mut self.watch) else { return true };
        let to = |process: &Peer| Destination::Instance(process.instance.clone().unwrap_or_default());
        let is_own = holder.instance == own.instance;
        if !is_own && watch.replaced.get(id).is_none_or(|(instance, _)| *instance != peer.instance) {
            watch.replaced.insert(id.clone(), (holder.instance.clone(), now.tick));
            self.discover(to(&holder));
            return true;
        }
        let is_later = peer.started_after(&holder);
        if is_own && !is_later {
            self.take_new_id();
        } else {
            self.send(to(if is_later { peer } else { &holder }), Presence::GiveUpId { node_id: id.clone() });
        }
        !is_later
    }

    fn take_new_id(&mut self) {
        self.effects.extend([Effect::TookNewId { old: self.roster.take_new_id() }, Effect::Save]);
    }

    fn ask_a_gateway(&mut self) {
        let alive = |id: &str| self.roster.get(id).filter(|entry| entry.status == Status::Alive);
        let request = self.watch.as_mut().and_then(|watch| watch.roster_copy.ask_next(|id| alive(id).is_some()));
        if let Some((instance, list)) = request.and_then(|(id, list)| Some((alive(&id)?.peer.instance.clone()?, list)))
        {
            self.send(Destination::Instance(instance), list);
        }
    }

    fn read_page(
        &mut self,
        gateway: Destination,
        Page { after, members, more, filling, kept_seconds }: Page,
        now: Now,
    ) {
        let confirm_by = now.tick + self.heartbeat_round();
        let Some(watch) = self.watch.as_mut().filter(|watch| watch.roster_copy.expects(&after)) else { return };
        let next = members.last().filter(|_| more).map(|member| member.peer.node_id.clone());
        if next.is_none() {
            watch.knows_since = watch.knows_since.min(now.before(kept_seconds));
        }
        let request = watch.roster_copy.advance(next, filling);
        watch.discovery.answered(now.tick);
        members.into_iter().for_each(|member| self.record_second_hand(member, now));
        request.into_iter().for_each(|list| self.send(gateway.clone(), list));
        if let Some(watch) = &mut self.watch {
            let unconfirmed = || self.roster.others().filter(|entry| entry.status == Status::Unconfirmed).count();
            watch.unconfirmed = watch.roster_copy.is_whole.then(unconfirmed);
            watch.confirm_by = watch.confirm_by.max(confirm_by);
            if watch.roster_copy.is_idle() {
                self.ask_a_gateway();
            }
        }
    }

    /// Adds a node that a gateway, or this node's previous process, knew of. It never overrules what this node has
    /// heard itself.
    fn record_second_hand(&mut self, Member { peer, status, last_seen_seconds, .. }: Member, now: Now) {
        let last_seen = now.before(last_seen_seconds);
        let is_unknown = peer.node_id != self.roster.own().node_id && self.roster.get(&peer.node_id).is_none();
        if !is_unknown || self.roster.is_full() || self.roster.is_unwanted(&peer, status, last_seen, now) {
            return;
        }
        if let Ok(peer) = peer.validated() {
            let status = if status == Status::Alive { Status::Unconfirmed } else { status };
            self.roster.put(RosterEntry { peer, status, last_seen, clock_offset_seconds: None, cut: None });
            self.save();
        }
    }

    fn remove(&mut self, id: &str, status: Status, now: Now) {
        let Some(entry) = self.roster.get_mut(id) else { return };
        if std::mem::replace(&mut entry.status, status) == Status::Alive {
            self.announce(Change::PeerRemoved, Some(id), now);
        }
        self.roster.forget_if_unwanted(id, now);
        self.save();
    }

    fn introduce(&mut self, to: Destination, echo: Option<String>, with_tools: bool, now: Now) {
        let own = self.roster.own().clone();
        let peer =
            Peer { tools: own.tools.filter(|_| with_tools), last_heartbeat: Some(now.wall), instance: None, ..own };
        let presence = Presence::Introduce { peer: Box::new(peer), gateway: self.is_gateway };
        self.effects.push(Effect::Command(Command::Send { to, echo, presence }));
    }

    fn discover(&mut self, to: Destination) {
        self.send(to, Presence::Discover { tools: self.tools_digest.clone() });
    }

    fn send(&mut self, to: Destination, presence: Presence) {
        self.effects.push(Effect::Command(Command::Send { to, echo: None, presence }));
    }

    fn save(&mut self) {
        if self.is_gateway {
            self.effects.push(Effect::Save);
        }
    }

    fn announce_alive(&mut self, id: &str, was_alive: bool, now: Now) {
        if !was_alive {
            self.save();
        }
        self.announce(if was_alive { Change::Heartbeat } else { Change::PeerAdded }, Some(id), now);
    }

    /// An `id` of `None` means this node.
    fn announce(&mut self, change: Change, id: Option<&str>, now: Now) {
        self.effects.push(Effect::Announce(self.roster.announcement(change, id, now)));
    }
}
