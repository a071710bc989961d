//! The fuzzer's entry point. It takes any bytes, and panics only on a bug. A test runs it on the fuzzer's seeds.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::fleet::membership::{Event, Membership};
use crate::fleet::roster::Now;
use crate::fleet::{Peer, Timing};
use crate::mesh::gossip::{DialResult, Gossip};
use crate::nats::membership::{BrokerEvent, BrokerMembership};
use crate::nats::message::{Content, Message};

const TIMING: Timing = Timing {
    heartbeat: Duration::from_secs(10),
    eviction: Duration::from_secs(30),
    retention: Duration::from_secs(100),
};

/// Parses each line as every kind of peer message, and feeds those that parse to the state machines of both links.
/// Nothing is sent.
pub fn peer_messages(bytes: &[u8]) {
    let own = Peer {
        node_id: "own".into(),
        advertise_url: "http://own".into(),
        instance: Some("1".into()),
        ..Peer::default()
    };
    let mut now = Now { tick: 0, wall: Timestamp::UNIX_EPOCH };
    let mut gossip = Gossip::new(own.clone(), TIMING, Vec::new(), Vec::new(), now);
    let mut on_broker = BrokerMembership::new(own, TIMING, true, Vec::new(), now);
    on_broker.apply(Event::Link(BrokerEvent::Connected), now);
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        now.tick += 7000;
        serde_json::from_slice(line).into_iter().for_each(|request| _ = gossip.handle_join_request(request, now));
        if let Ok(response) = serde_json::from_slice(line) {
            gossip.apply(Event::Link(DialResult { url: "http://a".into(), outcome: Ok(response) }), now);
        }
        if let Some(Message { header, .. }) = Message::parse(line.to_vec().into())
            && let Content::Presence(presence) = header.content
        {
            on_broker.apply(
                Event::Link(BrokerEvent::Received { from: header.from, challenge: header.challenge, presence }),
                now,
            );
        }
        [Event::Heartbeat, Event::Timer].into_iter().for_each(|event| _ = gossip.apply(event, now));
        [Event::Heartbeat, Event::Link(BrokerEvent::OwnHeartbeat)]
            .into_iter()
            .for_each(|event| _ = on_broker.apply(event, now));
        for members in [gossip.roster().members(now), on_broker.roster().members(now)] {
            let others: Vec<_> =
                members.iter().filter(|member| !member.is_self).map(|member| &member.peer.node_id).collect();
            assert_eq!((others.len() + 1, others.iter().collect::<BTreeSet<_>>().len()), (members.len(), others.len()));
        }
    }
}

#[test]
fn it_passes_on_its_seeds() {
    let seeds = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../integration/.fuzz/seeds/peer_messages"));
    seeds.unwrap().for_each(|seed| peer_messages(&std::fs::read(seed.unwrap().path()).unwrap()));
}
