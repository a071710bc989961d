//! A silence that an operator has ordered for the fleet, as it applies to this node's findings.

use crate::checks::Finding;
use crate::text::glob::Glob;

#[derive(Clone)]
pub struct Silence {
    pub id: String,
    /// Without it, every check.
    pub check: Option<Glob>,
    /// Without it, every target.
    pub target: Option<Glob>,
    pub reason: String,
}

impl Silence {
    pub(in crate::checks) fn apply(&self, findings: &mut [Finding]) {
        let fits =
            |glob: &Option<Glob>, text: &str| glob.as_ref().is_none_or(|glob| glob.is_empty() || glob.fits(text));
        for finding in findings
            .iter_mut()
            .filter(|finding| fits(&self.check, &finding.check) && fits(&self.target, &finding.target))
        {
            finding.silence(|| format!("silence {}: {}", self.id, self.reason));
        }
    }
}
