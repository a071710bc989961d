//! What Prometheus scrapes: the daemon's own metrics, and the health of this node or of the fleet.

mod findings;
pub mod gather;
mod health;

use std::time::Duration;

use fleetmind_actors::supervisor;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub use health::Health;

const BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

type Label = (&'static str, &'static str);

pub struct Metrics {
    calls: Family<[Label; 2], Counter>,
    durations: Family<[Label; 1], Histogram, fn() -> Histogram>,
    last_reload: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations = Family::<_, _, fn() -> Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
        let metrics = Self { calls: Family::default(), durations, last_reload: Gauge::default() };
        metrics.record_reload(true);
        metrics
    }
}

impl Metrics {
    pub fn record_reload(&self, is_successful: bool) {
        self.last_reload.set(is_successful.into());
    }

    pub fn record(&self, tool: &'static str, outcome: &'static str, took: Duration) {
        self.calls.get_or_create(&[("tool", tool), ("outcome", outcome)]).inc();
        self.durations.get_or_create(&[("tool", tool)]).observe(took.as_secs_f64());
    }

    /// `nodes` is the number in each status, if that is known.
    pub fn registry(&self, queue_depth: usize, nodes: Option<[(&'static str, usize); 3]>, health: Health) -> Registry {
        let (depth, peers) = (Gauge::<i64>::default(), Family::<[Label; 1], Gauge>::default());
        depth.set(queue_depth as i64);
        for (status, count) in nodes.into_iter().flatten() {
            peers.get_or_create(&[("status", status)]).set(count as i64);
        }
        let (restarts, up) = (Family::<[Label; 1], Counter>::default(), Family::<[Label; 1], Gauge>::default());
        for actor in supervisor::statuses() {
            restarts.get_or_create(&[("actor", actor.name)]).inc_by(actor.restarts);
            up.get_or_create(&[("actor", actor.name)]).set(actor.is_up.into());
        }
        let mut registry = Registry::with_prefix("fleetmind");
        registry.register("tool_calls", "Tool calls", self.calls.clone());
        registry.register(
            "tool_call_duration_seconds",
            "Time from a call's arrival to its end",
            self.durations.clone(),
        );
        registry.register("executor_queue_depth", "Calls that are running or waiting", depth);
        registry.register("peers", "Other nodes in the roster", peers);
        registry.register("actor_restarts", "Restarts of an actor after a panic", restarts);
        registry.register("actor_up", "0 while an actor that keeps panicking waits for its next restart", up);
        registry.register("config_last_reload_successful", "0 after a reload that failed", self.last_reload.clone());
        registry.register_collector(Box::new(health));
        registry
    }
}

pub fn text(registry: &Registry) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    encode(&mut text, registry).map(|()| text)
}
