use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::kit::{About, Merging, RecordTool, SYSTEMD_LANE, Suggestion, ToolError, Types};
use super::logs::{self, Page, Row};
use crate::answer::budget;
use crate::host::Host;
use crate::host::logs::Reading;
use crate::host::logs::journal::{self, Selection};
use crate::host::systemd::UnitName;
use crate::host::systemd::status::{self, Status, UnitProperties};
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

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    /// Its main name, if an alias was asked for.
    unit: Option<String>,
    /// Its state, and the reasons for it.
    why: Option<String>,
    properties: Option<UnitProperties>,
    /// Its last entries in this boot, oldest first.
    journal: Option<Vec<Row>>,
    /// If those name a cause outside the unit, such as a port that is taken: the call that finds what is behind it.
    next: Option<Vec<Suggestion>>,
}

impl RecordTool for UnitStatus {
    const ABOUT: &'static About = &About {
        name: "unit_status",
        title: "One unit",
        description: "Why a systemd unit is in its state (exit status, signal, restarts, conditions, limits), its \
            properties and its last journal lines. Use it for a service that failed or misbehaves.",
        reads: "systemd over D-Bus, the journal",
        example: r#"{"unit": "systemd-journald"}"#,
    };
    const LANE: &'static str = SYSTEMD_LANE;
    const TYPES: Types = &[("properties.since", Kind::Time)];
    type Arguments = Arguments;
    type Output = Output;

    fn check(arguments: Arguments) -> Result<(), ToolError> {
        UnitName::parse(&arguments.unit).map(drop).map_err(ToolError)
    }

    fn merging(_: &Map<String, Value>) -> Merging {
        Merging::Whole { bulky: &["journal", "next"] }
    }

    fn run(host: &Host, Arguments { unit, lines }: Arguments) -> Result<Output, ToolError> {
        let Some(status) = status::read(host, &UnitName::parse(&unit).map_err(ToolError)?) else {
            return Ok(Output::default());
        };
        let Status { unit, why, properties } = status.map_err(|unknown| ToolError(unknown.0))?;
        let room = budget::room_beside(&(&why, &properties), lines.is_some()).saturating_sub(NEXT_BYTES);
        let mut page = Page::new(lines.unwrap_or(DEFAULT_LINES), room);
        let selection = Selection { unit: Some(unit.clone()), boot: Some(0), ..Selection::default() };
        let was_read = lines != Some(0)
            && match journal::read(host, &selection, &mut |entry| page.push(host, entry)) {
                Ok(Reading::Done) => true,
                Ok(Reading::Impossible) => false,
                Ok(Reading::OutOfTime) => {
                    host.note("its journal, or the older part", "it could not be read in time", "ask read_journal");
                    true
                }
                Err(missing) => {
                    host.note("its journal", missing.0, "ask read_journal");
                    false
                }
            };
        let journal = was_read.then(|| page.into_rows());
        let next = journal
            .iter()
            .flatten()
            .rev()
            .find_map(|row| logs::cause_in(row.message.as_deref()?))
            .map(|call| vec![call]);
        Ok(Output { unit: Some(unit.to_string()), why: Some(why), properties: Some(properties), journal, next })
    }
}
