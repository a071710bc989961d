//! The open connections. When there are too many, the one that has gone longest without a request is closed, so that
//! clients that sit idle or send slowly cannot lock a good one out.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

pub(super) struct Usage {
    last_used: Cell<Instant>,
    is_busy: Cell<bool>,
}

/// Marks a connection as busy for as long as it is held, which is while an authenticated request is being answered.
pub(super) struct BusyGuard(Rc<Usage>);

impl BusyGuard {
    pub fn begin(usage: Rc<Usage>) -> Self {
        usage.is_busy.set(true);
        Self(usage)
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.is_busy.set(false);
        self.0.last_used.set(Instant::now());
    }
}

pub(super) struct OpenConnections {
    capacity: usize,
    last_id: Cell<u64>,
    open: RefCell<HashMap<u64, (Rc<Usage>, AbortHandle)>>,
    emptied: Notify,
}

/// Removes a connection from the list when it is dropped, however the connection ends.
struct Registration {
    connections: Rc<OpenConnections>,
    id: u64,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections.open.borrow_mut().remove(&self.id);
        if self.connections.open.borrow().is_empty() {
            self.connections.emptied.notify_waiters();
        }
    }
}

impl OpenConnections {
    pub fn new(capacity: usize) -> Rc<Self> {
        Rc::new(Self { capacity, last_id: Cell::new(0), open: RefCell::default(), emptied: Notify::new() })
    }

    /// Closes an idle connection if the limit is reached. Returns false if every connection is busy.
    pub async fn make_room(&self) -> bool {
        if self.open.borrow().len() < self.capacity {
            return true;
        }
        // Other tasks get a turn first. Otherwise a flood would be accepted faster than it is read, and would push out
        // connections whose requests have arrived.
        tokio::task::yield_now().await;
        self.open.borrow().len() < self.capacity || self.close_longest_idle(Duration::ZERO)
    }

    /// Closes the connection that has been idle longest, if that is at least `idle_for`. Its descriptor is free once
    /// other tasks have had a turn.
    pub fn close_longest_idle(&self, idle_for: Duration) -> bool {
        let mut open = self.open.borrow_mut();
        let since = Instant::now() - idle_for;
        let idle = open.iter().filter(|(_, (usage, _))| !usage.is_busy.get() && usage.last_used.get() <= since);
        let idlest = idle.min_by_key(|(_, (usage, _))| usage.last_used.get()).map(|(id, _)| *id);
        let Some((_, task)) = idlest.and_then(|id| open.remove(&id)) else { return false };
        task.abort();
        true
    }

    pub fn spawn<F: Future<Output = ()> + 'static>(self: &Rc<Self>, serve: impl FnOnce(Rc<Usage>) -> F) {
        let id = self.last_id.replace(self.last_id.get() + 1);
        let usage = Rc::new(Usage { last_used: Instant::now().into(), is_busy: false.into() });
        let registration = Registration { connections: self.clone(), id };
        let connection = serve(usage.clone());
        let task = actix::spawn(async move {
            connection.await;
            drop(registration);
        });
        self.open.borrow_mut().insert(id, (usage, task.abort_handle()));
    }

    pub async fn until_empty(&self) {
        if !self.open.borrow().is_empty() {
            self.emptied.notified().await;
        }
    }
}
