//! Standing orders: small signed statements that every node of a fleet stores, obeys and passes on.
//!
//! A new kind of order is one more variant of [`Directive`], and a limit in `book.rs`. A node stores and passes on the
//! kinds that it does not know, so that it is no gap in a fleet of mixed versions.

mod book;
mod exchange;
mod keeper;
mod order;
mod signature;

#[cfg(test)]
mod tests;

pub use exchange::OrdersMessage;
pub use keeper::{OrderError, OrderStore, StandingOrders};
pub use order::{Directive, Order, Retirement, Silence};
pub(crate) use signature::OrderKey;
pub use signature::SignedOrder;
