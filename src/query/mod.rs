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
mod part;
pub mod pattern;
mod plan;
mod quantity;
mod run;
mod schema;
mod version;
pub mod when;

#[cfg(test)]
mod tests;

pub use merge::{Merger, NodeNames};
pub use part::{Part, PartRequest};
pub use plan::{Plan, Query};
pub use run::{Pooled, Rows};
pub use schema::{Field, Kind, NODE, Order, Schema, label_key};
pub use version::Scheme;
