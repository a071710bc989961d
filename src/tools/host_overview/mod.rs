//! `host_overview`. Its sections are read in parallel, and one that is late is left out and named in a gap.

mod errors;
mod leads;
mod output;
mod past;
mod processes;
mod resources;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::kit::{self, About, BesideRows, Context, Merging, NextInFleet, OtherSources, RecordTool, Types};
use crate::answer::{Failure, Gap, STATUSES, Suggestion, ToolError};
use crate::checks::{self, signs};
use crate::host::package::{self, Reboot};
use crate::host::security_module::{self, Denial, Denied, Module};
use crate::host::{Host, system};
use crate::platform::sources;
use crate::query::{Kind, Scheme};
use crate::text::readable;
use leads::{Leads, List, Urgency, faults_by_urgency};
use output::{Identity, Overview};

/// The overview aims to answer in half a second. It waits this long for its sections, which leaves time to start and to
/// reply.
const DEFAULT_WAIT_SECONDS: f64 = 0.44;
/// Only the most urgent faults can become the headline or a call, however many there are.
const FAULTS_AS_LEADS: usize = 200;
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
        Ok(Self { wait: Duration::from_secs_f64(arguments.wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS)) })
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
        let sections = SectionReader { context, wait, until: Instant::now() + wait };
        let runner = context.checks();
        // The sections that wait for a second sample start first, so that their waits overlap.
        let (
            top,
            top_io,
            saturation,
            waits,
            report,
            identity,
            recent_errors,
            network,
            reboot_required,
            changes,
            denials,
        ) = tokio::join!(
            biased;
            sections.read("top_cpu and top_memory", processes::busiest),
            sections.read("top_io", processes::by_io),
            sections.read("saturation", resources::read),
            sections.read("waits", |host, leads| leads.add_signs(List::Unusual, signs::waits::read(host))),
            runner.run_within(wait),
            sections.read("identity", |host, _| Identity::from(system::read(host))),
            sections.read("recent_errors", errors::recent),
            sections.read("links and routes", |host, leads| leads.add_signs(List::Unusual, signs::network::read(host))),
            sections.read("packages", read_packages),
            sections.read("recent_changes", past::read),
            sections.read("denials", read_denials),
        );
        let report = report?;
        let mut collector = Collector::default();
        let faults = faults_by_urgency(&report.findings);
        collector.leads.add_faults(&faults[..faults.len().min(FAULTS_AS_LEADS)]);
        if let Some(first) = report.late.first() {
            let arguments = if report.late.len() == 1 && checks::find(first).is_ok() {
                json!({"module": first})
            } else {
                json!({"limit": 15})
            };
            collector.leads.suggest(
                Urgency::Late,
                format!("not yet checked: {}", report.late.join(", ")),
                "check_run",
                arguments,
            );
        }
        let (top_cpu, top_memory) = collector.take(top).flatten().unzip();
        let overview = Overview {
            top_cpu,
            top_memory,
            top_io: collector.take(top_io).flatten(),
            saturation: collector.take(saturation),
            identity: collector.take(identity),
            recent_errors: collector.take(recent_errors).flatten(),
            recent_changes: collector.take(changes).flatten(),
            reboot_required: collector.take(reboot_required).flatten(),
            ..Overview::of(&report, &faults)
        };
        for section in [waits, network, denials] {
            collector.take(section);
        }
        let errors_in_files = json!({"level": "err", "since": "1h", "lines": 10});
        collector.leads.suggest(Urgency::Routine, "log files, which recent_errors lacks", "read_log", errors_in_files);
        collector.gaps.extend(report.unavailable);
        let (leads, gaps) = collector.finish(wait, longest_wait);
        let mut overview = overview.finish(leads, gaps);
        context.note(std::mem::take(&mut overview.unavailable));
        Ok(overview)
    }
}

/// Adds a lead if a package is half installed, and returns whether a reboot is pending.
fn read_packages(host: &Host, leads: &mut Leads) -> Option<bool> {
    let packages = package::list(host);
    leads.add_signs(List::Unusual, signs::software::of(&packages));
    Reboot::find(host, &packages).is_required
}

/// Adds a lead if a security module has just denied something. Many hosts have harmless denials, so it ranks low.
fn read_denials(host: &Host, leads: &mut Leads) {
    if host.without_gaps(|| Module::find(host)).is_none_or(|module| module == Module::None) {
        return;
    }
    let denials = security_module::denials(host, Timestamp::now() - SignedDuration::from_mins(15));
    if let Some(Denial { denied, count, .. }) = denials.into_iter().flatten().find(|denial| denial.denied.enforced) {
        let Denied { process, subject, operation, object, .. } = denied;
        let (process, object) = (process.unwrap_or_default(), object.unwrap_or_default());
        let message =
            format!("{process}, under {subject}, was denied {operation} {object}; times in 15 minutes: {count}");
        leads.unusual(Urgency::Past, "denial", message, ("kernel_info", json!({})));
    }
}

/// Reads sections on workers, all under one deadline.
struct SectionReader<'a> {
    context: &'a Context<'a>,
    wait: Duration,
    until: Instant,
}

struct SectionOutput<T> {
    value: T,
    leads: Leads,
    gaps: Vec<Gap>,
}

struct Section<T> {
    name: &'static str,
    /// This is `None` if the section was late.
    outcome: Option<Result<SectionOutput<T>, Failure>>,
}

impl SectionReader<'_> {
    /// The job gets a whole call's timeout and not just `wait`, since the executor judges a read to be stuck after a
    /// share of the timeout.
    async fn read<T: Send + 'static>(&self, name: &'static str, read: fn(&Host, &mut Leads) -> T) -> Section<T> {
        let job = self.context.workers.run(name, self.context.timeout.max(self.wait), move |host| {
            let mut leads = Leads::default();
            let value = read(host, &mut leads);
            SectionOutput { value, leads, gaps: host.gaps() }
        });
        Section { name, outcome: timeout_at(self.until, job).await.ok() }
    }
}

/// Collects the leads and the gaps of the sections, and the names of those that were late.
#[derive(Default)]
struct Collector {
    leads: Leads,
    gaps: Vec<Gap>,
    late: Vec<&'static str>,
}

impl Collector {
    fn take<T>(&mut self, Section { name, outcome }: Section<T>) -> Option<T> {
        match outcome {
            None => self.late.push(name),
            Some(Err(failure)) => self.gaps.push(Gap::new(failure.gap_kind(), name, failure.to_string(), "call again")),
            Some(Ok(SectionOutput { value, leads, gaps })) => {
                self.leads.extend(leads);
                self.gaps.extend(gaps);
                return Some(value);
            }
        }
        None
    }

    fn finish(mut self, waited: Duration, longest_wait: Duration) -> (Leads, Vec<Gap>) {
        if !self.late.is_empty() {
            let late = self.late.join(", ");
            let why = format!("not read within {}", readable::duration(waited.as_secs_f64()));
            let reason = format!("{why}: {late}");
            let longer = (2 * waited.as_secs()).clamp(5, 300);
            let fix = if waited < longest_wait {
                self.leads.suggest(Urgency::Late, reason, "host_overview", json!({"wait_seconds": longer}));
                "pass wait_seconds"
            } else {
                // The deadline allows no longer wait, so suggesting one would only repeat this call.
                self.leads.suggest(Urgency::Late, reason, "load_info", json!({}));
                "call the tool for each; a longer wait takes a longer deadline for the call"
            };
            self.gaps.insert(0, Gap::timeout(late, why, fix));
        }
        (self.leads, self.gaps)
    }
}

/// Suggests an overview of each of the worst nodes, and then queries that find a node that differs from the rest.
fn next_in_fleet(rows: &[Value]) -> Vec<Suggestion> {
    let not_ok = rows.iter().filter(|row| row["worst"].as_str().is_some_and(|worst| worst != "OK"));
    // Any other name would be read as a glob or a label.
    let is_plain = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:#@".contains(&byte));
    let worst_nodes =
        not_ok.filter_map(|row| row["node"].as_str()).filter(is_plain).take(NODES_SUGGESTED).map(|node| {
            let call = json!({"tool": "host_overview", "nodes": [node]});
            Suggestion::new("fleet_query", call, format!("{node} is not OK"))
        });
    let odd_ones_out = |tool: &str, arguments: Value, by: [&str; 2], why: &str| {
        let merge = json!({"group_by": by, "sort": "count", "limit": 10});
        Suggestion::new("fleet_query", json!({"tool": tool, "arguments": arguments, "merge": merge}), why)
    };
    worst_nodes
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
            let late = Collector { late: vec!["packages"], ..Collector::default() };
            let (leads, _) = late.finish(Duration::from_secs_f64(waited), Duration::from_secs_f64(8.5));
            leads.in_order().remove(0).suggestion.call.tool
        };
        assert_eq!([0.44, 5.0, 8.5].map(suggested), ["host_overview", "host_overview", "load_info"]);
    }
}
