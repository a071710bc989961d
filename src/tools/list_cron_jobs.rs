use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::kit::{About, Column, Listing, NoArguments, OtherSources, TableTool, column, schema};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::cron::{self, Inspection, Job, Wanted};
use crate::platform::sources;
use crate::query::{Order, Plan};
use crate::text::redact;

pub struct ListCronJobs;

#[derive(Serialize, JsonSchema)]
struct Heading {
    /// The zone of the schedules. next_at and last_at are in UTC.
    time_zone: Option<String>,
}

fn shown(path: &Path) -> String {
    redact::text(&path.to_string_lossy()).into_owned()
}

fn joined(reasons: &[String]) -> Option<String> {
    (!reasons.is_empty()).then(|| redact::text(&reasons.join("; ")).into_owned())
}

impl TableTool for ListCronJobs {
    const ABOUT: &'static About = &About {
        name: "list_cron_jobs",
        title: "Cron jobs",
        description: "Jobs of cron, cron.daily and the like, and anacron; ignored ones first. Use it for a job that \
            does not run, or to see what runs at some time.",
        source: &sources::CRON,
        example: r#"{"where": ["command ~ backup"]}"#,
    };
    const ORDER: &'static [Order] =
        &[Order::Ascending("ignored_because"), Order::Ascending("warning"), Order::Ascending("next_at")];
    const IDENTITY: &'static [&'static str] = &["source", "line"];
    const OTHER_SOURCES: OtherSources = &[(&sources::SYSTEM, &["time_zone"])];
    type Request = NoArguments;
    type Row = Job;

    fn columns() -> Vec<Column<Job>> {
        vec![
            column("source", "The crontab, or the script that run-parts runs.", |job: &Job| shown(&job.source)).lean(),
            column("line", "", |job: &Job| job.line),
            column("user", "", |job: &Job| job.user.clone()).lean(),
            column("schedule", "As written. A script of run-parts has that of the job that runs it.", |job: &Job| {
                job.schedule.clone()
            })
            .lean(),
            column("command", "Absent if the file was not read, or the line is not like a job.", |job: &Job| {
                job.command.clone()
            })
            .lean(),
            column(
                "next_at",
                "Before any random delay. Absent if it is ignored, runs at boot, or only cron knows its time.",
                |job: &Job| job.next_at,
            )
            .lean(),
            column(
                "last_at",
                "The latest start on record. If it is absent, the job may still have run.",
                |job: &Job| job.last_at,
            )
            .source(&sources::JOURNAL)
            .lean(),
            column("ignored_because", "Each reason for which it is not started.", |job: &Job| {
                joined(&job.ignored_because)
            })
            .lean(),
            column("warning", "Why it cannot work as written, once it is started.", |job: &Job| joined(&job.warnings))
                .lean(),
            column("script", "The script or program that it runs, if it names one by a path.", |job: &Job| {
                job.shown_script().map(shown)
            }),
        ]
    }

    fn list(host: &Host, _: &NoArguments, plan: &Plan) -> Result<Listing<Job>, ToolError> {
        let wanted = Wanted { warnings: plan.uses("warning"), last_runs: plan.uses("last_at") };
        let Inspection { jobs, time_zone } = cron::inspect(host, wanted);
        Listing::with_head(jobs, Heading { time_zone })
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}
