//! Whole fleets of state machines, on a simulated network and simulated clocks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::gossip::{Dial, DialResult, Gossip};
use crate::fleet::membership::{Effect, Event, Membership};
use crate::fleet::roster::Now;
use crate::fleet::*;

const SECOND: i64 = 1000;
const DAY: i64 = 86_400 * SECOND;
const TIMING: Timing = Timing {
    heartbeat: Duration::from_secs(10),
    eviction: Duration::from_secs(30),
    retention: Duration::from_secs(86_400),
};

enum Step {
    Heartbeat,
    Timer,
    Leave,
    /// A join request arrives from this process.
    Join(usize, Box<JoinRequest>),
    Finish(DialResult),
}

struct Process {
    machine: Gossip,
    is_up: bool,
    skew: i64,
    timer: Option<i64>,
    changes: Vec<(Change, String)>,
}

#[derive(Default)]
struct World {
    random: u64,
    time: i64,
    processes: Vec<Process>,
    /// The steps are ordered by time, and then by when they were queued.
    steps: BTreeMap<(i64, u64), (usize, Step)>,
    queued: u64,
    loss_percent: u64,
    most_delay: u64,
    starts_ephemeral: bool,
    starts_new: bool,
    /// Each node that some process took for replaced when it removed one, with its replacement.
    replaced: BTreeSet<(String, Option<String>)>,
    /// The first URL cannot dial the second.
    cuts: BTreeSet<(String, String)>,
}

fn url(port: usize) -> String {
    format!("http://node{port}")
}

impl World {
    fn below(&mut self, bound: u64) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % bound.max(1)
    }

    fn now(&self, process: usize) -> Now {
        let skew = self.processes.get(process).map_or(0, |process| process.skew);
        Now { tick: self.time, wall: Timestamp::from_millisecond(1_800_000_000_000 + self.time + skew).unwrap() }
    }

    fn queue(&mut self, after: i64, process: usize, step: Step) {
        self.queued += 1;
        self.steps.insert((self.time + after, self.queued), (process, step));
    }

    fn start(&mut self, id: &str, port: usize, seeds: &[usize], stored_members: Vec<Member>) -> usize {
        let index = self.processes.len();
        let now = self.now(index);
        let own = Peer {
            node_id: id.to_owned(),
            advertise_url: url(port),
            name: Some("web".into()),
            tools: Some([].into()),
            joined_at: Some(now.wall),
            instance: Some(format!("instance{index}")),
            ephemeral: self.starts_ephemeral,
            first_run: self.starts_new,
            ..Peer::default()
        };
        let machine = Gossip::new(own, TIMING, seeds.iter().copied().map(url).collect(), stored_members, now);
        self.processes.push(Process { machine, is_up: true, skew: 0, timer: None, changes: Vec::new() });
        self.queue(0, index, Step::Heartbeat);
        index
    }

    /// Starts a process that has the identity and the peers of an earlier one, and no seed.
    fn start_from(&mut self, earlier: usize, port: usize) -> usize {
        let (id, members) = (self.own(earlier).node_id.clone(), self.members(earlier));
        self.start(&id, port, &[], members.into_iter().filter(|member| !member.is_self).collect())
    }

    fn own(&self, process: usize) -> &Peer {
        self.processes[process].machine.roster().own()
    }

    fn members(&self, process: usize) -> Vec<Member> {
        self.processes[process].machine.roster().members(self.now(process))
    }

    fn member(&self, process: usize, id: &str) -> Option<Member> {
        self.members(process).into_iter().find(|member| member.peer.node_id == id)
    }

    fn status(&self, process: usize, id: &str) -> Option<Status> {
        self.member(process, id).map(|member| member.status)
    }

    fn up(&self) -> Vec<usize> {
        (0..self.processes.len()).filter(|process| self.processes[*process].is_up).collect()
    }

    fn run(&mut self, span: i64) {
        let end = self.time + span;
        while let Some(next) = self.steps.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), (process, step)) = next.remove_entry();
            self.time = time;
            self.step(process, step);
        }
        self.time = end;
    }

    fn step(&mut self, process: usize, step: Step) {
        let (now, own_url) = (self.now(process), self.own(process).advertise_url.clone());
        let effects = match step {
            Step::Join(from, _) if !self.processes[process].is_up => {
                return self.queue(0, from, Step::Finish(DialResult { url: own_url, outcome: Err("refused".into()) }));
            }
            _ if !self.processes[process].is_up => return,
            Step::Heartbeat => {
                self.queue(10 * SECOND, process, Step::Heartbeat);
                self.processes[process].machine.apply(Event::Heartbeat, now)
            }
            Step::Leave => {
                self.processes[process].is_up = false;
                self.processes[process].machine.apply(Event::Leave, now)
            }
            Step::Timer if self.processes[process].timer != Some(self.time) => return,
            Step::Timer => {
                self.processes[process].timer = None;
                self.processes[process].machine.apply(Event::Timer, now)
            }
            Step::Finish(dialled) => self.processes[process].machine.apply(Event::Link(dialled), now),
            Step::Join(from, request) => {
                let (response, effects) = self.processes[process].machine.handle_join_request(*request, now);
                self.send(
                    from,
                    from,
                    own_url.clone(),
                    Some(Step::Finish(DialResult { url: own_url, outcome: response.map(Box::new) })),
                );
                effects
            }
        };
        for effect in effects {
            match effect {
                Effect::Command(Dial { url, request }) => {
                    let is_cut = self.cuts.contains(&(self.own(process).advertise_url.clone(), url.clone()));
                    let target = self.up().into_iter().find(|other| self.own(*other).advertise_url == url && !is_cut);
                    self.send(process, target.unwrap_or(process), url, target.map(|_| Step::Join(process, request)));
                }
                Effect::Announce(announcement) => {
                    if announcement.change == Change::PeerRemoved {
                        let retirements = self.processes[process].machine.roster().replaced(now);
                        self.replaced.extend(retirements.into_iter().map(|old| (old.node_id, old.replaced_by)));
                    }
                    self.processes[process].changes.push((announcement.change, announcement.member.peer.node_id))
                }
                Effect::Save | Effect::TookNewId { .. } => {}
            }
        }
        let due = self.processes[process].machine.next_timer().map(|due| due.max(self.time + 1));
        if let Some(due) = due.filter(|due| self.processes[process].timer.is_none_or(|set| *due < set)) {
            self.processes[process].timer = Some(due);
            self.queue(due - self.time, process, Step::Timer);
        }
    }

    /// If the message is lost, the dialler times out.
    fn send(&mut self, dialler: usize, to: usize, url: String, message: Option<Step>) {
        let (delay, is_lost) = (1 + self.below(self.most_delay) as i64, self.below(100) < self.loss_percent);
        match message.filter(|_| !is_lost) {
            Some(step) => self.queue(delay, to, step),
            None => self.queue(5 * SECOND, dialler, Step::Finish(DialResult { url, outcome: Err("timed out".into()) })),
        }
    }

    /// Asserts that each running node lists exactly the running nodes as alive, at their addresses and under distinct
    /// names.
    #[track_caller]
    fn assert_converged(&self, context: &str) {
        let place = |peer: &Peer| (peer.node_id.clone(), peer.advertise_url.clone());
        let truth: BTreeMap<_, _> = self.up().into_iter().map(|process| place(self.own(process))).collect();
        assert_eq!(truth.len(), self.up().len(), "{context}: two nodes share an id");
        for process in self.up() {
            let members = self.members(process);
            let alive = members.iter().filter(|member| member.status == Status::Alive);
            assert_eq!(
                alive.map(|member| place(&member.peer)).collect::<BTreeMap<_, _>>(),
                truth,
                "{context}: process {process}"
            );
            assert_eq!(members.iter().map(|member| member.peer.name()).collect::<BTreeSet<_>>().len(), members.len());
        }
    }
}

fn fleet(size: usize) -> World {
    let mut world = World::default();
    for port in 0..size {
        world.start(&format!("id{port}"), port, &[0], Vec::new());
    }
    world.run(SECOND / 10);
    world
}

#[test]
fn any_mix_of_loss_delay_restarts_clones_skew_and_partitions_converges() {
    for seed in 0..40 {
        let mut world = fleet(4);
        (world.random, world.loss_percent, world.most_delay) = (seed, 30, 2000);
        for round in 0..12 {
            let (up, fresh_port) = (world.up(), 100 + round);
            let [one, other] = [0, 1].map(|_| up[world.below(up.len() as u64) as usize]);
            let port = world.own(one).advertise_url["http://node".len()..].parse().unwrap();
            match world.below(6) {
                0 => world.processes[one].skew = world.below(2 * DAY as u64) as i64 - DAY,
                1 => drop(world.cuts.insert((url(port), world.own(other).advertise_url.clone()))),
                2 => world.cuts.extend(up.iter().flat_map(|other| {
                    let other = world.processes[*other].machine.roster().own().advertise_url.clone();
                    [(url(port), other.clone()), (other, url(port))]
                })),
                // Kind 3 is a restart in place, 4 is a move, and 5 is a clone.
                kind => {
                    world.processes[one].is_up = kind == 5;
                    world.start_from(one, if kind == 3 { port } else { fresh_port });
                    // A node can be found again only through one that has not moved meanwhile.
                    world.start(
                        &format!("anchor{round}"),
                        200 + round,
                        &[if kind == 3 { port } else { fresh_port }, 300],
                        Vec::new(),
                    );
                }
            }
            let span = world.below(40) as i64 * SECOND;
            world.run(span);
        }
        let everyone: Vec<usize> = world
            .up()
            .iter()
            .map(|process| world.own(*process).advertise_url["http://node".len()..].parse().unwrap())
            .collect();
        world.start("late", 300, &everyone[..1], Vec::new());
        (world.loss_percent, world.cuts) = (0, BTreeSet::new());
        world.run(120 * SECOND);
        world.assert_converged(&format!("seed {seed}"));
    }
}

#[test]
fn thirty_joins_at_once_reach_everyone_without_a_beat_and_are_announced_once() {
    let world = fleet(31);
    world.assert_converged("at once");
    for process in &world.processes {
        assert_eq!(process.changes.iter().filter(|(change, _)| *change != Change::Heartbeat).count(), 30);
    }
}

#[test]
fn a_silent_node_is_lost_after_thirty_seconds_named_by_newcomers_and_overdue_after_a_day() {
    let mut world = fleet(3);
    world.processes[2].is_up = false;
    world.run(29 * SECOND);
    assert_eq!(world.status(0, "id2"), Some(Status::Alive));
    world.run(2 * SECOND);
    let newcomer = world.start("new", 9, &[1], Vec::new());
    world.run(DAY - 60 * SECOND);
    assert_eq!([world.status(0, "id2"), world.status(newcomer, "id2")], [Some(Status::Lost); 2]);
    assert!(!world.member(0, "id2").unwrap().is_overdue);
    world.run(120 * SECOND);
    let (later, restarted) = (world.start("later", 10, &[1], Vec::new()), world.start_from(0, 0));
    world.processes[0].is_up = false;
    world.run(SECOND);
    assert!([restarted, newcomer, later].iter().all(|process| world.member(*process, "id2").unwrap().is_overdue));
}

#[test]
fn forty_nodes_that_start_at_once_settle_before_the_next_heartbeat_whichever_seeds_they_have() {
    for seed in 0..10 {
        let mut world = World { random: seed, most_delay: 50, ..World::default() };
        let mut ports = Vec::from_iter(0..40);
        while !ports.is_empty() {
            let at = world.below(ports.len() as u64) as usize;
            let port = ports.swap_remove(at);
            let seed_port = world.below(port as u64) as usize;
            world.start(&format!("id{port}"), port, &[seed_port], Vec::new());
            world.run(20);
        }
        world.run(8 * SECOND);
        world.assert_converged(&format!("seed {seed}"));
    }
}

#[test]
fn both_ends_of_a_link_that_works_one_way_say_which_way_is_cut() {
    for (from, to) in [(0, 1), (1, 0)] {
        let mut world = fleet(3);
        let cuts = |world: &World| {
            [(from, to), (to, from), (2, to)].map(|(at, of)| world.member(at, &format!("id{of}")).unwrap().cut)
        };
        world.cuts.insert((url(from), url(to)));
        world.run(330 * SECOND);
        assert_eq!(cuts(&world), [Some(Cut::Outbound), Some(Cut::Inbound), None]);
        world.cuts.clear();
        world.run(25 * SECOND);
        assert_eq!(cuts(&world), [None; 3]);
    }
}

#[test]
fn two_hundred_ephemeral_nodes_come_and_go_and_leave_nothing_behind() {
    let mut world = fleet(3);
    (world.most_delay, world.starts_ephemeral) = (200, true);
    for number in 3..203 {
        world.start(&format!("job{number}"), number, &[number % 3], Vec::new());
        let span = world.below(300) as i64;
        world.run(span);
        // Some leave in the middle of their first contacts.
        while let Some(one) = world.up().get(3 + world.below(8) as usize).copied() {
            world.step(one, Step::Leave);
        }
    }
    world.up()[3..].iter().for_each(|one| world.step(*one, Step::Leave));
    world.run(10 * SECOND);
    assert_eq!([0, 1, 2].map(|process| world.members(process).len()), [3; 3]);

    let killed = world.start("killed", 300, &[0], Vec::new());
    world.run(2 * SECOND);
    world.processes[killed].is_up = false;
    world.run(40 * SECOND);
    assert_eq!(world.status(1, "killed"), Some(Status::Lost));
    world.run(40 * SECOND);
    assert_eq!([0, 1, 2].map(|process| world.status(process, "killed")), [None; 3]);
}

#[test]
fn hearsay_never_revives_a_retired_node_but_its_own_word_does() {
    let mut world = fleet(3);
    world.processes[2].is_up = false;
    world.run(40 * SECOND);
    world.processes[0].machine.roster_mut().set_retired(["id2".to_owned()].into());
    world.run(20 * SECOND);
    world.start("new", 9, &[1], Vec::new());
    world.run(2 * SECOND);
    assert_eq!([world.status(0, "id2"), world.status(3, "id2")], [None, Some(Status::Lost)]);
    world.start_from(2, 2);
    world.run(20 * SECOND);
    assert_eq!(world.status(0, "id2"), Some(Status::Alive));
}

#[test]
fn only_a_new_node_replaces_its_one_namesake_and_only_if_they_never_ran_together() {
    let replaced = |is_new: bool, overlaps: bool, has_living_namesake: bool| {
        let mut world = fleet(2 + usize::from(has_living_namesake));
        world.processes[0]
            .machine
            .apply(Event::Renamed("other".into()), Now { tick: 100, wall: Timestamp::UNIX_EPOCH });
        world.processes[1].is_up = overlaps;
        world.run(5 * SECOND);
        world.starts_new = is_new;
        world.start("new", 9, &[0], Vec::new());
        world.run(20 * SECOND);
        world.processes[1].is_up = false;
        world.run(60 * SECOND);
        Vec::from_iter(world.replaced)
    };
    assert_eq!(replaced(true, false, false), [("id1".to_owned(), Some("new".to_owned()))]);
    assert_eq!([replaced(false, false, false), replaced(true, true, false), replaced(true, false, true)].concat(), []);
}

#[test]
fn a_wrong_clock_is_reported_and_evicts_no_one() {
    let mut world = fleet(2);
    world.processes[1].skew = -300 * SECOND;
    world.run(60 * SECOND);
    let offset = world.members(0).iter().find(|member| !member.is_self).unwrap().clock_offset_seconds.unwrap();
    assert!((offset + 300.0).abs() < 0.1);
    world.processes[0].skew = 3600 * SECOND;
    world.run(60 * SECOND);
    assert!(
        world.processes.iter().flat_map(|process| &process.changes).all(|(change, _)| *change != Change::PeerRemoved)
    );
}

#[test]
fn one_broken_link_evicts_only_at_its_ends_and_one_way_is_enough() {
    let mut world = fleet(3);
    world.cuts.insert((url(0), url(1)));
    world.run(100 * SECOND);
    assert!(world.processes[0].changes.iter().all(|(change, _)| *change != Change::PeerRemoved));
    world.cuts.insert((url(1), url(0)));
    world.run(100 * SECOND);
    assert_eq!([world.status(0, "id1"), world.status(2, "id1")], [Some(Status::Lost), Some(Status::Alive)]);
    assert_eq!(world.processes[0].changes.iter().filter(|(change, _)| *change == Change::PeerRemoved).count(), 1);
}

#[test]
fn nodes_that_remember_each_other_as_left_meet_again_even_with_full_rosters() {
    let mut world = fleet(2);
    for process in 0..2 {
        let mut other = world.members(process).into_iter().find(|member| !member.is_self).unwrap();
        other.status = Status::Left;
        let departed = |number| Member {
            peer: Peer { node_id: format!("old{number}"), advertise_url: url(999), ..Peer::default() },
            ..other.clone()
        };
        let stored_members = (0..1024).map(departed).chain([other.clone()]).collect();
        world.processes[process].is_up = false;
        world.start(&format!("id{process}"), process, &[], stored_members);
    }
    world.run(SECOND);
    world.assert_converged("after the restart");
}

#[test]
fn a_clone_gives_way_to_the_original() {
    let mut world = fleet(3);
    let clone = world.start_from(1, 7);
    world.run(11 * SECOND);
    world.assert_converged("after cloning");
    assert!(world.own(1).node_id == "id1" && world.own(clone).node_id != "id1");
}

#[test]
fn a_node_that_was_itself_stopped_evicts_no_one_on_waking() {
    let mut world = fleet(3);
    world.time += 600 * SECOND;
    let now = world.now(0);
    let effects = world.processes[0].machine.apply(Event::Timer, now);
    assert!(effects.iter().all(|effect| matches!(effect, Effect::Command(_))), "{effects:?}");
}
