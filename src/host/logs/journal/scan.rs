//! Going through the entries of a selection, newest first.
//!
//! In reverse, `--since` stops at the first entry with an earlier time, and one step of the clock can put such an entry
//! anywhere. So the window's first entry is found by reading forward, and the backward read stops at that entry.

use std::io;
use std::ops::ControlFlow;

use jiff::Timestamp;

use super::entry::{FIELDS, parse};
use super::{Journal, OnEntry, Selection};
use crate::answer::{Fix, Gap};
use crate::host::logs::{Entry, Window};
use crate::host::systemd::alias;
use crate::platform::program::{Argument, Run, Termination};

/// After this many entries in a row from before the window, the read gives up.
const MAX_TOO_OLD: usize = 2000;

impl Selection {
    fn within(&self, window: Window) -> Self {
        Self { window, ..self.clone() }
    }

    /// The identifier is checked again here. journalctl also matches the program's name, and that program may log under
    /// another identifier.
    fn holds(&self, entry: &Entry) -> bool {
        self.window.holds(entry) && (self.identifier.is_none() || self.identifier == entry.identifier)
    }
}

impl Journal<'_> {
    pub(super) fn scan(&self, selection: &Selection, each: OnEntry) -> io::Result<Run> {
        let window = &selection.window;
        let is_search = !selection.needles.is_empty();
        if window.since.is_none() || (is_search && window.cursor.is_some()) {
            return Ok(self.backwards(selection, None, each)?.0);
        }
        if !is_search {
            let (stop_at, _) =
                self.first_entry(&selection.within(Window { cursor: None, until: None, ..window.clone() }))?;
            return Ok(self.backwards(selection, stop_at.as_ref(), each)?.0);
        }
        // In a search, the window's first match may take long to find, so the newest matches are read first.
        let (run, last) = self.backwards(selection, None, each)?;
        if !matches!(run.ending, Termination::Exited(_)) {
            return Ok(run);
        }
        match self.first_entry(selection)? {
            (Some(stop_at), _) if Some(&stop_at.cursor) != last.as_ref() => {
                let rest = selection.within(Window { cursor: last, ..window.clone() });
                Ok(self.backwards(&rest, Some(&stop_at), each)?.0)
            }
            (_, Termination::OutOfTime) => Ok(Run { ending: Termination::OutOfTime, ..run }),
            _ => Ok(run),
        }
    }

    /// Returns the earliest-written entry that the selection matches.
    pub(super) fn first_entry(&self, selection: &Selection) -> io::Result<(Option<Entry>, Termination)> {
        let mut first = None;
        let run = self.journalctl(self.arguments(selection), &mut |line| {
            first = parse(line).filter(|entry| entry.time >= selection.window.since);
            if first.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok((first, run.ending))
    }

    /// Reads from the newest entry back to `stop_at`. Also returns the cursor of the last entry that it read.
    fn backwards(
        &self,
        selection: &Selection,
        stop_at: Option<&Entry>,
        each: OnEntry,
    ) -> io::Result<(Run, Option<String>)> {
        let (host, window) = (self.host, &selection.window);
        let asked = selection.within(Window { since: window.since.filter(|_| stop_at.is_none()), ..window.clone() });
        let arguments = [Argument::Fixed("--reverse")].into_iter().chain(self.arguments(&asked));
        let mut has_met_cursor = false;
        let mut too_old_in_a_row = 0;
        let mut last = None;
        let run = self.journalctl(arguments, &mut |line| {
            let Some(entry) = parse(line) else {
                if line.starts_with(b"{") {
                    host.note(Gap::malformed(
                        "some entries",
                        "journalctl's JSON for them is malformed",
                        "read them on the host",
                    ));
                }
                return ControlFlow::Continue(());
            };
            let is_too_old = entry.time.zip(window.since).is_some_and(|(time, since)| time < since);
            too_old_in_a_row = if is_too_old { too_old_in_a_row + 1 } else { 0 };
            let is_last =
                stop_at.is_some_and(|stop_at| stop_at.cursor == entry.cursor) || too_old_in_a_row > MAX_TOO_OLD;
            last = Some(entry.cursor.clone());
            // `--after-cursor` would lose an entry whenever the filters leave the cursor's own out.
            if window.cursor.as_ref() == Some(&entry.cursor) {
                has_met_cursor = true;
            } else if selection.holds(&entry) {
                each(entry)?;
            }
            if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if window.cursor.is_some() && !has_met_cursor && run.ending == Termination::Exited(Some(0)) {
            host.note(Gap::absent(
                "entries at the cursor",
                "they have been rotated out, or the other arguments changed",
                Fix::NONE,
            ));
        }
        // If `stop_at` is dated in the future, a clock that was ahead wrote it long before the window, and nothing was
        // missed.
        let missed = stop_at.filter(|stop_at| window.holds(stop_at) && stop_at.time <= Some(Timestamp::now()));
        if let Some(stop_at) = missed.filter(|_| too_old_in_a_row > MAX_TOO_OLD && window.cursor.is_none()) {
            host.note(
                Gap::truncated(
                    format!("entries from {:.0} on", stop_at.time.unwrap_or_default()),
                    "the clock was set back after them, and thousands of entries have an earlier time",
                    "leave since out, and choose by boot, unit or match",
                )
                .in_general("some entries"),
            );
        }
        Ok((run, last))
    }

    fn arguments(&self, selection: &Selection) -> Vec<Argument> {
        let Selection { window, unit, identifier, pid, container, boot, needles } = selection;
        // Without `--all`, a field over 4,096 bytes is null.
        let mut arguments = Vec::from(["--output=json", "--all", FIELDS].map(Argument::Fixed));
        let stamp = |time: Timestamp| format!("@{}.{:06}", time.as_second().max(0), time.subsec_microsecond().max(0));
        let in_hex = |needle: &Vec<u8>| needle.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
        // Entries bear a unit's main name. An alias stays too, since it may once have been a unit of its own.
        let main_name = unit.as_ref().and_then(|unit| alias::main_name(self.host, unit));
        let values = [
            ("--unit", unit.as_ref().map(ToString::to_string)),
            ("--unit", main_name.as_ref().map(ToString::to_string)),
            ("--boot", boot.map(|boot| boot.to_string())),
            ("--priority", window.priority.map(|priority| priority.to_string())),
            ("--cursor", window.cursor.clone()),
            // journalctl refuses these two beside a cursor. `backwards` then applies the window itself.
            ("--since", window.since.filter(|_| window.cursor.is_none()).map(stamp)),
            ("--until", window.until.filter(|_| window.cursor.is_none()).map(stamp)),
            ("--grep", Some(needles.iter().map(in_hex).collect::<Vec<_>>().join("|")).filter(|_| !needles.is_empty())),
            ("--case-sensitive", Some("false".to_owned()).filter(|_| !needles.is_empty())),
            ("CONTAINER_ID_FULL", container.clone()),
        ];
        arguments.extend(values.into_iter().filter_map(|(name, value)| Some(Argument::Value(name, value?.into()))));
        let of_pid = || pid.map(|pid| Argument::Value("_PID", pid.to_string().into()));
        arguments.extend(of_pid());
        // An entry that gives no identifier goes by its program's name.
        if let Some(identifier) = identifier {
            let named = |field| Argument::Value(field, identifier.into());
            arguments.extend([named("SYSLOG_IDENTIFIER"), Argument::Fixed("+"), named("_COMM")]);
            arguments.extend(of_pid());
        }
        arguments
    }
}
