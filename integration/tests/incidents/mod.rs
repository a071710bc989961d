//! Faults that are staged for real, and one script that has to find each of them. `just incidents` prints the table.

mod certificates;
mod configs;
mod cron;
mod disks;
mod fleet;
mod log_files;
mod network;
mod past;
mod processes;
mod scene;
mod script;
mod services;
mod slow;
mod waits;

pub use scene::{config_with_only, config_without};
pub use script::{has, patient};
