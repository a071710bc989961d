//! Since when each finding has had its status. Each change of status goes into the history.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use crate::answer::Status;
use crate::checks::Finding;
use crate::history::{FindingChange, FindingId, FindingLog, FindingState};

/// The states of the findings of one module.
type States = BTreeMap<FindingId, FindingState>;

pub(super) struct Tracker {
    by_module: BTreeMap<String, States>,
    log: Option<FindingLog>,
    /// True if an earlier process recorded this host's findings, so that a fault which it lacked is a new one.
    has_past: bool,
    /// The modules whose first findings are all in.
    watched: HashSet<String>,
}

impl Tracker {
    pub fn new(log: Option<FindingLog>) -> Self {
        Self { by_module: BTreeMap::new(), log, has_past: false, watched: HashSet::new() }
    }

    /// Takes over the faults that an earlier process had found.
    pub fn restore(&mut self, stored: Option<States>) {
        self.has_past = stored.is_some();
        for (id, state) in stored.unwrap_or_default() {
            let module = if crate::checks::find(&id.check).is_ok() { &id.check } else { super::CONFIG_CHECK };
            self.by_module.entry(module.to_owned()).or_default().entry(id).or_insert(state);
        }
    }

    /// Forgets the modules that are no longer on.
    pub fn retain(&mut self, is_on: impl Fn(&str) -> bool) {
        let off: Vec<String> = self.by_module.keys().filter(|module| !is_on(module)).cloned().collect();
        for module in off {
            self.update(&module, &mut [], true);
            self.by_module.remove(&module);
        }
    }

    /// Sets each finding's `since`, which holds the time of its measurement on entry. Unless `is_whole`, a finding that
    /// is not among these is not taken to have gone.
    pub fn update(&mut self, module: &str, findings: &mut [Finding], is_whole: bool) {
        let mut changes = advance(self.by_module.entry(module.to_owned()).or_default(), findings, is_whole);
        let mut has_news = !changes.is_empty();
        // What is wrong when the watch begins did not change at that moment.
        if !self.has_past && !self.watched.contains(module) {
            changes.retain(|change| change.before.is_some());
            has_news |= is_whole && self.watched.insert(module.to_owned());
        }
        if let Some(log) = self.log.as_ref().filter(|_| has_news) {
            log.record(module, changes, self.by_module.values().flatten());
        }
    }
}

fn advance(states: &mut States, findings: &mut [Finding], is_whole: bool) -> Vec<FindingChange> {
    let (mut earlier, mut changes) = (std::mem::take(states), Vec::new());
    for finding in findings.iter_mut() {
        let id =
            FindingId { check: finding.check.clone(), target: finding.target.clone(), aspect: finding.aspect.into() };
        let (before, time) = (earlier.remove(&id), finding.since.unwrap_or_else(Timestamp::now));
        let kept = before.filter(|before| before.status == finding.status);
        if kept.is_none() && (before.is_some() || !finding.is_ok()) {
            let before = before.map(|before| before.status);
            changes.push(FindingChange { id: id.clone(), time, before, after: Some(finding.status) });
        }
        let since = kept.and_then(|kept| kept.since).unwrap_or(time);
        finding.since = Some(since);
        states.insert(id, FindingState { status: finding.status, since: Some(since) });
    }
    // A fault that cannot be measured for a moment has not ended, and keeps its `since`.
    let errors = findings.iter().filter(|finding| finding.status == Status::Error);
    let unmeasured: HashSet<&str> = errors.map(|finding| finding.target.as_str()).collect();
    for (id, state) in earlier {
        if !is_whole || (state.status != Status::Error && unmeasured.contains(id.target.as_str())) {
            states.insert(id, state);
        } else if state.status != Status::Ok {
            changes.push(FindingChange { id, time: Timestamp::now(), before: Some(state.status), after: None });
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::Subject;

    /// Runs the findings at this second, and gives each one's `since` and then the changes.
    fn at(states: &mut States, second: i64, found: &[(&'static str, Status)]) -> (Vec<i64>, Vec<String>) {
        let finding = |(aspect, status): &(&'static str, Status)| Finding {
            check: "redis".into(),
            since: Timestamp::from_second(second).ok(),
            ..Subject("cache", aspect).is(*status, "")
        };
        let mut findings: Vec<Finding> = found.iter().map(finding).collect();
        let name = |status: Option<Status>| status.map_or("-", Status::name);
        let describe =
            |change: &FindingChange| format!("{} {} {}", change.id.aspect, name(change.before), name(change.after));
        let changes = advance(states, &mut findings, true).iter().map(describe).collect();
        (findings.iter().map(|finding| finding.since.unwrap().as_second()).collect(), changes)
    }

    #[test]
    fn since_holds_while_the_status_does_and_through_a_moment_of_no_answer() {
        let states = &mut States::new();
        assert_eq!(at(states, 1, &[("memory", Status::Ok)]), (vec![1], vec![]));
        assert_eq!(at(states, 2, &[("memory", Status::Bad)]), (vec![2], vec!["memory OK BAD".into()]));
        assert_eq!(at(states, 3, &[("memory", Status::Bad)]), (vec![2], vec![]));
        assert_eq!(at(states, 4, &[("reachability", Status::Error)]), (vec![4], vec!["reachability - ERROR".into()]));
        assert_eq!(at(states, 5, &[("memory", Status::Bad)]), (vec![2], vec!["reachability ERROR -".into()]));
        assert_eq!(at(states, 6, &[]), (vec![], vec!["memory BAD -".into()]));
        assert_eq!(at(states, 7, &[("memory", Status::Bad)]), (vec![7], vec!["memory - BAD".into()]));
    }
}
