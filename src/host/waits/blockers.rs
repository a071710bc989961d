//! Finds what each sleeping thread waits on, and who holds it.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::Blockers;
use super::descriptors::{self, Behind, Descriptor};
use super::locks::{self, Class, Lock, Locks};
use super::sleepers::{ANY_WAIT_ON_A_SOCKET, Census, Site, Sleeper};
use super::sockets::{self, Connections};
use super::system_call::{self, SystemCall};
use crate::answer::Gap;
use crate::host::process::{self, Stat};
use crate::host::{Host, ReadError, field_value, mount_table};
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
    locks: Locks,
    /// The pipes and FUSE devices of the processes that have been read so far.
    descriptors: HashMap<u32, Vec<Descriptor>>,
    holders_of_pipe: HashMap<PipeEnd, BTreeSet<u32>>,
    fuse_servers: BTreeSet<u32>,
    /// The processes that hold a lock on each inode which a waiter has open.
    holders_of_file: OnceCell<HashMap<u64, Vec<(u32, Lock)>>>,
    connections: OnceCell<Connections>,
    may_read_system_calls: OnceCell<bool>,
}

impl<'a> Resolver<'a> {
    /// At first it knows only the descriptors of those that wait, which is enough to tell whether any of them is stuck.
    pub fn new(host: &'a Host<'a>, census: &'a Census, locks: Locks) -> Self {
        let (descriptors, holders_of_pipe, fuse_servers, holders_of_file, connections, may_read_system_calls) =
            Default::default();
        let mut resolver = Self {
            host,
            census,
            locks,
            descriptors,
            holders_of_pipe,
            fuse_servers,
            holders_of_file,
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
            let found = self.open_in(pid, |_| false);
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

    fn open_in(&self, pid: u32, keeps_file: impl Fn(u64) -> bool) -> Vec<Descriptor> {
        if self.host.time_left().is_zero() {
            let why = "there are too many descriptors to read in time";
            self.host.note(Gap::timeout("who holds some pipes and locks", why, "give the call a longer deadline"));
            return Vec::new();
        }
        let read = descriptors::of_process(self.host, pid, keeps_file);
        if read.as_ref().is_err_and(ReadError::is_missing) {
            return Vec::new();
        }
        self.host.known_of("the pipes and locks", "processes", format_args!("pid {pid}"), read).unwrap_or_default()
    }

    pub fn resolve_all(&self) -> Vec<(Sleeper, Blockers)> {
        let awaits_child: HashSet<u32> =
            self.census.sleepers.iter().filter(|each| each.site == Site::Child).map(|each| each.pid).collect();
        let mut guessed = HashSet::new();
        let resolve = |sleeper: &Sleeper| {
            let mut blockers =
                match sleeper.site {
                    Site::Lock => self.of_lock(sleeper),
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

    fn is_alone(&self, pid: u32) -> bool {
        self.census.stat(pid).is_some_and(|stat| stat.threads <= 1)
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
        let mut pids: BTreeSet<u32> =
            own.iter().filter_map(holders).flat_map(|pids| pids.iter().take(MOST_CANDIDATES + 2)).copied().collect();
        // A reader may hold both ends on purpose, to be woken by a signal handler or by the next writer to a FIFO.
        if pids.len() > 1 || sleeper.site.is_idle() || !self.is_alone(sleeper.pid) {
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
        blockers.pids.retain(|pid| *pid != sleeper.pid || self.is_alone(*pid));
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

    /// The files that a thread may be waiting to lock, each with the lock that it wants if /proc/locks tells.
    fn wanted_by(&self, sleeper: &Sleeper) -> Vec<(Option<Descriptor>, Option<&Lock>)> {
        let wanted = |pid| self.locks.contests.iter().map(|each| &each.wanted).filter(move |lock| lock.pid == pid);
        let mut open = self.open_in(sleeper.pid, |_| true);
        open.retain(|each| each.behind == Behind::File);
        self.narrow(sleeper, &mut open);
        let descriptor = |lock: &Lock| open.iter().find(|each| Some(each.inode) == lock.inode()).copied();
        let mut own: Vec<_> = wanted(Some(sleeper.pid)).map(|lock| (descriptor(lock), Some(lock))).collect();
        if own.is_empty() {
            own.extend(wanted(None).filter_map(|lock| Some((Some(descriptor(lock)?), Some(lock)))));
        }
        if own.iter().any(|(descriptor, _)| descriptor.is_some()) {
            own.retain(|(descriptor, _)| descriptor.is_some());
        }
        // Seen from a pid namespace, /proc/locks leaves out a lock whose taker has ended, and those who wait for it.
        if own.is_empty() {
            own.extend(open.iter().map(|each| (Some(*each), None)));
        }
        own
    }

    fn holders_of_file(&self, inode: u64) -> &[(u32, Lock)] {
        let search = || {
            let waiters = self.census.sleepers.iter().filter(|each| each.site == Site::Lock);
            let wanted = waiters.flat_map(|sleeper| self.wanted_by(sleeper));
            let inodes: HashSet<u64> =
                wanted.filter_map(|(open, lock)| open.map(|open| open.inode).or_else(|| lock?.inode())).collect();
            let mut holders: HashMap<u64, Vec<(u32, Lock)>> = HashMap::new();
            for Stat { pid, .. } in self.census.processes.iter().filter(|stat| !stat.is_kernel_thread) {
                for file in self
                    .open_in(*pid, |inode| inodes.contains(&inode))
                    .iter()
                    .filter(|each| each.behind == Behind::File)
                {
                    let held = locks::held_through(self.host, *pid, file.number);
                    holders.entry(file.inode).or_default().extend(held.into_iter().map(|lock| (*pid, lock)));
                }
            }
            holders
        };
        self.holders_of_file.get_or_init(search).get(&inode).map_or(&[], Vec::as_slice)
    }

    fn of_lock(&self, sleeper: &Sleeper) -> Blockers {
        let mut files: Vec<(u64, String, Vec<u32>)> = Vec::new();
        for (open, wanted) in self.wanted_by(sleeper) {
            let Some(inode) = open.map(|open| open.inode).or_else(|| wanted?.inode()) else { continue };
            if files.iter().any(|(known, ..)| *known == inode) {
                continue;
            }
            let listed = wanted.and_then(|wanted| self.locks.held.get(&wanted.file)).into_iter().flatten();
            let is_in_the_way = |held: &Lock| wanted.is_none_or(|wanted| wanted.conflicts_with(held));
            let listed: Vec<&Lock> = listed.filter(|held| is_in_the_way(held)).collect();
            let mut holders: Vec<(u32, &Lock)> = Vec::new();
            // A POSIX lock stays with the process that took it. The others go wherever their descriptor does.
            if listed.is_empty() || listed.iter().any(|held| held.class != Class::Posix) {
                holders.extend(
                    self.holders_of_file(inode)
                        .iter()
                        .filter(|(_, held)| is_in_the_way(held))
                        .map(|(pid, held)| (*pid, held)),
                );
            }
            let trusts_takers = holders.is_empty();
            let takers = listed.iter().filter(|held| trusts_takers || held.class == Class::Posix);
            holders.extend(takers.filter_map(|held| Some((self.census.stat(held.pid?)?.pid, *held))));
            // The taker comes first, or else the oldest of those that have inherited its descriptor.
            holders.sort_by_key(|(pid, held)| {
                (held.pid != Some(*pid), self.census.stat(*pid).map(|stat| stat.start_ticks), *pid)
            });
            let Some(lock) = wanted.or(holders.first().map(|(_, held)| *held)) else { continue };
            let of_holder = || {
                let holder = holders.first()?.0;
                let open =
                    self.open_in(holder, |own| own == inode).into_iter().find(|each| each.behind == Behind::File)?;
                descriptors::name(self.host, holder, open.number)
            };
            let path = open.and_then(|open| descriptors::name(self.host, sleeper.pid, open.number)).or_else(of_holder);
            let object = format!("{} ({})", path.unwrap_or_else(|| format!("inode {inode}")), lock.describe());
            let mut seen = HashSet::new();
            let mut pids: Vec<u32> = holders.iter().map(|(pid, _)| *pid).filter(|pid| seen.insert(*pid)).collect();
            if pids.len() > 1 || !self.is_alone(sleeper.pid) || wanted.is_none() {
                pids.retain(|pid| *pid != sleeper.pid);
            }
            if wanted.is_some() || !pids.is_empty() {
                files.push((inode, object, pids));
            }
        }
        let objects = files.iter().take(3).map(|(_, object, _)| object.clone());
        let object = objects.reduce(|one, other| format!("{one} or {other}"));
        Blockers { object, is_certain: files.len() == 1, pids: files.into_iter().flat_map(|(.., pids)| pids).collect() }
    }
}

fn on(object: String) -> Blockers {
    Blockers { object: Some(object), ..Blockers::default() }
}

fn any_of(object: String, pids: Vec<u32>) -> Blockers {
    Blockers { object: Some(object), is_certain: pids.len() == 1, pids }
}
