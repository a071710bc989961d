//! How one node asks the others. This is all that the tools know of the mesh or of NATS.

use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use super::{JoinRequest, JoinResponse, Member, RosterGap};
use crate::orders::OrdersMessage;
use crate::supervisor::ActorError;

pub const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LinkError {
    #[error("timed out")]
    TimedOut,
    #[error("refused: it is overloaded")]
    Busy,
    /// The node gave no answer.
    #[error("{0}")]
    Unreachable(String),
    /// The node answered, but its reply cannot be used.
    #[error("{0}")]
    BadReply(String),
}

impl LinkError {
    pub(crate) fn too_large() -> Self {
        Self::BadReply(format!("its reply is over {} MiB", MAX_REPLY_BYTES >> 20))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// The request is invalid, or this node cannot take it.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Registry(#[from] ActorError),
}

pub type Reply = Result<Vec<u8>, LinkError>;

/// One request to many nodes. Each body is built just before it is sent, because it states the time that is left.
pub struct Question<'a> {
    pub nodes: &'a [&'a Member],
    /// Builds the body for the node at this index.
    pub body_for: &'a dyn Fn(usize) -> Vec<u8>,
    /// Builds a body for a broadcast, from which each node can tell whether it is addressed.
    pub body_for_all: &'a dyn Fn() -> Vec<u8>,
    pub deadline: Instant,
    /// This is called exactly once for each node, with its index, as soon as the outcome is known.
    pub on_reply: &'a dyn Fn(usize, Reply),
}

/// Answers a question, given the asker's name and the body. It returns `None` if this node is not addressed.
pub type Responder = Box<dyn Fn(String, Vec<u8>) -> LocalBoxFuture<'static, Option<Vec<u8>>>>;

pub trait Link {
    /// Asks the nodes, and returns by the deadline. Dropping the future stops the work on every node.
    fn ask<'a>(&'a self, question: Question<'a>) -> LocalBoxFuture<'a, ()>;

    /// Handles a join request that came over HTTP.
    fn handle_join(&self, request: JoinRequest) -> LocalBoxFuture<'_, Result<JoinResponse, JoinError>>;

    /// Tells the living nodes of new standing orders. Those that it misses get them later by themselves.
    fn spread_orders<'a>(&'a self, _others: &'a [Member], _: Vec<OrdersMessage>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// Sets the responder for questions that arrive over the link itself, and not over HTTP.
    fn answer_with(&self, _: Responder) {}

    /// Returns what is wrong with the link itself, if this node can hear no other.
    fn outage(&self) -> Option<RosterGap> {
        None
    }

    /// Returns an outage that has just ended for this node, and from which other nodes may not have recovered yet.
    fn recent_disruption(&self) -> Option<RosterGap> {
        None
    }
}
