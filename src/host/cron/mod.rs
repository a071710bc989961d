//! The jobs of cron, anacron and run-parts, and why one does not run.
//!
//! A crontab is outside the readable set, so only the fields of [`Job`] leave this module. The rules are those of
//! Debian's cron and of cronie.

mod accounts;
mod anacron;
mod command;
mod crontab;
mod daemon;
mod files;
mod last_run;
mod logs;
mod names;
mod run_parts;
mod schedule;
mod shell;
mod tables;
mod timing;
mod warnings;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jiff::Timestamp;

#[cfg(any(test, fuzzing))]
pub use crontab::fuzz as fuzz_crontab;

use super::access::{Accounts, Walker};
use super::{Host, time_zone};
use daemon::Daemon;
use timing::Timing;

const MAX_JOBS: usize = 5000;
/// Users' crontabs have a share of their own, so that no user can crowd out the system's jobs.
const MAX_JOBS_OF_USERS: usize = 4000;

#[derive(Clone, Default)]
pub struct Job {
    /// The crontab, or the script itself if run-parts runs it.
    pub source: PathBuf,
    pub line: Option<usize>,
    /// This and the next two are redacted. They are absent if the file was not read, or the line is not like a job.
    pub user: Option<String>,
    pub schedule: Option<String>,
    pub command: Option<String>,
    /// The script or program that the command runs, if it names one by a path. It may not exist.
    pub script: Option<PathBuf>,
    /// True if only root can have written the definition. Otherwise `script` is any path that a user chose.
    pub is_root_controlled: bool,
    pub ignored_because: Vec<String>,
    /// Why a job that is started cannot work as it is written.
    pub warnings: Vec<String>,
    pub next_at: Option<Timestamp>,
    pub last_at: Option<Timestamp>,
    timing: Timing,
    runner: Runner,
}

/// What starts a job.
#[derive(Clone, Default)]
enum Runner {
    /// The line or the file holds no job that could be started.
    #[default]
    None,
    Cron(Rc<Invocation>),
    Anacron(Rc<Invocation>),
    /// `parent` is the index of the job that calls run-parts.
    RunParts {
        parent: Option<usize>,
        changed_at: Option<Timestamp>,
    },
}

/// What the shell is given. It is not redacted.
struct Invocation {
    user: String,
    /// The command up to its first unescaped `%`.
    command: String,
    variables: crontab::Variables,
}

impl Job {
    /// The script, unless redaction took its name out of the command.
    pub fn shown_script(&self) -> Option<&Path> {
        let is_in_command = |name: &str| self.command.as_ref().is_some_and(|command| command.contains(name));
        self.script.as_deref().filter(|script| script.iter().all(|name| is_in_command(&name.to_string_lossy())))
    }

    fn invocation(&self) -> Option<&Invocation> {
        match &self.runner {
            Runner::Cron(invocation) | Runner::Anacron(invocation) => Some(invocation),
            Runner::None | Runner::RunParts { .. } => None,
        }
    }

    fn is_ignored(&self) -> bool {
        !self.ignored_because.is_empty()
    }
}

/// What the readers of one listing share.
struct Reader<'h> {
    host: &'h Host<'h>,
    walker: Walker<'h>,
    accounts: Accounts,
    daemon: Daemon,
    has_unread_files: Cell<bool>,
}

impl<'h> Reader<'h> {
    fn new(host: &'h Host<'h>, daemon: Daemon) -> Self {
        Self {
            host,
            walker: Walker::new(host),
            accounts: Accounts::read(host),
            daemon,
            has_unread_files: Cell::new(false),
        }
    }

    fn jobs(&self) -> Vec<Job> {
        let mut jobs = tables::of_system(self);
        jobs.extend(tables::of_users(self, MAX_JOBS.saturating_sub(jobs.len()).min(MAX_JOBS_OF_USERS)));
        if self.daemon.state != daemon::State::Unasked {
            accounts::mark_refused(self, &mut jobs);
        }
        for job in jobs.iter_mut().filter(|job| matches!(job.runner, Runner::Cron(_))) {
            job.ignored_because.extend(self.daemon.why_nothing_runs().map(str::to_owned));
        }
        // On Red Hat's systems a script in cron.hourly starts anacron, which then runs the other directories.
        run_parts::add_scripts(self, &mut jobs, run_parts::Pass::Hourly);
        anacron::add_jobs(self, &mut jobs);
        run_parts::add_scripts(self, &mut jobs, run_parts::Pass::Others);
        jobs
    }
}

/// Every job as its files define it. This reads no log, process or script, so the times are absent, and
/// `ignored_because` has only what the files themselves show.
pub fn jobs(host: &Host) -> Vec<Job> {
    host.ignoring_absences(|| Reader::new(host, Daemon::installed(host)).jobs())
}

/// The parts of [`inspect`] that take further reads.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub warnings: bool,
    pub last_runs: bool,
}

#[derive(Default)]
pub struct Inspection {
    pub jobs: Vec<Job>,
    /// The zone of the schedules.
    pub time_zone: Option<String>,
}

/// Every job, with all that keeps it from running, and its times.
pub fn inspect(host: &Host, wanted: Wanted) -> Inspection {
    if !files::has_any_place(host) {
        return Inspection::default();
    }
    let reader = Reader::new(host, Daemon::running(host));
    let mut jobs = reader.jobs();
    if reader.daemon.is_of_another_kind {
        jobs.iter_mut().for_each(|job| job.ignored_because.clear());
    }
    let (time_zone, zone) = time_zone::rules(host).unzip();
    timing::add_next_runs(&reader, &mut jobs, zone.as_ref(), Timestamp::now());
    if wanted.warnings {
        warnings::add(&reader, &mut jobs);
    }
    if wanted.last_runs {
        last_run::add(&reader, &mut jobs, zone.as_ref());
    }
    Inspection { jobs, time_zone: time_zone.flatten() }
}
