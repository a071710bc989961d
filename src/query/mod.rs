//! `where`, `sort`, `fields`, `group_by`, paging and the size budget, for every table tool. Nothing here does I/O.
//!
//! Two properties let `merge` combine the results of several nodes: the order of rows is total and follows from
//! their field values alone, and aggregates are exact integers that combine in any order.

mod address;
mod address_operand;
mod comparable;
mod condition;
mod group;
mod key;
mod merge;
mod nearest;
mod operand;
pub mod pattern;
mod plan;
mod quantity;
mod run;
mod schema;
mod version;
pub mod when;

#[cfg(test)]
mod tests;

pub use merge::{Merger, Part};
pub use nearest::NoMatch;
pub use plan::{Plan, Query};
pub use run::{Page, Pooled, Rows};
pub use schema::{Field, Kind, NODE, Order, Schema};
pub use version::Scheme;

/// A query that cannot be run. The message says how to correct it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct QueryError(pub String);
