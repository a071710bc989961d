//! Lets like calls that overlap in time share one long read of the host.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::Context;
use crate::answer::{Failure, Gap};
use crate::host::Host;

/// The reads in progress, by what they read. Nothing is kept once a read has finished.
pub struct SharedReads<K, T> {
    lane: &'static str,
    reads: Mutex<Vec<Weak<Read<K, T>>>>,
}

struct Read<K, T> {
    key: K,
    timeout: Duration,
    deadline: Instant,
    outcome: OnceCell<(T, Vec<Gap>)>,
}

impl<K: PartialEq, T: Clone + Send + 'static> SharedReads<K, T> {
    /// The reads have a lane of their own, so that a call whose read is done need not wait behind those that are not.
    pub const fn new(lane: &'static str) -> Self {
        Self { lane, reads: Mutex::new(Vec::new()) }
    }

    /// Like [`Context::read`], but it waits for a read with the same key if one is in progress. If that one's caller
    /// leaves, this call reads in its place.
    pub async fn read(
        &self,
        context: &Context<'_>,
        key: K,
        read: impl Fn(&Host) -> T + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        let deadline = Instant::now() + context.timeout;
        let shared = self.join(key, context.timeout, deadline);
        let run = || {
            let time_left = deadline.saturating_duration_since(Instant::now());
            context.workers.run(self.lane, time_left, move |host| (read(host), host.gaps()))
        };
        let outcome = tokio::time::timeout_at(deadline.into(), shared.outcome.get_or_try_init(run)).await;
        let (value, gaps) = outcome.map_err(|_| Failure::TimedOut(context.timeout))??.clone();
        context.note(gaps);
        Ok(value)
    }

    /// A read gives what it has at its deadline. So a call joins only one that ends in time for it, and that was given
    /// about as long as the call has itself.
    fn join(&self, key: K, timeout: Duration, deadline: Instant) -> Arc<Read<K, T>> {
        let mut reads = self.reads.lock().unwrap_or_else(PoisonError::into_inner);
        reads.retain(|read| read.upgrade().is_some_and(|read| !read.outcome.initialized()));
        let slack = (timeout / 20).min(Duration::from_millis(100));
        let fits = |read: &Arc<Read<K, T>>| {
            read.key == key && read.deadline <= deadline + slack && read.timeout >= timeout.mul_f64(0.9)
        };
        reads.iter().filter_map(Weak::upgrade).find(fits).unwrap_or_else(|| {
            let read = Arc::new(Read { key, timeout, deadline, outcome: OnceCell::new() });
            reads.push(Arc::downgrade(&read));
            read
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_joins_only_an_unfinished_read_of_its_key_that_suits_its_deadline() {
        let (reads, now) = (SharedReads::<&str, ()>::new("test"), Instant::now());
        let join = |key, start, seconds| {
            reads.join(key, Duration::from_secs(seconds), now + Duration::from_secs(start + seconds))
        };
        let first = join("a", 0, 10);
        let joins = |key, start, seconds| Arc::ptr_eq(&first, &join(key, start, seconds));
        assert!(joins("a", 0, 10) && joins("a", 7, 10));
        assert!(!joins("b", 0, 10) && !joins("a", 1, 2) && !joins("a", 1, 60));
        first.outcome.set(((), Vec::new())).unwrap();
        assert!(!joins("a", 8, 10));
    }
}
