//! The program: its commands, and the start-up that wires the layers together.

pub mod cli;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod lost_state;
mod redaction;
mod reload;
mod runtime;
