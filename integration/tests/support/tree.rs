use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{CWD, Mode};
use serde_json::Value;
use tempfile::TempDir;

use super::{Daemon, call_with, fails, fleetmind};

/// A host root, made of the files that a test gives it.
pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap())
    }

    pub fn root(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    /// The full path, with its parents made.
    pub fn path(&self, path: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(OsStr::from_bytes(path.as_ref()));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(path), content).unwrap();
        self
    }

    /// One-line files in a directory, written as `name=value|name=value`.
    pub fn files(self, directory: &str, files: &str) -> Self {
        let files = files.split('|').map(|file| file.split_once('=').unwrap());
        files.fold(self, |tree, (name, value)| tree.file(&format!("{directory}/{}", name.trim()), format!("{value}\n")))
    }

    pub fn dir(self, path: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(path)).unwrap();
        self
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
        self
    }

    /// Opening it blocks until someone writes: a stand-in for a read that is stuck in the kernel.
    pub fn fifo(self, path: &str) -> Self {
        rustix::fs::mkfifoat(CWD, self.path(path), Mode::from(0o644)).unwrap();
        self
    }

    pub fn mode(self, path: &str, mode: u32) -> Self {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    /// A process with parent 1, 3 threads, 3 s of CPU time and 100 resident pages, started 90 s after boot.
    pub fn process(self, pid: u32, name: impl AsRef<[u8]>, state: char) -> Self {
        let rest =
            format!(") {state} 1 7 7 0 -1 4194304 10 0 0 0 250 50 0 0 20 0 3 0 9000 8192000 100{}\n", " 0".repeat(28));
        self.file(&format!("proc/{pid}/stat"), [format!("{pid} (").as_bytes(), name.as_ref(), rest.as_bytes()].concat())
    }

    pub fn under(&self, mut command: Command) -> Command {
        command.args(["--host-root", self.root()]);
        command
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        call_with(self.under(fleetmind()), tool, arguments)
    }

    #[track_caller]
    pub fn call_error(&self, tool: &str, arguments: Value) -> String {
        fails(self.under(fleetmind()).args(["call", tool, &arguments.to_string()]))
    }

    /// The flag for a config with no schedule. A scheduled check would read a pipe that is meant for a test's call.
    pub fn unscheduled(&self) -> String {
        let path = self.path("unscheduled.yml");
        std::fs::write(&path, "check_interval_seconds: 0").unwrap();
        format!("--config={}", path.display())
    }

    pub fn daemon(&self) -> Daemon {
        Daemon::start(&["--host-root", self.root(), &self.unscheduled()])
    }
}

/// Every system call with a path that a call makes.
pub fn traced(tree: &Tree, tool: &str, arguments: Value) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut strace = super::isolated(Command::new("strace"));
    strace.args(["-f", "-s", "256", "-e", "trace=%file", "-o"]).arg(log.path()).arg(super::BINARY);
    call_with(tree.under(strace), tool, arguments);
    fs::read_to_string(log.path()).unwrap()
}
