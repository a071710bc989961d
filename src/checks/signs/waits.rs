//! Processes that are held up, by the root that holds them up.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::Sign;
use super::processes::label;
use crate::host::Host;
use crate::host::waits::{self, Wait};
use crate::text::readable;

const LEAST_SECONDS: f64 = 1.0;
const LEAST_SECONDS_OF_BACK_PRESSURE: f64 = 60.0;
const MOST_SIGNS: usize = 3;

pub fn read(host: &Host) -> Vec<Sign> {
    let all = waits::list(host, None).unwrap_or_default();
    // At a terminal, a suspended editor and a pager with a full pipe are what their user wants.
    let is_of_a_person = |wait: &Wait| {
        let unit = wait.process.cgroup(host).and_then(|group| group.unit.as_deref()).unwrap_or_default();
        unit.starts_with("session-") || unit.starts_with("user@") || wait.process.stat().has_terminal
    };
    let mut last_child_links = HashMap::new();
    for wait in all.iter().filter(|wait| wait.kind == "child") {
        last_child_links
            .entry(wait.group())
            .and_modify(|depth: &mut usize| *depth = wait.depth.min(*depth))
            .or_insert(wait.depth);
    }
    // The faster end of a healthy pipeline waits for the slower one, or for the job that this is running.
    let is_back_pressure = |wait: &Wait| {
        let runs_a_job = last_child_links.get(&wait.group()).is_some_and(|depth| *depth < wait.depth);
        let is_root_stuck = wait.root.as_ref().is_some_and(|root| matches!(root.stat().state, 'T' | 't' | 'D'));
        matches!(wait.kind, "pipe" | "socket")
            && wait.cycle.is_empty()
            && !is_root_stuck
            && (runs_a_job || !wait.is_root_asleep)
    };
    let is_notable = |wait: &&Wait| {
        let is_fault =
            !wait.cycle.is_empty() || matches!(wait.kind, "lock" | "disk") || (!wait.is_idle && !is_of_a_person(wait));
        is_fault
            && wait.waiting_seconds
                >= Some(if is_back_pressure(wait) { LEAST_SECONDS_OF_BACK_PRESSURE } else { LEAST_SECONDS })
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
        let others = if wait.held_up > 1 { format!("; waits in its chain: {}", wait.held_up) } else { String::new() };
        let call = ("list_waits", json!({"limit": 15}));
        // A daemon may rightly wait at a FIFO for its next command.
        let make = if is_back_pressure(wait) || (wait.kind == "fifo" && wait.held_up == 1) {
            Sign::symptom
        } else {
            Sign::culprit
        };
        make("wait", &wait.process.stat().name, in_words(wait) + &others, call)
    };
    told.into_iter().take(MOST_SIGNS).map(sign).collect()
}

pub fn in_words(wait: &Wait) -> String {
    let (who, time) = (label(&wait.process), readable::duration(wait.waiting_seconds.unwrap_or_default()));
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
        ("socket", Some(object)) if object.starts_with("sending") => {
            format!("{who} has waited {time}{behind}, {object}")
        }
        (_, Some(object)) => format!("{who} has waited {time}{behind}, on {object}"),
    }
}
