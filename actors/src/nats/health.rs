//! Tracks the connection to the broker, so that a fault of the broker is not blamed on the other nodes.

use std::time::Duration;

use tokio::time::Instant;

use crate::fleet::RosterGap;

/// If a message that this node sends to itself takes longer than this, the broker is not passing messages on.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_QUOTED_CHARS: usize = 200;
/// The most distinct failures that are logged during one outage.
const FAILURES_LOGGED: usize = 5;

pub(super) struct Health {
    broker: String,
    /// How long the other nodes may take to come back after an outage.
    recovery: Duration,
    /// While there is no connection: since when, and why.
    down: Option<(Instant, String)>,
    logged: Vec<String>,
    server_id: Option<String>,
    /// When this node sent the oldest message to itself that has not come back yet.
    probed_at: Option<Instant>,
    /// The broker's last `-ERR` on this connection.
    server_error: Option<String>,
    disruption: Option<(Instant, &'static str)>,
}

impl Health {
    pub fn new(broker: String, recovery: Duration) -> Self {
        let down = Some((Instant::now(), "the first attempt has not ended yet".to_owned()));
        Self {
            broker,
            recovery,
            down,
            logged: Vec::new(),
            server_id: None,
            probed_at: None,
            server_error: None,
            disruption: None,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.down.is_none()
    }

    pub fn connected(&mut self, server_id: String) {
        tracing::info!(broker = self.broker, server_id, "connected to the NATS broker");
        (self.down, self.probed_at, self.server_error) = (None, None, None);
        self.logged.clear();
        let cause = self.server_id.replace(server_id).map(|last| match Some(last) == self.server_id {
            true => "this node lost its connection to a broker that stayed up, as a slow consumer does",
            false => "the broker restarted, or this node moved to another of its servers",
        });
        cause.into_iter().for_each(|cause| self.note_disruption(cause));
    }

    /// Records that the broker cannot be reached. Each cause is logged once, and not at every try.
    pub fn failed(&mut self, why: &str) {
        let why: String = why.chars().take(MAX_QUOTED_CHARS).collect();
        if self.logged.len() < FAILURES_LOGGED && !self.logged.contains(&why) {
            tracing::warn!(broker = self.broker, why, "cannot reach the NATS broker; will keep trying");
            self.logged.push(why.clone());
        }
        self.down = Some((self.down.as_ref().map_or_else(Instant::now, |(since, _)| *since), why));
    }

    pub fn note_server_error(&mut self, server_error: &str) {
        let server_error: String = server_error.chars().take(MAX_QUOTED_CHARS).collect();
        if self.server_error.is_none() {
            tracing::warn!(broker = self.broker, complaint = server_error, "the NATS broker refuses something");
        }
        self.server_error = Some(server_error);
    }

    pub fn note_disruption(&mut self, cause: &'static str) {
        if self.recent_disruption().is_none() {
            tracing::warn!(broker = self.broker, cause, "messages may have been lost");
        }
        self.disruption = Some((Instant::now(), cause));
    }

    pub fn note_probe_sent(&mut self) {
        self.probed_at.get_or_insert_with(Instant::now);
    }

    pub fn note_message_passed(&mut self) {
        self.probed_at = None;
    }

    /// Returns the current outage, and how long it has lasted.
    pub fn outage(&self) -> Option<(Duration, RosterGap)> {
        let (age, state) = match (&self.down, self.probed_at) {
            (Some((since, why)), _) => (since.elapsed(), format!("cannot be reached: {why}")),
            (None, Some(since)) if since.elapsed() >= PROBE_TIMEOUT => {
                let server_error =
                    self.server_error.as_ref().map(|text| format!("; it says: {text}")).unwrap_or_default();
                (since.elapsed(), format!("passes no messages on{server_error}"))
            }
            _ => return None,
        };
        let gap = RosterGap {
            what: "every other node; any status shown is from before this".into(),
            why: format!("for {} s, the NATS broker at {} {state}", age.as_secs(), self.broker),
            fix: "check the broker, --nats-url and this node's login and permissions; the nodes themselves may be well",
        };
        Some((age, gap))
    }

    pub fn recent_disruption(&self) -> Option<RosterGap> {
        let (since, cause) =
            self.disruption.filter(|(since, _)| since.elapsed() < self.recovery && self.is_connected())?;
        Some(RosterGap {
            what: "any nodes that are not back on the NATS broker yet".into(),
            why: format!("{} s ago, {cause}", since.elapsed().as_secs()),
            fix: "ask again shortly; the broker's log says what happened",
        })
    }
}
