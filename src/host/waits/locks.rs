//! File locks, as /proc/locks and /proc/PID/fdinfo print them. The procfs crate's parser drops the mark of a waiter.

use std::collections::{HashMap, HashSet};

use super::sleepers::{Census, Site, Sleeper};
use crate::host::{Host, WatchKey};

const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
const LOCKS: &str = "proc/locks";
/// Each page of /proc/locks takes the kernel longer than the last, and meanwhile no process can take or drop a lock.
const BYTES_READ_ROUTINELY: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Flock,
    Posix,
    /// A lock of an open file description. The kernel names no process for it.
    Ofd,
    Lease,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lock {
    pub class: Class,
    pub is_exclusive: bool,
    /// For a flock this is who took it. That process may have ended, and left it to one that shares its descriptor.
    pub pid: Option<u32>,
    /// As `major:minor:inode`. The device is not the one that stat gives on btrfs or an overlay.
    pub file: String,
    pub bytes: (u64, u64),
}

/// A lock that a process waits for, with the one that the kernel has queued it behind.
#[derive(Debug, PartialEq)]
pub(super) struct Contest {
    pub wanted: Lock,
    pub held: Lock,
}

#[derive(Default)]
pub(super) struct Locks {
    pub contests: Vec<Contest>,
    /// Every lock that is held on a file which someone waits for.
    pub held: HashMap<String, Vec<Lock>>,
}

impl Lock {
    /// Returns whether the line is a waiter's, and its lock.
    pub fn parse(line: &str) -> Option<(bool, Self)> {
        let mut words = line.split_ascii_whitespace().skip(1).peekable();
        let is_waiter = words.next_if_eq(&"->").is_some();
        let class = match words.next()? {
            "FLOCK" => Class::Flock,
            "POSIX" => Class::Posix,
            "OFDLCK" => Class::Ofd,
            "LEASE" | "DELEG" => Class::Lease,
            _ => return None,
        };
        let (is_exclusive, pid, file) = (words.nth(1)? != "READ", words.next()?.parse().ok(), words.next()?.to_owned());
        let bytes = (words.next()?.parse().ok()?, words.next()?.parse().unwrap_or(u64::MAX));
        Some((is_waiter, Self { class, is_exclusive, pid: pid.filter(|pid| *pid > 0), file, bytes }))
    }

    pub fn inode(&self) -> Option<u64> {
        self.file.rsplit(':').next()?.parse().ok()
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let family = |lock: &Self| if lock.class == Class::Ofd { Class::Posix } else { lock.class };
        let overlaps = self.bytes.0 <= other.bytes.1 && other.bytes.0 <= self.bytes.1;
        self.file == other.file
            && family(self) == family(other)
            && overlaps
            && (self.is_exclusive || other.is_exclusive)
    }

    pub fn describe(&self) -> &'static str {
        match self.class {
            Class::Flock => "flock",
            Class::Posix => "POSIX lock",
            Class::Ofd => "OFD lock",
            Class::Lease => "lease",
        }
    }
}

fn parse(text: &str) -> Locks {
    let (mut contests, mut held) = (Vec::new(), Vec::<Lock>::new());
    for (is_waiter, lock) in text.lines().filter_map(Lock::parse) {
        match held.last().filter(|_| is_waiter) {
            // The line of a process that waits for a lease to end names no file.
            Some(first) => {
                contests.push(Contest { wanted: Lock { file: first.file.clone(), ..lock }, held: first.clone() })
            }
            None if is_waiter => {}
            None => held.push(lock),
        }
    }
    let mut by_file: HashMap<String, Vec<Lock>> =
        contests.iter().map(|each| (each.held.file.clone(), Vec::new())).collect();
    for lock in held {
        if let Some(on_file) = by_file.get_mut(&lock.file) {
            on_file.push(lock);
        }
    }
    Locks { contests, held: by_file }
}

/// Also adds the waiters whose place of sleep is hidden, since /proc/locks is open to everyone.
pub(super) fn read_if_needed(host: &Host, census: &mut Census) -> Locks {
    if !census.has_blind_spots && census.sleepers.iter().all(|sleeper| sleeper.site != Site::Lock) {
        return Locks::default();
    }
    let locks = host.known("file locks", host.text(LOCKS)).map(|text| parse(&text)).unwrap_or_default();
    let mut known: HashSet<u32> = census.sleepers.iter().map(|sleeper| sleeper.pid).collect();
    let waiters = locks.contests.iter().filter_map(|contest| contest.wanted.pid).filter(|_| census.has_blind_spots);
    let unseen: Vec<u32> = waiters.filter(|pid| known.insert(*pid)).collect();
    census.sleepers.extend(unseen.into_iter().map(|pid| Sleeper { pid, tid: pid, site: Site::Lock, function: None }));
    locks
}

/// A test that costs one short read. It is true if there are too many locks to tell that way.
pub fn may_have_lock_waiters(host: &Host) -> Option<bool> {
    let start = host.known("file locks", host.head(WatchKey::of(LOCKS.as_ref()), LOCKS, BYTES_READ_ROUTINELY))?;
    // In any other pid namespace, the file leaves out some waits.
    let is_partial = host.link("proc/self/ns/pid").is_ok_and(|namespace| namespace.as_os_str() != FIRST_PID_NAMESPACE);
    Some(is_partial || start.len() == BYTES_READ_ROUTINELY || memchr::memmem::find(&start, b"->").is_some())
}

/// The locks that are held through one descriptor.
pub(super) fn held_through(host: &Host, pid: u32, number: u32) -> Vec<Lock> {
    let text = host.text(format!("proc/{pid}/fdinfo/{number}")).unwrap_or_default();
    text.lines().filter_map(|line| Lock::parse(line.strip_prefix("lock:")?)).map(|(_, lock)| lock).collect()
}

#[cfg(any(test, fuzzing))]
pub fn parse_for_fuzzing(text: &str) {
    let locks = parse(text);
    assert!(locks.contests.iter().all(|contest| locks.held[&contest.wanted.file].contains(&contest.held)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_waiter_is_paired_with_the_lock_at_the_head_of_its_queue() {
        let locks = parse(
            "1: LEASE  BREAKING  UNLCK 50 fe:00:11 0 EOF\n1: -> LEASE  BREAKER   WRITE 51 <none>:0 0 EOF\n\
             2: OFDLCK ADVISORY  WRITE -1 fe:00:12 4 9\n2: -> OFDLCK ADVISORY  READ -1 fe:00:12 9 EOF\n\
             3: FLOCK  ADVISORY  READ 60 fe:00:13 0 EOF\n3: -> FLOCK  ADVISORY  WRITE 61 fe:00:13 0 EOF\n\
             3:  -> FLOCK  ADVISORY  WRITE 62 fe:00:13 0 EOF\n4: FLOCK  ADVISORY  READ 63 fe:00:13 0 EOF\n\
             5: POSIX  ADVISORY  WRITE 70 fe:00:14 0 EOF\n",
        );
        let pairs = locks.contests.iter().map(|each| (each.wanted.pid, each.held.pid, each.wanted.inode().unwrap()));
        let expected = [(Some(51), Some(50), 11), (None, None, 12), (Some(61), Some(60), 13), (Some(62), Some(60), 13)];
        assert_eq!(Vec::from_iter(pairs), expected);
        assert!(locks.contests.iter().all(|each| each.wanted.conflicts_with(&each.held)));
        assert_eq!((locks.held["fe:00:13"].len(), locks.held.len()), (2, 3));
        assert!(!locks.held["fe:00:13"][0].conflicts_with(&locks.held["fe:00:13"][1]));
    }
}
