//! The `HeartbeatTicker` actor.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use actix::{Actor, AsyncContext, Context, Handler, Message, Recipient, Supervised};

use crate::supervisor::{Monitor, Ping};

pub(super) struct Beat;

impl Message for Beat {
    type Result = ();
}

pub(super) struct HeartbeatTicker {
    pub period: Duration,
    pub phase: Duration,
    pub registry: Recipient<Beat>,
    pub registry_monitor: Monitor,
}

impl HeartbeatTicker {
    /// A paused registry gets no beats, so that they cannot pile up in its mailbox.
    fn beat(&self) {
        if !self.registry_monitor.is_paused() {
            self.registry.do_send(Beat);
        }
    }

    /// Beats go by the wall clock, so nodes with the same phase beat together. The wait itself is monotonic, so a step
    /// of the clock only shifts the phase.
    fn wait(&self, ctx: &mut Context<Self>) {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default() + self.phase;
        let into_period = Duration::from_nanos((since_epoch.as_nanos() % self.period.as_nanos().max(1)) as u64);
        ctx.run_later(self.period - into_period, |this, ctx| {
            this.beat();
            this.wait(ctx);
        });
    }
}

impl Actor for HeartbeatTicker {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.beat();
        self.wait(ctx);
    }
}

/// It has no state to rebuild, and `started` sets its timer again.
impl Supervised for HeartbeatTicker {}

impl Handler<Ping> for HeartbeatTicker {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}
