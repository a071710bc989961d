//! systemd's units.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use zbus::zvariant::ObjectPath;

use super::bus::{self, Call};
use super::properties::Properties;
use super::{UnitName, name, status, unit_files};
use crate::host::{Host, ReadError};
use crate::text::redact;

pub struct Unit {
    pub name: String,
    /// systemd drops a stopped unit from memory once no other unit refers to it.
    pub is_in_memory: bool,
    description: String,
    /// This is empty unless the unit is in memory. [`Self::read_load_state`] works for any unit.
    pub load_state: String,
    pub active_state: String,
    pub sub_state: String,
    pub(super) path: String,
    /// The type and the path of the job that is queued or running for it.
    pub(super) job: Option<(String, String)>,
    /// The details that have been asked for. systemd may have had no value for some.
    requested: RefCell<Vec<Detail>>,
    fetched: RefCell<Properties>,
}

/// A property that takes a call for each unit.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Restarts,
    Result,
    Since,
    Started,
    FileState,
    Memory,
    LoadState,
    Description,
}

impl Detail {
    fn property(self, unit: &Unit) -> &'static str {
        match self {
            Self::Restarts => "NRestarts",
            Self::Result => "Result",
            Self::Since => since_property(&unit.active_state),
            Self::Started => "ExecMainStartTimestamp",
            Self::FileState => "UnitFileState",
            Self::Memory => "MemoryCurrent",
            Self::LoadState => "LoadState",
            Self::Description => "Description",
        }
    }

    /// Returns the D-Bus interface that has the property, or `None` if there is nothing to ask of this unit.
    fn interface(self, unit: &Unit) -> Option<String> {
        match (self, unit.kind()) {
            (Self::LoadState | Self::Description, _) => (!unit.is_in_memory).then(|| "Unit".to_owned()),
            // systemd has forgotten how such a unit ran.
            _ if !unit.is_in_memory && self != Self::FileState => None,
            (Self::Since | Self::FileState, _) => Some("Unit".to_owned()),
            (_, "device" | "target") => None,
            (Self::Restarts | Self::Started, kind) if kind != "service" => None,
            _ => Some(name::type_interface(&unit.name)),
        }
    }
}

/// Names the property that has the time at which a unit entered this state, as `systemctl status` chooses it.
/// `StateChangeTimestamp` would not do, since a reload moves it.
pub(super) fn since_property(active_state: &str) -> &'static str {
    match active_state {
        "active" | "reloading" | "refreshing" => "ActiveEnterTimestamp",
        "inactive" | "failed" => "InactiveEnterTimestamp",
        "activating" => "InactiveExitTimestamp",
        "deactivating" => "ActiveExitTimestamp",
        _ => "StateChangeTimestamp",
    }
}

/// The units that systemd has in memory, which include all that run or have failed.
pub fn list(host: &Host) -> Option<Vec<Unit>> {
    type Row<'m> = (&'m str, &'m str, &'m str, &'m str, &'m str, &'m str, ObjectPath<'m>, u32, &'m str, ObjectPath<'m>);
    let unit = |(name, description, load, active, sub, _following, path, job_id, job_type, job_path): Row| Unit {
        name: name.to_owned(),
        is_in_memory: true,
        description: description.to_owned(),
        load_state: load.to_owned(),
        active_state: active.to_owned(),
        sub_state: sub.to_owned(),
        path: path.to_string(),
        job: (job_id != 0).then(|| (job_type.to_owned(), job_path.to_string())),
        requested: RefCell::default(),
        fetched: RefCell::default(),
    };
    let body = bus::ask(host, &[Call::ListUnits])?.pop().flatten().map(|reply| reply.body());
    let rows = body.as_ref().and_then(|body| body.deserialize::<Vec<Row>>().ok());
    let malformed = || ReadError { source: "ListUnits".into(), cause: crate::host::Cause::Malformed };
    Some(host.known("systemd's units", rows.ok_or_else(malformed))?.into_iter().map(unit).collect())
}

/// The installed units that are not among `in_memory`. Only their names are read, since asking systemd about one makes
/// it parse the unit's files.
pub fn not_in_memory(host: &Host, in_memory: &[Unit]) -> Vec<Unit> {
    let names: BTreeSet<&str> = in_memory.iter().map(|unit| unit.name.as_str()).collect();
    unit_files::others(host, &names).into_iter().map(Unit::stopped).collect()
}

/// Like [`not_in_memory`], for a caller that wants one name. systemd is asked, so this also finds an instance of a
/// template, and works where the directories cannot be listed. If there is no such unit it returns the others, from
/// which the nearest names can be suggested.
pub fn named_not_in_memory(host: &Host, in_memory: &[Unit], wanted: &str) -> Vec<Unit> {
    if in_memory.iter().any(|unit| unit.name == wanted) {
        return Vec::new();
    }
    let main_name = |unit: UnitName| {
        let path = name::object_path(unit.as_str());
        status::id_if_it_exists(
            Properties::read(host, &[(&path, "Unit")], &["Id", "LoadState", "ActiveState"])?.first()?,
        )
    };
    match UnitName::parse(wanted).ok().filter(|unit| !name::is_template(unit.as_str())).and_then(main_name) {
        Some(name) if name == wanted => vec![Unit::stopped(name)],
        _ => host.without_gaps(|| not_in_memory(host, in_memory)),
    }
}

/// Asks for one detail of many units, in one pipelined exchange for each property that it takes.
pub fn fetch(host: &Host, units: &[&Unit], detail: Detail) {
    let mut by_property: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for unit in units.iter().filter(|unit| !unit.requested.borrow().contains(&detail)) {
        unit.requested.borrow_mut().push(detail);
        if let Some(interface) = detail.interface(unit) {
            by_property.entry(detail.property(unit)).or_default().push((unit, interface));
        }
    }
    for (property, wanted) in by_property {
        let objects: Vec<_> = wanted.iter().map(|(unit, interface)| (unit.path.as_str(), interface.as_str())).collect();
        let Some(all) = Properties::read(host, &objects, &[property]) else { return };
        for ((unit, _), found) in wanted.iter().zip(all) {
            unit.fetched.borrow_mut().merge(found);
        }
    }
}

/// For each of these active units, whether it stops by itself as a matter of course: it was started by a timer, a path,
/// a connection, a call on the bus, a login or `systemd-run`.
pub fn on_demand(host: &Host, units: &[&Unit]) -> Option<Vec<bool>> {
    const PREFIXES: [&str; 5] = ["run-", "user@", "user-runtime-dir@", "getty@", "systemd-coredump@"];
    let ask = |interface, name| {
        Properties::read(host, &units.iter().map(|unit| (unit.path.as_str(), interface)).collect::<Vec<_>>(), &[name])
    };
    let is_on_demand = |((unit, of_unit), of_service): ((&&Unit, Properties), Properties)| {
        let is_routine_trigger = |trigger: &String| match name::kind(trigger) {
            "socket" => unit.name.contains('@'),
            _ => true,
        };
        PREFIXES.iter().any(|prefix| unit.name.starts_with(prefix))
            || of_unit.names("TriggeredBy").iter().any(is_routine_trigger)
            || (of_service.text("BusName").is_some() && unit.file_state(host).as_deref() != Some("enabled"))
    };
    let (triggers, bus_names) = (ask("Unit", "TriggeredBy")?, ask("Service", "BusName")?);
    Some(units.iter().zip(triggers).zip(bus_names).map(is_on_demand).collect())
}

impl Unit {
    fn stopped(name: String) -> Self {
        Self {
            path: name::object_path(&name),
            name,
            is_in_memory: false,
            description: String::new(),
            load_state: String::new(),
            active_state: "inactive".to_owned(),
            sub_state: "dead".to_owned(),
            job: None,
            requested: RefCell::default(),
            fetched: RefCell::default(),
        }
    }

    pub fn kind(&self) -> &str {
        name::kind(&self.name)
    }

    /// A transient unit's description is its command line.
    pub fn description(&self, host: &Host) -> Option<String> {
        let listed = self.is_in_memory.then(|| self.description.clone());
        let text = listed.or_else(|| self.detail(host, Detail::Description, Properties::text))?;
        Some(redact::text(&text).into_owned())
    }

    pub fn read_load_state(&self, host: &Host) -> Option<String> {
        let listed = self.is_in_memory.then(|| self.load_state.clone());
        listed.or_else(|| self.detail(host, Detail::LoadState, Properties::text))
    }

    pub fn job_type(&self) -> Option<String> {
        Some(self.job.as_ref()?.0.clone())
    }

    fn detail<T>(&self, host: &Host, detail: Detail, get: impl Fn(&Properties, &str) -> Option<T>) -> Option<T> {
        fetch(host, &[self], detail);
        get(&self.fetched.borrow(), detail.property(self))
    }

    pub fn restarts(&self, host: &Host) -> Option<u32> {
        self.detail(host, Detail::Restarts, Properties::get)
    }

    pub fn result(&self, host: &Host) -> Option<String> {
        self.detail(host, Detail::Result, Properties::text)
    }

    pub fn since(&self, host: &Host) -> Option<Timestamp> {
        self.detail(host, Detail::Since, Properties::time)
    }

    /// Returns when a service's main process started.
    pub fn started(&self, host: &Host) -> Option<Timestamp> {
        self.detail(host, Detail::Started, Properties::time)
    }

    pub fn file_state(&self, host: &Host) -> Option<String> {
        self.detail(host, Detail::FileState, Properties::text)
    }

    pub fn memory_bytes(&self, host: &Host) -> Option<u64> {
        self.detail(host, Detail::Memory, Properties::amount)
    }
}
