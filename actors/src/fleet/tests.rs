//! The registry, the ticker and the broadcaster each panic, and must then work as before.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use actix::{AsyncContext, System};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;

use super::broadcaster::SseBroadcaster;
use super::membership::Transport;
use super::registry::{LinkSetup, PeerRegistry};
use super::ticker::HeartbeatTicker;
use super::*;
use crate::mesh::gossip::{Dial, DialResult, Gossip};
use crate::supervisor::testing::{EVERY_PLACE, PanicIn, allow_run_inside, boom, crash, restarts_of, run_inside, until};
use crate::supervisor::{self, ActorRef};

allow_run_inside!(PeerRegistry<Gossip>);
allow_run_inside!(HeartbeatTicker);
allow_run_inside!(SseBroadcaster);

const HOUR: Duration = Duration::from_secs(3600);

fn peer(id: &str) -> Peer {
    Peer { node_id: id.into(), advertise_url: format!("http://{id}"), ..Peer::default() }
}

/// A network on which every node answers, after the given number of dials have panicked.
struct Network {
    panics_left: Cell<u32>,
}

impl Transport<Gossip> for Network {
    fn run(self: Rc<Self>, Dial { url, .. }: Dial) -> LocalBoxFuture<'static, Option<DialResult>> {
        Box::pin(async move {
            if self.panics_left.replace(self.panics_left.get().saturating_sub(1)) > 0 {
                boom();
            }
            let peer = peer(url.trim_start_matches("http://"));
            Some(DialResult { url, outcome: Ok(Box::new(JoinResponse { peer, ..JoinResponse::default() })) })
        })
    }
}

/// Holds the names of the members that were last saved.
#[derive(Default)]
struct SavedNames(Mutex<Vec<String>>);

impl Store for SavedNames {
    fn save(&self, _: &str, members: &[Member]) -> std::io::Result<()> {
        *self.0.lock().unwrap() = members.iter().map(|member| member.peer.name().to_owned()).collect();
        Ok(())
    }
}

/// Starts the node `a`, with the seeds `b` and `c`.
fn start(panics: u32, store: Option<Arc<dyn Store>>) -> (Registry, ActorRef<PeerRegistry<Gossip>>) {
    let timing = Timing { heartbeat: HOUR, eviction: HOUR, retention: HOUR };
    let seeds = vec!["http://b".to_owned(), "http://c".to_owned()];
    let network = Rc::new(Network { panics_left: Cell::new(panics) });
    let linked = LinkSetup { transport: network, heartbeat: HOUR, phase: Duration::ZERO };
    PeerRegistry::supervised(
        move |now| Gossip::new(peer("a"), timing, seeds, Vec::new(), now),
        store,
        Rc::default(),
        Some(linked),
    )
}

async fn alive(registry: &Registry) -> Vec<String> {
    let members = registry.members().await.into_iter().flatten().filter(|member| member.status == Status::Alive);
    members.map(|member| member.peer.name().to_owned()).collect()
}

#[test]
fn the_registry_keeps_its_roster_and_its_name_and_goes_on_saving() {
    System::new().block_on(async {
        let store = Arc::new(SavedNames::default());
        let (registry, actor) = start(0, Some(store.clone()));
        until(async || alive(&registry).await.len() == 3).await;
        registry.rename("a2".into()).await.unwrap();
        for place in EVERY_PLACE {
            let subscription = registry.subscribe().await.unwrap().unwrap();
            crash(&actor, place).await;
            assert_eq!(alive(&registry).await, ["a2", "b", "c"], "{place:?}");
            // An announcement may have been lost, so the stream must end.
            subscription.count().await;
        }
        store.0.lock().unwrap().clear();
        crash(&actor, PanicIn::Handler).await;
        until(async || *store.0.lock().unwrap() == ["b", "c"]).await;
    });
}

#[test]
fn a_node_is_dialled_again_after_its_dial_panicked() {
    System::new().block_on(async {
        let (registry, _) = start(2, None);
        until(async || alive(&registry).await == ["a", "b", "c"]).await;
        assert!(restarts_of("PeerRegistry") > 0);
    });
}

#[test]
fn a_registry_that_does_not_answer_is_an_error_and_not_an_empty_roster() {
    System::new().block_on(async {
        let (registry, actor) = start(0, None);
        // The second panic in a row pauses the actor.
        for _ in 0..2 {
            run_inside(&actor, |_, _| boom()).await.unwrap_err();
        }
        let error = registry.members().await.unwrap_err().to_string();
        assert!(error.contains("PeerRegistry") && error.contains("boom"), "{error}");
    });
}

#[test]
fn the_ticker_goes_on_beating() {
    System::new().block_on(async {
        let (registry, actor) = start(0, None);
        let period = Duration::from_millis(5);
        let ticker = supervisor::start("HeartbeatTicker", |_| HeartbeatTicker {
            period,
            phase: Duration::ZERO,
            registry: actor.address.clone().recipient(),
            registry_monitor: actor.monitor.clone(),
        });
        for place in EVERY_PLACE {
            crash(&ticker, place).await;
            let changes = registry.subscribe().await.unwrap().unwrap();
            let own_beats =
                changes.filter(|event| std::future::ready(event.change == Change::Heartbeat && event.member.is_self));
            assert_eq!(tokio::time::timeout(Duration::from_secs(60), own_beats.take(3).count()).await, Ok(3));
        }
    });
}

#[test]
fn the_broadcaster_ends_old_subscriptions_and_serves_new_ones() {
    System::new().block_on(async {
        let (registry, actor) = start(0, None);
        until(async || alive(&registry).await.len() == 3).await;
        let (sender, address) = tokio::sync::oneshot::channel();
        run_inside(&actor, |this, _| _ = sender.send(this.broadcaster.address.clone())).await.unwrap();
        let broadcaster = ActorRef { address: address.await.unwrap(), monitor: registry.broadcaster.clone() };
        for place in EVERY_PLACE {
            let old = registry.subscribe().await.unwrap().unwrap();
            crash(&broadcaster, place).await;
            old.count().await;

            let new = registry.subscribe().await.unwrap().unwrap();
            run_inside(&actor, |_, ctx| ctx.notify(super::ticker::Heartbeat)).await.unwrap();
            let changes: Vec<Change> = new.map(|event| event.change).take(4).collect().await;
            assert_eq!(changes, [Change::PeerAdded, Change::PeerAdded, Change::PeerAdded, Change::Heartbeat]);
        }
    });
}
