//! The config file as a tree that knows where each value stands, and the daemon's settings. The keys of the checks
//! get their meaning in `checks`.

pub mod conform;
mod file;
mod include;
pub mod package;
mod problem;
mod secrets;
pub mod settings;
mod settle;
mod variables;
pub mod yaml;

#[cfg(test)]
mod tests;

pub use file::{ConfigFile, Loaded, Scope, read_limited};
pub use problem::{Place, Problem};
pub use settle::read_settled;
pub use yaml::{Content, YamlNode};

/// The top-level keys that belong to the checks. All others are the daemon's.
pub const CHECK_KEYS: [&str; 11] = [
    "checks",
    "check_interval_seconds",
    "timeout_seconds",
    "retries",
    "retry_backoff_ms",
    "max_concurrency",
    "module_overrides",
    "labels",
    "runbooks",
    "maintenance",
    "depends_on",
];

/// checkfleet's keys for alerting and history. They are accepted, and change nothing.
pub const INERT_KEYS: [&str; 2] = ["alert_routes", "history_retention"];

/// A key as it is looked up, however it was typed.
pub fn canonical(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}
