//! A target has one finding for each aspect, though it may have many replicas, slots or resolvers.

use std::cmp::Ordering;

use super::Finding;
use crate::answer::Status;

/// How many faults of one aspect a message spells out.
const MAX_NAMED: usize = 3;

/// Folds the findings of each aspect into the worst of them, whose message then also tells of the other faults.
pub fn one_per_aspect(findings: Vec<Finding>) -> Vec<Finding> {
    let mut groups = Vec::<Vec<Finding>>::new();
    for finding in findings {
        match groups.iter_mut().find(|group| group[0].aspect == finding.aspect) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups.into_iter().filter_map(fold).collect()
}

fn fold(mut group: Vec<Finding>) -> Option<Finding> {
    group.sort_by(worst_first);
    let mut group = group.into_iter();
    let mut worst = group.next()?;
    let faults: Vec<Finding> = group.filter(|finding| !finding.is_ok()).collect();
    for fault in faults.iter().take(MAX_NAMED - 1) {
        worst.message = format!("{}; {}", worst.message, fault.message);
    }
    if faults.len() >= MAX_NAMED {
        worst.message = format!("{}; and {} more", worst.message, faults.len() + 1 - MAX_NAMED);
    }
    Some(worst)
}

/// BAD comes before ERROR here, so that a part that cannot be measured hides no measured fault.
fn worst_first(one: &Finding, other: &Finding) -> Ordering {
    let rank = |finding: &Finding| (finding.status == Status::Bad, finding.severity);
    let value = |finding: &Finding| finding.value.as_ref().and_then(|value| value.as_f64()).unwrap_or(f64::MIN);
    rank(other).cmp(&rank(one)).then(value(other).total_cmp(&value(one)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::checks::kit::Subject;
    use crate::testing::seeded;

    #[test]
    fn the_worst_is_kept_and_names_the_next_faults() {
        let lag = |status, name: &str, value| Subject("db", "lag").is(status, name).with_value(value, "bytes");
        let found = [(Status::Ok, "a", 9.0), (Status::Warn, "b", 1.0), (Status::Error, "c", 0.0)];
        let more = [(Status::Bad, "d", 3.0), (Status::Bad, "e", 4.0)];
        let folded = one_per_aspect(found.into_iter().chain(more).map(|(a, b, c)| lag(a, b, c)).collect());
        assert_eq!(folded, [lag(Status::Bad, "e; d; c; and 1 more", 4.0)]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_aspect_is_left_once_and_no_fault_is_lost(found in prop::collection::vec((0..3usize, 0..4usize), 0..12)) {
            let statuses = [Status::Ok, Status::Warn, Status::Bad, Status::Error];
            let finding = |(aspect, status): (usize, usize)| Subject("db", ["a", "b", "c"][aspect]).is(statuses[status], "");
            let found: Vec<Finding> = found.into_iter().map(finding).collect();
            let folded = one_per_aspect(found.clone());
            for finding in found {
                let kept: Vec<_> = folded.iter().filter(|kept| kept.aspect == finding.aspect).collect();
                prop_assert_eq!(kept.len(), 1);
                prop_assert!(finding.is_ok() || !kept[0].is_ok());
                prop_assert!(finding.status != Status::Bad || kept[0].status == Status::Bad);
            }
        }
    }
}
