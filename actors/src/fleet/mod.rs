//! Fleet membership: a pure state machine, and the actors that carry out what it decides.

mod broadcaster;
mod link;
mod membership;
mod peer;
mod registry;
mod roster;
mod ticker;

#[cfg(test)]
mod simulation;

pub use broadcaster::{Announcement, Change, Subscription};
pub use link::{Link, LinkError, MAX_REPLY_BYTES, Route};
pub use membership::Timing;
pub use peer::{Greeting, Member, Peer, Status, Welcome, parse_node_name, parse_url};
pub use registry::{GetOwnId, GetRoster, GetUnreachedSeeds, Greet, Leave, PeerRegistry, Setup, Store, Subscribe};
