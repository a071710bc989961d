//! Finds what a file was like at an earlier time.
//!
//! Each function takes the file as the door has just opened it. So nothing is served of a file that has been deleted,
//! made private or denied since, and what is served is redacted by today's rules.

use std::path::Path;
use std::time::Duration;

use fleetmind_actors::history::{Access, Span};

use super::contents::redacted_again;
use super::version::{Details, HiddenValues, State};
use crate::answer::{Fix, Gap};
use crate::history::kinds::FILE;
use crate::history::{self, to_the_second};
use crate::host::Host;
use crate::host::readable::ReadableFile;

const RECORDER_WAIT: Duration = Duration::from_secs(3);
/// A longer time between two looks means that no daemon was watching.
const LONGEST_USUAL_PAUSE_MS: i64 = 300_000;

pub struct Version {
    pub since: i64,
    pub details: Details,
    /// It is redacted again.
    pub text: Option<String>,
}

pub enum Past {
    /// The file has not changed since that time.
    Current,
    Recorded(Version),
    /// No text is known for that time. This is the first one after it, if there is any. A gap has been noted.
    Uncovered(Option<Version>),
}

/// The file at `time`. `asked` is the path by which the caller named it.
pub fn at(host: &Host, asked: &Path, file: &ReadableFile, time: i64) -> Past {
    let is_caught_up = catch_up(host);
    let path = file.path.to_string_lossy();
    let is_unchanged = file.stat.changed_at.as_millisecond() < time;
    let read = || {
        history::read(host, |reader| {
            let heads = reader.versions(&path)?;
            let all: Vec<(i64, Details)> =
                heads.iter().map(|head| (head.since, Details::parse(&head.details))).collect();
            let index = all.iter().rposition(|(since, _)| *since <= time);
            let is_usable = |index: &usize| matches!(all[*index].1.state, State::Kept | State::Absent);
            let first_text =
                || (index.map_or(0, |index| index + 1)..all.len()).find(|later| all[*later].1.state == State::Kept);
            let chosen = index.filter(is_usable).or_else(first_text);
            let text = chosen.map(|chosen| reader.version_text(&heads[chosen])).transpose()?.flatten();
            Ok((all, index, chosen, text))
        })
    };
    // The kernel's word that a file has not changed needs no history.
    let found = if is_unchanged { host.without_gaps(read) } else { read() };
    note_moved_link(host, asked, file, time);
    let Some((all, index, chosen, text)) = found else {
        return if is_unchanged { Past::Current } else { Past::Uncovered(None) };
    };
    let later = &all[index.map_or(0, |index| index + 1)..];
    // A file keeps its times when the directory above it is swapped for another, so a recorded change counts for more.
    if is_unchanged && later.iter().all(|(_, details)| details.last_look.is_none()) {
        return Past::Current;
    }
    let version = chosen.map(|chosen| Version {
        since: all[chosen].0,
        details: all[chosen].1.clone(),
        text: text.map(|text| redacted_again(file, &text)),
    });
    let version = match version {
        Some(version) if chosen == index && (version.text.is_some() || version.details.state == State::Absent) => {
            version
        }
        first => {
            let first = first.filter(|first| first.text.is_some());
            note_uncovered(host, time, index.map(|index| all[index].1.state), first.as_ref());
            return Past::Uncovered(first);
        }
    };
    match later.first() {
        Some((since, Details { last_look: Some(look), .. }))
            if *look < time && since - look > LONGEST_USUAL_PAUSE_MS =>
        {
            note_unwatched(host, &format!("from {} to {}", to_the_second(*look), to_the_second(*since)));
        }
        None if !is_caught_up && !has_time_of(file, &version.details) => note_unwatched(host, "before its last edit"),
        _ => {}
    }
    Past::Recorded(version)
}

/// Compares the hidden values of two versions whose redacted texts are the same. `new` is `None` for the file as it is.
pub fn hidden_values(host: &Host, file: &ReadableFile, old: &Version, new: Option<&Version>) -> HiddenValues {
    let path = file.path.to_string_lossy();
    let heads = history::read(host, |reader| reader.versions(&path)).unwrap_or_default();
    let between = heads.iter().filter(|head| head.since > old.since && new.is_none_or(|new| head.since <= new.since));
    let between: Vec<Details> = between.map(|head| Details::parse(&head.details)).collect();
    let last = between.last().unwrap_or(&old.details);
    let is_last_known = new.is_some() || has_time_of(file, last) || matches!(host.history(), Access::Own { .. });
    if is_last_known && last.state == State::Kept && last.contents_id == old.details.contents_id {
        HiddenValues::Same
    } else if between.iter().any(|details| details.is_hidden_edit) {
        HiddenValues::Differ
    } else {
        HiddenValues::Unknown
    }
}

fn has_time_of(file: &ReadableFile, details: &Details) -> bool {
    file.stat.modified_at.as_nanosecond() == details.modified_ns.into()
}

fn catch_up(host: &Host) -> bool {
    matches!(host.history(), Access::Own { backlog, .. } if backlog.catch_up(RECORDER_WAIT.min(host.time_left() / 3)))
}

fn note_uncovered(host: &Host, time: i64, state: Option<State>, first: Option<&Version>) {
    let (why, fix) = match first {
        Some(first) => (
            state.map_or("its history does not reach back so far", State::why),
            format!("the first version after that is from {}", history::time(first.since)),
        ),
        None => (
            state.map_or("no version of it has been recorded", State::why),
            "versions are kept of the config files under /etc, and of those that running services name".to_owned(),
        ),
    };
    host.note(
        Gap::truncated(format!("the file at {}", to_the_second(time)), why, fix).in_general("the file at that time"),
    );
}

fn note_unwatched(host: &Host, when: &str) {
    let gap = Gap::truncated(format!("any other version {when}"), "nothing was recording the file then", Fix::NONE);
    host.note(gap.in_general("any version in between"));
}

/// Versions go by the resolved path, and a link on the way may have led elsewhere at the time.
fn note_moved_link(host: &Host, asked: &Path, file: &ReadableFile, time: i64) {
    if asked == file.path {
        return;
    }
    let read = || history::read(host, |reader| reader.changes(Span { since: time, until: i64::MAX }, &[FILE]));
    let changes = host.without_gaps(read).unwrap_or_default();
    let is_link = |state: &Option<String>| state.as_ref().is_some_and(|state| state.starts_with("link"));
    if let Some(moved) = changes.iter().find(|change| asked.starts_with(&change.subject) && is_link(&change.after)) {
        let why = format!("the link {} was made or changed at {}", moved.subject, to_the_second(moved.time));
        host.note(Gap::truncated("what this path led to then", why, "see its earlier target in list_changes"));
    }
}
