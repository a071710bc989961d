//! Spreads standing orders on a broker, where most nodes hear no heartbeats.
//!
//! A new order is broadcast. For the nodes that missed it, one node that holds orders broadcasts their digest every few
//! heartbeats, and any node that disagrees opens an exchange with it. The others keep quiet when they hear that
//! broadcast, so its rate does not grow with the fleet.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::client::SealedClient;
use super::message::{Content, Destination};
use crate::orders::{OrdersMessage, StandingOrders};

/// More messages than this are dropped, and the next digest makes up for them.
const MESSAGES_AT_ONCE: usize = 128;

pub(super) struct OrderRelay {
    orders: Rc<StandingOrders>,
    has_heard_a_digest: Cell<bool>,
    /// True if the last digest that this node knows of was its own broadcast.
    is_announcer: Cell<bool>,
    slots: Arc<Semaphore>,
}

impl OrderRelay {
    pub fn new(orders: Rc<StandingOrders>) -> Self {
        let slots = Arc::new(Semaphore::new(MESSAGES_AT_ONCE));
        Self { orders, has_heard_a_digest: false.into(), is_announcer: false.into(), slots }
    }

    /// Never returns.
    pub async fn announce_digests(&self, client: &SealedClient, heartbeat: Duration) {
        loop {
            tokio::time::sleep(heartbeat.mul_f64(2.0 + 2.0 * fastrand::f64())).await;
            if !self.has_heard_a_digest.take() && !self.orders.digest().is_empty() {
                self.is_announcer.set(true);
                self.send_digest(client, &Destination::All).await;
            }
        }
    }

    pub async fn send_digest(&self, client: &SealedClient, to: &Destination) {
        client.send(to, Content::OrdersDigest { digest: self.orders.digest() }, None, Bytes::new()).await;
    }

    pub fn receive_digest(&self, client: &Rc<SealedClient>, from: String, digest: &str) {
        self.has_heard_a_digest.set(true);
        self.is_announcer.set(false);
        if digest != self.orders.digest()
            && let Ok(slot) = self.slots.clone().try_acquire_owned()
        {
            let (client, opening) = (client.clone(), self.orders.opening());
            actix::spawn(async move {
                send(&client, &Destination::Instance(from), [opening]).await;
                drop(slot);
            });
        }
    }

    pub fn receive(&self, client: &Rc<SealedClient>, from: String, message: OrdersMessage) {
        let Ok(slot) = self.slots.clone().try_acquire_owned() else { return };
        let (client, orders, is_announcer) = (client.clone(), self.orders.clone(), self.is_announcer.get());
        actix::spawn(async move {
            let Ok((reply, news)) = orders.receive_news(message).await else { return };
            send(&client, &Destination::Instance(from), reply).await;
            // The nodes that agreed with this one's digest lack whatever it has just learnt.
            if is_announcer {
                send(&client, &Destination::All, news).await;
            }
            drop(slot);
        });
    }
}

pub(super) async fn send(client: &SealedClient, to: &Destination, messages: impl IntoIterator<Item = OrdersMessage>) {
    for message in messages {
        client.send(to, Content::Orders(message), None, Bytes::new()).await;
    }
}
