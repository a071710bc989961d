//! Keeps a silent connection open after its check is done, in case the port is a MySQL server that is slow to greet.
//!
//! A daemon does so at no cost to its caller. A command exits before the greeting could come, so such early exits are
//! counted, and after a few of them one run waits.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Unmeasured;
use super::handshake_budget::{Event, Server};
use super::network::Network;

/// How many early exits are allowed before a run waits for the greeting.
const EARLY_EXITS_BEFORE_WAITING: usize = 2;
/// After this many early exits, a caller that cannot wait no longer connects.
const MAX_EARLY_EXITS: usize = 25;
/// If this many waits were cut short too, something ends the command early every time, and no more runs wait.
const MAX_WAITS: usize = 3;
/// A silent port is waited for again after this long, since it may have been a MySQL server that was stalled.
const LISTEN_AGAIN_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// Bounds the kept connections, since each holds a descriptor beyond those that `max_concurrency` bounds.
static SLOTS: Semaphore = Semaphore::const_new(256);
/// How long each open connection took to make.
static OPEN: Mutex<BTreeMap<Server, Duration>> = Mutex::new(BTreeMap::new());

/// One connection that is kept open until its server greets.
pub struct GreetingWait {
    server: Server,
    /// True if no other connection of this process was waiting on the server when this one began.
    is_first: bool,
    /// The run delays its result until this wait ends, so the wait must end by the run's deadline.
    pub is_awaited: bool,
    _slot: SemaphorePermit<'static>,
}

fn open() -> MutexGuard<'static, BTreeMap<Server, Duration>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How long the kept connection to this server took to make, if there is one. A new check reuses that result, so that a
/// burst of calls makes only one connection.
pub fn open_connection_time(server: Server) -> Option<Duration> {
    open().get(&server).copied()
}

/// Refuses a caller that cannot wait, once too many connections to an unknown port were left early.
pub fn allows_leaving_early(server: Server) -> Result<(), Unmeasured> {
    if !is_unknown(server) || server.times(Event::LeftEarly).len() < MAX_EARLY_EXITS {
        return Ok(());
    }
    Err(Unmeasured(
        "it may be a MySQL that is slow to greet, which blocks an address that keeps leaving; \
         call check_run once, which waits to find out"
            .into(),
    ))
}

pub fn is_unknown(server: Server) -> bool {
    !server.is_mysql() && server.times(Event::OtherService).is_empty() && server.times(Event::Waited).len() < MAX_WAITS
}

/// Forgets what the port was, after a failed connection. What listens there next may be something else.
pub fn forget_service(server: Server) {
    server.forget(&[Event::OtherService]);
}

impl GreetingWait {
    /// Starts the wait for a connection that was just made. It gives `None` if the connection is not to be kept.
    pub fn begin(network: &Network, server: Server, took: Duration) -> Option<Self> {
        let is_recent = |at: &Timestamp| Timestamp::now().duration_since(*at) < LISTEN_AGAIN_AFTER;
        if !server.is_mysql() && server.times(Event::OtherService).iter().any(is_recent) {
            return None;
        }
        let slot = SLOTS.try_acquire().ok();
        let is_first = {
            let mut open = open();
            let is_first = !open.contains_key(&server);
            if is_first && slot.is_some() {
                open.insert(server, took);
            }
            is_first
        };
        let mut is_awaited = false;
        if is_first && is_unknown(server) {
            let early_exits = server.times(Event::LeftEarly).len();
            is_awaited = early_exits >= EARLY_EXITS_BEFORE_WAITING && slot.is_some() && !network.cannot_wait;
            if is_awaited {
                server.record(Event::Waited);
                network.hold_answer();
            } else if early_exits < MAX_EARLY_EXITS {
                server.record(Event::LeftEarly);
            }
        }
        slot.map(|slot| Self { server, is_first, is_awaited, _slot: slot })
    }

    /// Records that the wait ran to its end. `is_other_service` says that the server kept silent throughout, or spoke
    /// another protocol.
    pub fn end(self, is_other_service: bool) {
        self.server.forget(&[Event::LeftEarly, Event::Waited, Event::OtherService]);
        if is_other_service && !self.server.is_mysql() {
            self.server.record(Event::OtherService);
        }
    }
}

impl Drop for GreetingWait {
    fn drop(&mut self) {
        if self.is_first {
            open().remove(&self.server);
        }
    }
}
