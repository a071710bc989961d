//! How one node reaches another. The registry and the tools know no more of it than this.

use futures_util::future::LocalBoxFuture;

pub const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub enum Route {
    Join,
    Call,
}

impl Route {
    pub fn path(self) -> &'static str {
        match self {
            Self::Join => "/fleet/join",
            Self::Call => "/fleet/call",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// The node gave no answer.
    #[error("{0}")]
    Unreachable(String),
    /// It answered, but not usably.
    #[error("{0}")]
    BadReply(String),
}

pub trait Link {
    /// Sends JSON and returns the JSON reply. It sets no deadline; dropping the future cancels it at both ends.
    fn send<'a>(&'a self, url: &'a str, route: Route, body: Vec<u8>) -> LocalBoxFuture<'a, Result<Vec<u8>, LinkError>>;
}
