//! The mesh link, in which every node connects directly to every other.

mod client_cache;
mod dialler;
pub(crate) mod gossip;
mod order_relay;
mod tls;

#[cfg(test)]
mod simulation;

use std::cell::Cell;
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
use crate::fleet::{JoinError, JoinRequest, JoinResponse, Link, LinkError, Member, Question, Registry, Setup};
use crate::orders::{OrdersMessage, StandingOrders};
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
    let Setup { own, timing, stored_members, store, orders } = setup;
    let join_client = Rc::new(JoinClient {
        dialler: Dialler::new(tokens),
        first_contacts: Semaphore::new(FIRST_CONTACTS_AT_ONCE),
        orders: orders.clone(),
        exchanges: Semaphore::new(order_relay::EXCHANGES_AT_ONCE),
        has_left: Cell::new(false),
    });
    // All nodes send their heartbeats at the same moment, so that each wakes once for all its peers.
    let link_setup = LinkSetup { transport: join_client.clone(), heartbeat: timing.heartbeat, phase: Duration::ZERO };
    let gossip = move |now| Gossip::new(own, timing, seeds, stored_members, now);
    let (registry, actor) = PeerRegistry::supervised(gossip, store, orders, Some(link_setup));
    (registry, Rc::new(Mesh { join_client, registry: actor }))
}

/// Starts a registry for a node that is in no fleet. It sets no timer, and leaves the stored peers as they are for a
/// later run in a fleet.
pub fn standalone(Setup { own, timing, store, orders, .. }: Setup) -> Registry {
    PeerRegistry::supervised(move |now| Gossip::new(own, timing, Vec::new(), Vec::new(), now), store, orders, None).0
}

struct JoinClient {
    dialler: Dialler,
    first_contacts: Semaphore,
    orders: Rc<StandingOrders>,
    exchanges: Semaphore,
    has_left: Cell<bool>,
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
            self.has_left.set(self.has_left.get() || request.leaving);
            // Only a first contact lists the tools. A routine heartbeat must not wait behind first contacts.
            let _turn = if request.peer.tools.is_some() { self.first_contacts.acquire().await.ok() } else { None };
            // A dial that has waited for its turn must not follow the farewell.
            if self.has_left.get() && !request.leaving {
                return None;
            }
            request.peer.last_heartbeat = Some(Timestamp::now());
            let outcome = timeout(DIAL_TIMEOUT, self.exchange(&url, &request)).await;
            let outcome = outcome.unwrap_or_else(|_| Err("it did not answer".into()));
            let their_orders = outcome.as_ref().ok().and_then(|response| response.orders.as_ref());
            if !request.leaving && their_orders.is_some_and(|digest| *digest != self.orders.digest()) {
                actix::spawn(self.clone().exchange_orders(url.clone()));
            }
            Some(DialResult { url, outcome })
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
            let url = &nodes[index].peer.advertise_url;
            let reply = self.join_client.dialler.post(url, "/fleet/call", body_for(index));
            let reply = timeout_at(deadline, reply).await.unwrap_or(Err(LinkError::TimedOut));
            if matches!(reply, Err(LinkError::TimedOut | LinkError::Unreachable(_))) {
                // If the registry's mailbox is full, a later heartbeat checks the link.
                let _ = self.registry.address.try_send(CheckLink(url.clone()));
            }
            on_reply(index, reply);
        }))
    }

    fn handle_join(&self, request: JoinRequest) -> LocalBoxFuture<'_, Result<JoinResponse, JoinError>> {
        Box::pin(async {
            let response = self.registry.ask(Join(request)).await?.map_err(JoinError::Refused)?;
            Ok(JoinResponse { orders: Some(self.join_client.orders.digest()), ..response })
        })
    }

    fn spread_orders<'a>(&'a self, others: &'a [Member], messages: Vec<OrdersMessage>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move { self.join_client.spread_orders(others, &messages).await })
    }
}

struct Join(JoinRequest);

impl Message for Join {
    type Result = Result<JoinResponse, String>;
}

impl Handler<Join> for PeerRegistry<Gossip> {
    type Result = Result<JoinResponse, String>;

    fn handle(&mut self, Join(request): Join, ctx: &mut Context<Self>) -> Self::Result {
        // The caller would take an answer as a sign of life, and would not be told again that this node has left.
        if self.has_left() && !request.leaving {
            return Err("this node is stopping".into());
        }
        self.run_step(ctx, |gossip, now| gossip.handle_join_request(request, now))
    }
}

/// A call did not reach the node at this URL.
struct CheckLink(String);

impl Message for CheckLink {
    type Result = ();
}

impl Handler<CheckLink> for PeerRegistry<Gossip> {
    type Result = ();

    fn handle(&mut self, CheckLink(url): CheckLink, ctx: &mut Context<Self>) {
        if !self.has_left() {
            self.run_step(ctx, |gossip, now| ((), gossip.check_link(url, now)));
        }
    }
}
