//! Finding the groups. Version 1 has a tree for each controller, and groups of the same path are taken as one.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::counters::{Counters, Layer};
use super::{FileResult, Unreadable, unless_missing};
use crate::answer::Gap;
use crate::host::{Cause, Host, ReadError};

const ROOT: &str = "sys/fs/cgroup";
const MAX_GROUPS: usize = 20_000;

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
    /// `None` means that the hierarchy has every controller.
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

#[derive(Clone)]
pub(super) struct Node {
    pub path: PathBuf,
    /// It has one bit for each hierarchy that contains the group.
    hierarchies: u8,
    pub counters: Counters,
    pub at: Instant,
}

#[derive(Clone)]
pub(in crate::host) struct Scan {
    hierarchies: &'static [Hierarchy],
    /// They are sorted by path, so each group is followed by its descendants.
    pub(super) nodes: Vec<Node>,
    /// The groups whose children could not all be listed.
    unlisted: Groups,
}

/// Maps a group's path to a set of hierarchies, with one bit for each.
type Groups = BTreeMap<PathBuf, u8>;

impl Hierarchy {
    fn directory_of(self, group: &Path) -> PathBuf {
        Path::new(ROOT).join(self.directory).join(group.strip_prefix("/").unwrap_or(group))
    }
}

impl Scan {
    pub(super) fn take(host: &Host, with_io: bool) -> Result<Self, ReadError> {
        let hierarchies = if host.try_exists(format!("{ROOT}/cgroup.controllers"))? { UNIFIED } else { SPLIT };
        let (mut found, mut unlisted) = (Groups::new(), Groups::new());
        let mut failures = Vec::new();
        for (index, hierarchy) in hierarchies.iter().enumerate() {
            if let Err(error) = walk(host, *hierarchy, 1 << index, &mut found, &mut unlisted)
                && !error.is_missing()
            {
                failures.push(error);
            }
        }
        if found.is_empty() {
            return Err(failures.into_iter().next().unwrap_or(ReadError::at(ROOT, Cause::Missing)));
        }
        for error in failures {
            host.note_error("some control groups", &error);
        }
        let mut scan = Self { hierarchies, nodes: Vec::with_capacity(found.len()), unlisted };
        let mut layers = HashMap::new();
        let mut layer_of = |device: &str| *layers.entry(device.to_owned()).or_insert_with(|| layer(host, device));
        for (path, hierarchies) in found {
            let node = Node { path, hierarchies, counters: Counters::default(), at: Instant::now() };
            let counters = scan.counters(host, &node, with_io, &mut layer_of);
            scan.nodes.push(Node { counters, ..node });
        }
        // Half a scan must not become the next call's baseline.
        if host.is_cancelled() { Err(ReadError::at(ROOT, Cause::Cancelled)) } else { Ok(scan) }
    }

    /// Returns a copy in which the groups at these indexes have been read again, without their I/O counters.
    pub(super) fn with_new_counters(&self, host: &Host, indexes: &[usize]) -> Self {
        let mut scan = self.clone();
        for &index in indexes {
            scan.nodes[index].at = Instant::now();
            scan.nodes[index].counters = self.counters(host, &self.nodes[index], false, |_| Layer::Bottom);
        }
        scan
    }

    fn counters(&self, host: &Host, node: &Node, with_io: bool, layer_of: impl FnMut(&str) -> Layer) -> Counters {
        let is_throttling_unknown = Cell::new(false);
        let text = |controller, names: [&str; 2]| {
            if controller == Controller::Io && !with_io {
                return None;
            }
            let text = self.parsed(host, node, controller, names, |text| Some(text.to_owned()));
            if controller == Controller::Cpu && text.is_err() {
                is_throttling_unknown.set(true);
            }
            text.ok()?
        };
        let counters = Counters::read(text, layer_of);
        if is_throttling_unknown.get() {
            return Counters { periods: None, throttled_periods: None, throttled_microseconds: None, ..counters };
        }
        counters
    }

    pub(super) fn position(&self, path: &Path) -> Option<usize> {
        self.nodes.binary_search_by(|node| node.path.as_path().cmp(path)).ok()
    }

    pub(super) fn find(&self, path: &Path) -> Option<&Node> {
        self.position(path).map(|index| &self.nodes[index])
    }

    /// Reads one of a controller's files, given its names in version 2 and in version 1. An empty name means that the
    /// version has no such file.
    pub(super) fn parsed<T>(
        &self,
        host: &Host,
        node: &Node,
        controller: Controller,
        [v2, v1]: [&str; 2],
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> FileResult<T> {
        let has_controller = |hierarchy: &&Hierarchy| hierarchy.controller.is_none_or(|own| own == controller);
        let Some(hierarchy) = self.hierarchies_of(node.hierarchies).find(has_controller) else {
            let unlisted = node.path.ancestors().filter_map(|above| self.unlisted.get(above)).fold(0, |a, b| a | b);
            return if self.hierarchies_of(unlisted).any(|each| has_controller(&each)) {
                Err(Unreadable)
            } else {
                Ok(None)
            };
        };
        match if hierarchy.controller.is_none() { v2 } else { v1 } {
            "" => Ok(None),
            name => unless_missing(host, name, node, host.parsed(hierarchy.directory_of(&node.path).join(name), parse)),
        }
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.hierarchies.len() > 1
    }

    pub(super) fn may_lack_groups_below(&self, node: &Node) -> bool {
        self.unlisted.contains_key(&node.path)
    }

    pub(super) fn any_directory(&self, node: &Node) -> Option<PathBuf> {
        self.hierarchies_of(node.hierarchies).next().map(|hierarchy| hierarchy.directory_of(&node.path))
    }

    fn hierarchies_of(&self, bits: u8) -> impl Iterator<Item = &Hierarchy> {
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

fn walk(
    host: &Host,
    hierarchy: Hierarchy,
    bit: u8,
    found: &mut Groups,
    unlisted: &mut Groups,
) -> Result<(), ReadError> {
    let mut waiting = vec![PathBuf::from("/")];
    while let Some(group) = waiting.pop() {
        if found.len() + waiting.len() >= MAX_GROUPS {
            host.note(Gap::truncated(
                "some control groups",
                format!("there are more than {MAX_GROUPS}"),
                "remove the stale ones",
            ));
            for parent in waiting.iter().chain([&group]).map(|group| group.parent().unwrap_or(group)) {
                *unlisted.entry(parent.to_owned()).or_default() |= bit;
            }
            break;
        }
        let listed = host.each_directory(hierarchy.directory_of(&group), |name| waiting.push(group.join(name)));
        if listed.as_ref().is_err_and(|error| !error.is_missing()) {
            *unlisted.entry(group.clone()).or_default() |= bit;
        }
        match listed {
            Err(error) if group.parent().is_none() => return Err(error),
            Err(error) if error.is_missing() => continue,
            listed => host.known_of("the groups below", "control groups", group.display(), listed),
        };
        *found.entry(group).or_default() |= bit;
    }
    Ok(())
}
