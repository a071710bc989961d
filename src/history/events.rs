//! Records logins, sudo commands and reloads of units. These are read from a log, from where the last survey stopped,
//! and so have their true times.

use fleetmind_actors::history::{Change, Inventory};
use jiff::Timestamp;

use super::kinds::{LOGIN, SUDO, UNIT};
use super::survey::{SurveyRun, TEXT_CHARACTERS, clipped};
use crate::answer::Gap;
use crate::host::auth_messages::{Login, SudoCommand};
use crate::host::logs::journal::events::{self, Event};
use crate::host::{Host, logins};

/// The inventory that says how far each log has been read.
const POSITIONS: &str = "log positions";
const JOURNAL: &str = "journal";
const UNVOUCHED: &str = "last unvouched";
const WTMP: &str = "wtmp";
/// The rest wait for the next survey, so that a flood cannot push other changes out of the backlog.
const MAX_AT_ONCE: usize = 200;

/// Returns false if there is more to read.
pub(super) fn record(run: &mut SurveyRun, host: &Host) -> bool {
    let mut positions = run.inventory(POSITIONS).map(|old| (*old).clone()).unwrap_or_default();
    host.take_gaps();
    let read = events::read(host, positions.get(JOURNAL).map(String::as_str), MAX_AT_ONCE);
    let journal_gap = host.take_gaps().into_iter().next();
    let (mut gaps, mut is_complete) = (Vec::new(), true);
    if let Some(read) = read {
        run.survey.changes.extend(read.found.into_iter().map(|(time, event)| change(time, event)));
        let unvouched = read.last_unvouched.or_else(|| positions.get(UNVOUCHED)?.parse().ok());
        positions = Inventory::from([(JOURNAL.to_owned(), read.cursor)]);
        if let Some(time) = unvouched.filter(|time| Timestamp::now().duration_since(*time).as_hours() < 24) {
            positions.insert(UNVOUCHED.to_owned(), time.to_string());
            let why = "the journal cannot tell whether their lines came from sudo";
            let gap = Gap::truncated(
                format!("some sudo commands up to {time:.0}"),
                why,
                "see them in read_journal, with identifier sudo",
            );
            gaps.push((SUDO, gap.in_general("some sudo commands")));
        }
        is_complete = read.is_complete;
    } else if let Some(gap) = journal_gap {
        let lacks = |what: &str| Gap { what: what.to_owned(), why: format!("the journal: {}", gap.why), ..gap.clone() };
        // auth.log is not used in its place, since any user can write what looks like sudo's line there.
        let fix = "read auth.log or secure with read_log, and mind that any user can write to them";
        let sudo = lacks("sudo commands");
        gaps.push((SUDO, if gap.is_absence() { Gap { fix: fix.into(), ..sudo } } else { sudo }));
        gaps.extend((!gap.is_absence()).then(|| (UNIT, lacks("reloads of units"))));
        // A journal that has been read before will be caught up with, and its logins must not be recorded twice.
        if gap.is_absence() {
            positions.remove(JOURNAL);
        }
        if positions.contains_key(JOURNAL) {
            gaps.push((LOGIN, lacks("logins")));
        } else {
            is_complete = from_wtmp(run, host, &mut positions);
            gaps.extend(host.take_gaps().into_iter().map(|gap| (LOGIN, gap)));
        }
    }
    if !is_complete {
        let gap =
            Gap::timeout("the newest logins and sudo commands", "the recorder is still reading them", "call again");
        gaps.extend([(LOGIN, gap.clone()), (SUDO, gap)]);
    }
    run.note_unrecorded(POSITIONS, gaps);
    run.keep(POSITIONS, positions);
    is_complete
}

fn from_wtmp(run: &mut SurveyRun, host: &Host, positions: &mut Inventory) -> bool {
    let since = positions.get(WTMP).and_then(|time| time.parse().ok()).unwrap_or_else(Timestamp::now);
    let mut found = host.known("logins", logins::since(host, since)).unwrap_or_default();
    let is_complete = found.len() <= MAX_AT_ONCE;
    found.truncate(MAX_AT_ONCE);
    positions.insert(WTMP.to_owned(), found.last().map_or(since, |(time, _)| *time).to_string());
    run.survey.changes.extend(found.into_iter().map(|(time, login)| change(time, Event::Login(login))));
    is_complete
}

fn change(time: Timestamp, event: Event) -> Change {
    let (kind, subject, after, by) = match event {
        Event::Login(Login { user, how }) => (LOGIN, user.clone(), how, Some(user)),
        Event::Sudo(SudoCommand { user, run_as, command, refusal }) => {
            let outcome = refusal.map_or_else(|| format!("run as {run_as}"), |why| format!("refused: {why}"));
            (SUDO, command, outcome, Some(user))
        }
        Event::Reload { unit, has_failed } => {
            (UNIT, unit, if has_failed { "reload failed" } else { "reloaded" }.to_owned(), None)
        }
    };
    let short = |text: String| clipped(&text, TEXT_CHARACTERS);
    Change {
        time: time.as_millisecond(),
        not_before: None,
        kind: kind.to_owned(),
        subject: short(subject),
        before: (kind == UNIT).then(|| "active".to_owned()),
        after: Some(short(after)),
        by: by.map(short),
    }
}
