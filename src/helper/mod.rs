//! The helper: an opt-in process that holds the capabilities which the daemon must not have, and its client.
//!
//! It takes one of four requests, none of which carries text, and hands back what it read without interpreting it.

mod client;
mod disks;
mod firewall;
mod output;
mod request;
mod samples;
mod server;
mod stacks;

pub use client::{Client, Reply};
pub use disks::{DiskReply, Skipped};
pub use firewall::FirewallReply;
pub use output::ProgramOutput;
pub use request::{LONGEST_PROFILE, MOST_PIDS, Request};
pub use samples::{Samples, Stack};
pub use server::Server;
pub use stacks::KernelStacks;
