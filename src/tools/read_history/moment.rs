//! The top processes and control groups at one moment.

use std::collections::{BTreeMap, HashMap};

use fleetmind_actors::history::{Reader, Request, Span, StoreError, Subject};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::{Figure, Output, changes_in, gaps, sample_end};
use crate::answer::{Gap, Suggestion};
use crate::history::{self, Identity, metric, to_the_second};
use crate::host::Host;

const MINUTE_MS: i64 = 60_000;
/// This limits processes and groups separately. A summary of many samples may name more of them than one sample does.
const MAX_OF_EACH: usize = 20;

#[derive(Default, Serialize, JsonSchema)]
pub struct Consumer {
    #[serde(flatten)]
    identity: Identity,
    /// 100 is one core.
    cpu_percent: Option<Figure>,
    rss_bytes: Option<Figure>,
    read_bytes_per_second: Option<Figure>,
    write_bytes_per_second: Option<Figure>,
    memory_bytes: Option<Figure>,
    throttled_percent: Option<Figure>,
}

impl Consumer {
    fn field(&mut self, name: &str) -> Option<&mut Option<Figure>> {
        Some(match name {
            "cpu_percent" => &mut self.cpu_percent,
            "rss_bytes" => &mut self.rss_bytes,
            "read_bytes_per_second" => &mut self.read_bytes_per_second,
            "write_bytes_per_second" => &mut self.write_bytes_per_second,
            "memory_bytes" => &mut self.memory_bytes,
            "throttled_percent" => &mut self.throttled_percent,
            _ => return None,
        })
    }

    fn sort_key(&self) -> [f64; 2] {
        [self.cpu_percent, self.rss_bytes.or(self.memory_bytes)]
            .map(|figure| figure.map_or(0.0, |figure| figure.0.round()))
    }
}

pub fn answer(host: &Host, reader: &Reader, time: i64) -> Result<Output, StoreError> {
    // "now" means the newest sample, which in a daemon's store may be a batch old.
    let newest = reader.last_span()?.filter(|last| (0..=7 * last.length() + 1000).contains(&(time - last.until)));
    let time = newest.map_or(time, |last| last.until);
    let window = Span { since: time - 1, until: time };
    let all = reader.series(&Request { window, points: 1, with_top: true, filter: &|_, _| true })?;
    let Some(span) = all.first().map(|series| series.whole.span) else { return nothing_at(host, reader, time) };

    let mut of_host = BTreeMap::new();
    let mut consumers = [HashMap::<&Subject, Consumer>::new(), HashMap::new()];
    for series in &all {
        let peak = Figure(series.whole.max);
        if series.subject.name.is_empty() {
            of_host.insert(series.metric.clone(), peak);
        }
        for (prefix, consumers) in [metric::PROCESS_PREFIX, metric::CGROUP_PREFIX].iter().zip(&mut consumers) {
            let Some(name) = series.metric.strip_prefix(prefix) else { continue };
            let new = || Consumer { identity: Identity::of(&series.subject), ..Consumer::default() };
            if let Some(field) = consumers.entry(&series.subject).or_insert_with(new).field(name) {
                *field = Some(peak);
            }
        }
    }
    let [processes, cgroups] = consumers.map(|consumers| {
        let mut consumers: Vec<_> = consumers.into_iter().collect();
        consumers.sort_by(|a, b| {
            b.1.sort_key()
                .partial_cmp(&a.1.sort_key())
                .unwrap_or(std::cmp::Ordering::Equal)
                .then(a.0.name.cmp(&b.0.name))
        });
        let first = consumers.into_iter().take(MAX_OF_EACH).map(|(_, consumer)| consumer);
        Some(first.collect::<Vec<_>>()).filter(|first| !first.is_empty())
    });
    for (what, _) in [("processes", &processes), ("cgroups", &cgroups)].iter().filter(|(_, found)| found.is_none()) {
        let why = "none was recorded then: they could not be read, or none used anything";
        host.note(Gap::failed(*what, why, "see `fleetmind doctor`"));
    }
    let around = |minutes: i64| Span { since: span.since - minutes * MINUTE_MS, until: span.until + MINUTE_MS };
    let log =
        json!({"since": to_the_second(around(2).since), "until": to_the_second(around(2).until), "summarize": true});
    Ok(Output {
        since: Some(sample_end(span.since, span.length())),
        until: Some(sample_end(span.until, span.length())),
        host: Some(of_host),
        processes,
        cgroups,
        next: Some(vec![changes_in(around(15)), Suggestion::new("read_journal", log, "the log around then")]),
        ..Output::default()
    })
}

/// Answers for a moment that has no sample: it gives the gap that the moment lies in, and suggests the samples on
/// either side.
fn nothing_at(host: &Host, reader: &Reader, time: i64) -> Result<Output, StoreError> {
    let covered = reader.coverage(Span { since: 0, until: i64::MAX })?;
    let before = covered.iter().map(|span| span.until).rfind(|until| *until < time);
    let after = covered.iter().map(|span| span.since).find(|since| *since >= time);
    let why = if time > history::now() { "that is in the future" } else { "nothing was recorded then" };
    host.note(
        Gap::absent(
            format!("the top processes at {}", to_the_second(time)),
            why,
            "ask for a recorded moment, as `next` does",
        )
        .in_general("the top processes at that time"),
    );
    let nearest = before.into_iter().chain(after.map(|since| since + 1));
    Ok(Output {
        gaps: match before {
            Some(since) => gaps::list(host, reader, Span { since, until: after.unwrap_or(i64::MAX) }, &[])?,
            None => None,
        },
        next: Some(
            nearest
                .map(|time| {
                    Suggestion::new("read_history", json!({"at": history::time(time)}), "a recorded moment beside it")
                })
                .collect(),
        ),
        ..Output::default()
    })
}
