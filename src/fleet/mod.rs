//! This node's place in a fleet, and asking the others.

mod answer;
mod peer_call;
mod query;
mod select;
pub mod start;
mod store;

#[cfg(test)]
mod tests;

use std::rc::Rc;

use actix::Addr;
use fleetmind_actors::fleet::{GetRoster, GetUnreachedSeeds, Link, Member, PeerRegistry};
use tokio::sync::Semaphore;

use crate::unavailable::Unavailable;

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

    /// Why the roster may not be the whole fleet.
    pub async fn doubts(&self) -> Vec<Unavailable> {
        let doubt = |(url, why): (String, Option<String>)| {
            let what = format!("any nodes that only the seed {url} knows");
            Unavailable::new(
                what,
                why.unwrap_or("it has not answered yet".into()),
                "start it, or correct --join-url or the token",
            )
        };
        self.registry.send(GetUnreachedSeeds).await.unwrap_or_default().into_iter().take(3).map(doubt).collect()
    }

    /// Every known node, this one included, in order of name.
    pub async fn roster(&self) -> Vec<Member> {
        self.registry.send(GetRoster).await.unwrap_or_default()
    }
}
