//! The list of what a call could not read. Like failures are folded into one entry.

use std::collections::HashSet;
use std::fmt::Display;

use super::{Cause, Host, ReadError};
use crate::answer::Unavailable;
use crate::text::redact;

const SUBJECTS_NAMED: usize = 5;

pub(super) struct Gap {
    note: Unavailable,
    /// What the subjects are, in the plural.
    plural: &'static str,
    /// The first failure in full, which is shown if it stays the only one.
    first_why: String,
    subjects: Vec<String>,
    /// A cell is read again for each step of a query, and must count once.
    all: HashSet<String>,
}

impl Host<'_> {
    pub fn note(&self, what: impl Into<String>, why: impl Into<String>, fix: impl Into<String>) {
        let note = Unavailable::new(what, why, fix);
        let mut gaps = self.gaps.borrow_mut();
        if gaps.iter().all(|gap| gap.note != note) {
            gaps.push(Gap { first_why: note.why.clone(), note, plural: "", subjects: Vec::new(), all: HashSet::new() });
        }
    }

    /// Notes that `note.what` is unavailable for one of many subjects.
    pub(super) fn note_of(&self, plural: &'static str, subject: impl Display, note: Unavailable) {
        self.fold(plural, subject, note.why.clone(), note);
    }

    /// The value, or else a note that `what` is unavailable.
    pub fn known<T>(&self, what: &str, result: Result<T, ReadError>) -> Option<T> {
        result.map_err(|error| self.note(what, error.to_string(), self.fix_for(&error))).ok()
    }

    /// As [`Self::known`], for one of many subjects: "io counters of 14 processes".
    pub(super) fn known_of<T>(
        &self,
        what: &str,
        plural: &'static str,
        subject: impl Display,
        result: Result<T, ReadError>,
    ) -> Option<T> {
        let note = |error: &ReadError| Unavailable::new(what, error.cause.to_string(), self.fix_for(error));
        result.map_err(|error| self.fold(plural, subject, error.to_string(), note(&error))).ok()
    }

    fn fold(&self, plural: &'static str, subject: impl Display, first_why: String, note: Unavailable) {
        let (mut gaps, subject) = (self.gaps.borrow_mut(), subject.to_string());
        match gaps.iter_mut().find(|gap| gap.note == note && gap.plural == plural) {
            None => gaps.push(Gap { note, plural, first_why, subjects: vec![subject.clone()], all: [subject].into() }),
            Some(gap) => {
                if gap.all.insert(subject.clone()) && gap.subjects.len() < SUBJECTS_NAMED {
                    gap.subjects.push(subject);
                }
            }
        }
    }

    /// For a value that has a sound default: a failure to read it leaves no note.
    pub(super) fn unnoted<T>(&self, read: impl FnOnce() -> T) -> T {
        let (before, value) = (self.gaps.take(), read());
        self.gaps.replace(before);
        value
    }

    /// For a read that starts from an empty list, and of whose notes only the failures are kept: not what the host lacks.
    pub fn noting_failures<T>(&self, read: impl FnOnce() -> T) -> T {
        let (before, value) = (self.gaps.take(), read());
        let own = self.gaps.replace(before);
        self.gaps.borrow_mut().extend(own.into_iter().filter(|gap| !gap.note.is_absence()));
        value
    }

    pub fn unavailable(&self) -> Vec<Unavailable> {
        let describe = |Gap { note, plural, first_why, subjects, all }: &Gap| {
            let count = all.len();
            let more = if count > subjects.len() { ", ..." } else { "" };
            let (what, why) = match subjects.as_slice() {
                [] => (note.what.clone(), first_why),
                [only] => (format!("{} of {only}", note.what), first_why),
                _ => (format!("{} of {count} {plural} ({}{more})", note.what, subjects.join(", ")), &note.why),
            };
            Unavailable::new(redact::text(&what), redact::text(why), &note.fix)
        };
        self.gaps.borrow().iter().map(describe).collect()
    }

    /// As [`Self::unavailable`], and the list starts anew.
    pub fn take_unavailable(&self) -> Vec<Unavailable> {
        let notes = self.unavailable();
        self.gaps.take();
        notes
    }

    pub(super) fn fix_for(&self, error: &ReadError) -> String {
        let fix = self.fix(&error.cause);
        if error.cause == Cause::Denied { self.fix_denial(&error.source, fix) } else { fix.to_owned() }
    }

    pub(super) fn fix(&self, cause: &Cause) -> &'static str {
        match cause {
            Cause::Missing if self.machine.is_live => "none: this kernel or machine does not provide it",
            Cause::Missing => "make it visible under --host-root, if the host has it",
            Cause::Denied => "start FleetMind as root, or give it CAP_DAC_READ_SEARCH and CAP_SYS_PTRACE",
            Cause::Stuck | Cause::TooManyStuck => {
                "check the server, device or process behind it; it is read again once the stuck read returns"
            }
            Cause::Unnamed => "bind-mount the host's root, and pass that as --host-root",
            Cause::Cancelled => "call again",
            Cause::Malformed | Cause::TooLarge => "look at it on the host",
            Cause::Failed(_) => "check the device or filesystem behind it, and the kernel log",
        }
    }
}
