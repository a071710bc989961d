//! The findings of one run, worst first.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::Finding;
use super::config::Runbook;
use crate::answer::{Gap, Status, Summary};
use crate::text::{redact, shorten_text};

const SCHEMA: u32 = 1;
const MAX_TEXT_BYTES: usize = 600;

#[derive(Serialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    /// Of all the findings, also those that are not on this page.
    pub worst: Status,
    /// The same as worst.
    pub status: Status,
    pub count: usize,
    pub summary: Summary,
    /// Worst first, then by check and target.
    pub findings: Vec<Finding>,
    #[schemars(with = "String")]
    pub started: Timestamp,
    pub duration_ns: u64,
    /// From the config.
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub unavailable: Vec<Gap>,
}

impl Report {
    pub(super) fn new(mut findings: Vec<Finding>, runbooks: &[Runbook], started: Timestamp, took: Duration) -> Self {
        let mut summary = Summary::default();
        for finding in &mut findings {
            for text in [&mut finding.target, &mut finding.message] {
                *text = redact::text(text).into_owned();
                shorten_text(text, MAX_TEXT_BYTES);
            }
            summary.add(finding.status, 1);
            if !finding.is_ok() {
                add_advice(finding, runbooks);
            }
        }
        findings
            .sort_by(|a, b| (b.status, &a.check, &a.target, a.aspect).cmp(&(a.status, &b.check, &b.target, b.aspect)));
        Self {
            schema: SCHEMA,
            worst: summary.worst(),
            status: summary.worst(),
            count: findings.len(),
            summary,
            findings,
            started: Timestamp::from_millisecond(started.as_millisecond()).unwrap_or(started),
            duration_ns: took.as_nanos().try_into().unwrap_or(u64::MAX),
            labels: BTreeMap::new(),
            unavailable: Vec::new(),
        }
    }
}

/// Adds the runbook and the remediation. Each comes from the first rule that fits the finding and has that field.
fn add_advice(finding: &mut Finding, runbooks: &[Runbook]) {
    let fitting: Vec<&Runbook> = runbooks.iter().filter(|rule| rule.fits(&finding.check, &finding.target)).collect();
    let first = |field: fn(&Runbook) -> &Option<String>| {
        fitting.iter().filter_map(|rule| field(rule).clone()).find(|text| !text.is_empty())
    };
    finding.runbook = first(|rule| &rule.runbook);
    finding.remediation = first(|rule| &rule.remediation).or(finding.remediation.take());
}
