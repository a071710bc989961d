use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{self, About, BesideRows, Context, Merging, RecordTool, Types, log_merge};
use crate::answer::{Failure, ToolError};
use crate::host::Host;
use crate::host::logs::ReadStatus;
use crate::host::logs::journal::{Journal, Selection};
use crate::host::systemd::UnitName;
use crate::logs::{self, Output, Row};
use crate::platform::sources;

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
    /// As priority, but what the text says
    level: Option<String>,
    #[serde(flatten)]
    common: logs::Arguments,
}

pub struct Request {
    log: logs::Request,
    selection: Selection,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(arguments: Arguments, now: Timestamp) -> Result<Self, ToolError> {
        let Arguments { unit, identifier, pid, boot, level, common } = arguments;
        let unit = unit.as_deref().map(UnitName::parse_pattern).transpose().map_err(ToolError)?;
        if identifier.as_ref().is_some_and(|name| name.len() > 256 || name.contains(char::is_control)) {
            return Err(ToolError("argument `identifier`: write at most 256 bytes, with no control character".into()));
        }
        let log = logs::Request::new(common, now)?.with_level(level)?;
        let (window, needles) = (log.window.clone(), log.needles());
        let selection = Selection { window, unit, identifier, pid, container: None, boot, needles };
        Ok(Self { log, selection })
    }
}

impl RecordTool for ReadJournal {
    const ABOUT: &'static About = &About {
        name: "read_journal",
        title: "The journal",
        description: "The newest journal entries, in time order. Use it for what happened and when: summarize with \
            since first, then narrow. boot -1 shows how the last boot ended.",
        source: &sources::JOURNAL,
        example: r#"{"since": "1h", "summarize": true}"#,
    };
    const TYPES: Types = log_merge::TYPES;
    type Request = Request;
    type Output = Output;

    fn merging(request: &Request) -> Merging {
        log_merge::merging(&request.log)
    }

    fn widen_for_merge(request: &mut Request) {
        request.log.widen();
    }

    fn beside_rows(output: &Output) -> BesideRows {
        log_merge::beside_rows(output)
    }

    async fn run(context: &Context<'_>, Request { log, selection }: Request) -> Result<Output, Failure> {
        Ok(context.read(move |host| read(host, &log, &selection)).await??)
    }
}

fn read(host: &Host, request: &logs::Request, selection: &Selection) -> Result<Output, ToolError> {
    let journal = Journal::open(host);
    let output = logs::collect::<Row, _>(host, request, &|window, each| match &journal {
        Some(journal) => journal.read(&Selection { window: window.clone(), ..selection.clone() }, each),
        None => Ok(ReadStatus::Unreadable),
    });
    let output = output.map_err(|missing| ToolError(missing.0))?;
    if let Some(journal) = journal.filter(|_| output.has_reached_start()) {
        if output.is_empty() {
            journal.note_unknown_names(selection);
        }
        journal.note_if_younger_than(&request.window);
    }
    Ok(output)
}
