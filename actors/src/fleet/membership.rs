//! The interface between the registry and each link's rules for who is in the fleet. Events and the time go in, and
//! effects come out.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::roster::{Now, Roster};
use super::{Announcement, Member, Peer, Store};
use crate::orders::StandingOrders;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub heartbeat: Duration,
    pub eviction: Duration,
    /// How long after it left or was lost a node becomes overdue.
    pub retention: Duration,
}

/// What a node starts with, on any link.
pub struct Setup {
    pub own: Peer,
    pub timing: Timing,
    pub stored_members: Vec<Member>,
    pub store: Option<Arc<dyn Store>>,
    pub orders: Rc<StandingOrders>,
}

/// A reason why the roster may not be the whole fleet as it is now.
#[derive(Clone, Debug, PartialEq)]
pub struct RosterGap {
    pub what: String,
    pub why: String,
    pub fix: &'static str,
}

pub(crate) enum Event<LinkEvent> {
    Heartbeat,
    /// The time that [`Membership::next_timer`] gave has come.
    Timer,
    /// A client is using the roster.
    RosterUsed,
    /// This node has a new name.
    Renamed(String),
    /// This node has new labels.
    Relabelled(BTreeMap<String, String>),
    /// The registry has panicked, perhaps in the middle of an event, and has missed what the link reported since. The
    /// state machine keeps the roster, which is what a node stores, drops its work in progress, and contacts the
    /// other nodes again.
    Restarted,
    /// This node is stopping. No event follows this one.
    Leave,
    Link(LinkEvent),
}

#[derive(Debug)]
pub(crate) enum Effect<Command> {
    Command(Command),
    Announce(Box<Announcement>),
    Save,
    TookNewId { old: String },
}

/// A state machine that decides who is in the fleet. It does no I/O and reads no clock.
pub(crate) trait Membership: Unpin + 'static {
    /// What the link reports to the state machine.
    type LinkEvent: Send;
    /// What the state machine tells the link to do.
    type Command;

    fn apply(&mut self, event: Event<Self::LinkEvent>, now: Now) -> Vec<Effect<Self::Command>>;
    fn next_timer(&self) -> Option<i64>;
    fn roster(&self) -> &Roster;
    fn roster_mut(&mut self) -> &mut Roster;
    fn gaps(&self, now: Now) -> Vec<RosterGap>;

    /// Returns whether this node is tracking the others at present. An idle node on NATS is not.
    fn keeps_roster(&self) -> bool {
        true
    }

    /// Returns whether living nodes may still be missing from the roster, only because it is so new.
    fn is_filling(&self, _: Now) -> bool {
        false
    }

    /// Returns whether this node stores its roster. On NATS only a gateway does.
    fn stores_roster(&self) -> bool {
        true
    }

    /// Returns whether a short wait would give a fuller roster.
    fn is_gathering(&self) -> bool {
        false
    }
}

/// The part of a link that carries out a membership's commands. A command may result in an event.
pub(crate) trait Transport<M: Membership> {
    fn run(self: Rc<Self>, command: M::Command) -> LocalBoxFuture<'static, Option<M::LinkEvent>>;
}

pub(crate) fn milliseconds(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX / 64)
}
