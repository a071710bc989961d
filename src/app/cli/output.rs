//! Writing to the terminal or a pipe. `println!` would panic on a pipe that has closed.

use std::io::{self, IsTerminal, Write};

use anstyle::Style;
use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::text::printable;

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

#[derive(Args)]
pub struct TextOrJson {
    /// The wording of the text may change; programs read the JSON
    #[arg(long, short, default_value = "text", value_parser = ["text", "json"], ignore_case = true)]
    output: String,
}

impl TextOrJson {
    pub fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.output.eq_ignore_ascii_case("json") { print_json(value) } else { print(&text()) }
    }
}

/// Applies the style only if stdout is a terminal that wants colour.
pub fn styled(style: Style, text: &str) -> String {
    let is_refused = std::env::var_os("CHECKFLEET_NO_COLOR").is_some_and(|value| !value.is_empty());
    let is_plain = is_refused || anstream::AutoStream::choice(&io::stdout()) == anstream::ColorChoice::Never;
    if is_plain { text.to_owned() } else { format!("{style}{text}{style:#}") }
}

/// Prints the command's result on stdout.
pub fn print(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints JSON: indented at a terminal, and on one line for a program.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let json =
        if io::stdout().is_terminal() { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    print(&printable::json(&json?))
}

/// Prints a remark on stderr. If stderr is closed, there is no one left to tell.
pub fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}
