//! The kinds of thing whose changes are recorded, and how each is listed.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use fleetmind_actors::history::Inventory;
use jiff::Timestamp;

use super::gauges::{is_container_link, is_transient};
use super::kinds::{LISTENER, UNIT};
use super::{firewall_topic, listener_names, unit_topics, workload_topics};
use crate::answer::{Gap, GapKind};
use crate::helper::Reply;
use crate::host::interface::{self, Interface};
use crate::host::systemd::units::{self, Detail, Unit};
use crate::host::{Host, device_ids, kernel, modules, mount, package, socket, sysctl};
use crate::platform::source::Source;
use crate::text::readable;

pub(super) struct Topic {
    /// The name of the topic's inventory in the store.
    pub name: &'static str,
    pub kind: &'static str,
    /// The topic is listed once in this many surveys.
    pub every: u64,
    pub at_boot: AtBoot,
    /// Lists the topic, given its last inventory. If that fails it returns `None`, and a gap on the host says why.
    pub list: fn(&SurveyContext, &Inventory) -> Option<Inventory>,
    /// Whether a move from the first state to the second is recorded as a change.
    pub is_reported: fn(Option<&str>, Option<&str>) -> bool,
    /// The word for a subject that the inventory lacks, given its state on the other side of the change.
    pub when_unlisted: fn(&str) -> Option<&'static str>,
    /// The true time of a subject's change, where the host knows it.
    pub happened_at: fn(&SurveyContext, &str) -> Option<i64>,
    /// This is set for a topic that many daemons may not read. Only a list that could hold its changes says so, and a
    /// snap does not try a source that is hidden from it.
    pub own_source: Option<&'static Source>,
}

/// What happens to a topic's inventory after a reboot.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AtBoot {
    /// The inventory is compared at once.
    Compare,
    /// The inventory is compared once the host has settled, so that only what did not come back counts as a change.
    Wait,
    /// The inventory is emptied, since a reboot changes all of it.
    Forget,
}

pub(super) const fn topic(
    name: &'static str,
    kind: &'static str,
    every: u64,
    list: fn(&SurveyContext, &Inventory) -> Option<Inventory>,
) -> Topic {
    Topic {
        name,
        kind,
        every,
        at_boot: AtBoot::Wait,
        list,
        is_reported: |_, _| true,
        when_unlisted: |_| None,
        happened_at: |_, _| None,
        own_source: None,
    }
}

fn exists_before_and_after(before: Option<&str>, after: Option<&str>) -> bool {
    before.is_some() && after.is_some()
}

fn either_failed(before: Option<&str>, after: Option<&str>) -> bool {
    before.into_iter().chain(after).any(|state| state.starts_with(FAILED))
}

const FAILED: &str = "failed";
pub(super) const SERVICE_STARTS: &str = "service starts";
pub(super) const LONGEST_PERIOD: u64 = 12;

pub(super) const PACKAGES: Topic = Topic { at_boot: AtBoot::Compare, ..topic("packages", "package", 3, packages) };
pub(super) const LISTENERS: Topic = topic("listeners", LISTENER, 1, listeners);

/// systemd is last, since it may keep the rest waiting.
pub(super) const TOPICS: [Topic; 18] = [
    Topic { at_boot: AtBoot::Compare, ..topic("kernel", "kernel", LONGEST_PERIOD, kernel) },
    PACKAGES,
    LISTENERS,
    topic("mounts", "mount", 1, mounts),
    topic("addresses", "address", 1, addresses),
    topic("network interfaces", "device", 1, links),
    topic("disks", "device", 6, |context, _| {
        context.devices("disk", device_ids::disks(context.host), |bytes| readable::bytes(bytes as f64))
    }),
    topic("PCI devices", "device", 6, |context, _| context.devices("pci", device_ids::pci(context.host), |ids| ids)),
    topic("USB devices", "device", 6, |context, _| context.devices("usb", device_ids::usb(context.host), |ids| ids)),
    topic("modules", "module", 6, |context, _| {
        context.inventory_if_all_read(
            modules::list(context.host).into_iter().map(|module| (module.name, "loaded".to_owned())),
        )
    }),
    Topic { is_reported: exists_before_and_after, ..topic("sysctls", "sysctl", LONGEST_PERIOD, sysctls) },
    workload_topics::CONTAINERS,
    workload_topics::CRON_JOBS,
    firewall_topic::FIREWALL_RULES,
    unit_topics::ENABLEMENT,
    Topic { is_reported: either_failed, ..topic("units", UNIT, 6, unit_states) },
    unit_topics::STOPS,
    Topic {
        is_reported: exists_before_and_after,
        at_boot: AtBoot::Forget,
        ..topic(SERVICE_STARTS, "restart", 6, service_starts)
    },
];

/// What lets the next survey skip its costliest reads.
#[derive(Clone, Default)]
pub(super) struct Hints {
    listener_inodes: BTreeSet<u64>,
    packages_written_at: Option<Vec<Timestamp>>,
}

/// One survey's view of the host.
pub(super) struct SurveyContext<'a> {
    pub host: &'a Host<'a>,
    pub hints: RefCell<Hints>,
    /// The helper's reply, if it was asked for this survey.
    pub firewall: Option<&'a Reply>,
    interfaces: Shared<Vec<Interface>>,
    units: Shared<Vec<Unit>>,
}

/// Caches something that several topics read, or the gaps of the failed read.
type Shared<T> = OnceCell<Result<T, Vec<Gap>>>;

impl<'a> SurveyContext<'a> {
    pub fn new(host: &'a Host<'a>, hints: Hints) -> Self {
        Self { host, hints: RefCell::new(hints), firewall: None, interfaces: OnceCell::new(), units: OnceCell::new() }
    }

    /// Returns `None` if any gap was noted, since what could not be read must not be recorded as gone.
    fn if_all_read<T>(&self, found: T) -> Option<T> {
        self.host.gaps().is_empty().then_some(found)
    }

    fn inventory_if_all_read(&self, items: impl IntoIterator<Item = (String, String)>) -> Option<Inventory> {
        self.if_all_read(items.into_iter().collect())
    }

    fn devices<T>(&self, bus: &str, found: Vec<(String, T)>, describe: fn(T) -> String) -> Option<Inventory> {
        self.inventory_if_all_read(found.into_iter().map(|(name, about)| (format!("{bus} {name}"), describe(about))))
    }

    fn shared<'s, T>(&self, cell: &'s Shared<T>, read: impl FnOnce() -> Option<T>) -> Option<&'s T> {
        match cell.get_or_init(|| read().ok_or_else(|| self.host.take_gaps())) {
            Ok(value) => Some(value),
            Err(gaps) => {
                for gap in gaps {
                    self.host.note(gap.clone());
                }
                None
            }
        }
    }

    fn interfaces(&self) -> Option<impl Iterator<Item = &Interface>> {
        let all = self.shared(&self.interfaces, || self.if_all_read(interface::list(self.host)))?;
        Some(all.iter().filter(|interface| !is_container_link(interface)))
    }

    pub fn units(&self) -> Option<&Vec<Unit>> {
        self.shared(&self.units, || units::list(self.host))
    }
}

/// Makes an inventory. The states of items that share a name are joined with commas.
pub(super) fn joined(items: impl Iterator<Item = (String, String)>) -> Inventory {
    let mut by_name: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (name, state) in items {
        by_name.entry(name).or_default().insert(state);
    }
    by_name.into_iter().map(|(name, states)| (name, Vec::from_iter(states).join(", "))).collect()
}

fn kernel(context: &SurveyContext, known: &Inventory) -> Option<Inventory> {
    let kernel = kernel::read(context.host);
    let found = [("release", Some(kernel.release?)), ("cmdline", kernel.cmdline)];
    Some(
        found
            .into_iter()
            .filter_map(|(name, state)| Some((name.to_owned(), state.or(known.get(name).cloned())?)))
            .collect(),
    )
}

fn packages(context: &SurveyContext, known: &Inventory) -> Option<Inventory> {
    let written_at = Some(package::written_at(context.host));
    if context.hints.borrow().packages_written_at == written_at {
        return Some(known.clone());
    }
    let packages = package::list(context.host);
    // A truncated list still counts, since it only lacks the packages of an unsupported manager.
    if packages.is_empty() || context.host.gaps().iter().any(|gap| gap.kind != GapKind::Truncated) {
        return None;
    }
    context.hints.borrow_mut().packages_written_at = written_at;
    let mut inventory =
        joined(packages.into_iter().map(|package| match (package.version.unwrap_or_default(), package.revision) {
            (version, Some(revision)) => {
                (format!("{} (snap)", package.name), format!("{version} ({revision})").trim().to_owned())
            }
            (version, None) => (package.name, version),
        }));
    // The first release stored rpm's keys as a package. Leaving them out must not be recorded as a removal.
    inventory.extend(known.get(package::RPM_KEY).map(|keys| (package::RPM_KEY.to_owned(), keys.clone())));
    Some(inventory)
}

fn listeners(context: &SurveyContext, known: &Inventory) -> Option<Inventory> {
    let sockets = context.if_all_read(socket::listeners(context.host))?;
    let mut hints = context.hints.borrow_mut();
    let names = |socket: &socket::Socket| {
        let Some(socket::Endpoint::Inet(address)) = &socket.local else { return Vec::new() };
        let name = listener_names::name(socket.protocol(), address, socket.interface.as_deref());
        // /proc/net does not give a socket's interface, so the listener keeps its earlier name and is not recorded as
        // changed.
        let earlier =
            known.keys().filter(|old| socket.is_from_proc_net && listener_names::without_interface(old) == name);
        let earlier: Vec<String> = earlier.cloned().collect();
        if earlier.is_empty() { vec![name] } else { earlier }
    };
    let named = sockets.iter().flat_map(|owned| names(&owned.socket).into_iter().map(move |name| (name, owned)));
    let inventory = joined(named.map(|(name, owned)| {
        // Finding an owner means reading every process's descriptors.
        let is_old = owned.socket.inode.is_none_or(|inode| hints.listener_inodes.contains(&inode));
        let owner = || owned.owners(context.host).first()?.name.clone();
        let known = || known.get(&name).cloned();
        let owner = if is_old { known().or_else(owner) } else { owner().or_else(known) };
        (name, owner.unwrap_or_else(|| listener_names::UNKNOWN_OWNER.to_owned()))
    }));
    hints.listener_inodes = sockets.iter().filter_map(|owned| owned.socket.inode).collect();
    Some(inventory)
}

fn mounts(context: &SurveyContext, _: &Inventory) -> Option<Inventory> {
    let mounts = mount::list(context.host, false);
    let lasting =
        mounts.iter().filter(|mount| !is_transient(mount) && !mount.entry.is_covered).map(|mount| &mount.entry);
    context.inventory_if_all_read(lasting.map(|entry| {
        let mode = if entry.is_read_only() { "ro" } else { "rw" };
        (entry.path.to_string_lossy().into_owned(), format!("{} ({}, {mode})", entry.source(), entry.fstype))
    }))
}

fn addresses(context: &SurveyContext, _: &Inventory) -> Option<Inventory> {
    let addresses_of = |interface: &Interface| {
        let name = interface.name.clone();
        interface.addresses.clone().into_iter().flatten().map(move |address| (address, name.clone()))
    };
    Some(joined(context.interfaces()?.flat_map(addresses_of)))
}

fn links(context: &SurveyContext, _: &Inventory) -> Option<Inventory> {
    let state =
        |link: &Interface| (format!("net {}", link.name), link.state.clone().unwrap_or_else(|| "unknown".to_owned()));
    Some(context.interfaces()?.map(state).collect())
}

/// A sysctl that cannot be read keeps its last value.
fn sysctls(context: &SurveyContext, known: &Inventory) -> Option<Inventory> {
    let setting = |parameter: sysctl::Parameter| {
        let value = parameter.value(context.host).or_else(|| known.get(&parameter.name).cloned())?;
        Some((parameter.name, value))
    };
    Some(sysctl::settings(context.host)?.into_iter().filter_map(setting).collect())
}

fn unit_states(context: &SurveyContext, _: &Inventory) -> Option<Inventory> {
    let state = |unit: &Unit| match (unit.active_state == FAILED).then(|| unit.result(context.host)).flatten() {
        Some(result) => (unit.name.clone(), format!("{FAILED} ({result})")),
        None => (unit.name.clone(), unit.active_state.clone()),
    };
    context.inventory_if_all_read(context.units()?.iter().filter(|unit| unit.kind() != "device").map(state))
}

/// Lists when each long-running service started. One that a timer starts again and again is left out.
fn service_starts(context: &SurveyContext, known: &Inventory) -> Option<Inventory> {
    let is_lasting = |unit: &&Unit| {
        let is_in_between = known.contains_key(&unit.name) && unit.active_state.ends_with("activating");
        unit.kind() == "service"
            && (unit.sub_state == "running" || unit.sub_state.starts_with("auto-restart") || is_in_between)
    };
    let services: Vec<&Unit> = context.units()?.iter().filter(is_lasting).collect();
    units::fetch(context.host, &services, Detail::Started);
    context.inventory_if_all_read(services.into_iter().filter_map(|service| {
        let started = format!("started {}", service.started(context.host)?);
        let counted = || match service.restarts(context.host) {
            Some(count @ 1..) => format!("{started}, automatic restart {count}"),
            _ => started.clone(),
        };
        let same = known.get(&service.name).filter(|state| state.starts_with(&started)).cloned();
        Some((service.name.clone(), same.unwrap_or_else(counted)))
    }))
}
