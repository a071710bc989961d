//! Finds what each sleeping thread waits on, and who holds it.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::Blockers;
use super::descriptors::{self, Behind, Descriptor};
use super::lock_holders::LockHolders;
use super::locks::Locks;
use super::sleepers::{ANY_WAIT_ON_A_SOCKET, Census, Site, Sleeper};
use super::sockets::{self, Connections};
use super::system_call::{self, SystemCall};
use crate::host::process::{self, threads};
use crate::host::{Host, field_value, mount_table};
use crate::text::redact;

/// With more than this, the candidates tell nothing.
const MOST_CANDIDATES: usize = 32;
const LEAST_TCP_SEND_BUFFER: u32 = 16 << 10;
const WORDS_TRIED_AS_FIFO: usize = 32;

/// A pipe's device and inode, and whether the end is the one that is written.
type PipeEnd = ((u32, u32), u64, bool);

pub(super) struct Resolver<'a> {
    host: &'a Host<'a>,
    census: &'a Census,
    locks: LockHolders<'a>,
    /// The pipes and FUSE devices of the processes that have been read so far.
    descriptors: HashMap<u32, Vec<Descriptor>>,
    holders_of_pipe: HashMap<PipeEnd, BTreeSet<u32>>,
    fuse_servers: BTreeSet<u32>,
    connections: OnceCell<Connections>,
    may_read_system_calls: OnceCell<bool>,
}

impl<'a> Resolver<'a> {
    /// At first it knows only the descriptors of those that wait, which is enough to tell whether any of them is stuck.
    pub fn new(host: &'a Host<'a>, census: &'a Census, locks: Locks) -> Self {
        let (descriptors, holders_of_pipe, fuse_servers, connections, may_read_system_calls) = Default::default();
        let mut resolver = Self {
            host,
            census,
            locks: LockHolders::new(host, census, locks),
            descriptors,
            holders_of_pipe,
            fuse_servers,
            connections,
            may_read_system_calls,
        };
        if census.sleepers.iter().any(|sleeper| sleeper.site.needs_all_descriptors()) {
            resolver.read_descriptors(census.sleepers.iter().map(|sleeper| sleeper.pid));
        }
        resolver
    }

    pub fn read_all_descriptors(&mut self) {
        self.read_descriptors(self.census.processes.iter().filter(|stat| !stat.is_kernel_thread).map(|stat| stat.pid));
    }

    fn read_descriptors(&mut self, pids: impl Iterator<Item = u32>) {
        for pid in pids {
            if self.descriptors.contains_key(&pid) {
                continue;
            }
            let found = self.locks.read_descriptors(pid);
            for &Descriptor { behind, device, inode, .. } in &found {
                match behind {
                    Behind::Pipe { is_read, is_written } => {
                        for end in [is_read.then_some(false), is_written.then_some(true)].into_iter().flatten() {
                            self.holders_of_pipe.entry((device, inode, end)).or_default().insert(pid);
                        }
                    }
                    _ => _ = self.fuse_servers.insert(pid),
                }
            }
            self.descriptors.insert(pid, found);
        }
    }

    pub fn resolve_all(&self) -> Vec<(Sleeper, Blockers)> {
        let awaits_child: HashSet<u32> =
            self.census.sleepers.iter().filter(|each| each.site == Site::Child).map(|each| each.pid).collect();
        let mut guessed = HashSet::new();
        let resolve = |sleeper: &Sleeper| {
            let mut blockers =
                match sleeper.site {
                    Site::Lock => self.of_lock(sleeper)?,
                    Site::PipeRead | Site::PipeWrite | Site::Pipe => self.of_pipe(sleeper, &awaits_child),
                    Site::FifoOpen => on(self.fifo_in_command(sleeper).unwrap_or_else(|| "a FIFO".into())
                        + ", whose other end no one opens"),
                    Site::SocketSend => self.of_socket(sleeper, &mut guessed)?,
                    Site::Child => self.of_parent(sleeper),
                    Site::Disk | Site::Nfs | Site::Fuse | Site::FrozenFilesystem => self.of_filesystem(sleeper),
                    Site::Stopped => on("a stop signal".into()),
                    Site::FrozenGroup => on("a frozen control group".into()),
                    Site::Traced => any_of("a debugger".into(), Vec::from_iter(self.tracer(sleeper))),
                };
            if blockers.pids.len() > MOST_CANDIDATES {
                blockers.pids.truncate(if blockers.is_certain { MOST_CANDIDATES } else { 0 });
            }
            Some((sleeper.clone(), blockers))
        };
        self.census.sleepers.iter().filter_map(resolve).collect()
    }

    fn system_call(&self, sleeper: &Sleeper) -> Option<SystemCall> {
        let may_be_read = *self.may_read_system_calls.get_or_init(|| system_call::may_be_read(self.host));
        may_be_read.then(|| SystemCall::of(self.host, sleeper))?
    }

    /// Keeps the one descriptor that the thread's system call names, if that can be told.
    fn narrow(&self, sleeper: &Sleeper, descriptors: &mut Vec<Descriptor>) {
        let named = || self.system_call(sleeper)?.descriptor(sleeper.site == Site::PipeWrite);
        if descriptors.iter().any(|each| each.inode != descriptors[0].inode)
            && let Some(number) = named().filter(|number| descriptors.iter().any(|each| each.number == *number))
        {
            descriptors.retain(|each| each.number == number);
        }
    }

    fn of_pipe(&self, sleeper: &Sleeper, awaits_child: &HashSet<u32>) -> Blockers {
        let other_end = |descriptor: &Descriptor| match (descriptor.behind, sleeper.site) {
            (Behind::Pipe { is_read: true, .. }, Site::PipeRead | Site::Pipe) => Some(true),
            (Behind::Pipe { is_written: true, .. }, Site::PipeWrite | Site::Pipe) => Some(false),
            _ => None,
        };
        let holders = |own: &Descriptor| self.holders_of_pipe.get(&(own.device, own.inode, other_end(own)?));
        let mut own: Vec<Descriptor> = self.descriptors.get(&sleeper.pid).cloned().unwrap_or_default();
        own.retain(|each| other_end(each).is_some());
        // Nearly every idle reader ends here, since nothing that waits holds the other end of its pipe.
        if sleeper.site.is_idle() && own.iter().all(|each| holders(each).is_none()) {
            return Blockers::default();
        }
        self.narrow(sleeper, &mut own);
        // A FIFO is opened both ways so that its reader can wait for whoever comes next to write.
        if sleeper.site.is_idle()
            && own.iter().any(|each| each.behind == Behind::Pipe { is_read: true, is_written: true })
        {
            return on("a FIFO that anyone may write to".into());
        }
        let mut pids: BTreeSet<u32> =
            own.iter().filter_map(holders).flat_map(|pids| pids.iter().take(MOST_CANDIDATES + 2)).copied().collect();
        // A reader may hold both ends on purpose, to be woken by a signal handler.
        if pids.len() > 1 || sleeper.site.is_idle() || !self.census.has_one_thread(sleeper.pid) {
            pids.remove(&sleeper.pid);
        }
        // A shell holds the descriptors that it has handed to its command.
        let parents: HashSet<u32> = pids.iter().filter_map(|pid| Some(self.census.stat(*pid)?.ppid)).collect();
        pids.retain(|pid| !(parents.contains(pid) && awaits_child.contains(pid)));
        let is_one_pipe = own.iter().all(|each| each.inode == own[0].inode);
        let name =
            own.first().filter(|_| is_one_pipe).and_then(|own| descriptors::name(self.host, sleeper.pid, own.number));
        let name = name.unwrap_or_else(|| "one of its pipes".to_owned());
        let object = match sleeper.site {
            Site::PipeRead => format!("{name}, which is empty"),
            Site::PipeWrite => format!("{name}, which is full"),
            _ => name,
        };
        any_of(object, Vec::from_iter(pids))
    }

    /// Returns `None` if the thread turns out not to be sending. `guessed` has the processes whose sockets have been
    /// searched, since without its system call one thread's guess is as good as another's.
    fn of_socket(&self, sleeper: &Sleeper, guessed: &mut HashSet<u32>) -> Option<Blockers> {
        if sleeper.function.as_deref() == Some("unix_wait_for_peer")
            && self.system_call(sleeper).is_some_and(|call| call.connects())
        {
            return Some(on("a Unix socket whose listener does not accept".into()));
        }
        let is_sending = sleeper.function.as_deref() != Some(ANY_WAIT_ON_A_SOCKET);
        let inode = |number| {
            let name = descriptors::name(self.host, sleeper.pid, number)?;
            name.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
        };
        let inode = match self.system_call(sleeper) {
            Some(call) if !is_sending => Some(inode(call.sends_on()?)?),
            Some(call) => call.sends_on().and_then(inode),
            None if is_sending || guessed.insert(sleeper.pid) && sockets::has_any(self.host, sleeper.pid) => None,
            None => return None,
        };
        let least_unsent = if is_sending { 1 } else { LEAST_TCP_SEND_BUFFER };
        let connections = self.connections.get_or_init(|| Connections::read(self.host));
        let Some(mut blockers) = connections.blockers(self.host, sleeper.pid, inode, least_unsent) else {
            // The socket may be in another network namespace.
            return (is_sending || inode.is_some()).then(|| on("sending on a socket".into()));
        };
        blockers.pids.retain(|pid| *pid != sleeper.pid || self.census.has_one_thread(*pid));
        Some(blockers)
    }

    fn of_parent(&self, sleeper: &Sleeper) -> Blockers {
        let is_alive = |pid: &u32| self.census.stat(*pid).is_some_and(|stat| stat.state != 'Z');
        let mut children: Vec<u32> =
            self.census.children.get(&sleeper.pid).into_iter().flatten().copied().filter(is_alive).collect();
        if children.len() > 1
            && let Some(awaited) = self.system_call(sleeper).and_then(|call| call.awaited_child())
        {
            let innermost_pid = |pid: u32| {
                let read = |status: &str| field_value(status, "NSpid")?.split_whitespace().last()?.parse::<u32>().ok();
                self.host.parsed(format!("proc/{pid}/status"), read).ok()
            };
            let in_container =
                || children.iter().copied().take(MOST_CANDIDATES).find(|pid| innermost_pid(*pid) == Some(awaited));
            if let Some(pid) = Some(awaited).filter(|pid| children.contains(pid)).or_else(in_container) {
                children = vec![pid];
            }
        }
        Blockers { object: None, is_certain: children.len() == 1, pids: children }
    }

    fn tracer(&self, Sleeper { pid, tid, .. }: &Sleeper) -> Option<u32> {
        let read = |status: &str| field_value(status, "TracerPid")?.parse().ok();
        process::process_of_thread(self.host, self.host.parsed(format!("proc/{pid}/task/{tid}/status"), read).ok()?)
            .ok()
    }

    fn of_filesystem(&self, sleeper: &Sleeper) -> Blockers {
        let file = self
            .system_call(sleeper)
            .and_then(|call| descriptors::name(self.host, sleeper.pid, call.descriptor(true)?));
        let nfs = || {
            let mounts = mount_table::read(self.host).unwrap_or_default();
            let nfs = mounts.iter().filter(|mount| matches!(mount.fstype.as_str(), "nfs" | "nfs4"));
            let sources: BTreeSet<String> = nfs.map(|mount| mount.source()).collect();
            match Vec::from_iter(sources).as_slice() {
                sources @ ([_] | [_, _] | [_, _, _]) => format!("NFS, from {}", sources.join(" or ")),
                _ => "NFS".to_owned(),
            }
        };
        let place = match sleeper.site {
            Site::Nfs => Some(nfs()),
            Site::Fuse => Some("FUSE".to_owned()),
            Site::FrozenFilesystem => Some("a filesystem that may be frozen".to_owned()),
            _ => None,
        };
        let servers = self.fuse_servers.iter().copied().filter(|pid| sleeper.site == Site::Fuse && *pid != sleeper.pid);
        let object = file.into_iter().chain(place).reduce(|file, place| format!("{file}, on {place}"));
        Blockers { object, ..any_of(String::new(), servers.collect()) }
    }

    /// The path is in the process's memory, which is never read. A FIFO that its command line names stands in for it.
    fn fifo_in_command(&self, sleeper: &Sleeper) -> Option<String> {
        let arguments = process::arguments(self.host, self.census.stat(sleeper.pid)?).ok()?;
        let words = arguments.iter().skip(1).flat_map(|word| word.split([' ', '=', '<', '>', ';', '\'', '"']));
        let words = words.filter(|word| !word.is_empty()).take(WORDS_TRIED_AS_FIFO);
        let fifos: BTreeSet<&str> = words.filter(|word| descriptors::is_fifo(self.host, sleeper.pid, word)).collect();
        Some(redact::text(&Vec::from_iter(fifos).join(" or ")).into_owned()).filter(|names| !names.is_empty())
    }

    /// Returns `None` for an idle worker of a pre-forking server. Those take turns, by a lock, to wait for a client.
    fn of_lock(&self, sleeper: &Sleeper) -> Option<Blockers> {
        let blockers = self.locks.of(sleeper.pid, self.system_call(sleeper).and_then(|call| call.descriptor(false)));
        let kin = |pid| self.census.stat(pid).filter(|stat| stat.ppid > 1).map(|stat| (&stat.name, stat.ppid));
        let awaits_client = |pid| {
            let function = threads::waiting_in(self.host, pid, pid).ok().flatten().unwrap_or_default();
            ["accept", "poll", "select"].iter().any(|part| function.contains(part))
        };
        let is_turn = matches!(blockers.pids[..], [holder] if kin(holder).is_some() && kin(holder) == kin(sleeper.pid) && awaits_client(holder));
        (!is_turn).then_some(blockers)
    }
}

fn on(object: String) -> Blockers {
    Blockers { object: Some(object), ..Blockers::default() }
}

fn any_of(object: String, pids: Vec<u32>) -> Blockers {
    Blockers { object: Some(object), is_certain: pids.len() == 1, pids }
}
