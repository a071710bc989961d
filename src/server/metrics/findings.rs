//! A node's stored findings, cut down to what a scrape shows. This is also a node's reply to a scrape of the fleet.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::answer::Status;
use crate::checks::Report;
use crate::text::{printable, shorten_text};

const MAX_CHECKS: usize = 64;
const MAX_NAME_BYTES: usize = 64;
const MAX_TARGET_BYTES: usize = 600;
/// What a line of a scrape takes beside the values of its labels.
const LINE_BYTES: usize = 72;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeFindings {
    pub checks: Vec<ScheduledCheck>,
    pub findings: Vec<FindingSample>,
    /// How many findings were left out for want of room.
    pub omitted: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledCheck {
    pub check: String,
    pub interval_seconds: f64,
    /// This is absent until the check's first run has ended.
    pub age_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingSample {
    pub check: String,
    pub target: String,
    pub aspect: String,
    pub status: Status,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub silenced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub unit: String,
}

impl FindingSample {
    /// Those that would page rank highest, so that they are the last to be left out.
    fn urgency(&self) -> (bool, bool, Status) {
        (self.status != Status::Ok && !self.silenced, self.status == Status::Bad, self.status)
    }

    /// A finding has up to three lines.
    fn bytes_in_a_scrape(&self, node: &str) -> usize {
        3 * (LINE_BYTES + node.len() + self.check.len() + self.target.len() + self.aspect.len()) + self.unit.len()
    }
}

impl NodeFindings {
    /// The findings of a module that has no schedule are left out, since an alert on one would never resolve.
    pub fn of(report: Report) -> Self {
        let is_unscheduled =
            |check: &str| report.modules.iter().any(|module| module.check == check && module.interval.is_none());
        let findings = report.findings.into_iter().filter(|finding| !is_unscheduled(&finding.check));
        let findings = findings.map(|finding| FindingSample {
            check: finding.check,
            target: finding.target,
            aspect: finding.aspect.to_owned(),
            status: finding.status,
            silenced: finding.silenced,
            value: finding.value.and_then(|value| value.as_f64()),
            unit: finding.unit.unwrap_or_default().to_owned(),
        });
        let checks = report.modules.iter().filter_map(|module| {
            Some(ScheduledCheck {
                check: module.check.to_owned(),
                interval_seconds: module.interval?.as_secs_f64(),
                age_seconds: module.has_run.then(|| module.age.as_millis() as f64 / 1000.0),
            })
        });
        Self { checks: checks.collect(), findings: findings.collect(), omitted: 0 }
    }

    /// Keeps the most urgent findings that fit in about `max_bytes` of a scrape. No two of them have the same labels,
    /// which Prometheus would refuse. The asking node applies this again, since it does not trust a peer's reply.
    pub fn bounded(mut self, node: &str, max_bytes: usize) -> Self {
        self.checks.truncate(MAX_CHECKS);
        let mut names = HashSet::new();
        self.checks.retain_mut(|check| {
            make_label(&mut check.check, MAX_NAME_BYTES);
            names.insert(check.check.clone())
        });
        let of_checks: usize = self.checks.iter().map(|check| 2 * (LINE_BYTES + node.len() + check.check.len())).sum();

        self.findings.sort_by_key(|finding| Reverse(finding.urgency()));
        let (mut bytes, mut subjects) = (of_checks, HashSet::new());
        self.findings.retain_mut(|finding| {
            make_label(&mut finding.target, MAX_TARGET_BYTES);
            for name in [&mut finding.check, &mut finding.aspect, &mut finding.unit] {
                make_label(name, MAX_NAME_BYTES);
            }
            if !subjects.insert((finding.check.clone(), finding.target.clone(), finding.aspect.clone())) {
                return false;
            }
            bytes += finding.bytes_in_a_scrape(node);
            self.omitted = self.omitted.saturating_add(u32::from(bytes > max_bytes));
            bytes <= max_bytes
        });
        self.checks.shrink_to_fit();
        self.findings.shrink_to_fit();
        self
    }
}

/// The encoder escapes what would break the format. This also escapes what would act on a terminal or a pager.
fn make_label(text: &mut String, max_bytes: usize) {
    *text = printable::text(text).into_owned();
    if shorten_text(text, max_bytes) {
        text.shrink_to_fit();
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    pub fn sample(target: &str, status: Status, silenced: bool) -> FindingSample {
        let (check, target, aspect, unit) = ("disk".into(), target.into(), "space".into(), "percent".into());
        FindingSample { check, target, aspect, status, silenced, value: Some(97.0), unit }
    }

    pub fn any_findings() -> impl Strategy<Value = NodeFindings> {
        let status = prop::sample::select(vec![Status::Ok, Status::Warn, Status::Bad, Status::Error]);
        let finding = ("[a\n\r\0\\\\n\"{},é]{0,3}|x{590,700}", status, any::<bool>())
            .prop_map(|(target, status, silenced)| sample(&target, status, silenced));
        let check =
            "[ab\n\"]{0,2}".prop_map(|check| ScheduledCheck { check, interval_seconds: 60.0, age_seconds: None });
        (prop::collection::vec(check, 0..4), prop::collection::vec(finding, 0..40))
            .prop_map(|(checks, findings)| NodeFindings { checks, findings, omitted: 0 })
    }

    #[test]
    fn what_would_page_is_left_out_last() {
        let findings = vec![
            sample("/0", Status::Ok, false),
            sample("/1", Status::Bad, true),
            sample("/2", Status::Warn, false),
            sample("/3", Status::Error, false),
            sample("/4", Status::Ok, false),
            sample("/4", Status::Bad, false),
        ];
        let room = 4 * findings[0].bytes_in_a_scrape("web-1");
        let kept = NodeFindings { findings, ..NodeFindings::default() }.bounded("web-1", room);
        let targets: Vec<&str> = kept.findings.iter().map(|finding| finding.target.as_str()).collect();
        assert_eq!((targets, kept.findings[0].status, kept.omitted), (vec!["/4", "/3", "/2", "/1"], Status::Bad, 1));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_asking_node_changes_nothing_in_a_bounded_reply(findings in any_findings(), max_bytes in 0..20_000_usize) {
            let sent = findings.bounded("web-1", max_bytes);
            let received: NodeFindings = serde_json::from_slice(&serde_json::to_vec(&sent).unwrap()).unwrap();
            prop_assert_eq!(received.bounded("web-1", max_bytes), sent);
        }
    }
}
