//! This node's place in a fleet.

pub mod expected;
pub mod hostname;
pub mod merge_budget;
mod order_file;
pub mod orders;
mod owner;
pub mod peer_call;
pub mod peer_reply;
pub mod select;
pub mod silences;
pub mod start;
mod store;
pub mod stored_labels;
pub mod stored_nodes;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fleetmind_actors::fleet::{Link, Registry, RosterGap};
use fleetmind_actors::orders::StandingOrders;
use fleetmind_actors::supervisor::{ActorError, ActorRef};
use fleetmind_actors::token::{DigestKey, GetDigestKey, TokenKeeper};
use tokio::sync::Semaphore;

pub use store::Slot;

use crate::answer::Gap;
use merge_budget::MergeBudget;

/// The longest that a client waits for a node to gather a roster that it did not keep.
pub const ROSTER_TIMEOUT: Duration = Duration::from_secs(2);

/// What a gap names when a fleet is known to be there, but cannot be asked.
pub const EVERY_OTHER_NODE: &str = "every other node";

pub struct Fleet {
    pub registry: Registry,
    /// The link to the other nodes. A fleet of one has none.
    pub link: Option<Rc<dyn Link>>,
    /// False for a node on NATS that is no gateway, which cannot know of the nodes that died while it was idle.
    pub always_keeps_roster: bool,
    pub orders: Rc<StandingOrders>,
    /// A process that is no node has none.
    tokens: Option<ActorRef<TokenKeeper>>,
    /// True if the settings name a fleet that this process has not joined, since only a daemon joins.
    is_outside_fleet: bool,
    /// Why this process could not ask the fleet through the host's daemon.
    daemon_gap: RefCell<Option<Gap>>,
    /// It has one permit for each fleet query that may run at once.
    pub queries: Semaphore,
    pub merge_budget: MergeBudget,
}

impl Fleet {
    /// Why the roster may not be the whole fleet.
    pub async fn roster_gaps(&self) -> Result<Vec<Gap>, ActorError> {
        let by_settings = self.is_outside_fleet.then(|| {
            let why = "only `fleetmind serve` joins the fleet, and this process is on its own";
            Gap::failed(EVERY_OTHER_NODE, why, "ask a node with `fleetmind call --url` or `fleetmind mcp --url`")
        });
        let outside = self.daemon_gap.borrow().clone().or(by_settings);
        Ok(self.registry.gaps().await?.into_iter().map(to_gap).chain(outside).collect())
    }

    /// The key of files' digests, which only a node has.
    pub async fn digest_key(&self) -> Result<Option<DigestKey>, ActorError> {
        let Some(tokens) = &self.tokens else { return Ok(None) };
        tokens.ask(GetDigestKey).await.map(Some)
    }

    pub fn set_daemon_gap(&self, gap: Option<Gap>) {
        self.daemon_gap.replace(gap);
    }

    /// What is wrong with the link itself, or was a moment ago.
    pub fn link_gap(&self) -> Option<Gap> {
        self.link.as_ref().and_then(|link| link.outage().or_else(|| link.recent_disruption())).map(to_gap)
    }

    /// Whether a fleet is known to be there, and this process can ask none of its other nodes.
    pub fn is_cut_off(&self) -> bool {
        self.has_outage() || self.is_outside_fleet || self.daemon_gap.borrow().is_some()
    }

    /// Whether the link to the other nodes is down.
    pub fn has_outage(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.outage().is_some())
    }
}

fn to_gap(RosterGap { what, why, fix }: RosterGap) -> Gap {
    Gap::failed(what, why, fix)
}
