//! `fleetmind tools`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;

use super::{output, reference, render};
use crate::server::mcp;
use crate::tools::{self, Tool};

#[derive(Args)]
pub struct Arguments {
    /// Show this tool's arguments and fields
    tool: Option<String>,
    #[arg(long, short, default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Markdown,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let one = arguments.tool.as_deref().map(|name| tools::find(tools::registry(), name));
    let one = one.transpose().map_err(anyhow::Error::msg)?;
    let all = tools::registry().iter().map(Box::as_ref);
    match (arguments.output, one) {
        (Format::Table, None) => {
            let rows = all.map(|tool| vec![tool.about().name.to_owned(), tool.about().description.to_owned()]);
            output::print(&render::grid(&["tool", "description"], rows.collect(), &[]))
        }
        (Format::Table, Some(tool)) => output::print(&describe(tool)),
        (Format::Json, None) => output::print_json(&json!({"tools": all.map(mcp::definition).collect::<Vec<_>>()})),
        (Format::Json, Some(tool)) => output::print_json(&mcp::definition(tool)),
        (Format::Markdown, None) => output::print(&reference::document(tools::registry())),
        (Format::Markdown, Some(tool)) => output::print(&reference::section(tool)),
    }
}

fn describe(tool: &'static dyn Tool) -> String {
    let parts = [
        tool.description(),
        render::grid(&["argument", "type", "meaning"], reference::arguments(tool), &[]),
        render::grid(&["field", "type", "meaning"], reference::fields(tool), &[]),
        format!("Example: {}", reference::example(tool)),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
