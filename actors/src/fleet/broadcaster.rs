//! The `SseBroadcaster` actor: it sends each change in the roster to every subscriber.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use actix::{Actor, Context, Handler, Message, Supervised};
use futures_util::Stream;
use tokio::sync::{mpsc, oneshot};

use super::Member;
use crate::supervisor::Ping;

const MAX_SUBSCRIBERS: usize = 64;
/// How many events a subscriber may fall behind. It holds one round of heartbeats from the largest mesh, whose nodes
/// all send theirs at the same moment.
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

/// A stream that starts with `PeerAdded` for each live node, and goes on with the changes. It ends if the subscriber
/// falls behind, so that the subscriber knows to subscribe again and never misses a change unawares.
pub struct Subscription {
    replay: std::vec::IntoIter<Member>,
    changes: mpsc::Receiver<Arc<Announcement>>,
    _subscriber_count: Arc<()>,
}

impl Stream for Subscription {
    type Item = Arc<Announcement>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        match self.replay.next() {
            Some(member) => Poll::Ready(Some(Arc::new(Announcement { change: Change::PeerAdded, member }))),
            None => self.changes.poll_recv(cx),
        }
    }
}

/// The reply is `None` if there are too many subscribers.
pub(super) struct AddSubscriber {
    pub replay: Vec<Member>,
    /// The subscription holds this while it lasts, which lets the registry count its subscribers.
    pub subscriber_count: Arc<()>,
    pub reply: oneshot::Sender<Option<Subscription>>,
}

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

impl Supervised for SseBroadcaster {
    /// A change may have been lost, so every stream is ended. Its subscriber then knows to subscribe again.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.0.clear();
    }
}

impl Handler<Ping> for SseBroadcaster {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

impl Handler<AddSubscriber> for SseBroadcaster {
    type Result = ();

    fn handle(&mut self, AddSubscriber { replay, subscriber_count, reply }: AddSubscriber, _: &mut Context<Self>) {
        self.0.retain(|subscriber| !subscriber.is_closed());
        let (sender, changes) = mpsc::channel(BACKLOG);
        let subscription = Subscription { replay: replay.into_iter(), changes, _subscriber_count: subscriber_count };
        if self.0.len() >= MAX_SUBSCRIBERS {
            _ = reply.send(None);
        } else if reply.send(Some(subscription)).is_ok() {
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
                broadcaster.do_send(AddSubscriber { replay: Vec::new(), subscriber_count: Arc::default(), reply });
                subscription.await.unwrap().unwrap().changes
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
