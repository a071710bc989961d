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
use super::handshakes::{Server, Step};
use super::network::Network;

/// So many connections may be cut short before a run waits.
const UNHEARD_BEFORE_WAITING: usize = 2;
/// A caller that cannot wait makes no more than these.
const MAX_UNHEARD: usize = 25;
/// If so many waits were cut short too, something ends the command early, and would do so every time.
const MAX_WAITS: usize = 3;
/// A silent port may have been a MySQL that was stalled.
const LISTEN_AGAIN_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// Each holds a descriptor beyond those that `max_concurrency` bounds.
static SLOTS: Semaphore = Semaphore::const_new(256);
/// How long each open connection took to make.
static OPEN: Mutex<BTreeMap<Server, Duration>> = Mutex::new(BTreeMap::new());

/// The right to keep one connection until its server greets.
pub struct Vigil {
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
pub fn under_way(server: Server) -> Option<Duration> {
    open().get(&server).copied()
}

/// Whether a caller that cannot wait may connect.
pub fn allows_haste(server: Server) -> Result<(), Unmeasured> {
    if !is_unknown(server) || server.times(Step::Unheard).len() < MAX_UNHEARD {
        return Ok(());
    }
    Err(Unmeasured(
        "it may be a MySQL that is slow to greet, which blocks an address that keeps leaving; \
         call check_run once, which waits to find out"
            .into(),
    ))
}

pub fn is_unknown(server: Server) -> bool {
    !server.is_mysql() && server.times(Step::HeardOut).is_empty() && server.times(Step::Awaited).len() < MAX_WAITS
}

/// What listens there next may be something else.
pub fn has_stopped(server: Server) {
    server.forget(&[Step::HeardOut]);
}

impl Vigil {
    /// For a connection that was just made. `None` if it is not to be kept.
    pub fn begin(network: &Network, server: Server, took: Duration) -> Option<Self> {
        let is_recent = |at: &Timestamp| Timestamp::now().duration_since(*at) < LISTEN_AGAIN_AFTER;
        if !server.is_mysql() && server.times(Step::HeardOut).iter().any(is_recent) {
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
            let unheard = server.times(Step::Unheard).len();
            is_awaited = unheard >= UNHEARD_BEFORE_WAITING && slot.is_some() && !network.is_hurried;
            if is_awaited {
                server.note(Step::Awaited);
                network.hold_answer();
            } else if unheard < MAX_UNHEARD {
                server.note(Step::Unheard);
            }
        }
        slot.map(|slot| Self { server, is_first, is_awaited, _slot: slot })
    }

    /// It was not cut short. `is_other_service` if the server kept silent throughout, or spoke another protocol.
    pub fn end(self, is_other_service: bool) {
        self.server.forget(&[Step::Unheard, Step::Awaited, Step::HeardOut]);
        if is_other_service && !self.server.is_mysql() {
            self.server.note(Step::HeardOut);
        }
    }
}

impl Drop for Vigil {
    fn drop(&mut self) {
        if self.is_first {
            open().remove(&self.server);
        }
    }
}
