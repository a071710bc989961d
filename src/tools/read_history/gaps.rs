//! What was not recorded, and why.

use fleetmind_actors::history::{CLOCK_STEP, Change, Reader, Span, StoreError};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::answer::Gap;
use crate::history::{self, REBOOT, to_the_second};
use crate::host::Host;

const MAX_GAPS: usize = 12;

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Unrecorded {
    #[schemars(with = "String")]
    since: Timestamp,
    /// Before `since` if the clock stepped back. The points in between then mix both passes.
    #[schemars(with = "String")]
    until: Timestamp,
    /// reboot, clock_step or not_recorded.
    kind: &'static str,
}

const NOT_RECORDED: &str = "not_recorded";

/// `covered` is what was recorded of the window.
pub fn list(
    host: &Host,
    reader: &Reader,
    window: Span,
    covered: &[Span],
) -> Result<Option<Vec<Unrecorded>>, StoreError> {
    // The sample that is due next is no gap, nor is the future.
    let due = reader.last_span()?.map_or(0, |last| 2 * last.length() + 1000);
    let until = window.until.min(history::now());
    let is_up_to_date = covered.last().is_some_and(|last| until - last.until <= due);
    let until = covered.last().filter(|_| is_up_to_date).map_or(until, |last| last.until.min(until));
    let mut gaps =
        unrecorded_stretches(Span { until, ..window }, covered, &reader.changes(window, &[REBOOT, CLOCK_STEP])?);
    if gaps.iter().any(|gap| gap.until < gap.since) {
        note_future(host, reader)?;
    }
    if gaps.len() > MAX_GAPS {
        host.note(
            Gap::for_size(format!("{} more gaps", gaps.len() - MAX_GAPS), "narrow since and until")
                .in_general("more gaps"),
        );
        gaps.sort_by_key(|gap| (gap.kind == NOT_RECORDED, gap.since.duration_since(gap.until)));
        gaps.truncate(MAX_GAPS);
    }
    gaps.sort_by_key(|gap| gap.since);
    Ok(Some(gaps).filter(|gaps| !gaps.is_empty()))
}

/// Notes any samples that are dated in the future. They keep the times that the clock gave them, so a stretch that
/// looks unrecorded may be stored there.
fn note_future(host: &Host, reader: &Reader) -> Result<(), StoreError> {
    let ahead = reader.coverage(Span { since: history::now(), until: i64::MAX })?;
    if let Some((first, last)) = ahead.first().zip(ahead.last()) {
        let fix =
            format!("pass since = {} and until = {}", to_the_second(first.since), to_the_second(last.until + 1000));
        host.note(Gap::truncated("what was recorded while the clock was ahead", "it is dated in the future", fix));
    }
    Ok(())
}

/// Returns the stretches that were not recorded, each with the reboot or clock step that explains it. An event that
/// left no such stretch gets an entry of its own.
fn unrecorded_stretches(window: Span, covered: &[Span], events: &[Change]) -> Vec<Unrecorded> {
    let starts = [window.since].into_iter().chain(covered.iter().map(|span| span.until));
    let ends = covered.iter().map(|span| span.since).chain([window.until]);
    let holes = starts.zip(ends).map(|(since, until)| Span { since, until }).filter(|hole| hole.length() > 0);
    let mut gaps: Vec<(Span, &str)> = holes.map(|hole| (hole, NOT_RECORDED)).collect();
    for event in events {
        let kind = if event.kind == REBOOT { REBOOT } else { CLOCK_STEP };
        let stepped_from = event.before.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
        let own = Span { since: stepped_from.map_or(event.time, Timestamp::as_millisecond), until: event.time };
        // The time of a boot is known to the second.
        let holds = |hole: Span| (hole.since - 1000..=hole.until).contains(&own.since.midpoint(own.until));
        match gaps.iter_mut().find(|(hole, old)| *old == NOT_RECORDED && own.length() >= 0 && holds(*hole)) {
            Some(gap) => gap.1 = kind,
            None => gaps.push((own, kind)),
        }
    }
    let gap = |(span, kind): (Span, _)| Unrecorded {
        since: to_the_second(span.since),
        until: to_the_second(span.until),
        kind,
    };
    gaps.into_iter().map(gap).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_gap_is_put_down_to_what_caused_it() {
        let span = |since: i64, until: i64| Span { since: since * 1000, until: until * 1000 };
        let event = |kind: &str, from: Option<i64>, time: i64| Change {
            kind: kind.to_owned(),
            time: time * 1000,
            before: from.map(|from| history::time(from * 1000).to_string()),
            ..Change::default()
        };
        let events = [event(REBOOT, None, 250), event(CLOCK_STEP, Some(410), 610), event(CLOCK_STEP, Some(800), 700)];
        let gaps = unrecorded_stretches(span(0, 900), &[span(100, 200), span(300, 400), span(600, 900)], &events);
        let gaps: Vec<_> = gaps.iter().map(|gap| (gap.since.as_second(), gap.until.as_second(), gap.kind)).collect();
        assert_eq!(gaps, [(0, 100, NOT_RECORDED), (200, 300, REBOOT), (400, 600, CLOCK_STEP), (800, 700, CLOCK_STEP)]);
    }
}
