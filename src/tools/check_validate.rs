use super::kit::{About, Context, NoArguments, RecordTool};
use crate::answer::Failure;
use crate::checks::Validation;
use crate::platform::sources;

pub struct CheckValidate;

impl RecordTool for CheckValidate {
    const ABOUT: &'static About = &About {
        name: "check_validate",
        title: "Validate the config",
        description: "Whether the config file is valid: its problems by line, and advisory notes.",
        source: &sources::CONFIG,
        example: "{}",
    };
    type Request = NoArguments;
    type Output = Validation;

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Validation, Failure> {
        context.checks().validate().await
    }
}
