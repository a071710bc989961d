//! Whether each actor answers, and how often it has been restarted.

use std::cell::RefCell;
use std::time::Duration;

use actix::{Message, Recipient, WeakRecipient};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Monitor;

/// A health check must end within a second, even when it fails.
const PING_TIMEOUT: Duration = Duration::from_millis(500);

thread_local! {
    /// An actix system has one thread, so these are all of its actors. The addresses are weak to let an actor stop.
    static ACTORS: RefCell<Vec<(Monitor, WeakRecipient<Ping>)>> = const { RefCell::new(Vec::new()) };
}

/// Every actor answers this at once, however much work it has handed to other threads.
pub(crate) struct Ping;

impl Message for Ping {
    type Result = ();
}

#[derive(Debug, PartialEq)]
pub struct ActorStatus {
    pub name: &'static str,
    pub restarts: u64,
    /// False while the actor is paused in a panic loop.
    pub is_up: bool,
}

pub(super) fn register(monitor: Monitor, address: WeakRecipient<Ping>) {
    ACTORS.with_borrow_mut(|actors| actors.push((monitor, address)));
}

/// Leaves out the actors that have stopped because no one needs them any more.
fn running_actors() -> Vec<(Monitor, Recipient<Ping>)> {
    ACTORS.with_borrow(|actors| {
        let upgraded = actors.iter().filter_map(|(monitor, address)| Some((monitor.clone(), address.upgrade()?)));
        upgraded.filter(|(_, address)| address.connected()).collect()
    })
}

/// Returns the status of each actor on this thread.
pub fn statuses() -> Vec<ActorStatus> {
    let status = |monitor: Monitor| ActorStatus {
        name: monitor.name(),
        restarts: monitor.restarts(),
        is_up: !monitor.is_paused(),
    };
    running_actors().into_iter().map(|(monitor, _)| status(monitor)).collect()
}

/// Pings each actor on this thread, and returns the names of those that did not answer in time.
pub async fn unresponsive_actors() -> Vec<&'static str> {
    let name_if_silent = async |(monitor, address): (Monitor, Recipient<Ping>)| {
        let reply = timeout(PING_TIMEOUT, monitor.reply(async { address.send(Ping).await })).await;
        if matches!(reply, Ok(Ok(()))) { None } else { Some(monitor.name()) }
    };
    join_all(running_actors().into_iter().map(name_if_silent)).await.into_iter().flatten().collect()
}
