use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{self, About, BesideRows, Context, Merging, RecordTool, Types};
use crate::answer::{Failure, STATUSES, ToolError};
use crate::checks::{self, Report};
use crate::platform::sources;
use crate::query::{Kind, Order};

pub struct CheckRun;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Default: all
    module: Option<String>,
}

impl kit::Request for Arguments {
    type Arguments = Self;

    fn parse(arguments: Self, _: Timestamp) -> Result<Self, ToolError> {
        checks::check_name(arguments.module.as_deref()).map_err(ToolError)?;
        Ok(arguments)
    }
}

impl RecordTool for CheckRun {
    const ABOUT: &'static About = &About {
        name: "check_run",
        title: "Health checks",
        description: "Runs the health checks of the host and of configured services: findings, worst first. Read worst. \
            BAD is a measured fault; ERROR only means could not measure. In a merge, severity is 0 (OK) to 3.",
        source: &sources::FINDINGS,
        example: "{}",
    };
    const PAGED_LIST: Option<&str> = Some("findings");
    const REPORTS_HEALTH: bool = true;
    const TYPES: Types = &[("status", Kind::Scale(&STATUSES))];
    type Request = Arguments;
    type Output = Report;

    fn merging(_: &Arguments) -> Merging {
        Merging::Each(
            "findings",
            &[
                Order::Ranked("status", &STATUSES),
                Order::Ascending("check"),
                Order::Ascending("target"),
                Order::Ascending("aspect"),
            ],
        )
    }

    fn beside_rows(report: &Report) -> BesideRows {
        BesideRows { summary: Some(report.summary), ..BesideRows::default() }
    }

    async fn run(context: &Context<'_>, arguments: Arguments) -> Result<Report, Failure> {
        let mut report = context.checks().run(arguments.module.as_deref()).await?;
        context.note(std::mem::take(&mut report.unavailable));
        Ok(report)
    }
}
