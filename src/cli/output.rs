//! Writing to the terminal or a pipe. `println!` would panic on a pipe that has closed.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use crate::printable;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Format {
    pub fn for_stdout() -> Self {
        if io::stdout().is_terminal() { Self::Table } else { Self::Json }
    }
}

/// The command's result, on stdout.
pub fn print(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Indented for a person, and on one line for a program.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let json =
        if io::stdout().is_terminal() { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    print(&printable::json(&json?))
}

/// A remark, on stderr. If that is closed, there is no one left to tell.
pub fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}
