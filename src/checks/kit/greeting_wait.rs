//! Keeping a silent connection open after its check is done, in case the port is a MySQL that is slow to greet.
//!
//! A daemon does so at no cost to its caller. A command exits first, so such connections are counted, and after a few
//! one run waits.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Unmeasured;
use super::handshake_budget::{Event, Server};
use super::network::Network;

/// So many connections may be cut short before a run waits.
const EARLY_EXITS_BEFORE_WAITING: usize = 2;
/// A caller that cannot wait makes no more than these.
const MAX_EARLY_EXITS: usize = 25;
/// If so many waits were cut short too, something ends the command early, and would do so every time.
const MAX_WAITS: usize = 3;
/// A silent port may have been a MySQL that was stalled.
const LISTEN_AGAIN_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// Each holds a descriptor beyond those that `max_concurrency` bounds.
static SLOTS: Semaphore = Semaphore::const_new(256);
/// How long each open connection took to make.
static OPEN: Mutex<BTreeMap<Server, Duration>> = Mutex::new(BTreeMap::new());

/// The right to keep one connection until its server greets.
pub struct GreetingWait {
    server: Server,
    /// No other connection of this process was waiting on the server when it began.
    is_first: bool,
    /// The run holds its answer back for it, so it must end by the run's deadline.
    pub is_awaited: bool,
    _slot: SemaphorePermit<'static>,
}

fn open() -> MutexGuard<'static, BTreeMap<Server, Duration>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How long a connection that is still open took to make. It stands for another, so that a burst of calls makes one.
pub fn open_connection_time(server: Server) -> Option<Duration> {
    open().get(&server).copied()
}

/// Whether a caller that cannot wait may connect.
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

/// What listens there next may be something else.
pub fn forget_service(server: Server) {
    server.forget(&[Event::OtherService]);
}

impl GreetingWait {
    /// For a connection that was just made. `None` if it is not to be kept.
    pub fn begin(network: &Network, server: Server, took: Duration) -> Option<Self> {
        let is_recent = |at: &Timestamp| Timestamp::now().duration_since(*at) < LISTEN_AGAIN_AFTER;
        if !server.is_mysql() && server.times(Event::OtherService).iter().any(is_recent) {
            return None;
        }
        let slot = SLOTS.try_acquire().ok();
        let is_first = {
            let mut open = open();
            let is_first = !open.contains_key(&server);
            open.extend((is_first && slot.is_some()).then_some((server, took)));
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

    /// It was not cut short. `is_other_service` if the server kept silent throughout, or spoke another protocol.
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
