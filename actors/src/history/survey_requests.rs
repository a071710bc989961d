//! Lets a reader ask the recorder for a survey now, so that its answer includes a change that was just made.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;

/// Requests are counted and not queued, because one survey serves all that were made before it began.
#[derive(Default)]
struct Counts {
    made: u64,
    served: u64,
}

#[derive(Default)]
pub(super) struct SurveyRequests {
    counts: Mutex<Counts>,
    on_made: Notify,
    on_served: Condvar,
}

impl SurveyRequests {
    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a request, and blocks until it has been served. Returns false after the timeout.
    pub fn make(&self, timeout: Duration) -> bool {
        let mut counts = self.lock();
        counts.made += 1;
        let own = counts.made;
        self.on_made.notify_one();
        let waited = self.on_served.wait_timeout_while(counts, timeout, |counts| counts.served < own);
        waited.unwrap_or_else(PoisonError::into_inner).0.served >= own
    }

    pub async fn next(&self) {
        self.on_made.notified().await;
    }

    /// Returns the number of the newest request, if that has not been served yet.
    pub fn waiting(&self) -> Option<u64> {
        let counts = self.lock();
        Some(counts.made).filter(|made| *made > counts.served)
    }

    pub fn serve_through(&self, number: u64) {
        self.lock().served = number;
        self.on_served.notify_all();
    }
}
