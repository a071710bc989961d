//! How two nodes whose digests differ bring their books into step, on either link. Neither remembers anything between
//! two messages, so any message may be lost or come twice.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::SignedOrder;
use super::book::OrderBook;

/// A page of this size, with the fingerprints of a full book, fits a broker's `max_payload` of 64 KiB.
const PAGE_BYTES: usize = 12 << 10;
/// Checking a signature takes the serving thread's time. No page that fits has more orders than this.
pub(super) const MAX_ORDERS_IN_A_MESSAGE: usize = 64;
const FINGERPRINT_DIGITS: usize = 16;
/// One turn is for the receiver's orders, and one for the sender's.
const OPENING_TURNS: u8 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OrdersMessage {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) orders: Vec<SignedOrder>,
    /// The fingerprints of all that the sender holds, one after the other. A message without them gets no reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    holds: Option<String>,
    /// How many more replies may follow that teach no one anything. Two books may differ for good, as when one node's
    /// clock is wrong, and the exchange must still end.
    turns_left: u8,
}

impl OrdersMessage {
    pub(super) fn opening(book: &OrderBook, now: Timestamp) -> Self {
        Self { orders: Vec::new(), holds: Some(fingerprints(book, now)), turns_left: OPENING_TURNS }
    }

    /// Messages that carry these orders, and ask for nothing.
    pub(super) fn carrying(orders: Vec<SignedOrder>) -> Vec<Self> {
        let mut rest = orders.into_iter();
        let pages = std::iter::repeat_with(|| page(&mut rest)).take_while(|page| !page.is_empty());
        pages.map(|orders| Self { orders, ..Self::default() }).collect()
    }

    /// The reply of a node whose book has taken in this message's orders. `None` ends the exchange.
    pub(super) fn reply(&self, book: &OrderBook, has_learnt: bool, now: Timestamp) -> Option<Self> {
        let (theirs, own) = (self.holds.as_ref()?, fingerprints(book, now));
        let turns_left = if has_learnt { 1 } else { self.turns_left.min(OPENING_TURNS).checked_sub(1)? };
        if *theirs == own {
            return None;
        }
        let read = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let theirs: HashSet<u64> = theirs.as_bytes().chunks(FINGERPRINT_DIGITS).filter_map(read).collect();
        let mut lacking: Vec<_> = book.unexpired(now).filter(|entry| !theirs.contains(&entry.fingerprint)).collect();
        // In a fixed sequence, a page of orders that the other node refuses would keep the rest from it for ever.
        fastrand::shuffle(&mut lacking);
        let orders = page(&mut lacking.into_iter().map(|entry| entry.signed.clone()));
        Some(Self { orders, holds: Some(own), turns_left })
    }
}

fn fingerprints(book: &OrderBook, now: Timestamp) -> String {
    book.unexpired(now).map(|entry| format!("{:016x}", entry.fingerprint)).collect()
}

fn page(orders: &mut impl Iterator<Item = SignedOrder>) -> Vec<SignedOrder> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && let Some(order) = orders.next()
    {
        bytes += serde_json::to_vec(&order).map_or(PAGE_BYTES, |json| json.len());
        page.push(order);
    }
    page
}
