//! The parts of a fleet that the mesh and NATS share: the roster, the actors that keep it, and the traits that each
//! link implements.

mod broadcaster;
mod departures;
mod handle;
mod link;
pub(crate) mod membership;
mod name_index;
mod peer;
pub(crate) mod registry;
mod retiring;
pub(crate) mod roster;
mod ticker;

#[cfg(test)]
mod tests;

pub use broadcaster::{Announcement, Change, Subscription};
pub use handle::Registry;
pub use link::{JoinError, Link, LinkError, MAX_REPLY_BYTES, Question, Reply, Responder};
pub use membership::{RosterGap, Setup, Timing};
pub use name_index::with_suffix;
pub use peer::{Cut, JoinRequest, JoinResponse, Member, Peer, Status, parse_node_name, parse_url};
pub use registry::Store;
