use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{self, About, Context, RecordTool};
use crate::answer::{Failure, ToolError};
use crate::checks::{self, Explanation};
use crate::platform::sources;

pub struct CheckExplain;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Omit to list all
    module: Option<String>,
}

pub struct Request {
    modules: Vec<Explanation>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(arguments: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { modules: checks::explain(arguments.module.as_deref()).map_err(ToolError)? })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    modules: Vec<Explanation>,
}

impl RecordTool for CheckExplain {
    const ABOUT: &'static About = &About {
        name: "check_explain",
        title: "Explain a check",
        description: "What a check module detects, its config keys and thresholds, and the least grant it needs.",
        source: &sources::CATALOGUE,
        example: r#"{"module": "postgres"}"#,
    };
    type Request = Request;
    type Output = Output;

    async fn run(_: &Context<'_>, Request { modules }: Request) -> Result<Output, Failure> {
        Ok(Output { modules })
    }
}
