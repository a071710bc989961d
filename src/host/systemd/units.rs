//! The loaded units.

use std::cell::RefCell;

use jiff::Timestamp;
use zbus::zvariant::ObjectPath;

use super::bus::{self, Call};
use super::name;
use super::properties::Properties;
use crate::host::{Host, ReadError};
use crate::text::redact;

pub struct Unit {
    pub name: String,
    description: String,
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
}

impl Detail {
    fn property(self) -> &'static str {
        match self {
            Self::Restarts => "NRestarts",
            Self::Result => "Result",
            Self::Since => "StateChangeTimestamp",
            Self::Started => "ExecMainStartTimestamp",
            Self::FileState => "UnitFileState",
            Self::Memory => "MemoryCurrent",
        }
    }

    /// Returns the D-Bus interface that has the property, or `None` if this type of unit lacks it.
    fn interface(self, unit: &Unit) -> Option<String> {
        match (self, unit.kind()) {
            (Self::Since | Self::FileState, _) => Some("Unit".to_owned()),
            (_, "device" | "target") => None,
            (Self::Restarts | Self::Started, kind) if kind != "service" => None,
            _ => Some(name::type_interface(&unit.name)),
        }
    }
}

pub fn list(host: &Host) -> Option<Vec<Unit>> {
    type Row<'m> = (&'m str, &'m str, &'m str, &'m str, &'m str, &'m str, ObjectPath<'m>, u32, &'m str, ObjectPath<'m>);
    let unit = |(name, description, load, active, sub, _following, path, job_id, job_type, job_path): Row| Unit {
        name: name.to_owned(),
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

/// Asks for one detail of many units in one pipelined exchange.
pub fn fetch(host: &Host, units: &[&Unit], detail: Detail) {
    let mut wanted = Vec::new();
    for unit in units.iter().filter(|unit| !unit.requested.borrow().contains(&detail)) {
        unit.requested.borrow_mut().push(detail);
        if let Some(interface) = detail.interface(unit) {
            wanted.push((unit, interface));
        }
    }
    let objects: Vec<_> = wanted.iter().map(|(unit, interface)| (unit.path.as_str(), interface.as_str())).collect();
    for ((unit, _), found) in
        wanted.iter().zip(Properties::read(host, &objects, &[detail.property()]).unwrap_or_default())
    {
        unit.fetched.borrow_mut().merge(found);
    }
}

impl Unit {
    pub fn kind(&self) -> &str {
        name::kind(&self.name)
    }

    /// A transient unit's description is its command line.
    pub fn description(&self) -> String {
        redact::text(&self.description).into_owned()
    }

    pub fn job_type(&self) -> Option<String> {
        Some(self.job.as_ref()?.0.clone())
    }

    fn detail<T>(&self, host: &Host, detail: Detail, get: impl Fn(&Properties, &str) -> Option<T>) -> Option<T> {
        fetch(host, &[self], detail);
        get(&self.fetched.borrow(), detail.property())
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

/// The names of the unit files in the usual places, for suggesting one that is not loaded.
pub fn installed_names(host: &Host) -> Vec<String> {
    let directories = ["etc/systemd/system", "usr/lib/systemd/system", "lib/systemd/system"];
    let entries = directories.into_iter().flat_map(|directory| host.list(directory).unwrap_or_default());
    entries.filter(|entry| !entry.is_dir).map(|entry| entry.name.to_string_lossy().into_owned()).collect()
}
