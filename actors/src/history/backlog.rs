//! What has been measured and not yet written. Readers in this process see it too, so they are up to date, and they
//! still have the last half hour when the store cannot be written.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::survey_requests::SurveyRequests;
use super::{Change, FileVersion, Inventory, Sample, StoreError, Survey};

const MAX_SAMPLES: usize = 180;
const MAX_CHANGES: usize = 4096;
/// The source bounds their size, by [`Backlog::version_bytes`].
const MAX_VERSIONS: usize = 32_768;

#[derive(Clone, Default)]
pub(super) struct Batch {
    pub samples: VecDeque<Arc<Sample>>,
    pub changes: VecDeque<Arc<Change>>,
    pub versions: VecDeque<Arc<FileVersion>>,
    /// For each kind, the time of the last change that was dropped because the backlog was full.
    pub dropped: BTreeMap<String, i64>,
    /// Every inventory, even those already written, because a store that is created anew needs them all.
    pub inventories: BTreeMap<String, Arc<Inventory>>,
}

#[derive(Default)]
struct State {
    batch: Batch,
    write_error: Option<StoreError>,
    needs_integrity_check: bool,
}

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    pub(super) survey_requests: SurveyRequests,
}

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns why the last write failed, if it did.
    pub fn write_error(&self) -> Option<StoreError> {
        self.lock().write_error.clone()
    }

    /// Has the recorder look for every kind of change, and blocks until the results are in the backlog. Returns false
    /// after the timeout.
    pub fn catch_up(&self, timeout: Duration) -> bool {
        self.survey_requests.make(timeout)
    }

    /// Has the next write check the whole store. A reader calls this when it meets damage, which a write might never
    /// touch.
    pub fn request_integrity_check(&self) {
        self.lock().needs_integrity_check = true;
    }

    pub(super) fn take_check_request(&self) -> bool {
        std::mem::take(&mut self.lock().needs_integrity_check)
    }

    pub(super) fn add_sample(&self, sample: Sample) {
        let samples = &mut self.lock().batch.samples;
        if samples.len() == MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(Arc::new(sample));
    }

    pub fn add_survey(&self, survey: Survey) {
        let batch = &mut self.lock().batch;
        batch.inventories.extend(survey.inventories);
        batch.changes.extend(survey.changes.into_iter().map(Arc::new));
        let excess = batch.changes.len().saturating_sub(MAX_CHANGES);
        batch.dropped.extend(batch.changes.drain(..excess).map(|change| (change.kind.clone(), change.time)));
        batch.versions.extend(survey.versions.into_iter().map(Arc::new));
        batch.versions.drain(..batch.versions.len().saturating_sub(MAX_VERSIONS));
    }

    /// The size of the files' versions that wait to be written.
    pub fn version_bytes(&self) -> usize {
        self.lock().batch.versions.iter().map(|version| version.bytes()).sum()
    }

    pub(super) fn batch(&self) -> Batch {
        self.lock().batch.clone()
    }

    /// Records the outcome of a write, and removes what was written. Returns the previous write's error.
    pub(super) fn finish_write(&self, tried: &Batch, outcome: Result<(), StoreError>) -> Option<StoreError> {
        let mut state = self.lock();
        if outcome.is_ok() {
            let batch = &mut state.batch;
            drop_through(&mut batch.samples, tried.samples.back());
            drop_through(&mut batch.changes, tried.changes.back());
            drop_through(&mut batch.versions, tried.versions.back());
            batch.dropped.retain(|kind, time| tried.dropped.get(kind) != Some(time));
        }
        std::mem::replace(&mut state.write_error, outcome.err())
    }
}

fn drop_through<T>(queue: &mut VecDeque<Arc<T>>, last: Option<&Arc<T>>) {
    if let Some(index) = last.and_then(|last| queue.iter().position(|item| Arc::ptr_eq(item, last))) {
        queue.drain(..=index);
    }
}
