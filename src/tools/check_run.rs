use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{About, AwaitedTool, Context, Merging, ToolError, Types};
use crate::checks::{self, Report, STATUSES};
use crate::query::{Kind, Order};
use crate::workers::Failure;

pub struct CheckRun;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Default: all
    module: Option<String>,
}

impl AwaitedTool for CheckRun {
    const ABOUT: &'static About = &About {
        name: "check_run",
        title: "Health checks",
        description: "Runs the health checks of the host and of configured services: findings, worst first. Read worst. \
            BAD is a measured fault; ERROR only means could not measure. In a merge, severity is 0 (OK) to 3.",
        reads: "the host, and the config's targets",
        example: "{}",
    };
    const MERGING: Merging = Merging::Each(
        "findings",
        &[
            Order::Ranked("status", &STATUSES),
            Order::Ascending("check"),
            Order::Ascending("target"),
            Order::Ascending("aspect"),
        ],
    );
    const REPORTS_HEALTH: bool = true;
    const TYPES: Types = &[("status", Kind::Scale(&STATUSES))];
    type Arguments = Arguments;
    type Output = Report;

    fn check(arguments: Arguments) -> Result<(), ToolError> {
        checks::check_name(arguments.module.as_deref()).map_err(ToolError)
    }

    async fn run(context: Context<'_>, arguments: Arguments) -> Result<Report, Failure> {
        context.runner().run(arguments.module.as_deref()).await
    }
}
