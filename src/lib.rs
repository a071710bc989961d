//! FleetMind: what is observed on a Linux host, and how it is served.

pub mod cli;
pub mod confine;

mod checks;
mod config;
mod fleet;
mod history;
mod host;
mod http;
mod json;
mod log;
mod mcp;
mod metrics;
mod origin;
mod printable;
mod query;
mod readable;
mod redact;
mod runtime;
mod settings;
mod snap;
mod suggest;
mod toolbox;
mod tools;
mod unavailable;
mod workers;

#[cfg(test)]
mod testing;

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
