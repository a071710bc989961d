//! Collects the replies to one question. It does no I/O, and only decides whom to ask again and what to fetch next.
//!
//! A broker has no flow control, and drops a client that falls behind. So small replies are sent at once, but a large
//! one is only offered. It is then fetched piece by piece, from a few nodes at a time.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::message::Step;
use crate::fleet::{LinkError, MAX_REPLY_BYTES, Reply};

/// The most bytes that may be in flight. Inline replies and fetched replies each have this allowance.
const WINDOW_BYTES: usize = 8 << 20;
const MIN_INLINE_BYTES: usize = 256;
/// A node is given up after it has been absent this long, which is longer than a move to another server of a cluster
/// takes.
const ABSENCE: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Ask(usize),
    Pull { node: usize, offset: usize },
    Deliver(usize, Reply),
}

enum State {
    Silent,
    Offered { total: usize },
    Pulling { total: usize, bytes: Vec<u8>, idle_rounds: u32 },
    Done,
}

struct NodeProgress {
    state: State,
    /// Since when the broker has reported in every round that the node is not connected, and the last such round.
    absent: Option<(Instant, u32)>,
}

pub(super) struct ReplyCollector {
    nodes: Vec<NodeProgress>,
    pending: usize,
    offers: VecDeque<usize>,
    pulling_bytes: usize,
    round: u32,
    pub actions: VecDeque<Action>,
}

pub(super) fn inline_bytes(nodes: usize) -> usize {
    (WINDOW_BYTES / nodes.max(1)).max(MIN_INLINE_BYTES)
}

pub(super) fn not_connected() -> LinkError {
    LinkError::Unreachable("unreachable: it is not connected to the broker, or has just restarted".into())
}

impl ReplyCollector {
    pub fn new(nodes: usize) -> Self {
        let (offers, actions) = Default::default();
        let all = (0..nodes).map(|_| NodeProgress { state: State::Silent, absent: None }).collect();
        Self { nodes: all, pending: nodes, offers, pulling_bytes: 0, round: 0, actions }
    }

    pub fn is_done(&self) -> bool {
        self.pending == 0
    }

    pub fn pending(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|node| !matches!(self.nodes[*node].state, State::Done))
    }

    pub fn receive(&mut self, node: usize, step: Step, body: Bytes) {
        self.nodes[node].absent = None;
        match (step, &mut self.nodes[node].state) {
            (Step::Reply { total_bytes, .. }, State::Silent) if total_bytes > MAX_REPLY_BYTES => {
                self.deliver(node, Err(LinkError::too_large()));
            }
            (Step::Reply { total_bytes, offset: 0 }, State::Silent) if body.len() == total_bytes => {
                self.deliver(node, Ok(body.into()));
            }
            (Step::Reply { total_bytes: total, .. }, State::Silent) => self.queue(node, total),
            (Step::Reply { total_bytes, offset }, State::Pulling { total, bytes, idle_rounds })
                if (total_bytes, offset) == (*total, bytes.len()) && (1..=*total - offset).contains(&body.len()) =>
            {
                bytes.extend_from_slice(&body);
                *idle_rounds = 0;
                if bytes.len() < *total {
                    self.actions.push_back(Action::Pull { node, offset: bytes.len() });
                } else {
                    let whole = std::mem::take(bytes);
                    self.deliver(node, Ok(whole));
                }
            }
            (Step::Gone {}, State::Pulling { .. }) => self.set(node, State::Silent),
            // Anything else is a duplicate, or is out of date.
            _ => {}
        }
        self.start_pulls();
    }

    /// Asks a node again after a handshake, because it ignored this node's messages until then.
    pub fn note_handshake_done(&mut self, node: usize) {
        if matches!(self.nodes[node].state, State::Silent) {
            self.actions.push_back(Action::Ask(node));
        }
    }

    /// Records that the broker reports the node as not connected. With `may_give_up`, a node that stays absent fails.
    pub fn note_absence(&mut self, node: usize, may_give_up: bool, now: Instant) {
        let since = self.absent_since(node).unwrap_or(now);
        self.nodes[node].absent = Some((since, self.round));
        if may_give_up && now - since >= ABSENCE {
            self.fail(node, not_connected());
        }
    }

    pub fn fail(&mut self, node: usize, why: LinkError) {
        if !matches!(self.nodes[node].state, State::Done) {
            self.deliver(node, Err(why));
            self.start_pulls();
        }
    }

    pub fn absent_since(&self, node: usize) -> Option<Instant> {
        self.nodes[node].absent.filter(|(_, round)| round + 1 >= self.round).map(|(since, _)| since)
    }

    /// Repeats each request that may have been lost.
    pub fn next_round(&mut self) {
        self.round += 1;
        let are_others_waiting = !self.offers.is_empty();
        for node in 0..self.nodes.len() {
            match &mut self.nodes[node].state {
                State::Silent => self.actions.push_back(Action::Ask(node)),
                State::Pulling { total, bytes, idle_rounds } => {
                    *idle_rounds += 1;
                    // A stalled transfer goes to the back of the queue, so that a node that died half-way cannot block
                    // the others.
                    if *idle_rounds > 1 && are_others_waiting {
                        let total = *total;
                        self.queue(node, total);
                    // The request is repeated ever more rarely, because on a slow link each repeat delays the next
                    // piece.
                    } else if *idle_rounds > 1 && idle_rounds.is_power_of_two() {
                        self.actions.push_back(Action::Pull { node, offset: bytes.len() });
                    }
                }
                State::Offered { .. } | State::Done => {}
            }
        }
        self.start_pulls();
    }

    fn queue(&mut self, node: usize, total: usize) {
        self.set(node, State::Offered { total });
        self.offers.push_back(node);
    }

    fn start_pulls(&mut self) {
        while let Some(&node) = self.offers.front() {
            if let State::Offered { total } = self.nodes[node].state {
                if self.pulling_bytes + total > WINDOW_BYTES {
                    return;
                }
                self.pulling_bytes += total;
                self.set(node, State::Pulling { total, bytes: Vec::new(), idle_rounds: 0 });
                self.actions.push_back(Action::Pull { node, offset: 0 });
            }
            self.offers.pop_front();
        }
    }

    fn deliver(&mut self, node: usize, reply: Reply) {
        self.set(node, State::Done);
        self.pending -= 1;
        self.actions.push_back(Action::Deliver(node, reply));
    }

    fn set(&mut self, node: usize, state: State) {
        if let State::Pulling { total, .. } = std::mem::replace(&mut self.nodes[node].state, state) {
            self.pulling_bytes -= total;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECE: usize = 300_000;

    #[test]
    fn under_loss_repeats_and_deaths_each_living_node_is_delivered_whole_and_once_within_the_window() {
        for seed in 0..12 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = |random: &mut fastrand::Rng| [0, 40, PIECE, PIECE + 1, MAX_REPLY_BYTES][random.usize(..5)];
            let replies: Vec<Bytes> = (0..20).map(|node| vec![node; size(&mut random)].into()).collect();
            let (mut collector, mut delivered) = (ReplyCollector::new(replies.len()), vec![None; replies.len()]);
            // These nodes offer a reply, and then die.
            let is_dying = |node: usize| node < 3 && replies[node].len() > PIECE;
            for _ in 0..2000 {
                collector.next_round();
                while let Some(action) = collector.actions.pop_front() {
                    let (node, offset, end) = match action {
                        Action::Deliver(node, reply) => {
                            assert!(delivered[node].replace(reply).is_none(), "seed {seed}");
                            continue;
                        }
                        Action::Ask(node) => (node, 0, if replies[node].len() <= PIECE { PIECE } else { 0 }),
                        Action::Pull { node, .. } if is_dying(node) => continue,
                        Action::Pull { node, offset } => (node, offset, offset + PIECE),
                    };
                    let (total_bytes, copies) =
                        (replies[node].len(), [0, 1, 1, 1, 1, 1, 1, 1, 1, 2][random.usize(..10)]);
                    for _ in 0..copies {
                        let piece = replies[node].slice(offset..end.min(total_bytes));
                        collector.receive(node, Step::Reply { total_bytes, offset }, piece);
                        assert!(collector.pulling_bytes <= WINDOW_BYTES);
                    }
                }
            }
            for (node, reply) in delivered.into_iter().enumerate() {
                assert!(reply == (!is_dying(node)).then(|| Ok(replies[node].to_vec())), "seed {seed}, node {node}");
            }
        }
    }

    #[test]
    fn a_piece_that_is_slow_to_come_is_asked_for_ever_more_rarely() {
        let mut collector = ReplyCollector::new(1);
        collector.receive(0, Step::Reply { total_bytes: PIECE, offset: 0 }, Bytes::new());
        (0..15).for_each(|_| collector.next_round());
        assert_eq!(collector.actions.len(), 4);
    }

    #[test]
    fn only_an_unbroken_absence_ends_the_wait() {
        let (mut collector, start) = (ReplyCollector::new(3), Instant::now());
        for second in 0..3 {
            collector.next_round();
            let now = start + Duration::from_secs(second);
            collector.note_absence(0, true, now);
            collector.note_absence(1, false, now);
            if second != 1 {
                collector.note_absence(2, true, now);
            }
        }
        assert_eq!(collector.pending().collect::<Vec<_>>(), [1, 2]);
        assert_eq!(collector.actions.back(), Some(&Action::Deliver(0, Err(not_connected()))));
    }
}
