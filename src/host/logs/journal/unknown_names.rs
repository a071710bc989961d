//! Explains an empty result. A misspelt unit or identifier must not look like one that logged nothing.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::{Journal, Selection};
use crate::answer::Gap;
use crate::host::systemd::{UnitName, nearest_units, unit_files};
use crate::platform::program::{Argument, Termination};
use crate::text::glob::Glob;
use crate::text::{redact, suggest};

const MAX_NAMES_READ: usize = 20_000;
const MAX_NAME_BYTES: usize = 256;
const NEAREST_SHOWN: usize = 5;

fn with_nearest(why: String, nearest: &[&str]) -> String {
    if nearest.is_empty() { why } else { format!("{why}; the nearest are {}", nearest.join(", ")) }
}

impl Journal<'_> {
    /// Notes each unit, identifier or pid in the selection that no entry of the journal has, at any time.
    pub fn note_unknown_names(&self, Selection { unit, identifier, pid, .. }: &Selection) {
        if let Some(unit) = unit
            && self.has_no_entry(&Selection { unit: Some(unit.clone()), ..Selection::default() })
        {
            self.note_unknown_unit(unit);
        }
        if let Some(name) = identifier
            && self.has_no_entry(&Selection { identifier: Some(name.clone()), ..Selection::default() })
        {
            self.note_unknown_identifier(name);
        }
        if let Some(pid) = *pid
            && self.has_no_entry(&Selection { pid: Some(pid), ..Selection::default() })
        {
            let fix = "choose by unit or identifier: its children log under their own pids";
            self.host.note(Gap::absent("the pid", format!("no entry of the journal is from the process {pid}"), fix));
        }
    }

    fn note_unknown_unit(&self, unit: &UnitName) {
        let why = format!("no entry of the journal is of a unit {unit}");
        let given = unit.as_str().strip_suffix(".service").unwrap_or(unit.as_str());
        let identifiers = self.values_of("SYSLOG_IDENTIFIER");
        let glob = Glob::new(given).ok();
        let alike = identifiers.iter().find(|name| glob.as_ref().is_some_and(|glob| glob.fits(name)));
        let is_identifier =
            !self.has_no_entry(&Selection { identifier: Some(given.to_owned()), ..Selection::default() });
        if let Some(name) = is_identifier.then_some(given).or(alike.map(String::as_str)) {
            let (why, fix) = (format!("{why}, but {name} is an identifier"), "pass that as identifier, and no unit");
            return self.host.note(Gap::absent("the unit", why, fix));
        }
        let mut names = self.values_of("_SYSTEMD_UNIT");
        names.extend(self.values_of("UNIT").into_iter().chain(unit_files::installed_names(self.host)));
        if names.contains(unit.as_str()) {
            let fix = "see with unit_status whether it has run; it may log to a file";
            return self.host.note(Gap::absent("the unit", format!("{why}, though it is installed"), fix));
        }
        let nearest = nearest_units(&unit.as_str().replace(['*', '?'], ""), &names);
        self.host.note(Gap::absent("the unit", with_nearest(why, &nearest), "check its name with list_systemd_units"));
    }

    fn note_unknown_identifier(&self, given: &str) {
        let why = format!("no entry of the journal has the identifier {}", suggest::excerpt(given));
        let is_logged =
            |unit: &UnitName| !self.has_no_entry(&Selection { unit: Some(unit.clone()), ..Selection::default() });
        if let Some(unit) = UnitName::parse(given).ok().filter(is_logged) {
            let (why, fix) = (format!("{why}, but {unit} is a unit"), "pass that as unit, and no identifier");
            return self.host.note(Gap::absent("the identifier", why, fix));
        }
        let names = self.values_of("SYSLOG_IDENTIFIER");
        let nearest = suggest::nearest(given, names.iter().map(String::as_str), NEAREST_SHOWN);
        self.host.note(Gap::absent(
            "the identifier",
            with_nearest(why, &nearest),
            "write it in full, and in its own letter case",
        ));
    }

    fn has_no_entry(&self, selection: &Selection) -> bool {
        let run = self.host.without_gaps(|| self.scan(selection, &mut |_| ControlFlow::Break(())));
        run.is_ok_and(|run| matches!(run.ending, Termination::Exited(_)))
    }

    /// Lists the values that a field has in the journal. They serve only as suggestions, so a failure is ignored.
    fn values_of(&self, field: &'static str) -> BTreeSet<String> {
        let mut values = BTreeSet::new();
        let _ = self.journalctl([Argument::Value("--field", field.into()), Argument::Fixed("--quiet")], &mut |line| {
            if line.len() <= MAX_NAME_BYTES
                && let Ok(name) = std::str::from_utf8(line)
            {
                values.insert(redact::text(name).into_owned());
            }
            if values.len() < MAX_NAMES_READ { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        values
    }
}
