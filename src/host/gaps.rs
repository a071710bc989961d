//! The list of what a call could not read. Failures that are alike are folded into one entry.

use std::collections::HashSet;
use std::fmt::Display;

use super::denial::NEVER_IN_A_SNAP;
use super::{Cause, Host, ReadError};
use crate::answer::{Fix, Gap, GeneralWording};
use crate::platform::snap::Snap;
use crate::platform::source::Privilege;
use crate::text::redact;

const SUBJECTS_NAMED: usize = 5;

/// A gap, with the processes, mounts or files that it has been found to hold for.
pub(super) struct GapEntry {
    gap: Gap,
    subjects: Option<Subjects>,
}

struct Subjects {
    /// What several of them are called, such as "processes".
    plural: &'static str,
    /// The first failure in full, which is shown if it stays the only one.
    first_why: String,
    first_few: Vec<String>,
    /// A cell is read again for each step of a query, and its failure must count only once.
    all: HashSet<String>,
}

impl GapEntry {
    fn describe(&self) -> Gap {
        let Gap { what, why, general, .. } = &self.gap;
        let (own_what, own_why, general) = match &self.subjects {
            None => (what.clone(), why, general.as_deref().cloned()),
            Some(Subjects { plural, first_why, first_few, all }) => {
                let general = Some(GeneralWording { what: format!("{what} of some {plural}"), why: why.clone() });
                let more = if all.len() > first_few.len() { ", ..." } else { "" };
                match first_few.as_slice() {
                    [only] => (format!("{what} of {only}"), first_why, general),
                    _ => (format!("{what} of {} {plural} ({}{more})", all.len(), first_few.join(", ")), why, general),
                }
            }
        };
        let clean = |text: &str| redact::text(text).into_owned();
        let general =
            general.map(|general| Box::new(GeneralWording { what: clean(&general.what), why: clean(&general.why) }));
        Gap { what: clean(&own_what), why: clean(own_why), general, ..self.gap.clone() }
    }
}

impl Host<'_> {
    pub fn note(&self, gap: Gap) {
        let mut all = self.gaps.borrow_mut();
        if all.iter().all(|entry| entry.gap != gap) {
            all.push(GapEntry { gap, subjects: None });
        }
    }

    /// Notes that the gap holds for one of many subjects.
    pub(super) fn note_of(&self, plural: &'static str, subject: impl Display, gap: Gap) {
        self.fold(plural, subject.to_string(), gap.why.clone(), gap);
    }

    /// Returns the value. On an error it returns `None`, and notes a gap that says why `what` is unavailable.
    pub fn known<T>(&self, what: &str, result: Result<T, ReadError>) -> Option<T> {
        result.inspect_err(|error| self.note_error(what, error)).ok()
    }

    /// Like [`Self::known`], for a source that no plug opens. In a snap its denial counts as an absence, or no snap
    /// could ever be healthy.
    pub(super) fn known_outside_snap<T>(&self, what: &str, result: Result<T, ReadError>) -> Option<T> {
        if Snap::current().is_some() && result.as_ref().is_err_and(|error| error.cause == Cause::Denied) {
            self.note(Gap::absent(what, "not present in a snap: no plug opens them", NEVER_IN_A_SNAP));
            return None;
        }
        self.known(what, result)
    }

    /// Notes that `what` is unavailable because of a failed read.
    pub(super) fn note_error(&self, what: &str, error: &ReadError) {
        self.note(self.gap_for(what, error));
    }

    /// Like [`Self::known`], for one of many subjects. Alike failures make one gap, such as "io counters of 14
    /// processes".
    pub(super) fn known_of<T>(
        &self,
        what: &str,
        plural: &'static str,
        subject: impl Display,
        result: Result<T, ReadError>,
    ) -> Option<T> {
        result.inspect_err(|error| self.note_error_of(what, plural, subject, error)).ok()
    }

    /// Like [`Self::note_error`], for one of many subjects.
    pub(super) fn note_error_of(&self, what: &str, plural: &'static str, subject: impl Display, error: &ReadError) {
        let gap = Gap::new(error.cause.kind(), what, error.cause.to_string(), self.fix_for(error));
        self.fold(plural, subject.to_string(), error.to_string(), gap);
    }

    fn fold(&self, plural: &'static str, subject: String, first_why: String, gap: Gap) {
        let mut all = self.gaps.borrow_mut();
        let mut alike = all.iter_mut().filter(|entry| entry.gap == gap).filter_map(|entry| entry.subjects.as_mut());
        match alike.find(|subjects| subjects.plural == plural) {
            Some(subjects) => {
                if subjects.all.insert(subject.clone()) && subjects.first_few.len() < SUBJECTS_NAMED {
                    subjects.first_few.push(subject);
                }
            }
            None => {
                let subjects = Subjects { plural, first_why, first_few: vec![subject.clone()], all: [subject].into() };
                all.push(GapEntry { gap, subjects: Some(subjects) });
            }
        }
    }

    /// Runs a read and drops the gaps that it notes. Use it for a value that has a sound default.
    pub fn without_gaps<T>(&self, read: impl FnOnce() -> T) -> T {
        let before = self.gaps.take();
        let value = read();
        self.gaps.replace(before);
        value
    }

    /// Runs a read, and keeps the gaps that it notes unless they are absences. The read does not see earlier gaps.
    pub fn ignoring_absences<T>(&self, read: impl FnOnce() -> T) -> T {
        let before = self.gaps.take();
        let value = read();
        let own = self.gaps.replace(before);
        self.gaps.borrow_mut().extend(own.into_iter().filter(|entry| !entry.gap.is_absence()));
        value
    }

    pub fn gaps(&self) -> Vec<Gap> {
        self.gaps.borrow().iter().map(GapEntry::describe).collect()
    }

    /// Returns the gaps, and empties the list.
    pub fn take_gaps(&self) -> Vec<Gap> {
        self.gaps.take().iter().map(GapEntry::describe).collect()
    }

    pub(super) fn gap_for(&self, what: &str, error: &ReadError) -> Gap {
        Gap::new(error.cause.kind(), what, error.to_string(), self.fix_for(error))
    }

    fn fix_for(&self, error: &ReadError) -> Fix {
        if error.cause == Cause::Denied { self.fix_denial(&error.source) } else { self.fix(&error.cause) }
    }

    pub(super) fn fix(&self, cause: &Cause) -> Fix {
        match cause {
            Cause::Missing if self.machine.is_live => Fix::None("this kernel or machine does not provide it"),
            Cause::Missing => "make it visible under --host-root, if the host has it".into(),
            Cause::Denied => Privilege::ReadAnyFile.fix().into(),
            Cause::Stuck | Cause::TooManyStuck => {
                "check the server, device or process behind it; it is read again once the stuck read returns".into()
            }
            Cause::OtherMountNamespace => "bind-mount the host's root, and pass that as --host-root".into(),
            Cause::Cancelled => "call again".into(),
            Cause::Malformed | Cause::TooLarge | Cause::WrongType | Cause::WrongOwner => {
                "look at it on the host".into()
            }
            Cause::Failed(_) => "check the device or filesystem behind it, and the kernel log".into(),
        }
    }
}
