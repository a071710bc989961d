//! One HTTP client for each address in use. Dropping an idle client closes its connections.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

pub(super) struct ClientCache<T> {
    clients: Rc<RefCell<Clients<T>>>,
    _sweeper: AbortOnDropHandle<()>,
}

/// The clients by address, each with the time of its last use.
struct Clients<T>(HashMap<String, (T, Instant)>);

impl<T: Clone + 'static> ClientCache<T> {
    /// Idle clients are dropped on a timer, because a node whose peers have all left never dials again.
    pub fn new(max_idle: Duration) -> Self {
        let clients = Rc::new(RefCell::new(Clients(HashMap::new())));
        let swept = clients.clone();
        let sweeper = actix::spawn(async move {
            loop {
                tokio::time::sleep(max_idle).await;
                swept.borrow_mut().drop_idle(max_idle, Instant::now());
            }
        });
        Self { clients, _sweeper: AbortOnDropHandle::new(sweeper) }
    }

    pub fn get(&self, address: &str, create: impl FnOnce() -> T) -> T {
        self.clients.borrow_mut().get(address, Instant::now(), create)
    }
}

impl<T: Clone> Clients<T> {
    fn get(&mut self, address: &str, now: Instant, create: impl FnOnce() -> T) -> T {
        let (client, last_use) = self.0.entry(address.to_owned()).or_insert_with(|| (create(), now));
        *last_use = now;
        client.clone()
    }

    fn drop_idle(&mut self, max_idle: Duration, now: Instant) {
        self.0.retain(|_, (_, last_use)| now - *last_use < max_idle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::supervisor::testing::until;

    #[test]
    fn an_idle_client_is_dropped_and_one_in_use_is_kept() {
        let (mut clients, start, max_idle) = (Clients(HashMap::new()), Instant::now(), Duration::from_secs(100));
        let idle = Rc::downgrade(&clients.get("idle", start, || Rc::new(0)));
        for step in 0..3 {
            let now = start + max_idle / 2 * step;
            assert!(idle.upgrade().is_some());
            clients.drop_idle(max_idle, now);
            assert_eq!(*clients.get("in use", now, || Rc::new(step)), 0);
        }
        assert!(idle.upgrade().is_none());
    }

    #[test]
    fn an_idle_client_is_dropped_even_if_nothing_is_dialled_again() {
        actix::System::new().block_on(async {
            let cache = ClientCache::new(Duration::from_millis(10));
            let client = Rc::downgrade(&cache.get("gone", || Rc::new(())));
            assert!(client.upgrade().is_some());
            until(async || client.upgrade().is_none()).await;
        });
    }
}
