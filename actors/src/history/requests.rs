//! Readers that ask the recorder for a survey now, so that a change just made is in their answer.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;

/// Requests are counted and not queued: one survey serves all that came before it began.
#[derive(Default)]
struct Counts {
    made: u64,
    served: u64,
}

#[derive(Default)]
pub(super) struct Requests {
    counts: Mutex<Counts>,
    on_made: Notify,
    on_served: Condvar,
}

impl Requests {
    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Blocks until it has been served. False if that took too long.
    pub fn make(&self, patience: Duration) -> bool {
        let mut counts = self.lock();
        counts.made += 1;
        let own = counts.made;
        self.on_made.notify_one();
        let waited = self.on_served.wait_timeout_while(counts, patience, |counts| counts.served < own);
        waited.unwrap_or_else(PoisonError::into_inner).0.served >= own
    }

    pub async fn next(&self) {
        self.on_made.notified().await;
    }

    /// The number of the newest, if it has yet to be served.
    pub fn waiting(&self) -> Option<u64> {
        let counts = self.lock();
        Some(counts.made).filter(|made| *made > counts.served)
    }

    pub fn serve_through(&self, number: u64) {
        self.lock().served = number;
        self.on_served.notify_all();
    }
}
