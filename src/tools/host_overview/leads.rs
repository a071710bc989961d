//! Leads: things that stand out on a host, each with the call that looks into it.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::answer::{Call, Status, Suggestion};
use crate::checks::Finding;

/// How urgent a lead is, most urgent first. What names a culprit comes before a mere symptom, and the present comes
/// before the past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A check is BAD.
    Fault,
    /// A particular process, group or link is in trouble.
    Culprit,
    /// A check is WARN.
    Warning,
    /// A check is ERROR, or a part of the overview was late.
    Unmeasured,
    /// Something looks wrong, and the cause is not known.
    Symptom,
    /// One process uses a lot of CPU or I/O.
    Busy,
    /// A metric rose in the last hour.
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

/// The field of the overview that a sign is listed in.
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

    pub fn add_findings(&mut self, findings: &[Finding]) {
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

    /// Returns the most urgent first. Within one urgency the tools take turns, so that ten failed units leave room for
    /// a full disk.
    pub fn in_order(self) -> Vec<Lead> {
        let mut turns = std::collections::HashMap::new();
        let mut leads = self.0;
        leads.sort_by_cached_key(|lead| {
            let turn = turns.entry((lead.urgency as u8, lead.suggestion.call.tool)).or_insert(0);
            *turn += 1;
            (lead.urgency, *turn)
        });
        leads
    }
}
