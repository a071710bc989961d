//! How one node asks the others. The tools know no more of a link than this.

use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use super::{Doubt, Greeting, Member, Welcome};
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
    /// It answered, but not usably.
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

/// Its bodies are made when they are sent, since they hold the time that is left.
pub struct Question<'a> {
    pub nodes: &'a [&'a Member],
    /// For the node at this index.
    pub body_for: &'a dyn Fn(usize) -> Vec<u8>,
    /// One from which any node can tell whether it is meant.
    pub body_for_all: &'a dyn Fn() -> Vec<u8>,
    pub deadline: Instant,
    /// Told of each node exactly once, by its index, as soon as its outcome is known.
    pub on_reply: &'a dyn Fn(usize, Reply),
}

/// Takes the asker's name and a question's body. `None` if this node is not meant.
pub type Responder = Box<dyn Fn(String, Vec<u8>) -> LocalBoxFuture<'static, Option<Vec<u8>>>>;

pub trait Link {
    /// Ends by the deadline. Dropping the future stops the work on every node.
    fn ask<'a>(&'a self, question: Question<'a>) -> LocalBoxFuture<'a, ()>;

    /// A greeting that came over HTTP.
    fn greet(&self, greeting: Greeting) -> LocalBoxFuture<'_, Result<Welcome, JoinError>>;

    /// For questions that do not come over HTTP.
    fn answer_with(&self, _: Responder) {}

    /// What is wrong with the link itself, so that no other node can be heard.
    fn outage(&self) -> Option<Doubt> {
        None
    }

    /// An outage that is over here, but may not be for every node.
    fn upset(&self) -> Option<Doubt> {
        None
    }
}
