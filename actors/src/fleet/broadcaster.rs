//! The `SseBroadcaster` actor: it hands each change in the roster to those who watch.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, Supervised};
use tokio::sync::{mpsc, oneshot};

use super::Member;

const MAX_SUBSCRIBERS: usize = 64;
/// Enough for a beat of the largest mesh.
const BACKLOG: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    PeerAdded,
    PeerRemoved,
    Heartbeat,
}

#[derive(Debug)]
pub struct Announcement {
    pub change: Change,
    pub member: Member,
}

impl Message for Announcement {
    type Result = ();
}

pub struct Subscription {
    /// Those alive as it began.
    pub replay: Vec<Member>,
    /// Ends if the subscriber falls behind: it then knows to subscribe again, and misses nothing unawares.
    pub changes: mpsc::Receiver<Arc<Announcement>>,
}

/// The reply is dropped if there are too many subscribers.
pub(super) struct AddSubscriber(pub Vec<Member>, pub oneshot::Sender<Subscription>);

impl Message for AddSubscriber {
    type Result = ();
}

pub(super) struct CloseAll;

impl Message for CloseAll {
    type Result = ();
}

#[derive(Default)]
pub(super) struct SseBroadcaster(Vec<mpsc::Sender<Arc<Announcement>>>);

impl Actor for SseBroadcaster {
    type Context = Context<Self>;
}

impl Supervised for SseBroadcaster {}

impl Handler<AddSubscriber> for SseBroadcaster {
    type Result = ();

    fn handle(&mut self, AddSubscriber(replay, reply): AddSubscriber, _: &mut Context<Self>) {
        self.0.retain(|subscriber| !subscriber.is_closed());
        let (sender, changes) = mpsc::channel(BACKLOG);
        if self.0.len() < MAX_SUBSCRIBERS && reply.send(Subscription { replay, changes }).is_ok() {
            self.0.push(sender);
        }
    }
}

impl Handler<Announcement> for SseBroadcaster {
    type Result = ();

    fn handle(&mut self, announcement: Announcement, _: &mut Context<Self>) {
        let announcement = Arc::new(announcement);
        self.0.retain(|subscriber| subscriber.try_send(announcement.clone()).is_ok());
    }
}

impl Handler<CloseAll> for SseBroadcaster {
    type Result = ();

    fn handle(&mut self, _: CloseAll, _: &mut Context<Self>) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_subscriber_gets_an_unbroken_start_and_then_the_end() {
        actix::System::new().block_on(async {
            let broadcaster = SseBroadcaster::default().start();
            let subscribe = async || {
                let (reply, subscription) = oneshot::channel();
                broadcaster.do_send(AddSubscriber(Vec::new(), reply));
                subscription.await.unwrap().changes
            };
            let (mut slow, mut quick) = (subscribe().await, subscribe().await);
            for number in 0..BACKLOG + 10 {
                let member = serde_json::json!({"node_id": number.to_string(), "advertise_url": "", "status": "alive", "last_seen_seconds": 0});
                broadcaster.do_send(Announcement { change: Change::Heartbeat, member: serde_json::from_value(member).unwrap() });
                assert_eq!(quick.recv().await.unwrap().member.peer.node_id, number.to_string());
            }
            for number in 0..BACKLOG {
                assert_eq!(slow.recv().await.unwrap().member.peer.node_id, number.to_string());
            }
            assert!(slow.recv().await.is_none());
        });
    }
}
