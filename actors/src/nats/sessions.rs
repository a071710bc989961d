//! Tells a new message from a replayed one, without trusting any clock.
//!
//! A process is trusted once it has echoed this node's challenge, and from then on only while its sequence numbers
//! rise. The challenge changes whenever a process is forgotten, so that its earlier messages can never be accepted
//! again.

use std::collections::HashMap;

use super::message::{Channel, Header};
use crate::token::random_hex;

/// An idle node needs few sessions: one with each process that has asked it to introduce itself.
const MAX_SESSIONS_WHILE_IDLE: usize = 4096;
const MAX_SESSIONS_WHILE_WATCHING: usize = 400_000;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Fresh,
    Replayed,
    /// A node of the fleet sealed the message, but it may be a replay.
    Unproven,
}

#[derive(Default)]
struct Session {
    /// The index of the token that the other process shares with this node.
    seal: usize,
    /// The last sequence number that was accepted on each channel.
    last_sequences: [u64; 3],
}

pub(super) struct Sessions {
    instance: String,
    /// This is `None` only if the system's random number generator failed.
    challenge: Option<String>,
    own: Session,
    others: HashMap<String, Session>,
    capacity: usize,
}

impl Sessions {
    pub fn new(instance: String) -> Self {
        let (own, others) = Default::default();
        Self { instance, challenge: random_hex::<16>().ok(), own, others, capacity: MAX_SESSIONS_WHILE_IDLE }
    }

    pub fn challenge(&self) -> Option<String> {
        self.challenge.clone()
    }

    pub fn seal_of(&self, instance: &str) -> Option<usize> {
        if instance == self.instance { Some(0) } else { self.others.get(instance).map(|session| session.seal) }
    }

    pub fn set_watching(&mut self, is_watching: bool) {
        self.capacity = if is_watching { MAX_SESSIONS_WHILE_WATCHING } else { MAX_SESSIONS_WHILE_IDLE };
        if !is_watching {
            self.start_over();
        }
    }

    fn start_over(&mut self) {
        (self.challenge, self.others) = (random_hex::<16>().ok(), HashMap::new());
    }

    pub fn admit(&mut self, header: &Header, channel: Channel, seal: usize) -> Verdict {
        let session =
            if header.from == self.instance { Some(&mut self.own) } else { self.others.get_mut(&header.from) };
        if let Some(session) = session {
            let last_sequence = &mut session.last_sequences[channel as usize];
            let is_new = header.sequence > *last_sequence;
            *last_sequence = header.sequence.max(*last_sequence);
            return if is_new { Verdict::Fresh } else { Verdict::Replayed };
        }
        if header.echo.is_none() || header.echo != self.challenge {
            return Verdict::Unproven;
        }
        if self.others.len() >= self.capacity {
            self.start_over();
            return Verdict::Unproven;
        }
        self.others.insert(header.from.clone(), Session { seal, last_sequences: [header.sequence; 3] });
        Verdict::Fresh
    }
}

#[cfg(test)]
mod tests {
    use super::super::message::Content;
    use super::*;

    fn header(from: &str, sequence: u64, echo: Option<String>) -> Header {
        Header { from: from.into(), sequence, challenge: None, echo, content: Content::Probe {} }
    }

    #[test]
    fn nothing_is_fresh_twice_whatever_the_broker_replays_and_this_node_forgets() {
        for seed in 0..50 {
            let (mut random, mut sessions) = (fastrand::Rng::with_seed(seed), Sessions::new("own".into()));
            let (mut recorded, mut accepted) = (Vec::new(), std::collections::HashSet::new());
            for sequence in 1..400 {
                let echo = sessions.challenge().filter(|_| random.u8(..4) == 0);
                let channel = [Channel::All, Channel::Watchers, Channel::Direct][random.usize(..3)];
                recorded.push((header(["a", "b", "own"][random.usize(..3)], sequence, echo), channel));
                for (header, channel) in [&recorded[recorded.len() - 1], &recorded[random.usize(..recorded.len())]] {
                    let is_fresh = sessions.admit(header, *channel, 0) == Verdict::Fresh;
                    assert!(!is_fresh || accepted.insert(header.sequence), "seed {seed}");
                }
                if random.u8(..50) == 0 {
                    sessions.set_watching(false);
                }
            }
            assert!(accepted.len() > 200, "seed {seed}: too little was believed");
        }
    }

    #[test]
    fn a_restarted_node_believes_nothing_that_was_sent_to_its_last_process() {
        let mut before = Sessions::new("own".into());
        let (handshake, question) = (header("a", 1, before.challenge()), header("a", 2, None));
        let admit =
            |sessions: &mut Sessions| [&handshake, &question].map(|header| sessions.admit(header, Channel::All, 0));
        assert_eq!(admit(&mut before), [Verdict::Fresh, Verdict::Fresh]);
        assert_eq!(admit(&mut before), [Verdict::Replayed, Verdict::Replayed]);
        assert_eq!(admit(&mut Sessions::new("new".into())), [Verdict::Unproven, Verdict::Unproven]);
    }
}
