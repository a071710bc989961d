use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{self, About, BesideRows, Context, Merging, RecordTool, Types};
use crate::answer::{Failure, STATUSES, ToolError};
use crate::checks::{self, Report, Wanted};
use crate::platform::sources;
use crate::query::{Kind, Order};

pub struct CheckRun;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Default: all
    module: Option<String>,
    /// 0 checks afresh. Default: services as last checked
    #[schemars(range(min = 0))]
    max_age_seconds: Option<f64>,
}

impl kit::Request for Wanted {
    type Arguments = Arguments;

    fn parse(Arguments { module, max_age_seconds }: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        checks::check_name(module.as_deref()).map_err(ToolError)?;
        let max_age = max_age_seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        Ok(Self { module, max_age, may_be_off: false })
    }
}

impl RecordTool for CheckRun {
    const ABOUT: &'static About = &About {
        name: "check_run",
        title: "Health checks",
        description: "The health checks of the host and of configured services: findings, worst first. Read worst. \
            BAD is a measured fault; ERROR only means could not measure. In a merge, severity is 0 (OK) to 3.",
        source: &sources::FINDINGS,
        example: "{}",
    };
    const PAGED_LIST: Option<&str> = Some("findings");
    const REPORTS_HEALTH: bool = true;
    const TYPES: Types = &[("status", Kind::Scale(&STATUSES)), ("since", Kind::Time)];
    type Request = Wanted;
    type Output = Report;

    fn widen_for_merge(wanted: &mut Wanted) {
        wanted.may_be_off = true;
    }

    fn merging(_: &Wanted) -> Merging {
        Merging::Each(
            "findings",
            &[
                Order::Ascending("silenced"),
                Order::Ranked("status", &STATUSES),
                Order::Ascending("check"),
                Order::Ascending("target"),
                Order::Ascending("aspect"),
            ],
        )
    }

    fn narrow_list(report: &mut Report, range: Range<usize>) -> Option<usize> {
        report.findings = report.findings.drain(..).skip(range.start).take(range.len()).collect();
        Some(report.count)
    }

    fn beside_rows(report: &Report) -> BesideRows {
        BesideRows { summary: Some(report.summary), ..BesideRows::default() }
    }

    async fn run(context: &Context<'_>, wanted: Wanted) -> Result<Report, Failure> {
        let mut report = context.checks().run(&wanted).await?;
        context.note(std::mem::take(&mut report.unavailable));
        Ok(report)
    }
}
