//! What has been measured and not yet written. This process's readers see it too, so they are up to date, and still
//! have the last half hour when the store cannot be written.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::requests::Requests;
use super::{Change, Inventory, Sample, StoreError, Survey};

const MAX_SAMPLES: usize = 180;
const MAX_CHANGES: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct Batch {
    pub samples: VecDeque<Arc<Sample>>,
    pub changes: VecDeque<Arc<Change>>,
    /// By kind, the time of the last change that did not fit.
    pub dropped: BTreeMap<String, i64>,
    /// All of them, written or not: a store that starts anew needs each again.
    pub inventories: BTreeMap<String, Arc<Inventory>>,
}

#[derive(Default)]
struct State {
    batch: Batch,
    trouble: Option<StoreError>,
    is_store_suspect: bool,
}

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    pub(super) requests: Requests,
}

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why the last write failed, if it did.
    pub fn trouble(&self) -> Option<StoreError> {
        self.lock().trouble.clone()
    }

    /// Has the recorder look for every kind of change, and blocks until what it found is here. False if it is not yet.
    pub fn catch_up(&self, patience: Duration) -> bool {
        self.requests.make(patience)
    }

    /// A reader met damage where a write may never look.
    pub fn suspect_store(&self) {
        self.lock().is_store_suspect = true;
    }

    pub(super) fn take_suspicion(&self) -> bool {
        std::mem::take(&mut self.lock().is_store_suspect)
    }

    pub(super) fn add_sample(&self, sample: Sample) {
        let samples = &mut self.lock().batch.samples;
        if samples.len() == MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(Arc::new(sample));
    }

    pub(super) fn add_survey(&self, survey: Survey) {
        let batch = &mut self.lock().batch;
        batch.inventories.extend(survey.inventories);
        batch.changes.extend(survey.changes.into_iter().map(Arc::new));
        let excess = batch.changes.len().saturating_sub(MAX_CHANGES);
        batch.dropped.extend(batch.changes.drain(..excess).map(|change| (change.kind.clone(), change.time)));
    }

    pub(super) fn batch(&self) -> Batch {
        self.lock().batch.clone()
    }

    /// Returns the trouble that there was before.
    pub(super) fn settle(&self, tried: &Batch, outcome: Result<(), StoreError>) -> Option<StoreError> {
        let mut state = self.lock();
        if outcome.is_ok() {
            let batch = &mut state.batch;
            drop_through(&mut batch.samples, tried.samples.back());
            drop_through(&mut batch.changes, tried.changes.back());
            batch.dropped.retain(|kind, time| tried.dropped.get(kind) != Some(time));
        }
        std::mem::replace(&mut state.trouble, outcome.err())
    }
}

fn drop_through<T>(queue: &mut VecDeque<Arc<T>>, last: Option<&Arc<T>>) {
    if let Some(index) = last.and_then(|last| queue.iter().position(|item| Arc::ptr_eq(item, last))) {
        queue.drain(..=index);
    }
}
