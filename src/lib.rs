//! FleetMind: what is observed on a Linux host, and how it is served.
//!
//! The modules are listed from the bottom up: each may import only from those before it.

#[cfg(test)]
mod testing;

mod text;

mod answer;

mod config;

mod platform;

mod query;

mod helper;

mod host;

mod workers;

mod logs;

mod history;

mod checks;

mod fleet;

mod tools;

mod server;

mod app;

pub use app::cli;
#[cfg(any(test, fuzzing))]
pub use app::fuzzing;
pub use platform::confine;
