use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::kit::{About, Merging, RecordTool, ToolError, Types};
use super::logs::{self, Output, Request};
use crate::host::Host;
use crate::host::logs::Reading;
use crate::host::logs::journal::{Journal, Selection};
use crate::host::systemd::UnitName;

pub struct ReadJournal;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    unit: Option<String>,
    /// The program's tag, such as sshd or kernel
    identifier: Option<String>,
    #[schemars(range(min = 1))]
    pid: Option<u32>,
    /// 0 is this boot, -1 the one before; default all
    #[schemars(range(min = -10_000, max = 0))]
    boot: Option<i32>,
    #[serde(flatten)]
    common: logs::Arguments,
}

impl Arguments {
    fn parse(self) -> Result<(Request, Selection), ToolError> {
        let Self { unit, identifier, pid, boot, common } = self;
        let [unit, identifier] = [unit, identifier].map(|name| name.filter(|name| !name.is_empty()));
        let unit = unit.as_deref().map(UnitName::parse_pattern).transpose().map_err(ToolError)?;
        if identifier.as_ref().is_some_and(|name| name.len() > 256 || name.contains(char::is_control)) {
            return Err(ToolError("argument `identifier`: write at most 256 bytes, with no control character".into()));
        }
        let request = Request::new(common)?;
        let selection =
            Selection { window: request.window.clone(), unit, identifier, pid, boot, needles: request.needles() };
        Ok((request, selection))
    }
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
        arguments.parse().map(drop)
    }

    fn merging(arguments: &Map<String, Value>) -> Merging {
        logs::merging(arguments)
    }

    fn run(host: &Host, arguments: Arguments) -> Result<Output, ToolError> {
        let (request, selection) = arguments.parse()?;
        let journal = Journal::open(host);
        let output = logs::collect(host, &request, &|window, each| match &journal {
            Some(journal) => journal.read(&Selection { window: window.clone(), ..selection.clone() }, each),
            None => Ok(Reading::Impossible),
        });
        let output = output.map_err(|missing| ToolError(missing.0))?;
        if let Some(journal) = journal.filter(|_| output.has_reached_start()) {
            if output.is_empty() {
                journal.note_unknown_names(&selection);
            }
            journal.note_if_younger_than(&request.window);
        }
        Ok(output)
    }
}
