//! The registry as the rest of the program sees it, whichever link its nodes are on.

use std::time::Duration;

use actix::{Message, Recipient};
use tokio::sync::oneshot::{self, Sender};

use super::{Doubt, Member, Peer, Subscription};

pub(crate) enum Request {
    /// Answered once waiting longer would add little.
    Want(Sender<()>),
    Members(Sender<Vec<Member>>),
    Doubts(Sender<Vec<Doubt>>),
    KeepsRoster(Sender<bool>),
    Own(Sender<Peer>),
    Rename(String),
    Subscribe(Sender<Subscription>),
    Leave(Sender<()>),
}

impl Message for Request {
    type Result = ();
}

#[derive(Clone)]
pub struct Registry(pub(super) Recipient<Request>);

impl Registry {
    async fn request<T>(&self, request: fn(Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.send(request(reply)).await.ok()?;
        answer.await.ok()
    }

    /// Says that a client needs the roster, and gives a node that did not keep it this long to gather it.
    pub async fn want(&self, patience: Duration) {
        // What is still missing by then is among the doubts.
        let _ = tokio::time::timeout(patience, self.request(Request::Want)).await;
    }

    /// Every known node, this one included, in order of name.
    pub async fn members(&self) -> Vec<Member> {
        self.request(Request::Members).await.unwrap_or_default()
    }

    pub async fn doubts(&self) -> Vec<Doubt> {
        self.request(Request::Doubts).await.unwrap_or_default()
    }

    pub async fn keeps_roster(&self) -> bool {
        self.request(Request::KeepsRoster).await.unwrap_or_default()
    }

    pub async fn own(&self) -> Peer {
        self.request(Request::Own).await.unwrap_or_default()
    }

    /// This node keeps its id, and the others learn its new name.
    pub async fn rename(&self, name: String) {
        self.0.send(Request::Rename(name)).await.unwrap_or_default()
    }

    /// `None` if there are too many subscribers.
    pub async fn subscribe(&self) -> Option<Subscription> {
        self.request(Request::Subscribe).await
    }

    /// Tells the others that this node is stopping, and ends every subscription.
    pub async fn leave(&self) {
        self.request(Request::Leave).await.unwrap_or_default()
    }
}
