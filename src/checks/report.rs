//! The findings that a caller gets, worst first.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::config::Config;
use super::coverage::NotCovered;
use super::engine::{Gathered, ModuleRuns};
use super::kit::Measurement;
use super::{Checks, Finding, Silence};
use crate::answer::{Gap, Status, Summary};
use crate::history::to_the_second;

const SCHEMA: u32 = 1;

#[derive(Serialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    /// Of all the findings that are not silenced, also those that are not on this page.
    pub worst: Status,
    /// The same as worst.
    pub status: Status,
    pub count: usize,
    pub summary: Summary,
    /// How many findings are silenced, and so left out of summary.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub silenced_count: usize,
    /// Worst first, then by check and target. The silenced faults follow the others.
    pub findings: Vec<Finding>,
    /// What no check looks at, so that OK says nothing of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_covered: Option<Vec<NotCovered>>,
    /// When the oldest measurement began.
    #[schemars(with = "String")]
    pub started: Timestamp,
    /// How long the call waited.
    pub duration_ns: u64,
    /// From the config.
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub unavailable: Vec<Gap>,
    #[serde(skip)]
    pub modules: Vec<ModuleAge>,
    /// The modules that a caller who could not wait did not get in full.
    #[serde(skip)]
    pub late: Vec<String>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// How old a module's findings are.
#[derive(Clone)]
pub struct ModuleAge {
    pub check: &'static str,
    /// The age of its oldest measurement. Until it has one, this is how long it has been on.
    pub age: Duration,
    /// False until a run with its present settings has ended. Some of its findings may be lacking until then.
    pub has_run: bool,
    /// This is `None` if the module runs only when someone asks.
    pub interval: Option<Duration>,
}

impl ModuleAge {
    pub(super) fn of(checks: &Checks, runs: &ModuleRuns, oldest: Option<&Measurement>) -> Self {
        // A module may have no target to measure, and its findings are then as old as its last run.
        let started = oldest.map(|oldest| oldest.started).or(runs.last_whole_start()).unwrap_or(runs.created);
        Self {
            check: runs.module.about.name,
            age: started.elapsed(),
            has_run: runs.last_whole_start().is_some(),
            interval: checks.interval_of(runs),
        }
    }
}

/// A report that is being put together.
pub(super) struct Draft {
    pub asked: Instant,
    pub findings: Vec<Finding>,
    /// The findings of the modules that were not asked for. One of them may be the cause of one that was.
    pub other_findings: Vec<Finding>,
    pub not_covered: Vec<NotCovered>,
    /// True once what the checks do not cover has been looked for.
    pub has_coverage: bool,
    pub late: Vec<String>,
    started: Timestamp,
    gaps: Vec<Gap>,
    modules: Vec<ModuleAge>,
}

impl Draft {
    pub fn new() -> Self {
        let (findings, other_findings, not_covered, has_coverage, late, gaps, modules) = Default::default();
        let (asked, started) = (Instant::now(), Timestamp::now());
        Self { asked, started, findings, other_findings, not_covered, has_coverage, late, gaps, modules }
    }

    pub fn add_module(&mut self, age: ModuleAge, gathered: Gathered) {
        self.started = gathered.oldest.map_or(self.started, |oldest| oldest.started_at.min(self.started));
        self.modules.push(age);
        self.findings.extend(gathered.findings);
        self.add_gaps(gathered.gaps);
    }

    pub fn add_gaps(&mut self, gaps: impl IntoIterator<Item = Gap>) {
        for gap in gaps {
            if !self.gaps.contains(&gap) {
                self.gaps.push(gap);
            }
        }
    }

    pub fn finish(self, config: Option<&Config>, silences: &[Silence]) -> Report {
        let Self { asked, mut findings, other_findings, not_covered, has_coverage, late, started, gaps, modules } =
            self;
        let own_count = findings.len();
        findings.extend(other_findings);
        for silence in silences {
            silence.apply(&mut findings);
        }
        if let Some(config) = config {
            config.rules.apply(&mut findings, Timestamp::now());
        }
        findings.truncate(own_count);
        for finding in &mut findings {
            finding.since = finding.since.map(|since| to_the_second(since.as_millisecond()));
        }
        let summary = summarise(&findings);
        // The silenced faults come after those that count, and before what is OK.
        let rank = |finding: &Finding| (!finding.is_ok(), !finding.silenced, finding.status);
        findings
            .sort_by(|a, b| (rank(b), &a.check, &a.target, a.aspect).cmp(&(rank(a), &b.check, &b.target, b.aspect)));
        Report {
            schema: SCHEMA,
            worst: summary.worst(),
            status: summary.worst(),
            count: findings.len(),
            summary,
            silenced_count: findings.iter().filter(|finding| finding.silenced).count(),
            findings,
            not_covered: (has_coverage || !not_covered.is_empty()).then_some(not_covered),
            started: Timestamp::from_millisecond(started.as_millisecond()).unwrap_or(started),
            duration_ns: asked.elapsed().as_nanos().try_into().unwrap_or(u64::MAX),
            labels: config.map(|config| config.general.labels.clone()).unwrap_or_default(),
            unavailable: gaps,
            modules,
            late,
        }
    }
}

fn summarise(findings: &[Finding]) -> Summary {
    let mut summary = Summary::default();
    for finding in findings.iter().filter(|finding| !finding.silenced) {
        summary.add(finding.status, 1);
    }
    summary
}
