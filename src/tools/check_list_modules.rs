use schemars::JsonSchema;
use serde::Serialize;

use super::kit::{About, Context, NoArguments, RecordTool};
use crate::answer::Failure;
use crate::checks;
use crate::platform::sources;

pub struct CheckListModules;

#[derive(Serialize, JsonSchema)]
pub struct Output {
    modules: Vec<&'static str>,
    /// The modules that check_run would run.
    configured: Option<Vec<String>>,
    /// Why configured is not known.
    load_error: Option<String>,
}

impl RecordTool for CheckListModules {
    const ABOUT: &'static About = &About {
        name: "check_list_modules",
        title: "Check modules",
        description: "Every check module, and those that are on here.",
        source: &sources::CONFIG,
        example: "{}",
    };
    type Request = NoArguments;
    type Output = Output;

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Output, Failure> {
        let configured = context.checks().configured().await?;
        Ok(Output {
            modules: checks::names().collect(),
            load_error: configured.clone().err(),
            configured: configured.ok(),
        })
    }
}
