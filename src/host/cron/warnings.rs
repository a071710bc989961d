//! Why a job that cron starts cannot work as it is written.
//!
//! Only a command's first program is judged, since what comes first may create or guard the rest. A path is judged as
//! the job's user meets it, and a file is read only if root chose it.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::daemon::Flavour;
use super::shell::{self, Simple};
use super::{Invocation, Job, Reader, Runner, command};
use crate::answer::Gap;
use crate::host::access::{EXECUTE, Judge, READ, Step, Stop, WRITE, Walker};

/// The kernel reads no more of a script's first line.
const MAX_FIRST_LINE_BYTES: u64 = 256;
const MAX_PATH_DIRECTORIES: usize = 32;
/// The most changes of directory, and the most outputs, that are judged for one job.
const MAX_PATHS_JUDGED: usize = 4;
const DEBIAN_PATH: &str = "/usr/bin:/bin";
/// Releases of cronie differ, so this is the widest of their defaults.
const CRONIE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SHELL_WORDS: &str = "! . : [ [[ alias builtin case cd command declare echo eval exec exit export false for function \
    hash if kill let local printf pushd pwd read readonly set shopt source test time trap true type typeset ulimit umask \
    unset until wait while";

pub(super) fn add(reader: &Reader, jobs: &mut [Job]) {
    let walker = reader.walker.staying_local();
    for job in jobs {
        if reader.host.time_left().is_zero() {
            return reader.host.note(Gap::timeout("the warnings of some jobs", "time ran out", "call again"));
        }
        let name = job.invocation().map(|invocation| &invocation.user).or(job.user.as_ref());
        let Some(user) = name.and_then(|name| reader.accounts.user(name)) else { continue };
        let judge = Judge::new(reader.host, &reader.accounts, reader.accounts.account_of(user));
        let trial = Trial { reader, walker: &walker, judge, may_read: job.is_root_controlled };
        let found = match &job.runner {
            Runner::Cron(invocation) => trial.command(invocation, &user.home, false),
            Runner::Anacron(invocation) => trial.command(invocation, "/", true),
            // Red Hat's run-parts is a shell script, and a shell runs a file that has no `#!` itself.
            Runner::RunParts { parent: Some(_), .. } => {
                Vec::from_iter(trial.program(&job.source, reader.daemon.is_on_debian))
            }
            Runner::RunParts { .. } | Runner::None => continue,
        };
        job.warnings.extend(found);
    }
}

struct Trial<'t> {
    reader: &'t Reader<'t>,
    walker: &'t Walker<'t>,
    judge: Judge<'t>,
    may_read: bool,
}

impl Trial<'_> {
    fn command(&self, invocation: &Invocation, home: &str, inherits_path: bool) -> Vec<String> {
        let Invocation { command, variables, .. } = invocation;
        if command.ends_with('\r') {
            return vec![
                "the command ends in a carriage return (CRLF line ends), which becomes part of its last word".into(),
            ];
        }
        if variables.shell.as_ref().is_some_and(|shell| shell.starts_with('/') && self.is_missing(Path::new(&**shell)))
        {
            return vec!["SHELL names a program that does not exist".into()];
        }
        // A directory from a variable is not known here, since a warning would then give away the variable's value.
        let mut directory = PathBuf::from(if variables.home.is_none() { home } else { "" });
        for simple in shell::parse(command).into_iter().take(MAX_PATHS_JUDGED) {
            if simple.program() != Some("cd") {
                let of_outputs = simple
                    .outputs
                    .iter()
                    .take(MAX_PATHS_JUDGED)
                    .filter(|word| word.is_literal)
                    .map(|word| directory.join(&word.text));
                let of_outputs = of_outputs.filter_map(|path| self.output(&path));
                return self
                    .simple(&simple, &directory, invocation, inherits_path)
                    .into_iter()
                    .chain(of_outputs)
                    .collect();
            }
            directory = simple.literal(1).map(|path| directory.join(path)).unwrap_or_default();
            if let Err(why) = self.reach(&directory, EXECUTE) {
                return vec![format!("it cannot change directory: {why}")];
            }
        }
        Vec::new()
    }

    fn simple(
        &self,
        simple: &Simple,
        directory: &Path,
        invocation: &Invocation,
        inherits_path: bool,
    ) -> Option<String> {
        let (program, variables, daemon) = (simple.program()?, &invocation.variables, &self.reader.daemon);
        if let Some(Err(why)) = command::interpreted(simple).map(|script| self.reach(&directory.join(script), READ)) {
            return Some(format!("its script cannot be read: {why}"));
        }
        if program.contains('/') {
            return self.program(&directory.join(program), false);
        }
        let shell = self.walker.follow(variables.shell.as_deref().unwrap_or("/bin/sh")).end.ok()?;
        if matches!(program, "source" | "[[") && shell.path.ends_with("dash") {
            return Some(format!("`{program}` is a word of bash, and the job's shell is dash"));
        }
        let is_known_shell = ["dash", "bash", "sh"].iter().any(|name| shell.path.ends_with(name));
        if !is_known_shell || simple.sets_path || SHELL_WORDS.split(' ').any(|word| word == program) {
            return None;
        }
        let (path, which) = match (&variables.path, daemon.flavour) {
            (Some(path), _) if path.contains('$') => (&**path, "the crontab's PATH, in which cron expands no $"),
            (Some(path), _) => (&**path, "the crontab's PATH"),
            (None, _) if inherits_path || daemon.has_option('P') => return None,
            (None, Flavour::Debian) => (DEBIAN_PATH, "cron's PATH, /usr/bin:/bin"),
            (None, Flavour::Cronie) => (CRONIE_PATH, "cron's PATH"),
        };
        let lacks_it = |entry: &str| entry.starts_with('$') || self.is_missing(&directory.join(entry).join(program));
        let is_nowhere = path.split(':').count() <= MAX_PATH_DIRECTORIES && path.split(':').all(lacks_it);
        is_nowhere.then(|| format!("its program is not in {which}"))
    }

    fn is_missing(&self, path: &Path) -> bool {
        path.is_absolute() && self.walker.follow(path).end.is_err_and(|stop| stop.is_absence())
    }

    /// The error says why the user cannot use the path so. It is `Ok(None)` if that cannot be told.
    fn reach(&self, path: &Path, wanted: u32) -> Result<Option<Rc<Step>>, String> {
        if !path.is_absolute() {
            return Ok(None);
        }
        let way = self.walker.follow(path);
        match self.judge.access(&way, wanted).map(|access| access.denial) {
            Some(Some(denial)) => Err(format!("{}: {}", denial.at.display(), denial.because)),
            Some(None) => Ok(way.end.ok()),
            None => Ok(None),
        }
    }

    fn output(&self, path: &Path) -> Option<String> {
        let is_new = matches!(self.walker.reach(path).end, Err(Stop::Missing(_)));
        let checked = if is_new { path.parent()? } else { path };
        // A log that can only be appended to is as it should be.
        let why =
            self.reach(checked, WRITE).err().filter(|_| !self.is_append_only(checked) && !self.is_dangling(checked))?;
        Some(format!("its output cannot be written, so the shell does not start it: {why}"))
    }

    fn is_append_only(&self, path: &Path) -> bool {
        self.walker.follow(path).end.is_ok_and(|file| file.inode.is_append_only)
    }

    /// Writing through such a link creates its target.
    fn is_dangling(&self, path: &Path) -> bool {
        self.walker.reach(path).end.is_ok() && self.is_missing(path)
    }

    fn program(&self, path: &Path, needs_interpreter_line: bool) -> Option<String> {
        let file = match self.reach(path, EXECUTE) {
            Ok(file) => file?,
            Err(why) => return Some(format!("its program cannot be run: {why}")),
        };
        if !self.may_read || !matches!(self.reach(path, READ), Ok(Some(_))) {
            return None;
        }
        let head = file.head(self.reader.host, MAX_FIRST_LINE_BYTES).ok()?;
        let Some(line) = head.strip_prefix(b"#!") else {
            let lacks_line = needs_interpreter_line && !head.starts_with(b"\x7fELF");
            return lacks_line.then(|| "the script does not start with #!, so run-parts cannot start it".to_owned());
        };
        let line = String::from_utf8_lossy(line.split(|byte| *byte == b'\n').next()?);
        if line.ends_with('\r') {
            return Some("the script's #! line ends in a carriage return (CRLF line ends)".to_owned());
        }
        let is_missing = self.is_missing(Path::new(line.split_ascii_whitespace().next()?));
        is_missing.then(|| "the interpreter in the script's #! line does not exist".to_owned())
    }
}
