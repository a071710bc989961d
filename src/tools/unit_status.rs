use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::kit::{self, About, Context, Merging, OtherSources, RecordTool, Types};
use crate::answer::{Failure, Gap, Suggestion, ToolError, budget};
use crate::host::Host;
use crate::host::logs::ReadStatus;
use crate::host::logs::journal::{self, Selection};
use crate::host::systemd::UnitName;
use crate::host::systemd::stale_config::{self, StaleConfig};
use crate::host::systemd::status::{self, Status, UnitProperties};
use crate::logs::{self, Page, Row};
use crate::platform::sources;
use crate::query::Kind;

const DEFAULT_LINES: usize = 10;
const NEXT_BYTES: usize = 500;
const STALE_FILES_SHOWN: usize = 3;

pub struct UnitStatus;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// nginx means nginx.service
    unit: String,
    #[schemars(range(max = 10_000))]
    lines: Option<usize>,
}

pub struct Request {
    unit: UnitName,
    lines: Option<usize>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(Arguments { unit, lines }: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { unit: UnitName::parse(&unit).map_err(ToolError)?, lines })
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    /// Its main name, if an alias was asked for.
    unit: Option<String>,
    /// Its state, and the reasons for it.
    why: Option<String>,
    properties: Option<UnitProperties>,
    /// The newest of its files that have changed since it was started or reloaded.
    stale_config: Option<Vec<StaleConfig>>,
    /// Its last entries in this boot, oldest first.
    journal: Option<Vec<Row>>,
    /// If the journal lines blame something outside the unit, such as a port in use: the call that finds it. For a
    /// stale config, its diff.
    next: Option<Vec<Suggestion>>,
}

impl RecordTool for UnitStatus {
    const ABOUT: &'static About = &About {
        name: "unit_status",
        title: "One unit",
        description: "Why a systemd unit is in its state (exit status, signal, restarts, conditions, limits), its \
            properties and its last journal lines.",
        source: &sources::SYSTEMD,
        example: r#"{"unit": "systemd-journald"}"#,
    };
    const TYPES: Types = &[("properties.since", Kind::Time)];
    const OTHER_SOURCES: OtherSources =
        &[(&sources::JOURNAL, &["journal", "next"]), (&sources::FILES, &["stale_config"])];
    type Request = Request;
    type Output = Output;

    fn merging(_: &Self::Request) -> Merging {
        Merging::Whole { bulky: &["stale_config", "journal", "next"] }
    }

    async fn run(context: &Context<'_>, Request { unit, lines }: Request) -> Result<Output, Failure> {
        Ok(context.read(move |host| read(host, &unit, lines)).await??)
    }
}

fn read(host: &Host, unit: &UnitName, lines: Option<usize>) -> Result<Output, ToolError> {
    let Some(status) = status::read(host, unit) else {
        return Ok(Output::default());
    };
    let Status { unit, mut why, properties } = status.map_err(|unknown| ToolError(unknown.0))?;
    let is_running = properties.sub_state == "running" && properties.service_type.is_some();
    let mut stale = if is_running { stale_config::of_unit(host, unit.as_str()) } else { Vec::new() };
    stale.truncate(STALE_FILES_SHOWN);
    why.extend(stale.first().map(|newest| format!("; {newest}")));
    let room = budget::bytes_left_after(&(&why, &properties, &stale), lines.is_some()).saturating_sub(NEXT_BYTES);
    let mut page: Page = Page::new(lines.unwrap_or(DEFAULT_LINES), room);
    let selection = Selection { unit: Some(unit.clone()), boot: Some(0), ..Selection::default() };
    let was_read = lines != Some(0)
        && match journal::read(host, &selection, &mut |entry| page.push(host, entry)) {
            Ok(ReadStatus::Done) => true,
            Ok(ReadStatus::Unreadable) => false,
            Ok(ReadStatus::OutOfTime) => {
                host.note(Gap::timeout(
                    "its journal, or the older part",
                    "it could not be read in time",
                    "ask read_journal",
                ));
                true
            }
            Err(missing) => {
                host.note(Gap::absent("its journal", missing.0, "ask read_journal"));
                false
            }
        };
    let journal = was_read.then(|| page.into_rows());
    let user = properties.user.as_deref();
    let cause = journal.iter().flatten().rev().find_map(|row| logs::cause_in(row.message.as_deref()?, user));
    let diff = stale.first().map(|newest| {
        let arguments = json!({"path": newest.path, "diff_since": newest.loaded_at});
        Suggestion::new("read_file", arguments, "what has changed since the service read it")
    });
    Ok(Output {
        unit: Some(unit.to_string()),
        why: Some(why),
        properties: Some(properties),
        stale_config: Some(stale).filter(|stale| !stale.is_empty()),
        journal,
        next: Some(cause.into_iter().chain(diff).collect::<Vec<_>>()).filter(|next| !next.is_empty()),
    })
}
