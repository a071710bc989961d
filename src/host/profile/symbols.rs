//! Names for addresses: from the kernel's list, from the mapped files, and from the list that a JIT compiler writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use super::elf;
use crate::answer::{Fix, Gap};
use crate::helper::{Samples, Stack};
use crate::host::process::maps::{self, Mapping};
use crate::host::regular_file::{Expected, RegularFile};
use crate::host::{Host, field_value};
use crate::text::redact;

const KERNEL: &str = "[kernel]";
const JIT: &str = "[jit]";
const UNKNOWN: &str = "[unknown]";
const NAME_BYTES: usize = 120;
const MOST_JIT_MAP_BYTES: usize = 32 << 20;
const CODE: Expected = Expected { owner: None, may_be_link: true, kind: "mapped code" };

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Frame {
    pub function: Option<String>,
    pub library: String,
}

impl Frame {
    fn new(function: Option<&str>, library: &str) -> Self {
        let clean = |name: &str| redact::shortened(name, NAME_BYTES);
        Self { function: function.map(clean), library: clean(library) }
    }

    pub fn is_in_kernel(&self) -> bool {
        self.library == KERNEL
    }

    pub fn why_nameless(&self) -> Gap {
        let (why, fix): (_, Fix) = match self.library.as_str() {
            KERNEL => ("/proc/kallsyms hides its addresses", "set kernel.kptr_restrict to 1".into()),
            JIT => (
                "the runtime writes no /tmp/perf-PID.map that names it",
                "start it with node --perf-basic-prof or python -X perf, or run jcmd PID Compiler.perfmap".into(),
            ),
            UNKNOWN => ("the process has ended, or has unmapped that code", Fix::NONE),
            _ => ("the file is stripped, or has been replaced", "install its debug symbols".into()),
        };
        Gap::failed(format!("the names of functions in {}", self.library), why, fix)
    }
}

/// The kernel's addresses are under pid 0.
pub(super) struct Symbols {
    frames: HashMap<(u32, u64), Frame>,
    unknown: Frame,
}

/// A caller's address is the one to return to, which may lie just past the end of its function.
fn call_sites(addresses: &[u64]) -> impl Iterator<Item = u64> {
    addresses.iter().enumerate().map(|(depth, address)| address.saturating_sub(u64::from(depth > 0)))
}

fn addresses_in(stack: &Stack) -> impl Iterator<Item = (u32, u64)> {
    call_sites(&stack.kernel)
        .map(|address| (0, address))
        .chain(call_sites(&stack.user).map(|address| (stack.pid, address)))
}

impl Symbols {
    pub fn of(host: &Host, samples: &Samples) -> Self {
        let mut wanted: BTreeMap<u32, BTreeSet<u64>> = BTreeMap::new();
        for (pid, address) in samples.stacks.iter().flat_map(|(stack, _)| addresses_in(stack)) {
            wanted.entry(pid).or_default().insert(address);
        }
        let mut frames = HashMap::new();
        if let Some(addresses) = wanted.remove(&0) {
            frames.extend(in_kernel(host, &addresses).map(|(address, frame)| ((0, address), frame)));
        }
        let all_maps: Vec<(u32, String)> =
            wanted.keys().map(|pid| (*pid, maps::read(host, *pid, false).unwrap_or_default())).collect();
        // The workers of a service run the same files, and each file is read once.
        let mut files: HashMap<((u32, u32), u64), MappedFile> = HashMap::new();
        for (pid, maps) in &all_maps {
            let mut compiled = BTreeSet::new();
            for mapping in maps.lines().filter_map(Mapping::parse).filter(|mapping| mapping.is_executable) {
                let inside: Vec<u64> = wanted[pid].range(mapping.addresses.clone()).copied().collect();
                if mapping.path == "[vdso]" {
                    frames
                        .extend(inside.iter().map(|address| ((*pid, *address), Frame::new(Some("[vdso]"), "[vdso]"))));
                } else if !mapping.is_of_file() {
                    compiled.extend(inside);
                } else if !inside.is_empty() {
                    let offset = |address: u64| (address - mapping.addresses.start).saturating_add(mapping.offset);
                    let places: Vec<_> = inside.into_iter().map(|address| ((*pid, address), offset(address))).collect();
                    let new = MappedFile { pid: *pid, mapping, places: Vec::new() };
                    files.entry((new.mapping.device, new.mapping.inode)).or_insert(new).places.extend(places);
                }
            }
            let names = if compiled.is_empty() {
                HashMap::new()
            } else {
                in_jit_map(host, *pid, &compiled).unwrap_or_default()
            };
            frames.extend(compiled.iter().map(|at| ((*pid, *at), Frame::new(names.get(at).map(String::as_str), JIT))));
        }
        for file in files.values() {
            let names = file.names(host);
            let library = file.mapping.path.rsplit('/').next().unwrap_or_default();
            frames.extend(
                file.places
                    .iter()
                    .map(|(key, offset)| (*key, Frame::new(names.get(offset).map(String::as_str), library))),
            );
        }
        Self { frames, unknown: Frame::new(None, UNKNOWN) }
    }

    pub fn frames(&self, stack: &Stack) -> Vec<&Frame> {
        let frames: Vec<&Frame> =
            addresses_in(stack).map(|key| self.frames.get(&key).unwrap_or(&self.unknown)).collect();
        if frames.is_empty() { vec![&self.unknown] } else { frames }
    }
}

struct MappedFile<'a> {
    pid: u32,
    mapping: Mapping<'a>,
    /// Each pid and address that lies in the file, with its offset there.
    places: Vec<((u32, u64), u64)>,
}

impl MappedFile<'_> {
    fn names(&self, host: &Host) -> HashMap<u64, String> {
        let (pid, path) = (self.pid, self.mapping.path);
        let open = |path: String| host.open_regular(Path::new(&path), CODE).ok();
        // A program that was replaced can still be read through `exe`. A path in a chroot is shown as the host has it.
        let ways = [format!("proc/{pid}/root{path}"), format!("proc/{pid}/exe"), path.to_owned()];
        let same_inode = ways.iter().cloned().filter_map(open).find(|file| file.inode == self.mapping.inode);
        // On an overlay, the two inode numbers may differ.
        let file = same_inode.or_else(|| open(ways[0].clone()).filter(|_| !self.mapping.seems_deleted));
        let debug_file = |build_id: &str| {
            let path = format!("usr/lib/debug/.build-id/{}/{}.debug", build_id.get(..2)?, build_id.get(2..)?);
            open(format!("proc/{pid}/root/{path}")).or_else(|| open(path))
        };
        let offsets = self.places.iter().map(|(_, offset)| *offset).collect();
        file.and_then(|file: RegularFile| elf::names_at(file, &offsets, debug_file)).unwrap_or_default()
    }
}

/// The kernel's list gives no sizes, so an address belongs to the last function that starts at or before it.
fn in_kernel(host: &Host, addresses: &BTreeSet<u64>) -> impl Iterator<Item = (u64, Frame)> {
    let mut starts: HashMap<u64, (u64, String)> = HashMap::new();
    let read = host.each_line("proc/kallsyms", |line| {
        let mut words = line.split_ascii_whitespace();
        let start = words.next().and_then(|start| u64::from_str_radix(start, 16).ok()).filter(|start| *start != 0);
        if let (Some(start), Some("t" | "T" | "w" | "W"), Some(name)) = (start, words.next(), words.next())
            && let Some(next) = addresses.range(start..).next()
            && starts.get(next).is_none_or(|(known, _)| start > *known)
        {
            starts.insert(*next, (start, name.to_owned()));
        }
    });
    host.known("the names of the kernel's functions", read);
    let mut name = None;
    addresses.iter().map(move |address| {
        name = starts.remove(address).map(|(_, name)| name).or(name.take());
        (*address, Frame::new(name.as_deref(), KERNEL))
    })
}

/// Each line has a start, a size and a name. A later line replaces an earlier one, since code is compiled again.
fn in_jit_map(host: &Host, pid: u32, addresses: &BTreeSet<u64>) -> Option<HashMap<u64, String>> {
    let status = host.text(format!("proc/{pid}/status")).ok()?;
    let own_pid = field_value(&status, "NSpid")?.split_whitespace().last()?;
    let owner = field_value(&status, "Uid")?.split_whitespace().nth(1)?.parse().ok()?;
    let path = format!("proc/{pid}/root/tmp/perf-{own_pid}.map");
    let file = host.open_regular(Path::new(&path), Expected { owner: Some(owner), may_be_link: false, ..CODE }).ok()?;
    let start = file.size_bytes.saturating_sub(MOST_JIT_MAP_BYTES as u64);
    let bytes = file.read_at(start, (file.size_bytes - start) as usize).ok()?;
    let mut names = HashMap::new();
    let mut unnamed = addresses.clone();
    for line in bytes.rsplit(|byte| *byte == b'\n').filter_map(|line| str::from_utf8(line).ok()) {
        let mut words = line.splitn(3, ' ');
        let mut number = || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
        let (Some(start), Some(size), Some(name)) = (number(), number(), words.next()) else { continue };
        for address in Vec::from_iter(unnamed.range(start..start.saturating_add(size)).copied()) {
            unnamed.remove(&address);
            names.insert(address, name.to_owned());
        }
    }
    Some(names)
}
