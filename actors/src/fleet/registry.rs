//! The `PeerRegistry` actor: it feeds a membership's state machine, and carries out its effects.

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
use super::membership::{Courier, Effect, Event, Membership};
use super::roster::Now;
use super::ticker::{Beat, HeartbeatTicker};
use super::{Change, Member, Registry, Status};
use crate::supervisor::{self, ActorRef, Monitor, Ping};

const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
/// Changes come in bursts, which share one write.
const SAVE_DELAY: Duration = Duration::from_millis(100);
/// While a large fleet forms, the roster changes all the time.
const SAVE_REST: Duration = Duration::from_secs(2);
const SAVE_RETRY: Duration = Duration::from_secs(60);

/// Where a node keeps its identity and its peers. It may block.
pub trait Store: Send + Sync {
    fn save(&self, node_id: &str, members: &[Member]) -> std::io::Result<()>;
}

/// What a fleet of one has not.
pub(crate) struct Linked<M> {
    pub courier: Rc<dyn Courier<M>>,
    pub heartbeat: Duration,
    /// How far its beats are ahead of the multiples of `heartbeat`.
    pub phase: Duration,
}

pub(crate) struct PeerRegistry<M> {
    membership: M,
    started: Instant,
    courier: Option<Rc<dyn Courier<M>>>,
    store: Option<Arc<dyn Store>>,
    monitor: Monitor,
    pub(super) broadcaster: ActorRef<SseBroadcaster>,
    /// A supervisor stops once no one holds its actor's address.
    _ticker: Option<ActorRef<HeartbeatTicker>>,
    /// Each subscription holds a copy.
    interest: Arc<()>,
    waiting: Vec<oneshot::Sender<()>>,
    alarm: Option<i64>,
    is_dirty: bool,
    is_saving: bool,
    has_left: bool,
}

impl<M: Membership> PeerRegistry<M> {
    pub fn supervised(
        membership: impl FnOnce(Now) -> M + 'static,
        store: Option<Arc<dyn Store>>,
        linked: Option<Linked<M>>,
    ) -> (Registry, ActorRef<Self>) {
        let broadcaster = supervisor::start("SseBroadcaster", |_| SseBroadcaster::default());
        let broadcaster_monitor = broadcaster.monitor.clone();
        let actor = supervisor::start("PeerRegistry", |own: &ActorRef<Self>| {
            let start_ticker = |linked: &Linked<M>| {
                supervisor::start("HeartbeatTicker", |_| HeartbeatTicker {
                    period: linked.heartbeat,
                    phase: linked.phase,
                    registry: own.address.clone().recipient(),
                    registry_monitor: own.monitor.clone(),
                })
            };
            Self {
                membership: membership(Now { tick: 0, wall: Timestamp::now() }),
                started: Instant::now(),
                monitor: own.monitor.clone(),
                broadcaster,
                _ticker: linked.as_ref().map(start_ticker),
                courier: linked.map(|linked| linked.courier),
                store,
                interest: Arc::default(),
                waiting: Vec::new(),
                alarm: None,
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

    fn apply(&mut self, event: Event<M::News>, ctx: &mut Context<Self>) {
        if !self.has_left {
            self.act(ctx, |membership, now| ((), membership.apply(event, now)));
        }
    }

    /// For a step of the membership that has an answer as well as effects.
    pub fn act<T>(
        &mut self,
        ctx: &mut Context<Self>,
        step: impl FnOnce(&mut M, Now) -> (T, Vec<Effect<M::Errand>>),
    ) -> T {
        let (now, was_gathering) = (self.now(), self.membership.is_gathering());
        let (answer, effects) = step(&mut self.membership, now);
        for effect in effects {
            match effect {
                Effect::Errand(errand) => self.run(errand, ctx),
                Effect::Announce(announcement) => {
                    // Learning of a thousand nodes that were there all along is no change.
                    if announcement.change != Change::Heartbeat && !was_gathering {
                        let Member { peer, status, .. } = &announcement.member;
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
        if !self.membership.is_gathering() {
            self.waiting.drain(..).for_each(|waiter| _ = waiter.send(()));
        }
        self.save_soon(ctx);
        self.set_alarm(ctx);
        answer
    }

    fn run(&self, errand: M::Errand, ctx: &mut Context<Self>) {
        let Some(courier) = self.courier.clone() else { return };
        let registry = ctx.address();
        // A task of its own: the actor would poll all of its futures whenever one woke.
        self.monitor.spawn(async move {
            if let Some(news) = courier.run(errand).await {
                registry.do_send(Inform(vec![news]));
            }
        });
    }

    /// An alarm that rings too early does no harm, so a new one is set only if it is due sooner.
    fn set_alarm(&mut self, ctx: &mut Context<Self>) {
        if let Some(due) = self.membership.next_alarm().filter(|due| self.alarm.is_none_or(|set| *due < set)) {
            self.alarm = Some(due);
            let wait = Duration::from_millis((due - self.now().tick).max(1) as u64);
            ctx.run_later(wait, move |this, ctx| {
                // A timer that an earlier one has replaced is ignored, since a supervised actor must not cancel any.
                if this.alarm == Some(due) {
                    this.alarm = None;
                    this.apply(Event::Alarm, ctx);
                }
            });
        }
    }

    fn save_soon(&mut self, ctx: &mut Context<Self>) {
        if self.is_dirty && !std::mem::replace(&mut self.is_saving, true) {
            ctx.run_later(SAVE_DELAY, |this, ctx| {
                ctx.spawn(this.save().into_actor(this).map(|is_saved, this, ctx| {
                    this.is_dirty |= !is_saved;
                    ctx.run_later(if is_saved { SAVE_REST } else { SAVE_RETRY }, |this, ctx| {
                        this.is_saving = false;
                        this.save_soon(ctx);
                    });
                }));
            });
        }
    }

    /// False if it is worth another try.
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
        let (now, mut farewells) = (self.now(), Vec::new());
        for effect in self.membership.apply(Event::Leave, now) {
            match effect {
                Effect::Errand(errand) => farewells.extend(self.courier.clone().map(|courier| courier.run(errand))),
                Effect::Save => self.is_dirty = true,
                Effect::Announce(_) | Effect::TookNewId { .. } => {}
            }
        }
        let saved = self.save();
        self.monitor.spawn(async move {
            // Those that are not told in time will find it lost.
            let _ = timeout(FAREWELL_TIMEOUT, join(saved, join_all(farewells))).await;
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
        self.alarm = None;
        self.is_dirty |= std::mem::take(&mut self.is_saving);
        // A change may not have been announced, so subscribers must start again.
        self.broadcaster.tell(CloseAll);
        self.apply(Event::Restarted, ctx);
    }
}

impl<M: Membership> Handler<Ping> for PeerRegistry<M> {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

impl<M: Membership> Handler<Beat> for PeerRegistry<M> {
    type Result = ();

    fn handle(&mut self, _: Beat, ctx: &mut Context<Self>) {
        if Arc::strong_count(&self.interest) > 1 {
            self.apply(Event::Wanted, ctx);
        }
        self.apply(Event::Beat, ctx);
    }
}

/// What the link has learnt.
pub(crate) struct Inform<News>(pub Vec<News>);

impl<News> Message for Inform<News> {
    type Result = ();
}

impl<M: Membership> Handler<Inform<M::News>> for PeerRegistry<M> {
    type Result = ();

    fn handle(&mut self, Inform(all): Inform<M::News>, ctx: &mut Context<Self>) {
        all.into_iter().for_each(|news| self.apply(Event::News(news), ctx));
    }
}

impl<M: Membership> Handler<Request> for PeerRegistry<M> {
    type Result = ();

    /// A reply that cannot be sent is one that no one waits for any more.
    fn handle(&mut self, request: Request, ctx: &mut Context<Self>) {
        let (now, roster) = (self.now(), self.membership.roster());
        match request {
            Request::Members(reply) => _ = reply.send(roster.members(now)),
            Request::Doubts(reply) => _ = reply.send(self.membership.doubts(now)),
            Request::KeepsRoster(reply) => _ = reply.send(self.membership.keeps_roster()),
            Request::Own(reply) => _ = reply.send(roster.own().clone()),
            Request::Rename(name, reply) => {
                if name != roster.own().name() {
                    tracing::info!(old = roster.own().name(), new = name, "the host was renamed");
                    self.apply(Event::Renamed(name), ctx);
                }
                _ = reply.send(());
            }
            Request::Want(reply) if self.has_left => _ = reply.send(()),
            Request::Want(reply) => {
                self.waiting.retain(|waiter| !waiter.is_closed());
                self.waiting.push(reply);
                self.apply(Event::Wanted, ctx);
            }
            // It passes through here so that no change can fall between the replay and the stream.
            Request::Subscribe(reply) => {
                let mut replay = roster.members(now);
                replay.retain(|member| member.status == Status::Alive);
                let (sender, subscription) = oneshot::channel();
                self.broadcaster.tell(AddSubscriber { replay, interest: self.interest.clone(), reply: sender });
                _ = reply.send(subscription);
            }
            Request::Leave(done) => self.leave(done),
        }
    }
}
