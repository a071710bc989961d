//! What stands out, and the call that follows each thing up.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::answer::{Call, Status, Suggestion};
use crate::checks::Finding;

/// The order in which to look. What names a culprit comes before what only shows a symptom, and now before the past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Fault,
    Culprit,
    Warning,
    Unmeasured,
    Symptom,
    Busy,
    Past,
    /// The whole host is busy.
    Load,
    /// Nothing is known to be wrong.
    Routine,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Sign {
    /// Such as cpu_quota, listen_queue, descriptors or no_default_route.
    pub kind: &'static str,
    /// For a person; its wording may change.
    pub message: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Saturated,
    Unusual,
}

pub struct Lead {
    pub urgency: Urgency,
    pub suggestion: Suggestion,
    pub sign: Option<(List, Sign)>,
}

#[derive(Default)]
pub struct Leads(Vec<Lead>);

impl Leads {
    pub fn suggest(&mut self, urgency: Urgency, why: impl Into<String>, tool: &'static str, arguments: Value) {
        self.0.push(Lead { urgency, suggestion: Suggestion::new(tool, arguments, why), sign: None });
    }

    pub fn saturated(&mut self, urgency: Urgency, kind: &'static str, message: String, call: (&'static str, Value)) {
        self.sign(List::Saturated, urgency, Sign { kind, message }, call);
    }

    pub fn unusual(&mut self, urgency: Urgency, kind: &'static str, message: String, call: (&'static str, Value)) {
        self.sign(List::Unusual, urgency, Sign { kind, message }, call);
    }

    fn sign(&mut self, list: List, urgency: Urgency, sign: Sign, (tool, arguments): (&'static str, Value)) {
        self.0.push(Lead {
            urgency,
            suggestion: Suggestion::new(tool, arguments, &sign.message),
            sign: Some((list, sign)),
        });
    }

    pub fn of_findings(&mut self, findings: &[Finding]) {
        for Finding { check, target, status, message, next, .. } in findings.iter().filter(|finding| !finding.is_ok()) {
            let urgency = match status {
                Status::Bad => Urgency::Fault,
                Status::Warn => Urgency::Warning,
                _ => Urgency::Unmeasured,
            };
            let next = next.clone().unwrap_or_else(|| Call::new("check_run", json!({"module": check})));
            let suggestion = Suggestion { call: next, why: format!("{check} {target}: {message}") };
            self.0.push(Lead { urgency, suggestion, sign: None });
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Most urgent first. Within that the tools take turns, so that ten failed units leave room for a full disk.
    pub fn in_order(self) -> Vec<Lead> {
        let mut turns = std::collections::HashMap::new();
        let mut leads = self.0;
        leads.sort_by_cached_key(|lead| {
            (
                lead.urgency,
                *turns
                    .entry((lead.urgency as u8, lead.suggestion.call.tool))
                    .and_modify(|turn| *turn += 1)
                    .or_insert(0),
            )
        });
        leads
    }
}
