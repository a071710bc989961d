//! What a program printed, as the helper passes it on.

use std::io::ErrorKind;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use crate::platform::program::{self, Argument, Program, Termination};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProgramOutput {
    pub stdout: String,
    pub stderr: String,
    /// It is `None` if the program could not be run, or did not end by itself.
    pub exit_code: Option<i32>,
    /// Some of its output was left out, for its size.
    pub is_cut: bool,
}

impl ProgramOutput {
    /// Returns `None` if the program is not installed.
    pub(super) fn of(
        program: Program,
        arguments: &[Argument],
        most_bytes: usize,
        should_continue: impl Fn() -> bool,
    ) -> Option<Self> {
        let mut stdout = String::new();
        let keep = |line: &[u8]| {
            if stdout.len() + line.len() >= most_bytes {
                return ControlFlow::Break(());
            }
            stdout.extend([&*String::from_utf8_lossy(line), "\n"]);
            ControlFlow::Continue(())
        };
        let run = match program::run(program, arguments, should_continue, keep) {
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            Err(error) => return Some(Self { stderr: error.to_string(), ..Self::default() }),
            Ok(run) => run,
        };
        Some(Self {
            stdout,
            exit_code: if let Termination::Exited(code) = run.ending { code } else { None },
            is_cut: run.ending == Termination::Stopped || run.overlong_lines > 0,
            stderr: if run.ending == Termination::OutOfTime { "it did not finish in time".into() } else { run.stderr },
        })
    }
}
