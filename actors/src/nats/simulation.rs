//! Whole fleets of state machines, on a simulated broker and a simulated clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::membership::{BrokerEvent, BrokerMembership, Command};
use super::message::{Destination, Presence};
use crate::fleet::membership::{Effect, Event, Membership};
use crate::fleet::roster::Now;
use crate::fleet::{Change, Member, Peer, Status, Timing};

const SECOND: i64 = 1000;
const TIMING: Timing = Timing {
    heartbeat: Duration::from_secs(10),
    eviction: Duration::from_secs(30),
    retention: Duration::from_secs(3600),
};

struct Process {
    machine: BrokerMembership,
    is_up: bool,
    is_watching: bool,
    removals: usize,
    /// The number of messages that it has sent and received.
    traffic: usize,
}

struct World {
    random: fastrand::Rng,
    time: i64,
    processes: Vec<Process>,
    /// The events are ordered by time, and then by when they were queued.
    events: BTreeMap<(i64, usize), (usize, Event<BrokerEvent>)>,
    queued: usize,
    loss_percent: u8,
    delay: i64,
}

impl World {
    /// Process 0 is a gateway.
    fn of(size: usize) -> Self {
        let (processes, events) = Default::default();
        let mut world = Self {
            random: fastrand::Rng::with_seed(0),
            time: 0,
            processes,
            events,
            queued: 0,
            loss_percent: 0,
            delay: 5,
        };
        (0..size).for_each(|number| _ = world.start(&format!("id{number}"), number == 0, Vec::new()));
        world.run(15 * SECOND);
        world
    }

    fn now(&self) -> Now {
        Now { tick: self.time, wall: Timestamp::from_millisecond(1_800_000_000_000 + self.time).unwrap() }
    }

    fn queue(&mut self, after: i64, process: usize, event: Event<BrokerEvent>) {
        self.queued += 1;
        self.events.insert((self.time + after, self.queued), (process, event));
    }

    fn start(&mut self, id: &str, is_gateway: bool, stored_members: Vec<Member>) -> usize {
        let (index, now) = (self.processes.len(), self.now());
        let own = Peer {
            node_id: id.to_owned(),
            name: Some("web".into()),
            joined_at: Some(now.wall),
            instance: Some(format!("{index:06}")),
            ..Peer::default()
        };
        let machine = BrokerMembership::new(own, TIMING, is_gateway, stored_members, now);
        self.processes.push(Process { machine, is_up: true, is_watching: false, removals: 0, traffic: 0 });
        self.queue(0, index, Event::Link(BrokerEvent::Connected));
        let phase = self.random.i64(1..10 * SECOND);
        self.queue(phase, index, Event::Heartbeat);
        index
    }

    fn run(&mut self, span: i64) {
        let end = self.time + span;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), (process, event)) = next.remove_entry();
            self.time = time;
            if self.processes[process].is_up {
                self.step(process, event);
            }
        }
        self.time = end;
    }

    fn step(&mut self, process: usize, event: Event<BrokerEvent>) {
        if matches!(event, Event::Heartbeat) {
            self.queue(10 * SECOND, process, Event::Heartbeat);
        }
        let (now, timer) = (self.now(), self.processes[process].machine.next_timer());
        for effect in self.processes[process].machine.apply(event, now) {
            match effect {
                Effect::Command(Command::Watch(is_on)) => self.processes[process].is_watching = is_on,
                Effect::Command(Command::Send { to, presence, .. }) => self.publish(process, &to, &presence),
                Effect::Announce(announcement) => {
                    self.processes[process].removals += usize::from(announcement.change == Change::PeerRemoved)
                }
                Effect::Save | Effect::TookNewId { .. } => {}
            }
        }
        if let Some(due) = self.processes[process].machine.next_timer().filter(|due| Some(*due) != timer) {
            self.queue(due - self.time, process, Event::Timer);
        }
    }

    fn publish(&mut self, sender: usize, to: &Destination, presence: &Presence) {
        self.processes[sender].traffic += 1;
        let receivers: Vec<usize> = match to {
            Destination::All => (0..self.processes.len()).filter(|other| *other != sender).collect(),
            Destination::Watchers => {
                (0..self.processes.len()).filter(|other| self.processes[*other].is_watching).collect()
            }
            Destination::Instance(instance) => vec![instance.parse().unwrap()],
        };
        for receiver in receivers {
            let received =
                BrokerEvent::Received { from: format!("{sender:06}"), challenge: None, presence: presence.clone() };
            if self.random.u8(..100) >= self.loss_percent {
                self.processes[receiver].traffic += 1;
                self.queue(
                    self.delay,
                    receiver,
                    Event::Link(if receiver == sender { BrokerEvent::OwnHeartbeat } else { received }),
                );
            }
        }
    }

    fn use_roster(&mut self, process: usize) {
        self.step(process, Event::RosterUsed);
    }

    fn members(&self, process: usize) -> Vec<Member> {
        self.processes[process].machine.roster().members(self.now())
    }

    fn count(&self, process: usize, status: Status) -> usize {
        self.members(process).iter().filter(|member| member.status == status).count()
    }

    fn gaps(&self, process: usize) -> String {
        self.processes[process].machine.gaps(self.now()).into_iter().map(|gap| gap.why).collect()
    }
}

#[test]
fn an_idle_node_sends_its_heartbeats_and_hears_nothing_whatever_the_fleets_size() {
    for size in [3, 300] {
        let mut world = World::of(size);
        world.use_roster(1);
        world.run(320 * SECOND);
        world.processes.iter_mut().for_each(|process| process.traffic = 0);
        world.run(100 * SECOND);
        assert!(world.processes[1..].iter().all(|process| process.traffic == 10));
        assert_eq!([world.count(0, Status::Alive), world.members(1).len()], [size, 1]);
    }
}

#[test]
fn a_gateway_tells_a_new_watcher_of_the_dead_over_many_pages_and_without_one_it_says_what_it_may_lack() {
    let mut world = World::of(1500);
    world.processes[100..110].iter_mut().for_each(|process| process.is_up = false);
    world.run(60 * SECOND);
    world.processes[200].is_up = false;
    world.use_roster(1);
    assert!(world.processes[1].machine.is_gathering());
    world.run(SECOND);
    let counts =
        |world: &World, at| [Status::Alive, Status::Unconfirmed, Status::Lost].map(|status| world.count(at, status));
    assert_eq!((counts(&world, 1), world.gaps(1)), ([1489, 1, 10], String::new()));
    assert!(!world.processes[1].machine.is_gathering());
    world.run(25 * SECOND);
    assert_eq!(counts(&world, 1), [1489, 0, 11]);

    world.processes[0].is_up = false;
    world.use_roster(2);
    world.run(SECOND);
    assert!(world.gaps(2).contains("still filling") && world.gaps(2).contains("no gateway"));
    world.run(11 * SECOND);
    assert!(!world.gaps(2).contains("still filling") && world.gaps(2).contains("no gateway"));
}

#[test]
fn a_broker_that_passes_nothing_on_evicts_no_one_and_a_node_that_died_meanwhile_is_found_after() {
    let mut world = World::of(20);
    (world.loss_percent, world.processes[5].is_up) = (100, false);
    world.run(600 * SECOND);
    assert_eq!(world.count(0, Status::Alive), 20);
    world.loss_percent = 0;
    world.run(60 * SECOND);
    assert_eq!((world.count(0, Status::Lost), world.processes[0].removals), (1, 1));
    world.run(3600 * SECOND);
    assert_eq!(world.members(0).iter().filter(|member| member.is_overdue).count(), 1);
}

#[test]
fn callers_wait_for_as_long_as_a_slow_broker_needs() {
    for (delay, loss_percent) in [(5, 0), (400, 0), (5, 100)] {
        let mut world = World::of(5);
        (world.delay, world.loss_percent) = (delay, loss_percent);
        world.use_roster(1);
        let began = world.time;
        while world.processes[1].machine.is_gathering() {
            world.run(10);
        }
        let waited = world.time - began;
        match loss_percent {
            0 => assert!(world.count(1, Status::Alive) == 5 && waited <= 4 * delay + 10, "{waited} ms at {delay}"),
            _ => assert!(waited > 10 * SECOND),
        }
    }
}

#[test]
fn a_new_gateway_of_an_old_fleet_vouches_for_no_past_until_one_that_knows_it_is_back() {
    let mut world = World::of(5);
    world.processes[3].is_up = false;
    world.run(100 * SECOND);
    let stored_members = world.members(0).into_iter().filter(|member| !member.is_self).collect();
    world.processes[0].is_up = false;
    let new = world.start("new", true, Vec::new());
    world.run(30 * SECOND);
    world.use_roster(1);
    world.run(SECOND);
    assert!([new, 1].iter().all(|watcher| world.gaps(*watcher).contains("the fleet is older")));
    world.start("id0", true, stored_members);
    world.run(SECOND);
    for watcher in [new, 1] {
        assert_eq!((world.count(watcher, Status::Lost), world.gaps(watcher)), (1, String::new()));
    }
}

#[test]
fn a_registry_that_restarts_after_a_panic_keeps_the_living_and_the_dead_and_follows_them_again() {
    let mut world = World::of(5);
    world.processes[3].is_up = false;
    world.use_roster(1);
    world.run(60 * SECOND);
    let counts = |world: &World, at| [Status::Alive, Status::Lost].map(|status| world.count(at, status));
    for watcher in [0, 1] {
        // The panic may have come before the link was told to subscribe.
        world.processes[watcher].is_watching = false;
        world.step(watcher, Event::Restarted);
        assert_eq!(counts(&world, watcher), [4, 1]);
    }
    world.processes[4].is_up = false;
    world.run(60 * SECOND);
    for watcher in [0, 1] {
        assert_eq!((counts(&world, watcher), world.gaps(watcher)), ([3, 2], String::new()));
    }
}

#[test]
fn a_restarted_gateway_still_names_what_died_while_it_was_down() {
    let mut world = World::of(5);
    let stored_members = world.members(0).into_iter().filter(|member| !member.is_self).collect();
    (world.processes[0].is_up, world.processes[3].is_up) = (false, false);
    let gateway = world.start("id0", true, stored_members);
    world.run(25 * SECOND);
    assert_eq!([world.count(gateway, Status::Alive), world.count(gateway, Status::Lost)], [4, 1]);
}

#[test]
fn any_mix_of_loss_restarts_and_clones_converges_and_the_original_keeps_its_id() {
    for seed in 0..60 {
        let mut world = World::of(5);
        (world.random, world.loss_percent) = (fastrand::Rng::with_seed(seed), 25);
        for _ in 0..10 {
            let up: Vec<usize> = (1..world.processes.len()).filter(|process| world.processes[*process].is_up).collect();
            let (one, kind) = (up[world.random.usize(..up.len())], world.random.u8(..3));
            let id = world.processes[one].machine.roster().own().node_id.clone();
            world.use_roster(one);
            world.run(SECOND);
            world.processes[one].is_up = kind != 0 || one == 1;
            if kind < 2 {
                world.start(&id, false, Vec::new());
            }
            let span = world.random.i64(1..40) * SECOND;
            world.run(span);
        }
        world.loss_percent = 0;
        world.use_roster(1);
        world.run(120 * SECOND);
        let place = |peer: &Peer| (peer.node_id.clone(), peer.instance.clone());
        let up = world.processes.iter().filter(|process| process.is_up);
        let truth: BTreeMap<_, _> = up.clone().map(|process| place(process.machine.roster().own())).collect();
        assert_eq!(truth.len(), up.count(), "seed {seed}: two nodes share an id");
        assert_eq!(truth["id1"].as_deref(), Some("000001"), "seed {seed}");
        for watcher in [0, 1] {
            let members = world.members(watcher);
            let alive = members.iter().filter(|member| member.status == Status::Alive);
            assert_eq!(alive.map(|member| place(&member.peer)).collect::<BTreeMap<_, _>>(), truth, "seed {seed}");
            assert_eq!(members.iter().map(|member| member.peer.name()).collect::<BTreeSet<_>>().len(), members.len());
        }
    }
}
