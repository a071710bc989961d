//! The registry as the rest of the program sees it, whichever link its nodes are on.

use std::collections::BTreeMap;
use std::time::Duration;

use actix::{Message, Recipient};
use tokio::sync::oneshot::{self, Receiver, Sender};

use super::{Member, Peer, RosterGap, Subscription};
use crate::supervisor::{ActorError, Monitor};

pub(crate) enum Request {
    /// This is answered once waiting longer would add few nodes to the roster.
    PrepareRoster(Sender<()>),
    Members(Sender<Vec<Member>>),
    Gaps(Sender<Vec<RosterGap>>),
    KeepsRoster(Sender<bool>),
    Own(Sender<Peer>),
    Rename(String, Sender<()>),
    Relabel(BTreeMap<String, String>, Sender<()>),
    /// The registry replies with the channel on which the broadcaster will reply.
    Subscribe(Sender<Receiver<Option<Subscription>>>),
    Leave(Sender<()>),
}

impl Message for Request {
    type Result = ();
}

#[derive(Clone)]
pub struct Registry {
    pub(super) address: Recipient<Request>,
    pub(super) monitor: Monitor,
    pub(super) broadcaster: Monitor,
}

impl Registry {
    async fn request<T>(&self, request: impl FnOnce(Sender<T>) -> Request) -> Result<T, ActorError> {
        let (reply, answer) = oneshot::channel();
        self.monitor.reply(async { self.address.send(request(reply)).await }).await?;
        self.monitor.reply(answer).await
    }

    /// Says that a client needs the roster. A node that was not keeping it gets up to `timeout` to gather it.
    pub async fn prepare_roster(&self, timeout: Duration) -> Result<(), ActorError> {
        match tokio::time::timeout(timeout, self.request(Request::PrepareRoster)).await {
            Ok(outcome) => outcome,
            // This is no failure: the roster can be used, and the registry reports what it may still lack.
            Err(_) => Ok(()),
        }
    }

    /// Returns every known node, this one included, in order of name.
    pub async fn members(&self) -> Result<Vec<Member>, ActorError> {
        self.request(Request::Members).await
    }

    pub async fn gaps(&self) -> Result<Vec<RosterGap>, ActorError> {
        self.request(Request::Gaps).await
    }

    pub async fn keeps_roster(&self) -> Result<bool, ActorError> {
        self.request(Request::KeepsRoster).await
    }

    pub async fn own(&self) -> Result<Peer, ActorError> {
        self.request(Request::Own).await
    }

    /// This node keeps its id, and the others learn its new name.
    pub async fn rename(&self, name: String) -> Result<(), ActorError> {
        self.request(|reply| Request::Rename(name, reply)).await
    }

    /// The others learn the new labels with this node's next heartbeat.
    pub async fn relabel(&self, labels: BTreeMap<String, String>) -> Result<(), ActorError> {
        self.request(|reply| Request::Relabel(labels, reply)).await
    }

    /// Returns `None` if there are too many subscribers.
    pub async fn subscribe(&self) -> Result<Option<Subscription>, ActorError> {
        self.broadcaster.reply(self.request(Request::Subscribe).await?).await
    }

    /// Tells the others that this node is stopping, and ends every subscription.
    pub async fn leave(&self) -> Result<(), ActorError> {
        self.request(Request::Leave).await
    }
}
