//! Rates need two readings. The earlier one is a recent call's, or else is taken on the spot.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::ReadError;

/// Over a shorter time, the kernel's 10 ms ticks make a rate too coarse.
pub(super) const SHORTEST: Duration = Duration::from_millis(200);
/// Over a longer time, a rate no longer says what is happening now.
const LONGEST: Duration = Duration::from_secs(3);

pub(super) struct Sample<T> {
    pub at: Instant,
    pub value: T,
}

pub(super) struct Pair<T> {
    pub before: Arc<Sample<T>>,
    pub after: Arc<Sample<T>>,
}

impl<T> Pair<T> {
    pub fn seconds(&self) -> f64 {
        (self.after.at - self.before.at).as_secs_f64()
    }
}

/// Keeps the two latest samples that are at least [`SHORTEST`] apart, newest first, so that rapid calls never wait.
pub(super) struct Sampler<T>(Mutex<[Option<Arc<Sample<T>>>; 2]>);

impl<T> Default for Sampler<T> {
    fn default() -> Self {
        Self(Mutex::new([None, None]))
    }
}

impl<T> Sampler<T> {
    fn kept(&self) -> [Option<Arc<Sample<T>>>; 2] {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes a new sample. `read` is given the last one that was kept, and runs outside the lock because it may get
    /// stuck.
    pub fn take(&self, read: impl Fn(Option<&T>) -> Result<T, ReadError>) -> Result<Arc<Sample<T>>, ReadError> {
        let [latest, _] = self.kept();
        let sample = Arc::new(Sample { at: Instant::now(), value: read(latest.as_ref().map(|last| &last.value))? });
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if kept[0].as_ref().is_none_or(|latest| sample.at >= latest.at + SHORTEST) {
            kept[1] = kept[0].replace(sample.clone());
        }
        Ok(sample)
    }

    /// Returns a new sample, and an earlier one that `is_usable` accepts. If there is none, it takes one and waits.
    pub fn pair(
        &self,
        is_usable: impl Fn(&T) -> bool,
        read: impl Fn(Option<&T>) -> Result<T, ReadError>,
    ) -> Result<Pair<T>, ReadError> {
        let recent =
            self.kept().into_iter().flatten().filter(|old| old.at.elapsed() <= LONGEST && is_usable(&old.value));
        let before = match recent.min_by_key(|old| SHORTEST.saturating_sub(old.at.elapsed())) {
            Some(sample) => sample,
            None => self.take(&read)?,
        };
        std::thread::sleep(SHORTEST.saturating_sub(before.at.elapsed()));
        Ok(Pair { before, after: self.take(&read)? })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// The values of the pair, where samples taken now count up from 100.
    fn pair_after(ages_ms: [Option<u64>; 2], is_usable: fn(&u64) -> bool) -> (u64, u64) {
        let sample = |age| Arc::new(Sample { at: Instant::now() - Duration::from_millis(age), value: age });
        let next = Cell::new(100);
        let sampler = Sampler(Mutex::new(ages_ms.map(|age| age.map(sample))));
        let pair = sampler.pair(is_usable, |_| Ok(next.replace(next.get() + 1))).unwrap();
        assert!(pair.seconds() >= SHORTEST.as_secs_f64());
        (pair.before.value, pair.after.value)
    }

    #[test]
    fn a_recent_sample_is_reused_and_a_stale_or_unfit_one_is_not() {
        assert_eq!(pair_after([Some(300), Some(900)], |_| true), (300, 100));
        assert_eq!(pair_after([Some(5000), None], |_| true), (100, 101));
        assert_eq!(pair_after([Some(300), None], |_| false), (100, 101));
        assert_eq!(pair_after([None, None], |_| true), (100, 101));
    }
}
