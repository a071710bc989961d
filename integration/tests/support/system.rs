use std::hash::{BuildHasher, RandomState};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;
use serde_json::Value;

use super::succeeds;

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/setup installs it")))
    }

    /// Returns once the process is running the program called `name`.
    pub fn running(name: &str, command: &mut Command) -> Self {
        let process = Self::spawn(command);
        wait_until(name, || std::fs::read_to_string(format!("/proc/{}/comm", process.pid())).unwrap().trim() == name);
        process
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait_for_state(&self, state: &str) {
        wait_until("a process's state", || sh(&format!("ps -o s= -p {}", self.pid())) == state);
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.env("LC_ALL", "C").env("TZ", "UTC").env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    // A script may call any tool on this machine, whose listeners are not its own to connect to.
    command.env("FLEETMIND_NO_LOCAL_HANDSHAKES", "true");
    command.args(["-euo", "pipefail", "-c", script]);
    command
}

#[track_caller]
pub fn sh(script: &str) -> String {
    succeeds(&mut shell(script))
}

#[track_caller]
pub fn sh_json(script: &str) -> Value {
    serde_json::from_str(&sh(script)).unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn require_root() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root; scripts/test runs it through sudo");
}

/// Gives this test's thread, and all that it starts, mounts and a network of their own.
#[allow(unsafe_code)]
pub fn enter_namespaces() {
    require_root();
    // SAFETY: only `FILES` can invalidate descriptors, and it is not among the flags.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET) }.unwrap();
    sh("mount --make-rprivate / && ip link set lo up");
}

/// A directory on a tmpfs of this thread's own, so that what is mounted below it goes when the test ends.
pub fn scratch() -> &'static str {
    enter_namespaces();
    sh("mount -t tmpfs scratch /mnt");
    "/mnt"
}

/// Different in each run, unlike a property test's values.
pub fn random(range: std::ops::Range<u64>) -> u64 {
    range.start + RandomState::new().hash_one(0) % (range.end - range.start)
}

/// Letters that spell nothing, few enough to name a process.
pub fn random_name() -> String {
    (0..10).map(|_| char::from(b"bcdfghjkmnpqrstvwxz"[random(0..19) as usize])).collect()
}
