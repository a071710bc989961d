//! What the registry needs of a link's rules for who is in the fleet. Events and the time go in, and effects come out.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::roster::{Now, Roster};
use super::{Announcement, Member, Peer, Store};

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub heartbeat: Duration,
    pub eviction: Duration,
    /// How long a node that left or was lost is still named.
    pub retention: Duration,
}

/// What a node starts with, on any link.
pub struct Setup {
    pub own: Peer,
    pub timing: Timing,
    pub remembered: Vec<Member>,
    pub store: Option<Arc<dyn Store>>,
}

/// A reason why the roster may not be the whole fleet as it is now.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    pub what: String,
    pub why: String,
    pub fix: &'static str,
}

pub(crate) enum Event<News> {
    Beat,
    /// The time from [`Membership::next_alarm`] has come.
    Alarm,
    /// A client is using the roster.
    Wanted,
    /// This node has a new name.
    Renamed(String),
    /// The registry has panicked, perhaps in the middle of an event, and has missed what the link reported since. The
    /// state machine keeps the roster, which is what a node stores, and starts everything else afresh.
    Restarted,
    /// This node is stopping. It is the last event.
    Leave,
    News(News),
}

#[derive(Debug)]
pub(crate) enum Effect<Errand> {
    Errand(Errand),
    Announce(Box<Announcement>),
    Save,
    TookNewId { old: String },
}

/// A pure state machine.
pub(crate) trait Membership: Unpin + 'static {
    /// What its link has learnt.
    type News: Send;
    /// What its link is to do.
    type Errand;

    fn apply(&mut self, event: Event<Self::News>, now: Now) -> Vec<Effect<Self::Errand>>;
    fn next_alarm(&self) -> Option<i64>;
    fn roster(&self) -> &Roster;
    fn doubts(&self, now: Now) -> Vec<Doubt>;

    /// Whether it follows the other nodes at present.
    fn keeps_roster(&self) -> bool {
        true
    }

    /// Whether a short wait would give a fuller roster.
    fn is_gathering(&self) -> bool {
        false
    }
}

/// The side of a link that runs a membership's errands.
pub(crate) trait Courier<M: Membership> {
    fn run(self: Rc<Self>, errand: M::Errand) -> LocalBoxFuture<'static, Option<M::News>>;
}

pub(crate) fn milliseconds(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX / 64)
}
