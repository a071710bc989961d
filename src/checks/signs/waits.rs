//! Processes that are held up, by the root that holds them up.

use std::collections::BTreeMap;

use serde_json::json;

use super::Sign;
use super::processes::label;
use crate::host::Host;
use crate::host::waits::{self, Wait};
use crate::text::readable;

const LEAST_SECONDS: f64 = 1.0;
const MOST_SIGNS: usize = 3;

pub fn read(host: &Host) -> Vec<Sign> {
    let all = waits::list(host, None).unwrap_or_default();
    // At a terminal, a suspended editor and a pager with a full pipe are what their user wants.
    let is_of_a_person = |wait: &Wait| {
        let unit = wait.process.cgroup(host).and_then(|group| group.unit.as_deref()).unwrap_or_default();
        unit.starts_with("session-") || unit.starts_with("user@") || wait.process.stat().has_terminal
    };
    let is_notable = |wait: &&Wait| {
        let is_fault =
            !wait.cycle.is_empty() || matches!(wait.kind, "lock" | "disk") || (!wait.is_idle && !is_of_a_person(wait));
        is_fault && wait.waiting_seconds >= LEAST_SECONDS
    };
    // Of each chain, the fault that is farthest from the root tells the most.
    let mut by_root: BTreeMap<u32, &Wait> = BTreeMap::new();
    for wait in all.iter().filter(is_notable) {
        let told = by_root.entry(wait.group()).or_insert(wait);
        *told = if wait.depth > told.depth { wait } else { told };
    }
    let mut told = Vec::from_iter(by_root.into_values());
    told.sort_by_key(|wait| std::cmp::Reverse(wait.held_up));
    let sign = |wait: &Wait| {
        let others = if wait.held_up > 1 { format!("; waits in all: {}", wait.held_up) } else { String::new() };
        let call = ("list_waits", json!({"limit": 15}));
        // A daemon may rightly wait at a FIFO for its next command.
        let make = if wait.kind == "fifo" && wait.held_up == 1 { Sign::symptom } else { Sign::culprit };
        make("wait", &wait.process.stat().name, in_words(wait) + &others, call)
    };
    told.into_iter().take(MOST_SIGNS).map(sign).collect()
}

pub fn in_words(wait: &Wait) -> String {
    let (who, time) = (label(&wait.process), readable::duration(wait.waiting_seconds));
    let behind = match &wait.root {
        _ if !wait.cycle.is_empty() => format!(", in a deadlock of the pids {:?}", wait.cycle),
        Some(root) if root.stat().pid != wait.process.stat().pid => {
            format!(", behind {}{}", label(root), if root.stat().state == 'T' { ", which is stopped" } else { "" })
        }
        _ => String::new(),
    };
    match (wait.kind, wait.object.as_deref().or(wait.waiting_in.as_deref())) {
        ("stopped", cause) => format!("{who} has been stopped for {time}, by {}{behind}", cause.unwrap_or("a signal")),
        ("child", _) | (_, None) => format!("{who} has waited {time}{behind}"),
        (_, Some(object)) => format!("{who} has waited {time}{behind}, on {object}"),
    }
}
