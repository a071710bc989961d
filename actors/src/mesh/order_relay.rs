//! Spreads standing orders in a mesh. A new order is sent to every node, and the digest in each heartbeat's reply shows
//! what a node has missed.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::{CALLS_AT_ONCE, DIAL_TIMEOUT, JoinClient};
use crate::fleet::Member;
use crate::orders::OrdersMessage;

pub(super) const EXCHANGES_AT_ONCE: usize = 8;
/// Whoever gave an order waits this long for the others to store it. One that is slower gets it with a heartbeat.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(2);

impl JoinClient {
    /// Returns the other node's reply, if it has one.
    async fn send_orders(&self, url: &str, message: &OrdersMessage) -> Option<OrdersMessage> {
        let post = self.dialler.post(url, "/fleet/orders", serde_json::to_vec(message).ok()?);
        serde_json::from_slice(&timeout(DIAL_TIMEOUT, post).await.ok()?.ok()?).ok()?
    }

    /// The node that dials both gives and takes, so one open direction is enough. A failure is left to the next
    /// heartbeat.
    pub(super) async fn exchange_orders(self: Rc<Self>, url: String) {
        let Ok(_slot) = self.exchanges.try_acquire() else { return };
        let mut message = self.orders.opening();
        while let Some(reply) = self.send_orders(&url, &message).await
            && let Ok(Some(next)) = self.orders.receive(reply).await
        {
            message = next;
        }
    }

    pub(super) async fn spread_orders(&self, nodes: &[Member], messages: &[OrdersMessage]) {
        let spreading = stream::iter(nodes).for_each_concurrent(CALLS_AT_ONCE, |node| async move {
            for message in messages {
                self.send_orders(&node.peer.advertise_url, message).await;
            }
        });
        let _ = timeout(SPREAD_TIMEOUT, spreading).await;
    }
}
