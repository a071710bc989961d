//! Finds the crontabs, judges each file as cron does, and turns its lines into jobs.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::crontab::{self, Format, Line, When};
use super::daemon::{DEBIAN_SPOOL, Flavour, RED_HAT_SPOOL, SUSE_SPOOL};
use super::files::{name_of, shown_field};
use super::timing::Timing;
use super::{Invocation, Job, MAX_JOBS, Reader, Runner, command, names};
use crate::answer::{Gap, GapKind};
use crate::host::access::{Inode, Stop};

const MAX_JOBS_OF_ONE_FILE: usize = 1000;
/// Debian's cron allows 10,000, and the three that `crontab` puts before them.
const MAX_DEBIAN_LINES: usize = 10_003;

/// A crontab, and what is known of it before its lines are read.
struct Table<'p> {
    path: &'p Path,
    /// The user whose crontab it is. A system crontab has none.
    user: Option<String>,
    is_root_controlled: bool,
    ignored_because: Vec<String>,
}

pub(super) fn of_system(reader: &Reader) -> Vec<Job> {
    let paths = [PathBuf::from("/etc/crontab")].into_iter().chain(reader.paths_in(Path::new("/etc/cron.d")));
    reader.gather(paths.collect(), MAX_JOBS, |path| system_table(reader, path))
}

pub(super) fn of_users(reader: &Reader, room: usize) -> Vec<Job> {
    let mut paths = [DEBIAN_SPOOL, SUSE_SPOOL, RED_HAT_SPOOL].map(|spool| reader.paths_in(Path::new(spool))).concat();
    // `crontab` writes such a file before it renames it.
    paths.retain(|path| !["tmp.", "#tmp.", "."].iter().any(|start| name_of(path).starts_with(start)));
    paths.sort_by_key(|path| !path.ends_with("root"));
    reader.gather(paths, room, |path| user_table(reader, path))
}

fn system_table(reader: &Reader, path: &Path) -> Option<Vec<Job>> {
    let daemon = &reader.daemon;
    let by_name = match daemon.flavour {
        Flavour::Debian if daemon.has_option('l') => names::by_lsb,
        Flavour::Debian => names::by_debian,
        Flavour::Cronie => names::by_cronie,
    };
    let mut table =
        Table { path, user: None, is_root_controlled: false, ignored_because: Vec::from_iter(by_name(&name_of(path))) };
    let entry = reader.found(path, reader.walker.reach(path))?;
    let is_strangers_link = entry.inode.is_link() && entry.inode.uid != 0;
    if is_strangers_link && daemon.flavour == Flavour::Debian {
        return Some(table.unread("it is a symbolic link that root does not own"));
    }
    let way = reader.walker.follow(path);
    if way.end.as_ref().is_err_and(Stop::is_absence) {
        return Some(table.unread("it is a symbolic link that leads nowhere"));
    }
    let is_way_roots = way.is_root_controlled();
    let file = reader.found(path, way).filter(|file| !file.inode.is_directory())?;
    if !file.inode.is_file() {
        return Some(table.unread("it is not a regular file"));
    }
    table.is_root_controlled = is_way_roots;
    table.ignored_because.extend(faults_of_file(reader, &file.inode, None));
    Some(table.jobs(reader, &reader.text_of(path, &file)?))
}

/// A file that could be another one under a second name is not read, since a user may have made that name.
fn user_table(reader: &Reader, path: &Path) -> Option<Vec<Job>> {
    let (name, daemon) = (name_of(path), &reader.daemon);
    let file = reader.found(path, reader.walker.reach(path)).filter(|file| !file.inode.is_directory())?;
    let is_root_controlled = name == "root" && file.inode.uid == 0 && file.inode.mode & 0o022 == 0;
    let mut table = Table { path, user: Some(name.clone()), is_root_controlled, ignored_because: Vec::new() };
    if path.parent() != Some(daemon.spool) {
        table.ignored_because.push(format!("this cron reads users' crontabs only in {}", daemon.spool.display()));
    }
    if reader.is_no_account(&name) {
        table.ignored_because.push("no account has the file's name".to_owned());
    }
    match file.inode {
        inode if inode.is_link() && daemon.flavour == Flavour::Cronie => {
            let gap = Gap::new(
                GapKind::Forbidden,
                "the jobs",
                "a link in the spool is not followed",
                "run `crontab -l -u USER`",
            );
            reader.host.note_of("files", path.display(), gap);
            None
        }
        inode if inode.is_link() => Some(table.unread("it is a symbolic link")),
        inode if !inode.is_file() => Some(table.unread("it is not a regular file")),
        inode if inode.links != 1 => Some(table.unread("the file has more than one hard link")),
        inode => {
            table.ignored_because.extend(faults_of_file(reader, &inode, Some(&name)));
            Some(table.jobs(reader, &reader.text_of(path, &file)?))
        }
    }
}

fn faults_of_file(reader: &Reader, inode: &Inode, user: Option<&str>) -> Vec<String> {
    let (flavour, mode) = (reader.daemon.flavour, inode.mode);
    if flavour == Flavour::Cronie && reader.daemon.has_option('p') {
        return Vec::new();
    }
    let mut faults = Vec::new();
    let is_users = user.is_some_and(|name| reader.accounts.user(name).is_none_or(|user| user.uid == inode.uid));
    if inode.uid != 0 && !is_users {
        let rightful = if user.is_some() { "its user or root" } else { "root" };
        faults.push(format!("the file's owner is {}, and must be {rightful}", reader.host.user_name(inode.uid)));
    }
    let rule = match flavour {
        Flavour::Debian if user.is_some() => Some("must be 0600").filter(|_| mode != 0o600),
        Flavour::Debian => Some("only its owner may write it").filter(|_| mode & 0o022 != 0),
        Flavour::Cronie => Some("must be like 0644 or 0600").filter(|_| mode & 0o7533 != 0o400),
    };
    faults.extend(rule.map(|rule| format!("the file's mode is {mode:04o}, and {rule}")));
    if flavour == Flavour::Debian && inode.links != 1 {
        faults.push("the file has more than one hard link".to_owned());
    }
    faults
}

impl Table<'_> {
    fn blank_job(&self) -> Job {
        Job {
            source: self.path.to_owned(),
            user: self.user.as_deref().map(shown_field),
            is_root_controlled: self.is_root_controlled,
            ignored_because: self.ignored_because.clone(),
            ..Job::default()
        }
    }

    /// One row that stands for the whole file.
    fn unread(mut self, why: &str) -> Vec<Job> {
        self.ignored_because.push(why.to_owned());
        vec![self.blank_job()]
    }

    fn jobs(&self, reader: &Reader, text: &str) -> Vec<Job> {
        let flavour = reader.daemon.flavour;
        let is_roots = self.user.as_deref().is_none_or(|user| user == "root");
        let mut jobs = Vec::new();
        // Debian's cron drops the whole file at its first bad line. cronie drops only that line.
        let is_too_long = text.matches('\n').count() > MAX_DEBIAN_LINES;
        let mut first_fault = is_too_long.then(|| "the file has over 10,000 lines, so cron drops it whole".to_owned());
        let mut has_stray_line = false;
        for mut line in crontab::lines(text, Format { flavour, has_user_field: self.user.is_none(), is_roots }) {
            let user = line.fields.as_ref().and_then(|fields| fields.user);
            if line.when.is_ok() && user.is_some_and(|user| reader.is_no_account(user)) {
                line.when = Err("has no account's name in its user field".to_owned());
            }
            if let Err(why) = &line.when {
                first_fault.get_or_insert_with(|| format!("line {} {why}, so cron drops the whole file", line.number));
            }
            // One row stands for all the lines that are no jobs, and none does in a file that cron would not read.
            let is_stray = line.fields.is_none();
            if is_stray && (std::mem::replace(&mut has_stray_line, true) || !self.ignored_because.is_empty()) {
                continue;
            }
            if jobs.len() == MAX_JOBS_OF_ONE_FILE {
                reader.note_limit(self.path, format!("only {MAX_JOBS_OF_ONE_FILE} jobs of a file are listed"));
            } else {
                jobs.push(self.job(line, flavour));
            }
        }
        if let Some(fault) = first_fault.filter(|_| flavour == Flavour::Debian) {
            if jobs.iter().any(|job| job.schedule.is_some()) {
                jobs.retain(|job| job.schedule.is_some());
            }
            jobs.iter_mut().for_each(|job| job.ignored_because.push(fault.clone()));
        }
        jobs
    }

    fn job(&self, Line { number, fields, when, variables }: Line, flavour: Flavour) -> Job {
        let mut job = Job { line: Some(number), ..self.blank_job() };
        match when {
            Ok(When::At(schedule)) if !schedule.ever_comes() => {
                job.ignored_because
                    .push("its time never comes: no such date, or a range that runs backwards".to_owned());
            }
            Ok(When::At(schedule)) => job.timing = Timing::At(schedule),
            Ok(When::Boot) => {}
            Err(why) if flavour == Flavour::Cronie => job.ignored_because.push(format!("line {number} {why}")),
            Err(_) => {}
        }
        let Some(fields) = fields else { return job };
        let (for_shell, percent) = command::for_shell(fields.command);
        let user = fields.user.or(self.user.as_deref());
        job.schedule = Some(shown_field(&fields.schedule));
        let mut shown = command::shown(fields.command);
        if let Some(word) = fields.user {
            // What stands in the user's place may be the command's first word, on which the redaction of the rest depends.
            shown = command::shown(&format!("{word} {}", fields.command));
            let is_like_name = word.chars().all(|c| c.is_alphanumeric() || "_-.@$\\".contains(c));
            if let Some(command) = shown.strip_prefix(word).filter(|_| is_like_name) {
                shown = command.to_owned();
                job.user = Some(shown_field(word)).filter(|user| !user.is_empty());
            }
        }
        job.command = Some(shown.trim_matches(' ').to_owned()).filter(|command| !command.is_empty());
        job.script = command::script(&for_shell);
        if percent.is_some() {
            job.warnings.push("cron ends the command at its first %, unless that is written \\%".to_owned());
        }
        let user = user.unwrap_or_default().to_owned();
        job.runner = Runner::Cron(Rc::new(Invocation { user, command: for_shell, variables }));
        job
    }
}
