//! Which waits matter, and where each one leads. It reads nothing.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::Blockers;
use super::sleepers::Sleeper;

/// No real chain is as long, and a longer one is followed no further.
const LONGEST_CHAIN: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Root {
    /// This process waits for no other, has a thread that is free, or waits for one of several with different roots.
    Process(u32),
    /// It starts with its lowest pid.
    Cycle(Vec<u32>),
    Unknown,
}

pub(super) struct Graph<'a> {
    waits: &'a [(Sleeper, Blockers)],
    by_pid: HashMap<u32, Vec<usize>>,
    /// The processes that a chain may be followed through.
    wholly_waiting: HashSet<u32>,
    followed: Option<u32>,
    roots: RefCell<HashMap<u32, (Root, usize)>>,
}

impl<'a> Graph<'a> {
    pub fn new(
        waits: &'a [(Sleeper, Blockers)],
        followed: Option<u32>,
        is_wholly_waiting: impl Fn(u32, &[&Sleeper]) -> bool,
    ) -> Self {
        let mut by_pid: HashMap<u32, Vec<usize>> = HashMap::new();
        for (at, (sleeper, _)) in waits.iter().enumerate() {
            by_pid.entry(sleeper.pid).or_default().push(at);
        }
        let is_whole = |pid: &u32| is_wholly_waiting(*pid, &Vec::from_iter(by_pid[pid].iter().map(|at| &waits[*at].0)));
        let wholly_waiting = by_pid.keys().copied().filter(is_whole).collect();
        Self { waits, by_pid, wholly_waiting, followed, roots: RefCell::default() }
    }

    pub fn waits_of(&self, pid: u32) -> impl Iterator<Item = usize> {
        self.by_pid.get(&pid).into_iter().flatten().copied()
    }

    fn possible_blockers(&self, at: usize) -> &'a [u32] {
        let Blockers { pids, is_certain, .. } = &self.waits[at].1;
        if *is_certain { &pids[..pids.len().min(1)] } else { pids }
    }

    /// The waits that are a fault, and those that lead from them to their roots. With a followed process, only those
    /// that lead from it.
    pub fn shown(&self) -> Vec<usize> {
        let mut open: Vec<usize> = self.followed.map_or_else(|| self.stuck(), |pid| self.waits_of(pid).collect());
        let mut shown = BTreeSet::new();
        while let Some(at) = open.pop() {
            if shown.insert(at) {
                open.extend(self.possible_blockers(at).iter().flat_map(|pid| self.waits_of(*pid)));
            }
        }
        Vec::from_iter(shown)
    }

    /// An idle wait is stuck only if every process that could end it is. So all are taken to be stuck, and then those
    /// are let go that have a blocker which is not.
    fn stuck(&self) -> Vec<usize> {
        let is_idle = |at: &usize| self.waits[*at].0.site.is_idle();
        let mut behind: HashMap<u32, Vec<usize>> = HashMap::new();
        let mut freed = Vec::new();
        for at in (0..self.waits.len()).filter(is_idle) {
            let blockers = self.possible_blockers(at);
            if blockers.is_empty() || blockers.iter().any(|pid| !self.wholly_waiting.contains(pid)) {
                freed.push(at);
            } else {
                blockers.iter().for_each(|pid| behind.entry(*pid).or_default().push(at));
            }
        }
        let mut free = HashSet::new();
        while let Some(at) = freed.pop() {
            if free.insert(at) {
                freed.extend(behind.remove(&self.waits[at].0.pid).unwrap_or_default());
            }
        }
        (0..self.waits.len()).filter(|at| !free.contains(at)).collect()
    }

    /// Returns the root of a wait, and how many waits lead there.
    pub fn root_of(&self, at: usize) -> (Root, usize) {
        let pid = self.waits[at].0.pid;
        if self.possible_blockers(at).is_empty() {
            // A lock, a pipe or a socket has another party, even where that could not be found.
            let is_own = matches!(self.waits[at].0.site.kind(), "disk" | "stopped" | "fifo");
            return (if is_own { Root::Process(pid) } else { Root::Unknown }, 0);
        }
        self.agreed_root(self.possible_blockers(at), &mut vec![pid]).unwrap_or((Root::Unknown, 0))
    }

    fn agreed_root(&self, blockers: &[u32], path: &mut Vec<u32>) -> Option<(Root, usize)> {
        let mut roots = blockers.iter().map(|pid| self.root_from(*pid, path));
        let (first, depth) = roots.next()?;
        roots.all(|(other, _)| other == first).then_some((first, depth + 1))
    }

    fn root_from(&self, pid: u32, path: &mut Vec<u32>) -> (Root, usize) {
        if !self.wholly_waiting.contains(&pid) {
            return (Root::Process(pid), 0);
        }
        if let Some(start) = path.iter().position(|earlier| *earlier == pid) {
            let mut cycle = path[start..].to_vec();
            let lowest = cycle.iter().enumerate().min_by_key(|(_, pid)| **pid).map_or(0, |(at, _)| at);
            cycle.rotate_left(lowest);
            return (Root::Cycle(cycle), 0);
        }
        if let Some(known) = self.roots.borrow().get(&pid) {
            return known.clone();
        }
        if path.len() > LONGEST_CHAIN {
            return (Root::Unknown, 0);
        }
        let blockers: Vec<u32> = self.waits_of(pid).flat_map(|at| self.possible_blockers(at)).copied().collect();
        path.push(pid);
        let root = self.agreed_root(&blockers, path).unwrap_or((Root::Process(pid), 0));
        path.pop();
        self.roots.borrow_mut().insert(pid, root.clone());
        root
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::sleepers::Site;
    use super::*;
    use crate::testing::seeded;

    fn waits(all: &[(u32, Site, &[u32])]) -> Vec<(Sleeper, Blockers)> {
        let wait = |&(pid, site, pids): &(u32, Site, &[u32])| {
            let blockers = Blockers { object: None, pids: pids.to_vec(), is_certain: pids.len() == 1 };
            (Sleeper { pid, tid: pid, site, function: None }, blockers)
        };
        all.iter().map(wait).collect()
    }

    fn rows(all: &[(u32, Site, &[u32])]) -> Vec<(u32, Root)> {
        let waits = waits(all);
        let graph = Graph::new(&waits, None, |_, _| true);
        graph.shown().into_iter().map(|at| (waits[at].0.pid, graph.root_of(at).0)).collect()
    }

    #[test]
    fn an_idle_wait_is_a_row_only_in_a_chain_with_a_fault() {
        assert_eq!(rows(&[(1, Site::Child, &[2]), (2, Site::PipeRead, &[3])]), []);
        // The supervisor has another child, which is well.
        let stopped = [(1, Site::Child, &[2, 9][..]), (2, Site::PipeRead, &[3]), (3, Site::Stopped, &[])];
        assert_eq!(rows(&stopped), [(2, Root::Process(3)), (3, Root::Process(3))]);
        let locked = [(1, Site::Lock, &[2][..]), (2, Site::Child, &[3, 4]), (4, Site::PipeRead, &[3])];
        assert_eq!(rows(&locked), [1, 2, 4].map(|pid| (pid, Root::Process(3))));
    }

    #[test]
    fn a_chain_ends_at_the_last_process_that_is_certain() {
        let forked = [(1, Site::Lock, &[2][..]), (2, Site::Child, &[3, 4])];
        assert_eq!(rows(&forked), [(1, Root::Process(2)), (2, Root::Unknown)]);
    }

    #[test]
    fn a_cycle_is_named_alike_by_its_members_and_by_those_behind_it() {
        let all = [(9, Site::Lock, &[7][..]), (7, Site::Child, &[5]), (5, Site::PipeRead, &[7])];
        assert_eq!(rows(&all), [9, 7, 5].map(|pid| (pid, Root::Cycle(vec![5, 7]))));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn with_one_blocker_each_the_root_is_where_a_plain_walk_ends(next in prop::collection::vec(0..14u32, 10)) {
            let all: Vec<_> = next.iter().zip(0..).map(|(next, pid)| (pid, Site::Lock, std::slice::from_ref(next))).collect();
            for (pid, root) in rows(&all) {
                let end = (0..20).fold(pid, |at, _| next.get(at as usize).copied().unwrap_or(at));
                match root {
                    Root::Cycle(pids) => {
                        prop_assert!(pids.contains(&end));
                        prop_assert!(pids.iter().zip(pids.iter().cycle().skip(1)).all(|(a, b)| next[*a as usize] == *b));
                    }
                    root => prop_assert_eq!(root, Root::Process(end)),
                }
            }
        }
    }
}
