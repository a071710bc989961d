use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::{Barrier, Condvar, Mutex};

use super::*;
use crate::supervisor::testing::{EVERY_PLACE, allow_run_inside, crash, until};
use crate::supervisor::unresponsive_actors;

allow_run_inside!(ToolExecutor<Task>);

const LONG: Duration = Duration::from_secs(20);

const FILE: Source = Source { kind: "file", id: 1, max_stuck: 2 };

type Body = Arc<dyn Fn(&Watch) -> String + Send + Sync>;

#[derive(Clone)]
struct Task(&'static str, Body);

impl Work for Task {
    type Output = String;

    fn lane(&self) -> &'static str {
        self.0
    }

    fn run(&self, watch: &Watch) -> String {
        self.1(watch)
    }
}

fn task(lane: &'static str, body: impl Fn(&Watch) -> String + Send + Sync + 'static) -> Task {
    Task(lane, Arc::new(body))
}

/// Blocks whoever passes until it is opened, and counts them.
#[derive(Default)]
struct Gate {
    open: Mutex<bool>,
    opened: Condvar,
    arrivals: AtomicUsize,
}

impl Gate {
    fn pass(&self) {
        self.arrivals.fetch_add(1, Ordering::SeqCst);
        drop(self.opened.wait_while(self.open.lock().unwrap(), |open| !*open).unwrap());
    }

    fn open(&self) {
        *self.open.lock().unwrap() = true;
        self.opened.notify_all();
    }

    fn arrivals(&self) -> usize {
        self.arrivals.load(Ordering::SeqCst)
    }
}

fn limits() -> Limits {
    Limits { workers: 3, stuck_after: Duration::from_millis(200), ..Limits::default() }
}

fn with_pool<F: Future<Output = ()>>(limits: Limits, test: impl FnOnce(Rc<Executor<Task>>) -> F) {
    actix::System::new().block_on(async { test(Rc::new(Executor::start(limits))).await });
}

fn spawn(pool: &Rc<Executor<Task>>, task: Task) -> tokio::task::JoinHandle<Result<String, CallError>> {
    let pool = pool.clone();
    actix::spawn(async move { pool.call(task, LONG).await })
}

/// Three runs that meet at a barrier can finish only on three threads.
async fn assert_pool_is_whole(pool: &Rc<Executor<Task>>) {
    let barrier = Arc::new(Barrier::new(3));
    let calls = ["x", "y", "z"].map(|lane| {
        let barrier = barrier.clone();
        spawn(pool, task(lane, move |_| format!("{:?}", barrier.wait())))
    });
    for call in calls {
        call.await.unwrap().unwrap();
    }
}

fn reader(gate: &Arc<Gate>, kind: &'static str, ids: std::ops::Range<u64>) -> Task {
    let gate = gate.clone();
    task("reader", move |watch| {
        format!(
            "{:?}",
            ids.clone().map(|id| watch.read(Source { kind, id, max_stuck: 2 }, || gate.pass())).collect::<Vec<_>>()
        )
    })
}

#[test]
fn a_panic_fails_its_call_and_the_pool_keeps_its_size() {
    with_pool(limits(), async |pool| {
        // This avoids `panic!`, because printing a backtrace can take long enough to count as a stuck read.
        let boom = || std::panic::resume_unwind(Box::new("boom"));
        for _ in 0..10 {
            let outcome = pool.call(task("a", move |watch| watch.read(FILE, boom).unwrap()), LONG).await;
            assert_eq!(outcome, Err(CallError::Panicked("boom".into())));
        }
        assert_pool_is_whole(&pool).await;
    });
}

#[test]
fn a_stuck_read_holds_one_thread_however_often_it_is_asked_for() {
    with_pool(limits(), async |pool| {
        let gate = Arc::new(Gate::default());
        let calls: Vec<_> = (0..50).map(|_| spawn(&pool, reader(&gate, "mount", 0..1))).collect();
        for call in calls {
            assert_eq!(call.await.unwrap().unwrap(), "[Err(Stuck)]");
        }
        assert_eq!(gate.arrivals(), 1);
        assert_pool_is_whole(&pool).await;

        gate.open();
        until(async || pool.call(reader(&gate, "mount", 0..1), LONG).await.unwrap() == "[Ok(())]").await;
    });
}

#[test]
fn stuck_threads_are_capped_by_kind() {
    with_pool(limits(), async |pool| {
        let (dead, alive) = (Arc::new(Gate::default()), Arc::new(Gate::default()));
        alive.open();
        let answer = pool.call(reader(&dead, "mount", 0..3), LONG).await.unwrap();
        assert_eq!(answer, "[Err(Stuck), Err(Stuck), Err(TooManyStuck)]");
        assert_eq!(dead.arrivals(), 2);
        assert_eq!(pool.call(reader(&alive, "file", 0..1), LONG).await.unwrap(), "[Ok(())]");
    });
}

#[test]
fn work_that_hangs_unwatched_times_out_and_is_not_started_again() {
    with_pool(limits(), async |pool| {
        let gate = Arc::new(Gate::default());
        let hang = task("a", {
            let gate = gate.clone();
            move |_| format!("{:?}", gate.pass())
        });
        assert_eq!(pool.call(hang, Duration::from_millis(200)).await, Err(CallError::TimedOut));
        let quick = task("a", |_| "done".into());
        until(async || pool.call(quick.clone(), LONG).await == Err(CallError::Stuck)).await;
        assert_pool_is_whole(&pool).await;

        gate.open();
        until(async || pool.call(quick.clone(), LONG).await.is_ok()).await;
    });
}

#[test]
fn a_full_lane_is_refused_while_other_lanes_are_served_until_the_pool_is_full() {
    with_pool(Limits { calls: 4, waiting_per_lane: 1, ..limits() }, async |pool| {
        let gate = Arc::new(Gate::default());
        let slow = |lane| {
            let gate = gate.clone();
            task(lane, move |_| format!("{:?}", gate.pass()))
        };
        let mut calls: Vec<_> = (0..3).map(|_| spawn(&pool, slow("a"))).collect();
        until(async || gate.arrivals() == 2).await;
        assert_eq!(pool.call(slow("a"), LONG).await, Err(CallError::Busy));
        assert_eq!(pool.call(task("b", |_| "served".into()), LONG).await.unwrap(), "served");

        calls.push(spawn(&pool, slow("b")));
        until(async || gate.arrivals() == 3).await;
        assert_eq!(pool.call(slow("c"), LONG).await, Err(CallError::Busy));
        gate.open();
        for call in calls {
            call.await.unwrap().unwrap();
        }
    });
}

#[test]
fn a_caller_that_leaves_stops_its_work() {
    with_pool(limits(), async |pool| {
        let progress = Arc::new(Gate::default());
        progress.open();
        let endless = task("a", {
            let progress = progress.clone();
            move |watch| {
                progress.pass();
                while watch.read(FILE, std::thread::yield_now) != Err(Refusal::Cancelled) {}
                format!("{:?}", progress.pass())
            }
        });
        let call = spawn(&pool, endless);
        until(async || progress.arrivals() == 1).await;
        call.abort();
        until(async || progress.arrivals() >= 2).await;
    });
}

#[test]
fn a_panic_in_the_actor_fails_the_running_call_with_its_cause_and_the_pool_is_rebuilt() {
    // The read must still be in progress, and not yet stuck, when the actor panics.
    with_pool(Limits { stuck_after: LONG, ..limits() }, async |pool| {
        for (id, place) in (0..).zip(EVERY_PLACE) {
            let gate = Arc::new(Gate::default());
            let read = || reader(&gate, "mount", id..id + 1);
            let running = spawn(&pool, read());
            until(async || gate.arrivals() == 1).await;
            crash(&pool.actor, place).await;
            let error = ActorError { actor: "ToolExecutor", cause: "it panicked (boom)".into() };
            assert_eq!(running.await.unwrap(), Err(CallError::Executor(error)));
            assert_eq!(pool.depth(), 0);
            assert_pool_is_whole(&pool).await;

            // The old thread is still in the read, so no second thread may enter it.
            assert_eq!((pool.call(read(), LONG).await.unwrap().as_str(), gate.arrivals()), ("[Err(Stuck)]", 1));
            gate.open();
            until(async || pool.call(read(), LONG).await.unwrap() == "[Ok(())]").await;
        }
    });
}

#[test]
fn an_executor_whose_workers_are_all_blocked_is_still_healthy() {
    with_pool(Limits { calls: 3, ..limits() }, async |pool| {
        let gate = Arc::new(Gate::default());
        let _calls = ["x", "y", "z"].map(|lane| {
            let gate = gate.clone();
            spawn(&pool, task(lane, move |_| format!("{:?}", gate.pass())))
        });
        until(async || gate.arrivals() == 3).await;
        assert_eq!(pool.call(task("a", |_| String::new()), LONG).await, Err(CallError::Busy));
        assert!(unresponsive_actors().await.is_empty());
        gate.open();
    });
}
