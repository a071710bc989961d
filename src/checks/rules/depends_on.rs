//! `depends_on`: a fault that follows from another is lowered to WARN, so that only its cause pages.

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::Deserialize;

use super::path_glob::PathGlob;
use crate::answer::Status;
use crate::checks::Finding;
use crate::config::conform::Review;
use crate::config::{Place, canonical};

#[derive(Deserialize, JsonSchema)]
pub struct Dependency {
    /// The module of the cause.
    on_check: String,
    /// A glob for the targets of the cause; without it, any.
    #[serde(default)]
    on_target: PathGlob,
    /// The cause is the finding whose target has the same host. It wins over on_target.
    #[serde(default)]
    same_host: bool,
    /// A glob for the modules that depend on it, in which `*` does not cross a `/`; without it, any.
    #[serde(default)]
    check: PathGlob,
    /// A glob for their targets; without it, any.
    #[serde(default)]
    target: PathGlob,
}

impl Dependency {
    pub(super) fn links(&self, module: &str, on: &str) -> bool {
        self.on_check == on && self.check.fits(module)
    }
}

/// Leaves out each rule that would close a cycle between named checks, since all its faults would then be lowered.
pub(super) fn without_cycles(rules: Vec<(Dependency, Place)>, review: &mut Review) -> Vec<Dependency> {
    let mut kept: Vec<Dependency> = Vec::new();
    for (mut rule, place) in rules {
        rule.on_check = canonical(&rule.on_check);
        let child = canonical(&rule.check.text);
        if rule.on_check.is_empty() {
            review.problems.push(place.problem("`on_check` is missing"));
        } else if child != rule.on_check && causes_of(&rule.on_check, &kept).contains(child.as_str()) {
            review.problems.push(place.problem("this rule closes a cycle, in which each check depends on the next"));
        } else {
            if crate::checks::find(&rule.on_check).is_err() {
                review.notes.push(place.unknown("module", &rule.on_check, crate::checks::names()));
            }
            kept.push(rule);
        }
    }
    kept
}

/// Every check that this one depends on, directly or not.
fn causes_of<'a>(check: &'a str, rules: &'a [Dependency]) -> BTreeSet<&'a str> {
    let (mut causes, mut unvisited) = (BTreeSet::new(), vec![check]);
    while let Some(child) = unvisited.pop() {
        let parents = rules.iter().filter(|rule| rule.check.text.eq_ignore_ascii_case(child));
        unvisited.extend(parents.map(|rule| rule.on_check.as_str()).filter(|parent| causes.insert(*parent)));
    }
    causes
}

/// The host in a target such as `https://db:8443/x`, `db:5432` or `[::1]:80`.
fn host_of(target: &str) -> String {
    let authority = target.split_once("://").map_or(target, |(_, rest)| rest);
    let authority = authority.split(['/', '?', ' ']).next().filter(|text| !text.is_empty()).unwrap_or(target);
    let authority = authority.rsplit('@').next().unwrap_or(authority);
    let host = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next().unwrap_or(bracketed),
        None => authority.split_once(':').filter(|(_, port)| !port.contains(':')).map_or(authority, |(host, _)| host),
    };
    host.to_lowercase()
}

pub(super) fn apply(rules: &[Dependency], findings: &mut [Finding]) {
    // A cause is judged by its status before any is lowered.
    let faults: Vec<usize> =
        (0..findings.len()).filter(|at| findings[*at].status >= Status::Bad && !findings[*at].silenced).collect();
    let mut cause_of: HashMap<usize, usize> = HashMap::new();
    for rule in rules {
        let place = |at: usize| if rule.same_host { host_of(&findings[at].target) } else { String::new() };
        let is_cause = |at: &usize| {
            findings[*at].check == rule.on_check && (rule.same_host || rule.on_target.fits(&findings[*at].target))
        };
        let causes: HashMap<String, usize> =
            faults.iter().rev().copied().filter(is_cause).map(|at| (place(at), at)).collect();
        let depends = |at: &usize| rule.check.fits(&findings[*at].check) && rule.target.fits(&findings[*at].target);
        for child in faults.iter().copied().filter(|at| !causes.is_empty() && depends(at)) {
            // Rules with globs can form a cycle that `validate` cannot see. One fault of it must stay as it is.
            let leads_back = |cause: &&usize| {
                std::iter::successors(Some(**cause), |at| cause_of.get(at).copied()).any(|at| at == child)
            };
            if let Some(cause) = causes.get(&place(child)).filter(|cause| !leads_back(cause)) {
                cause_of.entry(child).or_insert(*cause);
            }
        }
    }
    for (child, cause) in cause_of {
        let cause = format!("{} {}", findings[cause].check, findings[cause].target);
        let finding = &mut findings[child];
        finding.message = format!("{} [{} because of {cause}]", finding.message, finding.status.name());
        finding.set_status(Status::Warn);
        finding.suppressed_by = Some(cause);
    }
}
