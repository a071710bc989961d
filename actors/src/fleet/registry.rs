//! The `PeerRegistry` actor: it feeds a membership's state machine, and carries out its effects.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{
    Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, SpawnHandle, Supervised, Supervisor,
    WrapFuture,
};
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
    broadcaster: Addr<SseBroadcaster>,
    /// A supervisor stops once no one holds its actor's address.
    _ticker: Option<Addr<HeartbeatTicker>>,
    /// Each subscription holds a copy.
    interest: Arc<()>,
    waiting: Vec<oneshot::Sender<()>>,
    alarm: Option<(i64, SpawnHandle)>,
    is_dirty: bool,
    is_saving: bool,
    has_left: bool,
}

impl<M: Membership> PeerRegistry<M> {
    pub fn supervised(
        membership: impl FnOnce(Now) -> M + 'static,
        store: Option<Arc<dyn Store>>,
        linked: Option<Linked<M>>,
    ) -> (Registry, Addr<Self>) {
        let address = Supervisor::start(move |ctx: &mut Context<Self>| {
            let ticker = |&Linked { heartbeat, phase, .. }: &Linked<M>| {
                let registry = ctx.address().recipient();
                Supervisor::start(move |_| HeartbeatTicker { period: heartbeat, phase, registry })
            };
            Self {
                membership: membership(Now { tick: 0, wall: Timestamp::now() }),
                started: Instant::now(),
                broadcaster: Supervisor::start(|_| SseBroadcaster::default()),
                _ticker: linked.as_ref().map(ticker),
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
        (Registry(address.clone().recipient()), address)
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
                    self.broadcaster.do_send(*announcement);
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
        actix::spawn(async move {
            if let Some(news) = courier.run(errand).await {
                registry.do_send(Inform(vec![news]));
            }
        });
    }

    /// An alarm that is set too early does no harm, so it is moved only forward.
    fn set_alarm(&mut self, ctx: &mut Context<Self>) {
        if let Some(due) = self.membership.next_alarm().filter(|due| self.alarm.is_none_or(|(set, _)| *due < set)) {
            let wait = Duration::from_millis((due - self.now().tick).max(1) as u64);
            let handle = ctx.run_later(wait, |this, ctx| {
                this.alarm = None;
                this.apply(Event::Alarm, ctx);
            });
            self.alarm.replace((due, handle)).map(|(_, later)| ctx.cancel_future(later));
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
            let Ok(Err(error)) = tokio::task::spawn_blocking(move || store.save(&id, &members)).await else {
                return true;
            };
            tracing::warn!(%error, "cannot store the roster; until it can, a restart would have to learn it anew");
            false
        }
    }

    fn leave(&mut self, done: oneshot::Sender<()>) {
        self.has_left = true;
        self.broadcaster.do_send(CloseAll);
        let (now, mut farewells) = (self.now(), Vec::new());
        for effect in self.membership.apply(Event::Leave, now) {
            match effect {
                Effect::Errand(errand) => farewells.extend(self.courier.clone().map(|courier| courier.run(errand))),
                Effect::Save => self.is_dirty = true,
                Effect::Announce(_) | Effect::TookNewId { .. } => {}
            }
        }
        let saved = self.save();
        actix::spawn(async move {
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
    fn restarting(&mut self, _: &mut Context<Self>) {
        // A restart keeps the roster, but drops the timers.
        (self.alarm, self.is_saving) = (None, false);
    }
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
            Request::Rename(name) if name == roster.own().name() => {}
            Request::Rename(name) => {
                tracing::info!(old = roster.own().name(), new = name, "the host was renamed");
                self.apply(Event::Renamed(name), ctx);
            }
            Request::Want(reply) => {
                self.waiting.retain(|waiter| !waiter.is_closed());
                self.waiting.extend((!self.has_left).then_some(reply));
                self.apply(Event::Wanted, ctx);
            }
            // It passes through here so that no change can fall between the replay and the stream.
            Request::Subscribe(reply) => {
                let mut replay = roster.members(now);
                replay.retain(|member| member.status == Status::Alive);
                self.broadcaster.do_send(AddSubscriber { replay, interest: self.interest.clone(), reply });
            }
            Request::Leave(done) => self.leave(done),
        }
    }
}
