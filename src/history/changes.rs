//! The changes in a window of time, up to the moment of asking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fleetmind_actors::history::{Access, CLOCK_STEP, Reader, Span, StoreError, StoredState};

use super::redate::{Dated, redated};
use super::topics::PACKAGES;
use super::{survey, to_the_second, unknown};
use crate::answer::Gap;
use crate::host::Host;

/// A window that ends no longer ago than this is meant to reach the present.
const PRESENT_MS: i64 = 1000;

#[derive(Default)]
pub struct Changes {
    pub found: Vec<Dated>,
    /// The part of the window that the history reaches over.
    pub covered: Option<Span>,
    /// When the history begins, if that is after the window does.
    pub begins_at: Option<i64>,
}

/// What the list may lack is noted, but for the time before the history begins. `patience` is for the recorder's look.
pub fn changes(host: &Host, window: Span, patience: Duration) -> Option<Changes> {
    let reaches_present = window.until >= super::now() - PRESENT_MS && window.since <= super::now();
    if window.since > super::now() {
        host.note(Gap::absent("every change", "since is in the future", "pass a time that has passed"));
    }
    let is_caught_up = match host.history() {
        Access::Own { backlog, .. } if reaches_present => {
            let is_caught_up = backlog.catch_up(patience.min(host.time_left() / 2));
            if !is_caught_up {
                host.note(Gap::timeout(
                    "the newest changes",
                    "the recorder is still looking for them",
                    "call list_changes again",
                ));
            }
            is_caught_up
        }
        _ => false,
    };
    let looks_itself = reaches_present && matches!(host.history(), Access::Daemons { .. });
    let (mut all, reach, stored_packages) = super::read(host, |reader| {
        let reach = unknown::note_unwatched(host, reader, window, is_caught_up)?;
        let stored_packages = if looks_itself { stored_packages(reader)? } else { None };
        Ok((from(reader, window.since)?, reach, stored_packages))
    })?;
    if let Some((recalled, interval)) = stored_packages {
        let found = host.ignoring_absences(|| survey::unrecorded_packages(host, recalled, interval));
        all.extend(found.into_iter().map(Dated::as_noted));
        let why = "only the daemon knows them, until it writes its store";
        host.note(Gap::truncated(
            "the newest changes, but for those of packages",
            why,
            "ask the daemon, as `fleetmind call --url` does",
        ));
    }
    // What the look has just found is dated a moment after the window was set.
    let now = super::now();
    let until = if reaches_present { window.until.max(now) } else { window.until };
    let (mut found, later): (Vec<_>, Vec<_>) = all.into_iter().partition(|dated| dated.change.time <= until);
    found.retain(|dated| dated.change.time >= window.since);
    found.iter_mut().for_each(|Dated { change, .. }| {
        change.time = change.time.min(window.until);
        change.not_before = change.not_before.map(|look| look.min(change.time));
    });
    note_later(host, &later, until, now);
    let within = |reach: Span| Span { since: reach.since.max(window.since), until: reach.until.min(window.until) };
    let covered = reach.map(within).filter(|covered| covered.length() > 0);
    let begins_at =
        Some(reach.map_or(window.until.min(now), |reach| reach.since)).filter(|first| *first > window.since);
    Some(Changes { found, covered, begins_at })
}

/// Those from `since` on. If the clock has ever stepped, any other may belong there too.
fn from(reader: &Reader, since: i64) -> Result<Vec<Dated>, StoreError> {
    let since = if reader.has_change(CLOCK_STEP)? { i64::MIN } else { since };
    Ok(redated(reader.changes(Span { since, until: i64::MAX }, &[])?, super::now()))
}

/// With the time between the daemon's samples.
fn stored_packages(reader: &Reader) -> Result<Option<(StoredState, Duration)>, StoreError> {
    let Some(last) = reader.last_span()? else { return Ok(None) };
    let packages = Some(reader.inventory(PACKAGES.name)?).filter(|packages| !packages.is_empty());
    let inventories = BTreeMap::from_iter(packages.map(|packages| (PACKAGES.name.to_owned(), Arc::new(packages))));
    let interval = Duration::from_millis(last.length().unsigned_abs());
    Ok(Some((StoredState { last_sample_at: Some(last.until), inventories }, interval)))
}

/// Of those that are dated after the window, some may have been made within it.
fn note_later(host: &Host, later: &[Dated], until: i64, now: i64) {
    let changes = || later.iter().map(|dated| &dated.change);
    let note = |times: Vec<i64>, why: &str| {
        if let Some(last) = times.iter().max() {
            let fix = format!("pass until = {}", to_the_second(last.saturating_add(1000)));
            host.note(Gap::truncated(format!("{} more changes", times.len()), why, fix).in_general("more changes"));
        }
    };
    let in_future = changes().filter(|change| change.time > now);
    note(
        in_future.map(|change| change.time).collect(),
        "they are dated in the future: the clock was ahead, or is behind",
    );
    let noticed_late =
        changes().filter(|change| change.time <= now && change.not_before.is_some_and(|look| look < until));
    note(
        noticed_late.map(|change| change.time).collect(),
        "they were noticed after until, but may have been made before",
    );
}
