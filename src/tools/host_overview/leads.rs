//! Leads: things that stand out on a host, each with the call that looks into it.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::answer::{Call, Status, Suggestion};
use crate::checks::{Finding, signs};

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
    /// A check is ERROR.
    Unmeasured,
    /// A part of the overview was late. That is about the call, and so is never the headline.
    Late,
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
    pub is_finding: bool,
}

#[derive(Default)]
pub struct Leads(Vec<Lead>);

impl Leads {
    pub fn suggest(&mut self, urgency: Urgency, why: impl Into<String>, tool: &'static str, arguments: Value) {
        self.0.push(Lead { urgency, suggestion: Suggestion::new(tool, arguments, why), sign: None, is_finding: false });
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
            is_finding: false,
        });
    }

    pub fn add_signs(&mut self, list: List, signs: impl IntoIterator<Item = signs::Sign>) {
        for signs::Sign { kind, message, names_culprit, next, .. } in signs {
            let urgency = if names_culprit { Urgency::Culprit } else { Urgency::Symptom };
            self.sign(list, urgency, Sign { kind, message }, (next.tool, next.arguments.into()));
        }
    }

    /// `faults` must be in the order of [`faults_by_urgency`].
    pub fn add_faults(&mut self, faults: &[&Finding]) {
        for Finding { check, target, aspect, status, message, next, silenced, .. } in faults {
            // A limit that a check finds reached is listed as saturated too, by that check's rule and no other.
            let kind = match (check.as_str(), *aspect) {
                _ if *status == Status::Error => None,
                ("saturation", kind) => Some(kind),
                ("memory", "available") => Some("memory"),
                _ => None,
            };
            let urgency = match status {
                _ if *silenced => Urgency::Routine,
                Status::Bad => Urgency::Fault,
                Status::Warn if check == "saturation" => Urgency::Culprit,
                Status::Warn => Urgency::Warning,
                _ => Urgency::Unmeasured,
            };
            let next = next.clone().unwrap_or_else(|| Call::new("check_run", json!({"module": check})));
            let suggestion = Suggestion { call: next, why: format!("{check} {target}: {message}") };
            let sign = kind.map(|kind| (List::Saturated, Sign { kind, message: message.clone() }));
            self.0.push(Lead { urgency, suggestion, sign, is_finding: !silenced });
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

/// The findings that are not OK: BAD, then ERROR, then WARN, and the silenced ones last. Within a status, what will soon
/// get worse comes first, then what began last, and then what is chronic by nature or follows from another fault.
pub fn faults_by_urgency(findings: &[Finding]) -> Vec<&Finding> {
    let mut faults: Vec<&Finding> = findings.iter().filter(|finding| !finding.is_ok()).collect();
    faults.sort_by_key(|finding| {
        let seconds_left =
            finding.value.as_ref().and_then(|value| value.as_u64()).filter(|_| finding.aspect == "forecast");
        let is_slow = matches!(finding.check.as_str(), "clock" | "ntp") || finding.unit == Some("days");
        let status = (finding.silenced, finding.status != Status::Bad, Reverse(finding.status));
        (status, finding.suppressed_by.is_some(), seconds_left.unwrap_or(u64::MAX), is_slow, Reverse(finding.since))
    });
    faults
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::checks::Subject;

    #[test]
    fn within_a_status_a_filling_disk_comes_first_and_a_chronic_clock_last() {
        let finding = |check: &str, aspect, status, since| Finding {
            check: check.to_owned(),
            since: Timestamp::from_second(since).ok(),
            ..Subject("host", aspect).is(status, "").with_value(1140.0, "seconds")
        };
        let findings = [
            Finding { silenced: true, ..finding("units", "failed", Status::Bad, 9) },
            finding("clock", "synchronised", Status::Warn, 9),
            finding("cpu", "pressure", Status::Warn, 2),
            finding("disk", "forecast", Status::Warn, 1),
            finding("memory", "available", Status::Warn, 3),
            finding("raid", "degraded", Status::Bad, 1),
            finding("tcp", "reachability", Status::Error, 9),
        ];
        let checks: Vec<&str> = faults_by_urgency(&findings).iter().map(|finding| finding.check.as_str()).collect();
        assert_eq!(checks, ["raid", "tcp", "disk", "memory", "cpu", "clock", "units"]);
    }
}
