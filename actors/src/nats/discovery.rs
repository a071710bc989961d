//! Decides how long callers wait for the answers after this node has asked all the others to introduce themselves.

/// The discovery ends once no answer has come for this long, plus two round trips to the broker.
pub(super) const QUIET_MS: i64 = 300;

#[derive(Default)]
pub(super) struct Discovery {
    began: i64,
    /// This is `None` once the discovery is over.
    latest_end: Option<i64>,
    /// This is known once this node's own heartbeat has come back. Until then, silence may only mean a slow broker.
    round_trip: Option<i64>,
    last_answer: Option<i64>,
}

impl Discovery {
    pub fn begin(now: i64, latest_end: i64) -> Self {
        Self { began: now, latest_end: Some(latest_end), ..Self::default() }
    }

    pub fn note_own_heartbeat(&mut self, now: i64) {
        self.round_trip.get_or_insert(now - self.began);
    }

    pub fn answered(&mut self, now: i64) {
        self.last_answer = Some(now);
    }

    pub fn ends_at(&self) -> Option<i64> {
        let quiet_at = self.round_trip.zip(self.last_answer).map(|(trip, last)| last + QUIET_MS + 2 * trip);
        self.latest_end.map(|latest| quiet_at.unwrap_or(latest))
    }

    pub fn end_if_due(&mut self, now: i64) {
        if self.ends_at().is_some_and(|end| now >= end) {
            self.latest_end = None;
        }
    }
}
