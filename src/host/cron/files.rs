//! Reading cron's directories and files, within limits, and without opening anything but a regular file.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Job, MAX_JOBS, MAX_JOBS_OF_USERS, Reader};
use crate::answer::Gap;
use crate::host::access::{Step, Way};
use crate::host::{Cause, Host, ReadError};
use crate::text::redact;

const MAX_CRONTAB_BYTES: u64 = 1 << 20;
const MAX_FILES_OF_ONE_DIRECTORY: usize = 5000;
const PLACES: [&str; 5] = ["etc/crontab", "etc/cron.d", "var/spool/cron", "etc/cron.daily", "etc/anacrontab"];

/// Notes a gap if the host has no trace of cron.
pub(super) fn has_any_place(host: &Host) -> bool {
    let has_any = PLACES.iter().any(|place| host.try_exists(place) != Ok(false));
    if !has_any {
        let why = "not present: there is no /etc/crontab, /etc/cron.d or /var/spool/cron";
        host.note(Gap::absent("cron jobs", why, host.fix(&Cause::Missing)));
    }
    has_any
}

impl Reader<'_> {
    /// The end of a way to one of cron's own files. If it is there and out of reach, a gap says why.
    pub(super) fn found(&self, path: &Path, way: Way) -> Option<Rc<Step>> {
        if let Some(stop) = way.end.as_ref().err().filter(|stop| !stop.is_absence()) {
            self.has_unread_files.set(true);
            stop.note(self.host, "the jobs", path);
        }
        way.end.ok()
    }

    fn note_unreadable(&self, path: &Path, error: &ReadError) {
        self.has_unread_files.set(true);
        self.host.note_error_of("the jobs", "paths", path.display(), error);
    }

    pub(super) fn note_limit(&self, path: &Path, why: String) {
        self.host.note_of("files", path.display(), Gap::truncated("some jobs", why, "look at them on the host"));
    }

    /// The paths in a directory, in order.
    pub(super) fn paths_in(&self, directory: &Path) -> Vec<PathBuf> {
        let found = self.found(directory, self.walker.follow(directory));
        let Some(step) = found.filter(|step| step.inode.is_directory()) else { return Vec::new() };
        let mut names: Vec<OsString> = Vec::new();
        let listed = step.each_name(self.host, |name| {
            if names.len() == MAX_FILES_OF_ONE_DIRECTORY {
                self.note_limit(directory, format!("only {MAX_FILES_OF_ONE_DIRECTORY} files of a directory are read"));
                return ControlFlow::Break(());
            }
            names.push(name.to_owned());
            ControlFlow::Continue(())
        });
        if let Err(error) = listed {
            self.note_unreadable(directory, &error);
        }
        names.sort_unstable();
        names.into_iter().map(|name| directory.join(name)).collect()
    }

    /// Gathers the jobs of many files, up to `room` of them.
    pub(super) fn gather(
        &self,
        paths: Vec<PathBuf>,
        room: usize,
        read: impl Fn(&Path) -> Option<Vec<Job>>,
    ) -> Vec<Job> {
        let mut jobs = Vec::new();
        for path in paths {
            if self.host.time_left().is_zero() {
                self.note_unreadable(&path, &ReadError::at(&path, Cause::Cancelled));
                continue;
            }
            jobs.extend(read(&path).unwrap_or_default());
            if jobs.len() > room {
                jobs.truncate(room);
                let why = format!("at most {MAX_JOBS} are listed, and {MAX_JOBS_OF_USERS} of users");
                self.host.note(Gap::truncated("the remaining jobs", why, "look at them on the host"));
                break;
            }
        }
        jobs
    }

    pub(super) fn text_of(&self, path: &Path, file: &Step) -> Option<String> {
        let bytes =
            file.bytes(self.host, MAX_CRONTAB_BYTES).inspect_err(|error| self.note_unreadable(path, error)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn shown_field(text: &str) -> String {
    redact::shortened(text, 200)
}
