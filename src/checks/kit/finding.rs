//! A finding is one thing that was measured, or that could not be.

use std::fmt::Display;
use std::time::Instant;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Number, Value, json};

use crate::answer::{Call, Status};
use crate::host::rounded;
use crate::platform::source::Source;
use crate::platform::sources;
use crate::text::readable;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    /// The module.
    pub check: String,
    /// A mount point, a unit, a server, or `host`.
    pub target: String,
    /// What of the target was looked at, such as space or replication.
    pub aspect: &'static str,
    /// BAD is a measured fault. ERROR means that it could not be measured, and says nothing of the target.
    pub status: Status,
    /// 0 for OK, up to 3 for ERROR.
    pub severity: u8,
    /// For a person; its wording may change.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub value: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<&'static str>,
    /// The one that was crossed, or else the nearest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub threshold: Option<Number>,
    /// When it was first seen with this status. The fault itself may be older.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// How long ago it was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age_seconds: Option<f64>,
    /// A silence or a maintenance window covers it, so it counts in neither worst nor summary.
    #[serde(default)]
    pub silenced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silenced_by: Option<String>,
    /// The check and the target of the fault that it depends on, for which it was lowered to WARN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suppressed_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runbook: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remediation: Option<String>,
    /// The call, on the same node, that looks deeper.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Call>,
    /// The data that it rests on, whose group decides who may see it.
    #[serde(skip)]
    pub source: &'static Source,
}

/// The aspect of a finding that says why a whole module measured nothing.
pub const MODULE: &str = "module";

/// What a finding is about: a target, and an aspect of it. The runner adds the module's name.
#[derive(Clone, Copy)]
pub struct Subject<'t>(pub &'t str, pub &'static str);

/// Where a measurement turns WARN and BAD.
#[derive(Clone, Copy)]
pub struct Thresholds {
    unit: &'static str,
    warn: Option<f64>,
    crit: Option<f64>,
    is_rising: bool,
}

impl Thresholds {
    /// A value at or above a threshold crosses it.
    pub fn rising(unit: &'static str, warn: impl Into<Option<f64>>, crit: impl Into<Option<f64>>) -> Self {
        Self { unit, warn: warn.into(), crit: crit.into(), is_rising: true }
    }

    /// A value under a threshold crosses it.
    pub fn falling(unit: &'static str, warn: impl Into<Option<f64>>, crit: impl Into<Option<f64>>) -> Self {
        Self { is_rising: false, ..Self::rising(unit, warn, crit) }
    }

    /// Returns the value's status. With it comes the threshold that was crossed, or else the nearest, and the status
    /// that this threshold stands for.
    fn judge(&self, value: f64) -> (Status, Option<(Status, f64)>) {
        let steps = [(Status::Warn, self.warn), (Status::Bad, self.crit)];
        let mut steps = steps.into_iter().filter_map(|(status, threshold)| Some((status, threshold?)));
        match steps.clone().rfind(|(_, threshold)| (value >= *threshold) == self.is_rising) {
            Some(crossed) => (crossed.0, Some(crossed)),
            None => (Status::Ok, steps.next()),
        }
    }
}

/// Turns a configured zero into no threshold.
pub fn unless_zero(threshold: f64) -> Option<f64> {
    Some(threshold).filter(|threshold| *threshold > 0.0)
}

/// The share of `part` in `whole`, or `None` if `whole` is not positive.
pub fn percent(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| rounded(part * 100.0 / whole, 1))
}

/// Writes an amount with its unit, for a message.
pub fn show_amount(value: f64, unit: &str) -> String {
    match unit {
        "percent" => format!("{value}%"),
        "bytes" => readable::bytes(value),
        "seconds" => readable::duration(value),
        "milliseconds" => format!("{value} ms"),
        "celsius" => format!("{value} °C"),
        _ => format!("{value} {unit}"),
    }
}

fn number(value: f64) -> Option<Number> {
    if value.fract() == 0.0 && value.abs() < 1e18 { Some((value as i64).into()) } else { Number::from_f64(value) }
}

impl Subject<'_> {
    pub fn is(self, status: Status, message: impl Into<String>) -> Finding {
        let Self(target, aspect) = self;
        Finding {
            target: target.to_owned(),
            aspect,
            status,
            severity: status as u8,
            message: message.into(),
            check: String::new(),
            source: &sources::FINDINGS,
            value: None,
            unit: None,
            threshold: None,
            since: None,
            age_seconds: None,
            silenced: false,
            silenced_by: None,
            suppressed_by: None,
            runbook: None,
            remediation: None,
            next: None,
        }
    }

    pub fn unmeasured(self, why: impl Display) -> Finding {
        self.is(Status::Error, format!("could not be measured: {why}"))
    }

    /// `message` says what was measured; the threshold is added to it.
    pub fn measures(self, value: f64, thresholds: Thresholds, message: impl Display) -> Finding {
        let (status, step) = thresholds.judge(value);
        let side = if thresholds.is_rising { "from" } else { "under" };
        let limit = step
            .map(|(then, threshold)| format!(" ({} {side} {})", then.name(), show_amount(threshold, thresholds.unit)));
        let finding =
            self.is(status, format!("{message}{}", limit.unwrap_or_default())).with_value(value, thresholds.unit);
        Finding { threshold: step.and_then(|(_, threshold)| number(threshold)), ..finding }
    }
}

impl Finding {
    pub fn with_value(self, value: f64, unit: &'static str) -> Self {
        Self { value: number(value), unit: Some(unit), ..self }
    }

    pub fn with_next(self, tool: &'static str, arguments: Value) -> Self {
        Self { next: Some(Call::new(tool, arguments)), ..self }
    }

    /// `started_at` is the same moment as `started`. It serves as `since` until the finding is compared with the last.
    pub(in crate::checks) fn set_measured(&mut self, started: Instant, started_at: Timestamp) {
        self.age_seconds = Some(rounded(started.elapsed().as_secs_f64(), 1));
        self.since = Some(started_at);
    }

    pub(in crate::checks) fn set_status(&mut self, status: Status) {
        (self.status, self.severity) = (status, status as u8);
    }

    /// The first reason that is given stands.
    pub(in crate::checks) fn silence(&mut self, by: impl FnOnce() -> String) {
        self.silenced = true;
        self.silenced_by.get_or_insert_with(by);
    }

    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }
}

/// A table tool's arguments for the rows whose `field` is exactly this text.
pub fn rows_where(field: &str, text: &str) -> Value {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/-_.@:".contains(c));
    let condition = if is_plain { format!("{field} = {text}") } else { format!("{field} ~ ^{}$", regex::escape(text)) };
    json!({"where": [condition], "fields": ["*"]})
}

/// Each finding as `STATUS target aspect`, for the tests of a module's `judge`.
#[cfg(test)]
pub fn outline(findings: Vec<Finding>) -> Vec<String> {
    findings.iter().map(|finding| format!("{} {} {}", finding.status.name(), finding.target, finding.aspect)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_finding_names_the_threshold_that_was_crossed_or_else_the_nearest() {
        let said = |value, thresholds| {
            let finding = Subject("t", "a").measures(value, thresholds, "x");
            (finding.status, finding.message, finding.threshold.map(|threshold| threshold.to_string()))
        };
        let (full, left) = (Thresholds::rising("percent", 90.0, 95.0), Thresholds::falling("days", 30.0, 7.0));
        assert_eq!(said(89.9, full), (Status::Ok, "x (WARN from 90%)".into(), Some("90".into())));
        assert_eq!(said(90.0, full), (Status::Warn, "x (WARN from 90%)".into(), Some("90".into())));
        assert_eq!(said(95.0, full), (Status::Bad, "x (BAD from 95%)".into(), Some("95".into())));
        assert_eq!(said(7.0, left), (Status::Warn, "x (WARN under 30 days)".into(), Some("30".into())));
        assert_eq!(said(6.9, left), (Status::Bad, "x (BAD under 7 days)".into(), Some("7".into())));
        assert_eq!(said(1e9, Thresholds::rising("bytes", None, None)), (Status::Ok, "x".into(), None));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_worse_value_never_gets_a_better_status(warn in 0.0..100.0, crit in 0.0..100.0, low in 0.0..100.0, more in 0.0..50.0) {
            let (rising, falling) = (Thresholds::rising("", warn, crit), Thresholds::falling("", warn, crit));
            prop_assert!(rising.judge(low).0 <= rising.judge(low + more).0);
            prop_assert!(falling.judge(low).0 >= falling.judge(low + more).0);
        }
    }
}
