//! The mesh link, in which every node connects directly to every other.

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

use crate::fleet::membership::Transport;
use crate::fleet::registry::{LinkSetup, PeerRegistry};
use crate::fleet::{JoinError, JoinRequest, JoinResponse, Link, LinkError, Question, Registry, Setup};
use crate::supervisor::ActorRef;
use crate::token::TokenKeeper;
use dialler::Dialler;
use gossip::{Dial, DialResult, Gossip};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// The most new connections that are made at once. On a busy host, handshakes with every node at once would all time
/// out together.
const FIRST_CONTACTS_AT_ONCE: usize = 16;
/// The most nodes that are asked at once. It exceeds the size of a typical mesh, so that stopped nodes cannot keep
/// healthy ones from being asked.
const CALLS_AT_ONCE: usize = 256;

pub fn join(setup: Setup, seeds: Vec<String>, tokens: ActorRef<TokenKeeper>) -> (Registry, Rc<dyn Link>) {
    let Setup { own, timing, stored_members, store } = setup;
    let join_client =
        Rc::new(JoinClient { dialler: Dialler::new(tokens), first_contacts: Semaphore::new(FIRST_CONTACTS_AT_ONCE) });
    // All nodes send their heartbeats at the same moment, so that each wakes once for all its peers.
    let link_setup = LinkSetup { transport: join_client.clone(), heartbeat: timing.heartbeat, phase: Duration::ZERO };
    let gossip = move |now| Gossip::new(own, timing, seeds, stored_members, now);
    let (registry, actor) = PeerRegistry::supervised(gossip, store, Some(link_setup));
    (registry, Rc::new(Mesh { join_client, registry: actor }))
}

/// Starts a registry for a node that is in no fleet. It sets no timer, and leaves the stored peers as they are for a
/// later run in a fleet.
pub fn standalone(Setup { own, timing, store, .. }: Setup) -> Registry {
    PeerRegistry::supervised(move |now| Gossip::new(own, timing, Vec::new(), Vec::new(), now), store, None).0
}

struct JoinClient {
    dialler: Dialler,
    first_contacts: Semaphore,
}

impl JoinClient {
    async fn exchange(&self, url: &str, request: &JoinRequest) -> Result<Box<JoinResponse>, String> {
        let body = serde_json::to_vec(request).map_err(|error| error.to_string())?;
        let reply = self.dialler.post(url, "/fleet/join", body).await.map_err(|error| error.to_string())?;
        serde_json::from_slice(&reply).map_err(|error| format!("its reply is malformed: {error}"))
    }
}

impl Transport<Gossip> for JoinClient {
    fn run(self: Rc<Self>, Dial { url, mut request }: Dial) -> LocalBoxFuture<'static, Option<DialResult>> {
        Box::pin(async move {
            // Only a first contact lists the tools. A routine heartbeat must not wait behind first contacts.
            let _turn = if request.peer.tools.is_some() { self.first_contacts.acquire().await.ok() } else { None };
            request.peer.last_heartbeat = Some(Timestamp::now());
            let outcome = timeout(DIAL_TIMEOUT, self.exchange(&url, &request)).await;
            Some(DialResult { url, outcome: outcome.unwrap_or_else(|_| Err("it did not answer".into())) })
        })
    }
}

struct Mesh {
    join_client: Rc<JoinClient>,
    registry: ActorRef<PeerRegistry<Gossip>>,
}

impl Link for Mesh {
    fn ask<'a>(&'a self, question: Question<'a>) -> LocalBoxFuture<'a, ()> {
        let Question { nodes, body_for, deadline, on_reply, .. } = question;
        Box::pin(stream::iter(0..nodes.len()).for_each_concurrent(CALLS_AT_ONCE, move |index| async move {
            let reply = self.join_client.dialler.post(&nodes[index].peer.advertise_url, "/fleet/call", body_for(index));
            on_reply(index, timeout_at(deadline, reply).await.unwrap_or(Err(LinkError::TimedOut)));
        }))
    }

    fn handle_join(&self, request: JoinRequest) -> LocalBoxFuture<'_, Result<JoinResponse, JoinError>> {
        Box::pin(async { self.registry.ask(Join(request)).await?.map_err(JoinError::Refused) })
    }
}

struct Join(JoinRequest);

impl Message for Join {
    type Result = Result<JoinResponse, String>;
}

impl Handler<Join> for PeerRegistry<Gossip> {
    type Result = Result<JoinResponse, String>;

    fn handle(&mut self, Join(request): Join, ctx: &mut Context<Self>) -> Self::Result {
        self.run_step(ctx, |gossip, now| gossip.handle_join_request(request, now))
    }
}
