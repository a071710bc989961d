//! The one way to run another program.

use std::ffi::OsString;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Output is handed on a line at a time, so this is the most that is ever held.
const MAX_LINE_BYTES: usize = 4 << 20;
const MAX_STDERR_BYTES: usize = 4096;
const CHECK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Every program that FleetMind may run.
#[derive(Clone, Copy)]
pub enum Program {
    Journalctl,
    Snapctl,
    // Only the helper runs those from here on.
    Nft,
    IptablesSave,
    IptablesLegacySave,
    IptablesNftSave,
    Ip6tablesSave,
    Ip6tablesLegacySave,
    Ip6tablesNftSave,
    Smartctl,
    #[cfg(test)]
    Shell,
}

impl Program {
    /// The fixed paths at which the program may be. It is never looked up in PATH.
    fn paths(self) -> &'static [&'static str] {
        macro_rules! in_sbin {
            ($name:literal) => {
                &[concat!("/usr/sbin/", $name), concat!("/sbin/", $name), concat!("/run/current-system/sw/bin/", $name)]
            };
        }
        match self {
            Self::Journalctl => &["/usr/bin/journalctl", "/bin/journalctl", "/run/current-system/sw/bin/journalctl"],
            Self::Snapctl => &["/usr/bin/snapctl"],
            Self::Nft => in_sbin!("nft"),
            Self::IptablesSave => in_sbin!("iptables-save"),
            Self::IptablesLegacySave => in_sbin!("iptables-legacy-save"),
            Self::IptablesNftSave => in_sbin!("iptables-nft-save"),
            Self::Ip6tablesSave => in_sbin!("ip6tables-save"),
            Self::Ip6tablesLegacySave => in_sbin!("ip6tables-legacy-save"),
            Self::Ip6tablesNftSave => in_sbin!("ip6tables-nft-save"),
            Self::Smartctl => in_sbin!("smartctl"),
            #[cfg(test)]
            Self::Shell => &["/bin/sh"],
        }
    }
}

/// Text that is not ours can only be the value in `--name=value`, or a name in /dev, so it can never become an option.
pub enum Argument {
    Fixed(&'static str),
    Value(&'static str, OsString),
    Device(String),
}

#[derive(Debug, PartialEq)]
pub enum Termination {
    /// The code is `None` if a signal ended the program.
    Exited(Option<i32>),
    /// The caller stopped reading.
    Stopped,
    OutOfTime,
}

pub struct Run {
    pub ending: Termination,
    pub stderr: String,
    /// Lines that were dropped for being longer than may be held.
    pub overlong_lines: usize,
}

/// A child that is killed and reaped when this is dropped, however the run ends.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it has been reaped already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Gives each line of the program's output to `each`, for as long as `should_continue` holds.
pub fn run(
    program: Program,
    arguments: &[Argument],
    should_continue: impl Fn() -> bool,
    mut each: impl FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<Run> {
    let started = Instant::now();
    let mut child = spawn(program, arguments)?;
    let (Some(mut stdout), Some(mut stderr)) = (child.0.stdout.take(), child.0.stderr.take()) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let mut lines = Lines::default();
    let mut error_output = Vec::new();
    let mut chunk = vec![0; 64 * 1024];
    let (mut is_stderr_open, mut is_stdout_open) = (true, true);
    let ending = loop {
        if !is_stderr_open && !is_stdout_open {
            match child.0.try_wait()? {
                Some(status) => break Termination::Exited(status.code()),
                None => std::thread::sleep(Duration::from_micros(200)),
            }
        }
        if started.elapsed() > TIME_LIMIT || !should_continue() {
            break Termination::OutOfTime;
        }
        let mut pipes = [PollFd::new(&stderr, PollFlags::IN), PollFd::new(&stdout, PollFlags::IN)];
        // A pipe that has closed is always ready, so it is left out.
        let open = match (is_stderr_open, is_stdout_open) {
            (true, true) => &mut pipes[..],
            (true, false) => &mut pipes[..1],
            (false, true) => &mut pipes[1..],
            (false, false) => &mut pipes[..0],
        };
        if !open.is_empty() {
            rustix::io::retry_on_intr(|| poll(open, Some(&CHECK_EVERY)))?;
        }
        let [has_error_output, has_output] = pipes.map(|pipe| !pipe.revents().is_empty());
        if has_error_output {
            let length = stderr.read(&mut chunk)?;
            is_stderr_open = length > 0;
            error_output.extend(chunk[..length].iter().take(MAX_STDERR_BYTES - error_output.len()));
        }
        if has_output {
            let length = stdout.read(&mut chunk)?;
            is_stdout_open = length > 0;
            if lines.feed(&chunk[..length], &mut each).is_break() {
                break Termination::Stopped;
            }
        }
    };
    Ok(Run { ending, stderr: String::from_utf8_lossy(&error_output).trim().to_owned(), overlong_lines: lines.overlong })
}

fn spawn(program: Program, arguments: &[Argument]) -> io::Result<Running> {
    let path = program.paths().iter().find(|path| Path::new(path).exists()).ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(path);
    command.args(arguments.iter().map(|argument| match argument {
        Argument::Fixed(word) => OsString::from(word),
        Argument::Value(name, value) => OsString::from_iter([name.as_ref(), "=".as_ref(), value.as_os_str()]),
        Argument::Device(name) => format!("/dev/{name}").into(),
    }));
    command.env_clear().env("LC_ALL", "C").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if let (Program::Snapctl, Some(cookie)) = (program, std::env::var_os("SNAP_COOKIE")) {
        // The cookie tells snapd which snap is asking.
        command.env("SNAP_COOKIE", cookie);
    }
    command.spawn().map(Running)
}

/// Joins chunks of output into lines. An unfinished last line is not handed on.
#[derive(Default)]
struct Lines {
    line: Vec<u8>,
    is_overlong: bool,
    overlong: usize,
}

impl Lines {
    fn feed(&mut self, chunk: &[u8], each: &mut impl FnMut(&[u8]) -> ControlFlow<()>) -> ControlFlow<()> {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if !self.is_overlong && self.line.len() + piece.len() > MAX_LINE_BYTES {
                self.line = Vec::new();
                self.is_overlong = true;
                self.overlong += 1;
            }
            if !self.is_overlong {
                self.line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") && !std::mem::take(&mut self.is_overlong) {
                each(&self.line[..self.line.len() - 1])?;
                self.line.clear();
            }
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Runs until `lines_wanted` lines have come, and then runs out of time.
    fn shell(script: &'static str, more: Option<Argument>, lines_wanted: usize) -> (Vec<String>, Run) {
        let lines = RefCell::new(Vec::new());
        let arguments: Vec<_> = [Argument::Fixed("-c"), Argument::Fixed(script)].into_iter().chain(more).collect();
        let keep = |line: &[u8]| {
            lines.borrow_mut().push(String::from_utf8_lossy(line).into_owned());
            ControlFlow::Continue(())
        };
        let run = run(Program::Shell, &arguments, || lines.borrow().len() < lines_wanted, keep).unwrap();
        (lines.take(), run)
    }

    #[test]
    fn the_environment_is_clean_and_a_value_stays_one_word() {
        let value = Argument::Value("--unit", "a --file /etc/shadow".into());
        let (lines, run) =
            shell("echo \"$0\"; tr '\\0' '\\n' </proc/$$/environ; echo oops >&2; exit 3", Some(value), 9);
        assert_eq!(lines, ["--unit=a --file /etc/shadow", "LC_ALL=C"]);
        assert_eq!((run.ending, run.stderr.as_str()), (Termination::Exited(Some(3)), "oops"));
    }

    #[test]
    fn a_program_that_outstays_its_time_is_killed_and_reaped_and_its_lines_are_kept() {
        for script in ["echo $$; exec sleep 600", "echo $$; exec sleep 600 >&- 2>&-"] {
            let (lines, run) = shell(script, None, 1);
            assert_eq!(run.ending, Termination::OutOfTime);
            assert!(!Path::new("/proc").join(&lines[0]).exists());
        }
    }

    #[test]
    fn endless_output_is_not_held() {
        let (lines, run) =
            shell("echo a; head -c 9000000 /dev/zero; echo; head -c 900000 /dev/zero >&2; echo b", None, 9);
        assert_eq!((lines, run.overlong_lines, run.stderr.len()), (vec!["a".into(), "b".into()], 1, MAX_STDERR_BYTES));
    }
}
