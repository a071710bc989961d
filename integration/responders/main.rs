//! Simulated nodes for the benchmark. Each has the real link and a connection of its own, but no tools: it gives one
//! fixed reply to every question.
//!
//! Usage: FLEETMIND_TOKEN=... responders NATS_URL COUNT REPLY

use std::error::Error;
use std::time::Duration;

use fleetmind_actors::fleet::{Peer, Setup, Timing};
use fleetmind_actors::nats::{self, Broker};
use fleetmind_actors::token::{Token, TokenKeeper, random_hex};

const TIMING: Timing =
    Timing { heartbeat: Duration::from_secs(10), eviction: Duration::from_secs(30), retention: Duration::MAX };

fn main() -> Result<(), Box<dyn Error>> {
    let [url, count, reply] = <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1)))
        .map_err(|_| "usage: responders NATS_URL COUNT REPLY")?;
    let (broker, token) = (Broker::at(vec![url.parse()?])?, Token::parse(&std::env::var("FLEETMIND_TOKEN")?)?);
    actix::System::new().block_on(async {
        let tokens = TokenKeeper::supervised(&token, None);
        for number in 0..count.parse()? {
            let (name, instance) = (Some(format!("simulated{number:05}")), Some(random_hex::<8>()?));
            let own = Peer { node_id: random_hex::<8>()?, name, instance, ..Peer::default() };
            let setup =
                Setup { own, timing: TIMING, stored_members: Vec::new(), store: None, orders: Default::default() };
            let ((_, link), reply) = (nats::join(setup, broker.clone(), false, tokens.clone()), reply.clone());
            link.answer_with(Box::new(move |_, _| Box::pin(std::future::ready(Some(reply.clone().into())))));
            // One at a time, or the broker's listen queue would overflow.
            while link.outage().is_some() {
                tokio::task::yield_now().await;
            }
        }
        std::future::pending().await
    })
}
