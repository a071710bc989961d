//! FleetMind: what is observed on a Linux host, and how it is served.

pub mod host;
pub mod query;
pub mod redact;
pub mod suggest;
pub mod unavailable;

#[cfg(test)]
mod testing;
