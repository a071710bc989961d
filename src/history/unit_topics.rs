//! Units that were stopped and started again, and units that were enabled, disabled or masked.

use fleetmind_actors::history::Inventory;

use super::kinds::UNIT;
use super::topics::{SurveyContext, Topic, topic};
use crate::host::systemd::enablement::{self, ENABLED};
use crate::host::systemd::units::{self, Unit};
use crate::platform::sources;

const ACTIVE: &str = "active";
const STOPPED: &str = "stopped";
/// The state of a unit whose stops are routine.
const ON_DEMAND: &str = "on demand";
/// A stopped unit is remembered so that its next start can be told. Instances of templates could add up for ever.
const MAX_STOPPED: usize = 500;

pub(super) const STOPS: Topic = Topic {
    is_reported: |before, after| {
        matches!((before, after), (Some(ACTIVE), Some(STOPPED)) | (Some(STOPPED), Some(ACTIVE)))
    },
    happened_at: |context, name| {
        Some(context.units()?.iter().find(|unit| unit.name == name)?.since(context.host)?.as_millisecond())
    },
    ..topic("unit stops", UNIT, 6, lasting_units)
};

pub(super) const ENABLEMENT: Topic = Topic {
    when_unlisted: |other| Some(if other == ENABLED { "disabled" } else { "unmasked" }),
    own_source: Some(&sources::UNIT_FILES),
    ..topic("units that are enabled or masked", UNIT, 6, |context, _| {
        let states = context.host.known("enabled and masked units", enablement::list(context.host))?;
        Some(states.into_iter().map(|(name, state)| (name, state.to_owned())).collect())
    })
};

/// Lists the units that are meant to stay active, and those of them that no longer are. One that has failed is left to
/// the topic of failures.
fn lasting_units(context: &SurveyContext, known: &Inventory) -> Option<Inventory> {
    let units = context.units()?;
    let can_last = |unit: &&Unit| matches!(unit.kind(), "service" | "timer" | "socket" | "path");
    let is_new = |unit: &&Unit| unit.active_state == ACTIVE && !known.contains_key(&unit.name);
    // systemd forgets a stopped unit, so this is asked while it runs.
    let new: Vec<&Unit> = units.iter().filter(can_last).filter(is_new).collect();
    let on_demand = units::on_demand(context.host, &new)?;
    let first_state = |(unit, is_on_demand): (&&Unit, bool)| {
        (unit.name.clone(), if is_on_demand { ON_DEMAND } else { ACTIVE }.to_owned())
    };
    let mut inventory: Inventory = new.iter().zip(on_demand).map(first_state).collect();
    let states: std::collections::HashMap<&str, &str> =
        units.iter().map(|unit| (unit.name.as_str(), unit.active_state.as_str())).collect();
    let has_room = known.values().filter(|state| *state == STOPPED).count() < MAX_STOPPED;
    for (name, old) in known {
        let state = match (old.as_str(), states.get(name.as_str()).copied().unwrap_or("inactive")) {
            (_, "failed") | (ON_DEMAND, "inactive") => continue,
            (STOPPED, "inactive") if !has_room => continue,
            (_, "inactive") => STOPPED,
            (STOPPED, ACTIVE) => ACTIVE,
            (old, _) => old,
        };
        inventory.insert(name.clone(), state.to_owned());
    }
    Some(inventory)
}
