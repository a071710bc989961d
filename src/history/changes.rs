//! The changes in a window of time, up to the moment of asking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fleetmind_actors::history::{Access, CLOCK_STEP, Reader, Span, StoreError, StoredState};

use super::clock_steps::{CorrectedChange, correct_for_clock_steps};
use super::topics::PACKAGES;
use super::{gaps, survey, to_the_second};
use crate::answer::Gap;
use crate::host::Host;

/// A window that ends no longer ago than this is meant to reach the present.
const PRESENT_MS: i64 = 1000;

#[derive(Default)]
pub struct Changes {
    pub found: Vec<CorrectedChange>,
    /// The part of the window that the history covers.
    pub covered: Option<Span>,
    /// When the history begins, if that is after the window does.
    pub begins_at: Option<i64>,
}

/// Lists the changes in a window. Whatever the list may lack is noted as a gap, except for the time before the history
/// begins. It waits up to `recorder_wait` for the recorder to survey the host again.
pub fn changes(host: &Host, window: Span, recorder_wait: Duration) -> Option<Changes> {
    let reaches_present = window.until >= super::now() - PRESENT_MS && window.since <= super::now();
    if window.since > super::now() {
        host.note(Gap::absent("every change", "since is in the future", "pass a time that has passed"));
    }
    let is_caught_up = match host.history() {
        Access::Own { backlog, .. } if reaches_present => {
            let is_caught_up = backlog.catch_up(recorder_wait.min(host.time_left() / 2));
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
    let must_compare_packages = reaches_present && matches!(host.history(), Access::Daemons { .. });
    let (mut all, recorded, stored_packages) = super::read(host, |reader| {
        let recorded = gaps::note_unwatched(host, reader, window, is_caught_up)?;
        let stored_packages = if must_compare_packages { stored_packages(reader)? } else { None };
        Ok((changes_since(reader, window.since)?, recorded, stored_packages))
    })?;
    if let Some((stored, interval)) = stored_packages {
        let found = host.ignoring_absences(|| survey::unrecorded_packages(host, stored, interval));
        all.extend(found.into_iter().map(CorrectedChange::uncorrected));
        let why = "only the daemon knows them, until it writes its store";
        host.note(Gap::truncated(
            "the newest changes, but for those of packages",
            why,
            "ask the daemon, as `fleetmind call --url` does",
        ));
    }
    // The window is extended to now, since the changes that the recorder has just found are dated slightly after its
    // end.
    let now = super::now();
    let until = if reaches_present { window.until.max(now) } else { window.until };
    let (mut found, later): (Vec<_>, Vec<_>) = all.into_iter().partition(|corrected| corrected.change.time <= until);
    found.retain(|corrected| corrected.change.time >= window.since);
    for CorrectedChange { change, .. } in &mut found {
        change.time = change.time.min(window.until);
        change.not_before = change.not_before.map(|last_survey| last_survey.min(change.time));
    }
    note_later(host, &later, until, now);
    let within =
        |recorded: Span| Span { since: recorded.since.max(window.since), until: recorded.until.min(window.until) };
    let covered = recorded.map(within).filter(|covered| covered.length() > 0);
    let begins_at =
        Some(recorded.map_or(window.until.min(now), |recorded| recorded.since)).filter(|first| *first > window.since);
    Some(Changes { found, covered, begins_at })
}

/// Reads the changes from `since` on. If the clock has ever stepped it reads them all, since correcting their times may
/// move any into the window.
fn changes_since(reader: &Reader, since: i64) -> Result<Vec<CorrectedChange>, StoreError> {
    let since = if reader.has_change(CLOCK_STEP)? { i64::MIN } else { since };
    Ok(correct_for_clock_steps(reader.changes(Span { since, until: i64::MAX }, &[])?, super::now()))
}

/// Returns the packages that a daemon last stored, and the interval between its samples.
fn stored_packages(reader: &Reader) -> Result<Option<(StoredState, Duration)>, StoreError> {
    let Some(last) = reader.last_span()? else { return Ok(None) };
    let packages = Some(reader.inventory(PACKAGES.name)?).filter(|packages| !packages.is_empty());
    let inventories = BTreeMap::from_iter(packages.map(|packages| (PACKAGES.name.to_owned(), Arc::new(packages))));
    let interval = Duration::from_millis(last.length().unsigned_abs());
    Ok(Some((StoredState { last_sample_at: Some(last.until), inventories }, interval)))
}

/// Notes the changes that are dated after the window, but may have been made within it.
fn note_later(host: &Host, later: &[CorrectedChange], until: i64, now: i64) {
    let changes = || later.iter().map(|corrected| &corrected.change);
    let note_gap = |times: Vec<i64>, why: &str| {
        if let Some(last) = times.iter().max() {
            let fix = format!("pass until = {}", to_the_second(last.saturating_add(1000)));
            host.note(Gap::truncated(format!("{} more changes", times.len()), why, fix).in_general("more changes"));
        }
    };
    let in_future = changes().filter(|change| change.time > now);
    note_gap(
        in_future.map(|change| change.time).collect(),
        "they are dated in the future: the clock was ahead, or is behind",
    );
    let noticed_late = changes()
        .filter(|change| change.time <= now && change.not_before.is_some_and(|last_survey| last_survey < until));
    note_gap(
        noticed_late.map(|change| change.time).collect(),
        "they were noticed after until, but may have been made before",
    );
}
