//! How the results of a log tool are merged.

use super::{BesideRows, Merging, Types};
use crate::host::logs::PRIORITIES;
use crate::logs::{Output, Request};
use crate::query::{Kind, Order};

pub const TYPES: Types = &[
    ("priority", Kind::Scale(&PRIORITIES)),
    ("level", Kind::Scale(&PRIORITIES)),
    ("time", Kind::Time),
    ("first", Kind::Time),
    ("last", Kind::Time),
];

/// Rows are merged newest first, so that a page that is cut keeps the newest. Patterns are merged most severe first.
pub fn merging(request: &Request) -> Merging {
    match request.summarize {
        true => Merging::Each("patterns", &[Order::Ranked("priority", &PRIORITIES), Order::Descending("count")]),
        false => Merging::Each("rows", &[Order::Descending("time")]),
    }
}

/// The same for log files, whose patterns have a level and no priority.
pub fn merging_by_level(request: &Request) -> Merging {
    match request.summarize {
        true => Merging::Each("patterns", &[Order::Ranked("level", &PRIORITIES), Order::Descending("count")]),
        false => merging(request),
    }
}

pub fn beside_rows<R, P>(output: &Output<R, P>) -> BesideRows {
    BesideRows { is_cut: output.truncated == Some(true), window: output.window, ..BesideRows::default() }
}
