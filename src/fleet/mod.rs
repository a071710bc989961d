//! This node's place in a fleet, and asking the others.

mod answer;
mod peer_call;
mod query;
mod select;
pub mod start;
mod store;

use std::rc::Rc;

use actix::Addr;
use fleetmind_actors::fleet::{GetRoster, Link, Member, PeerRegistry};
use tokio::sync::Semaphore;

pub use peer_call::answer_peer;
pub use query::run as query;

pub struct Fleet {
    pub registry: Addr<PeerRegistry>,
    /// A fleet of one has none.
    link: Option<Rc<dyn Link>>,
    queries: Semaphore,
}

impl Fleet {
    pub fn is_joinable(&self) -> bool {
        self.link.is_some()
    }

    /// Every known node, this one included, in order of name.
    pub async fn roster(&self) -> Vec<Member> {
        self.registry.send(GetRoster).await.unwrap_or_default()
    }
}
