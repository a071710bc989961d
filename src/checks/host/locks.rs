//! Processes that have long waited for a file's lock.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds, unless_zero};
use crate::checks::signs::waits::in_words;
use crate::host::{Host, waits};
use crate::platform::sources;
use crate::text::glob::Glob;

const MAX_FINDINGS: usize = 20;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Locks {
    /// How long a process has waited for a lock, for WARN.
    warn_seconds: f64,
    /// The same, for BAD; 0 is off.
    crit_seconds: f64,
    /// Globs of the names of processes that may wait for ever, as a standby does.
    ignore: Vec<Glob>,
}

impl Default for Locks {
    fn default() -> Self {
        Self { warn_seconds: 300.0, crit_seconds: 0.0, ignore: Vec::new() }
    }
}

pub struct Waiter {
    name: String,
    seconds: f64,
    is_deadlocked: bool,
    message: String,
}

impl HostCheck for Locks {
    const ABOUT: &'static About = &About {
        name: "locks",
        summary: "Processes that wait for a flock, a POSIX lock, an OFD lock or a lease.",
        symptoms: &[
            "WARN or BAD: a process has waited long for a lock.",
            "BAD: it is in a deadlock, or waits behind one.",
        ],
        source: &sources::WAITS,
        other_sources: &[],
    };
    const LANE: &'static str = "saturation checks";
    type Snapshot = Reading<Vec<Waiter>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.optional(waiters)
    }

    fn judge(&self, waiters: &Self::Snapshot) -> Vec<Finding> {
        let thresholds = Thresholds::rising("seconds", self.warn_seconds, unless_zero(self.crit_seconds));
        waiters.judge(Subject(HOST, "wait"), |waiters| {
            let finding = |Waiter { name, seconds, is_deadlocked, message }: &Waiter| {
                let subject = Subject(name, "wait");
                let finding = match is_deadlocked {
                    true => subject.is(Status::Bad, message).with_value(*seconds, "seconds"),
                    false => subject.measures(*seconds, thresholds, message),
                };
                finding.with_next("list_waits", json!({"limit": 15}))
            };
            let watched = waiters.iter().filter(|waiter| !self.ignore.iter().any(|glob| glob.fits(&waiter.name)));
            // The longest wait among the processes of one name stands for them all.
            let mut names = HashSet::new();
            let faults =
                watched.map(finding).filter(|finding| !finding.is_ok() && names.insert(finding.target.clone()));
            let faults: Vec<Finding> = faults.take(MAX_FINDINGS).collect();
            if faults.is_empty() {
                let calm = Subject(HOST, "wait").is(Status::Ok, "no process has waited long for a lock");
                vec![calm.with_next("list_waits", json!({}))]
            } else {
                faults
            }
        })
    }
}

/// The worst come first.
fn waiters(host: &Host) -> Option<Vec<Waiter>> {
    if !waits::may_have_lock_waiters(host)? {
        return Some(Vec::new());
    }
    // A wait of unknown length has a gap already.
    let waiter = |wait: &waits::Wait| {
        Some(Waiter {
            name: wait.process.stat().name.to_string(),
            seconds: wait.waiting_seconds?,
            // A lock with a timeout ends its deadlock by itself, mostly within seconds.
            is_deadlocked: !wait.cycle.is_empty() && wait.waiting_seconds >= Some(30.0),
            message: in_words(wait),
        })
    };
    let mut waiters: Vec<Waiter> =
        waits::list(host, None)?.iter().filter(|wait| wait.kind == "lock").filter_map(waiter).collect();
    waiters.sort_by(|a, b| b.is_deadlocked.cmp(&a.is_deadlocked).then(b.seconds.total_cmp(&a.seconds)));
    Some(waiters)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::outline;

    #[test]
    fn a_long_wait_is_a_warning_and_a_deadlock_is_bad() {
        let judged = |all: &[(&str, f64, bool)]| {
            let waiter = |&(name, seconds, is_deadlocked): &(&str, f64, bool)| Waiter {
                name: name.into(),
                seconds,
                is_deadlocked,
                message: String::new(),
            };
            let settings = Locks { ignore: vec![Glob::new("standby*").unwrap()], ..Locks::default() };
            outline(settings.judge(&Reading::Value(all.iter().map(waiter).collect())))
        };
        assert_eq!(judged(&[("standby", 9e9, false), ("job", 299.0, false)]), ["OK host wait"]);
        assert_eq!(
            judged(&[("a", 40.0, true), ("job", 900.0, false), ("job", 300.0, false)]),
            ["BAD a wait", "WARN job wait"]
        );
    }
}
