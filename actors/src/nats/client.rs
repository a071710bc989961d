//! A NATS client that seals what it sends, and verifies what it receives.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use async_nats::{Client, StatusCode};
use bytes::Bytes;
use futures_util::stream::{LocalBoxStream, select_all};
use futures_util::{StreamExt, TryFutureExt};
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::health::Health;
use super::message::{Channel, Content, Destination, Header, Message, Presence, Step, is_instance};
use super::seal::Seal;
use super::sessions::{Sessions, Verdict};
use super::subscriptions::Subscriptions;

/// A message that a blocked connection has not taken by then is dropped. That is safe, since the broker may drop
/// messages too.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);
/// The part of the broker's `max_payload` that is reserved for the header and the encryption.
const OVERHEAD_BYTES: usize = 1024;

pub(super) struct SealedClient {
    pub instance: String,
    pub health: Rc<RefCell<Health>>,
    pub sessions: RefCell<Sessions>,
    pub subscriptions: Subscriptions,
    client: RefCell<Client>,
    seals: Vec<Seal>,
    /// The last sequence number. The lock is held until the message is handed over, so that messages leave in order.
    sequence: Mutex<u64>,
}

/// A message from a subscription, not yet decrypted.
pub(super) struct SealedMessage {
    /// This is `None` for the broker's own notices, which are not sealed.
    channel: Option<Channel>,
    seal: usize,
    message: async_nats::Message,
}

pub(super) enum Received {
    Fresh(Message),
    Unproven(Header),
    /// The broker reports that the process with this instance id is not connected.
    Absent(String),
}

impl SealedClient {
    pub fn new(instance: String, health: Rc<RefCell<Health>>, client: Client, seals: Vec<Seal>) -> Self {
        let (sessions, subscriptions) = (Sessions::new(instance.clone()).into(), Subscriptions::default());
        Self { sessions, subscriptions, instance, health, client: client.into(), seals, sequence: 0.into() }
    }

    fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    /// Goes on with a new client, in the place of one that has given up.
    pub async fn replace_client(&self, client: Client) {
        let _turn = self.sequence.lock().await;
        self.subscriptions.renew(&client, true).await;
        self.client.replace(client);
    }

    pub async fn retry_refused_subscriptions(&self) {
        self.subscriptions.renew(&self.client(), false).await;
    }

    pub fn max_body_bytes(&self) -> usize {
        self.client.borrow().max_payload().saturating_sub(OVERHEAD_BYTES).max(1)
    }

    pub fn server_id(&self) -> String {
        self.client.borrow().server_info().server_id
    }

    /// Subscribes to the channel under each of this node's tokens. The subscription takes effect before any later
    /// message is sent.
    pub async fn subscribe(&self, channel: Option<Channel>) -> LocalBoxStream<'static, SealedMessage> {
        let (_turn, mut streams) = (self.sequence.lock().await, Vec::new());
        for (index, seal) in self.seals.iter().enumerate() {
            let subject = match channel {
                Some(Channel::All) => seal.subject(&Destination::All),
                Some(Channel::Watchers) => seal.subject(&Destination::Watchers),
                Some(Channel::Direct) => seal.subject(&Destination::Instance(self.instance.clone())),
                None => seal.absence_subject(&self.instance, "*"),
            };
            let messages = self.subscriptions.add(&self.client(), subject).await;
            streams.push(messages.map(move |message| SealedMessage { channel, seal: index, message }));
        }
        select_all(streams).boxed_local()
    }

    /// Decrypts and checks a message. Returns `None` if it is forged, replayed, or of a kind that only a newer version
    /// knows.
    pub fn open(&self, SealedMessage { channel, seal, message }: SealedMessage) -> Option<Received> {
        let Some(channel) = channel else {
            let instance = message.subject.rsplit('.').next()?.to_owned();
            return (message.status == Some(StatusCode::NO_RESPONDERS)).then_some(Received::Absent(instance));
        };
        let message = Message::parse(self.seals[seal].decrypt(&message.subject, &message.payload)?.into())?;
        match self.sessions.borrow_mut().admit(&message.header, channel, seal) {
            Verdict::Replayed => None,
            Verdict::Unproven => Some(Received::Unproven(message.header)),
            Verdict::Fresh => {
                // This shows that the broker works in both directions, since no one writes to this process without
                // having heard from it.
                if channel == Channel::Direct || message.header.from == self.instance {
                    self.health.borrow_mut().note_message_passed();
                }
                Some(Received::Fresh(message))
            }
        }
    }

    pub async fn probe(&self) {
        self.health.borrow_mut().note_probe_sent();
        self.send(&Destination::Instance(self.instance.clone()), Content::Probe {}, None, Bytes::new()).await;
    }

    pub async fn send_step(&self, to: &Destination, id: u64, step: Step, body: Bytes) {
        self.send(to, Content::Call { id, step }, None, body).await;
    }

    /// Sends a message at most once. Nothing is queued while the broker is away, since it would be stale by the time
    /// the broker is back.
    pub async fn send(&self, to: &Destination, content: Content, echo: Option<String>, body: Bytes) {
        if self.health.borrow().is_connected()
            && !matches!(to, Destination::Instance(instance) if !is_instance(instance))
        {
            let _ = timeout(SEND_TIMEOUT, self.publish(to, content, echo, body)).await;
        }
    }

    async fn publish(&self, to: &Destination, content: Content, echo: Option<String>, body: Bytes) {
        let mut sequence = self.sequence.lock().await;
        // The number never falls behind the clock, so that messages from a machine that was rolled back to a snapshot
        // are not taken for replays.
        *sequence = (*sequence + 1).max(Timestamp::now().as_microsecond().try_into().unwrap_or(0));
        let is_handshake = matches!(content, Content::Presence(Presence::Discover { .. } | Presence::Introduce { .. }));
        let is_question = matches!(content, Content::Call { step: Step::Ask { .. } | Step::Pull { .. }, .. });
        let challenge = self.sessions.borrow().challenge().filter(|_| is_handshake);
        let header = Header { from: self.instance.clone(), sequence: *sequence, challenge, echo, content };
        let text = Message { header, body }.to_bytes();

        let receiver = if let Destination::Instance(instance) = to { Some(instance) } else { None };
        let shared = receiver.and_then(|instance| self.sessions.borrow().seal_of(instance));
        let seals = shared.map_or(&self.seals[..], |index| &self.seals[index..=index]);
        for seal in seals {
            let subject = seal.subject(to);
            let Some(sealed) = seal.encrypt(&subject, &text) else { return };
            // The broker is asked to report an absent receiver only if its token is known. Otherwise it might just be
            // listening under the other token.
            let sent = match receiver.filter(|_| is_question && seals.len() == 1) {
                Some(instance) => {
                    let notice = seal.absence_subject(&self.instance, instance);
                    self.client().publish_with_reply(subject, notice, sealed.into()).await
                }
                None => self.client().publish(subject, sealed.into()).await,
            };
            sent.unwrap_or_else(|error| self.health.borrow_mut().note_server_error(&error.to_string()));
        }
    }

    /// Waits until everything that was sent has been written to the socket.
    pub async fn flush(&self) {
        if self.health.borrow().is_connected() {
            self.client().flush().unwrap_or_else(drop).await;
        }
    }
}
