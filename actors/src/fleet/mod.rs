//! What a fleet is on any link: the roster, the actors that keep it, and the interfaces that a link fills in.

mod broadcaster;
mod handle;
mod link;
pub(crate) mod membership;
mod namesakes;
mod peer;
pub(crate) mod registry;
pub(crate) mod roster;
mod ticker;

#[cfg(test)]
mod tests;

pub use broadcaster::{Announcement, Change, Subscription};
pub use handle::Registry;
pub use link::{JoinError, Link, LinkError, MAX_REPLY_BYTES, Question, Reply, Responder};
pub use membership::{Doubt, Setup, Timing};
pub use namesakes::with_suffix;
pub use peer::{Greeting, Member, Peer, Status, Welcome, parse_node_name, parse_url};
pub use registry::Store;
