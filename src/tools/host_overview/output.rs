//! The overview as it is returned, and how it is made to fit.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::errors::ErrorPattern;
use super::leads::{Lead, Leads, List, Sign, Urgency};
use super::past::RecentChange;
use super::processes::Consumer;
use super::resources::Saturation;
use crate::answer::budget::json_bytes;
use crate::answer::{Fix, Gap, Status, Suggestion, Summary, to_record};
use crate::checks::{Finding, NotCovered, Report};
use crate::host::system::System;
use crate::text::shorten_text;

const MAX_BYTES: usize = 4000;
const MESSAGE_BYTES: usize = 200;
const WHY_BYTES: usize = 70;
const NAME_BYTES: usize = 80;
/// A call cannot be shortened, so one that is longer than this is not suggested.
const CALL_BYTES: usize = 600;
const MAX_CALLS: usize = 6;
/// No list that is longer than this could fit.
const LONGEST_LIST: usize = 40;

/// The fields that a merge leaves out by default, so that each node takes one line.
pub const BULKY: &[&str] = &[
    "summary",
    "findings",
    "not_covered",
    "identity",
    "reboot_required",
    "saturation",
    "saturated",
    "unusual",
    "top_cpu",
    "top_memory",
    "top_io",
    "recent_errors",
    "recent_changes",
    "next",
];

#[derive(Default, Serialize, JsonSchema)]
pub struct Overview {
    /// The most urgent thing that was found.
    pub headline: String,
    /// How many findings that count are not OK, beside one that is the headline.
    pub other_findings: Option<usize>,
    /// The worst status of the health checks.
    pub worst: Status,
    /// worst as a number, from 0 for OK to 3 for ERROR.
    pub severity: u8,
    pub summary: Summary,
    /// The findings that are not OK: BAD, then ERROR, then WARN, each most urgent first. The silenced ones are last.
    pub findings: Vec<ShortFinding>,
    /// What no check looks at, so that worst says nothing of it.
    pub not_covered: Option<Vec<NotCovered>>,
    pub identity: Option<Identity>,
    /// An installed update waits for a reboot.
    pub reboot_required: Option<bool>,
    pub saturation: Option<Saturation>,
    /// What is at a limit now: the CPU, a disk, a group's quota, a listen queue, a process's descriptors, ports.
    pub saturated: Vec<Sign>,
    /// What no check calls a fault, but often explains one.
    pub unusual: Vec<Sign>,
    pub top_cpu: Option<Vec<Consumer>>,
    pub top_memory: Option<Vec<Consumer>>,
    pub top_io: Option<Vec<Consumer>>,
    /// The last hour's entries of priority err or worse, from the journal or else the kernel log.
    pub recent_errors: Option<Vec<ErrorPattern>>,
    /// The last day's newest change of each kind, for up to four kinds.
    pub recent_changes: Option<Vec<RecentChange>>,
    /// The calls worth making next on this node, best first.
    pub next: Vec<Suggestion>,
    /// The gaps are kept here so that they count towards the size. They are then moved to the context.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub unavailable: Vec<Gap>,
    #[serde(skip)]
    pub unlisted_findings: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct ShortFinding {
    check: String,
    target: String,
    aspect: Option<&'static str>,
    status: Status,
    message: String,
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
    age_seconds: Option<f64>,
    /// It counts in neither worst nor summary.
    silenced: Option<bool>,
    runbook: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Identity {
    hostname: Option<String>,
    os_name: Option<String>,
    kernel_release: Option<String>,
    virtualization: Option<String>,
    uptime_seconds: Option<u64>,
}

/// Puts text on one line, and shortens it to about `bytes` of JSON.
pub fn clipped(text: impl Into<String>, bytes: usize) -> String {
    // Escapes make a control character six bytes long.
    let mut text = text.into().replace(char::is_control, " ");
    shorten_text(&mut text, bytes);
    if json_bytes(&text) > bytes + 8 {
        shorten_text(&mut text, bytes / 2);
    }
    text
}

pub fn name(text: impl Into<String>) -> String {
    clipped(text, NAME_BYTES)
}

impl From<System> for Identity {
    fn from(system: System) -> Self {
        Self {
            hostname: system.hostname.map(name),
            os_name: system.os.and_then(|os| os.pretty_name.or(os.id)).map(name),
            kernel_release: system.kernel_release.map(name),
            virtualization: system.virtualization.map(name),
            uptime_seconds: system.uptime_seconds.map(|seconds| seconds as u64),
        }
    }
}

/// What has been left out to make room.
#[derive(Default)]
struct Omitted {
    findings: usize,
    signs: usize,
    not_covered: usize,
    gaps: Vec<Gap>,
}

impl Overview {
    pub fn of(report: &Report, faults: &[&Finding]) -> Self {
        let shorten = |finding: &&Finding| ShortFinding {
            check: name(&finding.check),
            target: name(&finding.target),
            aspect: Some(finding.aspect),
            since: finding.since,
            age_seconds: finding.age_seconds,
            silenced: finding.silenced.then_some(true),
            status: finding.status,
            message: clipped(&finding.message, MESSAGE_BYTES),
            runbook: finding.runbook.clone().filter(|link| json_bytes(link) <= MESSAGE_BYTES),
        };
        Self {
            worst: report.worst,
            severity: report.worst as u8,
            summary: report.summary,
            findings: faults.iter().take(LONGEST_LIST).map(shorten).collect(),
            unlisted_findings: faults.len().saturating_sub(LONGEST_LIST),
            not_covered: report.not_covered.clone(),
            ..Self::default()
        }
    }

    pub fn finish(mut self, leads: Leads, gaps: Vec<Gap>) -> Self {
        let leads = leads.in_order();
        let first = leads.iter().find(|lead| !matches!(lead.urgency, Urgency::Late | Urgency::Routine));
        let faults = self.summary.warn + self.summary.bad + self.summary.error;
        self.other_findings = Some(faults - usize::from(first.is_some_and(|lead| lead.is_finding)));
        let has_read_all = gaps.iter().all(|gap| gap.is_absence() || gap.is_for_size);
        let calm = if has_read_all { "nothing stands out" } else { "nothing stands out in what could be read" };
        self.headline = first.map_or(calm.to_owned(), |lead| clipped(&lead.suggestion.why, MESSAGE_BYTES));
        for Lead { suggestion, sign, .. } in leads {
            if let Some((list, sign)) = sign {
                let list = if list == List::Saturated { &mut self.saturated } else { &mut self.unusual };
                list.push(Sign { message: clipped(sign.message, MESSAGE_BYTES), ..sign });
            }
            let is_new = self.next.iter().all(|other| other.call != suggestion.call);
            if is_new && self.next.len() < MAX_CALLS && json_bytes(&suggestion.call) <= CALL_BYTES {
                self.next.push(Suggestion { why: clipped(suggestion.why, WHY_BYTES), ..suggestion });
            }
        }
        for gap in gaps {
            let fix = if let Fix::Step(step) = gap.fix { clipped(step, MESSAGE_BYTES).into() } else { gap.fix };
            let gap = Gap { what: clipped(gap.what, MESSAGE_BYTES), why: clipped(gap.why, MESSAGE_BYTES), fix, ..gap };
            if !self.unavailable.contains(&gap) {
                self.unavailable.push(gap);
            }
        }
        self.fit();
        self
    }

    /// Shortens all lists step by step, the less important ones faster, until the overview fits.
    fn fit(&mut self) {
        let mut omitted = Omitted { findings: self.unlisted_findings, ..Omitted::default() };
        for length in (0..=LONGEST_LIST).rev() {
            let cut = |list: &mut Vec<Sign>| list.drain(length.min(list.len())..).count();
            omitted.signs += cut(&mut self.saturated) + cut(&mut self.unusual);
            omitted.findings += self.findings.drain(length.min(self.findings.len())..).count();
            if let Some(not_covered) = &mut self.not_covered {
                omitted.not_covered += not_covered.drain((length / 2).min(not_covered.len())..).count();
            }
            let gaps = self.unavailable.drain((length / 2).min(self.unavailable.len())..);
            omitted.gaps.splice(0..0, gaps);
            self.next.truncate(length.max(1));
            let tops = [&mut self.top_cpu, &mut self.top_memory, &mut self.top_io];
            let half = length.div_ceil(2).max(1);
            for top in tops.into_iter().flatten() {
                top.truncate(half);
                if length < LONGEST_LIST {
                    top.iter_mut().for_each(Consumer::shorten);
                }
            }
            if let Some(errors) = &mut self.recent_errors {
                errors.truncate(half);
            }
            if let Some(changes) = &mut self.recent_changes {
                changes.truncate(half);
            }

            let kept = self.unavailable.len();
            self.unavailable.extend(omitted.gaps());
            if length == 0 || to_record(&*self).is_ok_and(|record| json_bytes(&record) <= MAX_BYTES) {
                return;
            }
            self.unavailable.truncate(kept);
        }
    }
}

impl Omitted {
    fn gaps(&self) -> impl Iterator<Item = Gap> {
        let lists = (self.findings + self.signs > 0).then(|| {
            let counts = [(self.findings, "findings"), (self.signs, "of saturated and unusual")];
            let told =
                counts.iter().filter(|(count, _)| *count > 0).map(|(count, list)| format!("{count} more {list}"));
            let what = Vec::from_iter(told).join(", and ");
            Gap::for_size(what, "call check_run, and the calls in next").in_general("more findings and signs")
        });
        // The combined gap takes the worst kind among them. Calling it `absent` would wrongly say that nothing is
        // hidden.
        let telling = self.gaps.iter().max_by_key(|gap| (gap.is_failure(), !gap.is_absence()));
        let gaps = telling.map(|telling| {
            let names: Vec<&str> = self.gaps.iter().map(|gap| gap.what.as_str()).collect();
            let what = clipped(format!("{} more sources: {}", names.len(), names.join("; ")), MESSAGE_BYTES);
            Gap::new(telling.kind, what, "they could not be read", "the tool for each says why")
                .in_general("more sources")
        });
        let not_covered = (self.not_covered > 0).then(|| {
            Gap::for_size(format!("{} more of not_covered", self.not_covered), "call check_run")
                .in_general("more of not_covered")
        });
        lists.into_iter().chain(not_covered).chain(gaps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answer::GapKind;

    #[test]
    fn gaps_that_are_left_out_count_as_the_worst_of_them() {
        let kind_of = |kinds: &[GapKind]| {
            let gaps = kinds.iter().map(|kind| Gap::new(*kind, "what", "why", "fix")).collect();
            Omitted { gaps, ..Omitted::default() }.gaps().next().unwrap().kind
        };
        assert_eq!(kind_of(&[GapKind::Absent, GapKind::Absent]), GapKind::Absent);
        assert_eq!(kind_of(&[GapKind::Truncated, GapKind::Absent]), GapKind::Truncated);
        assert_eq!(kind_of(&[GapKind::Denied, GapKind::Truncated, GapKind::Absent]), GapKind::Denied);
    }
}
