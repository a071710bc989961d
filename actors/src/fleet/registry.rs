//! The `PeerRegistry` actor: it feeds events to a [`Membership`] state machine, and carries out the effects.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, Supervised, WrapFuture};
use futures_util::future::{join, join_all};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::broadcaster::{AddSubscriber, CloseAll, SseBroadcaster};
use super::handle::Request;
use super::membership::{Effect, Event, Membership, Transport};
use super::roster::Now;
use super::ticker::{Heartbeat, HeartbeatTicker};
use super::{Change, Member, Registry, Status, retiring};
use crate::orders::StandingOrders;
use crate::supervisor::{self, ActorRef, Monitor, Ping};

const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// A write waits this long, so that a burst of changes shares it.
const SAVE_DELAY: Duration = Duration::from_millis(100);
/// The least time between two writes. While a large fleet forms, the roster changes all the time.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
const SAVE_RETRY: Duration = Duration::from_secs(60);

/// Where a node stores its identity and its peers. Saving may block.
pub trait Store: Send + Sync {
    fn save(&self, node_id: &str, members: &[Member]) -> std::io::Result<()>;
}

/// What the registry needs to reach other nodes. A node that is in no fleet has none.
pub(crate) struct LinkSetup<M> {
    pub transport: Rc<dyn Transport<M>>,
    pub heartbeat: Duration,
    /// How long before each multiple of `heartbeat` this node sends its heartbeat.
    pub phase: Duration,
}

pub(crate) struct PeerRegistry<M> {
    membership: M,
    started: Instant,
    transport: Option<Rc<dyn Transport<M>>>,
    store: Option<Arc<dyn Store>>,
    orders: Rc<StandingOrders>,
    monitor: Monitor,
    pub(super) broadcaster: ActorRef<SseBroadcaster>,
    /// This keeps the ticker running: an actor stops once no one holds its address.
    _ticker: Option<ActorRef<HeartbeatTicker>>,
    /// Each subscription holds a clone, so the reference count tells whether anyone is subscribed.
    subscriber_count: Arc<()>,
    waiting: Vec<oneshot::Sender<()>>,
    timer: Option<i64>,
    is_dirty: bool,
    is_saving: bool,
    has_left: bool,
}

impl<M: Membership> PeerRegistry<M> {
    pub fn supervised(
        membership: impl FnOnce(Now) -> M + 'static,
        store: Option<Arc<dyn Store>>,
        orders: Rc<StandingOrders>,
        link: Option<LinkSetup<M>>,
    ) -> (Registry, ActorRef<Self>) {
        let broadcaster = supervisor::start("SseBroadcaster", |_| SseBroadcaster::default());
        let broadcaster_monitor = broadcaster.monitor.clone();
        let actor = supervisor::start("PeerRegistry", |own: &ActorRef<Self>| {
            let start_ticker = |link: &LinkSetup<M>| {
                supervisor::start("HeartbeatTicker", |_| HeartbeatTicker {
                    period: link.heartbeat,
                    phase: link.phase,
                    registry: own.address.clone().recipient(),
                    registry_monitor: own.monitor.clone(),
                })
            };
            let now = Now { tick: 0, wall: Timestamp::now() };
            let mut membership = membership(now);
            membership.roster_mut().set_retired(retiring::retired_ids(&orders));
            membership.roster_mut().forget_unwanted(now);
            let address = own.address.clone();
            orders.on_change(move || address.do_send(OrdersChanged));
            Self {
                membership,
                orders,
                started: Instant::now(),
                monitor: own.monitor.clone(),
                broadcaster,
                _ticker: link.as_ref().map(start_ticker),
                transport: link.map(|link| link.transport),
                store,
                subscriber_count: Arc::default(),
                waiting: Vec::new(),
                timer: None,
                is_dirty: false,
                is_saving: false,
                has_left: false,
            }
        });
        let (address, monitor) = (actor.address.clone().recipient(), actor.monitor.clone());
        (Registry { address, monitor, broadcaster: broadcaster_monitor }, actor)
    }

    fn now(&self) -> Now {
        Now { tick: self.started.elapsed().as_millis() as i64, wall: Timestamp::now() }
    }

    fn apply(&mut self, event: Event<M::LinkEvent>, ctx: &mut Context<Self>) {
        if !self.has_left {
            self.run_step(ctx, |membership, now| ((), membership.apply(event, now)));
        }
    }

    /// Runs one step of the state machine, carries out its effects, and returns its answer.
    pub fn run_step<T>(
        &mut self,
        ctx: &mut Context<Self>,
        step: impl FnOnce(&mut M, Now) -> (T, Vec<Effect<M::Command>>),
    ) -> T {
        let (now, was_gathering) = (self.now(), self.membership.is_gathering());
        let (answer, effects) = step(&mut self.membership, now);
        let mut may_have_replacement = false;
        for effect in effects {
            match effect {
                Effect::Command(command) => self.run(command, ctx),
                Effect::Announce(announcement) => {
                    let Member { peer, status, own_name, .. } = &announcement.member;
                    let (roster, is_change) = (self.membership.roster(), announcement.change != Change::Heartbeat);
                    if *status == Status::Alive {
                        retiring::note_alive(&self.orders, roster, &peer.node_id);
                    }
                    may_have_replacement |= is_change && roster.is_name_of_two(own_name);
                    // Nothing is logged while the roster is first gathered, since those nodes were there all along.
                    if is_change && !was_gathering {
                        tracing::info!(node = peer.name(), node_id = peer.node_id, ?status, "the roster changed");
                    }
                    self.broadcaster.tell(*announcement);
                }
                Effect::Save => self.is_dirty = true,
                Effect::TookNewId { old } => {
                    let new = &self.membership.roster().own().node_id;
                    tracing::warn!(old, new, "another live node has this node's id, as after cloning; took a new id");
                }
            }
        }
        if may_have_replacement {
            self.retire_replaced();
        }
        if !self.membership.is_gathering() {
            self.waiting.drain(..).for_each(|waiter| _ = waiter.send(()));
        }
        self.save_soon(ctx);
        self.set_timer(ctx);
        answer
    }

    /// A roster that is still filling may lack a living namesake.
    fn retire_replaced(&self) {
        if !self.membership.is_filling(self.now()) {
            retiring::retire_replaced(&self.orders, self.membership.roster(), self.now());
        }
    }

    fn apply_orders(&mut self, ctx: &mut Context<Self>) {
        let now = self.now();
        if retiring::apply_retirements(&self.orders, self.membership.roster_mut(), now) {
            self.is_dirty |= self.membership.stores_roster();
            self.save_soon(ctx);
        }
        let roster = self.membership.roster();
        retiring::note_alive(&self.orders, roster, &roster.own().node_id);
    }

    pub fn has_left(&self) -> bool {
        self.has_left
    }

    fn run(&self, command: M::Command, ctx: &mut Context<Self>) {
        let Some(transport) = self.transport.clone() else { return };
        let registry = ctx.address();
        // Each command gets its own task, because an actor polls all of its futures whenever one of them wakes.
        self.monitor.spawn(async move {
            if let Some(event) = transport.run(command).await {
                registry.do_send(LinkEvents(vec![event]));
            }
        });
    }

    /// A timer that fires too early does no harm, so a new one is set only if it is due sooner.
    fn set_timer(&mut self, ctx: &mut Context<Self>) {
        if let Some(due) = self.membership.next_timer().filter(|due| self.timer.is_none_or(|set| *due < set)) {
            self.timer = Some(due);
            let wait = Duration::from_millis((due - self.now().tick).max(1) as u64);
            ctx.run_later(wait, move |this, ctx| {
                // A timer that has been replaced is ignored here, since a supervised actor must not cancel futures.
                if this.timer == Some(due) {
                    this.timer = None;
                    this.apply(Event::Timer, ctx);
                }
            });
        }
    }

    fn save_soon(&mut self, ctx: &mut Context<Self>) {
        if self.is_dirty && !std::mem::replace(&mut self.is_saving, true) {
            ctx.run_later(SAVE_DELAY, |this, ctx| {
                ctx.spawn(this.save().into_actor(this).map(|is_saved, this, ctx| {
                    this.is_dirty |= !is_saved;
                    ctx.run_later(if is_saved { SAVE_INTERVAL } else { SAVE_RETRY }, |this, ctx| {
                        this.is_saving = false;
                        this.save_soon(ctx);
                    });
                }));
            });
        }
    }

    /// Writes the roster if it has changed. Returns false if the write failed and should be tried again.
    fn save(&mut self) -> impl Future<Output = bool> + use<M> {
        let is_due = std::mem::take(&mut self.is_dirty);
        let (store, roster) = (self.store.clone().filter(|_| is_due), self.membership.roster());
        let (id, mut members) = (roster.own().node_id.clone(), roster.members(self.now()));
        members.retain(|member| !member.is_self);
        members
            .iter_mut()
            .for_each(|member| (member.peer.name, member.peer.tools) = (Some(member.own_name.clone()), None));
        async move {
            let Some(store) = store else { return true };
            // A panic here cannot have touched the roster, so it counts as a failed write and causes no restart.
            let error = match tokio::task::spawn_blocking(move || store.save(&id, &members)).await {
                Ok(Ok(())) => return true,
                Ok(Err(error)) => error,
                Err(panic) => panic.into(),
            };
            tracing::warn!(%error, "cannot store the roster; until it can, a restart would have to learn it anew");
            false
        }
    }

    fn leave(&mut self, done: oneshot::Sender<()>) {
        self.has_left = true;
        self.broadcaster.tell(CloseAll);
        let (now, mut leave_messages) = (self.now(), Vec::new());
        for effect in self.membership.apply(Event::Leave, now) {
            match effect {
                Effect::Command(command) => {
                    leave_messages.extend(self.transport.clone().map(|transport| transport.run(command)))
                }
                Effect::Save => self.is_dirty = true,
                Effect::Announce(_) | Effect::TookNewId { .. } => {}
            }
        }
        let saved = self.save();
        self.monitor.spawn(async move {
            // A node that is not told in time will list this one as lost instead.
            let _ = timeout(LEAVE_TIMEOUT, join(saved, join_all(leave_messages))).await;
            let _ = done.send(());
        });
    }
}

impl<M: Membership> Actor for PeerRegistry<M> {
    type Context = Context<Self>;
}

impl<M: Membership> Supervised for PeerRegistry<M> {
    /// The roster is taken from memory and not from the store, which may be behind, full or absent.
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        // The restart has dropped the timers, and perhaps a write that was due.
        self.timer = None;
        self.is_dirty |= std::mem::take(&mut self.is_saving);
        // A change may not have been announced, so subscribers must start again.
        self.broadcaster.tell(CloseAll);
        self.apply(Event::Restarted, ctx);
        self.apply_orders(ctx);
    }
}

impl<M: Membership> Handler<Ping> for PeerRegistry<M> {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

impl<M: Membership> Handler<Heartbeat> for PeerRegistry<M> {
    type Result = ();

    fn handle(&mut self, _: Heartbeat, ctx: &mut Context<Self>) {
        if Arc::strong_count(&self.subscriber_count) > 1 {
            self.apply(Event::RosterUsed, ctx);
        }
        self.apply(Event::Heartbeat, ctx);
        self.retire_replaced();
    }
}

struct OrdersChanged;

impl Message for OrdersChanged {
    type Result = ();
}

impl<M: Membership> Handler<OrdersChanged> for PeerRegistry<M> {
    type Result = ();

    fn handle(&mut self, _: OrdersChanged, ctx: &mut Context<Self>) {
        self.apply_orders(ctx);
    }
}

/// A batch of events from the link.
pub(crate) struct LinkEvents<LinkEvent>(pub Vec<LinkEvent>);

impl<LinkEvent> Message for LinkEvents<LinkEvent> {
    type Result = ();
}

impl<M: Membership> Handler<LinkEvents<M::LinkEvent>> for PeerRegistry<M> {
    type Result = ();

    fn handle(&mut self, LinkEvents(all): LinkEvents<M::LinkEvent>, ctx: &mut Context<Self>) {
        all.into_iter().for_each(|event| self.apply(Event::Link(event), ctx));
    }
}

impl<M: Membership> Handler<Request> for PeerRegistry<M> {
    type Result = ();

    /// A failure to send a reply is ignored, since it means that the caller has stopped waiting.
    fn handle(&mut self, request: Request, ctx: &mut Context<Self>) {
        let (now, roster) = (self.now(), self.membership.roster());
        match request {
            Request::Members(reply) => _ = reply.send(roster.members(now)),
            Request::Gaps(reply) => _ = reply.send(self.membership.gaps(now)),
            Request::KeepsRoster(reply) => _ = reply.send(self.membership.keeps_roster()),
            Request::Own(reply) => _ = reply.send(roster.own().clone()),
            Request::Rename(name, reply) => {
                if name != roster.own().name() {
                    tracing::info!(old = roster.own().name(), new = name, "the host was renamed");
                    self.apply(Event::Renamed(name), ctx);
                }
                _ = reply.send(());
            }
            Request::Relabel(labels, reply) => {
                if Some(&labels) != roster.own().labels.as_ref() {
                    self.apply(Event::Relabelled(labels), ctx);
                }
                _ = reply.send(());
            }
            Request::PrepareRoster(reply) if self.has_left => _ = reply.send(()),
            Request::PrepareRoster(reply) => {
                self.waiting.retain(|waiter| !waiter.is_closed());
                self.waiting.push(reply);
                self.apply(Event::RosterUsed, ctx);
            }
            // The registry forwards this request, so that no change can fall between the replay and the stream.
            Request::Subscribe(reply) => {
                let mut replay = roster.members(now);
                replay.retain(|member| member.status == Status::Alive);
                let (sender, subscription) = oneshot::channel();
                self.broadcaster.tell(AddSubscriber {
                    replay,
                    subscriber_count: self.subscriber_count.clone(),
                    reply: sender,
                });
                _ = reply.send(subscription);
            }
            Request::Leave(done) => self.leave(done),
        }
    }
}
