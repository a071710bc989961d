//! The `HeartbeatTicker` actor: it tells the registry when a heartbeat is due.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use actix::{Actor, AsyncContext, Context, Handler, Message, Recipient, Supervised};

use crate::supervisor::{Monitor, Ping};

pub(super) struct Heartbeat;

impl Message for Heartbeat {
    type Result = ();
}

pub(super) struct HeartbeatTicker {
    pub period: Duration,
    pub phase: Duration,
    pub registry: Recipient<Heartbeat>,
    pub registry_monitor: Monitor,
}

impl HeartbeatTicker {
    /// A paused registry gets no heartbeats, so that they cannot pile up in its mailbox.
    fn send_heartbeat(&self) {
        if !self.registry_monitor.is_paused() {
            self.registry.do_send(Heartbeat);
        }
    }

    /// Heartbeats are aligned to the wall clock, so that nodes with the same phase send theirs together. The wait
    /// itself uses the monotonic clock, so a step of the wall clock only shifts the phase.
    fn wait(&self, ctx: &mut Context<Self>) {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default() + self.phase;
        let into_period = Duration::from_nanos((since_epoch.as_nanos() % self.period.as_nanos().max(1)) as u64);
        ctx.run_later(self.period - into_period, |this, ctx| {
            this.send_heartbeat();
            this.wait(ctx);
        });
    }
}

impl Actor for HeartbeatTicker {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.send_heartbeat();
        self.wait(ctx);
    }
}

/// It has no state to rebuild, and `started` sets its timer again.
impl Supervised for HeartbeatTicker {}

impl Handler<Ping> for HeartbeatTicker {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}
