//! The link through a NATS broker. The broker is not trusted: it only passes on messages that are encrypted and
//! authenticated ("sealed").

mod broker;
mod client;
mod collector;
mod credentials;
mod discovery;
mod health;
mod incoming;
pub(crate) mod membership;
pub(crate) mod message;
mod order_relay;
mod outgoing;
mod roster_copy;
mod seal;
mod sessions;
mod subscriptions;

#[cfg(test)]
mod simulation;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use async_nats::{Client, ClientError, Event};
use bytes::Bytes;
use futures_util::future::{self, LocalBoxFuture, ready};
use futures_util::stream::{self, PollNext};
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

pub use broker::{Broker, ServerUrl};
pub use credentials::Credentials;
pub(crate) use seal::Seal;

use crate::fleet::membership::Transport;
use crate::fleet::registry::{LinkEvents, LinkSetup, PeerRegistry};
use crate::fleet::{
    JoinError, JoinRequest, JoinResponse, Link, Member, Question, Registry, Responder, RosterGap, Setup, Timing,
};
use crate::orders::OrdersMessage;
use crate::supervisor::ActorRef;
use crate::token::{GetSeals, TokenKeeper};
use broker::Connector;
use client::{Received, SealedClient, SealedMessage};
use health::Health;
use incoming::IncomingCalls;
use membership::{BrokerEvent, BrokerMembership, Command};
use message::{Channel, Content, Destination, Header, Message, Presence, Step};
use order_relay::OrderRelay;
use outgoing::{Arrival, OutgoingCalls};

/// The most messages that are decrypted before other tasks get a turn.
const BATCH: usize = 64;
/// How long to wait before asking again for keys that the TokenKeeper failed to give.
const KEYS_RETRY: Duration = Duration::from_secs(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Starts the link. It returns at once, and connects in the background for as long as that takes.
pub fn join(setup: Setup, broker: Broker, is_gateway: bool, tokens: ActorRef<TokenKeeper>) -> (Registry, Rc<dyn Link>) {
    let Setup { own, timing, stored_members, store, orders } = setup;
    let instance = own.instance.clone().unwrap_or_default();
    let health = Rc::new(RefCell::new(Health::new(broker.name(), timing.eviction)));
    let (client, registry, outgoing, incoming, watching) = Default::default();
    let order_relay = OrderRelay::new(orders.clone());
    let nats = Rc::new(Nats { health, client, registry, outgoing, incoming, order_relay, watching });
    // Each node sends its heartbeats at a random phase, so that the broker and the watchers have an even load.
    let phase = timing.heartbeat.mul_f64(fastrand::f64());
    let link_setup = LinkSetup { transport: nats.clone(), heartbeat: timing.heartbeat, phase };
    let membership = move |now| BrokerMembership::new(own, timing, is_gateway, stored_members, now);
    let (registry, actor) = PeerRegistry::supervised(membership, store, orders, Some(link_setup));
    nats.registry.get_or_init(|| actor);
    actix::spawn(nats.clone().connect(instance, broker, timing, tokens));
    (registry, nats)
}

struct Nats {
    health: Rc<RefCell<Health>>,
    /// This is set at the first connection.
    client: OnceCell<Rc<SealedClient>>,
    registry: OnceCell<ActorRef<PeerRegistry<BrokerMembership>>>,
    outgoing: OutgoingCalls,
    incoming: Rc<IncomingCalls>,
    order_relay: OrderRelay,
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
        let mut connector = Connector::new(broker, timing.heartbeat);
        let (client, mut events) = self.until_connected(&mut connector).await;
        let client =
            self.client.get_or_init(|| Rc::new(SealedClient::new(instance, self.health.clone(), client, seals)));
        // Direct messages go first, because the end of a handshake must be seen before the broadcast question that
        // follows it.
        let (direct, all) = (client.subscribe(Some(Channel::Direct)).await, client.subscribe(Some(Channel::All)).await);
        let messages = stream::select_with_strategy(direct, all, |(): &mut ()| PollNext::Left);
        let follow = async {
            loop {
                self.follow_events(client, &connector, events).await;
                let (next_client, next_events) = self.until_connected(&mut connector).await;
                client.replace_client(next_client).await;
                events = next_events;
            }
        };
        let announce = self.order_relay.announce_digests(client, timing.heartbeat);
        future::join3(self.receive_all(client, messages), follow, announce).await;
    }

    async fn until_connected(&self, connector: &mut Connector) -> (Client, mpsc::Receiver<Event>) {
        loop {
            match connector.connect().await {
                Ok(connection) => return connection,
                Err(why) => self.fail(&why).await,
            }
        }
    }

    /// Returns when the library's client has given up.
    async fn follow_events(&self, client: &SealedClient, connector: &Connector, mut events: mpsc::Receiver<Event>) {
        loop {
            let retry_at = client.subscriptions.next_retry().filter(|_| self.health.borrow().is_connected());
            tokio::select! {
                event = events.recv() => {
                    let Some(event) = event else { return };
                    if event == Event::Connected {
                        connector.note_connected();
                    }
                    self.handle_connection_event(client, event).await;
                }
                () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {
                    client.retry_refused_subscriptions().await;
                }
            }
        }
    }

    async fn handle_connection_event(&self, client: &SealedClient, event: Event) {
        match event {
            Event::Connected => {
                self.health.borrow_mut().connected(client.server_id());
                self.report_to_registry(BrokerEvent::Connected).await;
                self.order_relay.send_digest(client, &Destination::Watchers).await;
            }
            Event::Disconnected => self.fail("the connection was lost").await,
            Event::ClientError(ClientError::Other(why)) => self.fail(&why).await,
            Event::ServerError(error) => {
                client.subscriptions.note_server_error(&error.to_string());
                self.health.borrow_mut().note_server_error(&error.to_string());
            }
            Event::SlowConsumer(_) => {
                self.health
                    .borrow_mut()
                    .note_disruption("this node fell behind as a slow consumer, and dropped messages");
                self.report_to_registry(BrokerEvent::MessagesDropped).await;
            }
            Event::ClientError(_) | Event::LameDuckMode | Event::Draining | Event::Closed => {}
        }
    }

    async fn fail(&self, why: &str) {
        self.health.borrow_mut().failed(why);
        self.report_to_registry(BrokerEvent::Disconnected).await;
    }

    /// Reports a change of the connection. It waits for a paused registry, which has no other way to learn of it.
    async fn report_to_registry(&self, event: BrokerEvent) {
        if let Some(registry) = self.registry.get()
            && let Err(error) = registry.address.send(LinkEvents(vec![event])).await
        {
            tracing::warn!(%error, "the registry failed while it took in a change of the connection to the broker");
        }
    }

    async fn receive_all(&self, client: &Rc<SealedClient>, messages: impl Stream<Item = SealedMessage> + Unpin) {
        let Some(registry) = self.registry.get() else { return };
        let mut batches = messages.ready_chunks(BATCH);
        while let Some(batch) = batches.next().await {
            // A panic over one message must not end this loop, or the node would never hear the broker again.
            let route = |sealed| registry.monitor.catch_panic(|| self.route(client, client.open(sealed)?)).flatten();
            let events: Vec<BrokerEvent> = batch.into_iter().filter_map(route).collect();
            if !events.is_empty()
                && let Err(error) = registry.ask(LinkEvents(events)).await
            {
                // When the registry is back, it asks every node to introduce itself again.
                tracing::debug!(%error, "messages about the fleet's members were dropped");
            }
        }
    }

    /// Passes a message to the part of the link that handles it. One that is for the registry is returned.
    fn route(&self, client: &Rc<SealedClient>, received: Received) -> Option<BrokerEvent> {
        let Message { header: Header { from, challenge, content, .. }, body } = match received {
            Received::Fresh(message) => message,
            // A discovery is answered even if it may be a replay, because the answer runs no tool and makes this node
            // trust no one.
            Received::Unproven(header @ Header { content: Content::Presence(Presence::Discover { .. }), .. }) => {
                Message { header, body: Bytes::new() }
            }
            // Standing orders need no handshake, which two idle nodes never make. Each is signed, and a replay of one
            // changes nothing.
            Received::Unproven(header @ Header { content: Content::Orders(_) | Content::OrdersDigest { .. }, .. }) => {
                Message { header, body: Bytes::new() }
            }
            Received::Unproven(header) => return Some(BrokerEvent::UnknownSender(header.from)),
            Received::Absent(instance) => {
                self.outgoing.receive(None, &instance, Arrival::Absent);
                return None;
            }
        };
        match content {
            Content::Presence(Presence::Heartbeat { .. }) if from == client.instance => {
                return Some(BrokerEvent::OwnHeartbeat);
            }
            _ if from == client.instance => {}
            Content::Presence(Presence::HandshakeDone {}) => self.outgoing.receive(None, &from, Arrival::HandshakeDone),
            Content::Presence(presence) => return Some(BrokerEvent::Received { from, challenge, presence }),
            Content::Call { id, step: step @ (Step::Reply { .. } | Step::Gone {}) } => {
                self.outgoing.receive(Some(id), &from, Arrival::Step(step, body));
            }
            Content::Call { id, step } => self.incoming.receive(client, (from, id), step, body),
            Content::Probe {} => {}
            Content::OrdersDigest { digest } => self.order_relay.receive_digest(client, from, &digest),
            Content::Orders(message) => self.order_relay.receive(client, from, message),
        }
        None
    }

    async fn watch(self: Rc<Self>, client: Rc<SealedClient>, is_on: bool) {
        if is_on == self.watching.borrow().is_some() {
            return;
        }
        client.sessions.borrow_mut().set_watching(is_on);
        if !is_on {
            self.health.borrow_mut().note_message_passed();
            return drop(self.watching.take());
        }
        let messages = stream::select(client.subscribe(Some(Channel::Watchers)).await, client.subscribe(None).await);
        let this = self.clone();
        self.watching.replace(Some(AbortOnDropHandle::new(actix::spawn(async move {
            this.receive_all(&client, messages).await
        }))));
    }
}

impl Transport<BrokerMembership> for Nats {
    fn run(self: Rc<Self>, command: Command) -> LocalBoxFuture<'static, Option<BrokerEvent>> {
        Box::pin(async move {
            let client = self.client.get()?.clone();
            match command {
                Command::Watch(is_on) => self.watch(client, is_on).await,
                Command::Send { to, echo, presence } => {
                    if to == Destination::All || (to == Destination::Watchers && self.watching.borrow().is_some()) {
                        self.health.borrow_mut().note_probe_sent();
                    }
                    let is_last = matches!(presence, Presence::Leave {});
                    client.send(&to, Content::Presence(presence), echo, Bytes::new()).await;
                    if is_last {
                        client.flush().await;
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
            match self.client.get() {
                Some(client) => self.outgoing.ask(client, question).await,
                None => (0..question.nodes.len())
                    .for_each(|node| (question.on_reply)(node, Err(outgoing::broker_is_down()))),
            }
        })
    }

    fn handle_join(&self, _: JoinRequest) -> LocalBoxFuture<'_, Result<JoinResponse, JoinError>> {
        let why = "this node is on a NATS broker, and in no mesh; give the other node --nats-url";
        Box::pin(ready(Err(JoinError::Refused(why.into()))))
    }

    fn spread_orders<'a>(&'a self, _: &'a [Member], messages: Vec<OrdersMessage>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            if let Some(client) = self.client.get() {
                order_relay::send(client, &Destination::All, messages).await;
                // The operator's next step may be to stop this very node.
                let _ = tokio::time::timeout(FLUSH_TIMEOUT, client.flush()).await;
            }
        })
    }

    fn answer_with(&self, responder: Responder) {
        self.incoming.responder.get_or_init(|| responder);
    }

    fn outage(&self) -> Option<RosterGap> {
        self.health.borrow().outage().map(|(_, gap)| gap)
    }

    fn recent_disruption(&self) -> Option<RosterGap> {
        self.health.borrow().recent_disruption()
    }
}
