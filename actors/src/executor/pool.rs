//! The `ToolExecutor` actor: it queues jobs, hands them to workers, and replaces the workers that get stuck.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, Supervised};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::watch::{Reads, TICK};
use super::worker::{Finished, Worker, WorkerId};
use super::{CallError, Limits, Source, Watch, Work};
use crate::supervisor::Ping;

pub(super) struct Job<W: Work> {
    pub work: Arc<W>,
    pub timeout: Duration,
    pub deadline: Instant,
    pub cancelled: Arc<AtomicBool>,
    pub skipped_sources: Vec<Source>,
    pub reply: oneshot::Sender<Result<W::Output, CallError>>,
    pub _permit: OwnedSemaphorePermit,
}

impl<W: Work> Job<W> {
    fn answer(self, outcome: Result<W::Output, CallError>) {
        // A failure is ignored, since it means that the caller has stopped waiting.
        let _ = self.reply.send(outcome);
    }
}

impl<W: Work> Message for Job<W> {
    type Result = ();
}

struct Run<W: Work> {
    worker: Worker<W>,
    job: Job<W>,
    overdue: Duration,
}

pub(super) struct ToolExecutor<W: Work> {
    limits: Limits,
    reads: Arc<Reads>,
    waiting: VecDeque<Job<W>>,
    /// This is used as a stack, so that a quiet daemon reuses one thread and touches only that thread's memory.
    idle: Vec<Worker<W>>,
    running: Vec<Run<W>>,
    /// Each lane whose work hangs outside any watched read, with the worker that the work still occupies.
    hung: Vec<(&'static str, WorkerId)>,
    last_worker: WorkerId,
    is_tick_scheduled: bool,
}

impl<W: Work> ToolExecutor<W> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            reads: Arc::default(),
            waiting: VecDeque::new(),
            idle: Vec::new(),
            running: Vec::new(),
            hung: Vec::new(),
            last_worker: 0,
            is_tick_scheduled: false,
        }
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        self.fill_pool(ctx);
        self.start_waiting_jobs();
        // The timer runs only while there is work, so that an idle daemon is not woken.
        if !self.is_tick_scheduled && (!self.running.is_empty() || !self.waiting.is_empty()) {
            self.is_tick_scheduled = true;
            ctx.run_later(TICK, |this, ctx| {
                this.is_tick_scheduled = false;
                this.replace_stuck_workers();
                this.advance(ctx);
            });
        }
    }

    fn fill_pool(&mut self, ctx: &Context<Self>) {
        while self.idle.len() + self.running.len() < self.limits.workers {
            self.last_worker += 1;
            match Worker::spawn(self.last_worker, ctx.address()) {
                Ok(worker) => self.idle.insert(0, worker),
                Err(error) => return tracing::warn!(%error, "cannot start an executor thread"),
            }
        }
    }

    fn start_waiting_jobs(&mut self) {
        for job in std::mem::take(&mut self.waiting) {
            let lane = job.work.lane();
            let in_lane = self.running.iter().filter(|run| run.job.work.lane() == lane).count();
            if job.cancelled.load(Ordering::Relaxed) {
                continue;
            }
            if self.hung.iter().any(|(hung, _)| *hung == lane) {
                job.answer(Err(CallError::Stuck));
            } else if in_lane < self.limits.workers_per_lane
                && let Some(worker) = self.idle.pop()
            {
                self.start(worker, job);
            } else {
                self.waiting.push_back(job);
            }
        }
    }

    fn start(&mut self, worker: Worker<W>, job: Job<W>) {
        let watch = Watch {
            reads: self.reads.clone(),
            worker: worker.id,
            deadline: job.deadline,
            cancelled: job.cancelled.clone(),
            abandoned: worker.abandoned.clone(),
            skipped_sources: job.skipped_sources.clone(),
        };
        if worker.start(job.work.clone(), watch) {
            self.running.push(Run { worker, job, overdue: Duration::ZERO });
        } else {
            self.waiting.push_back(job);
        }
    }

    fn replace_stuck_workers(&mut self) {
        for mut run in std::mem::take(&mut self.running) {
            let (worker, lane) = (run.worker.id, run.job.work.lane());
            if run.job.deadline < Instant::now() && !self.reads.is_reading(worker) {
                run.overdue += TICK;
            }
            // A read may take at most a quarter of the call's time, so that there is time to run the work again.
            if let Some(source) = self.reads.tick(worker, self.limits.stuck_after.min(run.job.timeout / 4)) {
                tracing::warn!(tool = lane, source = source.kind, "a read is stuck; its thread is replaced");
                run.job.skipped_sources.push(source);
                self.waiting.push_front(run.job);
            } else if run.overdue > self.limits.stuck_after {
                tracing::warn!(tool = lane, "a call hangs past its deadline; its thread is replaced");
                self.hung.push((lane, worker));
            } else {
                self.running.push(run);
            }
        }
    }
}

impl<W: Work> Actor for ToolExecutor<W> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.advance(ctx);
    }
}

impl<W: Work> Supervised for ToolExecutor<W> {
    /// Fails every job, since any of them may have caused the panic, and starts new workers. Only the record of what
    /// is stuck is kept, because those threads still exist.
    fn restarting(&mut self, _: &mut Context<Self>) {
        let (reads, hung) = (self.reads.clone(), std::mem::take(&mut self.hung));
        *self = Self { reads, hung, last_worker: self.last_worker, ..Self::new(self.limits) };
        self.reads.mark_all_stuck();
    }
}

impl<W: Work> Handler<Ping> for ToolExecutor<W> {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

impl<W: Work> Handler<Job<W>> for ToolExecutor<W> {
    type Result = ();

    fn handle(&mut self, job: Job<W>, ctx: &mut Context<Self>) {
        let lane = job.work.lane();
        if self.waiting.iter().filter(|other| other.work.lane() == lane).count() >= self.limits.waiting_per_lane {
            return job.answer(Err(CallError::Busy));
        }
        self.waiting.push_back(job);
        self.advance(ctx);
    }
}

impl<W: Work> Handler<Finished<W>> for ToolExecutor<W> {
    type Result = ();

    fn handle(&mut self, Finished { worker, outcome }: Finished<W>, ctx: &mut Context<Self>) {
        self.hung.retain(|(_, held)| *held != worker);
        if let Some(index) = self.running.iter().position(|run| run.worker.id == worker) {
            let run = self.running.swap_remove(index);
            self.idle.push(run.worker);
            run.job.answer(outcome);
        }
        self.advance(ctx);
    }
}
