use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::kit::{About, Merging, RecordTool, ToolError, Types};
use super::logs::{self, Output, Request};
use crate::host::Host;
use crate::host::logs::journal::{self, Selection};
use crate::host::systemd::{UnitName, status};

pub struct ReadJournal;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    unit: Option<String>,
    /// 0 is this boot, -1 the one before; default all
    #[schemars(range(min = -10_000, max = 0))]
    boot: Option<i32>,
    #[serde(flatten)]
    common: logs::Arguments,
}

impl RecordTool for ReadJournal {
    const ABOUT: &'static About = &About {
        name: "read_journal",
        title: "The journal",
        description: "The newest journal entries, in time order. Use it for what happened and when: summarize with \
            since first, then narrow. boot -1 shows how the last boot ended.",
        reads: "/var/log/journal and /run/log/journal, through journalctl",
        example: r#"{"since": "1h", "summarize": true}"#,
    };
    const TYPES: Types = logs::TYPES;
    type Arguments = Arguments;
    type Output = Output;

    fn check(arguments: Arguments) -> Result<(), ToolError> {
        Request::new(arguments.common).map(drop)
    }

    fn merging(arguments: &Map<String, Value>) -> Merging {
        logs::merging(arguments)
    }

    fn run(host: &Host, Arguments { unit, boot, common }: Arguments) -> Result<Output, ToolError> {
        let unit = unit
            .filter(|unit| !unit.is_empty())
            .as_deref()
            .map(UnitName::parse_pattern)
            .transpose()
            .map_err(ToolError)?;
        let request = Request::new(common)?;
        let output = logs::collect(host, &request, &|window, each| {
            let selection = Selection { window: window.clone(), unit: unit.clone(), boot, needles: request.needles() };
            journal::read(host, &selection, each)
        });
        let output = output.map_err(|missing| ToolError(missing.0))?;
        // A misspelt unit must not pass for a quiet one.
        if let Some(unknown) = unit.filter(|_| output.is_empty()).and_then(|unit| status::doubt(host, &unit)) {
            host.note("the unit", unknown.0, "check its name; a unit that was removed may still have entries");
        }
        Ok(output)
    }
}
