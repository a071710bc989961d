//! The `PeerRegistry` actor: it feeds the state machine, and carries out its effects.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{
    Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, MessageResult, ResponseFuture, SpawnHandle,
    Supervised, Supervisor, WrapFuture,
};
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::broadcaster::{AddSubscriber, CloseAll, SseBroadcaster};
use super::membership::{Effect, Event, Membership};
use super::roster::Now;
use super::ticker::{Beat, HeartbeatTicker};
use super::{Change, Greeting, Link, Member, Peer, Route, Status, Subscription, Timing, Welcome};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A handshake with every node at once would, on a busy host, have them all time out together.
const MEETINGS_AT_ONCE: usize = 16;
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
/// Changes come in bursts, which share one write.
const SAVE_DELAY: Duration = Duration::from_millis(100);
/// While a large fleet forms, the roster changes all the time.
const SAVE_REST: Duration = Duration::from_secs(2);

/// Where a node keeps its identity and its peers. It may block.
pub trait Store: Send + Sync {
    fn save(&self, node_id: &str, members: &[Member]) -> std::io::Result<()>;
}

pub struct Setup {
    pub own: Peer,
    pub timing: Timing,
    pub seeds: Vec<String>,
    pub remembered: Vec<Member>,
    /// With none, it is a fleet of one, and sets no timer.
    pub link: Option<Rc<dyn Link>>,
    pub store: Option<Arc<dyn Store>>,
}

pub struct PeerRegistry {
    membership: Membership,
    started: Instant,
    link: Option<Rc<dyn Link>>,
    store: Option<Arc<dyn Store>>,
    broadcaster: Addr<SseBroadcaster>,
    /// A supervisor stops once no one holds its actor's address.
    _ticker: Option<Addr<HeartbeatTicker>>,
    meetings: Rc<Semaphore>,
    alarm: Option<(i64, SpawnHandle)>,
    is_dirty: bool,
    is_saving: bool,
    has_left: bool,
    /// The last failure at each seed, so that it is logged once and not at every try.
    seed_failures: BTreeMap<String, Option<String>>,
}

impl PeerRegistry {
    pub fn supervised(Setup { own, timing, seeds, remembered, link, store }: Setup) -> Addr<Self> {
        Supervisor::start(move |ctx: &mut Context<Self>| {
            let ticker = HeartbeatTicker { period: timing.heartbeat, registry: ctx.address().recipient() };
            Self {
                seed_failures: seeds.iter().map(|url| (url.clone(), None)).collect(),
                membership: Membership::new(own, timing, seeds, remembered, Now { tick: 0, wall: Timestamp::now() }),
                started: Instant::now(),
                broadcaster: Supervisor::start(|_| SseBroadcaster::default()),
                _ticker: link.is_some().then(|| Supervisor::start(|_| ticker)),
                link,
                store,
                meetings: Rc::new(Semaphore::new(MEETINGS_AT_ONCE)),
                alarm: None,
                is_dirty: false,
                is_saving: false,
                has_left: false,
            }
        })
    }

    fn now(&self) -> Now {
        Now { tick: self.started.elapsed().as_millis() as i64, wall: Timestamp::now() }
    }

    fn apply(&mut self, event: Event, ctx: &mut Context<Self>) {
        if !self.has_left {
            let effects = self.membership.apply(event, self.now());
            self.carry_out(effects, ctx);
        }
    }

    fn carry_out(&mut self, effects: Vec<Effect>, ctx: &mut Context<Self>) {
        for effect in effects {
            match effect {
                Effect::Dial { url, greeting } => self.dial(url, &greeting, ctx),
                Effect::Announce(announcement) => {
                    if announcement.change != Change::Heartbeat {
                        let Member { peer, status, .. } = &announcement.member;
                        tracing::info!(node = peer.name(), node_id = peer.node_id, ?status, "the roster changed");
                    }
                    self.broadcaster.do_send(*announcement);
                }
                Effect::Save => self.is_dirty = true,
                Effect::TookNewId { old } => {
                    let new = &self.membership.roster.own.node_id;
                    tracing::warn!(old, new, "another live node has this node's id, as after cloning; took a new id");
                }
            }
        }
        self.save_soon(ctx);
        // An alarm that is set too early does no harm, so it is moved only forward.
        if let Some(due) = self.membership.next_alarm().filter(|due| self.alarm.is_none_or(|(set, _)| *due < set)) {
            let wait = Duration::from_millis((due - self.now().tick).max(1) as u64);
            let handle = ctx.run_later(wait, |this, ctx| {
                this.alarm = None;
                this.apply(Event::Alarm, ctx);
            });
            self.alarm.replace((due, handle)).map(|(_, later)| ctx.cancel_future(later));
        }
    }

    fn dial(&self, url: String, greeting: &Greeting, ctx: &mut Context<Self>) {
        let Some(link) = self.link.clone() else { return };
        let (mut greeting, registry, meetings) = (greeting.clone(), ctx.address(), self.meetings.clone());
        // A task of its own: the actor would poll all of its futures whenever one woke.
        actix::spawn(async move {
            // Only a first meeting lists tools. A heartbeat never waits behind those.
            let _turn = if greeting.peer.tools.is_some() { meetings.acquire().await.ok() } else { None };
            greeting.peer.last_heartbeat = Some(Timestamp::now());
            let outcome = timeout(DIAL_TIMEOUT, exchange(&*link, &url, &greeting)).await;
            registry.do_send(Dialled(url, outcome.unwrap_or_else(|_| Err("it did not answer".into()))));
        });
    }

    fn save_soon(&mut self, ctx: &mut Context<Self>) {
        if self.is_dirty && !std::mem::replace(&mut self.is_saving, true) {
            ctx.run_later(SAVE_DELAY, |this, ctx| {
                ctx.spawn(this.save().into_actor(this).map(|(), _, ctx| {
                    ctx.run_later(SAVE_REST, |this, ctx| {
                        this.is_saving = false;
                        this.save_soon(ctx);
                    });
                }));
            });
        }
    }

    fn save(&mut self) -> impl Future<Output = ()> + use<> {
        self.is_dirty = false;
        let (store, roster) = (self.store.clone(), &self.membership.roster);
        let (id, mut members) = (roster.own.node_id.clone(), roster.members(self.now()));
        members.retain(|member| !member.is_self);
        members
            .iter_mut()
            .for_each(|member| (member.peer.name, member.peer.tools) = (Some(member.own_name.clone()), None));
        async move {
            let Some(store) = store else { return };
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || store.save(&id, &members)).await {
                tracing::warn!(%error, "cannot store the roster; after a restart this node will need its seed");
            }
        }
    }
}

async fn exchange(link: &dyn Link, url: &str, greeting: &Greeting) -> Result<Welcome, String> {
    let body = serde_json::to_vec(greeting).map_err(|error| error.to_string())?;
    let reply = link.send(url, Route::Join, body).await.map_err(|error| error.to_string())?;
    serde_json::from_slice(&reply).map_err(|error| format!("its reply is malformed: {error}"))
}

impl Actor for PeerRegistry {
    type Context = Context<Self>;
}

impl Supervised for PeerRegistry {
    fn restarting(&mut self, _: &mut Context<Self>) {
        // A restart keeps the roster, but drops the timers.
        (self.alarm, self.is_saving) = (None, false);
    }
}

impl Handler<Beat> for PeerRegistry {
    type Result = ();

    fn handle(&mut self, _: Beat, ctx: &mut Context<Self>) {
        self.apply(Event::Beat, ctx);
    }
}

struct Dialled(String, Result<Welcome, String>);

impl Message for Dialled {
    type Result = ();
}

impl Handler<Dialled> for PeerRegistry {
    type Result = ();

    fn handle(&mut self, Dialled(url, outcome): Dialled, ctx: &mut Context<Self>) {
        let failure = outcome.as_ref().err().cloned();
        if let Some(last) = self.seed_failures.get_mut(&url).filter(|last| **last != failure) {
            failure.iter().for_each(|why| tracing::warn!(url, why, "cannot join at this seed; will keep trying"));
            *last = failure;
        }
        match outcome {
            Ok(welcome) => self.apply(Event::Welcomed { url, welcome: Box::new(welcome) }, ctx),
            Err(_) => self.apply(Event::Unreachable { url }, ctx),
        }
    }
}

/// Another node's greeting. The error says what is wrong with it.
pub struct Greet(pub Greeting);

impl Message for Greet {
    type Result = Result<Welcome, String>;
}

impl Handler<Greet> for PeerRegistry {
    type Result = Result<Welcome, String>;

    fn handle(&mut self, Greet(greeting): Greet, ctx: &mut Context<Self>) -> Self::Result {
        let greeting = Greeting { peer: greeting.peer.validated()?, ..greeting };
        if !self.membership.roster.others.contains_key(&greeting.peer.node_id) && !self.membership.make_room() {
            return Err("this node's roster is full".into());
        }
        let (welcome, effects) = self.membership.greeted(greeting, self.now());
        self.carry_out(effects, ctx);
        Ok(welcome)
    }
}

/// Every known node, this one included, in order of name.
pub struct GetRoster;

impl Message for GetRoster {
    type Result = Vec<Member>;
}

impl Handler<GetRoster> for PeerRegistry {
    type Result = MessageResult<GetRoster>;

    fn handle(&mut self, _: GetRoster, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.membership.roster.members(self.now()))
    }
}

/// Seeds that have never answered and are no known node, each with its last failure.
pub struct GetUnreachedSeeds;

impl Message for GetUnreachedSeeds {
    type Result = Vec<(String, Option<String>)>;
}

impl Handler<GetUnreachedSeeds> for PeerRegistry {
    type Result = MessageResult<GetUnreachedSeeds>;

    fn handle(&mut self, _: GetUnreachedSeeds, _: &mut Context<Self>) -> Self::Result {
        let with_failure = |url: &String| (url.clone(), self.seed_failures.get(url).cloned().flatten());
        MessageResult(self.membership.unknown_seeds().map(with_failure).collect())
    }
}

pub struct GetOwnId;

impl Message for GetOwnId {
    type Result = String;
}

impl Handler<GetOwnId> for PeerRegistry {
    type Result = String;

    fn handle(&mut self, _: GetOwnId, _: &mut Context<Self>) -> String {
        self.membership.roster.own.node_id.clone()
    }
}

/// `None` if there are too many subscribers.
pub struct Subscribe;

impl Message for Subscribe {
    type Result = Option<Subscription>;
}

impl Handler<Subscribe> for PeerRegistry {
    type Result = ResponseFuture<Option<Subscription>>;

    /// It passes through here so that no change can fall between the replay and the stream.
    fn handle(&mut self, _: Subscribe, _: &mut Context<Self>) -> Self::Result {
        let (reply, subscription) = oneshot::channel();
        let mut replay = self.membership.roster.members(self.now());
        replay.retain(|member| member.status == Status::Alive);
        self.broadcaster.do_send(AddSubscriber(replay, reply));
        Box::pin(async { subscription.await.ok() })
    }
}

/// Tells the others that this node is stopping, and ends every subscription.
pub struct Leave;

impl Message for Leave {
    type Result = ();
}

impl Handler<Leave> for PeerRegistry {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Leave, _: &mut Context<Self>) -> Self::Result {
        self.has_left = true;
        self.broadcaster.do_send(CloseAll);
        let (link, farewells) = (self.link.clone(), self.membership.farewells(self.now()));
        let saved = self.save();
        Box::pin(async move {
            let Some(link) = link else { return };
            let told = join_all(farewells.iter().map(|(url, greeting)| exchange(&*link, url, greeting)));
            // Those that are not told in time will find it lost.
            let _ = timeout(FAREWELL_TIMEOUT, futures_util::future::join(saved, told)).await;
        })
    }
}
