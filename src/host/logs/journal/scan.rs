//! Going through the entries of a selection, newest first.
//!
//! In reverse, `--since` ends at the first entry with an earlier time, which one step of the clock can put anywhere. So
//! the window's first entry, its floor, is found going forward, and the reading goes down to that.

use std::io;
use std::ops::ControlFlow;

use jiff::Timestamp;

use super::entry::{FIELDS, parse};
use super::{Each, Journal, Selection};
use crate::answer::{Fix, Gap};
use crate::host::logs::{Entry, Window};
use crate::host::program::{Argument, Ending, Run};
use crate::host::systemd::alias;

/// With this many in a row from before the window, it has been left for good.
const MOST_TOO_OLD: usize = 2000;

impl Selection {
    fn within(&self, window: Window) -> Self {
        Self { window, ..self.clone() }
    }

    /// journalctl is also asked for the program of that name, which may have given an identifier of its own.
    fn holds(&self, entry: &Entry) -> bool {
        self.window.holds(entry) && (self.identifier.is_none() || self.identifier == entry.identifier)
    }
}

impl Journal<'_> {
    pub(super) fn scan(&self, selection: &Selection, each: Each) -> io::Result<Run> {
        let window = &selection.window;
        let is_search = !selection.needles.is_empty();
        if window.since.is_none() || (is_search && window.cursor.is_some()) {
            return Ok(self.backwards(selection, None, each)?.0);
        }
        if !is_search {
            let (floor, _) =
                self.first_entry(&selection.within(Window { cursor: None, until: None, ..window.clone() }))?;
            return Ok(self.backwards(selection, floor.as_ref(), each)?.0);
        }
        // The floor of a search may take long to find, so the newest matches come first.
        let (run, last) = self.backwards(selection, None, each)?;
        if !matches!(run.ending, Ending::Exited(_)) {
            return Ok(run);
        }
        match self.first_entry(selection)? {
            (Some(floor), _) if Some(&floor.cursor) != last.as_ref() => {
                let rest = selection.within(Window { cursor: last, ..window.clone() });
                Ok(self.backwards(&rest, Some(&floor), each)?.0)
            }
            (_, Ending::OutOfTime) => Ok(Run { ending: Ending::OutOfTime, ..run }),
            _ => Ok(run),
        }
    }

    /// The first to have been written, of those that journalctl selects.
    pub(super) fn first_entry(&self, selection: &Selection) -> io::Result<(Option<Entry>, Ending)> {
        let mut first = None;
        let run = self.journalctl(self.arguments(selection), &mut |line| {
            first = parse(line).filter(|entry| entry.time >= selection.window.since);
            if first.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok((first, run.ending))
    }

    /// Also returns the cursor of the last entry that it came to.
    fn backwards(&self, selection: &Selection, floor: Option<&Entry>, each: Each) -> io::Result<(Run, Option<String>)> {
        let (host, window) = (self.host, &selection.window);
        let asked = selection.within(Window { since: window.since.filter(|_| floor.is_none()), ..window.clone() });
        let arguments = [Argument::Fixed("--reverse")].into_iter().chain(self.arguments(&asked));
        let (mut has_met_cursor, mut too_old, mut last) = (false, 0, None);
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
            too_old = if is_too_old { too_old + 1 } else { 0 };
            let is_last = floor.is_some_and(|floor| floor.cursor == entry.cursor) || too_old > MOST_TOO_OLD;
            last = Some(entry.cursor.clone());
            // `--after-cursor` would lose an entry whenever the filters leave the cursor's own out.
            if window.cursor.as_ref() == Some(&entry.cursor) {
                has_met_cursor = true;
            } else if selection.holds(&entry) {
                each(entry)?;
            }
            if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if window.cursor.is_some() && !has_met_cursor && run.ending == Ending::Exited(Some(0)) {
            host.note(Gap::absent(
                "entries at the cursor",
                "they have been rotated out, or the other arguments changed",
                Fix::NONE,
            ));
        }
        // A floor that is dated in the future was written by a clock that was ahead, long before the window.
        let missed = floor.filter(|floor| window.holds(floor) && floor.time <= Some(Timestamp::now()));
        if let Some(floor) = missed.filter(|_| too_old > MOST_TOO_OLD && window.cursor.is_none()) {
            host.note(
                Gap::truncated(
                    format!("entries from {:.0} on", floor.time.unwrap_or_default()),
                    "the clock was set back after them, and thousands of entries have an earlier time",
                    "leave since out, and choose by boot, unit or match",
                )
                .in_general("some entries"),
            );
        }
        Ok((run, last))
    }

    fn arguments(&self, Selection { window, unit, identifier, pid, boot, needles }: &Selection) -> Vec<Argument> {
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
            // It refuses this beside a cursor; `backwards` then stops at the right entry itself.
            ("--since", window.since.filter(|_| window.cursor.is_none()).map(stamp)),
            ("--until", window.until.filter(|_| window.cursor.is_none()).map(stamp)),
            ("--grep", Some(needles.iter().map(in_hex).collect::<Vec<_>>().join("|")).filter(|_| !needles.is_empty())),
            ("--case-sensitive", Some("false".to_owned()).filter(|_| !needles.is_empty())),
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
