use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;

use actix::{System, WrapFuture};

use super::testing::{EVERY_PLACE, allow_run_inside, boom, crash, run_inside, until};
use super::*;

/// An actor whose `restarting` hook panics for as long as `is_broken` is set.
struct Flaky {
    is_broken: Rc<Cell<bool>>,
}

impl Actor for Flaky {
    type Context = Context<Self>;
}

impl Supervised for Flaky {
    fn restarting(&mut self, _: &mut Context<Self>) {
        if self.is_broken.get() {
            boom();
        }
    }
}

impl Handler<Ping> for Flaky {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

allow_run_inside!(Flaky);

fn sound(name: &'static str) -> ActorRef<Flaky> {
    start(name, |_| Flaky { is_broken: Rc::default() })
}

#[test]
fn each_panic_is_counted_for_its_own_actor() {
    System::new().block_on(async {
        let (first, _second) = (sound("First"), sound("Second"));
        for place in EVERY_PLACE {
            crash(&first, place).await;
        }
        let status = |name, restarts| ActorStatus { name, restarts, is_up: true };
        assert_eq!(statuses(), [status("First", 4), status("Second", 0)]);
    });
}

#[test]
fn a_message_that_waits_behind_a_panic_is_still_answered() {
    System::new().block_on(async {
        let actor = sound("Flaky");
        let (first, second) = tokio::join!(biased; run_inside(&actor, |_, _| boom()), actor.ask(Ping));
        assert!(first.is_err() && second.is_ok());
    });
}

#[test]
fn an_actor_in_a_panic_loop_pauses_fails_its_callers_and_recovers() {
    System::new().block_on(async {
        let is_broken = Rc::new(Cell::new(true));
        let (actor, _other) = (start("Flaky", |_| Flaky { is_broken: is_broken.clone() }), sound("Other"));
        let (_, queued) = tokio::join!(biased; run_inside(&actor, |_, _| boom()), actor.ask(Ping));
        assert_eq!(queued, Err(ActorError { actor: "Flaky", cause: "it panicked (boom)".into() }));
        // Without a pause, the supervisor would never have let this task run again.
        until(async || actor.monitor.restarts() >= 4).await;
        assert_eq!(unresponsive_actors().await, ["Flaky"]);
        assert!(!statuses()[0].is_up && actor.ask(Ping).await.is_err());

        is_broken.set(false);
        until(async || unresponsive_actors().await.is_empty()).await;
        assert_eq!(actor.ask(Ping).await, Ok(()));
    });
}

#[test]
fn an_actor_that_does_not_read_its_mailbox_is_unresponsive() {
    System::new().block_on(async {
        let actor = sound("Blocked");
        run_inside(&actor, |this, ctx| ctx.wait(pending().into_actor(this))).await.unwrap();
        assert_eq!(unresponsive_actors().await, ["Blocked"]);
    });
}

#[test]
fn an_actor_that_is_no_longer_needed_is_not_a_failure() {
    System::new().block_on(async {
        let monitor = sound("Dropped").monitor;
        until(async || statuses().is_empty()).await;
        assert_eq!((unresponsive_actors().await.len(), monitor.restarts()), (0, 0));
    });
}

#[test]
fn pauses_double_up_to_a_limit_and_end_after_a_stable_run() {
    let next = |pause: &Duration| Some(next_pause(Some(*pause), Duration::ZERO));
    let pauses = std::iter::successors(Some(next_pause(None, Duration::ZERO)), next).map(|pause| pause.as_millis());
    assert_eq!(Vec::from_iter(pauses.take(9)), [0, 100, 200, 400, 800, 1600, 3200, 5000, 5000]);
    assert_eq!(next_pause(Some(LONGEST_PAUSE), STABLE_RUN), Duration::ZERO);
}
