//! The orders that one node holds. Nothing here does I/O or reads a clock.
//!
//! What a book holds depends only on which orders it was given, and not on their sequence or on how often each came.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};

use super::{Directive, Order, SignedOrder};

pub(super) const MAX_ORDER_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Silence,
    Retirement,
    Unknown,
}

impl Kind {
    pub fn of(order: &Order) -> Self {
        match order.directive {
            Directive::Silence(_) => Self::Silence,
            Directive::Retirement(_) => Self::Retirement,
            Directive::Unknown => Self::Unknown,
        }
    }

    /// Tombstones count too. Past the limit, the order that expires first is dropped.
    pub const fn limit(self) -> usize {
        match self {
            Self::Silence => 512,
            Self::Retirement | Self::Unknown => 1024,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub order: Order,
    pub signed: SignedOrder,
    /// A hash of the order's text. It leaves out the signatures, so that it survives a change of token.
    pub fingerprint: u64,
}

impl Entry {
    /// Returns `None` if the order is too large or malformed. It does not look at the signatures.
    pub fn read(signed: SignedOrder) -> Option<Self> {
        let text = Some(&signed.order).filter(|text| text.len() <= MAX_ORDER_BYTES)?;
        let fingerprint = u64::from_be_bytes(*digest(&SHA256, text.as_bytes()).as_ref().first_chunk()?);
        Some(Self { order: serde_json::from_str(text).ok()?, fingerprint, signed })
    }

    fn key(&self) -> (Kind, String) {
        (Kind::of(&self.order), self.order.id.clone())
    }

    /// Of two orders with one id, the greater stands. The expiry comes first, so that a node can be retired again
    /// after its first retirement was cancelled.
    fn precedence(&self) -> (Timestamp, bool, u64) {
        (self.order.expires_at, self.order.cancelled, self.fingerprint)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct OrderBook(BTreeMap<(Kind, String), Arc<Entry>>);

impl OrderBook {
    /// Returns whether the book has changed.
    pub fn insert(&mut self, entry: Entry, now: Timestamp) -> bool {
        if !self.is_news(&entry, now) {
            return false;
        }
        let key = entry.key();
        self.0.insert(key.clone(), Arc::new(entry));
        if self.0.len() <= key.0.limit() || self.of_kind(key.0).count() <= key.0.limit() {
            return true;
        }
        let first_to_expire = self.of_kind(key.0).min_by_key(|entry| entry.order.expires_at).map(Entry::key);
        first_to_expire.is_some_and(|dropped| self.0.remove(&dropped).is_some() && dropped != key)
    }

    pub fn is_news(&self, entry: &Entry, now: Timestamp) -> bool {
        entry.order.expires_at > now && self.0.get(&entry.key()).is_none_or(|own| own.precedence() < entry.precedence())
    }

    pub fn drop_expired(&mut self, now: Timestamp) {
        self.0.retain(|_, entry| entry.order.expires_at > now);
    }

    /// In order of id, which settles a tie between two expiries.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |((own, _), _)| *own == kind).map(|(_, entry)| entry.as_ref())
    }

    /// The orders and the tombstones that have not expired.
    pub fn unexpired(&self, now: Timestamp) -> impl Iterator<Item = &Entry> {
        self.0.values().map(Arc::as_ref).filter(move |entry| entry.order.expires_at > now)
    }

    /// Two books that agree have the same digest. That of an empty book is empty.
    pub fn digest(&self, now: Timestamp) -> String {
        let sum = self.unexpired(now).map(|entry| entry.fingerprint).reduce(u64::wrapping_add);
        sum.map(|sum| format!("{sum:016x}")).unwrap_or_default()
    }
}
