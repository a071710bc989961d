//! Follows the first packet of a connection through the chains. Its port is known, and its addresses and interfaces are
//! not, so a rule may or may not apply, and both ways are followed.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::rule::{Chain, Rule, Test, Verdict};

/// nftables allows 16 levels of jumps.
const DEEPEST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    In,
    Out,
    /// To a container or another machine behind this one.
    Forward,
}

pub const DIRECTIONS: [Direction; 3] = [Direction::In, Direction::Out, Direction::Forward];

impl Direction {
    pub const NAMES: [&str; 3] = ["in", "out", "forward"];

    fn hooks(self) -> &'static [&'static str] {
        match self {
            Self::In => &["ingress", "prerouting", "input"],
            Self::Out => &["output", "postrouting", "egress"],
            Self::Forward => &["ingress", "prerouting", "forward", "postrouting", "egress"],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Packet {
    pub protocol: &'static str,
    pub port: u16,
    pub is_ipv6: bool,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Accepted,
    Rejected,
    Dropped,
    Redirected,
    Depends,
}

/// A rule that bears on the packet, by the places of its chain and of itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    pub chain: usize,
    pub rule: usize,
    /// It has conditions that may not hold, such as one on the source's address.
    pub is_conditional: bool,
}

pub struct Decision {
    pub outcome: Outcome,
    pub steps: Vec<Step>,
}

/// All that may become of a packet in a chain.
#[derive(Clone, Default)]
struct Ends {
    outcomes: BTreeSet<Outcome>,
    may_return: bool,
}

pub fn decide(chains: &[Chain], packet: Packet) -> Decision {
    let decision = walk_through(chains, packet, false);
    // The rules that set a mark tell whom a rule that tests one is for. Otherwise they are noise.
    let rests_on_a_mark = decision.steps.iter().any(|step| chains[step.chain].rules[step.rule].tests_a_mark());
    if rests_on_a_mark { walk_through(chains, packet, true) } else { decision }
}

fn walk_through(chains: &[Chain], packet: Packet, shows_marking: bool) -> Decision {
    let by_name = chains.iter().enumerate().map(|(at, chain)| ((chain.backend, chain.key()), at)).collect();
    let mut walk = Walk {
        chains,
        by_name,
        packet,
        steps: Vec::new(),
        known: HashMap::new(),
        open: HashSet::new(),
        may_be_untracked: false,
        shows_marking,
    };
    let family = if packet.is_ipv6 { "ip6" } else { "ip" };
    let place = |chain: &Chain| {
        let (hook, priority) =
            chain.hook.as_ref().filter(|_| [family, "inet", "netdev"].contains(&chain.family.as_str()))?;
        Some((packet.direction.hooks().iter().position(|own| own == hook)?, *priority))
    };
    let mut called: Vec<_> = chains.iter().enumerate().filter_map(|(at, chain)| Some((place(chain)?, at))).collect();
    called.sort_unstable();
    let mut outcomes = BTreeSet::from([Outcome::Accepted]);
    for (_, at) in called {
        // A packet that one chain accepts still has to pass the next.
        if outcomes.remove(&Outcome::Accepted) {
            outcomes.extend(walk.called_chain(at));
        }
    }
    let outcome = match Vec::from_iter(outcomes)[..] {
        [only] => only,
        [Outcome::Rejected, Outcome::Dropped] => Outcome::Dropped,
        _ => Outcome::Depends,
    };
    Decision { outcome, steps: walk.steps }
}

type ChainName<'a> = (&'static str, (&'a str, &'a str, &'a str));

struct Walk<'a> {
    chains: &'a [Chain],
    by_name: HashMap<ChainName<'a>, usize>,
    packet: Packet,
    steps: Vec<Step>,
    /// Each chain is gone through once, however many rules jump to it.
    known: HashMap<usize, Ends>,
    open: HashSet<usize>,
    may_be_untracked: bool,
    shows_marking: bool,
}

impl Walk<'_> {
    fn called_chain(&mut self, at: usize) -> BTreeSet<Outcome> {
        let steps_before = self.steps.len();
        let Ends { mut outcomes, may_return } = self.chain(at);
        let rules = &self.chains[at].rules;
        if let Some(policy) = rules.last().filter(|_| may_return) {
            let (drops, is_conditional) = (policy.verdict() == Some("drop"), !policy.tests.is_empty());
            outcomes.extend(drops.then_some(Outcome::Dropped));
            outcomes.extend((!drops || is_conditional).then_some(Outcome::Accepted));
            // A host has many chains that only accept, and they tell nothing.
            if drops || self.steps.len() > steps_before {
                self.steps.push(Step { chain: at, rule: rules.len() - 1, is_conditional });
            }
        }
        outcomes
    }

    fn chain(&mut self, at: usize) -> Ends {
        if let Some(known) = self.known.get(&at) {
            return known.clone();
        }
        if self.open.len() >= DEEPEST || !self.open.insert(at) {
            return Ends { outcomes: [Outcome::Depends].into(), may_return: true };
        }
        let (mut ends, chains) = (Ends::default(), self.chains);
        let mut rules = chains[at].rules.iter().enumerate().filter(|(_, rule)| !rule.is_policy);
        let falls_through = rules.all(|(place, rule)| self.rule(at, place, rule, &mut ends));
        ends.may_return |= falls_through;
        self.open.remove(&at);
        self.known.insert(at, ends.clone());
        ends
    }

    /// Adds what the rule may do to `ends`, and returns whether the packet may go on to the next rule.
    fn rule(&mut self, chain: usize, place: usize, rule: &Rule, ends: &mut Ends) -> bool {
        let fits: Vec<Option<bool>> = rule.tests.iter().map(|test| self.holds(test)).collect();
        if fits.contains(&Some(false)) {
            return true;
        }
        self.may_be_untracked |= rule.untracks;
        let (own_step, mut goes_on) = (self.steps.len(), true);
        let (mut is_conditional, mut matters) = (true, false);
        self.steps.push(Step { chain, rule: place, is_conditional });
        for (key, verdict) in rule.verdicts.iter() {
            let fit = key.as_ref().map_or(Some(true), |key| self.holds(key));
            if fit == Some(false) {
                continue;
            }
            let (own, continues) = self.follow(chain, verdict);
            matters |= own.may_return || !own.outcomes.is_empty() || key.as_ref().is_some_and(Test::names_port);
            ends.outcomes.extend(own.outcomes);
            ends.may_return |= own.may_return;
            if fit.is_some() && !fits.contains(&None) {
                (is_conditional, goes_on) = (false, continues);
                break;
            }
        }
        // A rule that only counts or logs is worth showing if it is about this port.
        matters |= rule.verdicts.iter().all(|(key, _)| key.is_none()) && rule.tests.iter().any(Test::names_port);
        matters |= self.shows_marking && rule.sets_a_mark();
        if matters || rule.untracks || self.steps.len() > own_step + 1 {
            self.steps[own_step].is_conditional =
                if rule.verdicts.is_empty() { fits.contains(&None) } else { is_conditional };
        } else {
            self.steps.pop();
        }
        goes_on
    }

    /// Returns how the packet may leave the chain by this verdict, and whether it may go on in it.
    fn follow(&mut self, from: usize, verdict: &Verdict) -> (Ends, bool) {
        let ends_as = |outcome| (Ends { outcomes: [outcome].into(), may_return: false }, false);
        match verdict {
            Verdict::Accept | Verdict::Masquerade => ends_as(Outcome::Accepted),
            Verdict::Drop => ends_as(Outcome::Dropped),
            Verdict::Reject => ends_as(Outcome::Rejected),
            // For a forwarded packet, the port that is asked about is the one after translation.
            Verdict::Redirect if self.packet.direction == Direction::Forward => ends_as(Outcome::Accepted),
            Verdict::Redirect => ends_as(Outcome::Redirected),
            Verdict::Queue => {
                (Ends { outcomes: [Outcome::Accepted, Outcome::Depends].into(), may_return: false }, false)
            }
            Verdict::Return => (Ends { outcomes: BTreeSet::new(), may_return: true }, false),
            Verdict::Jump(name) | Verdict::Goto(name) => {
                let Chain { backend, family, table, .. } = &self.chains[from];
                let Some(&target) = self.by_name.get(&(*backend, (family, table, name))) else {
                    return ends_as(Outcome::Depends);
                };
                let ends = self.chain(target);
                match verdict {
                    Verdict::Goto(_) => (ends, false),
                    _ => (Ends { outcomes: ends.outcomes, may_return: false }, ends.may_return),
                }
            }
        }
    }

    /// Returns `None` if it depends on what is not known.
    fn holds(&self, test: &Test) -> Option<bool> {
        let Packet { protocol, port, is_ipv6, direction } = self.packet;
        match test {
            Test::Protocol(names) => {
                let number = if protocol == "tcp" { "6" } else { "17" };
                Some(names.iter().any(|name| [protocol, number, "all"].contains(&name.as_str())))
            }
            Test::Port(ranges) => Some(ranges.iter().any(|range| range.contains(&port))),
            Test::State { new, untracked } => (!self.may_be_untracked || new == untracked).then_some(*new),
            Test::Ipv6 => Some(is_ipv6),
            // A packet that this host has redirected is not followed further, so only a forwarded one may be translated.
            Test::Translated => (direction != Direction::Forward).then_some(false),
            Test::ToThisHost => Some(direction == Direction::In),
            Test::Always(holds) => Some(*holds),
            Test::Not(inner) => self.holds(inner).map(|holds| !holds),
            Test::Unknown => None,
        }
    }
}
