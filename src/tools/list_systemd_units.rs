use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{self, About, Column, Listing, TableTool, column, costly};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::systemd::TYPES;
use crate::host::systemd::units::{self, Detail, Unit};
use crate::platform::sources;
use crate::query::{Order, Plan};
use crate::text::suggest;

/// The most interesting state comes first.
const ACTIVE_STATES: [&str; 8] =
    ["failed", "activating", "deactivating", "reloading", "refreshing", "maintenance", "active", "inactive"];
/// Load and sub states that are valid to ask for even when no unit is in them.
const OTHER_STATES: [&str; 14] = [
    "loaded",
    "not-found",
    "bad-setting",
    "error",
    "masked",
    "running",
    "exited",
    "dead",
    "auto-restart",
    "start",
    "listening",
    "mounted",
    "waiting",
    "elapsed",
];

pub struct ListSystemdUnits;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// A load, active or sub state, such as failed or running
    state: Option<String>,
    /// Such as service, mount or socket
    #[serde(rename = "type")]
    kind: Option<String>,
}

pub struct Request {
    types: BTreeSet<String>,
    /// Which states there are depends on the host's systemd, so this is checked against its units.
    state: Option<String>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(arguments: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { types: parse_choices("type", arguments.kind, &TYPES.into())?, state: arguments.state })
    }
}

impl TableTool for ListSystemdUnits {
    const ABOUT: &'static About = &About {
        name: "list_systemd_units",
        title: "systemd units",
        description: "Loaded systemd units, failed and restarting ones first. Use it to find what is down, then \
            unit_status for why.",
        source: &sources::SYSTEMD,
        example: r#"{"type": "service", "where": ["restarts > 0"], "fields": ["unit", "restarts", "result"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Ranked("active_state", &ACTIVE_STATES), Order::Ranked("type", &TYPES)];
    const IDENTITY: &'static [&'static str] = &["unit"];
    type Request = Request;
    type Row = Unit;

    fn columns() -> Vec<Column<Unit>> {
        vec![
            column("unit", "", |u: &Unit| u.name.clone()).lean(),
            column("load_state", "", |u: &Unit| u.load_state.clone()).lean(),
            column("active_state", "", |u: &Unit| u.active_state.clone()).one_of(&ACTIVE_STATES).lean(),
            column("sub_state", "auto-restart is a service between two tries.", |u: &Unit| u.sub_state.clone()).lean(),
            column("description", "", Unit::description).lean(),
            costly("restarts", "A service's automatic restarts.", Unit::restarts)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Restarts)),
            costly("result", "success, or how it last failed.", Unit::result)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Result)),
            costly("since", "When it entered its state.", Unit::since)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Since)),
            costly("unit_file_state", "enabled, disabled, static and so on.", Unit::file_state)
                .read_together(|host, rows| units::fetch(host, rows, Detail::FileState)),
            costly("memory_bytes", "Absent without memory accounting.", Unit::memory_bytes)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Memory)),
            column("type", "", |u: &Unit| u.kind().to_owned()).one_of(&TYPES),
            column("job", "What is queued or running for it, such as start.", Unit::job_type),
        ]
    }

    fn list(host: &Host, Request { types, state }: &Request, _: &Plan) -> Result<Listing<Unit>, ToolError> {
        let Some(mut units) = units::list(host) else { return Ok(Vec::new().into()) };
        let known = units.iter().flat_map(states).chain(ACTIVE_STATES).chain(OTHER_STATES).collect();
        let wanted = parse_choices("state", state.clone(), &known)?;
        units.retain(|unit| types.is_empty() || types.contains(unit.kind()));
        units.retain(|unit| wanted.is_empty() || states(unit).iter().any(|state| wanted.contains(*state)));
        Ok(units.into())
    }
}

fn states(unit: &Unit) -> [&str; 3] {
    [&unit.load_state, &unit.active_state, &unit.sub_state]
}

/// Splits an argument such as `failed,activating` into its words, and refuses any that is not in `valid`.
fn parse_choices(noun: &str, text: Option<String>, valid: &BTreeSet<&str>) -> Result<BTreeSet<String>, ToolError> {
    let text = text.unwrap_or_default().to_lowercase();
    let words = text.split([',', ' ']).filter(|word| !matches!(*word, "" | "all"));
    let check = |word: &str| match valid.contains(word) {
        true => Ok(word.to_owned()),
        false => Err(ToolError(suggest::unknown(noun, word, valid.iter().copied()))),
    };
    words.map(check).collect()
}
