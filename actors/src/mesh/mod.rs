//! The link in which every node dials every other.

mod client_cache;
mod dialler;
pub(crate) mod gossip;
mod tls;

#[cfg(test)]
mod simulation;

use std::rc::Rc;
use std::time::Duration;

use actix::{Context, Handler, Message};
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::{timeout, timeout_at};

pub use dialler::request_to;
pub(crate) use tls::x25519_only_provider;
pub use tls::{PEER_PROTOCOL, PeerTls, crypto_provider};

use crate::fleet::membership::Courier;
use crate::fleet::registry::{Linked, PeerRegistry};
use crate::fleet::{Greeting, JoinError, Link, LinkError, Question, Registry, Setup, Welcome};
use crate::supervisor::ActorRef;
use crate::token::TokenKeeper;
use dialler::Dialler;
use gossip::{Dial, Dialled, Gossip};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A handshake with every node at once would, on a busy host, have them all time out together.
const MEETINGS_AT_ONCE: usize = 16;
/// More than a mesh has nodes, so that stopped nodes cannot keep healthy ones from being asked.
const CALLS_AT_ONCE: usize = 256;

pub fn join(setup: Setup, seeds: Vec<String>, tokens: ActorRef<TokenKeeper>) -> (Registry, Rc<dyn Link>) {
    let Setup { own, timing, remembered, store } = setup;
    let greeter = Rc::new(Greeter { dialler: Dialler::new(tokens), meetings: Semaphore::new(MEETINGS_AT_ONCE) });
    // All beat together, so that each wakes once for all its peers.
    let linked = Linked { courier: greeter.clone(), heartbeat: timing.heartbeat, phase: Duration::ZERO };
    let gossip = move |now| Gossip::new(own, timing, seeds, remembered, now);
    let (registry, actor) = PeerRegistry::supervised(gossip, store, Some(linked));
    (registry, Rc::new(Mesh { greeter, registry: actor }))
}

/// A fleet of one. It sets no timer, and leaves the peers in its store for a later run in a fleet.
pub fn alone(Setup { own, timing, store, .. }: Setup) -> Registry {
    PeerRegistry::supervised(move |now| Gossip::new(own, timing, Vec::new(), Vec::new(), now), store, None).0
}

struct Greeter {
    dialler: Dialler,
    meetings: Semaphore,
}

impl Greeter {
    async fn exchange(&self, url: &str, greeting: &Greeting) -> Result<Box<Welcome>, String> {
        let body = serde_json::to_vec(greeting).map_err(|error| error.to_string())?;
        let reply = self.dialler.post(url, "/fleet/join", body).await.map_err(|error| error.to_string())?;
        serde_json::from_slice(&reply).map_err(|error| format!("its reply is malformed: {error}"))
    }
}

impl Courier<Gossip> for Greeter {
    fn run(self: Rc<Self>, Dial { url, mut greeting }: Dial) -> LocalBoxFuture<'static, Option<Dialled>> {
        Box::pin(async move {
            // Only a first meeting lists tools. A heartbeat never waits behind those.
            let _turn = if greeting.peer.tools.is_some() { self.meetings.acquire().await.ok() } else { None };
            greeting.peer.last_heartbeat = Some(Timestamp::now());
            let outcome = timeout(DIAL_TIMEOUT, self.exchange(&url, &greeting)).await;
            Some(Dialled { url, outcome: outcome.unwrap_or_else(|_| Err("it did not answer".into())) })
        })
    }
}

struct Mesh {
    greeter: Rc<Greeter>,
    registry: ActorRef<PeerRegistry<Gossip>>,
}

impl Link for Mesh {
    fn ask<'a>(&'a self, question: Question<'a>) -> LocalBoxFuture<'a, ()> {
        let Question { nodes, body_for, deadline, on_reply, .. } = question;
        Box::pin(stream::iter(0..nodes.len()).for_each_concurrent(CALLS_AT_ONCE, move |index| async move {
            let reply = self.greeter.dialler.post(&nodes[index].peer.advertise_url, "/fleet/call", body_for(index));
            on_reply(index, timeout_at(deadline, reply).await.unwrap_or(Err(LinkError::TimedOut)));
        }))
    }

    fn greet(&self, greeting: Greeting) -> LocalBoxFuture<'_, Result<Welcome, JoinError>> {
        Box::pin(async { self.registry.ask(Greet(greeting)).await?.map_err(JoinError::Refused) })
    }
}

struct Greet(Greeting);

impl Message for Greet {
    type Result = Result<Welcome, String>;
}

impl Handler<Greet> for PeerRegistry<Gossip> {
    type Result = Result<Welcome, String>;

    fn handle(&mut self, Greet(greeting): Greet, ctx: &mut Context<Self>) -> Self::Result {
        self.act(ctx, |gossip, now| gossip.greeted(greeting, now))
    }
}
