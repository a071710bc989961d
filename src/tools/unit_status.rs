use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{self, About, Context, Merging, OtherSources, RecordTool, Types};
use crate::answer::{Failure, Gap, Suggestion, ToolError, budget};
use crate::host::Host;
use crate::host::logs::ReadStatus;
use crate::host::logs::journal::{self, Selection};
use crate::host::systemd::UnitName;
use crate::host::systemd::status::{self, Status, UnitProperties};
use crate::logs::{self, Page, Row};
use crate::platform::sources;
use crate::query::Kind;

const DEFAULT_LINES: usize = 10;
const NEXT_BYTES: usize = 250;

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
    /// Its last entries in this boot, oldest first.
    journal: Option<Vec<Row>>,
    /// If the journal lines blame something outside the unit, such as a port in use: the call that finds it.
    next: Option<Vec<Suggestion>>,
}

impl RecordTool for UnitStatus {
    const ABOUT: &'static About = &About {
        name: "unit_status",
        title: "One unit",
        description: "Why a systemd unit is in its state (exit status, signal, restarts, conditions, limits), its \
            properties and its last journal lines. Use it for a service that failed or misbehaves.",
        source: &sources::SYSTEMD,
        example: r#"{"unit": "systemd-journald"}"#,
    };
    const TYPES: Types = &[("properties.since", Kind::Time)];
    const OTHER_SOURCES: OtherSources = &[(&sources::JOURNAL, &["journal", "next"])];
    type Request = Request;
    type Output = Output;

    fn merging(_: &Self::Request) -> Merging {
        Merging::Whole { bulky: &["journal", "next"] }
    }

    async fn run(context: &Context<'_>, Request { unit, lines }: Request) -> Result<Output, Failure> {
        Ok(context.read(move |host| read(host, &unit, lines)).await??)
    }
}

fn read(host: &Host, unit: &UnitName, lines: Option<usize>) -> Result<Output, ToolError> {
    let Some(status) = status::read(host, unit) else {
        return Ok(Output::default());
    };
    let Status { unit, why, properties } = status.map_err(|unknown| ToolError(unknown.0))?;
    let room = budget::bytes_left_after(&(&why, &properties), lines.is_some()).saturating_sub(NEXT_BYTES);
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
    let next =
        journal.iter().flatten().rev().find_map(|row| logs::cause_in(row.message.as_deref()?)).map(|call| vec![call]);
    Ok(Output { unit: Some(unit.to_string()), why: Some(why), properties: Some(properties), journal, next })
}
