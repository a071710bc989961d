//! `runbooks`: the operator's own advice for a finding.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::Finding;
use crate::text::glob::Glob;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Runbook {
    /// A glob; without it, any module.
    check: Option<Glob>,
    /// A glob; without it, any target.
    target: Option<Glob>,
    /// A URL.
    runbook: Option<String>,
    /// What to do, in a sentence.
    remediation: Option<String>,
}

impl Runbook {
    fn fits(&self, finding: &Finding) -> bool {
        let fits = |glob: &Option<Glob>, text| glob.as_ref().is_none_or(|glob| glob.is_empty() || glob.fits(text));
        fits(&self.check, &finding.check) && fits(&self.target, &finding.target)
    }
}

/// Adds the runbook and the remediation. Each comes from the first rule that fits the finding and has that field.
pub(super) fn apply(runbooks: &[Runbook], findings: &mut [Finding]) {
    for finding in findings.iter_mut().filter(|finding| !finding.is_ok()) {
        let fitting: Vec<&Runbook> = runbooks.iter().filter(|rule| rule.fits(finding)).collect();
        let first = |field: fn(&Runbook) -> &Option<String>| {
            fitting.iter().filter_map(|rule| field(rule).clone()).find(|text| !text.is_empty())
        };
        finding.runbook = first(|rule| &rule.runbook);
        finding.remediation = first(|rule| &rule.remediation).or(finding.remediation.take());
    }
}
