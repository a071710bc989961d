//! The link through a NATS broker, which is trusted with nothing: it only passes sealed letters on.

mod answering;
mod asking;
pub(crate) mod attendance;
mod broker;
mod gathering;
mod health;
mod listing;
pub(crate) mod message;
mod post;
mod roll_call;
mod seal;
mod sessions;

#[cfg(test)]
mod simulation;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use async_nats::{ClientError, Event};
use bytes::Bytes;
use futures_util::future::{self, LocalBoxFuture, ready};
use futures_util::stream::{self, PollNext};
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub use broker::{Broker, ServerUrl};
pub(crate) use seal::Seal;

use crate::fleet::membership::Courier;
use crate::fleet::registry::{Inform, Linked, PeerRegistry};
use crate::fleet::{Doubt, Greeting, JoinError, Link, Question, Registry, Responder, Setup, Timing, Welcome};
use crate::supervisor::ActorRef;
use crate::token::{GetSeals, TokenKeeper};
use answering::Answering;
use asking::{Arrival, Asking};
use attendance::{Attendance, Errand, News};
use broker::telling;
use health::Health;
use message::{Channel, Head, Letter, Presence, Says, Step, To};
use post::{Parcel, Post, Received};

/// Letters that are opened before anything else gets a turn.
const BATCH: usize = 64;
const EVENTS_WAITING: usize = 16;
/// How long to wait before asking again for keys that the TokenKeeper failed to give.
const KEYS_RETRY: Duration = Duration::from_secs(1);

/// It returns at once, and connects in the background for as long as that takes.
pub fn join(setup: Setup, broker: Broker, is_gateway: bool, tokens: ActorRef<TokenKeeper>) -> (Registry, Rc<dyn Link>) {
    let Setup { own, timing, remembered, store } = setup;
    let instance = own.instance.clone().unwrap_or_default();
    let health = Rc::new(RefCell::new(Health::new(broker.name(), timing.eviction)));
    let (post, registry, asking, answering, watching) = Default::default();
    let nats = Rc::new(Nats { health, post, registry, asking, answering, watching });
    // Spread out, so that the broker and the watchers have an even load.
    let phase = timing.heartbeat.mul_f64(fastrand::f64());
    let linked = Linked { courier: nats.clone(), heartbeat: timing.heartbeat, phase };
    let attendance = move |now| Attendance::new(own, timing, is_gateway, remembered, now);
    let (registry, actor) = PeerRegistry::supervised(attendance, store, Some(linked));
    nats.registry.get_or_init(|| actor);
    actix::spawn(nats.clone().connect(instance, broker, timing, tokens));
    (registry, nats)
}

struct Nats {
    health: Rc<RefCell<Health>>,
    /// There once the keys are derived.
    post: OnceCell<Rc<Post>>,
    registry: OnceCell<ActorRef<PeerRegistry<Attendance>>>,
    asking: Asking,
    answering: Rc<Answering>,
    watching: RefCell<Option<AbortOnDropHandle<()>>>,
}

impl Nats {
    async fn connect(self: Rc<Self>, instance: String, broker: Broker, timing: Timing, tokens: ActorRef<TokenKeeper>) {
        let seals = loop {
            match tokens.ask(GetSeals).await {
                Ok(seals) => break seals,
                Err(error) => self.fail(&error.to_string()).await,
            }
            tokio::time::sleep(KEYS_RETRY).await;
        };
        let ((servers, options), (tell, mut events)) =
            (broker.into_parts(timing.heartbeat), mpsc::channel(EVENTS_WAITING));
        let options = telling(options, tell);
        let client = match options.connect(servers).await {
            Ok(client) => client,
            Err(error) => return self.fail(&error.to_string()).await,
        };
        let post = self.post.get_or_init(|| Rc::new(Post::new(instance, self.health.clone(), client, seals)));
        // A handshake's end must be seen before the question that follows it.
        let (direct, all) = (post.subscribe(Some(Channel::Direct)).await, post.subscribe(Some(Channel::All)).await);
        let parcels = stream::select_with_strategy(direct, all, |(): &mut ()| PollNext::Left);
        let follow = async {
            while let Some(event) = events.recv().await {
                self.note(post, event).await;
            }
        };
        future::join(self.sort(post, parcels), follow).await;
    }

    async fn note(&self, post: &Post, event: Event) {
        match event {
            Event::Connected => {
                self.health.borrow_mut().connected(post.server_id());
                self.inform(News::Connected).await;
            }
            Event::Disconnected => self.fail("the connection was lost").await,
            Event::ClientError(ClientError::Other(why)) => self.fail(&why).await,
            Event::ServerError(error) => self.health.borrow_mut().complained(&error.to_string()),
            Event::SlowConsumer(_) => {
                self.health.borrow_mut().was_upset("this node fell behind as a slow consumer, and dropped messages");
                self.inform(News::Overrun).await;
            }
            Event::ClientError(_) | Event::LameDuckMode | Event::Draining | Event::Closed => {}
        }
    }

    async fn fail(&self, why: &str) {
        self.health.borrow_mut().failed(why);
        self.inform(News::Disconnected).await;
    }

    /// Reports a change of the connection. It waits for a paused registry, which has no other way to learn of it.
    async fn inform(&self, news: News) {
        if let Some(registry) = self.registry.get()
            && let Err(error) = registry.address.send(Inform(vec![news])).await
        {
            tracing::warn!(%error, "the registry failed while it took in a change of the connection to the broker");
        }
    }

    async fn sort(&self, post: &Rc<Post>, parcels: impl Stream<Item = Parcel> + Unpin) {
        let Some(registry) = self.registry.get() else { return };
        let mut batches = parcels.ready_chunks(BATCH);
        while let Some(batch) = batches.next().await {
            // A panic over one message must not end this loop, or the node would never hear the broker again.
            let route = |parcel| registry.monitor.catch_panic(|| self.route(post, post.open(parcel)?)).flatten();
            let news: Vec<News> = batch.into_iter().filter_map(route).collect();
            if !news.is_empty()
                && let Err(error) = registry.ask(Inform(news)).await
            {
                // When the registry is back, it asks every node to introduce itself again.
                tracing::debug!(%error, "messages about the fleet's members were dropped");
            }
        }
    }

    /// Returns what is for the registry.
    fn route(&self, post: &Rc<Post>, received: Received) -> Option<News> {
        let Letter { head: Head { from, challenge, says, .. }, body } = match received {
            Received::Fresh(letter) => letter,
            // Anyone may ask who this is. The answer proves nothing to this node, and runs no tool.
            Received::Unproven(head @ Head { says: Says::Presence(Presence::Hail { .. }), .. }) => {
                Letter { head, body: Bytes::new() }
            }
            Received::Unproven(head) => return Some(News::Stranger(head.from)),
            Received::Absent(instance) => {
                self.asking.take(None, &instance, Arrival::Absent);
                return None;
            }
        };
        match says {
            Says::Presence(Presence::Pulse { .. }) if from == post.instance => return Some(News::Echo),
            _ if from == post.instance => {}
            Says::Presence(Presence::Welcome {}) => self.asking.take(None, &from, Arrival::Met),
            Says::Presence(presence) => return Some(News::Said { from, challenge, presence }),
            Says::Call { id, step: step @ (Step::Reply { .. } | Step::Gone {}) } => {
                self.asking.take(Some(id), &from, Arrival::Step(step, body));
            }
            Says::Call { id, step } => self.answering.take(post, (from, id), step, body),
            Says::Probe {} => {}
        }
        None
    }

    async fn watch(self: Rc<Self>, post: Rc<Post>, is_on: bool) {
        if is_on == self.watching.borrow().is_some() {
            return;
        }
        post.sessions.borrow_mut().set_watching(is_on);
        if !is_on {
            self.health.borrow_mut().was_heard();
            return drop(self.watching.take());
        }
        let parcels = stream::select(post.subscribe(Some(Channel::Watchers)).await, post.subscribe(None).await);
        let this = self.clone();
        self.watching
            .replace(Some(AbortOnDropHandle::new(actix::spawn(async move { this.sort(&post, parcels).await }))));
    }
}

impl Courier<Attendance> for Nats {
    fn run(self: Rc<Self>, errand: Errand) -> LocalBoxFuture<'static, Option<News>> {
        Box::pin(async move {
            let post = self.post.get()?.clone();
            match errand {
                Errand::Watch(is_on) => self.watch(post, is_on).await,
                Errand::Say { to, echo, presence } => {
                    if to == To::All || (to == To::Watchers && self.watching.borrow().is_some()) {
                        self.health.borrow_mut().probed();
                    }
                    let is_last = matches!(presence, Presence::Leave {});
                    post.send(&to, Says::Presence(presence), echo, Bytes::new()).await;
                    if is_last {
                        post.flush().await;
                    }
                }
            }
            None
        })
    }
}

impl Link for Nats {
    fn ask<'a>(&'a self, question: Question<'a>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            match self.post.get() {
                Some(post) => self.asking.ask(post, question).await,
                None => {
                    (0..question.nodes.len()).for_each(|node| (question.on_reply)(node, Err(asking::broker_is_out())))
                }
            }
        })
    }

    fn greet(&self, _: Greeting) -> LocalBoxFuture<'_, Result<Welcome, JoinError>> {
        let why = "this node is on a NATS broker, and in no mesh; give the other node --nats-url";
        Box::pin(ready(Err(JoinError::Refused(why.into()))))
    }

    fn answer_with(&self, responder: Responder) {
        self.answering.responder.get_or_init(|| responder);
    }

    fn outage(&self) -> Option<Doubt> {
        self.health.borrow().outage().map(|(_, doubt)| doubt)
    }

    fn upset(&self) -> Option<Doubt> {
        self.health.borrow().upset()
    }
}
