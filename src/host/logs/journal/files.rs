//! Which journal files are this host's own, and which of those may be read.
//!
//! journalctl does not report this reliably. With JSON output it is silent about files that it may not open, and about
//! having none. Under `--root` it includes other machines' journals, and leaves out this host's namespaces.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::VERIFY;
use crate::answer::{Fix, Gap, GapKind};
use crate::host::{Cause, Host, ReadError, WatchKey};
use crate::platform::program::{self, Argument, Program, Run, Termination};
use crate::text::redact;

const PERSISTENT: &str = "var/log/journal";
const VOLATILE: &str = "run/log/journal";

/// The host's own journal, with all of its namespaces.
pub struct Journal<'h> {
    pub(super) host: &'h Host<'h>,
    /// The options that tell journalctl which files to read.
    file_options: Vec<(&'static str, OsString)>,
    pub(super) is_persistent: bool,
    /// True if every one of the journal's files can be read.
    pub(super) is_whole: bool,
}

/// What a search of the journal's directories found.
#[derive(Default)]
struct FoundFiles {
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

impl FoundFiles {
    fn of(host: &Host) -> Self {
        let mut found = Self::default();
        let mut machines = BTreeSet::new();
        let own_id = host.parsed("etc/machine-id", |id| is_machine_id(id).then(|| id.to_lowercase())).ok();
        // A host root that holds only part of a host may lack the machine id. On a host with no id, journalctl reads
        // only /run.
        let accepts_any_machine = own_id.is_none() && !host.machine.is_own_root();
        for top in [PERSISTENT, VOLATILE] {
            let Some(names) = found.add_directory(host, Path::new(top), top == PERSISTENT) else { continue };
            found.has_directory = true;
            for name in names.iter().filter(|name| !is_journal_file(name)) {
                let (id, is_namespace) = name.split_once('.').map_or((name.as_str(), false), |(id, _)| (id, true));
                if is_machine_id(id) && (top == VOLATILE || accepts_any_machine || own_id.as_deref() == Some(id)) {
                    found.has_namespaces |= is_namespace;
                    found.add_directory(host, &Path::new(top).join(name), top == PERSISTENT && !is_namespace);
                    machines.insert(id.to_owned());
                } else {
                    found.has_other_machines |= is_machine_id(id) || name == "remote";
                }
            }
        }
        if accepts_any_machine && machines.len() > 1 {
            host.note(Gap::failed(
                "which entries are this host's",
                "the journals of several machines are here, and /etc/machine-id is not",
                host.fix(&Cause::Missing),
            ));
        }
        found
    }

    /// Records the journal files in a directory, and returns all the names that it holds.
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
            // Only the first failure is noted, since a journal may have hundreds of files.
            _ if self.has_failed => {}
            _ => {
                self.has_failed = true;
                host.note_error("some or all of the journal", &error);
            }
        }
    }
}

/// Escapes a path for `--file`, which takes a glob.
fn as_glob(path: &Path) -> OsString {
    let mut escaped = Vec::new();
    for byte in path.as_os_str().as_bytes() {
        if br"*?[]{}\".contains(byte) {
            escaped.push(b'\\');
        }
        escaped.push(*byte);
    }
    OsString::from_vec(escaped)
}

impl<'h> Journal<'h> {
    /// Returns `None` if no part of the journal can be read. Any part that cannot be read is noted as a gap.
    pub fn open(host: &'h Host<'h>) -> Option<Self> {
        let found = FoundFiles::of(host);
        let may_have_one = found.has_directory || found.is_denied;
        if may_have_one && let Some(connect) = host.connect_command("/var/log/journal") {
            host.note(Gap::denied("the journal", "permission denied", connect));
            return None;
        }
        if found.readable.is_empty() {
            let (kind, why, fix) = match found {
                FoundFiles { is_denied: true, .. } => (GapKind::Denied, "permission denied", fix_denial(host)),
                FoundFiles { has_failed: true, .. } => return None,
                FoundFiles { has_directory: true, .. } => (
                    GapKind::Absent,
                    "not available here: this host has no journal files of its own",
                    "check that systemd-journald runs, and Storage= in journald.conf".into(),
                ),
                _ => (GapKind::Absent, "not available here: this host has no journal", host.fix(&Cause::Missing)),
            };
            host.note(Gap::new(kind, "the journal", why, fix));
            return None;
        }
        if found.is_denied {
            host.note(Gap::denied(
                "the system's or other users' journal entries",
                "permission denied",
                fix_denial(host),
            ));
        }
        let is_whole = !found.is_denied && !found.has_failed;
        let mut journal = Self { host, file_options: Vec::new(), is_persistent: found.is_persistent, is_whole };
        match &host.machine.foreign_root {
            // The option is passed only when it is needed, since an older journalctl refuses it.
            None if found.has_namespaces => journal.file_options.push(("--namespace", "*".into())),
            None => {}
            Some(root) if found.has_namespaces || found.has_other_machines => {
                journal.point_at_files(root, &found.readable);
                return Some(journal).filter(|journal| !journal.file_options.is_empty());
            }
            Some(root) => journal.file_options.push(("--root", root.into())),
        }
        Some(journal)
    }

    fn point_at_files(&mut self, root: &Path, files: &[PathBuf]) {
        // A glob also finds a file that is rotated meanwhile.
        let directories: BTreeSet<&Path> = files.iter().filter_map(|file| file.parent()).collect();
        let all_in = |directory| OsString::from_iter([as_glob(&root.join(directory)), "/*.journal*".into()]);
        self.file_options = directories.into_iter().map(|directory| ("--file", all_in(directory))).collect();
        if self.open_error().is_none() {
            return;
        }
        // One unreadable file makes journalctl refuse them all, so each is now tried alone.
        let mut accepted = Vec::new();
        for file in files {
            self.file_options = vec![("--file", as_glob(&root.join(file)))];
            match self.open_error() {
                None => accepted.append(&mut self.file_options),
                Some(why) => {
                    self.is_whole = false;
                    let gap = Gap::malformed("the journal's entries", why, VERIFY);
                    self.host.note_of("files", Path::new("/").join(file).display(), gap);
                }
            }
        }
        self.file_options = accepted;
    }

    /// Returns journalctl's error message, if it refuses to open the chosen files.
    fn open_error(&self) -> Option<String> {
        let arguments = ["--lines=0", "--quiet"].map(Argument::Fixed);
        let run = self.journalctl(arguments, &mut |_| ControlFlow::Continue(())).ok()?;
        let last_line = run.stderr.lines().last().unwrap_or("nothing");
        matches!(run.ending, Termination::Exited(code) if code != Some(0))
            .then(|| format!("journalctl says: {}", redact::text(last_line)))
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
        should_continue: impl Fn() -> bool,
        arguments: impl IntoIterator<Item = Argument>,
        on_line: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<Run> {
        let file_options = self.file_options.iter().map(|(name, value)| Argument::Value(name, value.clone()));
        let arguments: Vec<_> = file_options.chain([Argument::Fixed("--no-pager")]).chain(arguments).collect();
        program::run(Program::Journalctl, &arguments, should_continue, on_line)
    }
}
