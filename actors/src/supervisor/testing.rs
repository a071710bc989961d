//! Lets a test make a real actor panic. None of this is compiled into the program.

use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, WrapFuture};

use super::{ActorError, ActorRef, statuses, unresponsive_actors};

type Step<A> = Box<dyn FnOnce(&mut A, &mut Context<A>) + Send>;

/// Runs a closure as one of the actor's handlers.
pub(crate) struct RunInside<A: Actor<Context = Context<A>>>(pub Step<A>);

impl<A: Actor<Context = Context<A>>> Message for RunInside<A> {
    type Result = ();
}

/// Makes an actor type accept [`RunInside`].
macro_rules! allow_run_inside {
    ($actor:ty) => {
        impl actix::Handler<$crate::supervisor::testing::RunInside<Self>> for $actor {
            type Result = ();

            fn handle(&mut self, step: $crate::supervisor::testing::RunInside<Self>, ctx: &mut actix::Context<Self>) {
                step.0(self, ctx)
            }
        }
    };
}
pub(crate) use allow_run_inside;

pub(crate) async fn run_inside<A>(
    actor: &ActorRef<A>,
    step: impl FnOnce(&mut A, &mut Context<A>) + Send + 'static,
) -> Result<(), ActorError>
where
    A: Actor<Context = Context<A>> + Handler<RunInside<A>>,
{
    actor.ask(RunInside(Box::new(step))).await
}

/// Panics without printing a backtrace, which is slow.
pub(crate) fn boom() {
    std::panic::resume_unwind(Box::new("boom"))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PanicIn {
    Handler,
    Timer,
    Future,
    Task,
}

pub(crate) const EVERY_PLACE: [PanicIn; 4] = [PanicIn::Handler, PanicIn::Timer, PanicIn::Future, PanicIn::Task];

/// Makes the actor panic once, and returns when it has been restarted and every actor answers.
pub(crate) async fn crash<A>(actor: &ActorRef<A>, place: PanicIn)
where
    A: Actor<Context = Context<A>> + Handler<RunInside<A>>,
{
    let restarts = actor.monitor.restarts();
    match place {
        PanicIn::Handler => {
            let error = run_inside(actor, |_, _| boom()).await.unwrap_err();
            assert_eq!(error, ActorError { actor: actor.monitor.name(), cause: "it panicked (boom)".into() });
        }
        PanicIn::Timer => _ = run_inside(actor, |_, ctx| _ = ctx.run_later(Duration::ZERO, |_, _| boom())).await,
        PanicIn::Future => _ = run_inside(actor, |this, ctx| _ = ctx.spawn(async { boom() }.into_actor(this))).await,
        PanicIn::Task => actor.monitor.spawn(async { boom() }),
    }
    until(async || actor.monitor.restarts() == restarts + 1 && unresponsive_actors().await.is_empty()).await;
}

pub(crate) fn restarts_of(name: &str) -> u64 {
    statuses().iter().filter(|status| status.name == name).map(|status| status.restarts).sum()
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(60), "the condition never held");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
