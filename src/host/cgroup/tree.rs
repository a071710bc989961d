//! Finding the groups. Version 1 has a tree for each controller, and groups of the same path are taken as one.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::counters::{Counters, Layer};
use super::known;
use crate::host::{Cause, Host, ReadError};

const ROOT: &str = "sys/fs/cgroup";
const MOST_GROUPS: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Controller {
    /// What version 2 has with no controller enabled: pressure, and CPU time.
    Core,
    Cpu,
    CpuAccounting,
    Memory,
    Pids,
    Io,
}

#[derive(Clone, Copy)]
struct Hierarchy {
    directory: &'static str,
    /// `None` is all of them.
    controller: Option<Controller>,
}

const UNIFIED: &[Hierarchy] = &[Hierarchy { directory: "", controller: None }];
const SPLIT: &[Hierarchy] = &[
    Hierarchy { directory: "unified", controller: Some(Controller::Core) },
    Hierarchy { directory: "memory", controller: Some(Controller::Memory) },
    Hierarchy { directory: "cpu", controller: Some(Controller::Cpu) },
    Hierarchy { directory: "cpuacct", controller: Some(Controller::CpuAccounting) },
    Hierarchy { directory: "pids", controller: Some(Controller::Pids) },
    Hierarchy { directory: "blkio", controller: Some(Controller::Io) },
];

pub(super) struct Node {
    pub path: PathBuf,
    /// A bit for each hierarchy that has it.
    hierarchies: u8,
    pub counters: Counters,
    pub at: Instant,
}

pub(in crate::host) struct Scan {
    hierarchies: &'static [Hierarchy],
    /// In order of path, so each is followed by those below it.
    pub(super) nodes: Vec<Node>,
}

impl Hierarchy {
    fn directory_of(self, group: &Path) -> PathBuf {
        Path::new(ROOT).join(self.directory).join(group.strip_prefix("/").unwrap_or(group))
    }
}

impl Scan {
    pub(super) fn take(host: &Host, with_io: bool) -> Result<Self, ReadError> {
        let hierarchies = if host.exists(format!("{ROOT}/cgroup.controllers")) { UNIFIED } else { SPLIT };
        let mut found = BTreeMap::new();
        let walks = hierarchies.iter().enumerate().map(|(index, each)| walk(host, *each, 1 << index, &mut found));
        let failures: Vec<ReadError> = walks.filter_map(Result::err).filter(|error| !error.is_missing()).collect();
        if found.is_empty() {
            return Err(failures.into_iter().next().unwrap_or(ReadError::at(ROOT, Cause::Missing)));
        }
        for error in failures {
            host.known::<()>("some control groups", Err(error));
        }
        let mut scan = Self { hierarchies, nodes: Vec::with_capacity(found.len()) };
        let mut layers = HashMap::new();
        let mut layer_of = |device: &str| *layers.entry(device.to_owned()).or_insert_with(|| layer(host, device));
        for (path, hierarchies) in found {
            let node = Node { path, hierarchies, counters: Counters::default(), at: Instant::now() };
            let text = |controller, names: [&str; 2]| {
                (with_io || controller != Controller::Io).then(|| scan.text(host, &node, controller, names))?
            };
            let counters = Counters::read(text, &mut layer_of);
            scan.nodes.push(Node { counters, ..node });
        }
        // Half a scan must not become the next call's baseline.
        if host.is_cancelled() { Err(ReadError::at(ROOT, Cause::Cancelled)) } else { Ok(scan) }
    }

    pub(super) fn find(&self, path: &Path) -> Option<&Node> {
        self.nodes.binary_search_by(|node| node.path.as_path().cmp(path)).ok().map(|index| &self.nodes[index])
    }

    /// One of a controller's files, by its names in version 2 and in version 1. An empty name is no file.
    pub(super) fn text(&self, host: &Host, node: &Node, controller: Controller, [v2, v1]: [&str; 2]) -> Option<String> {
        let hierarchy = self.hierarchies_of(node).find(|each| each.controller.is_none_or(|own| own == controller))?;
        let name = Some(if hierarchy.controller.is_none() { v2 } else { v1 }).filter(|name| !name.is_empty())?;
        known(host, name, node, host.text(hierarchy.directory_of(&node.path).join(name)))
    }

    pub(super) fn any_directory(&self, node: &Node) -> Option<PathBuf> {
        self.hierarchies_of(node).next().map(|hierarchy| hierarchy.directory_of(&node.path))
    }

    fn hierarchies_of(&self, node: &Node) -> impl Iterator<Item = &Hierarchy> {
        let bits = node.hierarchies;
        self.hierarchies.iter().enumerate().filter(move |(index, _)| bits >> index & 1 == 1).map(|(_, each)| each)
    }
}

fn layer(host: &Host, device: &str) -> Layer {
    let has = |others: &str| host.list(format!("sys/dev/block/{device}/{others}")).is_ok_and(|all| !all.is_empty());
    match has("slaves") {
        true if has("holders") => Layer::Middle,
        true => Layer::Top,
        false => Layer::Bottom,
    }
}

fn walk(host: &Host, hierarchy: Hierarchy, bit: u8, found: &mut BTreeMap<PathBuf, u8>) -> Result<(), ReadError> {
    let mut waiting = vec![PathBuf::from("/")];
    while let Some(group) = waiting.pop() {
        if found.len() + waiting.len() >= MOST_GROUPS {
            host.note("some control groups", format!("there are more than {MOST_GROUPS}"), "remove the stale ones");
            break;
        }
        match host.each_directory(hierarchy.directory_of(&group), |name| waiting.push(group.join(name))) {
            Err(error) if group.parent().is_none() => return Err(error),
            Err(error) if error.is_missing() => continue,
            listed => host.known_of("the groups below", "control groups", group.display(), listed),
        };
        *found.entry(group).or_default() |= bit;
    }
    Ok(())
}
