//! What the recorder records of a Linux host, and what is made of it afterwards.

pub mod departure;
pub mod files;
pub mod forecast;
pub mod metric;

mod access;
mod changes;
mod clock_steps;
mod events;
mod findings;
mod firewall_topic;
mod folding;
mod gaps;
mod gauges;
mod kinds;
mod listener_names;
mod orphaned_store;
mod recording;
mod retirements;
mod survey;
mod top;
mod topics;
mod unit_topics;
mod workload_topics;

use fleetmind_actors::history::Span;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

pub use access::{access_to_daemons, note_orphaned_store, read};
pub use changes::{Changes, changes};
pub use clock_steps::CorrectedChange;
pub use findings::{FindingChange, FindingId, FindingLog, FindingState};
pub use folding::{Folded, fold};
pub use gaps::{note_unrecorded, note_unsampled};
pub use kinds::{FILE, FIREWALL, KINDS, REBOOT, source_of};
pub use recording::Recording;
pub use retirements::record_retirements;
pub use top::Identity;

use crate::answer::TimeWindow;
use crate::query::when;

/// A stretch of time, as a result gives it.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Period {
    #[schemars(with = "String")]
    since: Timestamp,
    #[schemars(with = "String")]
    until: Timestamp,
}

impl From<Span> for Period {
    fn from(span: Span) -> Self {
        Self { since: to_the_second(span.since), until: to_the_second(span.until) }
    }
}

impl From<Period> for TimeWindow {
    fn from(Period { since, until }: Period) -> Self {
        Self { since: Some(since), until: Some(until) }
    }
}

/// Converts the store's milliseconds to a timestamp.
pub fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or(Timestamp::UNIX_EPOCH)
}

pub fn to_the_second(milliseconds: i64) -> Timestamp {
    time(milliseconds - milliseconds.rem_euclid(1000))
}

pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

pub fn parse_time(argument: &str, text: &str, now: Timestamp) -> Result<i64, String> {
    when::parse(text, now).map(Timestamp::as_millisecond).map_err(|why| format!("{argument}: {why}"))
}

/// Parses `since` and `until`. Without `since`, the window is `default_hours` long.
pub fn window(since: Option<&str>, until: Option<&str>, default_hours: i64, now: Timestamp) -> Result<Span, String> {
    let until = until.map_or(Ok(now.as_millisecond()), |text| parse_time("until", text, now))?;
    let since = since.map_or(Ok(until - default_hours * 3_600_000), |text| parse_time("since", text, now))?;
    if since >= until {
        return Err(format!("since ({}) is not before until ({})", to_the_second(since), to_the_second(until)));
    }
    Ok(Span { since, until })
}
