//! Notes what the history lacks, so that no one takes a missing record for a quiet time.

use std::collections::BTreeMap;

use fleetmind_actors::history::{Inventory, Reader, Span, StoreError};

use super::to_the_second;
use crate::answer::{FoldableGap, Gap, GeneralWording};
use crate::host::Host;

/// The inventory of what the newest sample could not read of processes and control groups.
pub(super) const UNSAMPLED: &str = "unsampled";
const MAX_UNSAMPLED: usize = 3;

/// Returns how far a daemon's store may lag, given its newest sample. The store is written in batches.
pub(super) fn usual_lag(last: Span) -> i64 {
    12 * last.length() + 5000
}

pub(super) fn unsampled(gaps: Vec<Gap>) -> Inventory {
    let entry = |gap: Gap| Some((gap.what.clone(), serde_json::to_string(&FoldableGap::from(gap)).ok()?));
    gaps.into_iter().filter(|gap| !gap.is_absence()).take(MAX_UNSAMPLED).filter_map(entry).collect()
}

/// Notes which processes and groups the newest sample could not see, and the top lists may therefore lack.
pub fn note_unsampled(host: &Host, reader: &Reader) -> Result<(), StoreError> {
    let stored = reader.inventory(UNSAMPLED)?.into_values();
    for gap in stored.filter_map(|text| serde_json::from_str::<FoldableGap>(&text).ok()).map(Gap::from) {
        let general = GeneralWording { what: format!("the history of {}", gap.general().what), ..gap.general() };
        host.note(Gap { what: format!("the history of {}", gap.what), general: Some(general.into()), ..gap });
    }
    Ok(())
}

/// Notes what the recorder could not look at, among the kinds of change that are wanted.
pub fn note_unrecorded(host: &Host, is_wanted: impl Fn(&str) -> bool) {
    let stored = super::read(host, |reader| reader.inventory(super::survey::UNRECORDED)).unwrap_or_default();
    let gaps = stored.values().filter_map(|text| serde_json::from_str::<Vec<(String, FoldableGap)>>(text).ok());
    for (_, gap) in gaps.flatten().filter(|(kind, _)| is_wanted(kind)) {
        host.note(gap.into());
    }
}

/// Notes what a list of the changes in `window` may lack. Returns the span that the history covers, up to the window's
/// end.
pub(super) fn note_unwatched(
    host: &Host,
    reader: &Reader,
    window: Span,
    is_caught_up: bool,
) -> Result<Option<Span>, StoreError> {
    let covered = reader.coverage(Span { since: 0, ..window })?;
    // Only the last gap matters. What changed during an earlier one was recorded when the recorder came back.
    if let Some((last, newest)) = covered.last().zip(reader.last_span()?)
        && !is_caught_up
        && window.until.min(super::now()) - last.until > usual_lag(newest)
    {
        let fix = "if the daemon is stopped, start it; it tells what changed meanwhile, at the time of its start";
        host.note(
            Gap::truncated(format!("changes after {}", to_the_second(last.until)), "nothing was recording then", fix)
                .in_general("the newest changes"),
        );
    }
    let mut unwatched: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (topic, why) in reader.inventory(super::survey::UNWATCHED)? {
        unwatched.entry(why).or_default().push(topic);
    }
    for (why, topics) in unwatched {
        let why = format!("the recorder cannot list them: {why}");
        host.note(Gap::failed(format!("changes to {}", topics.join(", ")), why, "see `fleetmind doctor`"));
    }
    for (kind, until) in reader.dropped_changes()?.into_iter().filter(|(_, until)| *until >= window.since) {
        let what = format!("some changes of kind {kind} up to {}", to_the_second(until));
        host.note(
            Gap::truncated(what, "there were too many to keep", "raise --history-max-mib")
                .in_general(format!("some changes of kind {kind}")),
        );
    }
    let whole_span = |(first, last): (&Span, &Span)| Span {
        since: first.since,
        until: if is_caught_up { super::now() } else { last.until },
    };
    Ok(covered.first().zip(covered.last()).map(whole_span))
}
