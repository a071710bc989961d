//! Processes that pile up in one state.

use std::collections::BTreeMap;

use serde_json::json;

use super::Sign;
use crate::checks::kit::HOST;
use crate::host::process::Process;

const MANY_ZOMBIES: usize = 20;
const MANY_BLOCKED: usize = 8;

pub fn label(process: &Process) -> String {
    format!("{} (pid {})", process.stat().name, process.stat().pid)
}

pub fn of(all: &[Process]) -> Vec<Sign> {
    let in_state = |state| all.iter().filter(move |each| each.stat().state == state);
    let (mut signs, mut zombies) = (Vec::new(), BTreeMap::<u32, usize>::new());
    for zombie in in_state('Z') {
        *zombies.entry(zombie.stat().ppid).or_default() += 1;
    }
    for parent in all {
        if let Some(count) = zombies.get(&parent.stat().pid).filter(|count| **count >= MANY_ZOMBIES) {
            let message = format!("{} has not reaped {count} children", label(parent));
            signs.push(Sign::culprit(
                "zombies",
                &parent.stat().name,
                message,
                ("get_process", json!({"pid": parent.stat().pid})),
            ));
        }
    }
    let blocked = in_state('D').count();
    if blocked >= MANY_BLOCKED {
        let call = ("list_processes", json!({"where": ["state = D"], "fields": ["pid", "name", "unit"], "limit": 20}));
        signs.push(Sign::symptom("blocked", HOST, format!("{blocked} processes are in uninterruptible sleep"), call));
    }
    signs
}
