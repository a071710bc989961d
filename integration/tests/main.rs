//! Tests that drive the real binary. They need root, for namespaces, mounts and loop devices: run `scripts/test`.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod support;

mod canaries;
mod checks;
mod cli;
mod confinement;
mod console;
mod contract;
mod docs;
mod files;
mod fixtures;
mod fleet;
mod helper;
mod history;
mod http;
mod incidents;
mod layers;
mod lifecycle;
mod live;
mod log_files;
mod overview;
mod redaction;
mod reload;
mod remote;
mod runtimes;
mod settings;
mod stdio;
mod stuck;
mod systemd;
