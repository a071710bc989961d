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
const LOAD_STATES: [&str; 5] = ["loaded", "not-found", "bad-setting", "error", "masked"];
/// Sub states that are valid to ask for even when no unit is in them.
const SUB_STATES: [&str; 9] =
    ["running", "exited", "dead", "auto-restart", "start", "listening", "mounted", "waiting", "elapsed"];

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
        description: "Installed systemd units, failed and restarting ones first. Use it to find what is down, then \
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
            costly("load_state", "", Unit::read_load_state)
                .read_together(|host, rows| units::fetch(host, rows, Detail::LoadState))
                .lean(),
            column("active_state", "", |u: &Unit| u.active_state.clone()).one_of(&ACTIVE_STATES).lean(),
            column("sub_state", "auto-restart is a service between two tries.", |u: &Unit| u.sub_state.clone()).lean(),
            costly("description", "", Unit::description)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Description))
                .lean(),
            costly("restarts", "A service's automatic restarts.", Unit::restarts)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Restarts)),
            costly("result", "success, or how it last failed.", Unit::result)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Result)),
            costly("since", "When it entered its state. A reload does not count.", Unit::since)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Since)),
            costly("unit_file_state", "enabled, disabled, static and so on.", Unit::file_state)
                .read_together(|host, rows| units::fetch(host, rows, Detail::FileState)),
            costly("memory_bytes", "Absent without memory accounting.", Unit::memory_bytes)
                .read_together(|host, rows| units::fetch(host, rows, Detail::Memory)),
            column("type", "", |u: &Unit| u.kind().to_owned()).one_of(&TYPES),
            column("job", "What is queued or running for it, such as start.", Unit::job_type),
            column(
                "in_memory",
                "False for a stopped unit that nothing refers to, which `systemctl list-units --all` leaves out.",
                |u: &Unit| u.is_in_memory,
            )
            .source(&sources::UNIT_FILES),
        ]
    }

    fn list(host: &Host, Request { types, state }: &Request, plan: &Plan) -> Result<Listing<Unit>, ToolError> {
        let Some(mut units) = units::list(host) else { return Ok(Vec::new().into()) };
        let listed = units.iter().flat_map(|unit| [&unit.load_state, &unit.active_state, &unit.sub_state]);
        let known = listed.map(String::as_str).chain(ACTIVE_STATES).chain(LOAD_STATES).chain(SUB_STATES).collect();
        let wanted = parse_choices("state", state.clone(), &known)?;
        let wants_load_state = LOAD_STATES.iter().any(|state| wanted.contains(*state));
        let wants_stopped =
            wanted.is_empty() || wants_load_state || wanted.contains("inactive") || wanted.contains("dead");
        if wants_stopped
            && plan.admits("active_state", "inactive")
            && plan.admits("sub_state", "dead")
            && plan.admits("in_memory", false)
        {
            units.extend(match plan.required_text("unit") {
                Some(name) => units::named_not_in_memory(host, &units, name),
                None => units::not_in_memory(host, &units),
            });
        }
        units.retain(|unit| types.is_empty() || types.contains(unit.kind()));
        if wants_load_state {
            units::fetch(host, &Vec::from_iter(&units), Detail::LoadState);
        }
        let is_wanted = |unit: &Unit| {
            wanted.contains(&unit.active_state)
                || wanted.contains(&unit.sub_state)
                || ((wants_load_state || unit.is_in_memory)
                    && unit.read_load_state(host).is_some_and(|state| wanted.contains(&state)))
        };
        units.retain(|unit| wanted.is_empty() || is_wanted(unit));
        Ok(units.into())
    }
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
