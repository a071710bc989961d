//! Which journal files are this host's own, and which of those may be read.
//!
//! journalctl cannot be left to tell. With JSON output it is silent about files that it may not open, and about having
//! none. Under `--root` it takes in other machines' journals, and leaves out the namespaces of this one.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::VERIFY;
use crate::answer::{Fix, Gap, GapKind};
use crate::host::program::{self, Argument, Ending, Program, Run};
use crate::host::{Cause, Host, ReadError, WatchKey};
use crate::text::redact;

const PERSISTENT: &str = "var/log/journal";
const VOLATILE: &str = "run/log/journal";

/// The host's own journal, with all of its namespaces.
pub struct Journal<'h> {
    pub(super) host: &'h Host<'h>,
    /// The options that point journalctl at it.
    place: Vec<(&'static str, OsString)>,
    pub(super) is_persistent: bool,
    /// Every file of it may be read.
    pub(super) is_whole: bool,
}

#[derive(Default)]
struct Survey {
    readable: Vec<PathBuf>,
    is_denied: bool,
    has_failed: bool,
    has_directory: bool,
    has_namespaces: bool,
    has_other_machines: bool,
    is_persistent: bool,
}

pub(super) fn fix_denial(host: &Host) -> Fix {
    host.fix_denial("/var/log/journal")
}

fn is_machine_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_journal_file(name: &str) -> bool {
    name.ends_with(".journal") || name.ends_with(".journal~")
}

impl Survey {
    fn of(host: &Host) -> Self {
        let (mut survey, mut machines) = (Self::default(), BTreeSet::new());
        let own_id = host.parsed("etc/machine-id", |id| is_machine_id(id).then(|| id.to_lowercase())).ok();
        // A root that is only a part of a host may lack the id. On its own host, journalctl then reads only /run.
        let takes_any = own_id.is_none() && !host.machine.is_own_root();
        for top in [PERSISTENT, VOLATILE] {
            let Some(names) = survey.add_directory(host, Path::new(top), top == PERSISTENT) else { continue };
            survey.has_directory = true;
            for name in names.iter().filter(|name| !is_journal_file(name)) {
                let (id, is_namespace) = name.split_once('.').map_or((name.as_str(), false), |(id, _)| (id, true));
                if is_machine_id(id) && (top == VOLATILE || takes_any || own_id.as_deref() == Some(id)) {
                    survey.has_namespaces |= is_namespace;
                    survey.add_directory(host, &Path::new(top).join(name), top == PERSISTENT && !is_namespace);
                    machines.insert(id.to_owned());
                } else {
                    survey.has_other_machines |= is_machine_id(id) || name == "remote";
                }
            }
        }
        if takes_any && machines.len() > 1 {
            host.note(Gap::failed(
                "which entries are this host's",
                "the journals of several machines are here, and /etc/machine-id is not",
                host.fix(&Cause::Missing),
            ));
        }
        survey
    }

    /// Returns the names in it.
    fn add_directory(&mut self, host: &Host, directory: &Path, is_persistent: bool) -> Option<Vec<String>> {
        let entries = host.list(directory).map_err(|error| self.add_failure(host, error)).ok()?;
        let names: Vec<String> = entries.into_iter().filter_map(|entry| entry.name.into_string().ok()).collect();
        for path in names.iter().filter(|name| is_journal_file(name)).map(|name| directory.join(name)) {
            self.is_persistent |= is_persistent;
            match host.head(WatchKey::of(directory), &path, 0) {
                Ok(_) => self.readable.push(path),
                Err(error) => self.add_failure(host, error),
            }
        }
        Some(names)
    }

    fn add_failure(&mut self, host: &Host, error: ReadError) {
        match error.cause {
            Cause::Missing => {}
            Cause::Denied => self.is_denied = true,
            _ if std::mem::replace(&mut self.has_failed, true) => {}
            _ => host.note(host.gap_for("some or all of the journal", &error)),
        }
    }
}

/// `--file` takes a glob.
fn as_glob(path: &Path) -> OsString {
    let escaped = |byte: &u8| br"*?[]{}\".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
    OsString::from_vec(path.as_os_str().as_bytes().iter().flat_map(escaped).collect())
}

impl<'h> Journal<'h> {
    /// `None` if none of it can be read. That, and any part that cannot be, is noted.
    pub fn open(host: &'h Host<'h>) -> Option<Self> {
        let survey = Survey::of(host);
        let may_have_one = survey.has_directory || survey.is_denied;
        if let Some(connect) = may_have_one.then(|| host.connect_command("/var/log/journal")).flatten() {
            host.note(Gap::denied("the journal", "permission denied", connect));
            return None;
        }
        if survey.readable.is_empty() {
            let (kind, why, fix) = match survey {
                Survey { is_denied: true, .. } => (GapKind::Denied, "permission denied", fix_denial(host)),
                Survey { has_failed: true, .. } => return None,
                Survey { has_directory: true, .. } => (
                    GapKind::Absent,
                    "not available here: this host has no journal files of its own",
                    "check that systemd-journald runs, and Storage= in journald.conf".into(),
                ),
                _ => (GapKind::Absent, "not available here: this host has no journal", host.fix(&Cause::Missing)),
            };
            host.note(Gap::new(kind, "the journal", why, fix));
            return None;
        }
        if survey.is_denied {
            host.note(Gap::denied(
                "the system's or other users' journal entries",
                "permission denied",
                fix_denial(host),
            ));
        }
        let is_whole = !survey.is_denied && !survey.has_failed;
        let mut journal = Self { host, place: Vec::new(), is_persistent: survey.is_persistent, is_whole };
        match &host.machine.foreign_root {
            // A journalctl from before there were namespaces refuses the option.
            None => journal.place.extend(survey.has_namespaces.then(|| ("--namespace", "*".into()))),
            Some(root) if survey.has_namespaces || survey.has_other_machines => {
                journal.point_at_files(root, &survey.readable);
                return Some(journal).filter(|journal| !journal.place.is_empty());
            }
            Some(root) => journal.place.push(("--root", root.into())),
        }
        Some(journal)
    }

    fn point_at_files(&mut self, root: &Path, files: &[PathBuf]) {
        // A glob also finds a file that is rotated meanwhile.
        let directories: BTreeSet<&Path> = files.iter().filter_map(|file| file.parent()).collect();
        let all_in = |directory| OsString::from_iter([as_glob(&root.join(directory)), "/*.journal*".into()]);
        self.place = directories.into_iter().map(|directory| ("--file", all_in(directory))).collect();
        if self.refusal().is_none() {
            return;
        }
        // One file that it cannot read makes journalctl refuse them all.
        let mut accepted = Vec::new();
        for file in files {
            self.place = vec![("--file", as_glob(&root.join(file)))];
            match self.refusal() {
                None => accepted.append(&mut self.place),
                Some(why) => {
                    self.is_whole = false;
                    let note = Gap::malformed("the journal's entries", why, VERIFY);
                    self.host.note_of("files", Path::new("/").join(file).display(), note);
                }
            }
        }
        self.place = accepted;
    }

    fn refusal(&self) -> Option<String> {
        let arguments = ["--lines=0", "--quiet"].map(Argument::Fixed);
        let run = self.journalctl(arguments, &mut |_| ControlFlow::Continue(())).ok()?;
        let last_words = run.stderr.lines().last().unwrap_or("nothing");
        matches!(run.ending, Ending::Exited(code) if code != Some(0))
            .then(|| format!("journalctl says: {}", redact::text(last_words)))
    }

    pub(super) fn journalctl(
        &self,
        arguments: impl IntoIterator<Item = Argument>,
        on_line: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<Run> {
        self.journalctl_while(|| !self.host.time_left().is_zero(), arguments, on_line)
    }

    pub(super) fn journalctl_while(
        &self,
        may_go_on: impl Fn() -> bool,
        arguments: impl IntoIterator<Item = Argument>,
        on_line: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<Run> {
        let place = self.place.iter().map(|(name, value)| Argument::Value(name, value.clone()));
        let arguments: Vec<_> = place.chain([Argument::Fixed("--no-pager")]).chain(arguments).collect();
        program::run(Program::Journalctl, &arguments, may_go_on, on_line)
    }
}
