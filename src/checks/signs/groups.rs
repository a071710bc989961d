//! Control groups that their own limits hold back.

use super::Sign;
use crate::checks::{percent, rows_where};
use crate::host::Host;
use crate::host::cgroup::Group;
use crate::text::readable;

const FULL_PERCENT: f64 = 90.0;
const THROTTLED_PERCENT: f64 = 50.0;

/// What a person would call the group: its container, its unit, or else its path.
pub fn name(group: &Group) -> String {
    let owner = group.owner();
    owner.container.or(owner.unit).unwrap_or_else(|| group.path())
}

/// The groups must have been listed with their rates.
pub fn of(host: &Host, groups: &[Group]) -> Vec<Sign> {
    let mut signs = Vec::new();
    for group in groups {
        let mut add = |kind, message: String| {
            let (name, call) = (name(group), ("list_cgroups", rows_where("path", &group.path())));
            signs.push(Sign::culprit(kind, &name, format!("{name} {message}"), call));
        };
        // FleetMind's own group is skipped, since this very call can use up its quota.
        if let Some(share) = group.throttled_percent().filter(|share| *share >= THROTTLED_PERCENT)
            && !group.is_own(host)
        {
            add("cpu_quota", format!("is throttled by its CPU quota in {share}% of periods"));
        }
        // Only anonymous memory counts, since the page cache grows to fill any limit and is reclaimed when needed.
        if let Some(limit) = group.memory_max_bytes(host)
            && let Some(share) = group.anonymous_bytes(host).and_then(|used| percent(used as f64, limit as f64))
            && share >= FULL_PERCENT
        {
            add("memory_limit", format!("uses {share}% of its memory limit of {}", readable::bytes(limit as f64)));
        }
    }
    signs
}
