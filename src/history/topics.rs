//! The kinds of thing whose changes are recorded, and how each is listed.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use fleetmind_actors::history::Inventory;
use jiff::Timestamp;

use super::gauges::{is_of_container, is_passing};
use super::listener_names;
use crate::answer::{Gap, GapKind};
use crate::host::interface::{self, Interface};
use crate::host::systemd::units::{self, Detail, Unit};
use crate::host::{Host, device_ids, kernel, modules, mount, package, socket, sysctl};
use crate::text::readable;

pub(super) struct Topic {
    /// Its inventory's, in the store.
    pub name: &'static str,
    pub kind: &'static str,
    /// It is looked at once in this many samples.
    pub every: u64,
    pub at_boot: AtBoot,
    /// Given what it found last time. `None` if a note on the host says why it cannot tell.
    pub look: fn(&Look, &Inventory) -> Option<Inventory>,
    /// Whether going from the one state to the other is worth telling.
    pub tells: fn(Option<&str>, Option<&str>) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AtBoot {
    Compare,
    /// Compared once the host is up, so that only what did not come back is told.
    Wait,
    Forget,
}

const fn topic(
    name: &'static str,
    kind: &'static str,
    every: u64,
    look: fn(&Look, &Inventory) -> Option<Inventory>,
) -> Topic {
    Topic { name, kind, every, at_boot: AtBoot::Wait, look, tells: |_, _| true }
}

fn both(before: Option<&str>, after: Option<&str>) -> bool {
    before.is_some() && after.is_some()
}

fn either_failed(before: Option<&str>, after: Option<&str>) -> bool {
    before.into_iter().chain(after).any(|state| state.starts_with(FAILED))
}

const FAILED: &str = "failed";
pub(super) const RAREST: u64 = 12;

pub(super) const PACKAGES: Topic = Topic { at_boot: AtBoot::Compare, ..topic("packages", "package", 3, packages) };
pub(super) const LISTENERS: Topic = topic("listeners", "listener", 1, listeners);

/// systemd is last, since it may keep the rest waiting.
pub(super) const TOPICS: [Topic; 13] = [
    Topic { at_boot: AtBoot::Compare, ..topic("kernel", "kernel", RAREST, kernel) },
    PACKAGES,
    LISTENERS,
    topic("mounts", "mount", 1, mounts),
    topic("addresses", "address", 1, addresses),
    topic("network interfaces", "device", 1, links),
    topic("disks", "device", 6, |look, _| {
        look.devices("disk", device_ids::disks(look.host), |bytes| readable::bytes(bytes as f64))
    }),
    topic("PCI devices", "device", 6, |look, _| look.devices("pci", device_ids::pci(look.host), |ids| ids)),
    topic("USB devices", "device", 6, |look, _| look.devices("usb", device_ids::usb(look.host), |ids| ids)),
    topic("modules", "module", 6, |look, _| {
        look.whole(modules::list(look.host).into_iter().map(|module| (module.name, "loaded".to_owned())))
    }),
    Topic { tells: both, ..topic("sysctls", "sysctl", RAREST, sysctls) },
    Topic { tells: either_failed, ..topic("units", "unit", 6, unit_states) },
    Topic { tells: both, at_boot: AtBoot::Forget, ..topic("service starts", "restart", 6, service_starts) },
];

/// What spares the next survey its dearest reads.
#[derive(Clone, Default)]
pub(super) struct Hints {
    listener_inodes: BTreeSet<u64>,
    packages_written_at: Option<Vec<Timestamp>>,
}

/// One survey's view of the host.
pub(super) struct Look<'a> {
    host: &'a Host<'a>,
    pub hints: RefCell<Hints>,
    interfaces: Shared<Vec<Interface>>,
    units: Shared<Vec<Unit>>,
}

/// What several topics read, or why none of them can.
type Shared<T> = OnceCell<Result<T, Vec<Gap>>>;

impl<'a> Look<'a> {
    pub fn new(host: &'a Host<'a>, hints: Hints) -> Self {
        Self { host, hints: RefCell::new(hints), interfaces: OnceCell::new(), units: OnceCell::new() }
    }

    /// What could not be read must not pass for what has gone.
    fn if_all_read<T>(&self, found: T) -> Option<T> {
        self.host.gaps().is_empty().then_some(found)
    }

    fn whole(&self, items: impl IntoIterator<Item = (String, String)>) -> Option<Inventory> {
        self.if_all_read(items.into_iter().collect())
    }

    fn devices<T>(&self, bus: &str, found: Vec<(String, T)>, describe: fn(T) -> String) -> Option<Inventory> {
        self.whole(found.into_iter().map(|(name, about)| (format!("{bus} {name}"), describe(about))))
    }

    fn shared<'s, T>(&self, cell: &'s Shared<T>, read: impl FnOnce() -> Option<T>) -> Option<&'s T> {
        let found = cell.get_or_init(|| read().ok_or_else(|| self.host.take_gaps())).as_ref();
        found.err().into_iter().flatten().for_each(|note| self.host.note(note.clone()));
        found.ok()
    }

    fn interfaces(&self) -> Option<impl Iterator<Item = &Interface>> {
        let all = self.shared(&self.interfaces, || self.if_all_read(interface::list(self.host)))?;
        Some(all.iter().filter(|interface| !is_of_container(interface)))
    }

    fn units(&self) -> Option<&Vec<Unit>> {
        self.shared(&self.units, || units::list(self.host))
    }
}

/// Several things of one name become one.
fn joined(items: impl Iterator<Item = (String, String)>) -> Inventory {
    let mut by_name: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (name, state) in items {
        by_name.entry(name).or_default().insert(state);
    }
    by_name.into_iter().map(|(name, states)| (name, Vec::from_iter(states).join(", "))).collect()
}

fn kernel(look: &Look, known: &Inventory) -> Option<Inventory> {
    let kernel = kernel::read(look.host);
    let found = [("release", Some(kernel.release?)), ("cmdline", kernel.cmdline)];
    Some(
        found
            .into_iter()
            .filter_map(|(name, state)| Some((name.to_owned(), state.or(known.get(name).cloned())?)))
            .collect(),
    )
}

fn packages(look: &Look, known: &Inventory) -> Option<Inventory> {
    let written_at = Some(package::written_at(look.host));
    if look.hints.borrow().packages_written_at == written_at {
        return Some(known.clone());
    }
    let packages = package::list(look.host);
    // That the packages of some other manager are left out does not make this list any less whole.
    if packages.is_empty() || look.host.gaps().iter().any(|gap| gap.kind != GapKind::Truncated) {
        return None;
    }
    look.hints.borrow_mut().packages_written_at = written_at;
    Some(joined(packages.into_iter().map(|package| match (package.version.unwrap_or_default(), package.revision) {
        (version, Some(revision)) => {
            (format!("{} (snap)", package.name), format!("{version} ({revision})").trim().to_owned())
        }
        (version, None) => (package.name, version),
    })))
}

fn listeners(look: &Look, known: &Inventory) -> Option<Inventory> {
    let sockets = look.if_all_read(socket::listeners(look.host))?;
    let mut hints = look.hints.borrow_mut();
    let names = |socket: &socket::Socket| {
        let Some(socket::Endpoint::Inet(address)) = &socket.local else { return Vec::new() };
        let name = listener_names::name(socket.protocol(), address, socket.interface.as_deref());
        // /proc/net tells no interface, which is no sign that a listener has left the one that it had.
        let earlier =
            known.keys().filter(|old| socket.is_from_proc_net && listener_names::without_interface(old) == name);
        Some(earlier.cloned().collect::<Vec<_>>()).filter(|names| !names.is_empty()).unwrap_or_else(|| vec![name])
    };
    let named = sockets.iter().flat_map(|owned| names(&owned.socket).into_iter().map(move |name| (name, owned)));
    let inventory = joined(named.map(|(name, owned)| {
        // Finding an owner means reading every process's descriptors.
        let is_old = owned.socket.inode.is_none_or(|inode| hints.listener_inodes.contains(&inode));
        let owner = || owned.owners(look.host).first()?.name.clone();
        let known = || known.get(&name).cloned();
        let owner = if is_old { known().or_else(owner) } else { owner().or_else(known) };
        (name, owner.unwrap_or_else(|| listener_names::UNKNOWN_OWNER.to_owned()))
    }));
    hints.listener_inodes = sockets.iter().filter_map(|owned| owned.socket.inode).collect();
    Some(inventory)
}

fn mounts(look: &Look, _: &Inventory) -> Option<Inventory> {
    let mounts = mount::list(look.host, false);
    let lasting = mounts.iter().filter(|mount| !is_passing(mount) && !mount.entry.is_covered).map(|mount| &mount.entry);
    look.whole(lasting.map(|entry| {
        let mode = if entry.is_read_only() { "ro" } else { "rw" };
        (entry.path.to_string_lossy().into_owned(), format!("{} ({}, {mode})", entry.source(), entry.fstype))
    }))
}

fn addresses(look: &Look, _: &Inventory) -> Option<Inventory> {
    let of = |interface: &Interface| {
        let name = interface.name.clone();
        interface.addresses.clone().into_iter().flatten().map(move |address| (address, name.clone()))
    };
    Some(joined(look.interfaces()?.flat_map(of)))
}

fn links(look: &Look, _: &Inventory) -> Option<Inventory> {
    let state =
        |link: &Interface| (format!("net {}", link.name), link.state.clone().unwrap_or_else(|| "unknown".to_owned()));
    Some(look.interfaces()?.map(state).collect())
}

/// One that cannot be read keeps its last value.
fn sysctls(look: &Look, known: &Inventory) -> Option<Inventory> {
    let setting = |parameter: sysctl::Parameter| {
        let value = parameter.value(look.host).or_else(|| known.get(&parameter.name).cloned())?;
        Some((parameter.name, value))
    };
    Some(sysctl::settings(look.host)?.into_iter().filter_map(setting).collect())
}

fn unit_states(look: &Look, _: &Inventory) -> Option<Inventory> {
    let state = |unit: &Unit| match (unit.active_state == FAILED).then(|| unit.result(look.host)).flatten() {
        Some(result) => (unit.name.clone(), format!("{FAILED} ({result})")),
        None => (unit.name.clone(), unit.active_state.clone()),
    };
    look.whole(look.units()?.iter().filter(|unit| unit.kind() != "device").map(state))
}

/// Of the services that are meant to keep running. One that a timer starts again and again is not among them.
fn service_starts(look: &Look, known: &Inventory) -> Option<Inventory> {
    let is_lasting = |unit: &&Unit| {
        let is_in_between = known.contains_key(&unit.name) && unit.active_state.ends_with("activating");
        unit.kind() == "service"
            && (unit.sub_state == "running" || unit.sub_state.starts_with("auto-restart") || is_in_between)
    };
    let services: Vec<&Unit> = look.units()?.iter().filter(is_lasting).collect();
    units::fetch(look.host, &services, Detail::Started);
    look.whole(services.into_iter().filter_map(|service| {
        let started = format!("started {}", service.started(look.host)?);
        let counted = || match service.restarts(look.host) {
            Some(count @ 1..) => format!("{started}, automatic restart {count}"),
            _ => started.clone(),
        };
        let same = known.get(&service.name).filter(|state| state.starts_with(&started)).cloned();
        Some((service.name.clone(), same.unwrap_or_else(counted)))
    }))
}
