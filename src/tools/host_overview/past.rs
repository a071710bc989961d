//! What the recorder saw: the latest changes, and what has risen most in the last hour.

use std::time::Duration;

use fleetmind_actors::history::{Change, Series, Span};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::leads::{Leads, Urgency};
use super::output::name;
use crate::answer::Gap;
use crate::history::departure::{self, Departure};
use crate::history::metric::{self, Shape};
use crate::history::{self, to_the_second};
use crate::host::{Host, process, rounded};
use crate::text::readable;

const HOUR_MS: i64 = 3_600_000;
/// How long to wait for the recorder to catch up. It is about half of the overview's default wait.
const RECORDER_WAIT: Duration = Duration::from_millis(250);
const CHANGES_SHOWN: usize = 4;
/// Lesser departures are the noise of any host, and are left to read_history.
const MIN_SCORE: f64 = 3.0;

#[derive(Serialize, JsonSchema)]
pub struct RecentChange {
    time: String,
    kind: String,
    subject: String,
    before: Option<String>,
    after: Option<String>,
    /// How many earlier changes of this kind it stands for.
    more: Option<usize>,
}

/// The newest change of each kind, newest first.
pub fn read(host: &Host, leads: &mut Leads) -> Option<Vec<RecentChange>> {
    let until = history::now();
    let of_day = history::changes(host, Span { since: until - 24 * HOUR_MS, until }, RECORDER_WAIT)?;
    // The gap names no time, so that a merge folds it into one for the whole fleet.
    if of_day.begins_at.is_some() {
        host.note(Gap::truncated(
            "earlier changes",
            "the history is shorter than a day",
            "see installed_at in list_packages",
        ));
    }
    let mut changes: Vec<Change> = of_day.found.into_iter().map(|dated| dated.change).collect();
    let departures = history::read(host, |reader| {
        let covered = reader.coverage(Span { since: until - HOUR_MS, until })?;
        let hour = covered.first().map(|first| Span { since: first.since.max(until - HOUR_MS), until });
        hour.map(|hour| departure::ranked(reader, hour, HOUR_MS)).transpose()
    });
    add_rise_leads(host, &departures.flatten().map(|ranking| ranking.departed).unwrap_or_default(), leads);
    if !changes.is_empty() {
        leads.suggest(Urgency::Routine, "what changed in the last day", "list_changes", json!({"limit": 20}));
    }
    leads.suggest(Urgency::Routine, "what departed from the usual in the last hour", "read_history", json!({}));

    changes.sort_by_key(|change| std::cmp::Reverse(change.time));
    let mut recent: Vec<RecentChange> = Vec::new();
    for Change { time, kind, subject, before, after, .. } in changes {
        if let Some(newer) = recent.iter_mut().find(|newer| newer.kind == kind) {
            *newer.more.get_or_insert(0) += 1;
        } else if recent.len() < CHANGES_SHOWN {
            let (time, subject) = (to_the_second(time).to_string(), name(subject));
            recent.push(RecentChange {
                time,
                kind,
                subject,
                before: before.map(name),
                after: after.map(name),
                more: None,
            });
        }
    }
    Some(recent)
}

/// Adds a lead for the greatest rise of a process, of a control group and of the host. Processes come first, since they
/// name a culprit.
fn add_rise_leads(host: &Host, departed: &[(Series, Departure)], leads: &mut Leads) {
    let own = format!("[{}]", process::own_pid(host).unwrap_or_default());
    let is_notable = |(series, found): &&(Series, Departure)| {
        found.is_rise && found.score >= MIN_SCORE && !series.subject.name.ends_with(&own)
    };
    for prefix in [Some(metric::PROCESS_PREFIX), Some(metric::CGROUP_PREFIX), None] {
        let is_in_family = |name: &str| prefix.map_or(!metric::is_top_only(name), |prefix| name.starts_with(prefix));
        if let Some((series, found)) =
            departed.iter().filter(is_notable).find(|(series, _)| is_in_family(&series.metric))
        {
            leads.unusual(Urgency::Past, "departure", describe(series, found), follow_up_call(series));
        }
    }
}

fn describe(Series { metric, subject, whole, .. }: &Series, found: &Departure) -> String {
    let amount =
        |value: f64| if metric.contains("_bytes") { readable::bytes(value) } else { rounded(value, 1).to_string() };
    let of = if subject.name.is_empty() { String::new() } else { format!(" of {}", subject.name) };
    let from = found.usual.map(|usual| format!(" from {}", amount(usual))).unwrap_or_default();
    format!("{metric}{of} rose{from} to {} at {}", amount(whole.max), to_the_second(whole.peak_at))
}

fn follow_up_call(Series { metric, subject, whole, .. }: &Series) -> (&'static str, Value) {
    let is_level = metric::named(metric).is_some_and(|metric| metric.shape == Shape::Level);
    if metric.starts_with("filesystem_") {
        let sort = if metric.contains("inodes") { "-inodes" } else { "-size_bytes" };
        ("disk_usage", json!({"path": subject.name, "sort": sort, "limit": 15}))
    } else if is_level && metric::is_top_only(metric) {
        ("read_history", json!({"metrics": [format!("{metric}:{}", subject.name)], "points": 12}))
    } else {
        ("read_history", json!({"at": history::time(whole.peak_at)}))
    }
}
