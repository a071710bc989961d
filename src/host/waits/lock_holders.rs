//! Which file a thread waits to lock, and which processes hold it. Each descriptor and each lock is looked at once,
//! however many threads wait.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::Blockers;
use super::descriptors::{self, Behind, Descriptor};
use super::locks::{self, Class, Lock, Locks};
use super::sleepers::{Census, Site};
use crate::host::Host;

/// The inode behind each of a process's descriptors of files, and one descriptor for each inode.
#[derive(Default)]
struct OpenFiles {
    inodes: HashMap<u32, u64>,
    numbers: BTreeMap<u64, u32>,
}

pub(super) struct LockHolders<'a> {
    host: &'a Host<'a>,
    census: &'a Census,
    /// The distinct locks that each process waits for. Those of an open file description are under `None`.
    wanted: HashMap<Option<u32>, BTreeSet<Lock>>,
    listed: HashMap<String, Vec<Lock>>,
    open_files: RefCell<HashMap<u32, Rc<OpenFiles>>>,
    /// The inodes that a waiter may want.
    contested: OnceCell<HashSet<u64>>,
    /// The descriptors of those inodes, in each process that has been read so far.
    contested_files: RefCell<HashMap<u32, Vec<Descriptor>>>,
    /// The locks that are held through descriptors, on each inode that a waiter may want.
    by_descriptor: OnceCell<HashMap<u64, Vec<(u32, Lock)>>>,
    answers: RefCell<HashMap<(u32, Option<u64>), Blockers>>,
}

impl<'a> LockHolders<'a> {
    pub fn new(host: &'a Host<'a>, census: &'a Census, Locks { contests, held }: Locks) -> Self {
        let mut wanted: HashMap<_, BTreeSet<Lock>> = HashMap::new();
        for contest in contests {
            wanted.entry(contest.wanted.pid).or_default().insert(contest.wanted);
        }
        let (open_files, contested, contested_files, by_descriptor, answers) = Default::default();
        Self { host, census, wanted, listed: held, open_files, contested, contested_files, by_descriptor, answers }
    }

    /// Returns the process's pipes and FUSE devices, and keeps its contested files, so that one reading serves both.
    pub fn read_descriptors(&self, pid: u32) -> Vec<Descriptor> {
        let contested = self.contested.get_or_init(|| {
            let waiters: HashSet<u32> =
                self.census.sleepers.iter().filter(|each| each.site == Site::Lock).map(|each| each.pid).collect();
            let open = waiters.iter().flat_map(|pid| Vec::from_iter(self.open_files(*pid).numbers.keys().copied()));
            open.chain(self.wanted.values().flatten().filter_map(Lock::inode)).collect()
        });
        let found = descriptors::known(self.host, pid, |inode| contested.contains(&inode));
        let (files, others) = found.into_iter().partition(|each| each.behind == Behind::File);
        self.contested_files.borrow_mut().insert(pid, files);
        others
    }

    fn open_files(&self, pid: u32) -> Rc<OpenFiles> {
        let read = || {
            let mut open = OpenFiles::default();
            for file in descriptors::known(self.host, pid, |_| true).iter().filter(|each| each.behind == Behind::File) {
                open.inodes.insert(file.number, file.inode);
                open.numbers.entry(file.inode).or_insert(file.number);
            }
            Rc::new(open)
        };
        self.open_files.borrow_mut().entry(pid).or_insert_with(read).clone()
    }

    /// `descriptor` is the one that the thread's system call names, if that can be told.
    pub fn of(&self, pid: u32, descriptor: Option<u32>) -> Blockers {
        let inode = descriptor.and_then(|number| self.open_files(pid).inodes.get(&number).copied());
        if let Some(known) = self.answers.borrow().get(&(pid, inode)) {
            return known.clone();
        }
        let found = self.find(pid, inode);
        self.answers.borrow_mut().insert((pid, inode), found.clone());
        found
    }

    /// The inodes that a process may be waiting to lock, each with the lock that it wants if /proc/locks tells.
    fn wanted_by(&self, pid: u32, only: Option<u64>) -> Vec<(u64, Option<&Lock>)> {
        let open = self.open_files(pid);
        let listed = |pid| {
            let all = self.wanted.get(&pid).into_iter().flatten().filter_map(|lock| Some((lock.inode()?, Some(lock))));
            all.filter(move |(inode, _)| only.is_none_or(|only| only == *inode))
        };
        let mut own = Vec::from_iter(listed(Some(pid)));
        if own.is_empty() {
            own.extend(listed(None).filter(|(inode, _)| open.numbers.contains_key(inode)));
        }
        // Seen from a pid namespace, /proc/locks leaves out a lock whose taker has ended, and those who wait for it.
        if own.is_empty() {
            let inodes = only.map_or_else(|| Vec::from_iter(open.numbers.keys().copied()), |only| vec![only]);
            own.extend(inodes.into_iter().map(|inode| (inode, None)));
        }
        own
    }

    fn held_through_descriptors(&self, inode: u64) -> &[(u32, Lock)] {
        let search = || {
            let mut holders: HashMap<u64, Vec<(u32, Lock)>> = HashMap::new();
            for pid in self.census.processes.iter().filter(|stat| !stat.is_kernel_thread).map(|stat| stat.pid) {
                if !self.contested_files.borrow().contains_key(&pid) {
                    self.read_descriptors(pid);
                }
                for file in self.contested_files.borrow().get(&pid).into_iter().flatten() {
                    let held = locks::held_through(self.host, pid, file.number);
                    holders.entry(file.inode).or_default().extend(held.into_iter().map(|lock| (pid, lock)));
                }
            }
            holders
        };
        self.by_descriptor.get_or_init(search).get(&inode).map_or(&[], Vec::as_slice)
    }

    /// The taker comes first, or else the oldest of those that have inherited its descriptor.
    fn holders(&self, inode: u64, wanted: Option<&Lock>) -> Vec<(u32, &Lock)> {
        let is_in_the_way = |held: &&Lock| wanted.is_none_or(|wanted| wanted.conflicts_with(held));
        let listed = wanted.and_then(|wanted| self.listed.get(&wanted.file)).into_iter().flatten();
        let (listed, mut holders) = (Vec::from_iter(listed.filter(is_in_the_way)), Vec::new());
        // A POSIX lock stays with the process that took it. The others go wherever their descriptor does.
        if listed.is_empty() || listed.iter().any(|held| held.class != Class::Posix) {
            let held = self.held_through_descriptors(inode).iter().map(|(pid, held)| (*pid, held));
            holders.extend(held.filter(|(_, held)| is_in_the_way(held)));
        }
        let trusts_takers = holders.is_empty();
        let takers = listed.into_iter().filter(|held| trusts_takers || held.class == Class::Posix);
        holders.extend(takers.filter_map(|held| Some((self.census.stat(held.pid?)?.pid, held))));
        holders.sort_by_key(|(pid, held)| {
            (held.pid != Some(*pid), self.census.stat(*pid).map(|stat| stat.start_ticks), *pid)
        });
        holders.dedup_by_key(|(pid, _)| *pid);
        holders
    }

    fn find(&self, pid: u32, only: Option<u64>) -> Blockers {
        let (mut objects, mut sets) = (BTreeMap::new(), BTreeSet::new());
        for (inode, wanted) in self.wanted_by(pid, only) {
            let holders = self.holders(inode, wanted);
            let mut pids = Vec::from_iter(holders.iter().map(|(holder, _)| *holder));
            // Only a process with one thread can be in its own way for good.
            if pids.len() > 1 || !self.census.has_one_thread(pid) || wanted.is_none() {
                pids.retain(|holder| *holder != pid);
            }
            let Some(lock) = wanted.or(holders.first().map(|(_, held)| *held).filter(|_| !pids.is_empty())) else {
                continue;
            };
            let path_in = |pid| descriptors::name(self.host, pid, *self.open_files(pid).numbers.get(&inode)?);
            let path =
                || path_in(pid).or_else(|| path_in(holders.first()?.0)).unwrap_or_else(|| format!("inode {inode}"));
            objects.entry(inode).or_insert_with(|| format!("{} ({})", path(), lock.describe()));
            sets.insert(pids);
        }
        let (is_certain, mut seen) = (sets.len() == 1, HashSet::new());
        let object = objects.into_values().take(3).reduce(|one, other| format!("{one} or {other}"));
        Blockers { object, is_certain, pids: sets.into_iter().flatten().filter(|pid| seen.insert(*pid)).collect() }
    }
}
