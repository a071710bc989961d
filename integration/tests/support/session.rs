use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::Value;

use super::Process;

/// A client of `fleetmind mcp`.
pub struct Session {
    pub process: Process,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Session {
    pub fn of(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self { replies: BufReader::new(process.0.stdout.take().unwrap()).lines(), process }
    }

    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        self.process.0.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub fn reply(&mut self) -> Value {
        serde_json::from_str(&self.replies.next().unwrap().unwrap()).unwrap()
    }

    /// Closes the input, and returns the replies that were still to come.
    pub fn finish(mut self) -> Vec<Value> {
        drop(self.process.0.stdin.take());
        let rest = self.replies.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
        assert!(self.process.exit_status().success());
        rest
    }
}
