//! The list of what a call could not read. Failures that are alike are folded into one entry.

use std::collections::HashSet;
use std::fmt::Display;

use super::{Cause, Host, ReadError};
use crate::answer::{Fix, Gap, GeneralWording};
use crate::platform::source::Privilege;
use crate::text::redact;

const SUBJECTS_NAMED: usize = 5;

/// A gap, with the processes, mounts or files that it has been found to hold for.
pub(super) struct Noted {
    gap: Gap,
    subjects: Option<Subjects>,
}

struct Subjects {
    /// What they are, such as "processes".
    plural: &'static str,
    /// The first failure in full, which is shown if it stays the only one.
    first_why: String,
    first_few: Vec<String>,
    /// A cell is read again for each step of a query, and its failure must count only once.
    all: HashSet<String>,
}

impl Noted {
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
        if all.iter().all(|noted| noted.gap != gap) {
            all.push(Noted { gap, subjects: None });
        }
    }

    /// Notes that the gap holds for one of many subjects.
    pub(super) fn note_of(&self, plural: &'static str, subject: impl Display, gap: Gap) {
        self.fold(plural, subject.to_string(), gap.why.clone(), gap);
    }

    /// The value, or else `None` and a gap that says why `what` is unavailable.
    pub fn known<T>(&self, what: &str, result: Result<T, ReadError>) -> Option<T> {
        result.map_err(|error| self.note(self.gap_for(what, &error))).ok()
    }

    /// As [`Self::known`], for one of many subjects. They make one gap, such as "io counters of 14 processes".
    pub(super) fn known_of<T>(
        &self,
        what: &str,
        plural: &'static str,
        subject: impl Display,
        result: Result<T, ReadError>,
    ) -> Option<T> {
        let gap = |error: &ReadError| Gap::new(error.cause.kind(), what, error.cause.to_string(), self.fix_for(error));
        result.map_err(|error| self.fold(plural, subject.to_string(), error.to_string(), gap(&error))).ok()
    }

    fn fold(&self, plural: &'static str, subject: String, first_why: String, gap: Gap) {
        let mut all = self.gaps.borrow_mut();
        let mut alike = all.iter_mut().filter(|noted| noted.gap == gap).filter_map(|noted| noted.subjects.as_mut());
        match alike.find(|subjects| subjects.plural == plural) {
            Some(subjects) => {
                if subjects.all.insert(subject.clone()) && subjects.first_few.len() < SUBJECTS_NAMED {
                    subjects.first_few.push(subject);
                }
            }
            None => {
                let subjects = Subjects { plural, first_why, first_few: vec![subject.clone()], all: [subject].into() };
                all.push(Noted { gap, subjects: Some(subjects) });
            }
        }
    }

    /// For a value that has a sound default, so that a failure to read it is no gap.
    pub(super) fn unnoted<T>(&self, read: impl FnOnce() -> T) -> T {
        let (before, value) = (self.gaps.take(), read());
        self.gaps.replace(before);
        value
    }

    /// Runs a read on an empty list of gaps. Of those that it notes, the absences are then dropped.
    pub fn noting_failures<T>(&self, read: impl FnOnce() -> T) -> T {
        let (before, value) = (self.gaps.take(), read());
        let own = self.gaps.replace(before);
        self.gaps.borrow_mut().extend(own.into_iter().filter(|noted| !noted.gap.is_absence()));
        value
    }

    pub fn gaps(&self) -> Vec<Gap> {
        self.gaps.borrow().iter().map(Noted::describe).collect()
    }

    /// As [`Self::gaps`], and the list starts anew.
    pub fn take_gaps(&self) -> Vec<Gap> {
        self.gaps.take().iter().map(Noted::describe).collect()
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
            Cause::Unnamed => "bind-mount the host's root, and pass that as --host-root".into(),
            Cause::Cancelled => "call again".into(),
            Cause::Malformed | Cause::TooLarge => "look at it on the host".into(),
            Cause::Failed(_) => "check the device or filesystem behind it, and the kernel log".into(),
        }
    }
}
