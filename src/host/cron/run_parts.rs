//! The scripts in cron.daily and its like, which a job hands to run-parts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::command::{self, RunParts};
use super::files::name_of;
use super::{Job, MAX_JOBS, Reader, Runner, anacron, names};
use crate::text::redact;

const HOURLY: &str = "/etc/cron.hourly";
const USUAL_DIRECTORIES: [&str; 5] =
    [HOURLY, "/etc/cron.daily", "/etc/cron.weekly", "/etc/cron.monthly", "/etc/cron.yearly"];
/// These files are there for run-parts or for the package manager, and are not meant to run.
const NO_SCRIPTS: [&str; 3] = [".placeholder", "jobs.allow", "jobs.deny"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Hourly,
    Others,
}

/// A job that calls run-parts.
struct Caller {
    index: usize,
    call: RunParts,
    /// Its command does nothing, since anacron is installed and is meant to do the work.
    yields_to_anacron: bool,
}

pub(super) fn add_scripts(reader: &Reader, jobs: &mut Vec<Job>, pass: Pass) {
    // A user's crontab must not choose the directories that are listed.
    let caller = |(index, job): (usize, &Job)| {
        let command =
            &job.invocation().filter(|_| job.is_root_controlled || job.source == Path::new("/etc/crontab"))?.command;
        let yields_to_anacron = command.contains("test -x /usr/sbin/anacron ||") && anacron::is_installed(reader);
        Some(Caller { index, call: command::run_parts(command)?, yields_to_anacron })
    };
    let callers: Vec<Caller> = jobs.iter().enumerate().filter_map(caller).collect();
    let chosen_by_root = callers.iter().filter(|caller| jobs[caller.index].is_root_controlled);
    let directories: BTreeSet<PathBuf> = chosen_by_root
        .map(|caller| caller.call.directory.clone())
        .chain(USUAL_DIRECTORIES.map(PathBuf::from))
        .collect();
    for path in directories.iter().filter(|path| (*path == Path::new(HOURLY)) == (pass == Pass::Hourly)) {
        let own_callers = callers.iter().filter(|caller| caller.call.directory == *path);
        let caller = own_callers.min_by_key(|caller| (caller.yields_to_anacron, jobs[caller.index].is_ignored()));
        let directory = Directory::new(reader, path, caller, jobs);
        let room = MAX_JOBS.saturating_sub(jobs.len());
        jobs.extend(reader.gather(reader.paths_in(path), room, |script| Some(vec![directory.job(script)?])));
    }
}

struct Directory<'r> {
    reader: &'r Reader<'r>,
    /// What all of its scripts have in common.
    pattern: Job,
    parent: Option<usize>,
    by_name: fn(&str) -> Option<String>,
    /// The lines of Red Hat's jobs.allow and jobs.deny.
    allowed: Option<String>,
    denied: Option<String>,
}

impl<'r> Directory<'r> {
    fn new(reader: &'r Reader<'r>, path: &Path, caller: Option<&Caller>, jobs: &[Job]) -> Self {
        // SUSE has one job that runs each of the usual directories when it is due.
        let runs_all = |job: &Job| job.invocation().is_some_and(|invocation| invocation.command.contains("/run-crons"));
        let parent = match caller {
            Some(caller) => Some(&jobs[caller.index]).filter(|_| !caller.yields_to_anacron),
            None => jobs.iter().find(|job| job.is_root_controlled && runs_all(job)),
        };
        let ignored_because = match parent {
            Some(parent) if parent.is_ignored() => {
                let (source, why) = (parent.source.display(), parent.ignored_because.join("; "));
                Some(format!("the job in {source} that runs this directory is ignored: {why}"))
            }
            Some(_) => None,
            None if caller.is_some() => {
                Some("cron leaves this directory to anacron, which has no job for it".to_owned())
            }
            // The job may be in a file that could not be read.
            None if reader.has_unread_files.get() => None,
            None => Some("no job of cron or anacron runs this directory".to_owned()),
        };
        let pattern = Job {
            user: parent.and_then(|parent| parent.user.clone()),
            schedule: parent.filter(|_| caller.is_some()).and_then(|parent| parent.schedule.clone()),
            ignored_because: Vec::from_iter(ignored_because),
            ..Job::default()
        };
        let has_option =
            |name| caller.is_some_and(|caller| caller.call.options.iter().any(|option| option.starts_with(name)));
        let by_name: fn(&str) -> Option<String> = match reader.daemon.is_on_debian {
            false => names::by_red_hat_run_parts,
            true if has_option("--regex") => |_| None,
            true if has_option("--lsbsysinit") => names::by_lsb,
            true => names::by_debian,
        };
        let list = |name: &str| {
            let path = Some(path.join(name)).filter(|_| !reader.daemon.is_on_debian)?;
            reader.text_of(&path, &*reader.found(&path, reader.walker.follow(&path))?)
        };
        let parent = caller.filter(|caller| !caller.yields_to_anacron).map(|caller| caller.index);
        Self { reader, pattern, parent, by_name, allowed: list("jobs.allow"), denied: list("jobs.deny") }
    }

    fn job(&self, path: &Path) -> Option<Job> {
        let name = Some(name_of(path)).filter(|name| !NO_SCRIPTS.contains(&name.as_str()))?;
        let way = self.reader.walker.follow(path);
        let is_root_controlled = way.is_root_controlled();
        let inode = match &way.end {
            Err(stop) if stop.is_absence() => None,
            _ => Some(self.reader.found(path, way).filter(|file| !file.inode.is_directory())?.inode),
        };
        let of_file = match inode {
            None => Some("it is a symbolic link that leads nowhere".to_owned()),
            Some(inode) if !inode.is_file() => Some("it is not a regular file".to_owned()),
            Some(inode) => {
                (inode.mode & 0o111 == 0).then(|| format!("it is not executable: its mode is {:04o}", inode.mode))
            }
        };
        let is_named_in = |list: &Option<String>| list.as_ref().map(|list| list.split('\n').any(|line| line == name));
        let of_lists = match (is_named_in(&self.allowed), is_named_in(&self.denied)) {
            (_, Some(true)) => Some("jobs.deny names it".to_owned()),
            (Some(false), _) => Some("jobs.allow does not name it".to_owned()),
            _ => None,
        };
        let own_reasons = [(self.by_name)(&name), of_file, of_lists];
        let parent = self.parent.filter(|_| own_reasons.iter().all(Option::is_none));
        Some(Job {
            source: path.to_owned(),
            command: Some(redact::text(&path.to_string_lossy()).into_owned()),
            script: Some(path.to_owned()),
            is_root_controlled,
            ignored_because: own_reasons.into_iter().flatten().chain(self.pattern.ignored_because.clone()).collect(),
            runner: Runner::RunParts { parent, changed_at: inode.and_then(|inode| inode.changed_at) },
            ..self.pattern.clone()
        })
    }
}
