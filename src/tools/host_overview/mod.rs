//! The first look at a host. Its parts are read side by side, and one that is late is left out and named.

mod errors;
mod leads;
mod network;
mod output;
mod past;
mod processes;
mod resources;
mod software;

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::kit::{self, About, BesideRows, Context, Merging, NextInFleet, OtherSources, RecordTool, Types};
use crate::answer::{Failure, Gap, STATUSES, Suggestion, ToolError};
use crate::host::{Host, system};
use crate::platform::sources;
use crate::query::{Kind, Scheme};
use crate::text::readable;
use leads::{Leads, Urgency};
use output::{Identity, Overview};

/// What is left of half a second goes to starting, and to answering.
const USUAL_WAIT_SECONDS: f64 = 0.44;
const NODES_SUGGESTED: usize = 2;

pub struct HostOverview;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// How long to wait for slow sources. Default 0.44
    #[schemars(range(min = 0.1, max = 300))]
    wait_seconds: Option<f64>,
}

pub struct Request {
    wait: Duration,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(arguments: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { wait: Duration::from_secs_f64(arguments.wait_seconds.unwrap_or(USUAL_WAIT_SECONDS)) })
    }
}

impl RecordTool for HostOverview {
    const ABOUT: &'static About = &About {
        name: "host_overview",
        title: "First look",
        description: "Start here. In 4 KB and half a second: the health checks that are not OK, what is saturated or \
            unusual, the top consumers, recent errors and changes, and in next the exact calls worth making, best \
            first. Merged by fleet_query, it gives each node's headline, worst first.",
        source: &sources::FINDINGS,
        example: "{}",
    };
    const REPORTS_HEALTH: bool = true;
    const NEXT_IN_FLEET: Option<NextInFleet> = Some(next_in_fleet);
    const TYPES: Types =
        &[("worst", Kind::Scale(&STATUSES)), ("identity.kernel_release", Kind::Version(Scheme::Plain))];
    const OTHER_SOURCES: OtherSources = &[
        (&sources::SYSTEM, &["identity"]),
        (&sources::PACKAGES, &["reboot_required"]),
        (&sources::LOAD, &["saturation"]),
        (&sources::PROCESSES, &["headline", "saturated", "unusual", "top_cpu", "top_memory", "next"]),
        (&sources::PROCESS_IO, &["top_io"]),
        (&sources::JOURNAL, &["recent_errors"]),
        (&sources::HISTORY, &["recent_changes"]),
    ];
    type Request = Request;
    type Output = Overview;

    fn merging(_: &Request) -> Merging {
        Merging::Whole { bulky: output::BULKY }
    }

    fn beside_rows(overview: &Overview) -> BesideRows {
        BesideRows { summary: Some(overview.summary), ..BesideRows::default() }
    }

    async fn run(context: &Context<'_>, request: Request) -> Result<Overview, Failure> {
        let longest_wait = context.timeout.mul_f64(0.85).min(Duration::from_secs(300));
        let wait = request.wait.min(longest_wait);
        let parts = Parts { context, wait, until: Instant::now() + wait };
        let runner = context.checks();
        // Those that wait for a second sample go first, so that their waits overlap.
        let (top, top_io, saturation, report, identity, recent_errors, descriptors, network, reboot_required, changes) = tokio::join!(
            biased;
            parts.read("top_cpu and top_memory", processes::busiest),
            parts.read("top_io", processes::by_io),
            parts.read("saturation", resources::read),
            runner.run_partially(wait),
            parts.read("identity", |host, _| Identity::from(system::read(host))),
            parts.read("recent_errors", errors::recent),
            parts.read("descriptor limits", processes::descriptors),
            parts.read("routes and sockets", network::read),
            parts.read("packages", software::read),
            parts.read("recent_changes", past::read),
        );
        let mut found = Found::default();
        found.leads.of_findings(&report.findings);
        let (top_cpu, top_memory) = found.take(top).flatten().unzip();
        let overview = Overview {
            top_cpu,
            top_memory,
            top_io: found.take(top_io).flatten(),
            saturation: found.take(saturation),
            identity: found.take(identity),
            recent_errors: found.take(recent_errors).flatten(),
            recent_changes: found.take(changes).flatten(),
            reboot_required: found.take(reboot_required).flatten(),
            ..Overview::of(&report)
        };
        found.take(descriptors);
        found.take(network);
        found.notes.extend(report.unavailable);
        let (leads, notes) = found.finish(wait, longest_wait);
        let mut overview = overview.finish(leads, notes);
        context.note(std::mem::take(&mut overview.unavailable));
        Ok(overview)
    }
}

struct Parts<'a> {
    context: &'a Context<'a>,
    wait: Duration,
    until: Instant,
}

type ReadStatus<T> = (T, Leads, Vec<Gap>);

struct Part<T> {
    name: &'static str,
    /// `None` if it was late.
    outcome: Option<Result<ReadStatus<T>, Failure>>,
}

impl Parts<'_> {
    /// The job has a whole call's time, since the executor takes a read for stuck after a share of that.
    async fn read<T: Send + 'static>(&self, name: &'static str, read: fn(&Host, &mut Leads) -> T) -> Part<T> {
        let job = self.context.workers.run(name, self.context.timeout.max(self.wait), move |host| {
            let mut leads = Leads::default();
            (read(host, &mut leads), leads, host.gaps())
        });
        Part { name, outcome: timeout_at(self.until, job).await.ok() }
    }
}

#[derive(Default)]
struct Found {
    leads: Leads,
    notes: Vec<Gap>,
    late: Vec<&'static str>,
}

impl Found {
    fn take<T>(&mut self, Part { name, outcome }: Part<T>) -> Option<T> {
        match outcome {
            None => self.late.push(name),
            Some(Err(failure)) => {
                self.notes.push(Gap::new(failure.gap_kind(), name, failure.to_string(), "call again"))
            }
            Some(Ok((value, leads, notes))) => {
                self.leads.extend(leads);
                self.notes.extend(notes);
                return Some(value);
            }
        }
        None
    }

    fn finish(mut self, waited: Duration, longest_wait: Duration) -> (Leads, Vec<Gap>) {
        if !self.late.is_empty() {
            let (late, why) =
                (self.late.join(", "), format!("not read within {}", readable::duration(waited.as_secs_f64())));
            let (headline, longer) = (format!("{why}: {late}"), (2 * waited.as_secs()).clamp(5, 300));
            let fix = if waited < longest_wait {
                self.leads.suggest(Urgency::Unmeasured, headline, "host_overview", json!({"wait_seconds": longer}));
                "pass wait_seconds"
            } else {
                // The same call could wait no longer, so it would suggest itself for ever.
                self.leads.suggest(Urgency::Unmeasured, headline, "load_info", json!({}));
                "call the tool for each; a longer wait takes a longer deadline for the call"
            };
            self.notes.insert(0, Gap::timeout(late, why, fix));
        }
        (self.leads, self.notes)
    }
}

/// A closer look at the worst nodes, and then the ways in which one node can differ from the rest.
fn next_in_fleet(rows: &[Value]) -> Vec<Suggestion> {
    let unwell = rows.iter().filter(|row| row["worst"].as_str().is_some_and(|worst| worst != "OK"));
    // Any other name would be read as a glob or a label.
    let is_plain = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:#@".contains(&byte));
    let closer = unwell.filter_map(|row| row["node"].as_str()).filter(is_plain).take(NODES_SUGGESTED).map(|node| {
        let call = json!({"tool": "host_overview", "nodes": [node]});
        Suggestion::new("fleet_query", call, format!("{node} is not OK"))
    });
    let odd_ones_out = |tool: &str, arguments: Value, by: [&str; 2], why: &str| {
        let merge = json!({"group_by": by, "sort": "count", "limit": 10});
        Suggestion::new("fleet_query", json!({"tool": tool, "arguments": arguments, "merge": merge}), why)
    };
    closer
        .chain([
            odd_ones_out(
                "kernel_info",
                json!({"tunables": true}),
                ["name", "value"],
                "sysctl values that few nodes have",
            ),
            odd_ones_out("list_packages", json!({}), ["name", "version"], "package versions that few nodes have"),
        ])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_wait_is_suggested_only_while_the_deadline_allows_one() {
        let suggested = |waited: f64| {
            let late = Found { late: vec!["packages"], ..Found::default() };
            let (leads, _) = late.finish(Duration::from_secs_f64(waited), Duration::from_secs_f64(8.5));
            leads.in_order().remove(0).suggestion.call.tool
        };
        assert_eq!([0.44, 5.0, 8.5].map(suggested), ["host_overview", "host_overview", "load_info"]);
    }
}
