//! One JSON line for each tool call, each standing order, and each request with the previous token.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::answer::budget;
use crate::server::log::Log;
use crate::server::metrics::Metrics;
use crate::text::{redact, shorten_text, suggest};
use crate::tools::Tool;

const MAX_ARGUMENT_BYTES: usize = 2048;

#[derive(Clone, Debug, Serialize)]
pub struct Caller {
    /// An address and port, the instance of a node on a broker, `stdio` or `cli`.
    pub caller: String,
    /// Which kind of token the caller presented.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<&'static str>,
}

impl Caller {
    pub fn local(name: &str) -> Self {
        Self { caller: name.to_owned(), credential: None }
    }
}

/// Without a log, calls are only counted.
#[derive(Default)]
pub struct AuditLog {
    pub log: Option<Arc<Log>>,
    pub metrics: Metrics,
}

/// A call's line in the audit log. It is written when it is dropped, so that a call whose client hung up is recorded
/// too.
pub(super) struct Entry<'a> {
    log: &'a AuditLog,
    caller: &'a Caller,
    tool: String,
    /// The tool's name in the metrics. It comes from the registry, since a caller's text must not become a label.
    metric_label: &'static str,
    arguments: Value,
    started: Instant,
    pub outcome: &'static str,
}

#[derive(Serialize)]
struct Line<'a> {
    timestamp: Timestamp,
    event: &'static str,
    #[serde(flatten)]
    caller: &'a Caller,
    tool: &'a str,
    arguments: &'a Value,
    duration_seconds: f64,
    outcome: &'static str,
    /// How many lines were dropped since start-up because the log's reader fell behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    lines_dropped: Option<usize>,
}

impl AuditLog {
    pub(super) fn record_order(&self, caller: &Caller, command: &str, order: &impl Serialize) {
        if let (Some(log), Ok(Value::Object(order))) = (&self.log, serde_json::to_value(order)) {
            let line = json!({
                "timestamp": Timestamp::now(), "event": "standing_order", "caller": caller.caller,
                "credential": caller.credential, "command": command, "order": redacted_and_shortened(&order),
            });
            log.write_json(&line.to_string());
        }
    }

    /// Such a client stops working when the previous token is removed, and it may never call a tool, as a scraper does not.
    pub fn note_previous_token(&self, Caller { caller, credential }: &Caller, path: &str) {
        let Some(log) = &self.log else { return };
        let line = json!({
            "timestamp": Timestamp::now(),
            "event": "previous_token_used",
            "caller": caller,
            "credential": credential,
            "path": path,
        });
        log.write_json(&line.to_string());
    }

    pub(super) fn begin<'a>(
        &'a self,
        caller: &'a Caller,
        tool: &'a str,
        found: Option<&dyn Tool>,
        arguments: &Map<String, Value>,
    ) -> Entry<'a> {
        let tool = suggest::excerpt(&redact::text(tool)).to_owned();
        let arguments = redacted_and_shortened(arguments);
        let metric_label = found.map_or("unknown", |tool| tool.about().name);
        Entry { log: self, caller, tool, metric_label, arguments, started: Instant::now(), outcome: "cancelled" }
    }
}

/// Redaction comes first, since a secret that was cut in two would no longer be recognised.
fn redacted_and_shortened(arguments: &Map<String, Value>) -> Value {
    let clean = redact::json(&arguments.clone().into());
    if budget::json_bytes(&clean) <= MAX_ARGUMENT_BYTES {
        return clean;
    }
    let mut text = clean.to_string();
    shorten_text(&mut text, MAX_ARGUMENT_BYTES);
    text.into()
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.log.metrics.record(self.metric_label, self.outcome, self.started.elapsed());
        let Some(log) = &self.log.log else { return };
        let line = Line {
            timestamp: Timestamp::now(),
            event: "tool_call",
            caller: self.caller,
            tool: &self.tool,
            arguments: &self.arguments,
            duration_seconds: self.started.elapsed().as_micros() as f64 / 1e6,
            outcome: self.outcome,
            lines_dropped: Some(log.dropped_lines()).filter(|count| *count > 0),
        };
        if let Ok(json) = serde_json::to_string(&line) {
            log.write_json(&json);
        }
    }
}
