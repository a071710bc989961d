//! The `Recorder` actor. It samples metrics, surveys the host for changes, and writes the store. The three run
//! independently, so that none delays another, and at most one of each runs at a time.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, ResponseActFuture, Supervised, WrapFuture,
};
use futures_util::future::LocalBoxFuture;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout;

use super::backlog::Batch;
use super::timeline::{self, Moment};
use super::{Backlog, Sample, Store, StoredState, Survey, Values};
use crate::supervisor::{self, ActorRef, Monitor, Ping, run_blocking};

const SAMPLES_PER_BATCH: u32 = 6;
/// So many bytes of files' versions are written with the next sample, and do not wait in memory for a whole batch.
const EARLY_WRITE_BYTES: usize = 256 << 10;
/// How long starting and stopping wait for the disk.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);

/// What the recorder reads. Its futures return `None` when a read fails.
pub trait Source {
    /// Called before the first survey, and again after each restart of the recorder.
    fn resume(&self, stored: StoredState);

    /// Measures the metrics. Rates cover the time since the last sample, so the first sample serves only as a baseline.
    /// The moment is when the values were read, which on a busy host is well before they are returned.
    fn sample(self: Rc<Self>) -> LocalBoxFuture<'static, Option<(Moment, Values)>>;

    /// Looks for changes. A thorough survey also covers the topics that are not due yet.
    fn survey(self: Rc<Self>, is_thorough: bool) -> LocalBoxFuture<'static, Option<Survey>>;
}

pub struct Recorder {
    monitor: Monitor,
    source: Rc<dyn Source>,
    interval: Duration,
    backlog: Arc<Backlog>,
    /// The thread that uses the store holds this lock. Without a store, only the backlog is kept.
    store: Option<Arc<Mutex<Store>>>,
    last: Option<Moment>,
    /// The number of samples until the next write. The first is written at once, so that other processes soon find a
    /// store.
    write_in: u32,
    is_sampling: bool,
    is_surveying: bool,
    /// The next sample is the first since a restart. It may come too soon after the last to give true rates.
    skips_next_sample: bool,
    /// A step of the clock since the last process must be recorded once, and not again at each restart.
    has_checked_clock: bool,
}

impl Recorder {
    /// Must be called within an actix system.
    pub fn supervised(
        source: Rc<dyn Source>,
        interval: Duration,
        store: Option<Store>,
        backlog: Arc<Backlog>,
    ) -> ActorRef<Self> {
        let store = store.map(|store| Arc::new(Mutex::new(store)));
        supervisor::start("Recorder", |own: &ActorRef<Self>| Self {
            monitor: own.monitor.clone(),
            source,
            interval,
            backlog,
            store,
            last: None,
            write_in: 1,
            is_sampling: false,
            is_surveying: false,
            skips_next_sample: false,
            has_checked_clock: false,
        })
    }

    /// Gives the source the newest known state, so that its next survey neither misses nor repeats a change.
    fn resume(&mut self, mut state: StoredState, unwritten: Batch) {
        let has_checked_clock = std::mem::replace(&mut self.has_checked_clock, true);
        let last_run = state.last_sample_at.filter(|_| !has_checked_clock);
        let step = last_run.and_then(|last| timeline::step_since(last, Moment::now()));
        state.last_sample_at = unwritten.samples.back().map(|sample| sample.span.until).or(state.last_sample_at);
        state.inventories.extend(unwritten.inventories);
        let inventories = state.inventories.clone();
        self.backlog.add_survey(Survey { changes: Vec::from_iter(step), inventories, ..Survey::default() });
        self.source.resume(state);
    }

    /// This avoids `run_interval`, which would make up for a stall with a burst of ticks.
    fn tick_later(&self, ctx: &mut Context<Self>) {
        ctx.run_later(self.interval, |this, ctx| {
            this.tick_later(ctx);
            this.sample(ctx);
            this.survey(ctx);
        });
    }

    fn sample(&mut self, ctx: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_sampling, true) {
            return;
        }
        ctx.spawn(self.source.clone().sample().into_actor(self).map(|values, this, _| {
            this.is_sampling = false;
            values.into_iter().for_each(|(now, values)| this.record(now, values));
        }));
    }

    fn record(&mut self, now: Moment, values: Values) {
        let Some(last) = self.last.replace(now) else { return };
        let (span, step) = timeline::advance(last, now, self.interval);
        self.backlog.add_survey(Survey { changes: Vec::from_iter(step), ..Survey::default() });
        if std::mem::take(&mut self.skips_next_sample) {
            return;
        }
        self.backlog.add_sample(Sample { span, values });
        self.write_in = self.write_in.saturating_sub(1);
        if (self.write_in == 0 || self.backlog.version_bytes() >= EARLY_WRITE_BYTES)
            && let Some(Ok(store)) = self.store.clone().map(Mutex::try_lock_owned)
        {
            self.monitor.spawn(write(store, self.backlog.clone()));
            self.write_in = SAMPLES_PER_BATCH;
        }
    }

    fn survey(&mut self, ctx: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_surveying, true) {
            return;
        }
        let request = self.backlog.survey_requests.waiting();
        ctx.spawn(self.source.clone().survey(request.is_some()).into_actor(self).map(move |survey, this, ctx| {
            this.is_surveying = false;
            let Some(survey) = survey else { return };
            this.backlog.add_survey(survey);
            request.into_iter().for_each(|number| this.backlog.survey_requests.serve_through(number));
            this.survey_if_asked(ctx);
        }));
    }

    fn survey_if_asked(&mut self, ctx: &mut Context<Self>) {
        if self.backlog.survey_requests.waiting().is_some() {
            self.survey(ctx);
        }
    }

    fn await_request(&self, ctx: &mut Context<Self>) {
        let backlog = self.backlog.clone();
        ctx.spawn(async move { backlog.survey_requests.next().await }.into_actor(self).map(|(), this, ctx| {
            this.await_request(ctx);
            this.survey_if_asked(ctx);
        }));
    }
}

async fn write(mut store: OwnedMutexGuard<Store>, backlog: Arc<Backlog>) {
    run_blocking(move || store.flush(&backlog)).await;
}

async fn load_state(store: Option<Arc<Mutex<Store>>>) -> Option<StoredState> {
    let mut store = store?.lock_owned().await;
    // An error is ignored here, because the first write meets it too, and then handles and logs it.
    run_blocking(move || store.load_state()).await.ok()
}

impl Actor for Recorder {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        (self.is_sampling, self.is_surveying) = (false, true);
        // The backlog is empty at the first start. After a restart, it is newer than the store.
        let unwritten = self.backlog.batch();
        self.sample(ctx);
        self.await_request(ctx);
        let stored = timeout(DISK_TIMEOUT, load_state(self.store.clone()));
        ctx.spawn(stored.into_actor(self).map(move |stored, this, ctx| {
            // Recording goes on without a store that cannot be read.
            this.resume(stored.ok().flatten().unwrap_or_default(), unwritten);
            this.is_surveying = false;
            this.survey(ctx);
        }));
        self.tick_later(ctx);
    }
}

impl Supervised for Recorder {
    /// The backlog and the store outlive a panic, and `started` resumes from them.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.skips_next_sample = self.last.is_some();
    }
}

impl Handler<Ping> for Recorder {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

/// Writes the backlog now, before the process ends.
pub struct Flush;

impl Message for Flush {
    type Result = ();
}

impl Handler<Flush> for Recorder {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) -> Self::Result {
        let (store, backlog) = (self.store.clone(), self.backlog.clone());
        let flush = async move {
            if let Some(store) = store
                && timeout(DISK_TIMEOUT, async { write(store.lock_owned().await, backlog).await }).await.is_err()
            {
                tracing::warn!("the last of the history was not written in time");
            }
        };
        Box::pin(flush.into_actor(self))
    }
}
